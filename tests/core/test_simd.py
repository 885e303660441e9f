import numpy as np
import pytest

from dialwatch_core.jit import simd


def test_logarithms_and_exponentials_agree_with_numpy():
    powers = np.r_[np.random.default_rng(0).uniform(-700, 700, 2000), np.linspace(-1, 1, 2001)]
    values = powers.copy()
    simd.exp_all(values)
    assert values == pytest.approx(np.exp(powers), rel=1e-12, abs=0)
    values = np.exp(powers)
    simd.log_all(values)
    assert values == pytest.approx(powers, rel=0, abs=1e-12)
