"""Undoing label switching, by the algorithm of Stephens 2000.

Each draw's components are matched to the clusters so that its classification probabilities lie nearest, in
Kullback–Leibler divergence, to their average over the draws. A few anchor rows stand in for the data.

Draws with another number of components are pooled onto the same clusters. Each cluster takes the component that
overlaps it most, no two the same, and further ones join the cluster that they overlap most. In a draw with too few,
clusters share a component.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayesmix.core.arrays import Bools, Floats, Ints, evenly_spaced, outer
from bayesmix.core.cells import Cells, Observed, joined
from bayesmix.core.mixture import Mixtures
from bayesmix.core.run import LEAST_ESS

# Enough rows to meet every cluster of a few percent, and few enough that relabelling does not grow with n.
_ANCHORS = 150
_FORBIDDEN = 1e12  # the cost of a match that is not allowed


def choose_anchors(rows: Observed | None, mixtures: Mixtures) -> Observed:
    """Some of the rows, or where none are kept, rows simulated from the fit."""
    rng = np.random.default_rng(0)
    if rows is None:
        return mixtures.take(evenly_spaced(len(mixtures.weights), 20)).simulate(_ANCHORS, rng)
    # A row with several half-lines costs many times as much as a point.
    count = _ANCHORS // 3 if isinstance(rows, Cells) and rows.at_limit.sum() > len(rows) else _ANCHORS
    return rows[rng.choice(len(rows), min(len(rows), count), replace=False)]


def classify(mixtures: Mixtures, anchors: Observed) -> Floats:
    """P(component | anchor) under each mixture, (S, K, anchors)."""
    result = np.empty((*mixtures.weights.shape, len(anchors)))
    for rows, shares in mixtures.responsibilities(anchors):
        result[:, :, rows] = shares
    return result


def classify_in_batches(mixtures: Mixtures, anchors: Observed) -> Iterator[tuple[slice, Floats]]:
    _, n_components, d = mixtures.means.shape
    step = max(1, 2**19 // (n_components * max(d, 1) * len(anchors)))
    for start in range(0, len(mixtures.weights), step):
        batch = slice(start, start + step)
        yield batch, classify(mixtures.take(batch), anchors)


def match(shares: Floats, profiles: Floats, allowed: Bools) -> Ints:
    """The component that each draw gives to each cluster, (S, clusters), or −1 if it has too few.

    `profiles` (clusters, anchors) are the clusters' probabilities, and `allowed` is (S, K, clusters).
    """
    costs = np.where(allowed, -shares @ np.log(np.maximum(profiles, 1e-8)).T, _FORBIDDEN)
    if shares.shape[1] > len(profiles) or not allowed.any(axis=2).all():
        # With components to spare, a tiny one would be the cheapest match for any cluster.
        costs = np.where(allowed, -shares @ profiles.T, _FORBIDDEN)
    chosen = np.full((len(shares), len(profiles)), -1)
    for choice, cost in zip(chosen, costs, strict=True):
        components, clusters = linear_sum_assignment(cost)
        choice[clusters] = np.where(cost[components, clusters] < _FORBIDDEN, components, -1)
    return chosen


def interchangeable(exchangeable: Ints, n_draws: int) -> Bools:
    return np.broadcast_to(
        exchangeable[:, None] == exchangeable, (n_draws, len(exchangeable), len(exchangeable))
    )


def learn_profiles(shares: Floats, profiles: Floats, exchangeable: Ints) -> Floats:
    """The average of the matched `shares` (S, K, anchors), from a first guess at it."""
    previous = None
    for _ in shares:  # it settles in two or three passes
        chosen = match(shares, profiles, interchangeable(exchangeable, len(shares)))
        if previous is not None and (chosen == previous).all():
            break
        profiles, previous = np.take_along_axis(shares, chosen[:, :, None], axis=1).mean(axis=0), chosen
    return profiles


def _orders(mixtures: Mixtures, anchors: Observed, profiles: Floats, exchangeable: Ints) -> Ints:
    batches = (shares for _, shares in classify_in_batches(mixtures, anchors))
    return np.concatenate(
        [match(each, profiles, interchangeable(exchangeable, len(each))) for each in batches]
    )


def permuted(mixtures: Mixtures, orders: Ints) -> Mixtures:
    """Each mixture's components at `orders`, (S, K)."""
    return mixtures.take((np.arange(len(orders))[:, None], orders))


def matched_to(pivot: Mixtures, mixtures: Mixtures, anchors: Observed, exchangeable: Ints) -> Mixtures:
    """The `mixtures`, each with its components in the order that classifies most like the one `pivot`."""
    pivot, gaussians = replace(pivot, noise_box=None), replace(mixtures, noise_box=None)
    anchors = joined([anchors, pivot.means[0]])
    ordered = permuted(gaussians, _orders(gaussians, anchors, classify(pivot, anchors)[0], exchangeable))
    return replace(ordered, noise_weight=mixtures.noise_weight, noise_box=mixtures.noise_box)


def _stable_order(
    mixtures: Mixtures,
    orders: Ints,
    profiles: Floats,
    anchors: Observed,
    exchangeable: Ints,
    previous: Mixtures | None,
) -> Ints:
    """Exchangeable clusters keep their places in `previous`, or go by their first mean, or else largest first."""
    draws = np.arange(len(orders))[:, None]
    weights = mixtures.weights[draws, orders]
    firsts = mixtures.means[draws, orders, 0] if mixtures.means.shape[2] else -weights
    keys = (weights * firsts).sum(axis=0) / weights.sum(axis=0)
    if previous is not None:
        keys = previous.weights.size + keys.argsort().argsort()
        clusters, places = linear_sum_assignment(profiles @ classify(previous, anchors)[0].T, maximize=True)
        keys[clusters] = places
    order = np.arange(len(exchangeable))
    for code in np.unique(exchangeable):
        alike = np.flatnonzero(exchangeable == code)
        order[alike] = alike[np.argsort(keys[alike], kind="stable")]
    return order


def relabel(
    mixtures: Mixtures, fit: Floats, anchors: Observed, exchangeable: Ints, previous: Mixtures | None = None
) -> Ints:
    """The order of each mixture's components that undoes the switching, (S, K).

    `fit` (S,) picks the draw to start from. Only exchangeable components change places.
    """
    if len(np.unique(exchangeable)) == len(exchangeable):
        return np.tile(np.arange(len(exchangeable)), (len(fit), 1))
    pivot = mixtures.take(np.array([fit.argmax()]))
    # A small cluster may have no row among the anchors.
    anchors = joined([anchors, pivot.means[0]])
    some = classify(mixtures.take(evenly_spaced(len(mixtures.weights), LEAST_ESS)), anchors)
    profiles = learn_profiles(some, classify(pivot, anchors)[0], exchangeable)
    orders = _orders(mixtures, anchors, profiles, exchangeable)
    return orders[:, _stable_order(mixtures, orders, profiles, anchors, exchangeable, previous)]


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
