"""The contenders side by side: throughput on a backlog, and then latency."""

import json
import statistics
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from tools.bench import check, latency, ours, throughput, topics
from tools.bench.contenders import CONTENDERS, SAME_JOB, UPKEEP, VARIANTS
from tools.bench.job import SAMPLE_SUFFIX, WINDOW_MINUTES
from tools.bench.load import Load, preload
from tools.bench.worker import new_run, working
from tools.broker import Broker

ENTRIES = CONTENDERS | VARIANTS
RIVALS = ("quix", "kafka_streams", "bare_loop")
BACKLOG_SECONDS = 10
SHARE_WITH_EVENTS = 5  # the load with events has one call in this many, and as many fewer days

Speeds = dict[str, dict[str, Any]]


def fastest(speeds: Speeds, rival: str) -> str | None:
    """The name of its best tuning, if it has run."""
    tunings = [name for name in speeds if name.split(".")[0] == rival]
    return max(tunings, key=lambda name: speeds[name]["calls_per_second"], default=None)


def ratios(speeds: Speeds) -> dict[str, float | None]:
    """Of medians, against each rival's fastest tuning; null where either side did not run."""

    def ratio(one: str | None, other: str | None) -> float | None:
        if one not in speeds or other not in speeds:
            return None
        return speeds[one]["calls_per_second"] / speeds[other]["calls_per_second"]

    found = {f"vs_{rival}": ratio("dialwatch", fastest(speeds, rival)) for rival in RIVALS}
    found["same_job_vs_kafka_streams"] = ratio(SAME_JOB, fastest(speeds, "kafka_streams"))
    return found | {"with_scores_topic": ratio("dialwatch.scores", "dialwatch")}


def summarise(runs: list[dict[str, float]]) -> dict[str, Any]:
    speeds = [run["calls_per_second"] for run in runs]
    return {
        "calls_per_second": statistics.median(speeds),
        "spread": [min(speeds), max(speeds)],
        "cpu_seconds_per_million": statistics.median(run["cpu_seconds_per_million"] for run in runs),
        "runs": runs,
    }


@dataclass(frozen=True)
class Race:
    broker: Broker
    load: Load
    commit_ms: int
    rounds: int
    cutoff_seconds: float | None = None  # in place of each contender's own

    def throughput(self, names: list[str]) -> Speeds:
        """Everyone runs in the first round. Later ones have dialwatch, and Kafka Streams at its best tuning."""
        preload(self.broker.bootstrap, "calls", islice(self.load.messages(), self.load.calls))
        return self._in_turns(names, "calls", self.load.calls)

    def with_events(self, names: list[str]) -> Speeds:
        """On a load in which each call also has a start and an answer."""
        load = replace(self.load, calls=self.load.calls // SHARE_WITH_EVENTS, days=self.load.days // SHARE_WITH_EVENTS)
        records = preload(self.broker.bootstrap, "events", load.messages_with_events())
        return replace(self, load=load)._in_turns(names, "events", records)

    def _in_turns(self, names: list[str], topic: str, records: int) -> Speeds:
        speeds = {name: summarise([self._run(name, topic, records)]) for name in names}
        order = [name for name in names if name in ("dialwatch", SAME_JOB, fastest(speeds, "kafka_streams"))]
        for _ in range(self.rounds - 1):
            order = order[1:] + order[:1]
            for name in order:
                speeds[name] = summarise([*speeds[name]["runs"], self._run(name, topic, records)])
        topics.delete(self.broker.bootstrap, topic)
        return speeds

    def _run(self, name: str, topic: str, records: int) -> dict[str, float]:
        contender = ENTRIES[name]
        load = self.load
        is_ours = name.startswith("dialwatch")
        with new_run(self.broker, name, topic, self.commit_ms) as run:
            if is_ours and name != SAME_JOB:  # the rivals learn nothing
                ours.send_dated_verdicts(run, load)
            with working(contender, run) as worker:
                cutoff_seconds = self.cutoff_seconds or contender.cutoff_seconds
                commits = throughput.watch(worker, self.broker.pid, records, cutoff_seconds)
                result = throughput.rates(commits, records, records / load.calls)
                complete = commits[-1].records == records
                if is_ours and complete:
                    result |= ours.examine(run, load, result, records == load.calls, name == SAME_JOB)
            result["cut_off"] = not complete
            result["window_fill_at_start"] = min(1, result["timed_from_share"] * load.days * 1440 / WINDOW_MINUTES)
            if contender.alerts:
                result["alert_records"] = len(topics.read(run.bootstrap, run.alerts))
            if contender.samples:
                samples = topics.read(run.bootstrap, run.samples, SAMPLE_SUFFIX)
                result["counts_checked"] = check.verify(samples, check.sampled_calls(load), complete)
        speed = f"{result['calls_per_second']:>10,.0f} calls/s"
        cost = f"{result['cpu_seconds_per_million']:>7.1f} CPU s a million"
        print(f"{topic:<8}{name:<28}{speed}{cost}{'' if complete else '  cut off'}", flush=True)
        return result

    def latencies(self, speeds: Speeds, seconds: float) -> dict[str, Any]:
        results: dict[str, Any] = {}
        entries = [("kafka_streams", fastest(speeds, "kafka_streams"))]
        entries += [("dialwatch", "dialwatch"), ("dialwatch.upkeep", "dialwatch")]
        for name, entry in entries:
            if entry not in speeds:
                continue
            backlog = min(int(BACKLOG_SECONDS * speeds[entry]["calls_per_second"]), self.load.calls)
            contender = UPKEEP if name == "dialwatch.upkeep" else ENTRIES[entry]
            results[name] = latency.measure(
                self.broker, name, contender, self.load, backlog, self.commit_ms, seconds, self.rounds
            )
            print(f"latency {name}  {json.dumps(results[name])}", flush=True)
        ratio = None
        if len(results) == len(entries):
            ratio = latency.p99_ratio(results["dialwatch"], results["dialwatch.upkeep"], results["kafka_streams"])
        return {"p99_vs_kafka_streams": ratio, "latency": results}
