"""From a switch's rows to calls, in the same three steps for every format.

1. `legs` reads a batch into one table of legs: times, numbers, and whether each end is a trunk.
2. `merge` decides which legs are one call, and when its talk began and ended.
3. `payers` gives each call its subscriber, peer and direction.

The legs of a call must meet before step 2. In a file they wait in `store` until it has been read, and on a live feed
in `records.stream` until their call has gone quiet. `advice` suggests a value for the `trunks` setting.
"""
