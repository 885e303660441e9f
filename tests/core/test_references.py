"""A named tuple that is passed by reference gives a kernel the same values as one that is passed whole."""

import sys
from typing import NamedTuple

import numpy as np
import pytest

from dialwatch_core.jit import by_reference
from dialwatch_core.jit.linking import Kernel


@by_reference
class Inner(NamedTuple):
    is_on: bool
    grid: np.ndarray


@by_reference
class Outer(NamedTuple):
    small: np.int8
    inner: Inner
    scale: float
    out: np.ndarray


def fill(outer, times):
    for _ in range(times):
        for i in range(len(outer.out)):
            outer.out[i] += outer.inner.is_on * outer.inner.grid[i, -1] * outer.scale + outer.small


@pytest.mark.parametrize("counts_references", [True, False])
def test_fields_are_read_afresh_in_each_call_and_no_array_is_kept(counts_references):
    options = {"nopython": True, "_nrt": counts_references}
    part = Kernel(fill, options)
    kernel = Kernel(lambda outer: part(outer, 2), options)
    rng = np.random.default_rng(0)
    for size in (1, 40, 7):
        for is_on in (True, False):
            outer = Outer(np.int8(-size), Inner(is_on, rng.random((size, 3))), rng.random(), np.zeros(size))
            expected = outer._replace(out=np.zeros(size))
            fill(expected, 2)
            holders = sys.getrefcount(outer.inner.grid), sys.getrefcount(outer.out)
            kernel(outer)
            holders_after = sys.getrefcount(outer.inner.grid), sys.getrefcount(outer.out)
            assert outer.out == pytest.approx(expected.out)
            assert holders_after == holders
