"""Stepwise-optimal merging by the Gaussian classification likelihood, in plain NumPy.

Up to a constant, −2 log L of a partition is a sum over its clusters, of nₖ log |(Wₖ + ψI) / nₖ| if each
has its own covariance (VVV) and of nₖ d log((tr Wₖ + ψ) / nₖ) if each is a sphere of its own size (VII).
Wₖ is the cluster's scatter matrix. The ridge ψ, the mean variance of the columns, keeps the terms of tiny
clusters finite. Each step merges the pair that raises the sum least.

A determinant for every pair would be nearly the whole cost. A new cluster therefore gets a lower bound on
the cost of each merge from one matrix product, and a bound is made exact only once it is the least of all.

Banfield & Raftery (1993), Model-based Gaussian and non-Gaussian clustering, Biometrics 49.
Fraley (1998), Algorithms for model-based Gaussian hierarchical clustering, SIAM J. Sci. Comput. 20.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.lapack import dpotrf, dtrtri
from scipy.spatial.distance import cdist

from bayesmix.cluster.limits import check_pairwise_size
from bayesmix.core.arrays import Floats, Ints, diagonal, outer


class _Clusters:
    """The clusters so far, in units where ψ = 1. Each lives in the slot of one of its rows."""

    def __init__(self, X: Floats) -> None:
        self.n_features = X.shape[1]
        self.sizes = np.ones(len(X))
        self.means = X.T.copy()
        self.terms = np.zeros(len(X))  # of −2 log L; −inf in an empty slot, so that no merge chooses it

    def merge(self, kept: int, gone: int, cost: float) -> None:
        size, other = self.sizes[kept], self.sizes[gone]
        offset = self.means[:, gone] - self.means[:, kept]
        self._pool(kept, gone, offset * (size * other / (size + other)) ** 0.5)
        self.means[:, kept] += offset * (other / (size + other))
        self.sizes[kept] += other
        self.terms[kept] += self.terms[gone] + cost
        self.terms[gone] = -np.inf

    def bounds(self, slot: int) -> Floats:
        """Lower bounds on the cost of merging with each cluster, exact for those of one row."""
        sizes = self.sizes + self.sizes[slot]
        offsets = self.means - self.means[:, slot, None]
        log_volumes = self._log_volumes(slot, offsets, self.sizes * self.sizes[slot] / sizes)
        bounds = sizes * (log_volumes - self.n_features * np.log(sizes)) - self.terms - self.terms[slot]
        bounds[slot] = np.inf
        return bounds

    def _pool(self, kept: int, gone: int, between: Floats) -> None:
        raise NotImplementedError

    def _log_volumes(self, slot: int, offsets: Floats, weights: Floats) -> Floats:
        raise NotImplementedError


class _Spheres(_Clusters):
    """VII, for which the bounds are the costs."""

    def __init__(self, X: Floats) -> None:
        super().__init__(X)
        self.traces = np.zeros(len(X))

    def _pool(self, kept: int, gone: int, between: Floats) -> None:
        self.traces[kept] += self.traces[gone] + between @ between

    def _log_volumes(self, slot: int, offsets: Floats, weights: Floats) -> Floats:
        between = weights * np.einsum("jn,jn->n", offsets, offsets)
        return self.n_features * np.log(between + self.traces + (self.traces[slot] + 1))


class _Ellipsoids(_Clusters):
    """VVV, for which a bound leaves out the other cluster's own scatter."""

    def __init__(self, X: Floats) -> None:
        super().__init__(X)
        self.scatters = np.zeros((len(X), self.n_features, self.n_features))
        self.ridge = np.eye(self.n_features)

    def costs(self, slot: int, others: Ints) -> Floats:
        sizes = self.sizes[others] + self.sizes[slot]
        between = self.means[:, others] - self.means[:, slot, None]
        between *= np.sqrt(self.sizes[others] * self.sizes[slot] / sizes)
        pooled = outer(between.T) + self.scatters[others] + (self.scatters[slot] + self.ridge)
        log_volumes = 2 * np.log(diagonal(np.linalg.cholesky(pooled))).sum(axis=1)
        return sizes * (log_volumes - self.n_features * np.log(sizes)) - self.terms[others] - self.terms[slot]

    def _pool(self, kept: int, gone: int, between: Floats) -> None:
        self.scatters[kept] += self.scatters[gone] + between[:, None] * between

    def _log_volumes(self, slot: int, offsets: Floats, weights: Floats) -> Floats:
        factor, _ = dpotrf(self.scatters[slot] + self.ridge, lower=True)
        whitened = dtrtri(factor, lower=True)[0] @ offsets
        between = weights * np.einsum("jn,jn->n", whitened, whitened)
        return np.log(between + 1) + 2 * np.log(factor.diagonal()).sum()


