"""From a tree for each draw to one set of groups: which group each cluster and each row is in.

Draws number their groups in their own way. They are matched by how they classify rows simulated from the fit.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from scipy.cluster import hierarchy
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import squareform

from bayesmix.core.arrays import Bools, Floats, Ints, evenly_spaced
from bayesmix.core.cells import Observed
from bayesmix.core.mixture import Mixtures
from bayesmix.data.labels import UNLABELLED
from bayesmix.data.schema import Rows, Schema
from bayesmix.posterior.diagnostics import Diagnosis
from bayesmix.posterior.groups.merging import MOST_ROWS, PLAIN_GAP, Trees
from bayesmix.posterior.relabelling import classify
from bayesmix.posterior.result import NO_CLUSTER, Classifier

NO_GROUP = NO_CLUSTER
# So many simulated rows of a cluster, or draws, are enough to tell which group holds most of it.
_ENOUGH = 25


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

    @cached_property
    def examples(self) -> Rows:
        """The rows that the fit holds, or else rows simulated from it as they would be recorded."""
        rng, held = np.random.default_rng(0), self.kept or self.subsample
        return held or Rows(self.schema.recorded(self.estimate.sample(MOST_ROWS, rng), rng))


class Probes(NamedTuple):
    """P(cluster | simulated row) under each draw (S, K, n), and each draw's nearest to each of the fit's (S, T)."""

    shares: Floats
    counterparts: Ints


def probe(trees: Trees, estimate: Mixtures, n_classes: int) -> Probes:
    even = replace(estimate, weights=np.ones_like(estimate.weights), noise_box=None)
    rows = even.simulate(_ENOUGH * even.weights.size, np.random.default_rng(0))
    by_draw, by_estimate = (_shares(each, rows, n_classes) for each in (trees.mixtures, estimate))
    return Probes(by_draw, (_unit(by_draw) @ by_estimate[0].T).argmax(axis=1))


def _shares(mixtures: Mixtures, rows: Observed, n_classes: int) -> Floats:
    """With one more row for each class, which outweighs the rest, so that a class is matched with itself."""
    shares = classify(replace(mixtures, noise_box=None), rows)
    marks = np.tile(len(rows) * np.eye(shares.shape[1], n_classes), (len(shares), 1, 1))
    return np.concatenate([shares, marks], axis=2).astype(np.float32)


def _unit(shares: Floats) -> Floats:
    return shares / (np.linalg.norm(shares, axis=-1, keepdims=True) + np.float32(1e-30))


class Cut(NamedTuple):
    """The `mixtures` that could be cut, each component's group (S, K), and that of each of the fit's clusters (T,).

    A stray has `NO_GROUP`.
    """

    mixtures: Mixtures
    owners: Ints
    cluster_groups: Ints


def cut_trees(trees: Trees, probes: Probes, n_groups: int) -> Cut:
    """Cut the draws into `n_groups`, numbered in the order of their first clusters.

    A draw is left out if it has too few clusters, or if it splits one group of the typical draw and merges others.
    """
    draws = np.flatnonzero(trees.n_clusters >= n_groups)
    parts = trees.partitions[draws, n_groups - 1].astype(np.intp)
    members = (parts[:, None] == np.arange(n_groups)[:, None]) & (trees.mixtures.weights[draws, None] > 0)
    # A stray that the cut leaves alone is a group that the user asked for.
    peopled = (members & ~trees.strays[draws, None]).any(axis=2)
    strays = trees.strays[draws] & np.take_along_axis(peopled, parts, axis=1)
    numbers, typical = _matched(members.astype(np.float32) @ probes.shares[draws])
    owners = np.where(strays, n_groups, np.take_along_axis(numbers, parts, axis=1))[typical]
    draws = draws[typical]

    votes = np.eye(n_groups + 1)[np.take_along_axis(owners, probes.counterparts[draws], axis=1)].mean(axis=0)
    cluster_groups = votes.argmax(axis=1)
    # Each group has at least one cluster, if there are enough.
    clusters, groups = linear_sum_assignment(votes[:, :n_groups], maximize=True)
    cluster_groups[clusters] = groups
    order = [g for g in dict.fromkeys([*cluster_groups.tolist(), *range(n_groups)]) if g < n_groups]
    renumbered = np.append(np.argsort(order), NO_GROUP)
    return Cut(trees.mixtures.take(draws), renumbered[owners], renumbered[cluster_groups])


def _matched(shares: Floats) -> tuple[Ints, Bools]:
    """The group of the most typical draw that each draw's groups are like, and whether those are all different.

    `shares` (S, groups, n) are classification probabilities.
    """
    profiles = _unit(shares)
    candidates = evenly_spaced(len(shares), _ENOUGH)
    likeness = (profiles[candidates] @ profiles[at].T for at in candidates)
    chosen = candidates[np.argmax([each.max(axis=1).sum() + each.max(axis=2).sum() for each in likeness])]
    numbers = (profiles @ profiles[chosen].T).argmax(axis=2)
    numbers[chosen] = np.arange(shares.shape[1])
    return numbers, (np.sort(numbers) == numbers[chosen]).all(axis=1)


def median_tree(trees: Trees, probes: Probes) -> Floats:
    """A SciPy linkage of the fit's clusters, from the median over draws of the gap at which two of them join."""
    if probes.counterparts.shape[1] == 1:
        return np.empty((0, 4))
    places = np.take_along_axis(trees.partitions, probes.counterparts[:, None], axis=2)
    real = np.arange(places.shape[1]) < trees.n_clusters[:, None]
    n_shared = ((places[..., None] == places[..., None, :]) & real[..., None, None]).sum(axis=1)
    # A linkage must be finite, so classes join above all else.
    top = 2 * float(np.max(trees.gaps, initial=PLAIN_GAP, where=np.isfinite(trees.gaps)))
    # Joins with equal gaps keep their order.
    gaps = np.nan_to_num(trees.gaps, posinf=top) + 1e-6 / np.arange(1, places.shape[1])
    gaps = np.pad(gaps, [(0, 0), (0, 1)])
    joins = gaps[np.arange(len(gaps))[:, None, None], n_shared - 1]
    return hierarchy.linkage(squareform(np.median(joins, axis=0), checks=False), "average")


