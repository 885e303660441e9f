"""`dialwatch backtest`: what the engine would have done with past calls.

`trial` runs the engine, while `bookkeeping` keeps a `ledger` of the toll calls. `results` turns the trial into
figures, and `page` shows them. The figures about money come from `losses`: `attribution` finds each fraud's calls,
`money` counts what they cost before the alert, and `spend_rule` and `tuning` supply the baseline.

`enforcement` finds what the gate would have refused, and `blocking` gives its figures. `difference` compares two runs.
"""
