"""Hierarchies built by merging."""

from typing import Any, Self

import numpy as np
from joblib import Parallel, delayed
from scipy.cluster import hierarchy

from bayesmix.cluster.hierarchy import HierarchyClusterer, check_cut
from bayesmix.cluster.likelihood_merging import likelihood_linkage
from bayesmix.cluster.limits import check_pairwise_size
from bayesmix.cluster.measures import Measure, Metric
from bayesmix.cluster.rows import Names, normalizing
from bayesmix.core.arrays import Floats
from bayesmix.core.covariance_types import parse_type
from bayesmix.core.limits import check_stored

_SCIPY_NAMES = {"nearest": "single", "farthest": "complete", "mean": "centroid"}
_OF_ANY_MEASURE = ("single", "complete", "average")
_OF_COORDINATES = ("centroid", "ward", "likelihood")
# SciPy's merging is deaf to Ctrl-C. Where it takes over a second it runs in a worker, which can be stopped.
_IN_PROCESS_ROWS = 5_000


def _scipy_linkage(measure: Measure, method: str) -> Floats:
    return hierarchy.linkage(measure.condensed(), method) if len(measure.points) > 1 else np.empty((0, 4))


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

    def __init__(
        self,
        n_clusters: int | str | None = "auto",
        *,
        linkage: str = "ward",
        threshold: float | None = None,
        metric: Metric = "euclidean",
        p: float | None = None,
        normalize: str | None = None,
        covariance_type: str = "VVV",
        columns: Names = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.linkage = linkage
        self.threshold = threshold
        self.metric = metric
        self.p = p
        self.normalize = normalize
        self.covariance_type = covariance_type
        self.columns = columns

    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the hierarchy and cut it."""
        method = _SCIPY_NAMES.get(self.linkage, self.linkage)
        if method not in _OF_ANY_MEASURE + _OF_COORDINATES:
            raise ValueError(
                f"linkage={self.linkage!r} must be nearest, farthest, average, mean, ward or likelihood."
            )
        table = self._read(X, y)
        check_cut(self.n_clusters, self.threshold, len(table.values))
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
