"""The daemon: the engine, driven by Kafka and stored in Kafka.

`service` starts a `worker`, which is one member of a consumer group. For each call partition that the group gives it,
the worker has a `partition` with an engine of its own, made by `restore` from the `state` topic and `snapshots`.
`takeovers` runs those restores, and `orphans` closes the incidents that a rebuild finds nobody holding.

A call goes from `worker` to `partition`, which decodes it and feeds the engine. Alerts and changed state wait in the
partition's `outbox` until `commit` writes them, with the offsets, in one transaction. `scores` makes the
records of the scores topic.

A label is read by `inboxes`. The `partition` that holds its subscriber turns it into an example, and reports that on
the learner's topic. `learning`, which lives with partition 0, takes the step and publishes a model, and `tallies`
tells it when no partition had an example. They run in the `learner_thread`. Every `worker` follows the models topic.

A foreign or dear call is also sent on as a sighting. `sightings` reads those for `watching`, which lives with each
partition and looks across lines. It raises range alerts, and publishes the suspect ranges that every `worker` follows.

`ticking` says when the clock may lengthen calls in progress. `blocking`, beside `learning`, makes automatic blocks.

With `rekey`, a worker also owns partitions of the raw call topic. There `rekey` passes calls on, keyed by subscriber,
once `merging` has joined a switch's legs. `forwarding` keeps those partitions in step.

`topic_watch` notices a topic that is deleted or made anew. Whatever waits for Kafka runs in the `background`.

`backlog` pauses a partition that has outrun the learner, `refresher` runs a refresh in a child process, and `rates`
follows the rate deck. `metrics`, `gauges` and `probes` are what the HTTP port shows.
"""
