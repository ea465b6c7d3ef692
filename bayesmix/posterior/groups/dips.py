"""How far the log density dips between two clusters.

One Gaussian, and most skewed or flat groups, have a concave log density, which never falls below the straight
line between two of its points (Walther 2002). The dip is how far it does fall below that line, between two means.
It is taken along the ridgeline (Ray & Lindsay 2005), which passes through every mode and saddle of the pair.

Gaussians that tile a curve or a plateau leave ripples that the rows do not have. So the rows are counted across
each pair too, and the smaller of the two dips stands.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from bayesmix.core.arrays import Floats, Ints, diagonal, log_sum_exp
from bayesmix.core.mixture import Mixtures
from bayesmix.posterior.groups.categories import category_distances

# Resolution. Ridgeline points are even in log odds, which follows a pair of unequal spreads.
_RIDGE = np.concatenate([[0.0], special.expit(np.linspace(-3.5, 3.5, 11)), [1.0]])
# A cluster in the plane has about six neighbours, which makes three pairs.
_PAIRS_PER_CLUSTER = 3
# Rows are binned from one mean, at 0, to the other, at 1, and counted in triangular windows that are as wide as
# they can be while the middle one stays clear of those at the ends.
_STATIONS, _HALF_WIDTH, _BIN = np.linspace(0, 1, 11), 0.25, 0.05
_CENTRES = np.arange(-_HALF_WIDTH + _BIN / 2, 1 + _HALF_WIDTH, _BIN)
_WINDOWS = np.maximum(1 - np.abs(_CENTRES[:, None] - _STATIONS) / _HALF_WIDTH, 0)


class Dips(NamedTuple):
    """For S mixtures of K clusters, with P pairs of neighbours in each, which connect all K.

    Attributes
    ----------
    peaks : (S, K)
        The log density at each mean.
    pairs : (S, P, 2)
    depths, distances : (S, P)
        Each pair's dip, and the squared Mahalanobis distance of its means under the sum of its covariances.
    """

    peaks: Floats
    pairs: Ints
    depths: Floats
    distances: Floats


def measure_dips(mixtures: Mixtures, rows: Floats | None) -> Dips:
    """The dips of mixtures without padding, checked against complete `rows` if there are any."""
    centre, unit = mixtures.means.mean(axis=(0, 1)), np.sqrt(diagonal(mixtures.scales).mean(axis=(0, 1)))
    standard = Mixtures(
        mixtures.weights,
        (mixtures.means - centre) / unit,
        mixtures.scales / np.outer(unit, unit),
        probabilities=mixtures.probabilities,
    )
    pairs, directions, distances = _neighbours(standard)
    draws = np.arange(len(pairs))[:, None]
    origins = np.einsum("spd,spd->sp", standard.means[draws, pairs[..., 0]], directions)

    points, variances = _ridgelines(standard, pairs)
    places = np.einsum("sptd,spd->spt", points, directions) - origins[..., None]
    heights = _own_log_density(standard, points.reshape(len(points), places[0].size, len(unit)))
    depths = _below_chord(heights.reshape(places.shape), places.clip(0, 1))
    if rows is not None:
        # Under the given mixtures, so that any noise component takes its share of each row.
        shares = np.concatenate([block for _, block in mixtures.responsibilities(rows)], axis=2)
        places = directions @ ((rows - centre) / unit).T - origins[..., None]
        counts = _window_counts(places, shares[draws, pairs[..., 0]] + shares[draws, pairs[..., 1]])
        depths = np.minimum(depths, _below_chord(np.log(counts + 1e-300), _STATIONS))
    if len(unit):  # latent classes have no spread
        depths = np.maximum(depths, _shoulders(standard.weights[draws[..., None], pairs], variances))
    return Dips(_own_log_density(standard, standard.means), pairs, depths, distances)


def _neighbours(mixtures: Mixtures) -> tuple[Ints, Floats, Floats]:
    """Pairs (S, P, 2), Fisher's direction for each, scaled to put its means 1 apart, and their distances."""
    n_draws, count = mixtures.weights.shape
    first, second = np.triu_indices(count, 1)
    offsets = mixtures.means[:, second] - mixtures.means[:, first]
    directions = np.linalg.solve(mixtures.scales[:, first] + mixtures.scales[:, second], offsets[..., None])
    distances = np.maximum(np.einsum("spd,spd->sp", directions[..., 0], offsets), 1e-12)
    scaled = directions[..., 0] / distances[..., None]
    if mixtures.probabilities is not None:
        distances += category_distances(mixtures.probabilities, first[None], second[None]) / 2
    matrix = np.zeros((n_draws, count, count))
    matrix[:, first, second] = matrix[:, second, first] = distances
    ranks = matrix.argsort(axis=2).argsort(axis=2)
    ranks = np.where(_spanning_links(matrix), 0, ranks)
    nearness = np.minimum(ranks[:, first, second], ranks[:, second, first])
    chosen = np.lexsort([distances, nearness])[:, : _PAIRS_PER_CLUSTER * count]
    draws = np.arange(n_draws)[:, None]
    return np.stack([first[chosen], second[chosen]], axis=-1), scaled[draws, chosen], distances[draws, chosen]


