"""A worker is warm before it joins, and the processes that compile for it end with it."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tools.chaos.processes import until

FIRST_START = """
import signal, threading
from dialwatch import warmup
stop = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stop.set())
warmup.warm_worker(stop=stop)
"""


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("how", "status"), [("terminate", 0), ("kill", -9)])
def test_compiling_ends_with_a_stop_or_a_kill(tmp_path, how, status):
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_NUM_THREADS": "2"}
    with subprocess.Popen([sys.executable, "-c", FIRST_START], env=env) as parent:
        children = psutil.Process(parent.pid).children
        until(lambda: sum("--as-child" in child.cmdline() for child in children()) == 2, "the compilers")
        compilers = children()
        getattr(parent, how)()
    assert parent.returncode == status
    until(lambda: all(map(has_ended, compilers)), "the compilers to end")
    assert not list(tmp_path.rglob("*score_calls*"))


def test_a_warm_worker_has_every_kernel_that_its_python_can_call():
    """In a process of its own, since other tests load kernels here."""
    command = [sys.executable, "-m", "tests.cold_kernels"]
    cold = subprocess.run(command, capture_output=True, text=True, check=True, cwd=Path(__file__).parents[1]).stdout
    assert cold.split() == ["_find_places", "paper_steps"]  # of `backtest`, and of the rule that was not asked for
