"""From a tree for each draw to one set of groups, and to one tree over the fit's clusters.

Draws number their groups in their own way. They are matched by how they classify rows simulated from the fit.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.cluster import hierarchy
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import squareform

from bayesmix.core.arrays import Bools, Floats, Ints, evenly_spaced
from bayesmix.core.categories import Categories
from bayesmix.core.cells import Observed, with_categories
from bayesmix.core.mixture import Mixtures
from bayesmix.posterior.groups.merging import PLAIN_GAP, Trees
from bayesmix.posterior.relabelling import classify

NO_GROUP = -1
_PROBES_PER_CLUSTER = 40  # enough to tell which of a draw's groups holds most of a cluster
_CANDIDATES = 20  # draws that are tried as the most typical


class Probes(NamedTuple):
    """P(cluster | simulated row) under each draw (S, K, n), and each draw's nearest to each of the fit's (S, T)."""

    shares: Floats
    counterparts: Ints


def probe(trees: Trees, estimate: Mixtures, n_classes: int) -> Probes:
    count, d = estimate.means.shape[1:]
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((count, _PROBES_PER_CLUSTER, d))
    rows: Observed = np.concatenate(
        estimate.means[0, :, None] + noise @ np.linalg.cholesky(estimate.scales[0]).mT
    )
    if estimate.probabilities is not None:
        each = np.repeat(estimate.probabilities[0], _PROBES_PER_CLUSTER, axis=0)
        rows = with_categories(rows, Categories.drawn(each, rng))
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
    candidates = evenly_spaced(len(shares), _CANDIDATES)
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
    gaps = np.pad(np.nan_to_num(trees.gaps, posinf=top), [(0, 0), (0, 1)])
    joins = gaps[np.arange(len(gaps))[:, None, None], n_shared - 1]
    return hierarchy.linkage(squareform(np.median(joins, axis=0), checks=False), "average")
