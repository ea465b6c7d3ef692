"""How far their categories keep two clusters apart.

Categories have no density to dip. What shows two clusters is that mixing them makes columns depend on one another. A
difference in one categorical column alone shows nothing, since their mixture is then one cluster again.
"""

import numpy as np
from scipy import special

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.mixture import Mixtures

_BY_CHANCE, _POINTS = 0.001, 400


def category_distances(probabilities: Floats, first: Ints, second: Ints) -> Floats:
    """Between pairs of clusters, (S, pairs): about the χ² of their categories, per row of n₁n₂ / (n₁ + n₂)."""
    draws, roots = np.arange(len(probabilities))[:, None], np.sqrt(probabilities)
    return 4 * ((roots[draws, first] - roots[draws, second]) ** 2).sum(axis=(2, 3))


def category_depths(mixtures: Mixtures, pairs: Ints, sizes: Floats) -> Floats:
    """The dips (S, pairs) that stand for a dependence between columns past chance.

    In the mixture of a pair, Pearson's χ² of two columns is the number of rows times the share of each that the
    cluster explains. The numeric columns together count as one more.
    """
    assert mixtures.probabilities is not None
    both = np.arange(len(pairs))[:, None, None], pairs
    shares = sizes[both] / sizes[both].sum(axis=2, keepdims=True)
    explained = _explained(mixtures.probabilities[both], shares)
    dependence = (explained.sum(axis=2) ** 2 - (explained**2).sum(axis=2)) / 2
    if mixtures.means.shape[2]:
        odds = shares.prod(axis=2) * _numeric_distances(mixtures.means[both], mixtures.scales[both])
        numeric = np.maximum(odds / (1 + odds), 1e-12)[..., None]
        # The two are equal for a pair alone. Other clusters in the same place may make up for its difference.
        in_place = _explained(_probabilities_in_place(mixtures)[both], shares)
        dependence += np.minimum(explained * numeric, in_place / numeric).sum(axis=2)
    statistics = sizes[both].sum(axis=2) * dependence
    dof = max((mixtures.probabilities.max(axis=(0, 1)) > 0).sum() - explained.shape[2], 1)
    # A posterior draw adds as much noise again as the sample has.
    excess = np.maximum(statistics - special.chdtri(2 * dof, _BY_CHANCE), 0)
    return 2 * np.sqrt(excess / np.maximum(sizes[both].min(axis=2), 1))


def _explained(probabilities: Floats, shares: Floats) -> Floats:
    """The share of each column, (S, pairs, c), that it tells of which of a pair a row is in."""
    pooled = np.maximum(np.einsum("spk,spkcl->spcl", shares, probabilities), 1e-300)
    return shares.prod(axis=2)[..., None] * (np.diff(probabilities, axis=2)[:, :, 0] ** 2 / pooled).sum(
        axis=3
    )


def _probabilities_in_place(mixtures: Mixtures) -> Floats:
    """The category probabilities of the whole mixture, where each cluster's numeric cells lie."""
    assert mixtures.probabilities is not None
    gaussians = Mixtures(mixtures.weights, mixtures.means, mixtures.scales)
    points = gaussians.sample(_POINTS, np.random.default_rng(0))
    shares = np.concatenate([block for _, block in gaussians.responsibilities(points)], axis=2)
    overlaps: Floats = shares @ shares.mT + 1e-9 * np.eye(shares.shape[1])
    return np.einsum("sab,sbcl->sacl", overlaps / overlaps.sum(axis=2, keepdims=True), mixtures.probabilities)


def _numeric_distances(means: Floats, covariances: Floats) -> Floats:
    """Eight times Bhattacharyya's distance within each pair, which for equal covariances is Mahalanobis's, squared."""
    offsets, average = np.diff(means, axis=2).mT, covariances.mean(axis=2)
    log_ratios = np.linalg.slogdet(average)[1] - np.linalg.slogdet(covariances)[1].mean(axis=2)
    return (offsets * np.linalg.solve(average, offsets)).sum(axis=(2, 3)) + 4 * log_ratios
