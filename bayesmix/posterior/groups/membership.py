"""Which group a row is in."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from bayesmix.core.arrays import Floats, Ints, evenly_spaced
from bayesmix.core.cells import Observed
from bayesmix.core.mixture import Mixtures
from bayesmix.data.labels import UNLABELLED
from bayesmix.posterior.groups.alignment import NO_GROUP, Cut
from bayesmix.posterior.groups.clusters import Clusters
from bayesmix.posterior.result import Classifier

# Draws differ less the more rows they were fitted to, and labelling costs rows × draws.
_ROWS_TIMES_DRAWS, _FEWEST_DRAWS = 200_000, 25
_SIMULATED_ROWS = 2000


@dataclass(frozen=True)
class Membership:
    """A classifier, and the group that each of its columns counts for. Noise, which is last, has `NO_GROUP`."""

    classifier: Classifier | Mixtures
    columns: Ints

    @classmethod
    def of(cls, cut: Cut, clusters: Clusters) -> Self:
        n_groups, noisy = cut.owners.max() + 1, clusters.estimate.noise_box is not None
        if not clusters.n_chains or np.array_equal(cut.cluster_groups, np.arange(n_groups)):
            return cls(clusters.classifier, np.array([*cut.cluster_groups, *[NO_GROUP] * noisy]))
        some = evenly_spaced(
            len(cut.owners), max(_FEWEST_DRAWS, _ROWS_TIMES_DRAWS // max(len(clusters.labels), 1))
        )
        mixtures, owners = cut.mixtures.take(some), cut.owners[some]
        columns = np.unique(owners[mixtures.weights > 0])
        return cls(Classifier(tuple(mixtures.pooled((owners == g) * 1.0) for g in columns)), columns)

    def classify(self, rows: Observed) -> tuple[Ints, Floats]:
        """Each row's group or `NO_GROUP`, and its probabilities (n, groups) given that it is in one."""
        log_joint = self.classifier.log_joint(rows)
        inside = self.columns != NO_GROUP
        members = self.columns[inside, None] == np.arange(self.columns.max() + 1)
        probabilities = special.softmax(log_joint[:, inside], axis=1) @ members
        astray = special.softmax(log_joint, axis=1)[:, ~inside].sum(axis=1) > 0.5
        return np.where(astray, NO_GROUP, probabilities.argmax(axis=1)), probabilities

    def assign(self, clusters: Clusters, cluster_groups: Ints) -> tuple[Ints, Floats]:
        """The label and the uncertainty of each of the fit's rows."""
        if clusters.rows is None or clusters.known is None:
            labels, uncertainty = self._through_clusters(clusters, cluster_groups)
        else:
            labels, probabilities = self.classify(clusters.rows)
            labelled = clusters.known != UNLABELLED
            labels[labelled] = cluster_groups[clusters.known[labelled]]
            uncertainty = np.where(labelled, 0.0, 1 - probabilities.max(axis=1)).clip(0)
        labels[clusters.outliers] = NO_GROUP
        return labels, uncertainty

    def _through_clusters(self, clusters: Clusters, cluster_groups: Ints) -> tuple[Ints, Floats]:
        """Without the rows, each takes its cluster's group, and the part of its doubt that is about groups.

        That part is the same for all rows of a cluster, and is found by simulation.
        """
        rows = replace(clusters.estimate, noise_box=None).sample(_SIMULATED_ROWS, np.random.default_rng(0))
        by_cluster = special.softmax(clusters.classifier.log_joint(rows)[:, : clusters.count], axis=1)
        homes = by_cluster.argmax(axis=1)
        by_group = self.classify(rows)[1][np.arange(len(rows)), cluster_groups[homes]]
        of_group, of_cluster = (
            np.bincount(homes, 1 - sure, clusters.count) for sure in (by_group, by_cluster.max(axis=1))
        )
        parts = np.clip((of_group + 1e-9) / (of_cluster + 1e-9), 0, 1)
        # Noise has the label −1, which takes the last entry.
        labels = np.append(cluster_groups, NO_GROUP)[clusters.labels]
        return labels, clusters.uncertainty * np.append(parts, 1.0)[clusters.labels]
