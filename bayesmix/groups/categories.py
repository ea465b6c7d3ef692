"""How far their categories keep two clusters apart.

Categories have no density to dip. But the Gaussians that tile one group have the same probabilities of them, so
clusters whose probabilities differ by more than chance are in different groups.
"""

import numpy as np
from scipy import special

from bayesmix.core.arrays import Floats, Ints

_BY_CHANCE = 0.001


def category_distances(probabilities: Floats, first: Ints, second: Ints) -> Floats:
    """Between pairs of clusters, (S, pairs): about the χ² of their categories, per row of n₁n₂ / (n₁ + n₂)."""
    draws, roots = np.arange(len(probabilities))[:, None], np.sqrt(probabilities)
    return 4 * ((roots[draws, first] - roots[draws, second]) ** 2).sum(axis=(2, 3))


def category_depths(probabilities: Floats, pairs: Ints, sizes: Floats) -> Floats:
    """The dips (S, pairs) that would give a gap of two for each standard error past chance."""
    first, second = (np.take_along_axis(sizes, pairs[..., side], axis=1) for side in (0, 1))
    statistics = (
        category_distances(probabilities, pairs[..., 0], pairs[..., 1]) * first * second / (first + second)
    )
    dof = max((probabilities.max(axis=(0, 1)) > 0).sum() - probabilities.shape[2], 1)
    # A posterior draw adds as much noise again as the sample has.
    excess = np.maximum(statistics - 2 * special.chdtri(dof, _BY_CHANCE), 0)
    return 2 * np.sqrt(excess / np.maximum(np.minimum(first, second), 1))
