"""Hierarchies as SciPy linkage matrices: building one by merging or from a spanning tree, its gaps, and cutting it."""

from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from numpy.typing import ArrayLike
from scipy.cluster import hierarchy
from sklearn.utils.validation import check_is_fitted

from bayesmix.cluster.base import Clusterer, cluster_count
from bayesmix.cluster.likelihood_merging import likelihood_linkage
from bayesmix.cluster.measures import Measure, Metric, check_pairwise_size
from bayesmix.cluster.rows import Names, normalizing
from bayesmix.core.arguments import is_auto
from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.covariance_types import parse_type
from bayesmix.core.exceptions import DataWarning, warn
from bayesmix.core.limits import check_stored
from bayesmix.core.runtime import progress_bar
from bayesmix.data.table import Table

_SCIPY_NAMES = {"nearest": "single", "farthest": "complete", "mean": "centroid"}
_OF_ANY_MEASURE = ("single", "complete", "average")
_OF_COORDINATES = ("centroid", "ward", "likelihood")
# SciPy's merging is deaf to Ctrl-C. Where it takes over a second it runs in a worker, which can be stopped.
_IN_PROCESS_ROWS = 5_000


def linkage_from_edges(edges: Ints, heights: Floats) -> Floats:
    """The hierarchy in which each edge of a spanning tree, in turn, joins the clusters at its two ends."""
    nodes = list(range(len(edges) + 1))  # the latest of each cluster, under the row that stands for it
    clusters, linkage = hierarchy.DisjointSet(nodes), np.empty((len(edges), 4))
    for step, (first, second) in enumerate(edges.tolist()):
        pair = sorted((nodes[clusters[first]], nodes[clusters[second]]))
        clusters.merge(first, second)
        linkage[step] = *pair, heights[step], clusters.subset_size(first)
        nodes[clusters[first]] = len(nodes) + step
    return linkage


def _levels(linkage: ArrayLike) -> Floats:
    """The heights, never falling: under the mean distance a merge can be lower than the one before."""
    return np.maximum.accumulate(np.asarray(linkage, dtype=float)[:, 2])


def gaps(linkage: ArrayLike) -> pd.Series:
    """For each number of clusters from 2, the range of heights over which a SciPy linkage matrix has that many.

    A gap far wider than the rest marks natural clusters. Gaps of like size mean that any cut is forced.
    """
    widths = np.diff(_levels(linkage))[::-1]
    return pd.Series(widths, pd.RangeIndex(2, len(widths) + 2, name="n_clusters"), name="gap")


def _check_cut(n_clusters: object, threshold: float | None, n_rows: int) -> None:
    if n_clusters is not None and not is_auto(n_clusters):
        cluster_count(n_clusters, n_rows)
        if threshold is not None:
            raise ValueError("Give n_clusters or threshold, not both.")
    if threshold is not None and not (isinstance(threshold, Real) and threshold >= 0):
        raise ValueError(f"threshold={threshold!r} must be a height, 0 or more.")


def _cut(linkage: Floats, n_clusters: object, threshold: float | None) -> Ints:
    n_rows, widths = len(linkage) + 1, gaps(linkage)
    _check_cut(n_clusters, threshold, n_rows)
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
    # By the order of the merges, since their heights may tie or fall.
    by_order = np.column_stack([linkage[:, :2], np.arange(1, n_rows), linkage[:, 3]])
    return pd.factorize(
        hierarchy.fcluster(by_order, n_rows - count, "distance") if n_rows > 1 else np.zeros(1)
    )[0]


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


def _scipy_linkage(measure: Measure, method: str) -> Floats:
    return hierarchy.linkage(measure.condensed(), method) if len(measure.points) > 1 else np.empty((0, 4))


