"""Optimising a criterion by moving one row at a time (Hartigan 1975, Clustering Algorithms, chapter 4).

Most rows lie deep inside a cluster. Between sweeps of all the rows, the search therefore sweeps only those
that came closest to moving, many times over. It ends only on a full sweep with no move.
"""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from joblib import delayed

from bayesmix.cluster.base import CentreClusterer, cluster_count
from bayesmix.cluster.criteria import (
    CRITERIA,
    SINGULAR_BELOW,
    Criterion,
    SingularScatter,
    scatter_root,
    singular,
)
from bayesmix.cluster.rows import AffineMap, Names, normalizing
from bayesmix.cluster.seeding import ROUGH_TOL, assign, batch_k_means, cluster_means, seed_centres
from bayesmix.core.arguments import is_auto, whole_number
from bayesmix.core.arrays import Floats, Ints, evenly_spaced
from bayesmix.core.exceptions import ConvergenceWarning, warn
from bayesmix.core.runtime import Seed, in_parallel, progress_bar, resolve_seed, single_threaded_blas
from bayesmix.data.labels import encode_partition, warn_if_rows_reordered
from bayesmix.data.table import Table

# What the search lowers. The last two are for points whose total scatter is the identity.
SQUARED_ERROR, LOG_DETERMINANT, INVERSE_TRACE = "tr W", "log |W|", "-tr inv(W)"
# For each criterion, what the search lowers and whether it first makes S_T the identity.
_SEARCHES = {
    "squared_error": (SQUARED_ERROR, False),
    "trace": (SQUARED_ERROR, False),
    "within_total": (SQUARED_ERROR, True),
    "determinant": (LOG_DETERMINANT, True),
    "determinant_ratio": (LOG_DETERMINANT, True),
    "between_within": (INVERSE_TRACE, True),
}
_WORK_BETWEEN_INTERRUPTS = 10**8  # operations in compiled code, about a tenth of a second
_FEW_ROWS = 2_000  # up to here a full sweep is as cheap as finding the border
# Together the sweeps of the border cost about as much as one and a half full sweeps.
_BORDER_SHARE, _BORDER_SWEEPS = 16, 24


class Descent(NamedTuple):
    labels: Ints
    history: list[float]  # the objective at the start and after each round, as the moves updated it
    converged: bool


class Partition:
    """The sizes, centres and objective of a partition, which a sweep keeps up to date."""

    def __init__(self, points: Floats, labels: Ints, objective: str) -> None:
        self.objective = objective
        self.sizes, self.centres = np.bincount(labels).astype(float), cluster_means(points, labels)
        offsets = points - self.centres.take(labels, axis=0)
        if objective == SQUARED_ERROR:
            self.value = float(np.vdot(offsets, offsets))
            return
        _, spreads, axes = np.linalg.svd(np.linalg.qr(offsets, mode="r"))
        if len(spreads) < points.shape[1] or spreads[-1] <= SINGULAR_BELOW:
            raise SingularScatter("The search met a partition whose S_W is singular.", labels)
        self.whitening = axes.T / spreads
        self.inverse = self.whitening @ self.whitening.T
        self.value = float(
            2 * np.log(spreads).sum() if objective == LOG_DETERMINANT else -self.inverse.trace()
        )

    def sweep(self, points: Floats, labels: Ints) -> tuple[int, Floats]:
        """Offer a move to each of some rows, in place: (how many moved, each one's best change)."""
        from bayesmix.cluster import kernels

        margins, n_moves = np.zeros(len(points)), 0
        width = 1 if self.objective == SQUARED_ERROR else points.shape[1]
        step = 1 + _WORK_BETWEEN_INTERRUPTS // (self.centres.size * width)
        for start in range(0, len(points), step):
            block = slice(start, start + step)
            state = points[block], labels[block], margins[block], self.sizes, self.centres
            if self.objective == SQUARED_ERROR:
                moved, change = kernels.sweep_squared_error(*state)
            else:
                moved, change = kernels.sweep_scatter(*state, self.inverse, self.objective == INVERSE_TRACE)
            n_moves, self.value = n_moves + moved, self.value + change
            if np.isnan(change):
                break
        return n_moves, margins


