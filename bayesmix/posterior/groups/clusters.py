"""What an estimator hands over to be merged, and which group each row is then in."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import special

from bayesmix.core.arrays import Bools, Floats, Ints, evenly_spaced
from bayesmix.core.cells import Observed
from bayesmix.core.mixture import Mixtures
from bayesmix.core.scaling import robust_spread
from bayesmix.data.labels import UNLABELLED
from bayesmix.data.rows import FAR
from bayesmix.data.schema import Rows, Schema
from bayesmix.posterior.diagnostics import Diagnosis
from bayesmix.posterior.groups.alignment import NO_GROUP, Cut
from bayesmix.posterior.groups.merging import MOST_ROWS
from bayesmix.posterior.result import Classifier

# Draws differ less the more rows they were fitted to, and labelling costs rows × draws.
_ROWS_TIMES_DRAWS, _FEWEST_DRAWS = 200_000, 25


@dataclass(frozen=True, eq=False, kw_only=True)
class Clusters:
    """A fit's T clusters, and its n rows.

    Attributes
    ----------
    estimate : Mixtures
        The one mixture that sums up the fit, with any noise component.
    classifier : gives `log_joint` of each cluster
    classes : the class of each of the first clusters
    labels, uncertainty : (n,)
    kept, subsample : all n rows if the fit keeps them, or else perhaps some
    outliers : the positions of the rows that the fit set aside as gross outliers
    n_chains : int
        0 for a single estimate.
    diagnosis : of the chains, if the fit has any
    fit : the estimator, as it was then
    """

    schema: Schema
    estimate: Mixtures
    classifier: Classifier | Mixtures
    classes: np.ndarray
    labels: Ints
    uncertainty: Floats
    kept: Rows | None
    subsample: Rows | None = None
    outliers: Ints
    n_chains: int
    diagnosis: Diagnosis | None
    fit: Any = None

    @property
    def count(self) -> int:
        return self.estimate.weights.size

    @property
    def rows(self) -> Observed | None:
        return None if self.kept is None else self.kept.observed(self.schema)

    @cached_property
    def examples(self) -> Rows:
        """The rows that the fit holds, or else rows simulated from it as they would be recorded."""
        if held := self.kept or self.subsample:
            return held
        rng, schema = np.random.default_rng(0), self.schema
        values = schema.recorded(self.estimate.sample(MOST_ROWS, rng), rng)
        for name, recording in schema.recordings.items():
            at = schema.columns.index(name)
            values[:, at] = values[:, at].clip(recording.floor, recording.ceiling)
        return Rows(values)

    def are_outliers(self, values: Floats) -> Bools:
        """Which rows were set aside as gross outliers, or are as far out and beyond every fitted row."""
        fitted = self.examples.values[self.examples.fitted]
        centre, spread = robust_spread(fitted)
        reach = FAR * np.where(spread > 0, spread, np.inf)
        low, high = (
            np.fmin(np.fmin.reduce(fitted), centre - reach),
            np.fmax(np.fmax.reduce(fitted), centre + reach),
        )
        found = ((values < low) | (values > high)).any(axis=1)
        for row in () if self.kept is None else self.kept.values[self.outliers]:
            found |= np.isclose(values, row, rtol=1e-6, atol=0, equal_nan=True).all(axis=1)
        return np.asarray(found)


@dataclass(frozen=True)
class Membership:
    """A classifier, the group that each of its columns counts for, and the group of each of the fit's clusters.

    Noise, which is the last column, has `NO_GROUP`.
    """

    classifier: Classifier | Mixtures
    columns: Ints
    cluster_groups: Ints

    @classmethod
    def of(cls, cut: Cut, clusters: Clusters) -> Self:
        n_groups, noisy = cut.owners.max() + 1, clusters.estimate.noise_box is not None
        if not clusters.n_chains or np.array_equal(cut.cluster_groups, np.arange(n_groups)):
            columns = np.array([*cut.cluster_groups, *[NO_GROUP] * noisy])
            return cls(clusters.classifier, columns, cut.cluster_groups)
        most = max(_FEWEST_DRAWS, _ROWS_TIMES_DRAWS // max(len(clusters.labels), 1))
        some = evenly_spaced(len(cut.owners), most)
        mixtures, owners = cut.mixtures.take(some), cut.owners[some]
        columns = np.unique(owners[mixtures.weights > 0])
        parts = tuple(mixtures.pooled((owners == group) * 1.0) for group in columns)
        return cls(Classifier(parts), columns, cut.cluster_groups)

    def classify(self, rows: Rows, clusters: Clusters) -> tuple[Ints, Floats]:
        """Each row's group or `NO_GROUP`, and its probabilities (n, groups) given that it is in one."""
        probabilities, astray = self._probabilities(rows.observed(clusters.schema))
        labelled = rows.known != UNLABELLED
        probabilities[labelled] = np.eye(probabilities.shape[1])[self.cluster_groups[rows.known[labelled]]]
        astray = (astray & ~labelled) | clusters.are_outliers(rows.values)
        return np.where(astray, NO_GROUP, probabilities.argmax(axis=1)), probabilities

    def _probabilities(self, rows: Observed) -> tuple[Floats, Bools]:
        """With whether each row is more likely in no group."""
        log_joint, inside = self.classifier.log_joint(rows), self.columns != NO_GROUP
        members = self.columns[inside, None] == np.arange(self.columns.max() + 1)
        astray = special.softmax(log_joint, axis=1)[:, ~inside].sum(axis=1) > 0.5
        return special.softmax(log_joint[:, inside], axis=1) @ members, astray

    def through_clusters(self, clusters: Clusters) -> tuple[Ints, Floats]:
        """Labels and uncertainty without the rows: each takes its cluster's group, and part of its uncertainty.

        That part is the same for all rows of a cluster, and is found by simulation.
        """
        rows = replace(clusters.estimate, noise_box=None).sample(MOST_ROWS, np.random.default_rng(0))
        by_cluster = special.softmax(clusters.classifier.log_joint(rows)[:, : clusters.count], axis=1)
        homes = by_cluster.argmax(axis=1)
        by_group = self._probabilities(rows)[0][np.arange(len(rows)), self.cluster_groups[homes]]
        of_group, of_cluster = (
            np.bincount(homes, 1 - sure, clusters.count) for sure in (by_group, by_cluster.max(axis=1))
        )
        parts = np.clip((of_group + 1e-9) / (of_cluster + 1e-9), 0, 1)
        # Noise has the label −1, which takes the last entry.
        labels = np.append(self.cluster_groups, NO_GROUP)[clusters.labels]
        labels[clusters.outliers] = NO_GROUP
        return labels, clusters.uncertainty * np.append(parts, 1.0)[clusters.labels]
