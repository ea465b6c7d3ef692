"""Rows whose cells were not all observed exactly."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesmix.core.arrays import Bools, Floats, Ints, diagonal
from bayesmix.core.categories import EMPTY, Categories
from bayesmix.core.scaling import Scaling


class Layout(NamedTuple):
    """Rows with equally many inexact cells: the distinct sets of such columns (P, u), and each row's set."""

    rows: Ints
    patterns: Ints
    pattern_of: Ints


@dataclass(frozen=True, eq=False)
class Cells:
    """What is known of each cell: its true value plus a Gaussian error lies between `low` and `high`.

    Like an array it has a length and a shape, and is indexed by rows.

    Attributes
    ----------
    values : (n, d)
        As recorded, with NaN for an empty cell.
    low, high : (n, d)
        Both the value for an exact cell. One is infinite at a limit, and both for an empty cell.
    errors : None, each cell's variance (n, d), or each row's covariance (n, d, d)
    categories : the cells of any categorical columns, which the other attributes and `shape` leave out
    """

    values: Floats
    low: Floats
    high: Floats
    errors: Floats | None = None
    categories: Categories | None = None

    @classmethod
    def of(cls, rows: "Observed") -> "Cells":
        """An array's cells are exact or empty."""
        if isinstance(rows, Cells):
            return rows
        empty = np.isnan(rows)
        return cls(rows, np.where(empty, -np.inf, rows), np.where(empty, np.inf, rows))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> "Cells":
        errors = None if self.errors is None else self.errors[rows]
        categories = None if self.categories is None else self.categories[rows]
        return Cells(self.values[rows], self.low[rows], self.high[rows], errors, categories)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def exact(self) -> Bools:
        """The cells that are points, whether or not they have an error."""
        return self.low == self.high

    @property
    def points(self) -> Floats:
        """The exact cells, and NaN for the others. Only they have a density, which depends on the units."""
        return np.where(self.exact, self.values, np.nan)

    @property
    def at_limit(self) -> Bools:
        """The cells that are half-lines."""
        return np.isinf(self.low) != np.isinf(self.high)

    @property
    def plain(self) -> Bools:
        """The rows that `values` describes in full: each cell is exact or empty, and has no error."""
        known = self.exact | np.isnan(self.values)
        if self.errors is not None:
            known &= (self.errors if self.errors.ndim == 2 else diagonal(self.errors)) == 0
        return np.asarray(known.all(axis=1))

    @property
    def error_covariances(self) -> Floats | None:
        """(n, d, d)."""
        if self.errors is None or self.errors.ndim == 3:
            return self.errors
        return self.errors[:, :, None] * np.eye(self.shape[1])

    def rescaled(self, scaling: Scaling) -> "Cells":
        errors = self.errors
        if errors is not None:
            errors = errors / scaling.scale**2 if errors.ndim == 2 else scaling.apply_to_covariances(errors)
        values, low, high = map(scaling.apply, (self.values, self.low, self.high))
        return Cells(values, low, high, errors, self.categories)

    def log_jacobian(self, scaling: Scaling) -> float:
        """As `Scaling.log_jacobian`. An interval's probability has no units."""
        return scaling.log_jacobian(self.points)

    def log_uniform(self, widths: Floats) -> Floats:
        """Each row's log probability (n,) under uniform noise in a box, which has no mass beyond a limit."""
        lengths = 2 * np.minimum(abs(self.values - self.low), abs(self.high - self.values))
        with np.errstate(divide="ignore"):
            logs = np.log(np.where(self.exact, 1 / widths, np.minimum(lengths / widths, 1.0)))
        return np.nansum(logs, axis=1)

    @cached_property
    def distinct(self) -> tuple[Ints, Ints]:
        """The position of the first of each set of equal rows, and the set that each row is in."""
        parts = [self.low, self.high] + ([] if self.errors is None else [self.errors.reshape(len(self), -1)])
        parts += [] if self.categories is None else [self.categories.codes.astype(float)]
        _, firsts, sets = np.unique(np.hstack(parts), axis=0, return_index=True, return_inverse=True)
        return firsts, sets.ravel()

    @cached_property
    def layouts(self) -> list[Layout]:
        inexact, found = ~self.exact, []
        counts = inexact.sum(axis=1)
        for count in np.unique(counts):
            rows = np.flatnonzero(counts == count)
            masks, pattern_of = np.unique(inexact[rows], axis=0, return_inverse=True)
            order = np.argsort(pattern_of.ravel(), kind="stable")
            patterns = np.nonzero(masks)[1].reshape(len(masks), count)
            found.append(Layout(rows[order], patterns, pattern_of.ravel()[order]))
        return found

    @cached_property
    def intervals(self) -> tuple[Ints, Floats, Floats, Ints]:
        """The column and ends of each distinct interval, and which of them each cell has (n, d), if inexact."""
        inexact = ~self.exact
        listed = np.column_stack([np.nonzero(inexact)[1], self.low[inexact], self.high[inexact]])
        found, which = np.unique(listed, axis=0, return_inverse=True)
        codes = np.zeros(self.shape, dtype=np.intp)
        codes[inexact] = which.ravel()
        return found[:, 0].astype(np.intp), found[:, 1], found[:, 2], codes


# Rows as they were observed. An array serves wherever every cell is exact or empty.
Observed = Floats | Cells


def joined(parts: Sequence[Observed]) -> Observed:
    """The rows of each part in turn. None may have errors, and later ones may lack the categorical columns."""
    if not any(isinstance(part, Cells) for part in parts):
        return np.vstack([values_of(part) for part in parts])
    cells = [Cells.of(part) for part in parts]
    values, low, high = np.concatenate([(part.values, part.low, part.high) for part in cells], axis=1)
    whole = Cells(values, low, high)
    if (first := cells[0].categories) is None:
        return whole
    codes = [
        np.full((len(part), len(first.sizes)), EMPTY) if part.categories is None else part.categories.codes
        for part in cells
    ]
    return replace(whole, categories=Categories(np.vstack(codes), first.sizes))


def with_categories(rows: Observed, categories: Categories | None) -> Observed:
    return rows if categories is None else replace(Cells.of(rows), categories=categories)


def numeric_part(rows: Observed) -> Observed:
    """Without the categorical columns."""
    if not isinstance(rows, Cells) or rows.categories is None:
        return rows
    return rows.values if rows.plain.all() else replace(rows, categories=None)


def values_of(rows: Observed) -> Floats:
    """The numbers as they were recorded."""
    return rows.values if isinstance(rows, Cells) else rows
