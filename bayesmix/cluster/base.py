"""What all the clusterers share."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted

from bayesmix.cluster.rows import AffineMap, Names, read_rows, require_complete
from bayesmix.cluster.seeding import cluster_means, nearest_centres
from bayesmix.core.arguments import whole_number
from bayesmix.core.arrays import Ints
from bayesmix.core.exceptions import DataWarning, warn
from bayesmix.data.schema import Schema
from bayesmix.data.table import Table


def cluster_count(n_clusters: object, n_rows: int) -> int:
    count = whole_number(n_clusters, "n_clusters")
    if count > n_rows:
        raise ValueError(f"n_clusters={count} is more than the rows of X (n_samples={n_rows}). Lower it.")
    return count


class Clusterer(ClusterMixin, BaseEstimator):
    """A partition of the rows of a table.

    Attributes
    ----------
    labels_ : (n,)
        From 0, in order of first appearance.
    n_clusters_ : int
    columns_ : list of str
        The columns used.
    left_out_ : dict
        Why each other column was not.
    """

    columns: Names

    def _read(self, X: Any, y: Any) -> Table:
        table = read_rows(X, self.columns, getattr(self, "metric", None))
        if y is not None and getattr(X, "ndim", None) == 1:
            raise ValueError(
                "X is 1-D and y was given, but a clusterer ignores y. To cluster both, pass "
                "np.column_stack([X, y]); to cluster X alone, leave y out."
            )
        return table

    def _adopt(self, table: Table, labels: Ints) -> None:
        """Record a partition. Call it once the fit has succeeded, so that a failed one changes nothing."""
        self._schema = Schema(table.input_columns, table.columns, table.named, table.left_out)
        self.n_features_in_ = len(table.input_columns)
        self.__dict__.pop("feature_names_in_", None)
        if table.named:
            self.feature_names_in_ = np.array(table.input_columns, dtype=object)
        self.columns_, self.left_out_ = list(table.columns), dict(table.left_out)
        self.labels_, self.n_clusters_ = pd.factorize(labels)[0], int(labels.max()) + 1

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        precomputed = getattr(self, "metric", "") == "precomputed"
        tags.input_tags.pairwise = tags.input_tags.positive_only = precomputed
        return tags


def clusterer_schema(fit: Clusterer) -> Schema:
    """How a fitted clusterer read its table, for the package's other layers."""
    return fit._schema


class CentreClusterer(Clusterer):
    """A clusterer whose clusters have centres, and which can therefore place new rows.

    Attributes
    ----------
    cluster_centers_ : (K, d)
        In the user's units.
    """

    def _adopt_centres(self, table: Table, labels: Ints, projection: AffineMap) -> None:
        """`projection` leads to the units in which a row belongs to the nearest centre."""
        values, n_clusters = table.values, labels.max() + 1
        if len(np.unique(values[: 10 * n_clusters], axis=0)) < n_clusters > len(np.unique(values, axis=0)):
            warn(
                f"X has fewer than {n_clusters} distinct rows, so equal rows are in different clusters. "
                "Lower n_clusters.",
                DataWarning,
            )
        self._adopt(table, labels)
        self.cluster_centers_, self._projection = cluster_means(values, self.labels_), projection

    def predict(self, X: Any) -> Ints:
        """The cluster with the nearest centre, in the distance that the fit used."""
        check_is_fitted(self)
        values = require_complete(self._schema.read(X, type(self).__name__)).values
        points, centres = map(self._projection.apply, (values, self.cluster_centers_))
        return nearest_centres(points, centres)[0]
