"""The daemon: the engine, driven by Kafka and stored in Kafka.

`service` starts a `worker`, which is one member of a consumer group. The worker has a *task* for each partition that
the group gives it, once `takeover` has brought that back from its `state`. All tasks share a `context`.

    a call    worker ─► partition ─► transaction ─► the alerts topic        `rekey` comes first, if it is set
    a label   partition ─► the learner's topic ─► learner ─► transaction ─► the models topic ─► every worker
    a block   partition ─► the learner's topic ─► learner ─► transaction ─► the blocks topic ─► the gate

`watermark` keeps partitions in step through a backlog, `keys` notices a feed that splits its lines, and `rates` follows
the rate deck. `metrics` and `probes` are what the HTTP port shows. `processes` runs several workers behind one port.
"""
