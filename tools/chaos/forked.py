"""A process of dialwatch that is forked from a warm server. A fresh one would take seconds to load its kernels."""

import multiprocessing
import os
import runpy
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tools.chaos.processes import ALONE, Process, write_config

_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(["tools.chaos.warm"])
_ONE_AT_A_TIME = threading.Lock()  # an exit status can be read only once, and starting a child reads the others'


class Forked(Process):
    def __init__(self, folder: Path, settings: Mapping[str, Any], module: str = "dialwatch", command: str = "run"):
        config = write_config(folder, {**ALONE, **settings})
        self.log = config.with_suffix(".log")
        self.log.touch()
        self.popen = _Child(module, [command, "--config", str(config)], self.log)  # type: ignore[assignment]


class _Child:
    """As much of `subprocess.Popen` as a Process uses."""

    def __init__(self, module: str, words: list[str], log: Path) -> None:
        self._process = _SERVER.Process(target=_run, args=(module, words, log), daemon=True)
        with _ONE_AT_A_TIME:
            self._process.start()

    @property
    def returncode(self) -> int | None:
        with _ONE_AT_A_TIME:
            return self._process.exitcode

    def poll(self) -> int | None:
        return self.returncode

    def wait(self, seconds: float = 60) -> int:
        deadline = time.monotonic() + seconds
        while (status := self.returncode) is None:
            if time.monotonic() > deadline:
                raise TimeoutError(f"process {self._process.pid} has not ended")
            time.sleep(0.01)
        return status

    def send_signal(self, number: int) -> None:
        if self.returncode is None and self._process.pid:
            os.kill(self._process.pid, number)

    def terminate(self) -> None:
        if self.returncode is None:
            self._process.terminate()

    def kill(self) -> None:
        if self.returncode is None:
            self._process.kill()


def _run(module: str, words: list[str], log: Path) -> None:
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.argv = ["dialwatch", *words]
    runpy.run_module(module, run_name="__main__")
