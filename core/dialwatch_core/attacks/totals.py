"""What one line's calls in one attack come to. Every figure that a person reads of an attack is a sum of these."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from dialwatch_core.calls import DAY, HOUR, MINUTE, SECOND

MOST_NAMED = 2  # destinations in a sentence
MOST_RANGES = 1000
HARM_OF_A_CALL = 0.03  # in relative units, so that 1,000 robocalls rank with 50 minutes to a high-cost country
HARM_OF_A_MINUTE = 0.03
MOST_EXACT_IDS = 10_000  # only their hashes are kept, and beyond this two are likely to share one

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
    line: str  # empty where a watch sums the calls of many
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
    ended_at_once: int = 0  # and of the finished calls alone, since one in progress may turn out to have ended
    up: dict[str, Sum] = field(default_factory=dict)  # so far, by destination
    probability: float = 0.0  # that it is a fraud: an estimate
    is_money: bool = False  # or else costs are in relative units
    remark: str = ""  # how the calls compare with the line's past
    # These are for an attack that costs next to nothing.
    pattern: str = ""  # such as "robocalling"
    unit: float = 0.0  # the money that a relative unit is worth
    answered: int = 0
    mobiles: int = 0  # calls to them
    numbers: int = 0  # different ones, as are the caller ids, among so many of its calls
    caller_ids: int = 0
    counted_calls: int = 0
    callers: dict[str, int] = field(default_factory=dict)  # of a flood: calls, by each prefix that makes many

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

    @property
    def harm(self) -> float:
        """An estimate in money, by which fraud that costs nothing takes its place beside fraud that does."""
        return self.probability * (self.harm_of(self.total) + self.in_progress.cost)

    def harm_of(self, amount: Sum) -> float:
        return amount.cost + self.unit * (HARM_OF_A_CALL * amount.calls + HARM_OF_A_MINUTE * amount.ms / MINUTE)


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


def length(ms: float) -> str:
    return f"{ms / SECOND:.0f} s" if ms < 100 * SECOND else counted(round(ms / MINUTE), "minute")


def _span(ms: int) -> str:
    """Rounded up."""
    size, name = (MINUTE, "minute") if ms <= 2 * HOUR else (HOUR, "hour") if ms <= 2 * DAY else (DAY, "day")
    return counted(max(-(-ms // size), 1), name)


def _pattern_sentence(totals: Totals, now_ms: int, zone: ZoneInfo) -> str:
    """Such as "Robocalling: 5,000 calls to 4,980 different mobiles within 60 minutes, 8 s on average, ..."."""
    total = totals.total
    at_least = "at least " * (totals.counted_calls < total.calls)
    thing = "mobile" if totals.mobiles == total.calls else "number"
    numbers = counted(totals.numbers, f"different {thing}" if totals.numbers > 1 else thing)
    whom = f"{'from' if totals.incoming else 'to'} {at_least}{numbers} " if totals.numbers else ""
    when = f"within {_span(totals.last_ms - totals.first_ms)} from {clock(totals.first_ms, now_ms, zone)}"
    parts = [f"{counted(total.calls, 'call')} {whom}{when}"]
    if totals.answered < total.calls:
        parts.append(f"{totals.answered:,} answered" if totals.answered else "none answered")
    if totals.answered:
        parts.append(f"{length(total.ms / totals.answered)} on average")
    if totals.caller_ids:
        about = at_least or "about " * (totals.caller_ids > MOST_EXACT_IDS)
        parts.append(f"showing {about}{counted(totals.caller_ids, 'caller id')}")
    return f"{totals.pattern[0].upper()}{totals.pattern[1:]}: {', '.join(parts)}"


def sentence(attack: Sequence[Totals], now_ms: int, zone: ZoneInfo) -> str:
    """Such as "14 calls to Somalia since 02:10, 5 at once, 310.00 so far". It is empty if there is no call."""
    attack = [part for part in attack if part.destinations or part.up]
    if not attack:
        return ""
    if len(attack) == 1 and attack[0].pattern:
        return _pattern_sentence(attack[0], now_ms, zone)
    destinations = by_destination(sums for part in attack for sums in (part.destinations, part.up))
    total = Sum.of(destinations.values())
    still_up = sum(part.in_progress.calls for part in attack)
    incoming = sum(part.incoming for part in attack)
    lines = len({part.line for part in attack}) if all(part.line for part in attack) else 1  # or else it is not known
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
