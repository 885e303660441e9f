"""Which of a case's actions count, and which of them stands on each incident and on each line's part."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec import Struct

from dialwatch.storage.cases import Action
from dialwatch_core.attacks.totals import Sum, Totals

WORSE = 2.0  # times the weight of the calls when somebody decided
VERDICTS = ("fraud", "normal")
CLOSING_VERBS = (*VERDICTS, "close", "allow")
UNDOABLE_VERBS = (*CLOSING_VERBS, "block", "disallow", "take", "snooze")  # and one that names the blocks it lifts


class LinePart(Struct, frozen=True, gc=False):
    """One line's part in an attack."""

    totals: Totals
    ended: Sum
    up: Sum
    decision: Action | None = None
    verdict: Action | None = None  # which a later closing without one leaves standing
    waits: bool = False

    @property
    def line(self) -> str:
        return self.totals.line

    @property
    def calls(self) -> int:
        return self.ended.calls + self.up.calls

    @property
    def cost(self) -> float:
        return self.ended.cost + self.up.cost

    @property
    def weight(self) -> float:
        """Its harm, were it surely a fraud. For toll fraud that is its cost."""
        return self.totals.harm_of(self.ended) + self.up.cost

    @property
    def is_fraud(self) -> bool:
        return self.verdict is not None and self.verdict.verb == "fraud"


class Decisions:
    """The latest word on each id, among some actions in force. To leave an id out is to say that it is undecided."""

    def __init__(self, actions: Iterable[Action]) -> None:
        self._latest: dict[str, tuple[int, Action | None]] = {}
        for place, action in enumerate(actions):
            self._latest |= dict.fromkeys((*action.covers, *action.attacks), (place, action))
            self._latest |= dict.fromkeys(action.left_out, (place, None))

    def on(self, name: str) -> Action | None:
        return self._latest.get(name, (0, None))[1]

    def on_part(self, totals: Totals) -> Action | None:
        """What was said of the line itself. Failing that, it shares in what was said of its account or its range."""
        latest = self._latest
        if not latest:
            return None
        own = [totals.id, *(name for name, (kind, _) in totals.incidents.items() if kind == "line")]
        words = [latest[name] for name in own if name in latest]
        words = words or [latest[name] for name in totals.incidents if name in latest]
        return max(words, key=lambda word: word[0])[1] if words else None


def settle_conflicts(written: Sequence[Action]) -> tuple[tuple[Action, ...], tuple[Action, ...]]:
    """The actions that count, and the others. One that has been carried out counts, wherever compaction has put it.

    Steps are told apart by their anchors, since two cases that merge have each counted from 0.
    """
    taken = {(action.anchor, action.step) for action in written if action.status != "pending"}
    counted = []
    lost = []
    for action in written:
        if action.status == "pending" and action.step is not None and (action.anchor, action.step) in taken:
            lost.append(action)
        else:
            taken.add((action.anchor, action.step))
            counted.append(action)
    return tuple(sorted(counted, key=lambda action: (action.at_ms, action.id))), tuple(lost)


def in_force(actions: Sequence[Action]) -> list[Action]:
    undone = {action.undoes for action in actions if not action.is_void}
    return [one for one in actions if one.id not in undone and not one.is_void]


def last_word(standing: Sequence[Action]) -> Action | None:
    """On a case with no totals. A verdict on one moment overrules none on its alerts, and no fraud at another."""
    closings = list(filter(closes, standing))
    if on_alerts := [action for action in closings if action.covers]:
        return on_alerts[-1]
    by_moment = {tuple((one.line, one.at_ms) for one in action.judged): action for action in closings}
    return max(by_moment.values(), key=lambda action: (action.verb == "fraud", action.at_ms), default=None)


def closes(action: Action) -> bool:
    return action.verb in CLOSING_VERBS and bool(action.covers or action.judged or action.attacks)


def has_grown(parts: Sequence[LinePart], action: Action) -> bool:
    """Whether new calls have made these much worse than its author saw. No probability has a say in that."""
    weight = sum(part.weight for part in parts)
    if action.calls:
        return sum(part.calls for part in parts) > action.calls and weight > max(WORSE * action.cost, 0.005)
    # It was taken before there were totals, so the hours tell which calls came later.
    later = sum(
        part.totals.harm_of(hour) for part in parts for ms, hour in part.totals.hours.items() if ms > action.at_ms
    )
    return later > 0 and weight > WORSE * max(weight - later, *action.covers.values(), 0.005)


def outgrown(parts: Sequence[LinePart]) -> set[str]:
    """The ids of the decisions that no longer hold. An allowed line is expected to go on calling."""
    by_id = {part.totals.id: part for part in parts}
    decided: dict[str, tuple[Action, dict[str, LinePart]]] = {}
    for part in parts:
        if (action := part.decision) and action.verb != "allow":
            if action.id not in decided:
                decided[action.id] = action, {name: by_id[name] for name in action.attacks if name in by_id}
            decided[action.id][1][part.totals.id] = part
    return {action.id for action, its in decided.values() if has_grown(list(its.values()), action)}
