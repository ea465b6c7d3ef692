"""From one partition to a nearby one that no single move improves.

Most rows lie deep inside a cluster. Between sweeps of all the rows, the search therefore sweeps only those
that came closest to moving, many times over. It ends only on a full sweep with no move.

Duda, Hart & Stork (2001), Pattern Classification, section 10.8.
Hartigan (1975), Clustering Algorithms, chapter 4.
"""

from typing import NamedTuple

import numpy as np

from bayesmix.cluster.batch import assign, batch_k_means
from bayesmix.cluster.scatter import SINGULAR_BELOW
from bayesmix.cluster.seeding import seed_centres
from bayesmix.core.arrays import Floats, Ints, evenly_spaced

# What the search lowers. The last two are for points whose total scatter is the identity.
SQUARED_ERROR, LOG_DETERMINANT, INVERSE_TRACE = "tr W", "log |W|", "-tr inv(W)"

_WORK_BETWEEN_INTERRUPTS = 10**8  # operations in compiled code, about a tenth of a second
_FEW_ROWS = 2_000  # up to here a full sweep is as cheap as finding the border
# Together the sweeps of the border cost about as much as one and a half full sweeps.
_BORDER_SHARE, _BORDER_SWEEPS = 16, 24


class Collapsed(Exception):
    """The search met a partition, its only argument, whose S_W is singular."""


class Descent(NamedTuple):
    labels: Ints
    history: list[float]  # the objective at the start and after each round, as the moves updated it
    converged: bool


class Partition:
    """The sizes, centres and objective of a partition, which a sweep keeps up to date."""

    def __init__(self, points: Floats, labels: Ints, objective: str) -> None:
        from bayesmix.cluster import kernels

        self.objective = objective
        self.sizes = np.bincount(labels).astype(float)
        self.centres = np.zeros((len(self.sizes), points.shape[1]))
        self.value = kernels.fill_moments(points, labels, self.sizes, self.centres)
        if objective == SQUARED_ERROR:
            return
        offsets = points - self.centres.take(labels, axis=0)
        _, spreads, axes = np.linalg.svd(np.linalg.qr(offsets, mode="r"))
        if len(spreads) < points.shape[1] or spreads[-1] <= SINGULAR_BELOW:
            raise Collapsed(labels)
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
    proposal = batch_k_means(white, labels, 1e-4)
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
