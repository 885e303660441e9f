"""A stable sort of calls by their end, in bounded memory: sorted runs in a temporary file, then a merge."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from dialwatch.errors import UserError
from dialwatch.records.columns import between
from dialwatch_core.calls import CALL, DAY, Calls, Texts

RUN_BYTES = 1 << 25  # sorted at once, and also kept out of the temporary file
PAGE_CALLS = 1 << 13  # the merge holds one page of each run
BATCH_CALLS = 1 << 16


class _Page(NamedTuple):
    at: int
    calls: int
    name_bytes: int


class CallFile:
    """Calls that can be read again and again in order of their end. Close it to free the temporary file."""

    def __init__(self, batches: Iterable[Calls]) -> None:
        self._store = tempfile.SpooledTemporaryFile(RUN_BYTES)  # noqa: SIM115
        self._runs: list[list[_Page]] = []
        self._days: set[int] = set()  # on which a call ends
        try:
            held = []
            size = 0
            for calls in filter(len, batches):
                held.append(calls)
                size += calls.rows.nbytes + calls.names.nbytes
                if size >= RUN_BYTES:
                    self._write_run(held)
                    held = []
                    size = 0
            if held:
                self._write_run(held)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return sum(page.calls for run in self._runs for page in run)

    def close(self) -> None:
        self._store.close()

    def batches(self) -> Iterator[Calls]:
        held: list[Calls] = []
        for parts in self._merge():
            held += parts
            if sum(map(len, held)) >= BATCH_CALLS:
                yield from in_order(held, BATCH_CALLS + PAGE_CALLS)
                held = []
        if held:
            yield from in_order(held, BATCH_CALLS)

    def last_ends(self, n: int) -> list[int]:
        """The n greatest ends, ascending."""
        pages = n // PAGE_CALLS + 2
        ends = [self._read(page).ends for run in self._runs for page in run[-pages:]]
        return np.sort(np.concatenate(ends))[-n:].tolist() if ends and n > 0 else []

    def longest_gap_ms(self) -> int:
        """Between the ends of two successive calls, to within a day."""
        return int(np.diff(sorted(self._days)).max(initial=0)) * DAY

    def _merge(self) -> Iterator[list[Calls]]:
        """Groups of calls, each of which belongs wholly before the next."""
        runs = [map(self._read, run) for run in self._runs]
        heads = {i: next(run) for i, run in enumerate(runs)}
        ends = {i: head.ends for i, head in heads.items()}
        while heads:
            # The page that runs out first sets the bound. Ties go to the earlier run, which keeps file order.
            bound, spent = min((ends[i][-1], i) for i in heads)
            parts = []
            for i, head in heads.items():
                if cut := int(ends[i].searchsorted(bound, "right" if i <= spent else "left")):
                    parts.append(_gather(head, np.arange(cut)))
                    heads[i] = head[cut:]
                    ends[i] = ends[i][cut:]
            yield parts
            if (page := next(runs[spent], None)) is None:
                del heads[spent]
            else:
                heads[spent] = page
                ends[spent] = page.ends

    def _write_run(self, parts: Sequence[Calls]) -> None:
        self._runs.append([])
        try:
            for page in in_order(parts, PAGE_CALLS):
                self._runs[-1].append(_Page(self._store.tell(), len(page), len(page.names)))
                self._days.update(np.unique(page.ends // DAY).tolist())
                self._store.write(page.rows.view(np.uint8).data)
                self._store.write(page.names.data)
            self._store.flush()
        except OSError as error:
            where = tempfile.gettempdir()
            raise UserError(f"cannot sort the calls in {where}: {error.strerror}; set TMPDIR") from None

    def _read(self, page: _Page) -> Calls:
        row_bytes = page.calls * CALL.itemsize
        data = np.empty(row_bytes + page.name_bytes, np.uint8)
        self._store.seek(page.at)
        self._store.readinto(data.data)
        return Calls(data[:row_bytes].view(CALL), data[row_bytes:])


def in_order(parts: Sequence[Calls], size: int) -> Iterator[Calls]:
    rows = np.concatenate([part.rows.view(np.uint8) for part in parts]).view(CALL)  # as bytes: far faster
    name_bytes = np.array([len(part.names) for part in parts])
    names_before = np.repeat(name_bytes.cumsum() - name_bytes, [len(part) for part in parts])
    rows["name_at"] += names_before
    rows["account_at"] += names_before
    calls = Calls(rows, np.concatenate([part.names for part in parts]))
    order = np.argsort(calls.ends, kind="stable")
    for first in range(0, len(order), size):
        yield _gather(calls, order[first : first + size])


def _gather(calls: Calls, order: np.ndarray) -> Calls:
    """Those calls, with only their own names."""
    rows = calls.rows.take(order)
    firsts = np.concatenate([rows["name_at"], rows["account_at"]])
    stops = firsts + np.concatenate([rows["name_size"], rows["account_size"]])
    names, offsets = between(Texts(calls.names, firsts), firsts, stops)
    rows["name_at"], rows["account_at"] = offsets[:-1].reshape(2, -1)
    return Calls(rows, names)
