"""The other ways in to the engine: River's estimators, and commands on a small file. Each figure is a median."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from tools.broker.java import BUILD

ROUNDS = 3
CALLS = 4000
EARLIER_RELEASE = "eece391"  # 0.2.0
VERDICT_EVERY = 50  # calls, for IntruderLVQ

Stream = list[tuple[Any, Any]]


def _medians(timers: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    """They take turns, so that a change in the machine's speed falls on all alike."""
    rounds = [[timer() for timer in timers.values()] for _ in range(ROUNDS)]
    return dict(zip(timers, map(median, zip(*rounds, strict=True)), strict=True))


def _labelled_calls() -> Stream:
    """Simulated. A call is True while its line's fraud lasts."""
    from dialwatch.simulator import simulate

    traffic = simulate(100, 3, seed=7, fraud_share=0.1)
    calls = []
    for call, end in zip(traffic.records(), (traffic.start + traffic.duration).tolist(), strict=True):
        first, last = traffic.episodes.get(call["subscriber"], (0, 0))
        calls.append((call, first <= end <= last))
    return calls[-CALLS:]


def _calls_a_second(make: Callable[[], Any], stream: Stream) -> float:
    """Of CPU time, for a new estimator that is asked about each call and then learns it."""
    model = make()
    ask = getattr(model, "predict_proba_one", None) or model.transform_one
    began = time.process_time()
    for x, y in stream:
        ask(x)
        model.learn_one(x, y)
    return len(stream) / (time.process_time() - began)


def river() -> dict[str, Any]:
    """`river_vs_forest` sets the whole pipeline, from calls, against a forest that is handed its counts ready made."""
    from river.forest import ARFClassifier

    from dialwatch.river import CallRoles, CallWindows, IntruderLVQ, ProbabilisticLVQ

    calls = _labelled_calls()
    windows = CallWindows()
    counts = []
    for call, fraud in calls:
        windows.learn_one(call)
        counts.append((windows.transform_one(call), fraud))
    few_verdicts = [(call, None if i % VERDICT_EVERY else fraud) for i, (call, fraud) in enumerate(calls)]
    forest = partial(ARFClassifier, seed=0)
    entries: dict[str, tuple[Callable[[], Any], Stream]] = {
        "CallWindows | ProbabilisticLVQ": (lambda: CallWindows() | ProbabilisticLVQ(), calls),
        "ARFClassifier": (forest, counts),
        "CallWindows | ARFClassifier": (lambda: CallWindows() | forest(), calls),
        "ProbabilisticLVQ": (ProbabilisticLVQ, counts),
        "CallWindows": (CallWindows, calls),
        "CallRoles": (CallRoles, counts),
        "IntruderLVQ": (partial(IntruderLVQ, region="GB"), few_verdicts),
    }
    for make, stream in entries.values():
        _calls_a_second(make, stream[:: CALLS // 300])  # which loads its kernels
    speeds = _medians({name: partial(_calls_a_second, *entry) for name, entry in entries.items()})
    ours = speeds["CallWindows | ProbabilisticLVQ"]
    return {
        "river_vs_forest": ours / speeds["ARFClassifier"],
        "river_vs_forest_from_calls": ours / speeds["CallWindows | ARFClassifier"],
        "river_calls_per_second": speeds,
    }


def _earlier_release() -> Path | None:
    """Its source, which stays so that its kernels are compiled once. None in a clone that lacks the commit."""
    root = BUILD / "bench" / EARLIER_RELEASE
    if not root.exists():
        command = ["git", "archive", EARLIER_RELEASE, "core", "streamer"]
        archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
        if archive.returncode:
            return None
        root.mkdir(parents=True)
        subprocess.run(["tar", "x"], input=archive.stdout, cwd=root, check=True)
    return root


def _seconds(root: Path | None, *words: object) -> float:
    """From start to exit, with the source at `root` or else this one."""
    source = {"PYTHONPATH": os.pathsep.join([str(root / "core"), str(root / "streamer")])} if root else {}
    command = [sys.executable, "-m", "dialwatch", *map(str, words)]
    env = os.environ | source
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    began = time.monotonic()
    subprocess.run(command, env=env, stdout=subprocess.DEVNULL, check=True)
    return time.monotonic() - began


def small_file() -> dict[str, Any]:
    earlier = _earlier_release()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "calls.csv")
        rows = [f"+44770090000{i % 3},2026-01-05T10:0{i}:00Z,{30 * i},+44207946000{i},out\n" for i in range(9)]
        path.write_text("subscriber,start,duration,peer,direction\n" + "".join(rows))
        timers = {"help": partial(_seconds, None, "--help")}
        for command in "inspect", "replay":
            timers[command] = partial(_seconds, None, command, path)
            if earlier:
                timers[f"{command}_at_{EARLIER_RELEASE}"] = partial(_seconds, earlier, command, path)
        for timer in timers.values():
            timer()  # which may compile kernels
        seconds = _medians(timers)
    figures: dict[str, Any] = {"small_file_seconds": seconds}
    for command in "inspect", "replay":
        ratio = earlier and seconds[command] / seconds[f"{command}_at_{EARLIER_RELEASE}"]
        figures[f"small_{command}_vs_{EARLIER_RELEASE}"] = ratio
    return figures


def measure() -> dict[str, Any]:
    return river() | small_file()


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