def _sweep_border(partition: Partition, points: Floats, labels: Ints, margins: Floats) -> None:
    some = np.sort(margins[evenly_spaced(len(margins), _FEW_ROWS)])
    rows = np.flatnonzero(margins <= some[len(some) // _BORDER_SHARE])
    border, border_labels = points[rows], labels[rows]
    for _ in range(_BORDER_SWEEPS):
        if np.isnan(partition.value) or not partition.sweep(border, border_labels)[0]:
            break
    labels[rows] = border_labels


def _after_batch(partition: Partition, points: Floats, labels: Ints) -> tuple[Partition, Ints]:
    """Batch k-means in the metric of the criterion, kept only if it helps."""
    white = points if partition.objective == SQUARED_ERROR else points @ partition.whitening
    proposal = batch_k_means(white, labels, ROUGH_TOL)
    proposed = Partition(points, proposal, partition.objective)
    better = proposed.value < partition.value - 1e-12 * abs(partition.value)
    return (proposed, proposal) if better else (partition, labels)


def descend(points: Floats, start: Ints, objective: str, hybrid: bool, max_iter: int) -> Descent:
    """Move single rows until none gains. With `hybrid`, batch k-means runs before each sweep."""
    from bayesmix.core.compiled import announce_compile

    labels: Ints = start.astype(np.intp)
    with announce_compile("the single-row optimiser"):
        partition = Partition(points, labels, objective)
        history = [partition.value]
        for _ in range(max_iter):
            if hybrid:
                partition, labels = _after_batch(partition, points, labels)
            n_moves, margins = partition.sweep(points, labels)
            if not n_moves:
                return Descent(labels, [*history, partition.value], True)
            if len(points) > _FEW_ROWS:
                _sweep_border(partition, points, labels, margins)
            updated = partition.value
            partition = Partition(points, labels, objective)  # afresh, so that rounding does not build up
            history.append(partition.value if np.isnan(updated) else updated)
    return Descent(labels, history, False)


def draw_start(points: Floats, n_clusters: int, seed: int, number: int) -> Ints:
    """k-means++ (Arthur & Vassilvitskii 2007), but every third start is a random partition, for variety."""
    rng = np.random.default_rng([seed, number])
    if number % 3 == 2:
        labels = rng.choice(n_clusters, len(points), p=rng.dirichlet(np.ones(n_clusters)))
        labels[rng.choice(len(points), n_clusters, replace=False)] = np.arange(n_clusters)
        return labels
    trials = 1 if number % 3 else 2 + int(np.log(n_clusters))  # as in the paper
    return assign(points, seed_centres(points, n_clusters, rng, trials=trials))[0]


@dataclass(eq=False, repr=False)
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

    n_clusters: int = 2
    _: KW_ONLY
    criterion: str | Criterion = "squared_error"
    algorithm: str = "single"
    n_init: int | str = "auto"
    max_iter: int = 1000
    normalize: str | None = None
    columns: Names = None
    random_state: Seed = None
    n_jobs: int | None = None
    progress: bool | None = None

    def fit(self, X: Any, y: Any = None, *, start: Any = None) -> Self:
        """Cluster the rows. `start` is a partition or a fitted clusterer, and then the only start."""
        warn_if_rows_reordered(X, start=start)
        name = self.criterion.name if isinstance(self.criterion, Criterion) else self.criterion
        if not isinstance(name, str) or name not in _SEARCHES:
            raise ValueError(f"criterion={name!r} must be one of {', '.join(_SEARCHES)}.")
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
        except SingularScatter as error:
            raise singular(scored, error.args[1], "S_W") from None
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

    def _best_descent(self, points: Floats, n_clusters: int, objective: str, start: Ints | None) -> Descent:
        if self.algorithm not in ("single", "hybrid"):
            raise ValueError(f"algorithm={self.algorithm!r} must be 'single' or 'hybrid'.")
        options = objective, self.algorithm == "hybrid", whole_number(self.max_iter, "max_iter")
        if start is not None:
            return descend(points, start, *options)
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
) -> Descent:
    with single_threaded_blas():
        return descend(points, draw_start(points, n_clusters, seed, number), *options)


def _checked_start(start: Any, n_rows: int, n_clusters: int) -> Ints:
    labels = encode_partition(start, n_rows)
    if labels.max() + 1 != n_clusters:
        raise ValueError(
            f"start has {labels.max() + 1} clusters, but n_clusters={n_clusters}. Make them agree."
        )
    return labels


def _projected(table: Table, projection: AffineMap, method: str) -> Table:
    values = projection.apply(table.values)
    names = (
        tuple(f"PC{number + 1}" for number in range(values.shape[1])) if method == "pca" else table.columns
    )
    return replace(table, values=values, columns=names)


def _working_units(table: Table, whitened: bool) -> AffineMap:
    values = table.values
    if whitened:
        return AffineMap(values.mean(axis=0), np.linalg.inv(scatter_root(table)))
    return AffineMap(np.median(values[evenly_spaced(len(values), 1001)], axis=0), np.ones(values.shape[1]))


def _as_criterion(objective: Floats, name: str, to_points: AffineMap) -> Floats:
    """The values of the criterion that those of the search's objective stand for."""
    if name == "determinant":
        return np.exp(objective - 2 * np.linalg.slogdet(to_points.axes)[1])
    if name == "determinant_ratio":
        return np.exp(objective)
    return -objective - len(to_points.axes) if name == "between_within" else objective
