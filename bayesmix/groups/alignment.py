"""From a tree for each draw to one set of groups, and to one tree over the fit's clusters.

Draws number their groups in their own way. They are matched by how they classify rows simulated from the fit.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.cluster import hierarchy
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import squareform

from bayesmix.core.arrays import Floats, Ints, evenly_spaced
from bayesmix.core.mixture import Mixtures
from bayesmix.groups.merging import PLAIN_GAP, Trees
from bayesmix.posterior.relabelling import classify

NO_GROUP = -1
_PROBES_PER_CLUSTER = 40  # enough to tell which of a draw's groups holds most of a cluster
_CANDIDATES = 20  # draws that are tried as the first reference


class Probes(NamedTuple):
    """P(cluster | simulated row) under each draw (S, K, n), and under the fit's estimate (T, n)."""

    by_draw: Floats
    by_estimate: Floats


def probe(trees: Trees, estimate: Mixtures) -> Probes:
    count, d = estimate.means.shape[1:]
    noise = np.random.default_rng(0).standard_normal((count, _PROBES_PER_CLUSTER, d))
    rows = (estimate.means[0, :, None] + noise @ np.linalg.cholesky(estimate.scales[0]).mT).reshape(-1, d)
    by_draw, by_estimate = (
        classify(replace(each, noise_box=None), rows).astype(np.float32)
        for each in (trees.mixtures, estimate)
    )
    return Probes(by_draw, by_estimate[0])


class Cut(NamedTuple):
    """The `mixtures` that could be cut, each component's group (S, K), and that of each of the fit's clusters (T,).

    A stray has `NO_GROUP`.
    """

    mixtures: Mixtures
    owners: Ints
    cluster_groups: Ints


def cut_trees(trees: Trees, probes: Probes, n_groups: int) -> Cut:
    """Cut each draw that has enough clusters. Groups are numbered in the order of their first clusters."""
    draws = np.flatnonzero(trees.n_clusters >= n_groups)
    parts = trees.partitions[draws, n_groups - 1]
    members = (parts[:, None] == np.arange(n_groups)[:, None]).astype(np.float32)
    # A stray that the cut leaves alone is the group that the user asked for.
    alone = (members * ~trees.strays[draws, None] * (trees.mixtures.weights[draws, None] > 0)).sum(
        axis=2
    ) == 0
    strays = trees.strays[draws] & ~np.take_along_axis(alone, parts, axis=1)
    numbers = _matched(members @ probes.by_draw[draws])
    owners = np.where(strays, n_groups, np.take_along_axis(numbers, parts, axis=1))

    shares = (np.eye(n_groups + 1, dtype=np.float32)[owners].mT @ probes.by_draw[draws]).mean(axis=0)
    cluster_groups = (probes.by_estimate**2 @ shares.T).argmax(axis=1)
    order = [g for g in dict.fromkeys([*cluster_groups.tolist(), *range(n_groups)]) if g < n_groups]
    renumbered = np.append(np.argsort(order), NO_GROUP)
    return Cut(trees.mixtures.take(draws), renumbered[owners], renumbered[cluster_groups])


def _matched(shares: Floats) -> Ints:
    """A common number for each draw's groups, from their classification probabilities (S, groups, n)."""
    some = shares[evenly_spaced(len(shares), _CANDIDATES)]
    agreement = [
        (some @ candidate.T).max(axis=2).sum() + (candidate @ some.mT).max(axis=2).sum() for candidate in some
    ]
    reference = some[np.argmax(agreement)]
    for _ in range(2):
        numbers = np.array([linear_sum_assignment(each, maximize=True)[1] for each in shares @ reference.T])
        reference = shares[np.arange(len(shares))[:, None], numbers.argsort(axis=1)].mean(axis=0)
    return numbers


def median_tree(trees: Trees, probes: Probes) -> Floats:
    """A SciPy linkage of the fit's clusters, from the median over draws of the gap at which two of them join."""
    count = len(probes.by_estimate)
    if count == 1:
        return np.empty((0, 4))
    norms = np.linalg.norm(probes.by_draw, axis=2, keepdims=True) + 1e-30
    counterparts = (probes.by_draw @ probes.by_estimate.T / norms).argmax(axis=1)
    places = np.take_along_axis(trees.partitions, counterparts[:, None], axis=2)
    real = np.arange(places.shape[1]) < trees.n_clusters[:, None]
    n_shared = ((places[..., None] == places[..., None, :]) & real[..., None, None]).sum(axis=1)
    # A linkage must be finite, so classes join above all else.
    top = 2 * np.max(trees.gaps, initial=PLAIN_GAP, where=np.isfinite(trees.gaps))
    gaps = np.pad(np.nan_to_num(trees.gaps, posinf=top), [(0, 0), (0, 1)])
    joins = gaps[np.arange(len(gaps))[:, None, None], n_shared - 1]
    return hierarchy.linkage(squareform(np.median(joins, axis=0), checks=False), "average")
