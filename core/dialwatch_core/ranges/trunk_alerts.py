"""The words and fields of an alert about wholesale traffic. See docs/alerts.md."""

from __future__ import annotations

from os.path import commonprefix

import numpy as np

from dialwatch_core.attacks.totals import counted, length
from dialwatch_core.calls import HOUR, OPAQUE, SECOND, Texts, pack_peers, peer_text
from dialwatch_core.incidents.incident import Alert
from dialwatch_core.intruders.wholesale import PASSER_BY
from dialwatch_core.jit import kernel
from dialwatch_core.numbers.kinds import INTERNAL, INVALID, classify
from dialwatch_core.numbers.plan import NumberPlan
from dialwatch_core.numbers.prefixes import e164_number
from dialwatch_core.numbers.tariff import Tariff
from dialwatch_core.ranges.alerts import Words, numbers_of, span_of
from dialwatch_core.ranges.counters import CALLS, COST, Counters
from dialwatch_core.ranges.route_signs import NEARLY_ALL, RouteSign, claimed
from dialwatch_core.ranges.routes import CALLER, FLOOD, LONG_MS, NUMBERS, SHORT_MS
from dialwatch_core.ranges.sightings import lengths_of, spelled
from dialwatch_core.ranges.subjects import cost_of, different

CHANNELS = ("caller_id", "numbers", "surge", "flood")  # by sign


def opened(sign: RouteSign, tariff: Tariff, counters: Counters) -> Alert:
    calls = sign.calls
    words = Words(tariff, calls)
    shown = _caller_ids(calls, counters)
    main = sign.main_callers(NEARLY_ALL)
    caller_id = int(shown[calls["caller"] == main[0]].max()) if main else 0
    caller = peer_text(caller_id) if caller_id < OPAQUE and sign.which != FLOOD else None
    prefix = commonprefix([spelled(claim.prefix) for claim in sign.claims])  # noqa: RUF071 - these are numbers
    summary, against = _story(sign, words, caller, prefix)
    reasons = {CHANNELS[sign.which]: against, "measures": _measures(calls, shown, tariff.plan)}
    return {
        "summary": summary,
        "at_risk": round(cost_of(calls.compress(claimed(calls, sign.claims))), 4),
        "reasons": [{"channel": name, "text": text} for name, text in {"money": summary, **reasons}.items()],
        "trunk": {"caller_id": caller if sign.which == CALLER else None, "destination": prefix or None},
        "numbers": numbers_of(calls),
    }


def _story(sign: RouteSign, words: Words, caller: str | None, prefix: str) -> tuple[str, str]:
    """The summary, and what the calls are held against."""
    calls, look = sign.calls, sign.look
    where = words.destinations(calls)
    lengths_ms = lengths_of(calls)
    mean = f"{length(lengths_ms[lengths_ms > 0].mean())} on average" if lengths_ms.any() else "none answered"
    so_far = f"within {span_of(calls)}, {words.amount(calls)} so far"
    itself = f"its own usual day is {words.money(look['usual'])}" if look["usual"] else "it has no such past"
    if sign.which == CALLER:
        who = f"Caller id {caller}" if caller else "One caller id"
        numbers = counted(different(calls["number"]), "number")
        against = f"the trunk's other caller ids spend about {words.money(look['fellows'])} each in a day; {itself}"
        return f"{who} made {counted(len(calls), 'call')} to {numbers} in {where} {so_far}", against
    if sign.which == NUMBERS:
        what = f"{prefix}" if different(calls["number"]) == 1 else f"{different(calls['number']):,} numbers in {prefix}"
        against = f"other ranges there cost about {words.money(look['fellows'])} each in a day; {itself}"
        whose = f" from {caller}" if caller else ""
        return f"{counted(len(calls), 'call')}{whose} to {what} ({where}) {so_far}; {mean}", against

    where = words.country(calls[-1])
    span = f"in {counted(int(look['hours']), 'hour')}"
    observed, usual = float(look["observed"]), float(look["usual"])
    if sign.which == FLOOD:
        summary = f"A flood of short calls to {where}: {observed:,.0f} of {usual:,.0f} answered calls {span} "
        return f"{summary}lasted {SHORT_MS // SECOND} s or less", "its calls are counted apart, and hide no others"
    what = {COST: "Spend on", CALLS: "Calls to"}.get(sign.measure, f"Calls of {length(LONG_MS)} or more to")
    now, then = (words.money(one) if sign.measure == COST else f"{one:,.0f}" for one in (observed, usual))
    is_usual = f"{then} is usual" if usual else "none is usual"
    if look["hours"] < 24:
        is_usual += " in a whole day" if sign.measure == COST else " at that time"
    if not _is_whole(sign):
        mean = f"the latest {counted(len(calls), 'call')}, {mean}"
    elif sign.measure == COST:
        mean = f"{counted(len(calls), 'call')}, {mean}"
    return f"{what} {where}: {now} {span}, where {is_usual}; {mean}", "several times what this route carries otherwise"


def _is_whole(sign: RouteSign) -> bool:
    """Whether the log still has all the calls behind a surge."""
    first_hour = sign.at_ms // HOUR - sign.look["hours"] + 1
    return bool(sign.calls["end_ms"][0] // HOUR <= first_hour or sign.weights.sum() >= 0.999 * sign.look["observed"])


def _caller_ids(calls: np.ndarray, counters: Counters) -> np.ndarray:
    """A passer-by with no caller id is known by its line."""
    shown = np.array(calls["caller_id"])
    if (is_bare := (shown == 0) & (calls["sort"] == PASSER_BY)).any():
        shown[is_bare] = pack_peers(*Texts.of(list(map(counters.line_of, calls.compress(is_bare)))))
    return shown


@kernel
def _count_invalid(plan: NumberPlan, caller_ids: np.ndarray) -> int:
    count = 0
    for caller_id in caller_ids:
        number = np.uint64(e164_number(caller_id))
        count += classify(plan, number if number else caller_id, 0).kind in (INTERNAL, INVALID)
    return count


def _measures(calls: np.ndarray, shown: np.ndarray, plan: NumberPlan) -> str:
    """What wholesale routes are judged by."""
    lengths_ms = lengths_of(calls)
    talks_ms = lengths_ms[lengths_ms > 0]
    parts = [counted(len(calls), "attempt"), f"{len(talks_ms) / len(calls):.0%} answered"]
    if len(talks_ms):
        short = (talks_ms <= SHORT_MS).mean()
        parts += [f"{length(talks_ms.mean())} on average", f"{short:.0%} of them {SHORT_MS // SECOND} s or less"]
    if len(shown := shown[shown != 0]):
        once = (np.unique(shown, return_counts=True)[1] == 1).sum() / len(shown)
        invalid = _count_invalid(plan, shown) / len(shown)
        whose = "" if len(shown) == len(calls) else f" of the {len(shown):,} with a known caller id,"
        return (
            f"{', '.join(parts)};{whose} {invalid:.0%} show an invalid caller id, and {once:.0%} one that no other does"
        )
    return ", ".join(parts)
