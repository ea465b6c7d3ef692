"""How far two neighbouring clusters are apart, as a dip in the log density.

One Gaussian, and most skewed or flat groups, have a concave log density, which never falls below the straight
line between two of its points (Walther 2002). The dip is how far it does fall below that line, between two means.
It is taken along the ridgeline (Ray & Lindsay 2005), which passes through every mode and saddle of the pair.
Gaussians that tile a curve or a plateau leave ripples that the rows do not have. So the rows are counted across
each pair too, and the smaller of the two dips is used.

Categories have no density to dip. What shows two clusters there is that mixing them makes columns depend on one another.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse, special
from scipy.sparse.csgraph import minimum_spanning_tree

from bayesmix.core.arrays import Bools, Floats, Ints, diagonal, log_sum_exp
from bayesmix.core.mixture import Mixtures

# A cluster in the plane has about six neighbours, which makes three pairs.
_PAIRS_PER_CLUSTER = 3
# Ridgeline points are even in log odds, which follows a pair of unequal spreads.
_RIDGE = np.concatenate([[0.0], special.expit(np.linspace(-3.5, 3.5, 11)), [1.0]])
# Rows are binned from one mean, at 0, to the other, at 1, and counted in triangular windows that are as wide as
# they can be while the middle one stays clear of those at the ends.
_STATIONS, _EDGES = np.linspace(0, 1, 11), np.linspace(-1 / 4, 5 / 4, 31)
_WINDOWS = np.maximum(1 - np.abs((_EDGES[1:] + _EDGES[:-1])[:, None] / 2 - _STATIONS) / -_EDGES[0], 0)


class Dips(NamedTuple):
    """For S mixtures of K clusters, with P pairs of neighbours in each, which connect all K.

    Attributes
    ----------
    peaks : (S, K)
        The log density at each mean.
    pairs : (S, P, 2)
    depths, floors : (S, P)
        Each pair's dip, and the dip that its categories or a clump stand for, however near its rows are.
    distances : (S, P)
        The squared Mahalanobis distance of its means under the sum of its covariances.
    """

    peaks: Floats
    pairs: Ints
    depths: Floats
    floors: Floats
    distances: Floats


def measure_dips(mixtures: Mixtures, sizes: Floats, points: Floats, shares: Floats) -> Dips:
    """The dips of mixtures without padding, whose clusters hold `sizes` (S, K) rows.

    `shares` (S, K, n) is how much each of the `points` (n, d) counts in each cluster.
    """
    pairs, directions, distances = _neighbours(mixtures)
    draws, depths = np.arange(len(pairs))[:, None], np.zeros_like(distances)
    floors = _category_depths(mixtures, pairs, sizes, shares)
    if d := points.shape[1]:
        origins = np.einsum("spd,spd->sp", mixtures.means[draws, pairs[..., 0]], directions)[..., None]
        ridges, variances = _ridgelines(mixtures, pairs)
        places = np.einsum("sptd,spd->spt", ridges, directions) - origins
        heights = _own_log_density(mixtures, ridges.reshape(len(ridges), -1, d))
        modelled = _below_chord(heights.reshape(places.shape), places.clip(0, 1))
        in_pair = shares[draws, pairs[..., 0]] + shares[draws, pairs[..., 1]]
        counts = _window_counts(directions @ points.T - origins, in_pair)
        counted = _below_chord(np.log(counts + 1e-30), _STATIONS)
        # Chance gives the rows a slight dip anywhere. It counts for less the further it falls short of the model's.
        counted *= np.minimum(counted / modelled.clip(1e-9, 1), 1)
        # The narrower comes first. In a nested pair it is so in every direction.
        log_ratios = np.log(variances.clip(1e-100)).mean(axis=2, keepdims=True)
        ordered = np.where(log_ratios > 0, pairs, pairs[..., ::-1])
        nested = (variances[..., 0] > 1) | (variances[..., -1] < 1)
        shoulders = nested * _shoulders(mixtures.weights[draws[..., None], ordered], abs(log_ratios), d)
        floors = np.maximum(floors, _clumps(mixtures, sizes, points, ordered[..., 0], nested))
        depths = np.maximum(np.minimum(modelled, counted), shoulders).round(6)
    peaks = _own_log_density(mixtures, mixtures.means)
    return Dips(peaks, pairs, depths, floors, distances)


def _neighbours(mixtures: Mixtures) -> tuple[Ints, Floats, Floats]:
    """Pairs (S, P, 2), Fisher's direction for each, scaled to put its means 1 apart, and their distances."""
    n_draws, count = mixtures.weights.shape
    first, second = np.triu_indices(count, 1)
    offsets = mixtures.means[:, second] - mixtures.means[:, first]
    directions = np.linalg.solve(mixtures.scales[:, first] + mixtures.scales[:, second], offsets[..., None])
    distances = np.maximum(np.einsum("spd,spd->sp", directions[..., 0], offsets), 1e-12)
    scaled = directions[..., 0] / distances[..., None]
    if mixtures.probabilities is not None:
        # Hellinger's distance is on the same scale, for small differences.
        roots = np.sqrt(mixtures.probabilities)
        distances += 2 * ((roots[:, first] - roots[:, second]) ** 2).sum(axis=(2, 3))
    matrix = np.zeros((n_draws, count, count))
    matrix[:, first, second] = matrix[:, second, first] = distances
    ranks = matrix.argsort(axis=2).argsort(axis=2)
    # The edges of a minimum spanning tree come first, so that the pairs connect all the clusters.
    draws = np.arange(n_draws)[:, None]
    ends = (draws * count + first).ravel(), (draws * count + second).ravel()
    tree = minimum_spanning_tree(sparse.csr_matrix((distances.ravel(), ends), (n_draws * count,) * 2))
    nearness = np.minimum(ranks[:, first, second], ranks[:, second, first])
    nearness[np.asarray(tree[ends]).reshape(n_draws, -1) > 0] = 0
    chosen = np.lexsort([distances, nearness])[:, : _PAIRS_PER_CLUSTER * count]
    return np.stack([first[chosen], second[chosen]], axis=-1), scaled[draws, chosen], distances[draws, chosen]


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


