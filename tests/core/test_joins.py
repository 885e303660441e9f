import numpy as np
import pytest

from dialwatch_core.joins import same_rows


@pytest.mark.parametrize(("count", "others"), [(0, 0), (0, 5), (5, 0), (1, 1), (500, 20), (500, 300)])
def test_rows_are_paired_as_a_dictionary_would(count, others):
    rng = np.random.default_rng(count + others)
    ours, theirs = (
        [rng.integers(8, size=n).astype(np.uint64) << np.uint64(61), rng.integers(-9, 9, n), rng.random(n) < 0.5]
        for n in (count, others)
    )
    last = {row: place for place, row in enumerate(zip(*theirs, strict=True))}
    expected = [(i, last[row]) for i, row in enumerate(zip(*ours, strict=True)) if row in last]
    assert list(zip(*same_rows(ours, theirs), strict=True)) == expected
