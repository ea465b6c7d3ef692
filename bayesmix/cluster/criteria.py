"""The scatter matrices of a partition, and numbers that say how good it is. λ stands for the eigenvalues of S_W⁻¹S_B.

Friedman & Rubin (1967), On some invariant criteria for grouping data, JASA 62.
Duda, Hart & Stork (2001), Pattern Classification, section 10.7.
"""

from collections.abc import Callable, Mapping
from functools import partial, update_wrapper
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg
from scipy.spatial.distance import cdist

from bayesmix.cluster.measures import Measure, Metric, unit_rows
from bayesmix.cluster.rows import Names, read_partition, varies
from bayesmix.cluster.seeding import cluster_means, residuals
from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.exceptions import DataWarning, warn
from bayesmix.core.summary import count_of, listing
from bayesmix.data.columns import redundant_columns
from bayesmix.data.table import Table

# Of a spread within clusters, relative to the total spread. Its square is lost in rounding.
SINGULAR_BELOW = 1e-8


class SingularScatter(ValueError):
    """A criterion needs the inverse or the determinant of a singular matrix."""


class Scatter(NamedTuple):
    """S_W, S_B and S_T = S_W + S_B, each (d, d): sums of outer products, with no divisor."""

    within: Floats
    between: Floats
    total: Floats

    @property
    def eigenvalues(self) -> Floats:
        """Those of S_W⁻¹S_B, largest first. No invertible linear map of the rows changes them."""
        units = np.sqrt(np.outer(self.total.diagonal(), self.total.diagonal()))
        if not units.all() or np.linalg.eigvalsh(self.within / units)[0] < 10 * SINGULAR_BELOW**2:
            raise SingularScatter(
                "S_W is singular: there are too few rows, or some column or combination of columns is constant "
                "within every cluster."
            )
        return np.maximum(linalg.eigvalsh(self.between / units, self.within / units)[::-1], 0)


def scatter_matrices(X: Any, labels: Any, *, columns: Names = None) -> Scatter:
    """The scatter within clusters, between them and in all. `labels` may be a fitted clusterer."""
    table, codes = read_partition(X, labels, columns)
    centred = table.values - table.values.mean(axis=0)
    within, between = residuals(centred, codes), cluster_means(centred, codes)[codes]
    return Scatter(within.T @ within, between.T @ between, centred.T @ centred)


def scatter_root(table: Table, codes: Ints | None = None) -> Floats:
    """R with RᵀR = S_W, or S_T without `codes`. Factorising the rows keeps digits that their squares lose."""
    values = table.values
    name = "S_T" if codes is None else "S_W"
    codes = np.zeros(len(values), dtype=np.intp) if codes is None else codes
    if len(values) - codes.max() > values.shape[1] and varies(values).all():
        root = np.asarray(np.linalg.qr(residuals(values, codes), mode="r"))
        spreads = np.sqrt(len(values)) * values.std(axis=0)
        if np.linalg.svd(root / spreads, compute_uv=False)[-1] > SINGULAR_BELOW:
            return root
    raise singular(table, codes, name)


def singular(table: Table, codes: Ints, name: str) -> SingularScatter:
    """The error for a singular S_W or S_T, with its cause."""
    also = ", and so is S_W" if name == "S_T" else ""
    return SingularScatter(
        f"The scatter matrix {name} is singular{also}: {_cause(table, codes)}, or use the squared error."
    )


def _cause(table: Table, codes: Ints) -> str:
    values, names = table.values, list(table.columns)
    (n_rows, n_features), n_clusters = values.shape, int(codes.max()) + 1
    if n_rows < n_features + n_clusters:
        return (
            f"{count_of(n_features, 'column')} in {count_of(n_clusters, 'cluster')} need at least "
            f"{n_features + n_clusters} rows, and X has {count_of(n_rows, 'sample')}. Choose fewer columns"
        )
    if redundant := redundant_columns(values, names):
        return f"column {listing(f'{name!r} ({why})' for name, why in redundant.items())} adds nothing. Leave it out"
    flat = residuals(values, codes).std(axis=0) <= SINGULAR_BELOW * values.std(axis=0)
    if flat.any():
        return f"column {names[flat.argmax()]!r} is constant within every cluster. Leave it out"
    return "a combination of the columns is constant within every cluster. Choose fewer columns or clusters"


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


_lower_is_better = partial(Criterion, higher_is_better=False)
_higher_is_better = partial(Criterion, higher_is_better=True)


def _squared_norm(matrix: Floats) -> float:
    return float(np.vdot(matrix, matrix))


def _log_determinant(root: Floats) -> float:
    return 2 * np.log(np.abs(root.diagonal())).sum()


def _pair_sum(points: np.ndarray, codes: Ints, between: Callable[[Any, Any], Floats]) -> float:
    """½ Σₖ nₖ s̄ₖ, where s̄ₖ is the mean over the nₖ² pairs of a cluster. A row at a time, to bound the memory."""
    clusters = (points[codes == code] for code in range(codes.max() + 1))
    return float(sum(between(row[None], members).mean() for members in clusters for row in members) / 2)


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
