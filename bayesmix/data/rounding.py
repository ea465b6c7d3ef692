"""Columns recorded on a grid.

A Gaussian that sits on one grid value has unbounded density, so coarse rounding turns each value into a cluster,
unless a value is taken for the interval that it was rounded from. For engines that take points only, tied values
are spread over that interval, tilted by the slope of the histogram. The tilt is what keeps variances from growing
by a sixth of a squared step, as they would under uniform jitter (compare Sheppard's correction).
"""

import numpy as np

from bayesmix.core.arrays import Floats, Ints

_FEW_LEVELS = 3  # so few values lie on some grid by accident
_WIDEST_CODING = 5  # units of the last digit between codes, as in 0, 0.5 and 1
_MOST_SCALE_POINTS = 11  # as from 0 to 10


def grid_step(levels: Floats, counts: Ints) -> float:
    """The step of the grid that a column's sorted distinct values lie on, or 0 if there is none."""
    if len(levels) < 2 or counts.max() == 1:
        return 0.0
    gaps = np.diff(levels)
    if (
        len(levels) <= _FEW_LEVELS
        and 0 < (digit := _last_digit(levels)) * (_WIDEST_CODING + 0.5) < gaps.max()
    ):
        return digit
    step = np.quantile(gaps, 0.25, method="lower")
    multiples = gaps / step
    on_grid = (np.abs(multiples - np.round(multiples)) < 0.02) & (multiples > 0.5)
    return float(np.median(gaps[np.abs(multiples - 1) < 0.02])) if on_grid.mean() >= 0.85 else 0.0


def _last_digit(levels: Floats) -> float:
    """The place of the last digit, if the values are whole or were written with up to three decimals; else 0."""
    for digit in (1.0, 0.1, 0.01, 0.001):
        units = levels / digit
        if (np.abs(units - np.round(units)) < 1e-4).all() and np.diff(units).min() > 0.5:
            return digit
    return 0.0


def is_rating_scale(levels: Floats, step: float) -> bool:
    """Whether the grid has few points between the column's ends, and most of them are used."""
    if step == 0 or len(levels) < 2:
        return False
    n_points = round(np.ptp(levels) / step) + 1
    return 1 < n_points <= _MOST_SCALE_POINTS and n_points / 2 < len(levels) <= n_points


def _counts_at(points: Floats, levels: Floats, counts: Ints, step: float) -> Ints:
    total = np.concatenate([[0], np.cumsum(counts)])
    return (
        total[np.searchsorted(levels, points + step / 2)] - total[np.searchsorted(levels, points - step / 2)]
    )


def is_coarse(levels: Floats, counts: Ints, step: float) -> bool:
    """Whether groups are only a few steps wide, with enough rows on each value to pass for a cluster."""
    n_rows = counts.sum()
    if step == 0:
        return False
    tied_pairs = counts @ (counts - 1.0)
    companions = tied_pairs / n_rows
    if n_rows < 30:
        # Among few rows some ties come by chance, so only a column of two or three values counts.
        return bool(companions >= max(2, n_rows / 4))
    adjacent_pairs = counts @ _counts_at(levels + step, levels, counts, step)
    # In a group of standard deviation σ the ratio of the two is exp(−step² / 4σ²), however many groups there are.
    narrow = adjacent_pairs < np.exp(-1 / (4 * 3.0**2)) * tied_pairs
    return bool(companions >= n_rows / 8 or (narrow and companions >= 15))


def spread_over_cells(column: Floats, step: float, rng: np.random.Generator) -> Floats:
    """The column with each set of tied values placed at even quantiles of its cell, in random order."""
    rows = rng.permutation(np.flatnonzero(~np.isnan(column)))
    rows = rows[np.argsort(column[rows], kind="stable")]
    levels, first, counts = np.unique(column[rows], return_index=True, return_counts=True)
    above, below = (_counts_at(levels + side * step, levels, counts, step) + 0.5 for side in (1, -1))
    slope = np.repeat(np.log(above / below) / 2, counts)
    slope[np.abs(slope) < 1e-6] = 1e-6
    quantile = (np.arange(len(rows)) - np.repeat(first, counts) + 0.5) / np.repeat(counts, counts)
    spread = column.copy()
    spread[rows] += step * (np.log1p(quantile * np.expm1(slope)) / slope - 0.5)
    return spread
