"""Batch k-means from a given partition (Lloyd 1982), which never empties a cluster."""

import numpy as np
from scipy.spatial.distance import cdist

from bayesmix.cluster.scatter import cluster_means
from bayesmix.core.arrays import Floats, Ints

_BLOCK_NUMBERS = 2**17  # distances at once, which then stay in the processor's cache
_MOST_STEPS = 300  # as in scikit-learn; `tol` nearly always ends it first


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
    for _ in range(_MOST_STEPS):
        labels, error = assign(points, cluster_means(points, labels))
        if previous - error <= tol * error:
            break
        previous = error
    return labels
