"""A worker whose output is outside its transactions, to show that the checker can fail.

It delivers at least once, in the usual way: output at once, and state and offsets at the next commit.
"""

from typing import Any

from dialwatch.cli import main
from dialwatch.daemon.transaction import commit
from dialwatch.daemon.transaction.producer import Commits, Transactions
from dialwatch.kafka.cluster import Cluster
from dialwatch.kafka.writer import Record


class AtLeastOnce(Transactions):
    def __init__(self, cluster: Cluster, *others: Any) -> None:
        super().__init__(cluster, *others)
        self._plain = cluster.producer()
        self._state = cluster.state
        self._held: list[Record] = []
        self._held_commits: Commits = {}

    def begin(self, records: list[Record], commits: Commits, membership: object) -> None:
        for record in records:
            if record.topic != self._state:
                self._plain.produce(record.topic, record.value, record.key, record.partition, headers=record.headers)
        self._plain.flush()
        super().begin(self._held, self._held_commits, membership)
        self._held = [record for record in records if record.topic == self._state]
        self._held_commits = commits


if __name__ == "__main__":
    commit.Transactions = AtLeastOnce  # type: ignore[assignment, misc]
    main()
