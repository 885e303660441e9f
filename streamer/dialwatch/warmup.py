"""Compiling or loading the kernels before they are needed. `python -m dialwatch.warmup` fills numba's cache."""

import argparse
import gc
import json
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numba
import numpy as np

from dialwatch.records import columns, scanners
from dialwatch.records.batch import RecordBatch
from dialwatch.records.dialect import Dialect
from dialwatch.records.identity import RowIds
from dialwatch.records.messages import CallDecoder, call_objects
from dialwatch.records.switches import merge
from dialwatch.records.switches.legs import LEG, are_same_numbers
from dialwatch.settings import settings_from
from dialwatch_core.attacks.counting import add_named_calls
from dialwatch_core.attacks.totals import Totals
from dialwatch_core.calls import ANSWER, Calls, Texts
from dialwatch_core.engine import Engine
from dialwatch_core.hot_path import needs_compiling
from dialwatch_core.incidents import scores
from dialwatch_core.incidents.allow_list import AllowList
from dialwatch_core.incidents.criteria import Criteria
from dialwatch_core.incidents.incident import TrackerState
from dialwatch_core.incidents.meter import RiskMeter
from dialwatch_core.intruders.screening import is_stray
from dialwatch_core.intruders.traits import Described
from dialwatch_core.intruders.wholesale import TRUNK
from dialwatch_core.jit import linking
from dialwatch_core.learning.examples import Example
from dialwatch_core.learning.intruders import log_odds_and_gradients
from dialwatch_core.learning.labels import Label
from dialwatch_core.learning.learner import Learner
from dialwatch_core.learning.training import Training
from dialwatch_core.model.attributes import Attributes
from dialwatch_core.model.model import Model
from dialwatch_core.model.roles import Roles
from dialwatch_core.numbers.kinds import classify_calls
from dialwatch_core.numbers.prefixes import e164_numbers
from dialwatch_core.numbers.prices import RATE
from dialwatch_core.numbers.tariff import Tariff
from dialwatch_core.patterns.prototypes import Run, match
from dialwatch_core.patterns.traits import side_of
from dialwatch_core.policy.policy import Policy
from dialwatch_core.policy.profile import Profile
from dialwatch_core.ranges.accounts import has_wholesale
from dialwatch_core.ranges.messages import Notice, Outgoing
from dialwatch_core.ranges.sightings import Sighting, Sightings, account_key, address, packed
from dialwatch_core.ranges.watch import Watch
from dialwatch_core.windows import packing
from dialwatch_core.windows.channels import ALL_CELLS
from dialwatch_core.windows.gaps import close_gap
from dialwatch_core.windows.shape import Shape
from dialwatch_core.windows.timelines import overtaken
from dialwatch_core.windows.windows import Windows, subscriber_key

_CELLS = np.arange(2 * ALL_CELLS, dtype=np.int32).reshape(2, -1)


def compile_side_by_side(stop: threading.Event | None = None) -> None:
    """In children, where there are cores for both."""
    if numba.config.NUMBA_NUM_THREADS > 1:  # type: ignore[attr-defined]
        compile_in_children(stop)


def compile_in_children(stop: threading.Event | None = None) -> None:
    """On a first start, have a process compile each half of the kernels.

    Whatever they fail to compile is compiled when it is first used.
    """
    if not needs_compiling():
        return
    stop = stop or threading.Event()
    with _compiler("scoring", subprocess.PIPE) as scoring, _compiler("learning", subprocess.DEVNULL) as learning:
        threading.Thread(target=_pass_on_progress, args=(scoring,), daemon=True).start()
        while scoring.poll() is None or learning.poll() is None:
            if stop.wait(0.1):
                return


@contextmanager
def _compiler(half: str, progress: int) -> Iterator[subprocess.Popen[str]]:
    """It ends when its standard input closes, which it does even if this process is killed."""
    command = [sys.executable, "-P", "-m", "dialwatch.warmup", half, "--as-child"]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=progress, stderr=subprocess.DEVNULL, text=True)
    try:
        yield child
    finally:
        assert child.stdin
        child.stdin.close()
        child.wait()


def _pass_on_progress(child: subprocess.Popen[str]) -> None:
    assert child.stdout
    with child.stdout:
        for line in child.stdout:
            linking.log.info(line.strip())


def _end_with_the_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def warm_worker(rule: str = "margin", stop: threading.Event | None = None) -> None:
    """Every kernel that a worker's Python may call. One that is left out would stall it, at a first attack."""
    compile_side_by_side(stop)
    steps = (warm_counting, warm_reading, warm_merging, warm_scoring, warm_judging, warm_watching)
    for warm in (*steps, partial(warm_learning, rule)):
        if not (stop and stop.is_set()):
            warm()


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
    windows.count_every_channel(False)
    windows.count_every_channel(True)
    windows.cells(windows.active(0)[0])
    packing.pack_idle(windows.store, len(windows), packing.packing_space())
    packing.unpack_all(windows.store, np.zeros(1, np.int64))
    windows.forget(subscriber_key("1"))
    windows.admit("1")
    close_gap(windows.store, 0)
    overtaken(windows.store, windows.clock)