def group_classifier(cut: Cut, clusters: Clusters) -> tuple[Classifier | Mixtures, Ints]:
    """A classifier, and the group that each of its columns counts for. Noise is the last, and has `NO_GROUP`."""
    if not clusters.n_chains or np.array_equal(cut.cluster_groups, np.arange(cut.owners.max() + 1)):
        noise = [NO_GROUP] * (clusters.estimate.noise_box is not None)
        return clusters.classifier, np.array([*cut.cluster_groups, *noise])
    # Draws differ less the more rows they were fitted to, and labelling costs rows × draws.
    some = evenly_spaced(len(cut.owners), _ENOUGH * max(MOST_ROWS // max(len(clusters.labels), 1), 1))
    mixtures, owners = cut.mixtures.take(some), cut.owners[some]
    columns = np.unique(owners[mixtures.weights > 0])
    return Classifier(tuple(mixtures.pooled((owners == group) * 1.0) for group in columns)), columns


def assign(rows: Rows, schema: Schema, cut: Cut, classifier: Any, columns: Ints) -> tuple[Ints, Floats]:
    """Each row's group or `NO_GROUP`, and its probabilities (n, groups) given that it is in one."""
    log_joint, inside = classifier.log_joint(rows.observed(schema)), columns != NO_GROUP
    members, labelled = np.eye(columns.max() + 1), rows.known != UNLABELLED
    probabilities = special.softmax(log_joint[:, inside], axis=1) @ members[columns[inside]]
    probabilities[labelled] = members[cut.cluster_groups[rows.known[labelled]]]
    astray = (special.softmax(log_joint, axis=1)[:, ~inside].sum(axis=1) > 0.5) & ~labelled
    return np.where(
        astray | schema.outliers(rows.values), NO_GROUP, probabilities.argmax(axis=1)
    ), probabilities


def through_clusters(clusters: Clusters, cluster_groups: Ints, probabilities: Floats) -> tuple[Ints, Floats]:
    """Labels and uncertainty without the rows: each takes its cluster's group, and part of its uncertainty.

    That part is the same for all rows of a cluster. It is found from `examples`, and their `probabilities` of groups.
    """
    log_joint = clusters.classifier.log_joint(clusters.examples.observed(clusters.schema))
    by_cluster = special.softmax(log_joint[:, : clusters.count], axis=1)
    homes = by_cluster.argmax(axis=1)
    certainties = probabilities[np.arange(len(homes)), cluster_groups[homes]], by_cluster.max(axis=1)
    of_group, of_cluster = (np.bincount(homes, 1 - each, clusters.count) + 1e-9 for each in certainties)
    # Noise has the label −1, which takes the last entry.
    labels = np.append(cluster_groups, NO_GROUP)[clusters.labels]
    labels[clusters.outliers] = NO_GROUP
    return labels, clusters.uncertainty * np.append((of_group / of_cluster).clip(0, 1), 1.0)[clusters.labels]