def _shoulders(weights: Floats, log_ratios: Floats, d: int) -> Floats:
    """The dip where one cluster is far wider than the other in every direction, and may have the same mean.

    It is taken as if they had, and were round, out to one standard deviation of the wider. `log_ratios` are
    those of their variances.
    """
    narrow, wide = np.split(np.log(weights), 2, axis=-1)
    core = narrow + d * log_ratios / 2 - np.exp(log_ratios) * _RIDGE**2 / 2
    return _below_chord(np.logaddexp(core, wide - _RIDGE**2 / 2), _RIDGE)


def _clumps(mixtures: Mixtures, sizes: Floats, points: Floats, narrow: Ints, nested: Bools) -> Floats:
    """The dip (S, P) at the foot of a small, tight cluster inside a field of others, from the rows around its mean.

    With m rows of its own, the density of the nearest m/2 is set against that of ranks m to 2m, and of 2m to 4m. A
    clump falls and then stays level. A long tail or a thin curve goes on falling, by a power of the rank.
    """
    own, depths = (sizes * len(points) / sizes.sum(axis=1, keepdims=True).clip(1)).astype(int), 0.0 * sizes
    tried = np.zeros(sizes.shape, bool)
    tried[np.nonzero(nested)[0], narrow[nested]] = True
    # The core of one group among several looks much the same, but has over a tenth of the rows.
    tried &= (own > np.log(len(points)) + 1) & (10 * own < len(points))
    roots = np.linalg.cholesky(mixtures.scales[tried])
    squares = ((np.linalg.inv(roots) @ (points.T - mixtures.means[tried][..., None])) ** 2).sum(axis=1)
    ranks = (own[tried][:, None] * [0.5, 1, 2, 4]).astype(int)
    volumes = points.shape[1] / 2 * np.log(np.take_along_axis(np.sort(squares), ranks, axis=1) + 1e-300)
    shells = volumes[:, 2:] + np.log(1e-9 - np.expm1(volumes[:, 1:3] - volumes[:, 2:]))
    core, near, far = (np.log([0.5, 1, 2]) - np.hstack([volumes[:, :1], shells])).T
    falls = core - near - 2 * np.abs(near - far)
    # Its standard error is about 4 / √m.
    depths[tried] = falls * (falls > 2 * 4 / np.sqrt(own[tried]))
    return np.take_along_axis(depths, narrow, axis=1)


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
    n_bins = len(_EDGES) + 1
    bins = ((places - _EDGES[0]) / (_EDGES[1] - _EDGES[0]) + 1).clip(0, n_bins - 1).astype(np.intp)
    bins += n_bins * np.arange(n_draws * n_pairs).reshape(n_draws, n_pairs, 1)
    totals = np.bincount(bins.ravel(), shares.ravel(), n_draws * n_pairs * n_bins).astype(float)
    return totals.reshape(n_draws, n_pairs, n_bins)[..., 1:-1] @ _WINDOWS


