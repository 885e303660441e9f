"""Whether a call costs more when there are ten times the ranges, or ten times the calls in progress.

Both sides of a comparison take the same number of calls, in small batches as live traffic has. They take turns, so
that a busy machine slows both. For ten times the subscribers, see `limits`.
"""

import time

import numpy as np

from dialwatch.storage import envelope
from dialwatch_core.calls import ANSWER, END, OUT, SECOND, Calls, Texts
from dialwatch_core.engine import Engine
from dialwatch_core.incidents.criteria import Criteria
from dialwatch_core.network import LocalNetwork
from tools.bench import load, ours

LINES = 50_000
CALLS = 400_000  # the second half is timed
BATCH = 200
HIGH_COST_ONE_IN = 10
RANGES = 1500  # or ten times as many, which a watch can still hold
CALLS_UP = 1500  # likewise
FIRST_MS = load.FIRST_SECOND * SECOND


def _high_cost_number(block: int, serial: int) -> str:
    """In Bangladesh, whose mobile numbers have room for 100,000 ranges."""
    return f"+8801{70_000 + block}{serial % 10_000:04}"


def _traffic(ranges: int) -> Calls:
    """Four weeks of calls. Each line that calls abroad keeps to one number, which is in one of that many ranges."""
    rng = np.random.default_rng(0)
    lines = rng.integers(LINES, size=CALLS).tolist()
    is_high_cost = (rng.integers(HIGH_COST_ONE_IN, size=CALLS) == 0).tolist()
    peers = [
        _high_cost_number(line % ranges, line) if high_cost else load.number(line + 1)
        for line, high_cost in zip(lines, is_high_cost, strict=True)
    ]
    ends_ms = FIRST_MS + np.arange(CALLS) * (28 * load.DAY_SECONDS * SECOND // CALLS)
    talk_ms = rng.geometric(1 / 90, CALLS) * SECOND
    names = Texts.of([load.number(line) for line in lines])
    return Calls.of(names, ends_ms - talk_ms, talk_ms, Texts.of(peers), OUT, _idents(CALLS, "end"), event=END)


def _idents(count: int, kind: str) -> Texts:
    return Texts.of([f"{kind}-{i}" for i in range(count)])


class Side:
    def __init__(self, ranges: int, calls_up: int) -> None:
        """The calls in progress are on other lines. No time passes on the driver's clock, so they are never due."""
        self.calls = _traffic(ranges)
        self.engine = Engine(envelope.load_model(ours.model_file()), Criteria(open_threshold=1.0), lambda sample: None)
        self.network = LocalNetwork(self.engine, lambda alert: None)
        self.seconds = 0.0
        names = Texts.of([load.number(LINES + i) for i in range(calls_up)])
        peers = Texts.of([_high_cost_number(i, i) for i in range(calls_up)])
        answers = Calls.of(names, FIRST_MS, 0, peers, OUT, _idents(calls_up, "up"), event=ANSWER)
        self.engine.feed(answers, heard_ms=FIRST_MS)
        if self.engine.figures().calls_in_progress != calls_up:
            raise RuntimeError("the calls in progress are not all followed")

    def feed(self, first: int) -> None:
        began = time.process_time()
        self.engine.feed(self.calls[first : first + BATCH], self.network.exchange, FIRST_MS)
        if first >= CALLS // 2:
            self.seconds += time.process_time() - began


def measure() -> dict[str, float]:
    """Each is the CPU time with ten times as many, over that without."""
    base = Side(RANGES, CALLS_UP)
    others = {"ranges": Side(10 * RANGES, CALLS_UP), "calls_in_progress": Side(RANGES, 10 * CALLS_UP)}
    for first in range(0, CALLS, BATCH):
        for side in (base, *others.values()):
            side.feed(first)
    held = [side.network.link.watch.held["range"] for side in (base, others["ranges"])]
    if held[1] < 8 * held[0]:
        raise RuntimeError(f"the watches hold {held} ranges")
    return {name: side.seconds / base.seconds for name, side in others.items()}