def _spanning_links(distances: Floats) -> np.ndarray:
    """The edges of each minimum spanning tree, by Prim's algorithm on the whole stack, (S, K, K)."""
    n_draws, count, _ = distances.shape
    draws, links = np.arange(n_draws), np.zeros(distances.shape, bool)
    inside = np.zeros((n_draws, count), bool)
    inside[:, 0] = True
    for _ in range(count - 1):
        outward = np.where(inside[:, :, None] & ~inside[:, None], distances, np.inf)
        old, new = np.divmod(outward.reshape(n_draws, -1).argmin(axis=1), count)
        links[draws, old, new] = inside[draws, new] = True
    return links


def _ridgelines(mixtures: Mixtures, pairs: Ints) -> tuple[Floats, Floats]:
    """x(t) = [(1 − t) Σₐ⁻¹ + t Σᵦ⁻¹]⁻¹ [(1 − t) Σₐ⁻¹ μₐ + t Σᵦ⁻¹ μᵦ], (S, P, T, d).

    It is worked out where Σₐ is the identity and Σᵦ is diagonal, which takes one decomposition a pair. That
    diagonal, rising, is returned too.
    """
    draws, first, second = np.arange(len(pairs))[:, None], pairs[..., 0], pairs[..., 1]
    roots = np.linalg.cholesky(mixtures.scales)
    whitening = np.linalg.inv(roots)[draws, first]
    variances, axes = np.linalg.eigh(whitening @ mixtures.scales[draws, second] @ whitening.mT)
    start = mixtures.means[draws, first]
    offsets = (axes.mT @ whitening @ (mixtures.means[draws, second] - start)[..., None]).mT
    t = _RIDGE[:, None]
    steps = offsets * t / (t + (1 - t) * np.maximum(variances[..., None, :], 1e-300))
    return start[..., None, :] + steps @ (roots[draws, first] @ axes).mT, variances


def _shoulders(weights: Floats, variances: Floats) -> Floats:
    """The dip where one cluster is far wider than the other in every direction, and may have the same mean.

    It is taken as if they had, along the direction in which they differ least, out to half the wider one's spread.
    """
    second_is_wider = variances[..., :1] > 1
    ratios = np.sqrt(np.where(second_is_wider, variances[..., :1], 1 / variances[..., -1:]).clip(1))
    narrow, wide = np.split(np.where(second_is_wider, weights, weights[..., ::-1]), 2, axis=-1)
    squares = (_RIDGE / 2) ** 2
    heights = np.logaddexp(np.log(narrow) - ratios**2 * squares / 2, np.log(wide / ratios) - squares / 2)
    return _below_chord(heights, _RIDGE)


def _own_log_density(mixtures: Mixtures, points: Floats) -> Floats:
    """Each mixture's log density, less a constant, at points of its own (S, n, d)."""
    roots = np.linalg.cholesky(mixtures.scales)
    white = np.linalg.inv(roots) @ (points.mT[:, None] - mixtures.means[..., None])
    constants = np.log(mixtures.weights) - np.log(diagonal(roots)).sum(axis=2)
    return log_sum_exp(constants[..., None] - np.einsum("skdn,skdn->skn", white, white) / 2, 1)


def _window_counts(places: Floats, shares: Floats) -> Floats:
    """The rows near each station, from each row's place along a pair and its share in that pair, both (S, P, n)."""
    n_draws, n_pairs, _ = places.shape
    # One more bin at each end takes the rows that no window reaches.
    n_bins = len(_CENTRES) + 2
    bins = ((places + _HALF_WIDTH) / _BIN + 1).clip(0, n_bins - 1).astype(np.intp)
    bins += n_bins * np.arange(n_draws * n_pairs).reshape(n_draws, n_pairs, 1)
    totals = np.bincount(bins.ravel(), shares.ravel(), n_draws * n_pairs * n_bins).astype(float)
    return totals.reshape(n_draws, n_pairs, n_bins)[..., 1:-1] @ _WINDOWS


def _below_chord(heights: Floats, places: Floats) -> Floats:
    """The most that `heights` fall below the line between the first, at place 0, and the last, at place 1."""
    chord = heights[..., :1] * (1 - places) + heights[..., -1:] * places
    return np.maximum((chord - heights).max(axis=-1), 0.0)
