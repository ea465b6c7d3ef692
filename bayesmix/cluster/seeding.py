"""Partitions by the nearest centre: k-means++ (Arthur & Vassilvitskii 2007) and batch k-means (Lloyd 1982).

Unlike scikit-learn's, these take centres that do not move, and never empty a cluster.
"""

import numpy as np
from scipy.spatial.distance import cdist

from bayesmix.core.arrays import Floats, Ints

_BLOCK_NUMBERS = 2**17  # distances at once, which then stay in the processor's cache
_LLOYD_STEPS = 4  # enough to move a seed from the rim of a cluster to its middle; more makes starts alike
ROUGH_TOL = 1e-4  # for a partition that is only the start of another


def cluster_means(values: Floats, codes: Ints) -> Floats:
    sums = np.column_stack([np.bincount(codes, column) for column in values.T])
    return sums / np.bincount(codes)[:, None]


def residuals(values: Floats, codes: Ints) -> Floats:
    """Each row less the mean of its cluster."""
    shifted = values - values[0]
    return shifted - cluster_means(shifted, codes)[codes]


def nearest_centres(points: Floats, centres: Floats) -> tuple[Ints, Floats]:
    """Each row's nearest centre, and the squared distance to it."""
    labels, errors = np.empty(len(points), dtype=np.intp), np.empty(len(points))
    step = max(1, _BLOCK_NUMBERS // len(centres))
    for start in range(0, len(points), step):
        block = slice(start, start + step)
        distances = cdist(points[block], centres, "sqeuclidean")
        labels[block] = distances.argmin(axis=1)
        errors[block] = distances[np.arange(len(distances)), labels[block]]
    return labels, errors


def assign(points: Floats, centres: Floats) -> tuple[Ints, float]:
    """Labels by the nearest centre, and their squared error. An unused centre takes the worst-fitted row."""
    labels, errors = nearest_centres(points, centres)
    for unused in np.flatnonzero(np.bincount(labels, minlength=len(centres)) == 0):
        row = np.where(np.bincount(labels)[labels] > 1, errors, -1.0).argmax()
        labels[row], errors[row] = unused, 0.0
    return labels, float(errors.sum())


def batch_k_means(points: Floats, labels: Ints, tol: float) -> Ints:
    """Alternate means and nearest centres until the squared error falls by no more than the fraction `tol`."""
    previous = np.inf
    while True:
        labels, error = assign(points, cluster_means(points, labels))
        if not previous - error > tol * error:
            return labels
        previous = error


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
