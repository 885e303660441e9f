"""A trunk in a file by destination and day, for `dialwatch inspect`.

Only the reader has caller ids as numbers, and which line is the trunk is known only at the end. So each outgoing call
is noted in a temporary file as it is read.
"""

from __future__ import annotations

import tempfile
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from dialwatch.errors import UserError
from dialwatch.records.files.order import RUN_BYTES
from dialwatch.records.identity import identities
from dialwatch.records.plain import Packed
from dialwatch_core.breakdown import ATTEMPT, Breakdown, breakdown_of
from dialwatch_core.calls import END, IN, OPAQUE, Calls, Texts, pack_peers
from dialwatch_core.numbers.kinds import INVALID, POWERS, classify_calls, own_country
from dialwatch_core.numbers.tariff import Tariff
from dialwatch_core.windows.windows import subscriber_key

DAYS = 7
ROUTES = 8

_NOTE = np.dtype(
    [
        *((name, "u8") for name in ("identity", "line", "account", "peer", "caller")),
        *((name, "i8") for name in ("start_ms", "duration_ms")),
        ("cost", "f8"),  # NaN if it is not known in money
    ]
)


class TrunkFigures(NamedTuple):
    breakdown: Breakdown
    knows_invalid: bool  # with no region, a caller id in national form cannot be judged
    knows_cost: bool


class OutgoingCalls:
    def __init__(self, tariff: Tariff) -> None:
        self._tariff = tariff
        self._store = tempfile.SpooledTemporaryFile(RUN_BYTES)  # noqa: SIM115

    def close(self) -> None:
        self._store.close()

    def note(self, batch: Packed) -> None:
        calls, rows = batch.calls, batch.calls.rows
        notes = np.zeros(len(rows), _NOTE)
        for name in ("peer", "start_ms", "duration_ms"):
            notes[name] = rows[name]
        notes["caller"] = pack_peers(*batch.caller_ids)
        is_priced = self._tariff.is_money | (rows["cost"] >= 0) | (rows["duration_ms"] == 0)
        notes["cost"] = np.where(is_priced, self._tariff.costs(calls), np.nan)
        notes["line"] = calls.keys()
        notes["identity"] = identities(calls)
        by_account = rows.copy()
        by_account["name_at"], by_account["name_size"] = rows["account_at"], rows["account_size"]
        notes["account"] = Calls(by_account, calls.names).keys()
        try:
            self._store.write(notes.compress((rows["direction"] != IN) & (rows["event"] == END)).tobytes())
        except OSError as error:
            raise UserError(f"cannot keep the calls in {tempfile.gettempdir()}: {error.strerror}; set TMPDIR") from None

    def figures(self, kind: Literal["line", "account"] | None, name: str, zone: ZoneInfo) -> TrunkFigures | None:
        """Of a line, an account, or the whole file. None if it made no call."""
        self._store.seek(0)
        parts = [np.zeros(0, _NOTE)]
        while data := self._store.read(_NOTE.itemsize << 16):
            notes = np.frombuffer(data, _NOTE)
            parts.append(notes.compress(notes[kind] == np.uint64(subscriber_key(name))) if kind else notes)
        notes = np.concatenate(parts)
        notes = notes[np.sort(np.unique(notes["identity"], return_index=True)[1])]

        attempts = np.zeros(len(notes), ATTEMPT)
        for column in ("start_ms", "duration_ms", "caller"):
            attempts[column] = notes[column]
        attempts["cost"] = np.nan_to_num(notes["cost"])
        spelled = Texts.of([name if kind == "line" else ""]).data
        names, attempts["destination"] = self._tariff.destinations_of(
            notes["peer"], own_country(spelled, 0, len(spelled))
        )
        attempts["invalid"], is_national = self._invalid(notes["caller"])
        breakdown = breakdown_of(attempts, names, zone, DAYS, ROUTES)
        if breakdown is None:
            return None
        knows_invalid = self._tariff.region is not None or not is_national.any()
        return TrunkFigures(breakdown, knows_invalid, not np.isnan(notes["cost"]).any())

    def _invalid(self, callers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which are no valid E.164 numbers, and which of those are digits with no `+`."""
        as_peers = Calls.of(Texts(np.zeros(0, np.uint8), np.zeros(len(callers) + 1, np.int64)), 0, 0)
        as_peers.rows["peer"] = callers
        digits = np.where(callers < OPAQUE, callers, 0).astype(np.int64)
        lead = digits // POWERS[np.maximum(np.searchsorted(POWERS, digits, "right") - 1, 0)]
        is_valid = (lead == 2) & (classify_calls(self._tariff.plan, as_peers)[0] != INVALID)
        return (callers != 0) & ~is_valid, lead == 1
