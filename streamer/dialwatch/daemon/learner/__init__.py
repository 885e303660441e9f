"""The group's one learner. It lives with call partition 0, and writes in that partition's transactions.

`learner` takes the partitions' reports and publishes models. `schedule` says when to survey and when to refresh, and
`refresh` runs that in a child process. `state` is what it stores beside its model. `blocks` makes automatic blocks.
"""
