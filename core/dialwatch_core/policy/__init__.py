"""Customers' own limits. A `policy` gives accounts and lines each a `profile`, by their `names` or by patterns.

What a profile says of a single call, its destination and its hour, needs no state: `rules` decides that for the gate,
the engine and a backtest alike. Its ceilings and its pace need sums, which only the engine has.
"""