@dataclass(eq=False, repr=False)
class Agglomerative(HierarchyClusterer):
    """Start from single rows, and merge the two closest clusters until one is left.

    Duda, Hart & Stork 2001, section 10.9; Ward 1963; Banfield & Raftery 1993.

    Parameters
    ----------
    n_clusters : int or "auto"
        Where to cut. "auto" cuts at `threshold`, or without one at the widest gap.
    linkage : str
        The distance between clusters: of their "nearest" ("single") or "farthest" ("complete") rows, the
        "average" over their pairs, or that of their means ("mean", "centroid"). Or the merge that costs least:
        in squared error ("ward"), or in Gaussian classification "likelihood".
    threshold : float, optional
        Make every merge up to this height.
    metric, p, normalize
        As in `dissimilarities`. "mean", "ward" and "likelihood" need Euclidean rows.
    covariance_type : {"VVV", "VII"}
        The shape of a cluster under "likelihood". Under "VVV" the columns' units do not matter.
    columns : names, optional
        Use these, even if they look like IDs or years.

    Attributes
    ----------
    labels_, n_clusters_, linkage_, gaps_
    """

    n_clusters: int | str | None = "auto"
    _: KW_ONLY
    linkage: str = "ward"
    threshold: float | None = None
    metric: Metric = "euclidean"
    p: float | None = None
    normalize: str | None = None
    covariance_type: str = "VVV"
    columns: Names = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the hierarchy and cut it."""
        method = _SCIPY_NAMES.get(self.linkage, self.linkage)
        if method not in _OF_ANY_MEASURE + _OF_COORDINATES:
            raise ValueError(
                f"linkage={self.linkage!r} must be nearest, farthest, average, mean, ward or likelihood."
            )
        table = self._read(X, y)
        _check_cut(self.n_clusters, self.threshold, len(table.values))
        alternative = "SpanningTree" if method == "single" else "IterativeOptimizer or LindeBuzoGray"
        check_pairwise_size(len(table.values), "Agglomerative clustering", alternative)
        self._adopt_hierarchy(table, self._merge(Measure(table, self.metric, self.p, self.normalize), method))
        return self

    def _merge(self, measure: Measure, method: str) -> Floats:
        if method in _OF_COORDINATES and measure.order != 2:
            raise ValueError(
                f"linkage={self.linkage!r} works with the means of clusters, and so needs metric='euclidean'. "
                "With another measure use linkage='average', 'nearest' or 'farthest'."
            )
        n_rows, n_features = measure.points.shape
        if method == "likelihood":
            code = parse_type(self.covariance_type, 2).code
            if code != "VVV":
                return likelihood_linkage(measure.points, code)
            check_stored(n_rows * n_features**2, "A scatter matrix a row", "Use covariance_type='VII'.")
            # Only the ridge depends on the columns' units, and it would drown those with small values.
            return likelihood_linkage(normalizing(measure.points, "standardize").apply(measure.points))
        if n_rows <= _IN_PROCESS_ROWS:
            return _scipy_linkage(measure, method)
        return Parallel(n_jobs=2)([delayed(_scipy_linkage)(measure, method)])[0]


def _prim(measure: Measure, progress: bool | None) -> tuple[Ints, Floats]:
    """The edges and their lengths. The tree grows from the last point, and those outside it are kept in front.

    Its memory is linear in the rows. SciPy's works on a matrix of all pairs, and takes a distance of zero for no edge.
    """
    points, n_edges = measure.points.copy(), len(measure.points) - 1
    rows, anchors, lengths = np.arange(len(points)), np.zeros(n_edges, np.intp), np.full(n_edges, np.inf)
    with progress_bar("Spanning tree", n_edges * (n_edges + 1) / 2, progress) as advance:
        for count in range(n_edges, 0, -1):
            distances = measure.between(points[count, None], points[:count])[0]
            closer = (distances < lengths[:count]).nonzero()[0]
            lengths[closer], anchors[closer] = distances[closer], rows[count]
            nearest, last = int(lengths[:count].argmin()), count - 1
            points[[nearest, last]] = points[[last, nearest]]
            for array in (rows, anchors, lengths):
                array[nearest], array[last] = array[last], array[nearest]
            advance(count)
    return np.column_stack([anchors, rows[:-1]]), lengths


@dataclass(eq=False, repr=False)
class SpanningTree(HierarchyClusterer):
    """Join the rows by the shortest tree, and cut its longest edges. The clusters are those of single linkage.

    Prim (1957), Shortest connection networks and some generalizations, Bell System Technical Journal 36.
    Gower & Ross (1969), Minimum spanning trees and single linkage cluster analysis, Applied Statistics 18.

    Parameters
    ----------
    n_clusters : int or "auto"
        One more than the number of edges to cut. "auto" cuts at `threshold`, or without one at the widest gap.
    threshold : float, optional
        Cut every edge longer than this.
    metric, p, normalize
        As in `dissimilarities`.
    columns : names, optional
        Use these, even if they look like IDs or years.
    progress : bool, optional

    Attributes
    ----------
    edges_ : (n − 1, 2)
        The positions of the two rows that each edge joins, shortest edge first. The last `n_clusters_` − 1 are cut.
    edge_lengths_ : (n − 1,)
    labels_, n_clusters_, linkage_, gaps_
    """

    n_clusters: int | str | None = "auto"
    _: KW_ONLY
    threshold: float | None = None
    metric: Metric = "euclidean"
    p: float | None = None
    normalize: str | None = None
    columns: Names = None
    progress: bool | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the tree and cut it."""
        table = self._read(X, y)
        _check_cut(self.n_clusters, self.threshold, len(table.values))
        edges, lengths = _prim(Measure(table, self.metric, self.p, self.normalize), self.progress)
        order = np.argsort(lengths, kind="stable")
        edges, lengths = np.sort(edges[order], axis=1), lengths[order]
        self._adopt_hierarchy(table, linkage_from_edges(edges, lengths))
        self.edges_, self.edge_lengths_ = edges, lengths
        return self
