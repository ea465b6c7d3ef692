"""How unlike two rows are."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist, pdist, squareform

from bayesmix.cluster.rows import Names, normalizing, read_rows
from bayesmix.core.arrays import Floats
from bayesmix.data.table import Table

Metric = str | Callable[[Floats, Floats], float]

_ORDERS = {"euclidean": 2.0, "manhattan": 1.0, "cityblock": 1.0, "chebyshev": np.inf}
_NAMES = (*_ORDERS, "minkowski", "sqeuclidean", "cosine", "precomputed")
MAX_PAIRWISE_ROWS = 20_000  # 3.2 GB of distances


def check_pairwise_size(n_rows: int, method: str, alternative: str) -> None:
    """Refuse before allocating, since n² numbers exhaust a machine long before they finish."""
    if n_rows > MAX_PAIRWISE_ROWS:
        raise ValueError(
            f"{method} holds a number for every pair of rows, about {8e-9 * n_rows**2:,.1f} GB for "
            f"{n_rows:,} rows, and is limited to {MAX_PAIRWISE_ROWS:,} rows. Fit a sample of the rows, "
            f"or use {alternative}, whose memory grows only with the number of rows."
        )


def unit_rows(values: Floats, table: Table) -> Floats:
    peaks = np.abs(values).max(axis=1, keepdims=True)
    if not peaks.all():
        raise ValueError(
            f"Row {table.index[peaks.argmin()]} is a zero vector, which has no direction, so its cosine with "
            "another row is undefined. Drop the row, or use another metric."
        )
    scaled = values / peaks
    return scaled / np.linalg.norm(scaled, axis=1, keepdims=True)


def _order(metric: Metric, p: float | None) -> float | None:
    """The Minkowski order that a metric stands for, if any."""
    if not callable(metric) and metric not in _NAMES:
        raise ValueError(f"metric={metric!r} must be a function of two rows, or one of {', '.join(_NAMES)}.")
    if p is None:
        return 2.0 if metric == "minkowski" else _ORDERS.get(str(metric))
    if metric != "minkowski" or not isinstance(p, Real) or not p > 0:
        raise ValueError(f"p={p!r} must be a number above 0, and goes with metric='minkowski'.")
    return float(p)


def _check_dissimilarities(matrix: Floats) -> None:
    tolerance = 1e-6 * matrix.max()
    if matrix.min() < -tolerance or matrix.diagonal().max() > tolerance:
        raise ValueError(
            "Negative values in data, or a diagonal that is not zero: a precomputed matrix must hold "
            "dissimilarities. If it holds similarities, pass X.max() - X with a zero diagonal."
        )


def _minkowski(first: Floats, second: Floats, order: float) -> Floats:
    """Each pair's largest difference is taken out before the power, which in SciPy can overflow or vanish."""
    largest = cdist(first, second, "chebyshev")
    units = np.where(largest > 0, largest, 1.0)
    sums = sum((np.abs(a[:, None] - b) / units) ** order for a, b in zip(first.T, second.T, strict=True))
    return largest * sums ** (1 / order)


class Measure:
    """A dissimilarity on the rows of one table. `points` has an entry for each row, which `between` takes."""

    def __init__(
        self, table: Table, metric: Metric, p: float | None = None, normalize: str | None = None
    ) -> None:
        self.metric, self.order = metric, _order(metric, p)
        if metric == "precomputed":
            if normalize is not None:
                raise ValueError("A precomputed matrix has no columns to normalise. Leave out normalize.")
            _check_dissimilarities(table.values)
            self.matrix, self.points = table.values, np.arange(len(table.values), dtype=float)[:, None]
        else:
            values = normalizing(table.values, normalize).apply(table.values)
            # 1 − cos is half the squared distance between unit vectors, and in this form 0 for equal rows.
            self.points = unit_rows(values, table) * np.sqrt(0.5) if metric == "cosine" else values

    @property
    def is_squared_distance(self) -> bool:
        return self.metric in ("sqeuclidean", "cosine")

    def between(self, first: Floats, second: Floats) -> Floats:
        if self.metric == "precomputed":
            return np.maximum(self.matrix[first.astype(np.intp), second.T.astype(np.intp)], 0)
        if self.order is None or self.order in _ORDERS.values():
            return self._by_scipy(cdist, first, second)
        return _minkowski(first, second, self.order)

    def condensed(self) -> Floats:
        """Every pair once, in the order of SciPy's `pdist`."""
        points = self.points
        if self.metric != "precomputed" and self.order in (None, *_ORDERS.values()):
            return self._by_scipy(pdist, points)
        return np.concatenate([self.between(points[[at]], points[at + 1 :])[0] for at in range(len(points))])

    def _by_scipy(self, distances: Callable[..., Floats], *points: Floats) -> Floats:
        if self.is_squared_distance:
            return distances(*points, "sqeuclidean")
        options = {"metric": self.metric} if self.order is None else {"metric": "minkowski", "p": self.order}
        values = distances(*points, **options)
        if values.size and not 0 <= values.min() <= values.max() < np.inf:
            bad = values[~((values >= 0) & (values < np.inf))][0]
            raise ValueError(f"The metric gave {bad} for two rows. It must give a finite number, 0 or more.")
        return values


def dissimilarities(
    X: Any,
    metric: Metric = "euclidean",
    *,
    p: float | None = None,
    normalize: str | None = None,
    columns: Names = None,
) -> Floats:
    """The (n, n) matrix of dissimilarities between rows.

    Parameters
    ----------
    metric : str or function
        "euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski", "cosine" (one less the cosine),
        "precomputed", or a symmetric function of two rows.
    p : float, optional
        The order of "minkowski": any number above 0, or infinity.
    normalize : {None, "standardize", "pca"}
    """
    table = read_rows(X, columns, metric)
    check_pairwise_size(
        len(table.values), "A matrix of dissimilarities", "SpanningTree or IterativeOptimizer"
    )
    return squareform(Measure(table, metric, p, normalize).condensed())


def cosine_similarity(X: Any, *, normalize: str | None = None, columns: Names = None) -> Floats:
    """The (n, n) matrix of cosines of the angles between rows."""
    matrix = dissimilarities(X, "cosine", normalize=normalize, columns=columns)
    return np.subtract(1, matrix, out=matrix)
