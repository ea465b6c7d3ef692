"""Clusters made by splitting.

Linde, Buzo & Gray (1980), An algorithm for vector quantizer design, IEEE Transactions on Communications 28.
"""

from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesmix.cluster.base import CentreClusterer, cluster_count
from bayesmix.cluster.hierarchy import gaps, linkage_from_edges
from bayesmix.cluster.rows import Names, normalizing
from bayesmix.cluster.seeding import ROUGH_TOL, batch_k_means, residuals
from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.runtime import progress_bar


def _halve(points: Floats) -> tuple[float, Ints]:
    """The best cut across a cluster's principal axis: (the fall in squared error, the rows on one side)."""
    if len(points) < 2:
        return -np.inf, np.arange(0)
    centred = points - points.mean(axis=0)
    order = np.argsort(centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1])
    sums, sizes = centred[order[:-1]].cumsum(axis=0), np.arange(1.0, len(points))
    gains = np.einsum("ij,ij->i", sums, sums) * len(points) / (sizes * sizes[::-1])
    return float(gains.max()), order[: gains.argmax() + 1]


def _best_split(points: Floats, labels: Ints) -> tuple[float, Ints]:
    """Of all the clusters' cuts, the one that gains most, and the rows that it splits off."""
    members = [np.flatnonzero(labels == cluster) for cluster in range(labels.max() + 1)]
    cuts = [_halve(points[rows]) for rows in members]
    best = int(np.argmax([gain for gain, _ in cuts]))
    return max(cuts[best][0], 0.0), members[best][cuts[best][1]]


def _split_hierarchy(points: Floats, labels: Ints, parents: list[int], next_gain: float) -> Floats:
    """The splits undone, last first, at Ward's heights. Below them a cluster's rows all join at one height."""
    members = [np.flatnonzero(labels == cluster) for cluster in range(len(parents) + 1)]
    sizes, sums = [len(rows) for rows in members], [points[rows].sum(axis=0) for rows in members]
    edges, gains = [], []
    for rows in members:
        # Joining each row to the one a power of two before it keeps the tree shallow, for dendrograms.
        later = np.arange(1, len(rows))
        later = later[np.argsort(later & -later, kind="stable")]
        edges.append(np.column_stack([rows[later & (later - 1)], rows[later]]))
    for child, parent in reversed(list(enumerate(parents, start=1))):
        offset = sums[child] / sizes[child] - sums[parent] / sizes[parent]
        gains.append(offset @ offset / (1 / sizes[child] + 1 / sizes[parent]))
        sizes[parent], sums[parent] = sizes[parent] + sizes[child], sums[parent] + sums[child]
        edges.append(np.array([[members[parent][0], members[child][0]]]))
    costs = np.concatenate([np.full(len(points) - len(members), next_gain), gains])
    return linkage_from_edges(np.concatenate(edges), np.sqrt(2 * np.maximum.accumulate(costs)))


@dataclass(eq=False, repr=False)
class LindeBuzoGray(CentreClusterer):
    """Start from one cluster; split one, refine all by batch k-means, and repeat. Nothing in it is random.

    The paper doubles the clusters at each step. Splitting only the one that gains most, across its principal
    axis, reaches any count and follows clusters of unequal size.

    Parameters
    ----------
    n_clusters : int
    tol : float
        The last refinement stops once the squared error falls by no more than this fraction.
    normalize : {None, "standardize", "pca"}
    columns : names, optional
        Use these, even if they look like IDs or years.
    progress : bool, optional

    Attributes
    ----------
    labels_, cluster_centers_
    squared_errors_ : Series
        At each number of clusters on the way, after any normalising.
    linkage_ : (n − 1, 4)
        A SciPy linkage matrix that rejoins the final clusters in the reverse order of their splits.
    gaps_ : Series
        Its gaps, for 2 to `n_clusters` clusters.
    """

    n_clusters: int = 2
    _: KW_ONLY
    tol: float = 1e-8
    normalize: str | None = None
    columns: Names = None
    progress: bool | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Split until there are `n_clusters`."""
        table = self._read(X, y)
        n_clusters = cluster_count(self.n_clusters, len(table.values))
        if not (isinstance(self.tol, Real) and self.tol >= 0):
            raise ValueError(f"tol={self.tol!r} must be a number, 0 or more.")
        projection = normalizing(table.values, self.normalize)
        points = projection.apply(table.values)
        points -= np.median(points, axis=0)
        labels, parents, errors = self._divide(points, n_clusters)
        linkage = _split_hierarchy(points, labels, parents, _best_split(points, labels)[0])
        self._adopt_centres(table, labels, projection)
        counts = pd.RangeIndex(1, n_clusters + 1, name="n_clusters")
        self.squared_errors_ = pd.Series(errors, counts, name="squared_error")
        self.linkage_, self.gaps_ = linkage, gaps(linkage).iloc[: n_clusters - 1]
        return self

    def _divide(self, points: Floats, n_clusters: int) -> tuple[Ints, list[int], list[float]]:
        """(the labels, the cluster that each new one came from, the squared error at each count)."""
        labels: Ints = np.zeros(len(points), dtype=np.intp)
        parents, errors = [], [float(np.sum(residuals(points, labels) ** 2))]
        with progress_bar("Splits", n_clusters - 1, self.progress) as advance:
            for new in range(1, n_clusters):
                rows = _best_split(points, labels)[1]
                parents.append(int(labels[rows[0]]))
                labels[rows] = new
                labels = batch_k_means(
                    points, labels, self.tol if new == n_clusters - 1 else max(self.tol, ROUGH_TOL)
                )
                errors.append(float(np.sum(residuals(points, labels) ** 2)))
                advance(1)
        return labels, parents, errors
