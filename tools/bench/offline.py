"""What needs no broker: awkward traffic in the engine, and large files in `replay`."""

import io
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from itertools import islice
from pathlib import Path

import numpy as np
import psutil

from dialwatch.cli import app
from dialwatch.storage import envelope
from dialwatch_core.calls import DAY, HOUR, OUT, SECOND, Calls, Texts
from dialwatch_core.engine import Engine
from dialwatch_core.incidents.criteria import Criteria
from tools.bench import load, ours, switch_files
from tools.broker.java import BUILD

CALLS = 2_000_000
BATCH = 2000  # over two windows, so the second half runs with a million calls in the window


def _traffic(subscribers: int, rng: np.random.Generator) -> Calls:
    ends = load.FIRST_SECOND * SECOND + np.arange(CALLS) * (28 * DAY) // CALLS
    talk = (rng.geometric(1 / 90, CALLS) - 1) * SECOND
    names = [load.number(line) for line in rng.integers(subscribers, size=CALLS).tolist()]
    peers = [load.number(line) for line in rng.integers(10**6, size=CALLS).tolist()]
    return Calls.of(Texts.of(names), ends - talk, talk, Texts.of(peers), OUT)


def _flood(calls: Calls, late_ms: int, rng: np.random.Generator) -> Calls:
    """Every call comes twice, each time late by up to `late_ms`."""
    arrivals = np.tile(calls.ends, 2) + rng.integers(late_ms, size=2 * len(calls))
    return calls[np.argsort(arrivals) % len(calls)]


def _microseconds_a_call(calls: Calls) -> float:
    no_alerts = Criteria(open_threshold=1.0)  # the number of alerts would differ with the traffic
    half = len(calls) // 2
    engine = Engine(envelope.load_model(ours.model_file()), no_alerts, lambda sample: None)
    engine.feed(calls[:half])
    began = time.process_time()
    for first in range(half, len(calls), BATCH):
        engine.feed(calls[first : first + BATCH])
    return (time.process_time() - began) / (len(calls) - half) * 1e6


def awkward_traffic() -> dict[str, float]:
    """The engine's microseconds a call."""
    rng = np.random.default_rng(0)
    handsets = _traffic(50_000, rng)
    trunk = _traffic(1, rng)
    return {
        "handsets": _microseconds_a_call(handsets),
        "handsets_twice_and_up_to_a_week_late": _microseconds_a_call(_flood(handsets, 7 * DAY, rng)),
        "trunk": _microseconds_a_call(trunk),
        "trunk_twice_and_up_to_an_hour_late": _microseconds_a_call(_flood(trunk, HOUR, rng)),
    }


def _run(*words: object) -> dict[str, float]:
    began = time.monotonic()
    child = psutil.Popen([sys.executable, "-m", "dialwatch", *map(str, words)], stdout=subprocess.DEVNULL)
    peak = 0
    while child.poll() is None:
        peak = max(peak, child.memory_info().rss)
        time.sleep(0.01)
    if child.returncode:
        raise RuntimeError(f"dialwatch {words[0]} ended with status {child.returncode}")
    return {"seconds": time.monotonic() - began, "peak_resident_bytes": peak}


def replay(traffic: load.Load, rows: int) -> dict[str, float]:
    """The whole command, start-up included, on a CSV file of the benchmark's traffic."""
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        path = Path(folder, "calls.csv")
        with path.open("w") as file:
            file.write("subscriber,start,duration,peer,direction,id\n")
            calls = (call for day in traffic.traffic() for call in zip(*(c.tolist() for c in day), strict=True))
            for i, (line, start, talk, peer, outgoing) in enumerate(islice(calls, rows)):
                way = "out" if outgoing else "in"
                file.write(f"{load.number(line)},{start},{talk},{load.number(peer)},{way},sw1-{i:010}\n")
        figures = _run("replay", path, "--model", ours.model_file())
    return {"rows": rows, "calls_per_second": rows / figures["seconds"], **figures}


def switch_formats(calls: int = 200_000) -> dict[str, dict[str, float]]:
    """The CPU time of `replay` on the same calls in each format, less its start-up.

    Plain records have no settings. The switch formats have trunks, a region and a rate deck.
    """
    figures: dict[str, dict[str, float]] = {}
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        path = Path(folder, "calls")
        switch_files.write_deck(deck := Path(folder, "rates.csv"))
        for name in switch_files.WRITERS:
            flags: list[object] = ["--model", ours.model_file()]
            if not name.startswith("plain"):
                flags += ["--format", name, "--timezone", "UTC", "--trunks", switch_files.TRUNKS]
                flags += ["--region", switch_files.REGION, "--rates", deck]
            seconds = []
            for count in 100, 100, calls:  # the first run may compile kernels
                rows = switch_files.write(name, switch_files.calls(count), path)
                seconds.append(_cpu_seconds("replay", path, *flags))
            each = (seconds[2] - seconds[1]) / calls * 1e6
            plain = figures["plain"]["microseconds_a_call"] if figures else each
            figures[name] = {"rows": rows, "microseconds_a_call": each, "vs_plain": each / plain}
    return figures


def _cpu_seconds(*words: object) -> float:
    """In this process, since the time to start another varies by more than these calls take."""
    before = time.process_time()
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        status = app([str(word) for word in words], standalone_mode=False)
    if status:
        raise RuntimeError(f"dialwatch {words[0]} ended with status {status}")
    return time.process_time() - before
