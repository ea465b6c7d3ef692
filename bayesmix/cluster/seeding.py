"""Starting centres by k-means++ (Arthur & Vassilvitskii 2007), for every method that starts from a partition."""

import numpy as np
from scipy.spatial.distance import cdist

from bayesmix.cluster.batch import nearest_centres
from bayesmix.core.arrays import Floats, Ints

_LLOYD_STEPS = 4  # enough to move a seed from the rim of a cluster to its middle; more makes starts alike


def seed_centres(
    points: Floats,
    n_clusters: int,
    rng: np.random.Generator,
    fixed: Floats | None = None,
    weights: Floats | None = None,
    trials: int = 3,
) -> Floats:
    """Add centres to any `fixed` ones, each a row drawn in proportion to its squared distance from the rest.

    Of `trials` such draws, the one that leaves the least error is kept. More are better, but vary less.
    """
    weights = np.ones(len(points)) if weights is None else weights

    def draw(masses: Floats, size: int) -> Floats:
        cumulative = np.cumsum(masses)
        return points[np.searchsorted(cumulative, rng.random(size) * cumulative[-1])]

    centres = list(draw(weights, 1) if fixed is None or not len(fixed) else fixed)
    errors = cdist(centres, points, "sqeuclidean").min(axis=0)
    for _ in range(n_clusters - len(centres)):
        candidates = draw(errors * weights, trials)
        remaining = np.minimum(cdist(candidates, points, "sqeuclidean"), errors)
        best = (remaining @ weights).argmin()
        centres.append(candidates[best])
        errors = remaining[best]
    return np.array(centres)


def seeded_partition(
    points: Floats,
    n_clusters: int,
    rng: np.random.Generator,
    fixed: Floats | None = None,
    weights: Floats | None = None,
    trials: int = 3,
) -> Ints:
    """Labels after a few k-means steps from `seed_centres`. `fixed` centres come first, and do not move."""
    centres = seed_centres(points, n_clusters, rng, fixed, weights, trials)
    free = np.arange(0 if fixed is None else len(fixed), len(centres))
    for _ in range(_LLOYD_STEPS - 1):
        members = (nearest_centres(points, centres)[0] == free[:, None]) * (
            1.0 if weights is None else weights
        )
        sizes = members.sum(axis=1)
        centres[free[sizes > 0]] = (members @ points)[sizes > 0] / sizes[sizes > 0, None]
    return nearest_centres(points, centres)[0]
