"""What a switch's numbers and channels show by their spelling alone."""

import numpy as np

from dialwatch.records import columns as col
from dialwatch.records.columns import Column
from dialwatch.records.scanners import UNREAD, digit_counts, find_words
from dialwatch_core.jit import no_alloc
from dialwatch_core.numbers.dialling import LONGEST_EXTENSION

_WITHHELD = ("anonymous", "unknown", "<unknown>", "unavailable", "restricted", "private", "withheld", "blocked")
_DIGITS_THAT_SHOW_A_NUMBER = 9
_LEAST_DIGITS_IN_COMMON = 5
_PREFIX_DIGITS = 2  # such as 9 for an outside line and 0 for a national call


def unless_withheld(caller_ids: Column) -> Column:
    return col.where(find_words(caller_ids, _WITHHELD) == UNREAD, caller_ids)


def are_extensions(column: Column) -> np.ndarray:
    digits = digit_counts(column)
    return (digits > 0) & (digits <= LONGEST_EXTENSION)


def are_public_numbers(column: Column) -> np.ndarray:
    return digit_counts(column) > LONGEST_EXTENSION


def are_same_numbers(one: Column, other: Column) -> np.ndarray:
    """Whether two texts are equal, or spell one number with different prefixes, as 901632960001 and +441632960001."""
    same = np.empty(col.count(one), np.bool_)
    _compare_ends(*one, *other, same)
    return same


@no_alloc
def _compare_ends(
    one: np.ndarray, ends: np.ndarray, other: np.ndarray, other_ends: np.ndarray, same: np.ndarray
) -> None:
    for i in range(len(same)):
        size = ends[i + 1] - ends[i]
        other_size = other_ends[i + 1] - other_ends[i]
        shorter = min(size, other_size)
        common = 0
        while common < shorter and one[ends[i + 1] - 1 - common] == other[other_ends[i + 1] - 1 - common]:
            common += 1
        needed = max(_LEAST_DIGITS_IN_COMMON, min(_DIGITS_THAT_SHOW_A_NUMBER, shorter - _PREFIX_DIGITS))
        same[i] = common == size == other_size or (common >= needed and shorter >= LONGEST_EXTENSION)
