"""Kafka as the daemon, `serve` and the commands use it.

The plumbing is here once. `cluster` makes the clients and knows the topics' names, `permissions` signs in and names
what Kafka forbids, and `topics` makes topics and notices one that is made anew. A `tail` reads records, a `table` is a
tail over a compacted topic, a `writer` writes, and `requests` asks the workers. `background` waits for Kafka in another
thread.

The rest is about one kind of record each. `intake` turns messages into calls, with `registry` for Avro and Protobuf,
and `sender` does the reverse. `alerts`, `models` and `rates` read those topics, and `agreement` keeps a group to one
set of settings. `check` is `dialwatch check`.
"""
