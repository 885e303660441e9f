"""Which account each line has called under. Workers do not hold that, so it is read from the calls on demand."""

from __future__ import annotations

import threading
from collections.abc import Sequence

import numpy as np

from dialwatch.blocks.manual import newest_calls
from dialwatch.kafka import intake
from dialwatch.kafka.cluster import Cluster, PartitionId
from dialwatch_core.calls import Calls
from dialwatch_core.directory import mentions

MOST_LINES = 5000  # of one search, so that their names fit a message


class Accounts:
    def __init__(self) -> None:
        self._of_line: dict[str, str] = {}
        self._read_to: dict[PartitionId, int] = {}
        self._reading = threading.Lock()

    def add(self, calls: Calls) -> None:
        named = calls[np.flatnonzero(calls.rows["account_size"])[::-1]]
        latest = named[np.unique(named.keys(), return_index=True)[1]]
        self._of_line |= zip(latest.subscribers(), latest.accounts(), strict=True)

    def catch_up(self, cluster: Cluster) -> None:
        """With the newest calls in the topic that have not been read yet."""
        cluster.require(read=[cluster.keyed_calls])
        decoder = intake.decoder_for(cluster.settings)
        with self._reading:
            for messages in newest_calls(cluster, self._read_to):
                self.add(intake.decode(decoder, messages, keyed=False).calls)

    def of(self, line: str) -> str:
        return self._of_line.get(line, "")

    def lines_like(self, words: Sequence[str]) -> list[str]:
        """Some may have been erased since, so only those that a worker holds may be shown."""
        of_line = self._of_line.copy()
        accounts = {account for account in set(of_line.values()) if mentions(account.lower(), words)}
        return [line for line, account in of_line.items() if account in accounts][:MOST_LINES]
