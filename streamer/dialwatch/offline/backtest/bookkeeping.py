"""Build a ledger from batches of calls as they pass on their way to the engine."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from dialwatch.offline.backtest.ledger import ENTRY, Ledger
from dialwatch_core.calls import IN, MINUTE, Calls
from dialwatch_core.numbers.kinds import classify_calls
from dialwatch_core.numbers.plan import PREMIUM
from dialwatch_core.numbers.relative import USUAL_RATE
from dialwatch_core.numbers.tariff import Tariff


def account_keys(calls: Calls) -> np.ndarray:
    """The hash of each call's account."""
    rows = calls.rows.copy()
    rows["name_at"], rows["name_size"] = rows["account_at"], rows["account_size"]
    return Calls(rows, calls.names).keys()


class Bookkeeper:
    def __init__(self, tariff: Tariff, until_ms: int) -> None:
        self.tariff = tariff
        self.until_ms = until_ms
        self.began_ms = until_ms
        self.is_money = tariff.is_money  # or else the costs are relative
        self.is_live = False  # whether calls were told of before their ends
        self._keys: set[int] = set()  # of every line with a call
        self._lines: dict[str, int] = {}
        self._accounts: dict[str, int] = {}
        self._entries = [np.empty(0, ENTRY)]
        self._idents = [np.empty(0, np.uint32)]

    def watching(self, batches: Iterable[Calls]) -> Iterator[Calls]:
        for calls in batches:
            self.is_live |= bool(calls.rows["event"].any())
            self._add(calls[calls.ends <= self.until_ms].finished())
            yield calls

    @property
    def line_count(self) -> int:
        return len(self._keys)

    def _add(self, calls: Calls) -> None:
        self.began_ms = int(calls.ends.min(initial=self.began_ms))
        self._keys.update(np.unique(calls.keys()).tolist())
        self.is_money |= bool((calls.rows["cost"] >= 0).any())
        kinds, destinations, abroad = classify_calls(self.tariff.plan, calls)
        costs = self.tariff.costs(calls)
        # A home number counts too if it costs as much as a usual foreign one.
        minutes = np.maximum(calls.rows["duration_ms"] / MINUTE, 1)
        is_high_cost = costs >= USUAL_RATE * self.tariff.prices.scale * minutes
        is_toll = abroad | (kinds == PREMIUM) | is_high_cost

        toll = calls[is_toll]
        lines = toll.subscribers()
        accounts = [account or line for account, line in zip(toll.accounts(), lines, strict=True)]
        entries = np.empty(len(toll), ENTRY)
        entries["line"] = [self._lines.setdefault(line, len(self._lines)) for line in lines]
        entries["account"] = [self._accounts.setdefault(account, len(self._accounts)) for account in accounts]
        entries["start_ms"] = toll.rows["start_ms"]
        entries["end_ms"] = toll.ends
        entries["peer"] = toll.rows["peer"]
        entries["destination"] = 2 * destinations[is_toll] + (kinds[is_toll] == PREMIUM)
        entries["outgoing"] = toll.rows["direction"] != IN
        entries["cost"] = costs[is_toll] * entries["outgoing"]
        self._entries.append(entries)
        self._idents.append(toll.rows["ident"])

    def ledger(self) -> Ledger:
        """A record that is repeated with the same id is paid for once."""
        entries = np.concatenate(self._entries)
        idents = np.concatenate(self._idents)
        identities = np.c_[entries["line"], entries["start_ms"], entries["end_ms"], idents]
        _, firsts = np.unique(identities, axis=0, return_index=True)
        kept = idents == 0
        kept[firsts] = True
        return Ledger(
            entries[kept],
            list(self._lines),
            list(self._accounts),
            self.began_ms,
            self.until_ms,
            self.is_live,
            self.line_count - len(self._lines),
        )
