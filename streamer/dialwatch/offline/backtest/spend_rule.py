"""The baseline: limits on spend, as an operator would write them with a rate deck, destinations and accounts.

The rule looks at each paid toll call when it ends. On a live ledger it also looks when the call is answered, and as
often as dialwatch does while it lasts. It raises one alert for an account, and no other until the account has been
quiet for a while.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from dialwatch.offline.backtest.ledger import Ledger
from dialwatch_core.calls import DAY, HOUR, MINUTE
from dialwatch_core.in_progress.checks import pause_ms

USUAL_DAYS = 14
MOST_PARALLEL = 20


@dataclass(frozen=True)
class SpendLimits:
    """For a line or for an account. Passing any one of them raises an alert."""

    ceiling: float  # spend in a day, whatever is usual
    day_floor: float  # spend in a day, if also `day_multiple` times the usual day's
    day_multiple: float
    hour_floor: float  # spend in an hour, if also `hour_multiple` times the usual day's
    hour_multiple: float
    new_floor: float  # spend on destinations that were first called within SpendRule.new_days
    parallel: float  # high-cost calls at once, if the day's spend is also `parallel_multiple` times the usual
    parallel_multiple: float


@dataclass(frozen=True)
class SpendRule:
    line: SpendLimits
    account: SpendLimits
    high_cost_rate: float  # the least that a minute of a high-cost call costs
    new_days: int
    settling_days: float  # at the start of the traffic, when nothing is usual yet, only the ceilings apply
    quiet_days: float


def looks_at(ledger: Ledger) -> int:
    """How many times a rule looks at a call, which is what a trial of it costs."""
    paid = ledger.entries[ledger.entries["cost"] > 0]
    if not ledger.live:
        return len(paid)
    lengths_ms, cuts_ms = _lengths_and_cuts(paid)
    return int(np.searchsorted(cuts_ms, lengths_ms).sum())


def _lengths_and_cuts(calls: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """The cuts are the ages at which a call in progress is looked at."""
    lengths_ms = np.maximum(calls["end_ms"] - calls["start_ms"], 1)
    cuts_ms = [0, 1]
    while cuts_ms[-1] < lengths_ms.max(initial=0):
        cuts_ms.append(cuts_ms[-1] + pause_ms(cuts_ms[-1]))
    return lengths_ms, cuts_ms


def _in_pieces(calls: np.ndarray) -> np.ndarray:
    """Each call cut at the moments when it is looked at, in order of end. A piece has its share of the cost."""
    lengths_ms, cuts_ms = _lengths_and_cuts(calls)
    parts = []
    for from_ms, until_ms in pairwise(cuts_ms):
        lasting = lengths_ms > from_ms
        pieces = calls[lasting]
        piece_ms = np.minimum(lengths_ms[lasting], until_ms) - from_ms
        pieces["start_ms"] += from_ms
        pieces["end_ms"] = pieces["start_ms"] + piece_ms
        pieces["cost"] *= piece_ms / lengths_ms[lasting]
        parts.append(pieces)
    pieces = np.concatenate(parts)
    return pieces[np.argsort(pieces["end_ms"], kind="stable")]


class _Spending:
    """For each call, or piece of one, what its line or its account had spent when it ended."""

    def __init__(self, calls: np.ndarray, payer: str, began_ms: int, live: bool) -> None:
        self._live = live
        self._order = np.argsort(calls[payer], kind="stable")
        self._calls = calls[self._order]
        self._payers = self._calls[payer].astype(np.int64)
        # One clock on which each payer's calls come long after the previous payer's, so that no window spans two.
        elapsed_ms = self._calls["end_ms"] - began_ms
        self._clock = self._payers * (elapsed_ms.max(initial=0) + (USUAL_DAYS + 2) * DAY) + elapsed_ms
        self._on_new: dict[int, np.ndarray] = {}
        self._parallel: dict[float, np.ndarray] = {}

        self.hour = self._within(HOUR, self._calls["cost"])
        self.day = self._within(DAY, self._calls["cost"])
        earlier = self._within((USUAL_DAYS + 1) * DAY, self._calls["cost"]) - self.day
        self.usual = earlier / np.clip((calls["end_ms"] - began_ms) / DAY - 1, 1, USUAL_DAYS)

    def _as_given(self, values: np.ndarray) -> np.ndarray:
        """From the order of payers back to that in which the calls were given."""
        restored = np.empty_like(values)
        restored[self._order] = values
        return restored

    def _within(self, span_ms: int, costs: np.ndarray) -> np.ndarray:
        running = np.r_[0, np.cumsum(costs)]
        first = np.searchsorted(self._clock, self._clock - span_ms, "right")
        return self._as_given(running[1:] - running[first])

    def on_new(self, days: int) -> np.ndarray:
        if days not in self._on_new:
            pairs = self._payers * 2**32 + self._calls["destination"]
            _, first, pair = np.unique(pairs, return_index=True, return_inverse=True)
            is_new = self._clock - self._clock[first][pair] < days * DAY
            self._on_new[days] = self._within(days * DAY, self._calls["cost"] * is_new)
        return self._on_new[days]

    def parallel(self, high_cost_rate: float) -> np.ndarray:
        """How many high-cost calls that have ended were up at this one's start or, if more, at its middle."""
        if self._live:
            return self._up_now(high_cost_rate)
        if high_cost_rate not in self._parallel:
            minutes = (self._calls["end_ms"] - self._calls["start_ms"]) / MINUTE
            high_cost = np.flatnonzero(self._calls["cost"] >= high_cost_rate * minutes)
            starts = self._calls["start_ms"][high_cost]
            ends = self._calls["end_ms"][high_cost]
            payers = self._payers[high_cost]
            counts = np.zeros(len(self._calls))
            for moments in (starts, (starts + ends) // 2):
                up = np.ones(len(high_cost))
                for lag in range(1, MOST_PARALLEL):
                    same_payer = payers[:-lag] == payers[lag:]
                    up[lag:] += same_payer & (starts[:-lag] <= moments[lag:]) & (moments[lag:] < ends[:-lag])
                counts[high_cost] = np.maximum(counts[high_cost], up)
            self._parallel[high_cost_rate] = self._as_given(counts)
        return self._parallel[high_cost_rate]

    def _up_now(self, high_cost_rate: float) -> np.ndarray:
        """How many high-cost calls are up as each piece ends."""
        if high_cost_rate not in self._parallel:
            lengths_ms = self._calls["end_ms"] - self._calls["start_ms"]
            high_cost = self._calls["cost"] >= high_cost_rate * lengths_ms / MINUTE
            begun = np.sort((self._clock - lengths_ms)[high_cost]).searchsorted(self._clock)
            self._parallel[high_cost_rate] = self._as_given(begun - self._clock[high_cost].searchsorted(self._clock))
        return self._parallel[high_cost_rate]

    def unusual(self, limits: SpendLimits, rule: SpendRule) -> np.ndarray:
        by_day = self.day > np.maximum(limits.day_floor, limits.day_multiple * self.usual)
        by_hour = self.hour > np.maximum(limits.hour_floor, limits.hour_multiple * self.usual)
        by_destination = self.on_new(rule.new_days) > limits.new_floor
        at_once = self.parallel(rule.high_cost_rate) >= limits.parallel
        return by_day | by_hour | by_destination | (at_once & (self.day > limits.parallel_multiple * self.usual))


class SpendWatch:
    """Runs any number of rules over one ledger."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        paid = ledger.entries[ledger.entries["cost"] > 0]
        if ledger.live:
            paid = _in_pieces(paid)
        self.calls = paid[np.argsort(paid["account"], kind="stable")]
        self._lines = _Spending(self.calls, "line", ledger.began_ms, ledger.live)
        self._accounts = _Spending(self.calls, "account", ledger.began_ms, ledger.live)
        self._elapsed_days = (self.calls["end_ms"] - ledger.began_ms) / DAY

    def alerting_rows(self, rule: SpendRule) -> np.ndarray:
        """The rows of `calls` at whose ends the rule raises an alert."""
        unusual = self._lines.unusual(rule.line, rule) | self._accounts.unusual(rule.account, rule)
        over_ceiling = (self._lines.day > rule.line.ceiling) | (self._accounts.day > rule.account.ceiling)
        rows = np.flatnonzero(over_ceiling | (unusual & (self._elapsed_days >= rule.settling_days)))
        other_account = np.diff(self.calls["account"][rows], prepend=-1) != 0
        after_quiet = np.diff(self._elapsed_days[rows], prepend=0) > rule.quiet_days
        return rows[other_account | after_quiet]

    def alert_at(self, row: int) -> dict[str, Any]:
        call = self.calls[row]
        return {"cause": "account", "account": self.ledger.accounts[call["account"]], "at": int(call["end_ms"])}

    def alerts(self, rule: SpendRule) -> list[dict[str, Any]]:
        return [self.alert_at(row) for row in self.alerting_rows(rule).tolist()]
