"""The demo's last act: a raid that the gate stops while its calls are up."""

from __future__ import annotations

from contextlib import closing

import msgspec
import numpy as np

from dialwatch.blocks.gate import Gate, Question
from dialwatch.blocks.table import BlockTable
from dialwatch.cli import screen
from dialwatch.cli.embedded import Daemon
from dialwatch.kafka import alerts
from dialwatch.kafka.sender import Sender
from dialwatch.records.times import now_ms
from dialwatch_core.calls import HOUR, MINUTE, SECOND, Calls, Texts
from dialwatch_core.numbers.tariff import Tariff

BLOCK_OVER = 20
CALLS = 30
CALL_MS = 2 * HOUR
GAP_MS = 30 * SECOND


def stop_a_raid(daemon: Daemon, line: str) -> None:
    """Play a switch that asks the gate before each call, and cuts the line's calls at the first refusal."""
    cluster = daemon.cluster
    screen.say("")
    screen.say(f"An intruder on {line} dials {CALLS} two-hour calls to Somalia, one every {GAP_MS // SECOND} s.")
    peers = [f"+2526123450{number:02}" for number in range(CALLS)]
    answers_ms = now_ms() - (CALLS - np.arange(CALLS)) * GAP_MS
    gate = Gate(cluster.settings)
    sender = Sender(cluster)
    placed = 0
    gate.table = BlockTable()
    with closing(gate.table.topic(cluster).follow()) as blocks:
        while placed < CALLS:
            call = {"subscriber": line, "peer": peers[placed], "id": f"raid-{placed}", "direction": "out"}
            sender.call(line, msgspec.json.encode(call | {"event": "answer", "start": int(answers_ms[placed])}))
            sender.flush()
            placed += 1
            daemon.wait_for(lambda: daemon.count("call_events_total") >= placed)  # noqa: B023
            standing = next(filter(None, daemon.ask("explain", subscriber=line).values()))
            if standing["at_risk"] >= BLOCK_OVER:
                break
        else:
            return screen.say("The raid was not stopped.")

        def is_refused() -> bool:
            blocks.poll()
            return gate.decide(Question(line, peers[0]), now_ms()).outcome == "refused"

        daemon.wait_for(is_refused)

    ends = cluster.ends(cluster.partitions_of(cluster.topics.alerts))
    for alert in alerts.open_incidents(cluster, ends):
        if alert["subscriber"] == line and not alert["audit"]:
            screen.say(f"alert  {line}  {alert['summary']}", style="bold red")
    cut_ms = int(answers_ms[0]) + placed * GAP_MS
    spent = _cost(line, peers, answers_ms, np.maximum(cut_ms - answers_ms, 0))
    planned = _cost(line, peers, answers_ms, CALL_MS)
    minutes = placed * GAP_MS / MINUTE
    screen.say(
        f"After {minutes:g} minutes the gate refuses the line's high-cost calls, and the switch cuts the {placed} up."
    )
    screen.say(
        f"The raid cost {spent:,.0f} of {planned:,.0f} in relative units, which saved {1 - spent / planned:.0%}."
    )
    outcome = gate.decide(Question(line, "112"), now_ms()).outcome
    screen.say(f"A call to 112 from that line: {outcome}, so it goes through.")


def _cost(line: str, peers: list[str], answers_ms: np.ndarray, talk_ms: np.ndarray | int) -> float:
    calls = Calls.of(Texts.of([line] * len(peers)), answers_ms, talk_ms, Texts.of(peers))
    return float(Tariff.built_in(None).costs(calls).sum())
