"""The user's table and theta, checked and turned into what the kernels read, and back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

FAMILIES = ("bernoulli", "categorical", "gaussian")
MAX_LEVELS = 256
MAX_MAGNITUDE = 1e100  # squares of Gaussian values must stay finite
MISSING = -1


class Observations(NamedTuple):
    """Rows as the kernels read them."""

    codes: NDArray[np.int16]  # (n, d): the level, 0 for a Gaussian value, or MISSING
    reals: Floats  # (n, Gaussian columns): standardised
    gaussian: NDArray[np.int64]  # which columns those are


class Theta(NamedTuple):
    """What each role says about each attribute."""

    levels: Floats  # (k, most levels, d): probabilities; a Gaussian column has one level
    mean: Floats  # (k, Gaussian columns): standardised
    deviation: Floats


def as_matrix(X: ArrayLike) -> Floats:
    """X as a two-dimensional array of floats, with NaN for missing values."""
    try:
        matrix = np.asarray(X, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"X must be a dense table of numbers, with NaN where missing: {error}") from None
    if matrix.ndim != 2 or matrix.shape[1] == 0:
        raise ValueError(f"X must have shape (rows, columns) with at least one column, not {matrix.shape}")
    _refuse_cells(matrix, np.abs(matrix) > MAX_MAGNITUDE, f"values must be within ±{MAX_MAGNITUDE:g}, or NaN")
    return matrix


def _refuse_cells(matrix: Floats, bad: NDArray[np.bool_], rule: str) -> None:
    if bad.any():
        row, column = np.argwhere(bad)[0]
        raise ValueError(f"X[{row}, {column}] is {matrix[row, column]:g}: {rule}")


@dataclass(frozen=True)
class Columns:
    """The family of each column, as learned from the table given to `fit`."""

    family: NDArray[np.str_]
    n_levels: NDArray[np.int64]
    gaussian: NDArray[np.int64]
    centre: Floats
    scale: Floats

    @classmethod
    def of(cls, matrix: Floats, family: str | Sequence[str], n_levels: int | Sequence[int] | None) -> "Columns":
        """Describe `matrix`. Without `n_levels`, a categorical column ends at the largest level seen."""
        d = matrix.shape[1]
        names = np.full(d, family) if isinstance(family, str) else np.asarray(family, dtype=str)
        if names.shape != (d,):
            raise ValueError(f"family has {names.size} names, but X has {d} columns")
        if unknown := set(names.tolist()) - set(FAMILIES):
            raise ValueError(f"unknown family {min(unknown)!r}: choose from {', '.join(FAMILIES)}")

        if n_levels is None:
            given = np.clip(np.nan_to_num(matrix).max(axis=0) + 1, 2, MAX_LEVELS).astype(np.int64)
        else:
            given = np.asarray(n_levels)
            if given.shape not in ((), (d,)) or given.dtype.kind not in "iu":
                raise ValueError(f"n_levels must be one integer, or one for each of the {d} columns")
        levels = np.select([names == "bernoulli", names == "gaussian"], [2, 1], given.astype(np.int64))
        if levels.min() < 1 or levels.max() > MAX_LEVELS:
            raise ValueError(f"n_levels must be from 1 to {MAX_LEVELS} for each categorical column")

        gaussian = np.flatnonzero(names == "gaussian")
        reals = matrix[:, gaussian]
        seen = np.maximum((~np.isnan(reals)).sum(axis=0), 1)
        centre = np.nansum(reals, axis=0) / seen
        scale = np.sqrt(np.nansum((reals - centre) ** 2, axis=0) / seen)
        constant = scale <= 1e-14 * np.abs(centre)
        return cls(names, levels, gaussian, centre, np.where(constant, 1.0, scale))

    @property
    def allowed(self) -> NDArray[np.bool_]:
        """(most levels, d): the levels that each column has."""
        return np.arange(max(self.n_levels.max(), 2))[:, None] < self.n_levels

    def encode(self, matrix: Floats) -> Observations:
        """Check every cell against its column's family."""
        if matrix.shape[1] != len(self.family):
            raise ValueError(f"X has {matrix.shape[1]} columns, but the model has {len(self.family)}")
        missing = np.isnan(matrix)
        levels = np.where(missing | (self.family == "gaussian"), 0.0, matrix)
        bad = (levels < 0) | (levels >= self.n_levels) | (levels != np.floor(levels))
        if bad.any():
            j = np.argwhere(bad)[0, 1]
            rule = f"this {self.family[j]} column takes whole numbers from 0 to {self.n_levels[j] - 1}, or NaN"
            _refuse_cells(matrix, bad, rule)
        codes = np.ascontiguousarray(np.where(missing, MISSING, levels), dtype=np.int16)
        reals = np.clip((matrix[:, self.gaussian] - self.centre) / self.scale, -MAX_MAGNITUDE, MAX_MAGNITUDE)
        return Observations(codes, np.ascontiguousarray(reals), self.gaussian)

    def export_theta(self, theta: Theta) -> Floats:
        """Theta in the layout of `Power.theta_` and in the data's units."""
        if (self.family == "bernoulli").all():
            return theta.levels[:, 1].copy()
        public = theta.levels.transpose(0, 2, 1).copy()
        public[:, self.gaussian, 0] = theta.mean * self.scale + self.centre
        public[:, self.gaussian, 1] = theta.deviation * self.scale
        return public

    def import_theta(self, public: Floats, n_roles: int) -> Theta:
        """The inverse of `export_theta`, with checks."""
        width, d = self.allowed.shape
        shape = (n_roles, d) if (self.family == "bernoulli").all() else (n_roles, d, width)
        if public.shape != shape:
            raise ValueError(f"theta must have shape {shape}, not {public.shape}; check n_roles and n_levels")
        if public.ndim == 2:
            public = np.stack([1 - public, public], axis=2)
        mean = (public[:, self.gaussian, 0] - self.centre) / self.scale
        deviation = public[:, self.gaussian, 1] / self.scale
        if not (np.isfinite(public).all() and (deviation > 0).all()):
            raise ValueError("theta must be finite, with standard deviations above 0")
        levels = public.transpose(0, 2, 1) * self.allowed
        levels[:, 0, self.gaussian] = 1.0
        if (levels < 0).any() or np.abs(levels.sum(axis=1) - 1).max() > 1e-4:
            raise ValueError("theta must hold probabilities that sum to 1 over each column's levels")
        return Theta(*(np.ascontiguousarray(part) for part in (levels, mean, deviation)))
