"""Rows that would wreck a Gaussian fit: gross outliers, and many copies of one row."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.scaling import robust_spread

FAR = 20.0
_SMALLEST_GROUP = 5
_FEWEST_COPIES = 10


def gross_outliers(X: Floats) -> Ints:
    """Rows over `FAR` robust standard deviations out in some column, unless they form a group out there."""
    measured = np.flatnonzero((~np.isnan(X)).sum(axis=0) >= 10)
    if not len(measured):
        return measured
    X = X if len(measured) == X.shape[1] else X[:, measured]
    return far_and_alone(X, *robust_spread(X))


def far_and_alone(X: Floats, median: Floats, spread: Floats) -> Ints:
    """`gross_outliers`, by a given centre and spread. A column whose spread is 0 is not judged."""
    spread = np.where(spread > 0, spread, np.inf)
    far = np.flatnonzero(((median + FAR * spread < X) | (median - FAR * spread > X)).any(axis=1))
    if len(far) < _SMALLEST_GROUP:
        return far
    points = np.nan_to_num((X[far] - median) / spread)
    reach = KDTree(points).query(points, k=[_SMALLEST_GROUP])[0][:, 0]
    return far[reach > 0.25 * np.linalg.norm(points, axis=1)]


def n_standing_out(counts: Ints) -> int:
    """How many of some descending counts of repeats are far above the rest.

    Rounding also makes repeats, but their counts fall off smoothly.
    """
    if len(counts) < 10:
        return 0
    top = counts[: min(11, len(counts) // 2)]
    cliffs = np.flatnonzero((top[:-1] >= _FEWEST_COPIES) & (top[:-1] >= 5 * top[1:]))
    return int(cliffs[-1]) + 1 if len(cliffs) else 0


def heavy_ties(X: Floats) -> list[Ints]:
    """Each set of identical rows that is much larger than rounding explains."""
    keys = pd.util.hash_pandas_object(pd.DataFrame(X, copy=False), index=False).to_numpy()
    distinct, counts = np.unique(keys, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    return [np.flatnonzero(keys == key) for key in distinct[order[: n_standing_out(counts[order])]]]
