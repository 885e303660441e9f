"""Race dialwatch against other stream processors, on one Kafka broker and one topic of simulated calls."""

import argparse
import json
import os
import platform
import signal
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tools.bench import doors, gate, gibbs, limits, offline, page, raids, scaling
from tools.bench.contenders import BUILD, CONTENDERS
from tools.bench.load import Load
from tools.bench.race import ENTRIES, Race, fastest, ratios
from tools.broker import Broker, missing

USUAL_PARTS = ("limits", "race", "events", "raids", "doors", "offline")
PARTS = (*USUAL_PARTS, "gate", "page", "formats", "awkward")
CROWD = 1_000_000
BROKER_JVM = ("-Xms1g", "-Xmx1g", "-XX:+UseParallelGC")
BROKER_SETTINGS = {"group.consumer.session.timeout.ms": 45_000, "log.segment.delete.delay.ms": 0}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m tools.bench", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--calls", type=int, default=Load.calls, help="calls in the topic")
    add("--subscribers", type=int, default=Load.subscribers, help="lines that make them")
    add("--seed", type=int, default=Load.seed, help="of the simulated calls")
    add("--rounds", type=int, default=3, help="runs of dialwatch and Kafka Streams, for each median")
    add("--cutoff", type=float, help="seconds from a run's first commit to its end, if not the contender's own")
    add("--only", nargs="+", choices=ENTRIES, default=list(CONTENDERS), help="run these and nothing else")
    add("--latency-seconds", type=float, default=5, help="at each load; 0 skips latency")
    add("--commit-ms", type=int, default=100, help="everyone's commit interval")
    add("--parts", nargs="+", choices=PARTS, help=f"by default {', '.join(USUAL_PARTS)}; with --only, the race")
    add("--output", type=Path, default=BUILD.with_suffix(".json"), help="where the figures go")
    args = parser.parse_args()
    if min(args.calls, args.subscribers, args.rounds, args.commit_ms) <= 0:
        parser.error("--calls, --subscribers, --rounds and --commit-ms must be above 0")
    args.parts = args.parts or (USUAL_PARTS if args.only == list(CONTENDERS) else ["race"])
    return args


def main() -> None:
    args = parse_arguments()
    if reason := missing():
        sys.exit(reason)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    began = time.monotonic()
    load = Load(args.calls, args.subscribers, seed=args.seed)
    machine = {"cores": os.cpu_count(), "system": platform.platform(), "python": platform.python_version()}
    report: dict[str, Any] = {"load": asdict(load), "commit_ms": args.commit_ms, "machine": machine}

    def save(figures: dict[str, Any]) -> None:
        report.update(figures, minutes=(time.monotonic() - began) / 60)
        args.output.write_text(json.dumps(report, indent=2) + "\n")

    BUILD.mkdir(parents=True, exist_ok=True)
    args.output.parent.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=BUILD) as folder,
        Broker(Path(folder), settings=BROKER_SETTINGS, jvm=BROKER_JVM) as broker,
    ):
        if "limits" in args.parts:  # first, so that no contender races on a broker whose JVM is cold
            print("Label latency, a soak, and a million subscribers", flush=True)
            save({"label_latency": limits.label_latency(broker), "soak": limits.soak(broker)})
            crowds = {n: limits.crowd(broker, n) for n in (CROWD // 10, CROWD)}
            save({"bytes_per_subscriber": crowds[CROWD]["resident_bytes"] / CROWD, "subscribers": crowds})
            save({"bytes_per_retained_call": crowds[CROWD]["bytes_a_further_call"]})
            few, many = (crowd["cpu_seconds_per_million"] for crowd in crowds.values())
            save({"tenfold_subscribers": many / few})
        race = Race(broker, load, args.commit_ms, args.rounds, args.cutoff)
        if "race" in args.parts:
            speeds = race.throughput(args.only)
            save(ratios(speeds) | {"throughput": speeds})
            if args.latency_seconds > 0:
                save(race.latencies(speeds, args.latency_seconds))
        if "events" in args.parts:
            names = ["dialwatch", fastest(report.get("throughput", {}), "kafka_streams") or "kafka_streams.two_threads"]
            speeds = race.with_events([name for name in names if name in args.only])
            save({"with_events_vs_kafka_streams": ratios(speeds)["vs_kafka_streams"], "with_events": speeds})
        if "raids" in args.parts:
            print(f"{raids.RAIDS:,} raids at once", flush=True)
            storms = raids.measure(broker)
            save({"longest_stall_seconds": max(one["stall_seconds"] for one in storms.values()), "raids": storms})
        if "gate" in args.parts:
            print("The gate", flush=True)
            save({"gate": gate.measure(broker, Path(folder))})
        if "page" in args.parts:
            print("The review page", flush=True)
            save({"page": page.measure(broker, Path(folder))})
    if "doors" in args.parts:
        print("River, and a small file", flush=True)
        save(doors.measure())
    if "offline" in args.parts:
        print("The sampler, scaling, and replay", flush=True)
        sweeps = gibbs.measure()
        save({"gibbs_vs_numpy": sweeps.pop("gibbs_vs_numpy"), "gibbs": sweeps})
        save({f"tenfold_{name}": ratio for name, ratio in scaling.measure().items()})
        save({"replay": offline.replay(load, load.calls)})
    if "awkward" in args.parts:
        save({"microseconds_a_call": offline.awkward_traffic()})
    if "formats" in args.parts:
        save({"switch_formats": offline.switch_formats()})
    headlines = {name: value for name, value in report.items() if not isinstance(value, dict)}
    print(f"{json.dumps(headlines)}\nWrote {args.output}")


if __name__ == "__main__":
    main()
