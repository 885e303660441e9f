"""The engine over files, with no Kafka.

`replay.Replay` drives the engine and the learner in one process, over calls in order of their end. `training` and
`backtest` are built on it, and `pictures` draws their charts. `review` is the replay behind the page over a file.
"""
