"""Finding the same calls in two listings, with no Python for each call."""

from collections.abc import Sequence

import numpy as np

_ODD = np.uint64(0x9E3779B97F4A7C15)


def same_rows(columns: Sequence[np.ndarray], others: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose integer columns equal those of one of the others, and for each the last such other.

    Rows are paired by a 64-bit hash, and then compared.
    """
    keys, other_keys = _hashed(columns), _hashed(others)
    if not len(other_keys):
        return np.zeros(0, np.intp), np.zeros(0, np.intp)
    rows, order = np.argsort(keys), np.argsort(other_keys)
    sorted_keys = other_keys[order]
    firsts = np.flatnonzero(np.r_[True, sorted_keys[1:] != sorted_keys[:-1]])
    places = np.maximum.reduceat(order, firsts)[np.searchsorted(sorted_keys[firsts], keys[rows], "right") - 1]
    paired = np.empty(len(keys), np.intp)
    paired[rows] = places
    is_same = np.logical_and.reduce([one == other[paired] for one, other in zip(columns, others, strict=True)])
    return np.flatnonzero(is_same), paired[is_same]


def is_in(values: np.ndarray, some: np.ndarray) -> np.ndarray:
    """As `np.isin`, in a fifth of its time on the few calls of one line."""
    if not len(some):
        return np.zeros(len(values), bool)
    some = np.sort(some)
    return some.take(some.searchsorted(values), mode="clip") == values


def distinct(values: np.ndarray) -> list[int]:
    """Likewise for `np.unique`, as a list."""
    return sorted(set(values.tolist()))


def _hashed(columns: Sequence[np.ndarray]) -> np.ndarray:
    keys = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        keys = (keys ^ column.astype(np.uint64)) * _ODD
        keys ^= keys >> np.uint64(32)
    return keys
