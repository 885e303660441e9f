"""The scores topic's records. There is one for every counted call, so they are made a column at a time."""

from collections.abc import Iterator
from itertools import repeat

import msgspec
import numpy as np

from dialwatch.kafka.writer import Record
from dialwatch_core.calls import Calls
from dialwatch_core.windows.counting import COUNTED

_BASES = np.array(["novelty", "codebook"], object)  # by whether the model has a codebook


class _Score(msgspec.Struct, gc=False):
    subscriber: str
    at: str
    counts: tuple[tuple[int, int], tuple[int, int]]
    score: float
    basis: str
    model: int
    partition: int
    offset: int


def score_records(
    topic: str, partition: int, calls: Calls, scored: np.ndarray, offsets: np.ndarray
) -> Iterator[Record]:
    """`scored` and `offsets` have a row for each call."""
    counted = np.flatnonzero(scored["outcome"] == COUNTED)
    subscribers = calls[counted].subscribers()
    idle_idle, idle_busy, busy_idle, busy_busy = scored["counts"][counted].T.tolist()
    from_idle = zip(idle_idle, idle_busy, strict=True)
    from_busy = zip(busy_idle, busy_busy, strict=True)
    scores = map(
        _Score,
        subscribers,
        format_times(scored["at_ms"][counted]),
        zip(from_idle, from_busy, strict=True),
        scored["score"][counted].tolist(),
        _BASES[scored["codebook"][counted].astype(int)].tolist(),
        scored["model"][counted].tolist(),
        repeat(partition),
        offsets[counted].tolist(),
    )
    return map(Record, repeat(topic), subscribers, map(msgspec.json.Encoder().encode, scores))


def format_times(times_ms: np.ndarray) -> list[str]:
    """Each time as `records.times.format_time` writes it."""
    distinct, places = np.unique(times_ms, return_inverse=True)
    texts = np.datetime_as_string(distinct.astype("datetime64[ms]")).tolist()
    in_utc = np.array([text.removesuffix(".000") + "Z" for text in texts], object)
    return in_utc[places].tolist()
