"""A partition's clock: a pure function of its records, which a few lines with a wrong clock cannot move.

Records are taken in rounds of at least ROUND, from at least two lines, or from a trunk that calls all by itself.
A round's time is the lower median of those lines' last calls' ends. What follows depends on how far that is from the
watermark:

- A little ahead: the watermark *steps* there.
- Further ahead: either the feed had a gap, or these lines' clock is wrong. The watermark *leaps* there once most of the
  partition's lines have called at the new time, or once the new time has run on for a while and the old one has not.
  If only a few lines call, the leap must be a short one, or they must go on until every window would have expired.
- Behind: nothing happens, with one exception. The first watermark and a far leap may have been mistakes. So for a
  while after either, the watermark *goes back* if most lines call at the earlier time, or many calls do.

The clock is one array of integers, so that a snapshot can hold it. It counts lines with a small `census`.
"""

import numpy as np

from dialwatch_core.calls import DAY, HOUR
from dialwatch_core.jit import inline, no_alloc
from dialwatch_core.windows import census
from dialwatch_core.windows.census import AHEAD, BEHIND, HEARD, HEARD_BEFORE

ROUND = 16

# The first watermark, and a far leap, need this many lines or else this many records.
FEW_LINES = 5
MANY_RECORDS = 64
LONE_RECORDS = 256  # in a row from one line, which then make a round. Fewer may be a file that is sorted by line.

MOST_OF_THE_LINES = 2 / 3
TRIAL_SHARE = 8  # a new time is believed when it has run on for this part of the leap, or for the longest trial
LONGEST_TRIAL_MS = 3 * DAY

# What a trial needs if it has only a few lines. A short leap is this part of a far one at most.
SHORT_LEAP_SHARE = 8
LONELY_TRIAL_MS = 6 * HOUR

PERIOD_RECORDS = 1024  # the census starts anew when it has had a day, and this many records
RECORDS_TO_GO_BACK = 1024  # in a row, whichever lines they are from
FIRST_IS_DOUBTED_MS = DAY
LEAP_IS_DOUBTED_MS = 14 * DAY

# Indexes into a clock.
WATERMARK = 0
_RECORDS = 1  # of this round
_SEEN = 2  # its lines, with their keys and the ends of their last calls
_KEYS = 3
_ENDS = _KEYS + ROUND
_PERIOD_FROM = _ENDS + ROUND  # the watermark when the census began
_PERIOD_RECORDS = _PERIOD_FROM + 1
_TRIAL_FROM = _PERIOD_FROM + 2  # the first and the last time of the rounds that were ahead, since the last step
_TRIAL_TO = _PERIOD_FROM + 3
_TRIAL_RECORDS = _PERIOD_FROM + 4
_BACK_TO = _PERIOD_FROM + 5  # the earliest time to which it may go back; 0 after the first watermark
_DOUBTED_UNTIL = _PERIOD_FROM + 6  # the watermark from which it may no longer
_RECORDS_BEHIND = _PERIOD_FROM + 7  # of the rounds that were far behind, since the last step
_CENSUS = _PERIOD_FROM + 8


def new_clock() -> np.ndarray:
    return np.zeros(_CENSUS + census.BUCKETS, np.int64)


def is_clock(clock: np.ndarray) -> bool:
    """Whether a stored clock is safe to hand to `observe`."""
    if (clock.dtype, clock.shape) != (np.int64, new_clock().shape):
        return False
    seen = clock[_SEEN]
    records = clock[_RECORDS]
    return bool(0 <= seen <= records and (records < ROUND or seen < FEW_LINES) and 0 <= clock[WATERMARK] < 2**44)


@inline
def may_go_back(clock: np.ndarray) -> bool:
    return clock[WATERMARK] < clock[_DOUBTED_UNTIL]


@inline
def doubts_a_leap(clock: np.ndarray) -> bool:
    """Whether it has leapt far, and may yet go back."""
    return clock[_BACK_TO] > 0 and may_go_back(clock)


