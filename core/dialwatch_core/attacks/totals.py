"""What one line's calls in one attack come to. Every figure that a person reads of an attack is a sum of these."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from dialwatch_core.calls import MINUTE, SECOND

MOST_NAMED = 2  # destinations in a sentence
MOST_RANGES = 1000

Kind = Literal["line", "account", "range"]


class Sum(NamedTuple):
    calls: int = 0
    ms: int = 0  # of talk
    cost: float = 0.0
    cost_before_alert: float = 0.0  # of the calls that had ended by the first alert that took in their line

    @staticmethod
    def of(sums: Iterable[Sum]) -> Sum:
        return Sum(*map(sum, zip(*sums, strict=True)))


@dataclass(slots=True)
class Totals:
    """The sums are of finished calls. Those in progress stand apart, in `up`."""

    id: str
    line: str
    account: str = ""
    revision: int = 0  # rises with every change
    incidents: dict[str, tuple[Kind, str]] = field(default_factory=dict)  # that share its calls: whose each is, by id
    first_ms: int = 0  # the start of its first call, and the end of its last
    last_ms: int = 0
    hours: dict[int, Sum] = field(default_factory=dict)  # by the start of the local hour in which the calls began
    destinations: dict[str, Sum] = field(default_factory=dict)  # by name
    ranges: dict[str, int] = field(default_factory=dict)  # calls, by prefix; no more than MOST_RANGES are listed
    incoming: int = 0  # how many of the calls rang the line, as in wangiri
    at_once: int = 0  # the most that were up together
    up: dict[str, Sum] = field(default_factory=dict)  # so far, by destination
    probability: float = 0.0  # that it is a fraud: an estimate
    is_money: bool = False  # or else costs are in relative units
    remark: str = ""  # how the calls compare with the line's past

    @property
    def total(self) -> Sum:
        return Sum.of(self.destinations.values())

    @property
    def in_progress(self) -> Sum:
        return Sum.of(self.up.values())

    @property
    def at_risk(self) -> float:
        """An estimate, for ranking."""
        return self.probability * (self.total.cost + self.in_progress.cost)


def by_destination(parts: Iterable[dict[str, Sum]]) -> dict[str, Sum]:
    """The costliest first."""
    groups = defaultdict(list)
    for part in parts:
        for name, amount in part.items():
            groups[name].append(amount)
    sums = {name: Sum.of(group) for name, group in groups.items()}
    return dict(sorted(sums.items(), key=lambda item: (-round(item[1].cost, 6), -item[1].calls, item[0])))


def counted(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"


def listed(names: Sequence[str]) -> str:
    """Of destinations, such as "Cuba, Chad and 4 other destinations"."""
    if len(names) > MOST_NAMED + 1:
        names = [*names[:MOST_NAMED], f"{len(names) - MOST_NAMED} other destinations"]
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"


def amount(cost: float, ms: float, is_money: bool) -> str:
    """Money where prices are known, and otherwise time."""
    if is_money:
        return f"{cost:,.2f}" if cost >= 0.005 else "under 0.01"
    return counted(round(ms / MINUTE), "minute") if ms >= MINUTE else "under a minute"


def clock(at_ms: int, now_ms: int, zone: ZoneInfo) -> str:
    """With the date, unless it is today's."""
    then, now = (datetime.fromtimestamp(ms / SECOND, zone) for ms in (at_ms, now_ms))
    return f"{then:%H:%M}" if then.date() == now.date() else f"{then:%H:%M} on {then.day} {then:%B}"


def sentence(attack: Sequence[Totals], now_ms: int, zone: ZoneInfo) -> str:
    """Such as "14 calls to Somalia since 02:10, 5 at once, 310.00 so far". It is empty if there is no call."""
    attack = [part for part in attack if part.destinations or part.up]
    if not attack:
        return ""
    destinations = by_destination(sums for part in attack for sums in (part.destinations, part.up))
    total = Sum.of(destinations.values())
    still_up = sum(part.in_progress.calls for part in attack)
    incoming = sum(part.incoming for part in attack)
    lines = len({part.line for part in attack})
    where = listed(list(destinations))
    since = f"{'at' if total.calls == 1 else 'since'} {clock(min(part.first_ms for part in attack), now_ms, zone)}"

    if incoming:
        back = counted(total.calls - incoming, "call") if total.calls > incoming else "no call"
        parts = [f"{counted(incoming, 'call')} from {where} to {counted(lines, 'line')} {since}", f"{back} back"]
    else:
        what = counted(total.calls, "call" if total.ms or still_up else "unanswered call")
        parts = [f"{what} {f'from {lines:,} lines ' * (lines > 1)}to {where} {since}"]
    if len(attack) == 1 and attack[0].at_once > 1:
        parts.append(f"{attack[0].at_once:,} at once")
    if still_up:
        parts.append("still in progress" if total.calls == 1 else f"{still_up:,} still in progress")
    if total.ms and total.calls > incoming:
        parts.append(f"{amount(total.cost, total.ms, any(part.is_money for part in attack))} so far")
    remark = attack[0].remark if len(attack) == 1 else ""
    return ", ".join(parts) + f"; {remark}" * bool(remark)
