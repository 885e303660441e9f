"""Each account's own ceilings, and which of them are to block it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dialwatch_core.calls import DAY, HOUR
from dialwatch_core.incidents.limits import own_or
from dialwatch_core.incidents.meter import BURST_CALLS
from dialwatch_core.jit import kernel, wide
from dialwatch_core.policy.names import best_fit
from dialwatch_core.policy.policy import Entries, Policy
from dialwatch_core.ranges.accounts import HIGH_COST_RATE, AccountCeilings
from dialwatch_core.ranges.sightings import ACCOUNT
from dialwatch_core.ranges.subjects import Counted, Finding, between, cost_of
from dialwatch_core.windows.store import NONE

_NAMES = {"hour": "account_hour", "day": "account_day", "parallel": "account_parallel"}


@dataclass(frozen=True)
class ProfiledCeilings:
    usual: AccountCeilings = field(default_factory=AccountCeilings)
    chosen: AccountCeilings = field(default_factory=AccountCeilings)  # without the defaults, for wholesale accounts
    policy: Policy = field(default_factory=Policy)

    @cached_property
    def are_chosen(self) -> bool:
        """Whether the operator has set any, so that wholesale calls must be counted for their accounts."""
        own = [self.policy.limits[name] for name in _NAMES.values()]
        return min(self.chosen[:3]) < math.inf or any(((one > 0) & (one < math.inf)).any() for one in own)

    def of(self, account: str, is_wholesale: bool) -> AccountCeilings:
        """Under a ceiling that its profile sets, it counts even if one line has spent it all."""
        ceilings = self.chosen if is_wholesale else self.usual
        if profile := self.policy.profile_for("", account):
            for span, name in _NAMES.items():
                if (own := getattr(profile, name)) is not None:
                    ceilings = ceilings._replace(**{span: own or math.inf, f"line_{span}": math.inf})
                elif (lines := getattr(profile, f"line_{span}")) is not None:
                    ceilings = ceilings._replace(**{f"line_{span}": lines or math.inf})
        return ceilings

    def of_sightings(self, rows: np.ndarray, names: np.ndarray) -> np.ndarray:
        """For each: its account's on an hour, a day and the calls at once, and the same if that is wholesale."""
        usual = np.array([self.usual[:3], self.chosen[:3]], float)
        return _of_sightings(self.policy.entries, self.policy.limits, usual, rows, names)

    def reason_to_block(self, account: str, evidence: Counted, at_ms: int, finding: Finding | None) -> str:
        """If its profile blocks: a ceiling of the profile's own that it has reached, or an attack on it.

        A call in progress counts only in a burst, since its end may have been lost.
        """
        name = self.policy.name_for("", account)
        if name is None or not (profile := self.policy.profiles[name]).blocks:
            return ""
        calls = _believed(evidence.calls(at_ms - DAY, at_ms))
        for limit, span, span_ms in ((profile.account_hour, "an hour", HOUR), (profile.account_day, "24 hours", DAY)):
            if limit and (spent := round(cost_of(between(calls, at_ms - span_ms, at_ms)), 6)) >= limit:
                return f"{spent:,.2f} on high-cost calls in {span}; the ceiling of profile {name} is {limit:,.2f}"
        if (most := profile.account_parallel) and (at_once := _at_once(between(calls, at_ms - HOUR, at_ms))) >= most:
            return f"{at_once:,} high-cost calls at once; the ceiling of profile {name} is {most:,}"
        if finding and finding.cause == "attack" and len(_believed(finding.calls)) == len(finding.calls):
            return f"an attack on the account has cost {finding.at_risk:,.2f}, and profile {name} blocks"
        return ""


def _believed(calls: np.ndarray) -> np.ndarray:
    return calls if calls["is_up"].sum() >= BURST_CALLS else calls.compress(~calls["is_up"])


def _at_once(calls: np.ndarray) -> int:
    """They are in order of end."""
    calls = calls.compress((calls["rate"] >= HIGH_COST_RATE) & (calls["end_ms"] > calls["start_ms"]))
    ended = calls["end_ms"].searchsorted(np.sort(calls["start_ms"]), "right")
    return int((np.arange(1, len(calls) + 1) - ended).max(initial=0))


@kernel
def _of_sightings(
    entries: Entries, limits: np.ndarray, usual: np.ndarray, rows: np.ndarray, names: np.ndarray
) -> np.ndarray:
    out = np.empty((len(rows), 2, 3))
    work = np.empty((2, entries.room), np.int32)
    for i in range(len(rows)):
        at = rows[i]["name_at"] + wide(rows[i]["name_size"])
        size = wide(rows[i]["account_size"]) * (rows[i]["to"] & ACCOUNT != 0)
        place = best_fit(entries.accounts, names[at : at + size], work)
        for sort in range(2):
            for which in range(3):
                out[i, sort, which] = usual[sort, which]
            if place != NONE:
                out[i, sort, 0] = own_or(limits[place]["account_hour"], usual[sort, 0])
                out[i, sort, 1] = own_or(limits[place]["account_day"], usual[sort, 1])
                out[i, sort, 2] = own_or(limits[place]["account_parallel"], usual[sort, 2])
    return out
