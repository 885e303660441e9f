"""Workers as processes, watched through their logs and their port."""

import json
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
import uuid
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from prometheus_client.parser import text_string_to_metric_families

from tools.broker.java import BUILD

T = TypeVar("T")

# A dead worker is noticed in 3 s.
QUICK_FAILOVER = {"session.timeout.ms": 3000, "heartbeat.interval.ms": 300, "transaction.timeout.ms": 4000}

# Unless told otherwise, the process that is started is the worker itself, so a signal or a measurement reaches it.
ALONE = {"http": "127.0.0.1:0", "processes": 1}


def until(condition: Callable[[], T], what: str, seconds: float = 90, pause: float = 0.05) -> T:
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds:g} s for {what}")
        time.sleep(pause)
    return found


def write_config(folder: Path, settings: Mapping[str, Any]) -> Path:
    lines = []
    for name, value in settings.items():
        entries = {f'{name}."{key}"': v for key, v in value.items()} if isinstance(value, dict) else {name: value}
        lines += [f"{key} = {json.dumps(entry)}\n" for key, entry in entries.items()]
    path = folder / f"{uuid.uuid4().hex[:8]}.toml"
    path.write_text("".join(lines))
    return path


class Process:
    def __init__(
        self,
        folder: Path,
        settings: Mapping[str, Any],
        *flags: str,
        module: str = "dialwatch",
        env: Mapping[str, str] | None = None,
        subcommand: str = "run",
    ) -> None:
        config = write_config(folder, {**ALONE, **settings})
        self.log = config.with_suffix(".log")
        with self.log.open("wb") as log:
            command = [sys.executable, "-m", module, subcommand, "--config", str(config), *flags]
            self.popen = subprocess.Popen(command, cwd=BUILD.parent, stdout=log, stderr=log, env=env)

    def events(self, name: str) -> list[dict[str, Any]]:
        lines = self.log.read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines if f'"event": "{name}"' in line]

    @cached_property
    def port(self) -> int:
        def announced() -> list[dict[str, Any]]:
            return self.events("starting") + self.events("serving") if self.running else []

        return until(announced, "a process's port")[0]["port"]

    def get(self, route: str) -> tuple[int, str]:
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}{route}", timeout=30) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def metric(self, name: str, **labels: str) -> float:
        """Summed over the labels that are not given."""
        samples = (s for family in text_string_to_metric_families(self.get("/metrics")[1]) for s in family.samples)
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    @property
    def running(self) -> bool:
        """True, or it raises: no worker should end by itself."""
        if self.popen.poll() is not None:
            raise RuntimeError(f"a worker ended with status {self.popen.returncode}: {self.log.read_text()[-2000:]}")
        return True

    @property
    def ready(self) -> bool:
        return self.get("/readyz")[0] == 200

    def freeze(self) -> None:
        self.popen.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.popen.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        self.popen.kill()
        self.popen.wait()

    def stop(self) -> int:
        self.popen.terminate()
        try:
            return self.popen.wait(60)
        finally:
            self.kill()
