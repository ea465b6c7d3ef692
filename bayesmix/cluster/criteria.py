"""Numbers that say how good a partition is. λ stands for the eigenvalues of S_W⁻¹S_B.

Friedman & Rubin (1967), On some invariant criteria for grouping data, JASA 62.
Duda, Hart & Stork (2001), Pattern Classification, section 10.7.
"""

from collections.abc import Callable, Mapping
from functools import update_wrapper
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from bayesmix.cluster.measures import Measure, Metric, unit_rows
from bayesmix.cluster.rows import Names, read_partition
from bayesmix.cluster.scatter import SingularScatter, cluster_means, residuals, scatter_root
from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.exceptions import DataWarning, warn
from bayesmix.data.table import Table

_BLOCK_NUMBERS = 2**21  # distances held at once: 16 MB


class Criterion:
    """A function of `(X, labels, *, columns=None)` that knows whether higher is better.

    `labels` is one label a row, or a fitted clusterer.
    """

    def __init__(self, of_table: Callable[..., float], higher_is_better: bool) -> None:
        update_wrapper(self, of_table)
        del vars(self)["__wrapped__"]  # its signature is not that of the call
        self._of_table, self.name, self.higher_is_better = of_table, of_table.__name__, higher_is_better

    @property
    def better(self) -> str:
        return "higher" if self.higher_is_better else "lower"

    def __call__(self, X: Any, labels: Any, *, columns: Names = None, **options: Any) -> float:
        table, codes = read_partition(X, labels, columns, options.get("metric", options.get("similarity")))
        return self._of_table(table, codes, **options)

    def __reduce__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<criterion {self.name}: {self.better} is better>"


def _lower_is_better(of_table: Callable[..., float]) -> Criterion:
    return Criterion(of_table, False)


def _higher_is_better(of_table: Callable[..., float]) -> Criterion:
    return Criterion(of_table, True)


def _squared_norm(matrix: Floats) -> float:
    return float(np.vdot(matrix, matrix))


def _log_determinant(root: Floats) -> float:
    return 2 * np.log(np.abs(root.diagonal())).sum()


def _pair_sum(points: np.ndarray, codes: Ints, between: Callable[[Any, Any], Floats]) -> float:
    """½ Σₖ nₖ s̄ₖ, where s̄ₖ is the mean over the nₖ² pairs of a cluster, in blocks of bounded memory."""
    total = 0.0
    for code in range(codes.max() + 1):
        members = points[codes == code]
        for block in np.array_split(members, min(len(members), 1 + len(members) ** 2 // _BLOCK_NUMBERS)):
            total += float(between(block, members).sum()) / (2 * len(members))
    return float(total)


@_lower_is_better
def squared_error(table: Table, codes: Ints) -> float:
    """The sum of squared distances from rows to the means of their clusters. Lower is better."""
    return _squared_norm(residuals(table.values, codes))


@_lower_is_better
def minimum_variance(
    table: Table, codes: Ints, metric: Metric = "sqeuclidean", p: float | None = None
) -> float:
    """½ Σₖ nₖ s̄ₖ, with s̄ₖ the mean dissimilarity of the pairs in a cluster. Lower is better.

    It takes the `metric` and `p` of `dissimilarities`. The default gives the squared error.
    """
    measure = Measure(table, metric, p)
    if measure.is_squared_distance:
        return _squared_norm(residuals(measure.points, codes))
    return _pair_sum(measure.points, codes, measure.between)


@_higher_is_better
def mean_similarity(table: Table, codes: Ints, similarity: Metric = "cosine") -> float:
    """The minimum-variance criterion over a similarity. Higher is better.

    `similarity` is "cosine", "precomputed" or a function of two rows.
    """
    if similarity == "cosine":
        means = cluster_means(unit_rows(table.values, table), codes)
        return float(np.bincount(codes) @ (means**2).sum(axis=1) / 2)
    if similarity == "precomputed":
        return _pair_sum(np.arange(len(codes)), codes, lambda a, b: table.values[np.ix_(a, b)])
    if not callable(similarity):
        raise ValueError(
            f"similarity={similarity!r} must be 'cosine', 'precomputed' or a function of two rows."
        )
    total = _pair_sum(table.values, codes, lambda a, b: cdist(a, b, similarity))
    if not np.isfinite(total):
        raise ValueError(f"The similarity gave {total} for a pair of rows. It must give a finite number.")
    return total


@_lower_is_better
def trace(table: Table, codes: Ints) -> float:
    """tr S_W, which equals the squared error. Lower is better."""
    return squared_error._of_table(table, codes)


@_lower_is_better
def determinant(table: Table, codes: Ints) -> float:
    """|S_W|. Lower is better. A linear map multiplies it by a constant, and so keeps the best partition."""
    return float(np.exp(_log_determinant(scatter_root(table, codes))))


@_higher_is_better
def between_within(table: Table, codes: Ints) -> float:
    """tr(S_W⁻¹S_B) = Σ λ. Higher is better. No invertible linear map changes it."""
    offsets = cluster_means(table.values - table.values.mean(axis=0), codes)
    return _squared_norm(
        np.linalg.solve(scatter_root(table, codes).T, offsets.T * np.sqrt(np.bincount(codes)))
    )


@_lower_is_better
def within_total(table: Table, codes: Ints) -> float:
    """tr(S_T⁻¹S_W) = Σ 1/(1 + λ). Lower is better. No invertible linear map changes it."""
    return _squared_norm(np.linalg.solve(scatter_root(table).T, residuals(table.values, codes).T))


@_lower_is_better
def determinant_ratio(table: Table, codes: Ints) -> float:
    """|S_W|/|S_T| = Π 1/(1 + λ). Lower is better. No invertible linear map changes it."""
    return float(np.exp(_log_determinant(scatter_root(table, codes)) - _log_determinant(scatter_root(table))))


_OF_SCATTER = (squared_error, trace, determinant, between_within, within_total, determinant_ratio)
CRITERIA: Mapping[str, Criterion] = MappingProxyType(
    {criterion.name: criterion for criterion in (*_OF_SCATTER, minimum_variance, mean_similarity)}
)


def criteria_table(X: Any, labels: Any, *, columns: Names = None) -> pd.DataFrame:
    """Each criterion of the scatter matrices: its `value`, and whether higher or lower is `better`.

    Those that a singular matrix leaves undefined are NaN, with a warning that names the cause.
    """
    table, codes = read_partition(X, labels, columns)
    rows, causes = {}, []
    for criterion in _OF_SCATTER:
        try:
            value = criterion._of_table(table, codes)
        except SingularScatter as error:
            value = np.nan
            causes.append(str(error))
        rows[criterion.name] = value, criterion.better
    if causes:
        warn(causes[0], DataWarning)
    return pd.DataFrame.from_dict(rows, orient="index", columns=["value", "better"]).rename_axis("criterion")
