"""The processes that compile on a first start end with the one that started them."""

import os
import subprocess
import sys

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
