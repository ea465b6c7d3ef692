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

from collections.abc import Iterator

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri
from scipy.spatial.distance import cdist

from bayesmix.core.arrays import Floats, Ints, diagonal, outer


class _Clusters:
    """The clusters so far, in units where ψ = 1. Each lives in the slot of one of its rows."""

    def __init__(self, X: Floats, spherical: bool) -> None:
        self.spherical, self.ridge = spherical, np.eye(X.shape[1])
        self.sizes, self.means = np.ones(len(X)), X.T.copy()
        self.scatters = np.zeros(len(X) if spherical else (len(X), *self.ridge.shape))  # of spheres, traces
        self.terms = np.zeros(len(X))  # of −2 log L; −inf in an empty slot, so that no merge chooses it

    def merge(self, kept: int, gone: int, cost: float) -> None:
        size, other = self.sizes[kept], self.sizes[gone]
        offset = self.means[:, gone] - self.means[:, kept]
        between = offset @ offset if self.spherical else offset[:, None] * offset
        self.scatters[kept] += self.scatters[gone] + between * (size * other / (size + other))
        self.means[:, kept] += offset * (other / (size + other))
        self.sizes[kept] += other
        self.terms[kept] += self.terms[gone] + cost
        self.terms[gone] = -np.inf

    def bounds(self, slot: int) -> Floats:
        """Lower bounds on the cost of merging with each cluster. For ellipsoids they leave out its own scatter."""
        offsets = self.means - self.means[:, slot, None]
        weights = self.sizes * self.sizes[slot] / (self.sizes + self.sizes[slot])
        if self.spherical:
            between = weights * np.einsum("jn,jn->n", offsets, offsets)
            log_volumes = len(offsets) * np.log(between + self.scatters + (self.scatters[slot] + 1))
        else:
            factor, _ = dpotrf(self.scatters[slot] + self.ridge, lower=True)
            whitened = dtrtri(factor, lower=True)[0] @ offsets
            between = weights * np.einsum("jn,jn->n", whitened, whitened)
            log_volumes = np.log(between + 1) + 2 * np.log(factor.diagonal()).sum()
        return self._rises(slot, slice(None), log_volumes)

    def costs(self, slot: int, others: Ints) -> Floats:
        """Of merging an ellipsoid with each of some others."""
        between = self.means[:, others] - self.means[:, slot, None]
        between *= np.sqrt(self.sizes[others] * self.sizes[slot] / (self.sizes[others] + self.sizes[slot]))
        pooled = outer(between.T) + self.scatters[others] + (self.scatters[slot] + self.ridge)
        return self._rises(slot, others, 2 * np.log(diagonal(np.linalg.cholesky(pooled))).sum(axis=1))

    def _rises(self, slot: int, others: Ints | slice, log_volumes: Floats) -> Floats:
        sizes = self.sizes[others] + self.sizes[slot]
        return sizes * (log_volumes - len(self.means) * np.log(sizes)) - self.terms[others] - self.terms[slot]


def _merges(X: Floats, spherical: bool) -> Iterator[tuple[int, int, float, float]]:
    """Each merge in turn: the slot that is kept, the one that is emptied, the cost and the new size."""
    # A pair's entry is in the row of the cluster that was formed later.
    clusters, costs = _Clusters(X, spherical), _first_costs(X, spherical)
    np.fill_diagonal(costs, np.inf)
    exact, least = np.ones(costs.shape, dtype=bool), costs.min(axis=1)  # which may lag below a row's minimum
    while least[kept := int(least.argmin())] < np.inf:
        row, gone = costs[kept], int(costs[kept].argmin())
        if (cost := row[gone]) > least[kept]:
            least[kept] = cost
        elif not exact[kept, gone]:  # make exact every bound that could be the row's least cost
            least_exact = np.where(exact[kept], row, np.inf).min()
            others = np.flatnonzero((row <= least_exact) & (row < np.inf) & ~exact[kept])
            row[others], exact[kept, others] = clusters.costs(kept, others), True
        else:
            clusters.merge(kept, gone, cost)
            row[:], exact[kept] = clusters.bounds(kept), (clusters.sizes == 1) | spherical
            costs[:, kept] = costs[:, gone] = least[gone] = np.inf
            least[kept] = row.min()
            yield kept, gone, cost, clusters.sizes[kept]


def _unit_ridge(X: Floats) -> Floats:
    """The rows centred, and scaled as a whole so that the mean variance of the columns is 1."""
    centred = X - X.mean(axis=0)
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


def likelihood_linkage(X: Floats, covariance_type: str = "VVV") -> Floats:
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
    nodes, linkage = list(range(n_rows)), np.empty((n_rows - 1, 4))
    for step, (kept, gone, *rest) in enumerate(_merges(values, covariance_type == "VII" or n_features == 1)):
        linkage[step] = *sorted((nodes[kept], nodes[gone])), *rest
        nodes[kept] = n_rows + step
    rises = linkage[:, 2] - _costs_of_equal_rows(linkage, n_features)
    linkage[:, 2] = np.maximum.accumulate(np.maximum(rises, 0))
    return linkage
