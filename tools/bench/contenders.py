"""Who competes, and the commands that start them."""

import os
import sys
from functools import cache, partial
from pathlib import Path
from typing import Any

from tools.bench import job, ours
from tools.bench.worker import Contender, Run
from tools.broker import java

HERE = Path(__file__).parent
BUILD = java.BUILD / "bench"
SAME_JOB = "dialwatch.same_job"
QUIX_SECONDS = 15  # the whole topic would take it minutes


def bare_loop(run: Run) -> list[object]:
    return [sys.executable, "-m", "tools.bench.bare", run.bootstrap, run.group, run.calls, run.commit_ms]


def quix(run: Run, store: str = "memory") -> list[object]:
    return [_quix_python(), "-m", "tools.bench.quix.app", *_arguments(run), store]


def kafka_streams(
    run: Run, store: str = "memory", cache_mib: int = 0, gc: str = "Parallel", threads: int = 1
) -> list[object]:
    """Without a record cache by default: every commit empties it, and few subscribers call twice in between."""
    jvm = ["java", "-Xms2g", "-Xmx2g", f"-XX:+Use{gc}GC", "-cp", _kafka_streams_classes()]
    return [*jvm, "Main", *_arguments(run), store, cache_mib, job.PATH, threads]


# A name with a dot is another tuning of the contender before the dot. The ratios are about "dialwatch" itself.
CONTENDERS = {
    "dialwatch": Contender(ours.command, samples=False, alongside=ours.live_verdicts),
    SAME_JOB: Contender(partial(ours.command, same_job=True), samples=False),
    "dialwatch.one_process": Contender(partial(ours.command, processes=1), samples=False),
    "dialwatch.scores": Contender(partial(ours.command, scores=True), alerts=False),
    "kafka_streams": Contender(kafka_streams),
    "kafka_streams.two_threads": Contender(partial(kafka_streams, threads=2)),
    "quix": Contender(quix, cutoff_seconds=QUIX_SECONDS, alerts=False),
    "bare_loop": Contender(bare_loop, alerts=False, samples=False),
}

# For latency alone: snapshots and refreshes, one after another.
_BACK_TO_BACK: dict[str, Any] = {"snapshot_interval": "1s", "refresh_every": "1m", "refresh_pause": "0s"}
UPKEEP = Contender(partial(ours.command, **_BACK_TO_BACK), samples=False, alongside=ours.live_verdicts)

# Other tunings. Name them in --only to see whether one is faster on your machine.
VARIANTS = {
    "kafka_streams.cached": Contender(partial(kafka_streams, cache_mib=256)),
    "kafka_streams.rocksdb": Contender(partial(kafka_streams, store="rocksdb")),
    "kafka_streams.g1": Contender(partial(kafka_streams, gc="G1")),
    "quix.rocksdb": Contender(partial(quix, store="rocksdb"), cutoff_seconds=QUIX_SECONDS),
}


def _arguments(run: Run) -> list[object]:
    return [run.bootstrap, run.group, run.calls, run.alerts, run.samples, run.folder / "state", run.commit_ms]


def _quix_python() -> Path:
    """Quix Streams pins confluent-kafka, so it has its own environment."""
    venv = BUILD / "quix"
    requirements = HERE / "quix" / "requirements.txt"
    python = venv / "bin" / "python"
    installed = venv / "installed.txt"
    if not installed.exists() or installed.read_text() != requirements.read_text():
        java.run(sys.executable, "-m", "venv", "--clear", venv)
        java.run(python, "-m", "pip", "install", "-r", requirements)
        installed.write_text(requirements.read_text())
    return python


@cache
def _kafka_streams_classes() -> str:
    project = HERE / "kafka_streams"
    classes = BUILD / "classes"
    jars = java.class_path(project / "pom.xml")
    java.run("javac", "-proc:none", "-cp", jars, "-d", classes, *project.glob("src/main/java/*.java"))
    return f"{classes}{os.pathsep}{jars}"
