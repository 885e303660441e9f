"""Bringing the legs of each call together, wherever they stand in the files, in bounded memory.

Legs that fit in memory stay there. Others go to a temporary file in buckets by their key, and come back a few buckets
at a time.
"""

import pickle
import tempfile
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from dialwatch.errors import UserError
from dialwatch.records.switches.legs import Legs
from dialwatch.records.switches.merge import link_relays

HELD_BYTES = 1 << 25
BUCKETS = 256  # so memory begins to grow only past 8 GB of legs


class LegStore:
    def __init__(self) -> None:
        self._held: list[Legs] = []
        self._held_bytes = 0
        self._file = tempfile.SpooledTemporaryFile(1)  # noqa: SIM115  # made on disk at the first write
        self._buckets: list[list[int]] = [[] for _ in range(BUCKETS)]  # where each one's pages begin

    def close(self) -> None:
        self._file.close()

    def add(self, legs: Legs) -> None:
        if self._held_bytes >= HELD_BYTES:
            self._write_held()
        self._held.append(legs)
        self._held_bytes += legs.nbytes

    def groups(self) -> Iterator[Legs]:
        """All the legs, with those of each call in one group."""
        if not any(self._buckets):
            if self._held:
                yield self._take_held()
            return
        self._write_held()
        for bucket in self._buckets:
            for at in bucket:
                self._file.seek(at)
                self._held.append(pickle.load(self._file))
                self._held_bytes += self._held[-1].nbytes
            if self._held_bytes >= HELD_BYTES:
                yield self._take_held()
        if self._held:
            yield self._take_held()

    def _take_held(self) -> Legs:
        legs = Legs.joined(self._held)
        self._held = []
        self._held_bytes = 0
        return legs

    def _write_held(self) -> None:
        legs = self._take_held()
        link_relays(legs.facts)  # the two halves of a relay must have one key before they are parted
        bucket_of_leg = (legs.facts["call_key"] % np.uint64(BUCKETS)).astype(np.uint8)
        order = np.argsort(bucket_of_leg, kind="stable")
        bounds = [0, *np.bincount(bucket_of_leg, minlength=BUCKETS).cumsum().tolist()]
        try:
            for bucket, (first, stop) in zip(self._buckets, pairwise(bounds), strict=True):
                if first < stop:
                    bucket.append(self._file.tell())
                    pickle.dump(legs.take(order[first:stop]), self._file)
            self._file.flush()
        except OSError as error:
            raise UserError(f"cannot keep the legs in {tempfile.gettempdir()}: {error.strerror}; set TMPDIR") from None
