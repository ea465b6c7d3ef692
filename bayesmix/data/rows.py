"""Rows that would wreck a Gaussian fit: gross outliers, and copies of rows."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.scaling import robust_spread

FAR = 20.0
NEARBY = 0.25  # of a far row's distance from the table's middle
_SMALLEST_GROUP = 5
HANDFUL = 5  # more far rows than this are part of the population
_FEWEST_COPIES = 10
_FEWEST_DISTINCT = 20  # fewer distinct rows are a table of frequencies
_MOSTLY = 0.75  # of the distinct rows repeat: well above the 42% of a bootstrap sample


def gross_outliers(X: Floats) -> Ints:
    """Rows over `FAR` robust standard deviations out in some column, unless they are many or form a group."""
    measured = np.flatnonzero((~np.isnan(X)).sum(axis=0) >= 10)
    if not len(measured):
        return measured
    X = X if len(measured) == X.shape[1] else X[:, measured]
    return far_and_alone(X, *robust_spread(X))


def far_and_alone(X: Floats, median: Floats, spread: Floats) -> Ints:
    """`gross_outliers`, by a given centre and spread. A column whose spread is 0 is not judged."""
    spread = np.where(spread > 0, spread, np.inf)
    beyond = (median + FAR * spread < X) | (median - FAR * spread > X)
    far, columns = np.flatnonzero(beyond.any(axis=1)), beyond.any(axis=0)
    if not len(far):
        return far
    # A group may straddle the line, and the columns in which no row is far would only hide it in their noise.
    points = np.nan_to_num((X[:, columns] - median[columns]) / spread[columns])
    reach = np.linalg.norm(points, axis=1)
    distances, company = reach[far], KDTree(points[reach >= (1 - NEARBY) * FAR])
    alone = company.query(points[far], k=[_SMALLEST_GROUP])[0][:, 0] > NEARBY * distances
    if alone.sum() > HANDFUL:
        # So many make a wide group, and only a row far beyond that is a slip.
        alone &= distances > FAR * np.sort(distances[alone])[-HANDFUL - 1]
    return _past_the_tail(far[alone], X, median, spread)


def _past_the_tail(far: Ints, X: Floats, median: Floats, spread: Floats) -> Ints:
    """A row is only the end of a long tail if more than a handful of others are half as far out in its column."""
    kept = np.zeros(len(far), dtype=bool)
    for column in np.flatnonzero((abs(X[far] - median) > FAR * spread).any(axis=0)):
        reach = np.nan_to_num(abs(X[:, column] - median[column]) / spread[column])
        short = np.count_nonzero((reach > FAR / 2) & (reach <= FAR))
        tail = np.sort(reach)[::-1][HANDFUL + 1] if short and len(X) > HANDFUL + 1 else 0.0
        kept |= reach[far] > max(FAR, 2 * tail)
    return far[kept]


def n_standing_out(counts: Ints) -> int:
    """How many of some descending counts of repeats are far above the rest.

    Rounding also makes repeats, but their counts fall off smoothly.
    """
    if len(counts) < 10:
        return 0
    top = counts[: min(11, len(counts) // 2)]
    cliffs = np.flatnonzero((top[:-1] >= _FEWEST_COPIES) & (top[:-1] >= 5 * top[1:]))
    return int(cliffs[-1]) + 1 if len(cliffs) else 0


def _keys(X: np.ndarray) -> np.ndarray:
    return pd.util.hash_pandas_object(pd.DataFrame(X, copy=False), index=False).to_numpy()


def heavy_ties(X: Floats) -> list[Ints]:
    """Each set of identical rows that is much larger than rounding explains."""
    keys = _keys(X)
    distinct, counts = np.unique(keys, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    return [np.flatnonzero(keys == key) for key in distinct[order[: n_standing_out(counts[order])]]]


def surplus_copies(X: Floats) -> Ints:
    """The copies in a table whose rows were repeated, as by a join or by stacking a file on itself.

    Independent rows on a grid repeat too, but then the points next to them are taken as well, and their counts
    have no common factor.
    """
    keys = _keys(X)
    _, firsts, sets, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    if len(counts) < _FEWEST_DISTINCT or (counts > 1).mean() < _MOSTLY:
        return np.arange(0)
    kept = counts // np.gcd.reduce(counts) if _share_with_neighbour(X[firsts]) > 0.5 else np.ones_like(counts)
    return np.flatnonzero(pd.Series(sets).groupby(sets).cumcount().to_numpy() >= kept[sets])


def _share_with_neighbour(distinct: Floats) -> float:
    """How many rows differ from another by just one level, in the column where that is commonest."""
    ranks = np.column_stack([np.unique(column, return_inverse=True)[1] for column in distinct.T])
    taken = _keys(ranks)
    return max(
        float((np.isin(_keys(ranks + step), taken) | np.isin(_keys(ranks - step), taken)).mean())
        for step in np.eye(ranks.shape[1], dtype=ranks.dtype)
    )
