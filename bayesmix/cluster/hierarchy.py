"""Hierarchies as SciPy linkage matrices: building one from edges, its gaps, and cutting it."""

from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from bayesmix.cluster.base import Clusterer, cluster_count
from bayesmix.cluster.likelihood_merging import cut_at_counts
from bayesmix.core.arguments import is_auto
from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.exceptions import DataWarning, warn
from bayesmix.data.table import Table


def linkage_from_edges(edges: Ints, heights: Floats) -> Floats:
    """The hierarchy in which each edge of a spanning tree, in turn, joins the clusters at its two ends."""
    n_rows = len(edges) + 1
    parents, sizes, merges = list(range(2 * n_rows - 1)), [1] * n_rows, []

    def top(node: int) -> int:
        while parents[node] != node:
            parents[node] = parents[parents[node]]
            node = parents[node]
        return node

    for node, (first, second) in enumerate(edges.tolist(), start=n_rows):
        first, second = sorted((top(first), top(second)))
        parents[first] = parents[second] = node
        sizes.append(sizes[first] + sizes[second])
        merges.append((first, second))
    return np.column_stack([np.reshape(merges, (-1, 2)), heights, sizes[n_rows:]]).astype(float)


def _levels(linkage: ArrayLike) -> Floats:
    """The heights, never falling: under the mean distance a merge can be lower than the one before."""
    return np.maximum.accumulate(np.asarray(linkage, dtype=float)[:, 2])


def gaps(linkage: ArrayLike) -> pd.Series:
    """For each number of clusters from 2, the range of heights over which a SciPy linkage matrix has that many.

    A gap far wider than the rest marks natural clusters. Gaps of like size mean that any cut is forced.
    """
    widths = np.diff(_levels(linkage))[::-1]
    return pd.Series(widths, pd.RangeIndex(2, len(widths) + 2, name="n_clusters"), name="gap")


def check_cut(n_clusters: object, threshold: float | None, n_rows: int) -> None:
    if n_clusters is not None and not is_auto(n_clusters):
        cluster_count(n_clusters, n_rows)
        if threshold is not None:
            raise ValueError("Give n_clusters or threshold, not both.")
    if threshold is not None and not (isinstance(threshold, Real) and threshold >= 0):
        raise ValueError(f"threshold={threshold!r} must be a height, 0 or more.")


def _cut(linkage: Floats, n_clusters: object, threshold: float | None) -> Ints:
    n_rows, widths = len(linkage) + 1, gaps(linkage)
    check_cut(n_clusters, threshold, n_rows)
    if threshold is not None:
        count = n_rows - int((_levels(linkage) <= threshold).sum())
    elif n_clusters is None or is_auto(n_clusters):
        count = int(widths.idxmax()) if widths.any() else 1
    else:
        count = cluster_count(n_clusters, n_rows)
        if widths.get(count) == 0:
            warn(
                f"The cut into {count} clusters falls between merges of equal height, so the hierarchy gives it no "
                "support over its neighbours. See gaps_ for the counts that it does support.",
                DataWarning,
            )
    return cut_at_counts(linkage, [count])[0]


class HierarchyClusterer(Clusterer):
    """A clusterer that builds a whole hierarchy, and cuts it.

    Attributes
    ----------
    linkage_ : (n − 1, 4)
        A SciPy linkage matrix.
    gaps_ : Series
        `gaps(linkage_)`, by the number of clusters.
    """

    n_clusters: int | str | None
    threshold: float | None

    def _adopt_hierarchy(self, table: Table, linkage: Floats) -> None:
        self._adopt(table, _cut(linkage, self.n_clusters, self.threshold))
        self.linkage_, self.gaps_ = linkage, gaps(linkage)

    def cut(self, n_clusters: int | str | None = None, *, threshold: float | None = None) -> Ints:
        """The labels of another cut: by count, above a height, or with neither at the widest gap."""
        check_is_fitted(self)
        return _cut(self.linkage_, n_clusters, threshold)
