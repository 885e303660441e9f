"""Ids for the rows of a file that have none, so that different calls stay apart and a file sent twice counts once.

A call is known by its subscriber, times, peer, direction and id. Rows that differ in any other cell get different ids.
Where times are only to the minute, identical rows are different calls too, and are numbered as they come.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import islice, repeat

import numpy as np

from dialwatch.records import columns as col
from dialwatch.records import scanners
from dialwatch.records.batch import Batch
from dialwatch.records.columns import Column
from dialwatch_core.calls import MADE_UP_IDENTS, MINUTE

MOST_REMEMBERED = 1 << 20  # different rows. A row's twin is in the same minute, and so is seldom far away
FEWEST_MINUTES = 10  # that must all end in :00 to show that a file's seconds mean nothing
_MARK = "~"
_SIZE = 17  # of an id: the mark, and a hash in hexadecimal
_NONE = np.zeros(0, np.uint64)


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
        batch: Batch,
        ids: Column,
        starts_ms: np.ndarray,
    ) -> Column:
        """`keys` name the cells of a table. The cells that are `known` tell calls apart without an id."""
        rows = np.flatnonzero(batch.usable & ~col.is_set(ids))
        if not len(rows):
            return ids
        texts = [batch.cut.records[i] for i in rows.tolist()] if len(rows) < batch.rows else batch.cut.records
        if batch.cut.from_debezium:
            texts = [text.decode() if isinstance(text, bytes) else text for text in texts]
        records = col.of(texts)
        key_hashes = scanners.key_hashes(keys)
        hashes = scanners.cell_hashes(records, separator, key_hashes, scanners.key_hashes(known))
        if self._lacks_seconds(batch, starts_ms[rows]):
            hashes += self._earlier(scanners.cell_hashes(records, separator, key_hashes, _NONE))
        digits = hashes.astype(">u8").tobytes().hex(_MARK, _SIZE // 2)
        made_up = Column(np.frombuffer(bytearray(_MARK + digits, "ascii"), np.uint8), np.arange(len(rows) + 1) * _SIZE)
        return col.put(ids, rows, col.where(hashes != 0, made_up))

    def latest(self, most: int) -> Counter[int]:
        return Counter(dict(islice(self.twins.items(), max(0, len(self.twins) - most), None)))

    def _lacks_seconds(self, batch: Batch, starts_ms: np.ndarray) -> bool:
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
    """Keep the `ident` of each call that the switch gave no id below MADE_UP_IDENTS, so that the engine can tell."""
    if _MARK.encode() in ids.data.tobytes():
        sized = np.flatnonzero(np.diff(ids.offsets) == _SIZE)
        rows["ident"][sized[ids.data[ids.offsets[sized]] == ord(_MARK)]] %= MADE_UP_IDENTS
    if (callers := rows["caller"] ^ rows["source"]).any():  # on a trunk, calls may differ only in who made them
        rows["ident"] = np.where(rows["ident"] == 0, callers % MADE_UP_IDENTS, rows["ident"])
