"""How a column was recorded, and so what each of its numbers says of the true value.

A Gaussian that sits on tied values has unbounded density, so a value on a grid stands for the interval that it was
rounded from. Where an engine works on points, tied values are spread over that interval, tilted by the slope of the
histogram. Under uniform jitter, variances would grow by a sixth of a squared step (compare Sheppard's correction).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.interpolate import make_interp_spline

from bayesmix.core.arrays import Bools, Floats, Ints
from bayesmix.core.cells import Cells, Observed


@dataclass(frozen=True)
class Recording:
    """The default is a column of exact values.

    Attributes
    ----------
    step : a value stands for the interval of this width around it
    floor, ceiling : a value at or past one stands for the half-line from there
    is_scale : whether those are only the end points of a rating scale, so that a value past them is just rounded
    piles, pile_width : values that stand for an interval of this width, in a column that is otherwise exact
    codes : values that stand for an empty cell
    levels : the points of an uneven grid, each of which reaches halfway to the next; `step` is then a typical gap
    """

    step: float = 0.0
    floor: float = -np.inf
    ceiling: float = np.inf
    is_scale: bool = False
    piles: tuple[float, ...] = ()
    pile_width: float = 0.0
    codes: tuple[float, ...] = ()
    levels: tuple[float, ...] = ()

    @property
    def has_limit(self) -> bool:
        return self.floor > -np.inf or self.ceiling < np.inf

    @property
    def limits(self) -> tuple[float | None, ...]:
        """As `censoring=` takes them."""
        return tuple(None if np.isinf(limit) else limit for limit in (self.floor, self.ceiling))

    def at_limits(self, column: Floats) -> tuple[Bools, Bools]:
        """Which values are at the floor, and which at the ceiling."""
        if self.is_scale:
            return abs(column - self.floor) < self.step / 2, abs(column - self.ceiling) < self.step / 2
        with np.errstate(over="ignore"):
            # A limit that was stored in single precision is still the limit.
            floor, ceiling = np.array([self.floor, self.ceiling], dtype=np.float32).tolist()
        return (column <= self.floor) | (column == floor), (column >= self.ceiling) | (column == ceiling)

    def bounds(self, column: Floats) -> tuple[Floats, Floats]:
        """The ends of each value's interval."""
        below, above = self.at_limits(column)
        column = np.where(below, self.floor, np.where(above, self.ceiling, column))
        if self.levels:
            low, high = (self._from_ranks(self._ranks(column) + half) for half in (-0.5, 0.5))
        else:
            reach = np.where(np.isin(column, self.piles), self.pile_width, self.step) / 2
            low, high = column - reach, column + reach
        empty = np.isnan(column)
        return np.where(below | empty, -np.inf, low), np.where(above | empty, np.inf, high)

    def record(self, column: Floats, origin: float) -> Floats:
        """Simulated values as they would have been written down, on a grid through `origin`."""
        if self.levels:
            column = self._from_ranks(self._ranks(column).round())
        elif self.step:
            column = origin + self.step * np.round((column - origin) / self.step)
        for pile in self.piles:
            column = np.where(abs(column - pile) < self.pile_width / 2, pile, column)
        return np.clip(column, self.floor, self.ceiling)

    def stand_in(self, column: Floats, rng: np.random.Generator) -> Floats:
        """A plausible point in each value's interval, for starts and priors, and for engines that take points only."""
        if self.levels:
            points = self._from_ranks(spread_over_cells(self._ranks(column), 1.0, rng))
        else:
            points = spread_over_cells(column, self.step, rng) if self.step else column.copy()
        for pile in self.piles:
            points[column == pile] += self.pile_width * (_quantiles(column == pile, rng) - 0.5)
        if self.is_scale or not self.has_limit:
            return points
        (below, above), (low, high) = self.at_limits(column), self.bounds(column)
        inside = points[~(below | above | np.isnan(column))]
        spreads = (each.std() for each in (inside, column[~np.isnan(column)]) if len(each) > 1)
        spread = next(filter(None, spreads), 1.0)
        points[below] = high[below] + spread * special.ndtri(_quantiles(below, rng) / 2)
        points[above] = low[above] - spread * special.ndtri(_quantiles(above, rng) / 2)
        return points

    def _ranks(self, column: Floats) -> Floats:
        """The scale on which the levels are 0, 1, 2 and so on. The end steps go on beyond them."""
        return make_interp_spline(self.levels, np.arange(len(self.levels)), k=1)(column).round(9)

    def _from_ranks(self, ranks: Floats) -> Floats:
        return make_interp_spline(np.arange(len(self.levels)), self.levels, k=1)(ranks)


# By column name, for the columns that are not exact.
Recordings = Mapping[str, Recording]


def _quantiles(chosen: Bools, rng: np.random.Generator) -> Floats:
    return (rng.permutation(chosen.sum()) + 0.5) / max(chosen.sum(), 1)


def counts_at(points: Floats, levels: Floats, counts: Ints, step: float) -> Ints:
    """The rows within half a step of each point, given the sorted distinct values and their counts."""
    total = np.concatenate([[0], np.cumsum(counts)])
    return np.diff(total[np.searchsorted(levels, [points - step / 2, points + step / 2])], axis=0)[0]


def spread_over_cells(column: Floats, step: float, rng: np.random.Generator) -> Floats:
    """The column with each set of tied values placed at even quantiles of its cell, in random order."""
    rows = rng.permutation(np.flatnonzero(~np.isnan(column)))
    rows = rows[np.argsort(column[rows], kind="stable")]
    levels, first, counts = np.unique(column[rows], return_index=True, return_counts=True)
    above, below = (counts_at(levels + side * step, levels, counts, step) + 0.5 for side in (1, -1))
    slope = np.repeat(np.log(above / below) / 2, counts)
    slope[np.abs(slope) < 1e-6] = 1e-6
    quantile = (np.arange(len(rows)) - np.repeat(first, counts) + 0.5) / np.repeat(counts, counts)
    spread = column.copy()
    spread[rows] += step * (np.log1p(quantile * np.expm1(slope)) / slope - 0.5)
    return spread


def observe(
    values: Floats, names: Sequence[str], recordings: Recordings, errors: Floats | None = None
) -> Observed:
    """What is known of each cell. Where all are exact or empty, that is `values` itself."""
    if errors is None and not recordings:
        return values
    exact = Cells.of(values)
    for name, recording in recordings.items():
        position = names.index(name)
        exact.low[:, position], exact.high[:, position] = recording.bounds(exact.values[:, position])
    cells = Cells(exact.values, exact.low, exact.high, errors)
    return cells.values if cells.plain.all() else cells


def stand_ins(values: Floats, names: Sequence[str], recordings: Recordings, seed: int = 0) -> Floats:
    """`Recording.stand_in` of each column. A fixed seed gives every method and every random_state the same rows."""
    points, rng = values.copy() if recordings else values, np.random.default_rng(seed)
    for name, recording in recordings.items():
        points[:, names.index(name)] = recording.stand_in(values[:, names.index(name)], rng)
    return points
