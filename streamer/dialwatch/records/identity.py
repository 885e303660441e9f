"""Ids for the rows of a file that have none, so that different calls stay apart and a file sent twice counts once.

A call is known by its subscriber, times, peer, direction and id. Rows that differ in any other cell get different ids.
Where times are only to the minute, identical rows are different calls too, and are numbered as they come.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import islice, repeat

import numpy as np

from dialwatch.records import columns as col
from dialwatch.records import scanners
from dialwatch.records.batch import RecordBatch
from dialwatch.records.columns import Column
from dialwatch_core.calls import MADE_UP_IDENTS, MINUTE, Calls, mix
from dialwatch_core.jit import wide

MOST_REMEMBERED = 1 << 20  # different rows. A row's twin is in the same minute, and so is seldom far away
FEWEST_MINUTES = 10  # that must all end in :00 to show that a file's seconds mean nothing
_MARK = "~"
_SIZE = 17  # of an id: the mark, and a hash in hexadecimal
_UNHASHED = np.isin(np.arange(256), list(b' \t\r"{}[]'))
_PRIME = 0x100000001B3


class RowIds:
    """For one file. `twins` counts the rows that may be repeated, by their hash.

    On a topic, where a repeated record is one that was sent again, it does not count twins.
    """

    def __init__(self, twins: Counter[int] | None = None, counts_twins: bool = True) -> None:
        self.twins = twins or Counter()
        # The times that have been seen, or None once one has seconds.
        self._minutes = set(range(FEWEST_MINUTES) if twins else ()) if counts_twins else None

    def __call__(
        self,
        separator: str,
        keys: Sequence[str],
        known: Sequence[str],
        batch: RecordBatch,
        ids: Column,
        starts: np.ndarray,
    ) -> Column:
        """`keys` name the cells of a table. The cells that are `known` tell calls apart without an id."""
        rows = np.flatnonzero(batch.usable & ~col.is_set(ids))
        if not len(rows):
            return ids
        texts = [batch.cut.records[i] for i in rows.tolist()] if len(rows) < batch.rows else batch.cut.records
        if batch.cut.from_debezium:
            texts = [text.decode() if isinstance(text, bytes) else text for text in texts]
        records = col.of(texts)
        hashes = _hash_cells(records, ord(separator), _key_hashes(keys), _key_hashes(known))
        if self._lacks_seconds(batch, starts[rows]):
            hashes += self._earlier(_hash_cells(records, ord(separator), _key_hashes(keys), _key_hashes(())))
        digits = hashes.astype(">u8").tobytes().hex(_MARK, _SIZE // 2)
        made_up = Column(np.frombuffer(bytearray(_MARK + digits, "ascii"), np.uint8), np.arange(len(rows) + 1) * _SIZE)
        return col.put(ids, rows, col.where(hashes != 0, made_up))

    def latest(self, most: int) -> Counter[int]:
        return Counter(dict(islice(self.twins.items(), max(0, len(self.twins) - most), None)))

    def _lacks_seconds(self, batch: RecordBatch, starts_ms: np.ndarray) -> bool:
        if self._minutes is None or (starts_ms % MINUTE).any():
            self._minutes = None
            return False
        if len(self._minutes) < FEWEST_MINUTES:
            self._minutes.update(starts_ms.tolist())
            texts = col.take(batch[batch.dialect.call_paths.get("start", "")], batch.usable)
            if col.fits(texts, r"[^:]*\d:\d\d(?:[^:\d].*)?").all():
                self._minutes.update(range(FEWEST_MINUTES))
        return len(self._minutes) >= FEWEST_MINUTES

    def _earlier(self, hashes: np.ndarray) -> np.ndarray:
        """How many rows like each came before it."""
        order = np.argsort(hashes, kind="stable")
        earlier = np.empty(len(hashes), np.uint64)
        earlier[order] = np.arange(len(hashes)) - np.searchsorted(hashes[order], hashes[order])
        listed = hashes.tolist()
        earlier += np.fromiter(map(self.twins.get, listed, repeat(0)), np.uint64, len(listed))
        self.twins.update(listed)
        if len(self.twins) > MOST_REMEMBERED:
            self.twins = self.latest(MOST_REMEMBERED // 2)
        return earlier


def mark_made_up(rows: np.ndarray, ids: Column) -> None:
    """Keep a made-up `ident` below MADE_UP_IDENTS, so that the engine can tell, and make it its own call's alone."""
    parts = (rows["caller"] ^ rows["source"]) * (rows["ident"] == 0)  # on a trunk, only these may differ
    if _MARK.encode() in ids.data.tobytes():
        sized = np.flatnonzero(np.diff(ids.offsets) == _SIZE)
        marked = sized[ids.data[ids.offsets[sized]] == ord(_MARK)]
        parts[marked] = rows["ident"][marked]
    if len(made_up := parts.nonzero()[0]):
        times = rows["start_ms"][made_up] * 1_000_003 + rows["duration_ms"][made_up]
        call = times.view(np.uint64) ^ rows["peer"][made_up]
        rows["ident"][made_up] = 1 + (call % (MADE_UP_IDENTS - 3) + parts[made_up]) % (MADE_UP_IDENTS - 1)