def warm_reading() -> None:
    from dialwatch.kafka import intake  # commands on files import this module, and need no Kafka

    call = {"subscriber": "1", "start": 10**9, "duration": 1, "peer": "tel:02079460123", "cost": 1, "event": "end"}
    call |= {"caller_id": "02079460000", "source_ip": "192.0.2.1", "sip_code": 200}
    decoded = CallDecoder(Dialect(region="GB")).decode([json.dumps(call).encode()], np.zeros(1, np.int64))
    intake.keys_match(decoded.calls, [b""])
    column = columns.take(columns.of(["1"]), np.ones(1, bool))
    for scan in (scanners.read_clocks, scanners.digit_counts, scanners.hashes):
        scan(column)


def warm_merging() -> None:
    """A switch's records on a topic."""
    batch = RecordBatch(call_objects(Dialect()).cut(['{"subscriber": "1"}']), Dialect())
    RowIds(counts_twins=False)(",", (), (), batch, columns.blank(1), np.zeros(1, np.int64))
    legs = np.zeros(0, LEG)
    merge.close_dialogs(legs, 0)
    merge.merged(legs, False)
    classify_calls(Dialect().plan, _some_calls())
    are_same_numbers(columns.of(["1"]), columns.of(["1"]))


def warm_scoring() -> None:
    from dialwatch_core.dossier import Dossiers, Query

    engine = Engine(Model.blank(Shape()), Criteria(), lambda sample: None)
    engine.send_sightings(lambda sightings: None)
    engine.policy = Policy({"p": Profile(destinations=(), calls_a_minute=1)}, {}, {"0": "p"}).prepared()
    engine.feed(_some_calls())
    engine.explain("1")
    Dossiers(engine).of("1", Query())
    engine.policy = Policy({"p": Profile()}, {}, {"1": "p"})  # so that a line is looked up with no call in hand
    engine.example(Label("1", False, at=engine.windows.watermark_ms), 0)


def warm_judging() -> None:
    """What only some alerts need: a deck's names, slow fraud, a pattern, a high score and roles."""
    model = Model.blank(Shape())
    windows = Windows(model.shape, 0)
    windows.add(_some_calls())
    deck = np.zeros(1, RATE)
    deck[["prefix", "rate"]] = (packed("+882"), 1.0)
    meter = RiskMeter(windows, Criteria(), Tariff.of(None, deck, [""]))
    meter.pricer.tariff.name_of(0)
    meter.slow_calls(0)
    is_stray(meter.assess(model, 0, windows.now_ms(0)).calls[0], 1.0)
    e164_numbers(np.zeros(1, np.uint64))
    match(model.matcher, Run(side_of(0, 0), tuple(model.matcher.values.tolist())))
    cells = windows.cells([0])
    scores.levels(model, TrackerState(), cells)
    model.looks_like_fraud(cells[0], 0.0)
    levels = Attributes.of(model.shape).levels(cells)
    Roles.none(levels.shape[1]).infer_each(levels[:0])


def warm_watching() -> None:
    """A ring on an account, and a caller on a trunk, and then an erasure."""
    blank = Sighting(10**12, 10**12, 600_000, "", 0, 0, "1", "+88213000000", False, True, 1.0, 100.0, True, True)
    calls = [blank._replace(line=str(i), key=i + 1, number=f"+8821300000{i}", account=str(i // 2)) for i in range(8)]
    sightings = Sightings.of(calls + [blank._replace(key=9, sort=TRUNK, caller=1, caller_id=1)] * 8)
    address(*sightings, AllowList().entries, False)
    outgoing = Outgoing(0, 1)
    outgoing.add(sightings)
    outgoing.to(0).notice = Notice("forget", 0, key=1)
    watch = Watch(Tariff.built_in(None))
    for _, message in outgoing.take():
        watch.take(message)
    add_named_calls(Totals("", ""), sightings.rows[:1], [""], "UTC", 0, 1)
    has_wholesale(watch.retail.book, 0, 0)
    account_key(sightings.rows[0], sightings.names)
    watch.retail.new_cell("days", 0, 1, 0, 0)
    watch.retail.make_room(10_000, 0)


def warm_learning(rule: str = "margin") -> None:
    learner = Learner(Model.blank(Shape()), Training(rule))  # type: ignore[arg-type]
    for i, cells in enumerate(_CELLS):
        learner.learn(Example(i, 0, bool(i), 0, cells))
    log_odds_and_gradients(learner.model.chains, Described.room_for(1), np.arange(2))
    Attributes.of(Shape()).levels(_CELLS)


def warm_roles() -> None:
    Roles.fit(Attributes.of(Shape()).levels(_CELLS), None, 0)


def warm_gate() -> None:
    from dialwatch.blocks.gate import Gate

    Gate(settings_from({})).warm()


# Counting and scoring share most of their code, so one process compiles both.
HALVES = {
    "scoring": (warm_scoring, warm_counting, warm_judging),
    "learning": (warm_reading, warm_merging, warm_watching, warm_learning, warm_roles, warm_gate),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m dialwatch.warmup", description=__doc__)
    parser.add_argument("halves", nargs="*", help=f"{' or '.join(HALVES)}; by default both, side by side")
    parser.add_argument("--as-child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    gc.disable()  # the compiler makes millions of objects, and this process ends soon
    logging.basicConfig(level=logging.INFO, format="%(message)s", stream=sys.stdout)
    if args.as_child:
        threading.Thread(target=_end_with_the_parent, daemon=True).start()
    if not args.halves:
        compile_side_by_side()
    for name in args.halves or HALVES:
        for warm in HALVES[name]:
            warm()
    if args.as_child:
        os._exit(0)  # freeing those objects would take a second or two


if __name__ == "__main__":
    main()