class _Queue:
    """The cost of every merge. A pair's entry is in the row of the cluster that was formed later."""

    def __init__(self, clusters: _Clusters, costs: Floats) -> None:
        np.fill_diagonal(costs, np.inf)
        self.clusters, self.costs = clusters, costs
        self.exact = np.ones(costs.shape, dtype=bool)
        self.least = costs.min(axis=1)  # may lag below a row's true minimum, never above it

    def cheapest(self) -> tuple[int, int, float]:
        while True:  # each turn raises a row's `least` or makes a bound exact, and neither is undone
            slot = int(self.least.argmin())
            row = self.costs[slot]
            partner = int(row.argmin())
            if row[partner] > self.least[slot]:
                self.least[slot] = row[partner]
            elif self.exact[slot, partner]:
                return slot, partner, row[partner]
            else:
                self._tighten(slot)

    def replace(self, kept: int, gone: int) -> None:
        self.costs[:, kept] = self.costs[:, gone] = self.least[gone] = np.inf
        self.costs[kept] = bounds = self.clusters.bounds(kept)
        self.least[kept] = bounds[bounds.argmin()]
        if isinstance(self.clusters, _Ellipsoids):
            self.exact[kept] = self.clusters.sizes == 1

    def _tighten(self, slot: int) -> None:
        """Make exact every bound in a row that could be its least cost."""
        assert isinstance(self.clusters, _Ellipsoids)
        row, exact = self.costs[slot], self.exact[slot]
        others = np.flatnonzero((row <= np.where(exact, row, np.inf).min()) & (row < np.inf) & ~exact)
        row[others] = self.clusters.costs(slot, others)
        exact[others] = True


def _unit_ridge(X: ArrayLike) -> Floats:
    """The rows centred, and scaled as a whole so that the mean variance of the columns is 1."""
    values = np.asarray(X, dtype=float)
    if values.ndim != 2 or values.size == 0 or not np.isfinite(values).all():
        raise ValueError("X must be a table of finite numbers, with at least one row and one column.")
    centred = values - values.mean(axis=0)
    centred /= np.abs(centred).max() or 1.0
    return centred / (np.sqrt(np.mean(centred**2)) or 1.0)


def _first_costs(X: Floats, spherical: bool) -> Floats:
    """The cost of merging each pair of rows, computed in place."""
    costs = cdist(X, X, "sqeuclidean")
    costs *= 0.5
    costs += 1
    np.log(costs, out=costs)
    costs *= 2 * X.shape[1] if spherical else 2
    costs -= 2 * X.shape[1] * np.log(2)
    return costs


def _costs_of_equal_rows(linkage: Floats, n_features: int) -> Floats:
    """The least that each merge could cost. It is negative, since a larger cluster dilutes the ridge."""
    n_rows = len(linkage) + 1
    sizes = np.append(np.ones(n_rows), linkage[:, 3])
    terms = -n_features * sizes * np.log(sizes)
    return terms[n_rows:] - terms[linkage[:, :2].astype(np.intp)].sum(axis=1)


def likelihood_linkage(X: ArrayLike, covariance_type: str = "VVV") -> Floats:
    """Merge, at each step, the two clusters that leave the highest Gaussian classification likelihood.

    Parameters
    ----------
    X : array of shape (n_rows, n_features)
        The ridge is the same in every direction, so put the columns on comparable scales.
    covariance_type : {"VVV", "VII"}
        Whether a cluster is any ellipsoid, or a sphere of any size.

    Returns
    -------
    array of shape (n_rows - 1, 4)
        A SciPy linkage matrix, in the order of merging. A height is the largest rise in −2 log L of any
        merge so far, counted from that of merging as many equal rows, so heights never fall and may tie.
    """
    if covariance_type not in ("VVV", "VII"):
        raise ValueError(f"covariance_type={covariance_type!r} must be 'VVV' or 'VII'.")
    values = _unit_ridge(X)
    n_rows, n_features = values.shape
    check_pairwise_size(n_rows, "Merging by likelihood", "EMMixture or LindeBuzoGray")
    spherical = covariance_type == "VII" or n_features == 1
    clusters = _Spheres(values) if spherical else _Ellipsoids(values)
    queue = _Queue(clusters, _first_costs(values, spherical))
    nodes = list(range(n_rows))
    linkage = np.empty((n_rows - 1, 4))
    for step in range(n_rows - 1):
        kept, gone, cost = queue.cheapest()
        clusters.merge(kept, gone, cost)
        queue.replace(kept, gone)
        linkage[step] = *sorted((nodes[kept], nodes[gone])), cost, clusters.sizes[kept]
        nodes[kept] = n_rows + step
    rises = linkage[:, 2] - _costs_of_equal_rows(linkage, n_features)
    linkage[:, 2] = np.maximum.accumulate(np.maximum(rises, 0))
    return linkage


def cut_at_counts(linkage: Floats, counts: Iterable[int]) -> Ints:
    """The partitions that a hierarchy passes through, by the order of its merges and not their heights.

    Returns an array of shape (len(counts), n_rows). The row for a count K has exactly the labels 0 to K − 1,
    numbered in order of first appearance.
    """
    n_rows = len(linkage) + 1
    counts = list(counts)
    parents = np.arange(2 * n_rows - 1)
    parents[linkage[:, :2].astype(np.intp)] = np.arange(n_rows, 2 * n_rows - 1)[:, None]
    partitions = np.empty((len(counts), n_rows), dtype=np.intp)
    for labels, count in zip(partitions, counts, strict=True):
        if not 1 <= count <= n_rows:
            raise ValueError(f"Cannot cut {n_rows} rows into {count} clusters: ask for 1 to {n_rows}.")
        tops = np.where(parents < 2 * n_rows - count, parents, np.arange(len(parents)))
        for _ in range(n_rows.bit_length()):  # each pass doubles the distance climbed
            tops = tops[tops]
        _, first_rows, which = np.unique(tops[:n_rows], return_index=True, return_inverse=True)
        labels[:] = first_rows.argsort().argsort()[which]
    return partitions
