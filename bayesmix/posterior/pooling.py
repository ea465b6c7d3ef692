"""Seeing every draw, whatever its number of clusters, in terms of one set of reference clusters.

Each reference cluster takes the component that overlaps it most, no two the same. A draw's further components
join the cluster that they overlap most. In a draw with too few, clusters share a component.
"""

import numpy as np

from bayesmix.core.arrays import Floats, Ints, outer
from bayesmix.core.cells import Observed, joined
from bayesmix.core.mixture import Mixtures
from bayesmix.posterior.relabelling import classify, classify_in_batches, match


def cluster_shares(occupied: Mixtures, reference: Mixtures, anchors: Observed, exchangeable: Ints) -> Floats:
    """How much of each component goes to each cluster, (S, K, clusters). Padding goes nowhere."""
    anchors = joined([anchors, reference.means[0]])
    profiles, n_clusters = classify(reference, anchors)[0], reference.weights.size
    result = np.zeros((*occupied.weights.shape, n_clusters))
    interchangeable = exchangeable[: result.shape[1], None] == exchangeable[:n_clusters]
    for batch, shares in classify_in_batches(occupied, anchors):
        used, overlaps = occupied.weights[batch] > 0, shares @ profiles.T + 1e-300
        chosen = match(shares, profiles, used[:, :, None] & interchangeable)
        draw, cluster = np.nonzero(chosen >= 0)
        owners = overlaps.argmax(axis=2)
        owners[draw, chosen[draw, cluster]] = cluster
        linked = (owners[:, :, None] == np.arange(n_clusters)) & used[:, :, None]
        draw, orphan = np.nonzero(~linked.any(axis=1))
        linked[draw, (overlaps * used[:, :, None]).argmax(axis=1)[draw, orphan], orphan] = True
        masses = linked * overlaps
        result[batch] = masses / np.where(used, masses.sum(axis=2), 1.0)[:, :, None]
    return result


def pool(occupied: Mixtures, shares: Floats) -> Mixtures:
    """The weight, mean, covariance and category probabilities of what each cluster is given."""
    masses = occupied.weights[:, :, None] * shares + 1e-300 * (shares > 0)
    weights = masses.sum(axis=1)
    parts = masses / weights[:, None]
    means = parts.mT @ occupied.means
    covariances = np.einsum("skj,skab->sjab", parts, occupied.scales, optimize=True)
    for cluster in range(weights.shape[1]):
        draws = np.flatnonzero((parts[:, :, cluster] > 0).sum(axis=1) > 1)
        between = outer(occupied.means[draws] - means[draws, cluster, None])
        covariances[draws, cluster] += np.einsum("sk,skab->sab", parts[draws, :, cluster], between)
    probabilities = occupied.probabilities
    probabilities = None if probabilities is None else np.einsum("skj,skcl->sjcl", parts, probabilities)
    return Mixtures(
        weights / weights.sum(axis=1, keepdims=True), means, covariances, probabilities=probabilities
    )
