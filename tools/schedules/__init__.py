"""The real workers on a simulated Kafka, in one thread, so that a seed fixes the order of everything that happens.

`scheduler` stands in for threads and the clock. `broker` and `group` are Kafka, and `clients` is librdkafka, with its
faults. `world` runs the daemon's own code on them. `schedule` makes the records and faults of one seed, and `checker`
reads the topics afterwards. `bugs` plants mistakes, to show that they are found.

It does not run the HTTP port, the schema registry or a child process for a refresh.
"""
