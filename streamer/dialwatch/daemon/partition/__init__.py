"""One call partition in a worker.

`partition` feeds the engine its calls, and `output` turns what comes out into records. `labels` and `commands` deal
with what has waited in an `inbox`. `ranges` looks across lines, and `feed` knows whether calls still come.
"""
