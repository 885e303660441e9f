"""What no single line shows: rings, wangiri, a jump on one destination, an attack on an account, a trunk's inside.

Each call partition sends `sightings` of its foreign and high-cost calls, in `messages`, to the partition that holds
their destination, their account or their trunk. There a `watch` logs and counts them in a kernel (`counting`), in
bounded `counters`. Retail calls count for `ranges` of numbers, `destinations` and `accounts`, and wholesale calls for
`routes`. Each of those modules has the kernel's part, which ends in a cheap bound, and the signs that Python looks for
past it.

A sign opens an incident, which `alerts` puts into words. Only what has an incident or a verdict is an object: one of
the `subjects`, or of a wholesale customer's `episodes`.

Partitions are read at different paces, so sightings come out of order. A sign is therefore tested on the spans of
event time that hold the new sighting, never on "the last day", and nothing expires before the slowest partition has
passed it.
"""
