"""Which rows count, and how often: weights, gross outliers and copies."""

from typing import Any

import numpy as np
import pandas as pd

from bayesmix.core.arrays import Bools, Floats, Ints
from bayesmix.core.limits import check_stored
from bayesmix.core.scaling import robust_spread
from bayesmix.data.reading import FEWEST_TIES, Tally

FAR = 20.0  # robust standard deviations
SMALLEST_GROUP = 5  # so many far rows are part of the population
_MOST_REPEATS = 1_000_000  # the rows that weights may add to a table
_FEW_REPEATS = 20_000  # an engine that takes weights is spared more than these
_FEWEST_DISTINCT = 20  # fewer distinct rows are a table of frequencies
_MOSTLY = 0.75  # of the distinct rows repeat: well above the 42% of a bootstrap sample


def read_weights(sample_weight: Any, index: pd.Index) -> Floats | None:
    """A checked copy, with one weight for each row."""
    if sample_weight is None:
        return None
    try:
        weights = np.array(sample_weight, dtype=float)
    except (TypeError, ValueError):
        raise ValueError("sample_weight must hold numbers: how many times each row counts.") from None
    weights = np.full(len(index), weights) if weights.ndim == 0 else weights
    if weights.shape != (len(index),):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but X has {len(index)} rows. Give one weight a row."
        )
    if len(bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        raise ValueError(
            f"sample_weight is {weights[bad[0]]} in row {index[bad[0]]}. It must be finite, and 0 or more."
        )
    if not weights.any():
        raise ValueError("sample_weight is zero for every row. Give some rows a weight.")
    return weights


def repeated(weights: Floats | None, shape: tuple[int, ...], takes_weights: bool) -> tuple[Ints, bool]:
    """Each row's position as often as it counts, and whether that says all that the weights do.

    If not, the rows are repeated in rough proportion, to be screened, and the engine must take the weights.
    """
    positions = np.arange(shape[0])
    if weights is None:
        return positions, True
    total, fractional = weights.sum(), abs(weights - weights.round()) > 1e-9 * weights
    if takes_weights and (fractional.any() or total > _FEW_REPEATS):
        n_rows = np.count_nonzero(weights)
        scale = n_rows / total if fractional.any() else min((n_rows + _FEW_REPEATS) / total, 1)
        return positions.repeat(np.maximum(np.round(weights * scale), weights > 0).astype(int)), False
    if fractional.any():
        raise ValueError(
            f"sample_weight is {weights[fractional][0]:g} in row {fractional.argmax()}. This method simulates each "
            "case, so it counts a row a whole number of times. EMMixture takes any weights, and bootstrap gives its "
            "standard errors."
        )
    advice = "EMMixture takes counts of any size. Or fit a sample of the cases: rng.binomial(counts, share)."
    if total > shape[0] + _MOST_REPEATS:
        raise ValueError(
            f"sample_weight sums to {total:,.0f}. This method holds each case in memory, and weights may add at most "
            f"{_MOST_REPEATS:,} rows. {advice}"
        )
    # A sampler holds about twenty arrays of this size.
    check_stored(20 * (total - shape[0]) * shape[1], "The rows that sample_weight adds", advice)
    return positions.repeat(weights.round().astype(int)), True


def find_fences(X: Floats) -> Floats:
    """The ends (2, d) past which a value is a gross outlier. A column with few values or no spread has none.

    They are `FAR` robust standard deviations from the median, or the square of the fifth farthest row's distance if
    that is more. So a far group, a wide group and a long tail all lie inside.
    """
    fences = np.full((2, X.shape[1]), [[-np.inf], [np.inf]])
    for at, column in enumerate(X.T):
        if len(values := column[~np.isnan(column)]) >= 2 * SMALLEST_GROUP:
            (median,), (spread,) = robust_spread(values[:, None])
            if spread:
                fifth = np.partition(abs(values - median), -SMALLEST_GROUP)[-SMALLEST_GROUP] / spread
                fences[:, at] = median + np.array([-1, 1]) * spread * max(FAR, min(fifth, 1e70) ** 2)
    return fences


def beyond(X: Floats, fences: Floats) -> Bools:
    return np.asarray(((fences[0] > X) | (fences[1] < X)).any(axis=1))


def widened(fences: Floats, X: Floats) -> Floats:
    """With room for these rows, and for others up to twice as far out."""
    ends = np.vstack([fences, X]).T
    with np.errstate(invalid="ignore"):
        reach = np.nanmax(abs(ends - fences.mean(axis=0)[:, None]), axis=1, initial=0)
        needed = fences.mean(axis=0) + np.outer([-2, 2], reach)
    return np.where(((fences[0] > X) | (fences[1] < X)).any(axis=0), needed, fences)


def row_keys(X: Any) -> np.ndarray:
    """A hash of each row."""
    return pd.util.hash_pandas_object(
        pd.DataFrame(np.nan_to_num(X, nan=np.inf, posinf=np.inf) + 0.0, copy=False), index=False
    ).to_numpy()


def independent_counts(distinct: Floats, counts: Ints) -> Ints:
    """How many of the copies of each distinct row are fresh evidence: fewer than all after a join, say.

    Independent rows on a grid repeat too, but then the points next to them are taken as well, and their counts
    have no common factor.
    """
    # Either most rows repeat, or many repeat often.
    if len(counts) < _FEWEST_DISTINCT or (
        (counts > 1).mean() < _MOSTLY and (counts >= FEWEST_TIES).sum() < _FEWEST_DISTINCT
    ):
        return counts
    ranks = np.column_stack([np.unique(column, return_inverse=True)[1] for column in distinct.T])
    taken = row_keys(ranks)
    for column, step in zip(distinct.T, np.eye(ranks.shape[1], dtype=ranks.dtype), strict=True):
        if Tally.of(column).is_regular:
            has_neighbour = np.isin(row_keys(ranks + step), taken) | np.isin(row_keys(ranks - step), taken)
            # By rows, since on a sparse grid it is the common patterns that have neighbours.
            if np.average(has_neighbour, weights=counts) > 0.5:
                return counts // np.gcd.reduce(counts)
    return np.ones_like(counts)
