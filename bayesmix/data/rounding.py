"""Columns recorded on a grid.

A Gaussian that sits on one grid value has unbounded likelihood, so coarse rounding turns each value into a
cluster. The cure here serves every engine: tied values are spread over the cell that they were rounded from,
tilted by the slope of the histogram. The tilt is what keeps variances from growing by a sixth of a squared
step, as they would under uniform jitter (compare Sheppard's correction).
"""

import numpy as np

from bayesmix.core.arrays import Floats, Ints


def grid_step(levels: Floats, counts: Ints) -> float:
    """The step of the grid that a column's sorted distinct values lie on, or 0 if there is none."""
    if len(levels) < 2 or counts.max() == 1:
        return 0.0
    gaps = np.diff(levels)
    step = np.quantile(gaps, 0.25, method="lower")
    multiples = gaps / step
    on_grid = (np.abs(multiples - np.round(multiples)) < 0.02) & (multiples > 0.5)
    return float(np.median(gaps[np.abs(multiples - 1) < 0.02])) if on_grid.mean() >= 0.85 else 0.0


def _counts_at(points: Floats, levels: Floats, counts: Ints, step: float) -> Ints:
    total = np.concatenate([[0], np.cumsum(counts)])
    return (
        total[np.searchsorted(levels, points + step / 2)] - total[np.searchsorted(levels, points - step / 2)]
    )


def is_coarse(levels: Floats, counts: Ints, step: float) -> bool:
    """Whether groups are only a few steps wide, with enough rows on each value to pass for a cluster."""
    n_rows = counts.sum()
    if step == 0 or n_rows < 30:
        return False
    tied_pairs = counts @ (counts - 1.0)
    adjacent_pairs = counts @ _counts_at(levels + step, levels, counts, step)
    # In a group of standard deviation σ the ratio of the two is exp(−step² / 4σ²), however many groups there are.
    narrow = adjacent_pairs < np.exp(-1 / (4 * 3.0**2)) * tied_pairs
    companions = tied_pairs / n_rows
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