def _below_chord(heights: Floats, places: Floats) -> Floats:
    """The most that `heights` fall below the line between the first, at place 0, and the last, at place 1."""
    chord = heights[..., :1] * (1 - places) + heights[..., -1:] * places
    return np.maximum((chord - heights).max(axis=-1), 0.0)


def _category_depths(mixtures: Mixtures, pairs: Ints, sizes: Floats, row_shares: Floats) -> Floats:
    """The dips (S, P) that stand for a dependence between columns past chance.

    In the mixture of a pair, Pearson's χ² of two columns is the number of rows times the share of each that the
    cluster explains. Two near-duplicate items depend on each other in any population, so the item that is best
    explained is left out of the pairs of items. The numeric columns together count as one more column.
    """
    if mixtures.probabilities is None:
        return np.zeros(pairs.shape[:2])
    both = np.arange(len(pairs))[:, None, None], pairs
    shares = sizes[both] / sizes[both].sum(axis=2, keepdims=True)
    explained = _explained(mixtures.probabilities[both], shares)
    others = np.sort(explained)[..., :-1]
    dependence = (others.sum(axis=2) ** 2 - (others**2).sum(axis=2)) / 2
    if mixtures.means.shape[2]:
        odds = shares.prod(axis=2) * _numeric_distances(mixtures.means[both], mixtures.scales[both])
        numeric = np.maximum(odds / (1 + odds), 1e-12)[..., None]
        # Other clusters may make up for the pair's difference, so take the categories of all the rows where it lies.
        overlaps = row_shares @ row_shares.mT + 1e-9 * np.eye(sizes.shape[1])
        around = np.einsum(
            "sab,sbcl->sacl", overlaps / overlaps.sum(axis=2)[..., None], mixtures.probabilities
        )
        in_place = _explained(around[both], shares)
        dependence += np.minimum(explained * numeric, in_place / numeric).sum(axis=2)
    dof = max((mixtures.probabilities.max(axis=(0, 1)) > 0).sum() - explained.shape[2], 1)
    # What one sample in n has by chance. A posterior draw adds as much noise again as the sample has.
    chance = special.chdtri(2 * dof, 1 / sizes.sum(axis=1, keepdims=True).clip(2))
    excess = np.maximum(sizes[both].sum(axis=2) * dependence - chance, 0)
    return 2 * np.sqrt(excess / np.maximum(sizes[both].min(axis=2), 1))


def _explained(probabilities: Floats, shares: Floats) -> Floats:
    """The share of each column, (S, pairs, c), that it tells of which of a pair a row is in."""
    pooled = np.maximum(np.einsum("spk,spkcl->spcl", shares, probabilities), 1e-300)
    squares = np.diff(probabilities, axis=2)[:, :, 0] ** 2
    return shares.prod(axis=2)[..., None] * (squares / pooled).sum(axis=3)


def _numeric_distances(means: Floats, covariances: Floats) -> Floats:
    """Eight times Bhattacharyya's distance within each pair, which for equal covariances is Mahalanobis's, squared."""
    offsets, average = np.diff(means, axis=2).mT, covariances.mean(axis=2)
    log_ratios = np.linalg.slogdet(average)[1] - np.linalg.slogdet(covariances)[1].mean(axis=2)
    return (offsets * np.linalg.solve(average, offsets)).sum(axis=(2, 3)) + 4 * log_ratios
