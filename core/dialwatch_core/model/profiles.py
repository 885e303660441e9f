"""From counts to a profile: the vector in which the distance to every prototype is linear.

A histogram is one channel over one span. With n its counts, N their total and theta a prototype's probabilities,

    divergence = sum_ij n_ij log((n_ij / n_i) / theta_ij) / (N + 10)
               = negentropy - sum_ij share_ij log theta_ij

which is the paper's equation 7 less the sample's own conditional entropy. The 10 makes a histogram with little
evidence weigh less. A profile is every cell's share, then every histogram's negentropy.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from dialwatch_core.jit import inline, kernel, no_alloc, wide
from dialwatch_core.windows.channels import ALL_CELLS, HISTOGRAMS, Histogram
from dialwatch_core.windows.shape import Shape

DOUBT = 10
MINUTE_SCALE = 10
_TABLED = 2048
_N_LOG_N = np.arange(_TABLED) * np.log(np.maximum(np.arange(_TABLED), 1))


@dataclass(frozen=True, eq=False)
class Layout:
    """The histograms that a shape's model uses."""

    histograms: tuple[Histogram, ...]
    table: np.ndarray  # a row for each histogram: start, rows, columns, whether it is a minute chain

    @staticmethod
    def of(shape: Shape) -> Layout:
        return _layout(shape.channels, shape.spans)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(histogram.name for histogram in self.histograms)

    @property
    def width(self) -> int:
        """A profile's length, padded for vector instructions."""
        return -(-(ALL_CELLS + len(self.histograms)) // 32) * 32

    @cached_property
    def membership(self) -> np.ndarray:
        """(histogram, cell): 1 where the cell is the histogram's."""
        member = np.zeros((len(self.histograms), ALL_CELLS))
        for h, histogram in enumerate(self.histograms):
            member[h, histogram.cells] = 1
        return member

    @cached_property
    def row_of_cell(self) -> np.ndarray:
        """Up to its last cell. The rows of all histograms are numbered from 1, and other channels' cells have 0."""
        rows = np.zeros(self.histograms[-1].cells.stop, np.uint32)
        for histogram in self.histograms:
            own = np.arange(histogram.kind.rows).repeat(len(histogram.kind.cells) // histogram.kind.rows)
            rows[histogram.cells] = rows.max() + 1 + own
        return rows

    def profiles(self, cells: np.ndarray) -> np.ndarray:
        return _profiles(self.table, cells, self.width)


@cache
def _layout(channels: tuple[str, ...], spans: int) -> Layout:
    left_out = ("day", "change") if spans == 1 else ()
    histograms = tuple(h for h in HISTOGRAMS if h.channel in channels and h.span not in left_out)
    table = [(h.start, h.kind.rows, len(h.kind.cells) // h.kind.rows, h.channel == "minute") for h in histograms]
    return Layout(histograms, np.array(table, np.uint32))


@inline
def _large_row(cells: np.ndarray, first: np.uint64, columns: int, row: int) -> float:
    """Sum n log n less row log row, for counts too large for the table."""
    spread = 0.0
    for j in range(columns):
        n = cells[first + np.uint64(j)]
        spread += _N_LOG_N[np.uint64(n)] if n < _TABLED else n * math.log(n)
    return spread - row * math.log(row)


@inline
def _fill_histogram(
    cells: np.ndarray, profile: np.ndarray, start: np.uint64, rows: int, columns: int, boost: int
) -> float:
    """Write the histogram's scale, 1 / (N + 10), in each of its cells of the profile. Returns its negentropy."""
    total = 0
    negentropy = 0.0
    for i in range(rows):
        first = start + np.uint64(i * columns)
        row = 0
        spread = 0.0
        for j in range(columns):  # one test a row, not one a cell, says whether the table reached
            n = np.uint32(cells[first + np.uint64(j)])
            row = row + wide(n)
            spread = spread + _N_LOG_N[n % np.uint32(_TABLED)]
        if row < _TABLED:
            spread -= _N_LOG_N[np.uint64(row)]
        else:
            spread = _large_row(cells, first, columns, row)
        total = total + row
        negentropy = negentropy + spread
    scale = 1.0 / ((total // boost if boost > 1 else total) + DOUBT)
    for i in range(rows * columns):
        profile[start + np.uint64(i)] = scale
    return negentropy * scale


@no_alloc
def fill_profile(table: np.ndarray, cells: np.ndarray, profile: np.ndarray) -> None:
    """A minute chain always totals the span's length, nearly all of it silence, so it is scaled up."""
    for h in range(len(table)):
        start = np.uint64(table[h, 0])
        rows = table[h, 1]
        columns = table[h, 2]
        # With the commonest sizes as constants, the compiler unrolls the loops.
        if rows == 1 and columns == 2:
            negentropy = _fill_histogram(cells, profile, start, 1, 2, 1)
        elif rows == 1 and columns == 4:
            negentropy = _fill_histogram(cells, profile, start, 1, 4, 1)
        elif rows == 1 and columns == 5:
            negentropy = _fill_histogram(cells, profile, start, 1, 5, 1)
        elif rows == 1 and columns == 6:
            negentropy = _fill_histogram(cells, profile, start, 1, 6, 1)
        elif rows == 1 and columns == 7:
            negentropy = _fill_histogram(cells, profile, start, 1, 7, 1)
        elif rows == 5 and columns == 5:
            negentropy = _fill_histogram(cells, profile, start, 5, 5, 1)
        elif table[h, 3]:
            negentropy = _fill_histogram(cells, profile, start, 2, 2, MINUTE_SCALE)
        else:
            negentropy = _fill_histogram(cells, profile, start, wide(rows), wide(columns), 1)
        profile[ALL_CELLS + h] = negentropy
    for cell in range(ALL_CELLS):  # each holds its histogram's scale so far, or 0
        profile[cell] *= np.float32(cells[cell])


@kernel
def _profiles(table: np.ndarray, cells: np.ndarray, width: int) -> np.ndarray:
    profiles = np.zeros((len(cells), width), np.float32)
    for i in range(len(cells)):
        fill_profile(table, cells[i], profiles[i])
    return profiles
