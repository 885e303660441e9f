"""With `rekey`, a worker also has partitions of the raw call topic.

A `forwarder` passes their calls on, keyed by subscriber, once `legs` has joined those of a switch.
"""
