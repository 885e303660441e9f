"""The demo that stays up: the review page over a simulated operator, whose calls go on in real time."""

from __future__ import annotations

import tempfile
import threading
from pathlib import Path
from typing import Any

import msgspec

from dialwatch.cli import options, screen
from dialwatch.cli.embedded import Daemon, embedded_daemon
from dialwatch.kafka.sender import Sender
from dialwatch.records.times import now_ms
from dialwatch.serve import listening, service
from dialwatch.serve.context import Context
from dialwatch.serve.page.access import Access
from dialwatch.settings import load_settings
from dialwatch.simulator import simulate_toll_fraud, write_rates
from dialwatch.simulator.toll.scenario import TollTraffic
from dialwatch_core.calls import DAY, MINUTE, SECOND

LINES = 500
PAST_DAYS = 12
DAYS_TO_COME = 2
MOST_UNREAD = 5000  # calls, since the embedded cluster keeps few
LAST_ALERTS_SECONDS = 2.0
RAID_CALLS = 8
RAID_GAP_MS = 3 * MINUTE


def serve_demo(seed: int, stop: threading.Event) -> None:
    start_ms = now_ms() // SECOND * SECOND - PAST_DAYS * DAY
    traffic = simulate_toll_fraud(LINES, PAST_DAYS + DAYS_TO_COME, seed=seed, start=start_ms)
    address = load_settings().serve.address
    with tempfile.TemporaryDirectory() as folder:
        write_rates(traffic, deck := Path(folder, "rates.csv"))
        settings = {
            "region": traffic.region,
            "timezone": traffic.timezone,
            "rates": deck,
            "serve": {"address": address},
        }
        with embedded_daemon(settings, stop) as daemon:
            daemon.wait_until_ready()
            if daemon.ended.done():
                return
            access = Access(daemon.cluster.settings.serve, options.login_name())
            with service.running(Context.of(daemon.cluster.settings), stop, access) as port:
                screen.say(f"Playing {PAST_DAYS} days of a simulated operator with {LINES} lines.")
                _play(daemon, traffic, listening.link_to(address, port, access.link_token), stop)
                stop.wait()


def _play(daemon: Daemon, traffic: TollTraffic, link: str, stop: threading.Event) -> None:
    """The past as fast as the worker takes it, and then each call as it ends. The older cases get their verdicts."""
    sender = Sender(daemon.cluster)
    is_past = True
    for sent, (end_ms, call) in enumerate(
        zip((traffic.start + traffic.duration).tolist(), traffic.records(), strict=True)
    ):
        while sent % 1000 == 0 and sent - daemon.calls_taken > MOST_UNREAD and not daemon.ended.done():
            if stop.wait(0.05):
                return
        if is_past and end_ms > now_ms():
            is_past = False
            _judge_the_past(daemon, sender, traffic, sent, stop)
            _begin_a_raid(sender, traffic)
            screen.say("Its calls now go on in real time. The link below signs you in, and Ctrl-C stops the demo.")
            screen.say(link)
        if daemon.ended.done() or stop.wait(max(end_ms - now_ms(), 0) / SECOND):
            return stop.set()
        sender.call(call["subscriber"], msgspec.json.encode(call))


def _judge_the_past(daemon: Daemon, sender: Sender, traffic: TollTraffic, sent: int, stop: threading.Event) -> None:
    """A verdict that came before its case would decide nothing."""
    sender.flush()
    while daemon.calls_taken < sent and not daemon.ended.done() and not stop.is_set():
        stop.wait(0.05)
    stop.wait(LAST_ALERTS_SECONDS)
    for label in traffic.labels:
        if (label.known or 0) < now_ms() - 2 * DAY:
            sender.label(label)


def _begin_a_raid(sender: Sender, traffic: TollTraffic) -> None:
    """On a line that is otherwise honest, with calls that are still up."""
    line = next(name for name in traffic.names if name not in traffic.episodes)
    for number in range(RAID_CALLS):
        call: dict[str, Any] = {"subscriber": line, "peer": f"+2526123450{number:02}", "id": f"raid-{number}"}
        start_ms = now_ms() - (RAID_CALLS - 1 - number) * RAID_GAP_MS
        sender.call(line, msgspec.json.encode(call | {"event": "answer", "direction": "out", "start": start_ms}))
    sender.flush()
