"""What differs between two backtests of the same calls: `this` one, and the `other`."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from operator import itemgetter
from typing import Any

from dialwatch.offline.backtest.blocking import sums_of
from dialwatch.records.times import parse_time
from dialwatch_core.calls import DAY

Record = dict[str, Any]


def _measures(figures: Record) -> dict[str, float | None]:
    blocks, money = figures["blocks"], figures["money"] or {}
    measures = {
        "alerts": len(figures["raised"]),
        "blocks": len(blocks["made"]),
        "hours_blocked": sum(block["hours"] for block in blocks["made"]),
        "calls_refused": blocks["refused"]["calls"],
        "cost_refused": blocks["refused"]["cost"],
    }
    if figures["labels"]["given"]:
        measures |= {
            "fraud_saved": blocks["by_verdict"]["fraud"]["cost"],
            "normal_calls_refused": blocks["by_verdict"]["normal"]["calls"],
            "lost_before_the_alert": money.get("lost"),
            "false_a_day": money.get("false_a_day"),
        }
    return measures


def _compared(this: Iterable[Record], other: Iterable[Record], fields: tuple[str, ...]) -> dict[str, list[Record]]:
    """Two on one subject within a day are the same one, and the nearest are paired first."""
    sides: dict[tuple[str, str], tuple[list[Record], list[Record]]] = defaultdict(lambda: ([], []))
    for side, records in enumerate((this, other)):
        for record in records:
            sides[record["about"], record["subject"]][side].append(record)
    found: dict[str, list[Record]] = {"only_this": [], "only_other": [], "changed": []}
    for ours, theirs in sides.values():
        our_times, their_times = ([parse_time(one["at"], "UTC") for one in its] for its in (ours, theirs))
        gaps = [
            (abs(a - b), i, j) for i, a in enumerate(our_times) for j, b in enumerate(their_times) if abs(a - b) < DAY
        ]
        our_rest, their_rest = dict(enumerate(ours)), dict(enumerate(theirs))
        for _, i, j in sorted(gaps, key=lambda gap: (gap[0], ours[gap[1]][fields[-1]] != theirs[gap[2]][fields[-1]])):
            if i in our_rest and j in their_rest:
                pair = {"this": our_rest.pop(i), "other": their_rest.pop(j)}
                found["changed"] += [pair] * any(ours[i][field] != theirs[j][field] for field in fields)
        found["only_this"] += our_rest.values()
        found["only_other"] += their_rest.values()
    return {name: sorted(its, key=lambda one: one.get("this", one)["at"]) for name, its in found.items()}


def _without(calls: list[Record], others: list[Record]) -> Record:
    key = itemgetter("line", "start", "peer", "duration")
    left = Counter(map(key, others))
    rest = []
    for call in calls:
        left[key(call)] -= 1
        rest += [call] * (left[key(call)] < 0)
    return {"sums": sums_of(rest), "calls": rest}


def difference(this: Record, other: Record, name: str) -> Record:
    ours, theirs = _measures(this), _measures(other)
    our_calls, their_calls = this["blocks"]["calls"], other["blocks"]["calls"]
    return {
        "other": name,
        "measures": {measure: {"this": ours[measure], "other": theirs[measure]} for measure in ours},
        "alerts": _compared(this["raised"], other["raised"], ("at", "cause")),
        "blocks": _compared(this["blocks"]["made"], other["blocks"]["made"], ("at", "until")),
        "refused": {"only_this": _without(our_calls, their_calls), "only_other": _without(their_calls, our_calls)},
    }
