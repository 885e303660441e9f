"""A backtest's figures about blocks and refused calls, as plain data."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from math import fsum
from typing import Any

from dialwatch.offline.backtest.enforcement import Enforcement, PastCall, Refusal
from dialwatch.offline.backtest.losses import labelled_frauds
from dialwatch.offline.backtest.trial import Trial
from dialwatch.records.times import format_time
from dialwatch.settings.acting import ActionSettings
from dialwatch_core.calls import DAY, HOUR, SECOND, peer_text
from dialwatch_core.learning.labels import Label

VERDICTS = ("fraud", "normal", "unlabelled")


def sums_of(calls: Sequence[dict[str, Any]]) -> dict[str, Any]:
    seconds, cost = (round(fsum(call[field] for call in calls), 6) for field in ("duration", "cost"))
    return {"calls": len(calls), "lines": len({call["line"] for call in calls}), "seconds": seconds, "cost": cost}


def _grouped(calls: Iterable[dict[str, Any]], field: str) -> dict[Any, list[dict[str, Any]]]:
    groups = defaultdict(list)
    for call in calls:
        groups[call[field]].append(call)
    return groups


def _judge(trial: Trial) -> Callable[[PastCall], str]:
    """A call is fraud if it is one of a labelled fraud's, and normal if the label of its line that is nearest says so.

    A fraud that costs nothing has no list of calls, so it has all of its line's within a day of its label.
    """
    of_frauds: set[tuple[str, int, int]] = set()
    frauds, _ = labelled_frauds(trial)
    if frauds:
        calls = frauds.calls[["line", "start_ms", "peer"]].tolist()
        of_frauds = {(frauds.ledger.lines[line], start_ms, peer) for line, start_ms, peer in calls}
    with_a_list = {line for line, _, _ in of_frauds}
    labels: dict[str, list[Label]] = defaultdict(list)
    for label in trial.standing_verdicts():
        labels[label.subscriber].append(label)

    def verdict(call: PastCall) -> str:
        def apart_ms(label: Label) -> int:
            return abs((label.at or call.start_ms) - call.start_ms)

        if (call.line, call.start_ms, call.peer) in of_frauds:
            return "fraud"
        nearest = min(labels.get(call.line, ()), key=apart_ms, default=None)
        if nearest and nearest.fraud and call.line not in with_a_list and apart_ms(nearest) <= DAY:
            return "fraud"
        return "normal" if nearest and not nearest.fraud else "unlabelled"

    return verdict


def _record(refusal: Refusal, verdict: str) -> dict[str, Any]:
    call = refusal.call
    return {
        "line": call.line,
        "account": call.account or None,
        "start": format_time(call.start_ms),
        "duration": (call.end_ms - call.start_ms) / SECOND,
        "peer": peer_text(call.peer),
        "cost": round(call.cost, 6),
        "why": refusal.why,
        "block": refusal.block and refusal.block.id,
        "verdict": verdict,
    }


def _rest_of(cut: Refusal) -> float:
    """An estimate, as if each second had cost the same."""
    assert cut.block
    return cut.call.cost * (cut.call.end_ms - cut.block.made_ms) / (cut.call.end_ms - cut.call.start_ms)


def blocking_figures(trial: Trial, enforced: Enforcement, actions: ActionSettings) -> dict[str, Any]:
    verdict = _judge(trial) if enforced.refusals else None
    calls = [_record(one, verdict(one.call)) for one in enforced.refusals if verdict]
    by_block, by_verdict = _grouped(calls, "block"), _grouped(calls, "verdict")
    table = enforced.table
    made = [
        {
            "id": block.id,
            "about": block.kind,
            "subject": block.target,
            "at": format_time(block.made_ms),
            "until": format_time(table.end_ms(block)),
            "hours": (table.end_ms(block) - block.made_ms) / HOUR,
            "lifted": block.id in table.lifts,
            "reason": block.reason,
            "refused": sums_of(by_block[block.id]),
            "normal_calls": sum(call["verdict"] == "normal" for call in by_block[block.id]),
        }
        for block in sorted(table.blocks.values(), key=lambda block: block.made_ms)
    ]
    spared = {(one.account, "" if one.account else one.subscriber): one for one in reversed(enforced.spared)}
    policy = trial.replay.engine.policy
    by_profile = bool(policy) and any(profile.blocks for profile in policy.profiles.values())
    return {
        "is_on": bool(actions.block_over or actions.block_account_over or by_profile),
        "report_only": actions.report_only,
        "prices": "money" if trial.books.is_money else "relative",
        "made": made,
        "held_back_by_the_cap": [
            {"about": "account" if account else "line", "subject": account or line, "at": format_time(first.at_ms)}
            for (account, line), first in sorted(spared.items(), key=lambda item: item[1].at_ms)
        ],
        "refused": sums_of(calls),
        "by_verdict": {name: sums_of(by_verdict[name]) for name in VERDICTS},
        "by_cause": {why: sums_of(its) for why, its in sorted(_grouped(calls, "why").items())},
        "in_progress": {"calls": len(enforced.cuts), "estimated_rest": round(fsum(map(_rest_of, enforced.cuts)), 6)},
        "calls": calls,
    }
