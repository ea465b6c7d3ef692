"""Optimising a criterion by moving one row at a time."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from joblib import delayed

from bayesmix.cluster import descent
from bayesmix.cluster.base import CentreClusterer, cluster_count
from bayesmix.cluster.criteria import CRITERIA, Criterion
from bayesmix.cluster.rows import Names, Projection, normalizing
from bayesmix.cluster.scatter import scatter_root, singular
from bayesmix.core.arguments import is_auto, whole_number
from bayesmix.core.arrays import Floats, Ints, evenly_spaced
from bayesmix.core.exceptions import ConvergenceWarning, warn
from bayesmix.core.runtime import Seed, in_parallel, progress_bar, resolve_seed, single_threaded_blas
from bayesmix.data.labels import encode_partition, warn_if_rows_reordered
from bayesmix.data.table import Table

# For each criterion, what the search lowers and whether it first makes S_T the identity.
_SEARCHES = {
    "squared_error": (descent.SQUARED_ERROR, False),
    "trace": (descent.SQUARED_ERROR, False),
    "within_total": (descent.SQUARED_ERROR, True),
    "determinant": (descent.LOG_DETERMINANT, True),
    "determinant_ratio": (descent.LOG_DETERMINANT, True),
    "between_within": (descent.INVERSE_TRACE, True),
}


class IterativeOptimizer(CentreClusterer):
    """Move one row at a time to the cluster where it most improves a criterion, until no move does.

    Under the squared error each such partition is also a fixed point of k-means, but not the other way round
    (Duda, Hart & Stork 2001, section 10.8; Friedman & Rubin 1967).

    Parameters
    ----------
    n_clusters : int
    criterion : str or Criterion
        "squared_error" or "trace"; "determinant" or "determinant_ratio"; "between_within"; "within_total".
    algorithm : {"single", "hybrid"}
        The hybrid runs batch k-means before each sweep of single moves.
    n_init : int or "auto"
        How many starts to try. "auto" falls from 200 for the smallest tables to one above 15,000 rows.
    max_iter : int
        The most sweeps of all the rows, from each start.
    normalize : {None, "standardize", "pca"}
    columns : names, optional
        Use these, even if they look like IDs or years.
    random_state, n_jobs, progress
        For the starts.

    Attributes
    ----------
    labels_, cluster_centers_
    criterion_ : float
        The criterion of `labels_`, after any normalising.
    history_ : (n_iter_ + 1,)
        The criterion at the best start and after each sweep, as the moves updated it.
    n_iter_ : int
    converged_ : bool
    """

    def __init__(
        self,
        n_clusters: int = 2,
        *,
        criterion: str | Criterion = "squared_error",
        algorithm: str = "single",
        n_init: int | str = "auto",
        max_iter: int = 1000,
        normalize: str | None = None,
        columns: Names = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.criterion = criterion
        self.algorithm = algorithm
        self.n_init = n_init
        self.max_iter = max_iter
        self.normalize = normalize
        self.columns = columns
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def fit(self, X: Any, y: Any = None, *, start: Any = None) -> Self:
        """Cluster the rows. `start` is a partition or a fitted clusterer, and then the only start."""
        warn_if_rows_reordered(X, start=start)
        name = self._criterion_name()
        objective, whitened = _SEARCHES[name]
        table = self._read(X, y)
        n_clusters = cluster_count(self.n_clusters, len(table.values))
        start = None if start is None else _checked_start(start, len(table.values), n_clusters)
        projection = normalizing(table.values, self.normalize)
        scored = table if self.normalize is None else _projected(table, projection, self.normalize)
        to_points = _working_units(scored, whitened)
        points = np.ascontiguousarray(to_points.apply(scored.values))
        try:
            best = self._best_descent(points, n_clusters, objective, start)
        except descent.Collapsed as collapse:
            raise singular(scored, collapse.args[0], "S_W") from None
        value = CRITERIA[name]._of_table(scored, best.labels)
        if whitened:
            within = None if name == "within_total" else best.labels
            projection = projection.then(np.linalg.inv(scatter_root(scored, within)))
        if not best.converged:
            warn(f"Rows were still moving after {self.max_iter} sweeps. Raise max_iter.", ConvergenceWarning)
        self._adopt_centres(table, best.labels, projection)
        self.criterion_, self.history_ = value, _as_criterion(np.array(best.history), name, to_points)
        self.n_iter_, self.converged_ = len(best.history) - 1, best.converged
        return self

    def _criterion_name(self) -> str:
        name = self.criterion.name if isinstance(self.criterion, Criterion) else self.criterion
        if not isinstance(name, str) or name not in _SEARCHES:
            raise ValueError(f"criterion={name!r} must be one of {', '.join(_SEARCHES)}.")
        return name

    def _best_descent(
        self, points: Floats, n_clusters: int, objective: str, start: Ints | None
    ) -> descent.Descent:
        if self.algorithm not in ("single", "hybrid"):
            raise ValueError(f"algorithm={self.algorithm!r} must be 'single' or 'hybrid'.")
        options = objective, self.algorithm == "hybrid", whole_number(self.max_iter, "max_iter")
        if start is not None:
            return descent.descend(points, start, *options)
        affordable = 200 if len(points) <= 20 else min(50, max(1, 30_000 // len(points)))
        n_starts = affordable if is_auto(self.n_init) else whole_number(self.n_init, "n_init")
        seed = resolve_seed(self.random_state)
        calls = (delayed(_restart)(points, n_clusters, seed, number, options) for number in range(n_starts))
        runs = in_parallel(calls, self.n_jobs)
        with progress_bar("Starts", n_starts, self.progress) as advance:
            best = next(runs)
            for run in runs:
                advance(1)
                best = run if run.history[-1] < best.history[-1] else best
        return best


def _restart(
    points: Floats, n_clusters: int, seed: int, number: int, options: tuple[str, bool, int]
) -> descent.Descent:
    with single_threaded_blas():
        return descent.descend(points, descent.draw_start(points, n_clusters, seed, number), *options)


def _checked_start(start: Any, n_rows: int, n_clusters: int) -> Ints:
    labels = encode_partition(start, n_rows)
    if labels.max() + 1 != n_clusters:
        raise ValueError(
            f"start has {labels.max() + 1} clusters, but n_clusters={n_clusters}. Make them agree."
        )
    return labels


def _projected(table: Table, projection: Projection, method: str) -> Table:
    values = projection.apply(table.values)
    names = (
        tuple(f"PC{number + 1}" for number in range(values.shape[1])) if method == "pca" else table.columns
    )
    return replace(table, values=values, columns=names)


def _working_units(table: Table, whitened: bool) -> Projection:
    values = table.values
    if whitened:
        return Projection(values.mean(axis=0), np.linalg.inv(scatter_root(table)))
    return Projection(np.median(values[evenly_spaced(len(values), 1001)], axis=0), np.ones(values.shape[1]))


def _as_criterion(objective: Floats, name: str, to_points: Projection) -> Floats:
    """The values of the criterion that those of the search's objective stand for."""
    if name == "determinant":
        return np.exp(objective - 2 * np.linalg.slogdet(to_points.axes)[1])
    if name == "determinant_ratio":
        return np.exp(objective)
    return -objective - len(to_points.axes) if name == "between_within" else objective
