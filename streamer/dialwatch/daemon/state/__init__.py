"""What a partition keeps in Kafka, and getting it back.

`store` reads the state topic, `snapshots` writes and reads the windows, and `restore` makes a partition of both.
`orphans` closes the incidents that a rebuild finds nobody holding.
"""
