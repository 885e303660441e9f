"""Fetching and decoding a worker's calls. In a backlog, a second thread does so while the last batches are scored.

Most of scoring is in kernels, which leave the interpreter to that thread. It reads on from where each batch ends, and
touches no owner. If an owner then stops short of that end, what was read ahead is dropped, and is fetched again. So
the owners get the same records in the same order, whether or not they were read ahead.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from dialwatch.daemon import background
from dialwatch.daemon.commit import Owner
from dialwatch.daemon.context import Context
from dialwatch.kafka import intake
from dialwatch.kafka.cluster import PartitionId
from dialwatch.kafka.intake import Arrival

BATCH = 8000  # at most: reached only in a backlog
LEAST_TO_READ_AHEAD = 2000  # fewer are scored too soon to be worth a thread

_FETCHING = {
    "queued.min.messages": 4 * BATCH,
    "fetch.min.bytes": 64 << 10,  # or each produced batch would cost a fetch
    "fetch.wait.max.ms": 15,
}


class CallReader:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._reader = context.reader(BATCH, _FETCHING)
        self._ahead: list[Arrival] = []

    def close(self) -> None:
        self._reader.close()

    def end_of(self, source: PartitionId) -> int:
        return self._reader.end_of(source)

    def holds_more(self, source: PartitionId, offset: int) -> bool:
        return self._reader.holds_more(source, offset)

    def read(self, owners: Mapping[PartitionId, Owner], wait_seconds: float) -> list[Arrival]:
        """The next records of the owners that are not waiting, from where each stands."""
        places = _places(owners)
        waiting = _waiting(owners)
        usable = [one for one in self._ahead if one.batch.first == places.get(one.batch.source)]
        self._ahead = [one for one in usable if one.batch.source in waiting]
        ready = [one for one in usable if one.batch.source not in waiting]
        return ready or self._fetch(places, waiting, wait_seconds)

    @contextmanager
    def reading_ahead(self, owners: Mapping[PartitionId, Owner], arrivals: list[Arrival]) -> Iterator[None]:
        """Within it, the owners take these arrivals. Re-keying often stops short, so nothing is read ahead of it."""
        calls = sum(len(one.batch.messages) for one in arrivals)
        if calls < LEAST_TO_READ_AHEAD or any(one.batch.messages and not one.decoded for one in arrivals):
            yield
            return
        places = _places(owners) | {one.batch.source: one.batch.stop for one in arrivals}
        paused = _waiting(owners) | {one.batch.source for one in self._ahead}
        job = background.start("read", partial(self._fetch, places, paused, 0))
        try:
            yield
        finally:
            while not background.wait(job, 1):
                pass
        self._ahead += job.result()

    def _fetch(self, places: dict[PartitionId, int], paused: set[PartitionId], wait_seconds: float) -> list[Arrival]:
        context = self._context
        arrivals = []
        for batch in self._reader.poll(places, wait_seconds, paused):
            decoded = None
            if batch.source[0] == context.cluster.keyed_calls and batch.messages:
                decoded = intake.decode(context.decoder, batch.messages, context.partitions > 1)
            arrivals.append(Arrival(batch, decoded))
        return arrivals


def _places(owners: Mapping[PartitionId, Owner]) -> dict[PartitionId, int]:
    return {source: owner.position for source, owner in owners.items()}


def _waiting(owners: Mapping[PartitionId, Owner]) -> set[PartitionId]:
    return {source for source, owner in owners.items() if owner.is_waiting()}
