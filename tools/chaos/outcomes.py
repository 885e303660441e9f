"""The checker's second half: what came of the planted frauds, and what the world outside was told.

Of dialwatch it borrows only the decoding of stored records.
"""

import json
from collections.abc import Iterable
from typing import Any

from confluent_kafka import Message

from dialwatch.cases.table import CaseTable
from dialwatch.kafka.cluster import text_key
from dialwatch.kafka.table import by_kind
from dialwatch.storage.blocks import Block
from dialwatch.storage.cases import RECORD_TYPES, Action
from dialwatch.storage.envelope import unpack
from dialwatch_core.in_progress.follower import BusyLine
from tools.chaos import checker, sums
from tools.chaos.checker import Findings
from tools.chaos.outside import ANALYST
from tools.chaos.planted import Planted


def check_wangiri(found: Findings, planted: Planted, range_alerts: list[Any]) -> None:
    """Each planted range is owed one alert, which names every line that it rang."""
    opened = [alert for alert in range_alerts if alert["state"] == "open" and alert["range"] in planted.wangiri]
    owed = [(numbers, *sorted(lines)) for numbers, lines in planted.wangiri.items()]
    found.compare("range_alerts", owed, [(alert["range"], *sorted(alert["lines"])) for alert in opened])


def check_raids(found: Findings, planted: Planted, alerts: list[Any]) -> None:
    """Each raided line is owed one first alert. Any later one names the alert that it follows."""
    raided = {*planted.raided, *planted.raided_live}
    firsts = [a for a in alerts if a["state"] == "open" and not a.get("follows") and not a.get("audit")]
    found.compare("raids", raided, [alert["subscriber"] for alert in firsts if alert["subscriber"] in raided])


def check_totals(found: Findings, planted: Planted, calls: list[Message], written: list[Message]) -> None:
    """The planted lines' attacks have all their calls and no others, both the finished ones and those still up."""
    lines = planted.lines
    for comparison in sums.comparisons(checker.finished(calls), lambda call: call["subscriber"] in lines, written):
        found.compare(*comparison)
    up = [part.line for part in sums.last_totals(written) if part.line in lines for _ in range(part.in_progress.calls)]
    found.compare("totals_in_progress", [line for line, _ in planted.still_up], up)


def check_calls_in_progress(found: Findings, planted: Planted, bootstrap: str, group: str) -> None:
    """The calls that are still up are those that never ended, each once, and no others."""
    lines = [unpack("busy", value, BusyLine) for value in checker.latest(bootstrap, f"{group}.state", b"busy/")]
    up = [(line.subscriber, call.dialled_ms // 1000) for line in lines for call in line.calls]
    found.compare("calls_in_progress", planted.still_up, up)


def check_blocks(found: Findings, planted: Planted, written: list[Message], alerts: list[Any], cap: int) -> None:
    """Each finished raid and each shop is owed a block. Each has a line and an alert of its own, within the cap."""
    blocks = [unpack("block", m.value(), Block) for m in written if (m.key() or b"").startswith(b"block/")]
    alerted = {(alert["subscriber"], alert["id"]) for alert in alerts}
    lines = {block.target for block in blocks if (block.target, block.alert) in alerted}
    found.compare("blocks", sorted({*lines, *planted.raided, *planted.shops})[:cap], [block.target for block in blocks])


def check_gate(found: Findings, planted: Planted, refused: Iterable[str]) -> None:
    """`refused` has the lines whose high-cost calls one `serve` refuses, among the raided and the rung ones."""
    found.compare("gate_refusals", planted.raided, refused)


def check_posts(found: Findings, acknowledged: Iterable[bytes], calls: list[Message]) -> None:
    """A call that `serve` has acknowledged is in the topic. One that was posted again may be there twice."""
    owed = set(acknowledged)
    found.compare("posted_calls", owed, owed.intersection(message.value() for message in calls))


def check_webhooks(found: Findings, alerts: list[Any], cases: list[Message], told: Iterable[str]) -> None:
    """Each case that waits with an alert is told at least once, and nothing is told that was not committed."""
    table = CaseTable()
    decode = by_kind(RECORD_TYPES)
    table.apply((text_key(one), decode(text_key(one), one) if one.value() else None) for one in cases)
    committed = {alert["id"] for alert in alerts}
    heard = {case.id if name in committed and (case := table.get(name)) else name for name in told}
    owed = {case.id for case in table.all() if case.waits_as == "open" or case.id in heard}
    found.compare("webhooks", owed, heard)


def check_cases(found: Findings, alerts: list[Any], cases: list[Message]) -> None:
    """Each alert that opens or closes an incident is in one case."""
    held = {message.key() or b"": message.value() for message in cases}
    parts = [key.decode().split("/", 2) for key, value in held.items() if value]
    copies = [(kind, name) for kind, _, name in parts if kind in ("opening", "closing")]
    owed = [("opening" if alert["state"] == "open" else "closing", alert["id"]) for alert in alerts]
    found.compare("case_incidents", owed, copies)


def check_actions(
    found: Findings, notes: list[str], judged: list[str], cases: list[Message], labels: list[Message]
) -> None:
    """`notes` and the verdicts on the `judged` lines are those that the page acknowledged.

    Each is kept. Whatever else is kept, though its answer never came, is there once and has been carried out too.
    """
    held = {message.key() or b"": message.value() for message in cases}
    actions = [unpack("action", value, Action) for key, value in held.items() if key.startswith(b"action/") and value]
    actions = [action for action in actions if action.author == ANALYST]
    kept = [action.text for action in actions if action.verb == "note"]
    found.compare("case_notes", {*notes, *kept}, kept)

    verdicts = [action for action in actions if action.verb == "fraud"]
    steps = [(verdict.anchor, verdict.step) for verdict in verdicts]
    found.compare("case_steps", set(steps), steps)
    found.compare("case_verdicts", judged, set(judged) & {name for one in verdicts for _, name in one.subjects})
    found.compare("case_actions_done", [a.id for a in actions], [a.id for a in actions if a.status == "done"])
    from_the_page = [json.loads(m.value() or b"") for m in labels if "from-page" in dict(m.headers() or [])]
    owed = {(one.line, one.alert) for verdict in verdicts for one in verdict.judged if one.line}
    found.compare("case_labels", owed, {(label["subscriber"], label["alert"]) for label in from_the_page})
