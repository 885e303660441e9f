"""How output, state and offsets reach Kafka together, exactly once.

Records wait in an `outbox`. `commit` gathers a worker's outboxes into a transaction, and `producer` carries it out.
"""
