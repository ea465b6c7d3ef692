"""The minimum spanning tree, in memory linear in the number of rows.

SciPy's works on a matrix of all pairs, and takes a distance of zero for a missing edge.

Prim (1957), Shortest connection networks and some generalizations, Bell System Technical Journal 36.
Gower & Ross (1969), Minimum spanning trees and single linkage cluster analysis, Applied Statistics 18.
"""

from typing import Any, Self

import numpy as np

from bayesmix.cluster.hierarchy import HierarchyClusterer, check_cut, linkage_from_edges
from bayesmix.cluster.measures import Measure, Metric
from bayesmix.cluster.rows import Names
from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.runtime import progress_bar


def _prim(measure: Measure, progress: bool | None) -> tuple[Ints, Floats]:
    """The edges and their lengths. The tree grows from the last point, and those outside it are kept in front."""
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


class SpanningTree(HierarchyClusterer):
    """Join the rows by the shortest tree, and cut its longest edges. The clusters are those of single linkage.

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

    def __init__(
        self,
        n_clusters: int | str | None = "auto",
        *,
        threshold: float | None = None,
        metric: Metric = "euclidean",
        p: float | None = None,
        normalize: str | None = None,
        columns: Names = None,
        progress: bool | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.threshold = threshold
        self.metric = metric
        self.p = p
        self.normalize = normalize
        self.columns = columns
        self.progress = progress

    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the tree and cut it."""
        table = self._read(X, y)
        check_cut(self.n_clusters, self.threshold, len(table.values))
        edges, lengths = _prim(Measure(table, self.metric, self.p, self.normalize), self.progress)
        order = np.argsort(lengths, kind="stable")
        edges, lengths = np.sort(edges[order], axis=1), lengths[order]
        self._adopt_hierarchy(table, linkage_from_edges(edges, lengths))
        self.edges_, self.edge_lengths_ = edges, lengths
        return self
