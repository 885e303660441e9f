"""Packing idle lines saves memory, and changes no result."""

from itertools import pairwise

import numpy as np
import pytest

from dialwatch_core.calls import DAY, MINUTE, SECOND
from dialwatch_core.incidents.criteria import Criteria
from dialwatch_core.windows import packing
from dialwatch_core.windows.shape import Shape
from dialwatch_core.windows.store import ARENA_LIVE, OPEN, PLACE_BYTES
from dialwatch_core.windows.windows import Windows
from tests.driving import Driven
from tests.reference import Call, columns

T0 = 1_767_571_200_000
NEVER = 10**9


def shaken(calls, rng):
    """Some calls come late, twice or a year ahead. Some have an id, a cost, signalling or a fraction of a second."""
    count = len(calls)
    chosen = np.concatenate([np.arange(count), rng.integers(0, count, count // 50)])
    delays = np.where(rng.random(len(chosen)) < 0.05, rng.integers(0, count // 5, len(chosen)), 0)
    rows = calls.rows
    rows["start_ms"] += rng.integers(0, SECOND, count) * (rng.random(count) < 0.2)
    rows["start_ms"] += 365 * DAY * (rng.random(count) < 0.001)
    rows["ident"] = rng.integers(1, 2**32, count) * (rng.random(count) < 0.5)
    rows["cost"] = np.where(rng.random(count) < 0.2, rng.random(count), rows["cost"])
    for name, values in (("caller", [0, 1, 2**32 - 1]), ("source", [0, 1, 2**16 - 1]), ("sip_code", [0, 200, 699])):
        rows[name] = rng.choice(values, count, p=[0.8, 0.1, 0.1])
    return calls[chosen[np.argsort(chosen + delays, kind="stable")]]


def everything_from(model, calls, cuts):
    samples = []
    engine = Driven(model, Criteria(), samples.append)
    scored = np.concatenate([engine.feed(calls[first:stop]) for first, stop in pairwise(cuts)])
    windows = engine.windows
    windows.pack_idle()
    open_lines = windows.store.totals[OPEN]
    kept, _ = windows.export(0, NEVER)
    names = sorted(set(calls.subscribers()))
    results = {
        "scored": [scored[name].tolist() for name in scored.dtype.names],
        "alerts": engine.alerts,
        "samples": [(sample.keys.tolist(), sample.cells.tolist()) for sample in samples],
        "kept": (kept.rows.tobytes(), kept.subscribers()),
        "explained": [engine.explain(name) for name in names[::10]],
    }
    return results, open_lines


@pytest.mark.parametrize("seed", range(3))
def test_scores_alerts_and_snapshots_are_those_of_an_engine_that_never_packs(trained, traffic, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    calls = shaken(traffic.calls()[np.arange(len(traffic.calls()))], rng)
    cuts = [0, *np.sort(rng.integers(0, len(calls), 300)), len(calls)]
    monkeypatch.setattr(packing, "MOST_OPEN", NEVER)
    expected, all_lines = everything_from(trained, calls, cuts)
    monkeypatch.setattr(packing, "MOST_OPEN", 10 * seed)
    found, open_lines = everything_from(trained, calls, cuts)
    assert open_lines < all_lines / 2
    assert expected["alerts"]
    for name in expected:
        assert found[name] == expected[name], name


def test_a_packed_call_takes_at_most_16_bytes(monkeypatch):
    def arena_bytes(calls_a_line):
        rng = np.random.default_rng(0)
        calls = [
            Call(f"+4474{line:08}", T0 + i * 200 * MINUTE, int(rng.integers(600)) * SECOND, f"+4420{peer:08}")
            for i in range(calls_a_line)
            for line, peer in enumerate(rng.integers(0, 10**8, 100))
        ]
        with_ids = columns(calls)
        with_ids.rows["ident"] = rng.integers(1, 2**32, len(calls))
        windows = Windows(Shape(), 0)
        windows.add(with_ids)
        assert windows.calls_held == len(calls)
        return windows.store.totals[ARENA_LIVE] * PLACE_BYTES

    monkeypatch.setattr(packing, "MOST_OPEN", 0)
    assert (arena_bytes(80) - arena_bytes(20)) / (60 * 100) <= 16
