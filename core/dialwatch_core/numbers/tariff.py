"""A region's numbering plan and its prices, together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from dialwatch_core.calls import NEVER_MS, Calls
from dialwatch_core.jit import no_alloc, wide
from dialwatch_core.numbers.destinations import destination_name
from dialwatch_core.numbers.kinds import classify, classify_peer, own_country
from dialwatch_core.numbers.plan import EMERGENCY, PREMIUM, NumberPlan
from dialwatch_core.numbers.prices import NO_ROW, RATE, Prices, cost_of, is_rated, row_of


@dataclass(frozen=True, eq=False)
class Tariff:
    region: str | None
    plan: NumberPlan
    prices: Prices
    names: Sequence[str]  # the deck's names for its destinations
    _names_by_code: dict[int, str] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, region: str | None, rows: np.ndarray, names: Sequence[str]) -> Tariff:
        """From a deck's rows of RATE."""
        return cls(region, NumberPlan.of(region), Prices.of(rows), names)

    @staticmethod
    @cache
    def built_in(region: str | None = None) -> Tariff:
        return Tariff.of(region, np.zeros(0, RATE), [])

    @property
    def is_money(self) -> bool:
        """Whether prices come from a deck. Otherwise they are relative, and should not be shown as money."""
        return len(self.prices.rows) > 0

    def scaled(self, scale: float | None) -> Tariff:
        """With the operator's own `price_scale`, if there is one."""
        return self if scale is None else replace(self, prices=self.prices._replace(scale=float(scale)))

    def name_of(self, peer: int, country: int = 0) -> str:
        """Where a packed peer leads, in the deck's words if it has any."""
        number = classify_peer(self.plan, peer, country)
        if self.is_money:
            row = row_of(self.prices, number._replace(peer=np.uint64(peer)), NEVER_MS)
            if row != NO_ROW and (name := self.names[self.prices.rows[row]["name"]]):
                return name
        if number.kind == EMERGENCY:
            return "the emergency services"
        name = destination_name(number.destination)
        return f"{name} premium rate" if number.kind == PREMIUM and "premium" not in name else name

    def names_of(self, peers: np.ndarray, country: int = 0) -> list[str]:
        """As `name_of` would give them, with one slow look-up for each name."""
        codes = np.empty(len(peers), np.int64)
        _name_codes(self.plan, self.prices, np.array(peers), country, codes)
        known = self._names_by_code
        for code, peer in dict(zip(codes.tolist(), peers.tolist(), strict=True)).items():
            if code not in known:
                known[code] = self.name_of(peer, country)
        return [known[code] for code in codes.tolist()]

    def destinations_of(self, peers: np.ndarray, country: int = 0) -> tuple[list[str], np.ndarray]:
        """The distinct names, in order, and the index of each peer's. For very many peers it is quicker."""
        codes = np.empty(len(peers), np.int64)
        _name_codes(self.plan, self.prices, np.array(peers), country, codes)
        distinct = np.unique(codes)
        which = np.searchsorted(distinct, codes)
        examples = np.empty(len(distinct), np.uint64)
        examples[which] = peers
        names, merged = np.unique(np.array(self.names_of(examples, country), str), return_inverse=True)
        return names.tolist(), merged[which]

    def costs(self, calls: Calls) -> np.ndarray:
        """What each call would cost if the subscriber had made it. A call's own cost wins."""
        costs = np.empty(len(calls))
        _cost_rows(self.plan, self.prices, calls.rows, calls.names, costs)
        return costs


@no_alloc
def _name_codes(plan: NumberPlan, prices: Prices, peers: np.ndarray, country: int, out: np.ndarray) -> None:
    """Peers with one code have one name: the same name in the deck, destination and kind."""
    for i in range(len(peers)):
        number = classify(plan, peers[i], country)
        row = row_of(prices, number, NEVER_MS)
        name = 0 if row == NO_ROW else prices.rows[row]["name"] + 1
        out[i] = (name * 65536 + number.destination) * 16 + number.kind


@no_alloc
def _cost_rows(plan: NumberPlan, prices: Prices, rows: np.ndarray, names: np.ndarray, costs: np.ndarray) -> None:
    for i in range(len(rows)):
        call = rows[i]
        number = classify(plan, call["peer"], own_country(names, call["name_at"], call["name_size"]))
        if is_rated(prices, number, call["start_ms"], np.float64(call["cost"])):
            costs[i] = call["cost"]
        else:
            costs[i] = cost_of(prices, number, call["start_ms"], wide(call["duration_ms"]))