@inline
def days_on_trial(clock: np.ndarray) -> int:
    """For how long a new time has run on, with the watermark standing. Right date or wrong, those days have passed."""
    return (clock[_TRIAL_TO] - clock[_TRIAL_FROM]) // DAY if clock[_TRIAL_RECORDS] else 0


@inline
def observe(clock: np.ndarray, key: np.uint64, end_ms: int, step_ms: int, far_ms: int) -> None:
    """Take one record. `step_ms` is the longest step, and `far_ms` the shortest leap that counts as far."""
    seen = clock[_SEEN]
    i = 0
    while i < seen and clock[_KEYS + i] != np.int64(key):
        i += 1
    clock[_ENDS + i] = end_ms
    clock[_KEYS + i] = np.int64(key)
    seen = max(seen, i + 1)
    clock[_SEEN] = seen
    clock[_RECORDS] += 1
    can_end = clock[_RECORDS] >= ROUND and (seen > 1 or _may_speak_alone(clock))
    if can_end and (clock[WATERMARK] > 0 or seen >= FEW_LINES or clock[_RECORDS] >= MANY_RECORDS):
        _end_round(clock, step_ms, far_ms)


@no_alloc
def _may_speak_alone(clock: np.ndarray) -> bool:
    if clock[_RECORDS] >= LONE_RECORDS:
        return True
    return clock[_RECORDS] == ROUND and clock[WATERMARK] > 0 and census.lines(clock[_CENSUS:], HEARD, HEARD_BEFORE) < 2


