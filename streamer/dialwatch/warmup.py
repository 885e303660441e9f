"""Compiling or loading the kernels before they are needed. `python -m dialwatch.warmup` fills numba's cache."""

import gc
import json
import logging
import subprocess
import sys
from contextlib import ExitStack

import numba
import numpy as np

from dialwatch.kafka import intake
from dialwatch.records.dialect import Dialect
from dialwatch.records.messages import CallDecoder
from dialwatch_core import compiling
from dialwatch_core.calls import ANSWER, Calls, Texts
from dialwatch_core.dossier import Query, dossier_of
from dialwatch_core.engine import Engine, needs_compiling
from dialwatch_core.incidents.policy import Policy
from dialwatch_core.intruders.traits import Described
from dialwatch_core.learning.examples import Example
from dialwatch_core.learning.intruders import log_odds_and_gradients
from dialwatch_core.learning.labels import Label
from dialwatch_core.learning.learner import Learner
from dialwatch_core.learning.training import Training
from dialwatch_core.model.attributes import Attributes
from dialwatch_core.model.model import Model
from dialwatch_core.model.roles import Roles
from dialwatch_core.windows import packing
from dialwatch_core.windows.channels import ALL_CELLS
from dialwatch_core.windows.shape import Shape
from dialwatch_core.windows.windows import Windows, subscriber_key

_CELLS = np.arange(2 * ALL_CELLS, dtype=np.int32).reshape(2, -1)


def compile_side_by_side() -> None:
    """On a first start with two cores or more, have a process compile each half of the kernels.

    Whatever they fail to compile is compiled when it is first used.
    """
    if numba.config.NUMBA_NUM_THREADS < 2 or not needs_compiling():  # type: ignore[attr-defined]
        return
    command = [sys.executable, "-P", "-m", "dialwatch.warmup"]
    with ExitStack() as stack:
        children = []
        for half, output in (("scoring", subprocess.PIPE), ("learning", subprocess.DEVNULL)):
            child = subprocess.Popen([*command, half], stdout=output, stderr=subprocess.DEVNULL, text=True)
            children.append(stack.enter_context(child))
            stack.callback(child.kill)
        for progress in children[0].stdout or ():
            compiling.log.info(progress.strip())
        for child in children:
            child.wait()


def warm_worker(rule: str = "margin") -> None:
    compile_side_by_side()
    warm_counting()
    warm_reading()
    warm_scoring()
    warm_learning(rule)


def _some_calls() -> Calls:
    """Over a day of them. The last but one raises an alert, and the last is an answer."""
    starts_ms = 10**12 + 900_000 * np.arange(122)
    names = Texts.of([str(i % 30) for i in range(122)])
    calls = Calls.of(names, starts_ms, 1000, Texts.of([""] * 120 + ["+88213000000"] * 2))
    calls.rows[["duration_ms", "cost"]][-2] = (3_600_000, 1000)
    calls.rows[["duration_ms", "event", "ident"]][-1] = (0, ANSWER, 1)
    return calls


def warm_counting() -> None:
    windows = Windows(Shape(), 0)
    windows.add(_some_calls())
    windows.export(0, 1)
    windows.cells(windows.active(0)[0])
    packing.pack_idle(windows.store, len(windows), packing.packing_space())
    packing.unpack_all(windows.store, np.zeros(1, np.int64))
    windows.forget(subscriber_key("1"))


def warm_reading() -> None:
    call = {"subscriber": "1", "start": 10**9, "duration": 1, "peer": "tel:02079460123", "cost": 1, "event": "end"}
    decoded = CallDecoder(Dialect(region="GB")).decode([json.dumps(call).encode()], np.zeros(1, np.int64))
    intake.keys_match(decoded.calls, [b""])


def warm_scoring() -> None:
    engine = Engine(Model.blank(Shape()), Policy(), lambda sample: None)
    engine.feed(_some_calls())
    dossier_of(engine, "1", Query())
    engine.example(Label("1", False, at=engine.windows.watermark_ms), 0)


def warm_learning(rule: str = "margin") -> None:
    learner = Learner(Model.blank(Shape()), Training(rule))  # type: ignore[arg-type]
    for i, cells in enumerate(_CELLS):
        learner.learn(Example(i, 0, bool(i), 0, cells))
    log_odds_and_gradients(learner.model.chains, Described.room_for(1), np.arange(2))
    Attributes.of(Shape()).levels(_CELLS)


def warm_roles() -> None:
    Roles.fit(Attributes.of(Shape()).levels(_CELLS), None, 0)


# They take about as long as each other.
HALVES = {"scoring": (warm_scoring,), "learning": (warm_counting, warm_reading, warm_learning, warm_roles)}

if __name__ == "__main__":
    gc.disable()  # the compiler makes millions of objects, and this process ends soon
    logging.basicConfig(level=logging.INFO, format="%(message)s", stream=sys.stdout)
    if not sys.argv[1:]:
        compile_side_by_side()
    for name in sys.argv[1:] or HALVES:
        for warm in HALVES[name]:
            warm()