def identities(calls: Calls) -> np.ndarray:
    """A hash of what each call is known by, which is the same for its repeats."""
    hashes = calls.keys().copy()
    for field in ("start_ms", "duration_ms", "peer", "direction", "ident", "event"):
        hashes = (hashes ^ calls.rows[field].astype(np.uint64)) * np.uint64(_PRIME)
        hashes ^= hashes >> np.uint64(29)
    return hashes


def without_repeats(batches: Iterable[Calls]) -> Iterator[Calls]:
    """Of calls in order of their end."""
    seen = np.zeros(0, np.uint64)  # of the calls with the latest end
    last_end_ms = -1
    for calls in filter(len, batches):
        hashes, ends = identities(calls), calls.ends
        firsts = np.sort(np.unique(hashes, return_index=True)[1])
        if len(firsts := firsts[~np.isin(hashes[firsts], seen)]):
            yield calls[firsts]
        seen = np.union1d(seen if ends[-1] == last_end_ms else seen[:0], hashes[ends == ends[-1]])
        last_end_ms = ends[-1]


def _key_hashes(names: Sequence[str]) -> np.ndarray:
    """As the kernel hashes a cell."""
    keys = (name.replace(" ", "").encode() for name in names)
    hashes = [reduce(lambda hashed, byte: (hashed + byte + 1) * _PRIME % 2**64, key, 0) for key in keys]
    return np.array(hashes, np.uint64)


@scanners.scanner(np.uint64)
def _hash_cells(
    data: np.ndarray, offsets: np.ndarray, separator: int, keys: np.ndarray, left_out: np.ndarray, hashes: np.ndarray
) -> None:
    """A hash of each record's filled cells, whatever their order, quotes and spaces; or 0 if it has none.

    A cell's key is the one at its position in `keys`. With no `keys` it is the text before a colon, as in JSON.
    """
    for i in range(len(hashes)):
        total = key = cell = np.uint64(0)
        place = 0
        is_quoted = False
        for at in range(offsets[i], offsets[i + 1] + 1):
            is_last = at == offsets[i + 1]
            byte = separator if is_last else wide(data[at])
            is_quoted ^= byte == ord('"')
            if byte == separator and (is_last or not is_quoted):
                key = keys[min(place, len(keys) - 1)] if len(keys) else key
                is_counted = cell != 0
                for other in left_out:
                    is_counted &= key != other
                if is_counted:
                    total += mix(mix(key) ^ cell)
                cell = np.uint64(0)
                place += 1
            elif byte == ord(":") and not is_quoted and not len(keys):
                key = cell
                cell = np.uint64(0)
            elif not _UNHASHED[byte]:
                cell = (cell + np.uint64(byte + 1)) * np.uint64(_PRIME)
        hashes[i] = total