@no_alloc
def _end_round(clock: np.ndarray, step_ms: int, far_ms: int) -> None:
    watermark_ms = clock[WATERMARK]
    _sort_by_end(clock)
    round_ms = clock[_ENDS + (clock[_SEEN] - 1) // 2]
    for i in range(clock[_SEEN]):
        if clock[_ENDS + i] >= watermark_ms - far_ms:
            census.add(clock[_CENSUS:], HEARD, clock[_KEYS + i])
        elif clock[_ENDS + i] >= clock[_BACK_TO]:
            census.add(clock[_CENSUS:], BEHIND, clock[_KEYS + i])
    clock[_PERIOD_RECORDS] += clock[_RECORDS]

    if watermark_ms == 0:
        clock[_PERIOD_FROM] = round_ms
        clock[_DOUBTED_UNTIL] = round_ms + FIRST_IS_DOUBTED_MS
        _step(clock, round_ms)
    elif round_ms > watermark_ms + step_ms:
        _add_to_trial(clock, round_ms)
        if _is_believed(clock, far_ms):
            _leap(clock, round_ms, far_ms)
        else:
            _step_with_the_rest(clock, step_ms)
    elif round_ms > watermark_ms:
        _step(clock, round_ms)
    elif clock[_BACK_TO] <= round_ms < watermark_ms - far_ms and may_go_back(clock):
        clock[_RECORDS_BEHIND] += clock[_RECORDS]
        if _most_are_behind(clock) or clock[_RECORDS_BEHIND] >= RECORDS_TO_GO_BACK:
            _go_back(clock, round_ms)
    clock[_RECORDS] = 0
    clock[_SEEN] = 0


@inline
def _sort_by_end(clock: np.ndarray) -> None:
    """An insertion sort, as the ends are nearly in order."""
    for i in range(1, clock[_SEEN]):
        while i > 0 and clock[_ENDS + i - 1] > clock[_ENDS + i]:
            for at in (_ENDS + i, _KEYS + i):
                clock[at - 1], clock[at] = clock[at], clock[at - 1]
            i -= 1


@inline
def _step(clock: np.ndarray, to_ms: int) -> None:
    clock[WATERMARK] = to_ms
    clock[_RECORDS_BEHIND] = 0
    clock[_TRIAL_RECORDS] = 0
    if to_ms >= clock[_PERIOD_FROM] + DAY and clock[_PERIOD_RECORDS] >= PERIOD_RECORDS:
        census.begin_period(clock[_CENSUS:])
        clock[_PERIOD_FROM] = to_ms
        clock[_PERIOD_RECORDS] = 0


@inline
def _step_with_the_rest(clock: np.ndarray, step_ms: int) -> None:
    """Lines with a wrong clock may make most of the calls. The others still move the watermark."""
    rest = 0
    while clock[_ENDS + rest] <= clock[WATERMARK] + step_ms:
        rest += 1
    if rest and clock[_ENDS + (rest - 1) // 2] > clock[WATERMARK]:
        _step(clock, clock[_ENDS + (rest - 1) // 2])


@inline
def _add_to_trial(clock: np.ndarray, round_ms: int) -> None:
    """Lines that spoke for one leap do not speak for another that is over twice, or under half, as long."""
    leap_ms = round_ms - clock[WATERMARK]
    last_leap_ms = clock[_TRIAL_TO] - clock[WATERMARK]
    if leap_ms > 2 * last_leap_ms or last_leap_ms > 2 * leap_ms:
        census.clear(clock[_CENSUS:], AHEAD)
        clock[_TRIAL_RECORDS] = 0
    if clock[_TRIAL_RECORDS] == 0:
        clock[_TRIAL_FROM] = round_ms
    clock[_TRIAL_TO] = round_ms
    clock[_TRIAL_RECORDS] += clock[_RECORDS]
    for i in range(clock[_SEEN]):
        if clock[_ENDS + i] > round_ms - leap_ms // 2:
            census.add(clock[_CENSUS:], AHEAD, clock[_KEYS + i])


@inline
def _is_believed(clock: np.ndarray, far_ms: int) -> bool:
    ahead = census.lines(clock[_CENSUS:], AHEAD, AHEAD)
    heard = census.lines(clock[_CENSUS:], HEARD, HEARD_BEFORE)
    leap_ms = clock[_TRIAL_FROM] - clock[WATERMARK]
    records = clock[_TRIAL_RECORDS]
    if leap_ms > far_ms and ahead < FEW_LINES and records < MANY_RECORDS:
        return False
    if ahead > MOST_OF_THE_LINES * heard:
        return True
    run_on_ms = clock[_TRIAL_TO] - clock[_TRIAL_FROM]
    if ahead >= min(ROUND, heard / 2):
        return run_on_ms >= min(leap_ms // TRIAL_SHARE, LONGEST_TRIAL_MS)
    if leap_ms <= far_ms // SHORT_LEAP_SHARE:
        return run_on_ms >= LONELY_TRIAL_MS
    return run_on_ms >= far_ms


@inline
def _leap(clock: np.ndarray, to_ms: int, far_ms: int) -> None:
    if to_ms > clock[WATERMARK] + far_ms:
        clock[_BACK_TO] = clock[WATERMARK]
        clock[_DOUBTED_UNTIL] = to_ms + LEAP_IS_DOUBTED_MS
        census.clear(clock[_CENSUS:], BEHIND)
    census.clear(clock[_CENSUS:], AHEAD)
    _step(clock, to_ms)


@inline
def _most_are_behind(clock: np.ndarray) -> bool:
    """After the first watermark they must be other lines, and more, or old calls of the same lines would do."""
    share = 0.5 if clock[_BACK_TO] else 1.5
    return census.lines(clock[_CENSUS:], BEHIND, BEHIND) > share * census.lines(clock[_CENSUS:], HEARD, HEARD_BEFORE)


@inline
def _go_back(clock: np.ndarray, to_ms: int) -> None:
    census.clear(clock[_CENSUS:], AHEAD)
    census.move(clock[_CENSUS:], BEHIND, HEARD_BEFORE)
    clock[_DOUBTED_UNTIL] = 0
    clock[_PERIOD_FROM] = to_ms
    _step(clock, to_ms)
