"""Alerts a day on a simulated wholesale trunk, how soon each of its frauds is named, and the CPU that a call takes.

An alert names a fraud if it comes while the fraud goes on, or within a day, and points to its destination, to a range
there, to its caller id, or to a line that made its calls. The retail traffic is a month of the same operator's lines.
"""

import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dialwatch import simulator
from dialwatch.offline.cases import ReplayedCases
from dialwatch.offline.replay import Replay
from dialwatch.records.decks import read_deck
from dialwatch.simulator.simulation import MONDAY
from dialwatch.simulator.wholesale import LAYOUTS, Surge, WholesaleTraffic, simulate_wholesale
from dialwatch_core.calls import DAY, HOUR, Calls
from dialwatch_core.incidents.criteria import Criteria
from dialwatch_core.incidents.incident import Alert
from dialwatch_core.learning.training import Training
from dialwatch_core.model.model import Model
from dialwatch_core.windows.shape import Shape
from tools.compare.money import Alerts, Figures, listen, new_replay
from tools.compare.months import month

CALLS_A_DAY = 20_000
DAYS = 14
BATCH = 20_000
RETAIL_LINES = 1500


class Named(NamedTuple):
    kind: str
    hours: float  # from its first call to the alert; infinite with none
    cases: int
    calls: int
    told_calls: int  # by those cases


class Run(NamedTuple):
    alerts: Alerts
    named: list[Named]
    microseconds: float  # of CPU a call


def _timed(replay: Replay, calls: Calls, until_ms: int) -> float:
    began = time.process_time()
    replay.run((calls[first : first + BATCH] for first in range(0, len(calls), BATCH)), until_ms)
    return 1e6 * (time.process_time() - began) / len(calls)


def _names(alert: Alert, surge: Surge, lines: set[str], last_ms: int) -> bool:
    if not surge.began <= alert["at"] <= last_ms + DAY:
        return False
    if not (trunk := alert.get("trunk")):
        return alert.get("subscriber") in lines and alert["cause"] != "account"
    is_flood = any(reason["channel"] == "flood" for reason in alert["reasons"])
    is_there = (trunk["destination"] or "").startswith(surge.destination) and is_flood == (surge.kind == "flood")
    return is_there or (surge.caller_id is not None and trunk["caller_id"] == surge.caller_id)


def replay_of(traffic: WholesaleTraffic) -> Replay:
    with tempfile.TemporaryDirectory() as folder:
        simulator.write_rates(traffic, Path(folder, "deck.csv"))
        tariff = read_deck(Path(folder, "deck.csv"), traffic.region)
    return Replay(
        Model.blank(Shape(timezone=traffic.timezone, region=traffic.region)), Criteria(), Training(), tariff=tariff
    )


def run(variant: str, layout: str, seed: int, calls_a_day: int = CALLS_A_DAY, days: int = DAYS) -> Run:
    traffic = simulate_wholesale(calls_a_day, days, variant=variant, layout=layout, seed=seed)
    calls = traffic.calls()
    replay_of(traffic).run([calls[:5000]], MONDAY + days * DAY)  # so that loading the kernels is not timed
    alerts: Alerts = []
    replay = listen(replay_of(traffic), alerts.append)
    replayed = ReplayedCases(replay)
    microseconds = _timed(replay, calls, MONDAY + days * DAY)
    cases = replayed.table().all()
    named = []
    for surge in traffic.surges:
        rows = np.flatnonzero(traffic.story == surge.story)
        lines = set() if layout == "trunk" else {traffic.names[line] for line in traffic.subscriber[rows].tolist()}
        last_ms = int((traffic.start + traffic.duration)[rows].max())
        its = {alert["id"]: alert["at"] for alert in alerts if _names(alert, surge, lines, last_ms)}
        told = [case.total.calls for case in cases if any(one.id in its for one in case.incidents)]
        hours = (min(its.values(), default=np.inf) - surge.began) / HOUR
        named.append(Named(surge.kind, hours, len(told), len(rows), sum(told)))
    return Run(alerts, named, microseconds)


def retail_microseconds(seed: int) -> float:
    traffic = month("development", seed, RETAIL_LINES, DAYS)
    until_ms = traffic.frauds.ledger.until_ms
    new_replay(traffic, True).run([traffic.calls[:5000]], until_ms)
    replay = new_replay(traffic, True)
    ReplayedCases(replay)
    return _timed(replay, traffic.calls, until_ms)


def wholesale(
    pool: Executor, variants: Iterable[str], seeds: Iterable[int], layouts: Iterable[str] = LAYOUTS
) -> Figures:
    seeds = list(seeds)
    figures: Figures = defaultdict(lambda: defaultdict(list))
    figures["wholesale, retail traffic beside it"]["µs of CPU a call"] += pool.map(retail_microseconds, seeds)
    for variant in variants:
        for layout in layouts:
            measures = figures[f"wholesale, {variant}, {layout}"]
            for one in pool.map(partial(run, variant, layout), seeds):
                by_day = Counter((alert["at"] - MONDAY) // DAY for alert in one.alerts)
                measures["alerts a day"].append(len(one.alerts) / DAYS)
                measures["alerts on the first day"].append(by_day.pop(0, 0))
                measures["alerts on the worst later day"].append(max(by_day.values(), default=0))
                measures["alerts with under 1.00 at risk"].append(sum(alert["at_risk"] < 1 for alert in one.alerts))
                measures["share of frauds named"].append(sum(fraud.cases > 0 for fraud in one.named) / len(one.named))
                for fraud in (fraud for fraud in one.named if fraud.cases):
                    measures[f"{fraud.kind}: hours until named"].append(fraud.hours)
                    measures[f"{fraud.kind}: cases"].append(fraud.cases)
                    measures[f"{fraud.kind}: calls told, for each made"].append(fraud.told_calls / fraud.calls)
                measures["µs of CPU a call"].append(one.microseconds)
    return figures
