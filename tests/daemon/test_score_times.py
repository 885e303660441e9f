import numpy as np

from dialwatch.daemon.partition.output import format_times
from dialwatch.records.times import LATEST, format_time


def test_a_column_of_times_is_written_as_each_alone():
    rng = np.random.default_rng(0)
    times = rng.integers(0, LATEST, 500)
    times = rng.permutation([0, *times, *times // 10 * 10, *times // 1000 * 1000, *times[:50]])
    assert format_times(times) == [format_time(ms) for ms in times]
    assert format_times(times[:0]) == []
