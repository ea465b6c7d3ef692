"""The compiled sweeps of `IterativeOptimizer`. Import this module only where it is used: it loads Numba.

Moving a row x from cluster i to cluster j changes the scatter within clusters by vvᵀ − uuᵀ, where
u = √(nᵢ/(nᵢ − 1)) (x − mᵢ) and v = √(nⱼ/(nⱼ + 1)) (x − mⱼ). Every criterion's change follows from that.
Both sweeps write each row's best change to `margins`, and return the number of moves and their total change.
"""

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.compiled import inlined_step, kernel

# A gain below this fraction of its terms may be rounding, and chasing it could cycle for ever.
_SLACK = 1e-11
# A move that shrinks |S_W| by this factor leaves too few digits in the updated inverse.
_COLLAPSE = 1e-4


@inlined_step
def _move(points: Floats, row: int, target: int, labels: Ints, sizes: Floats, centres: Floats) -> None:
    source = labels[row]
    sizes[source] -= 1
    sizes[target] += 1
    for j in range(points.shape[1]):
        centres[source, j] -= (points[row, j] - centres[source, j]) / sizes[source]
        centres[target, j] += (points[row, j] - centres[target, j]) / sizes[target]
    labels[row] = target


@inlined_step
def _fill_distances(points: Floats, row: int, centres: Floats, distances: Floats) -> None:
    """Squared distances to the centres, four at a time, since a loop over a few columns is mostly overhead."""
    last = len(centres) - 1
    for a in range(0, len(centres), 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        to_a = to_b = to_c = to_d = 0.0
        for j in range(points.shape[1]):
            to_a += (points[row, j] - centres[a, j]) ** 2
            to_b += (points[row, j] - centres[b, j]) ** 2
            to_c += (points[row, j] - centres[c, j]) ** 2
            to_d += (points[row, j] - centres[d, j]) ** 2
        distances[a], distances[b], distances[c], distances[d] = to_a, to_b, to_c, to_d


@kernel
def sweep_squared_error(
    points: Floats, labels: Ints, margins: Floats, sizes: Floats, centres: Floats
) -> tuple[int, float]:
    """Move each row in turn to the cluster where it lowers the squared error most."""
    distances, joins = np.empty(len(sizes)), np.empty(len(sizes))
    for k in range(len(sizes)):
        joins[k] = sizes[k] / (sizes[k] + 1)
    n_moves, change = 0, 0.0
    for row in range(len(points)):
        source = labels[row]
        _fill_distances(points, row, centres, distances)
        saved = distances[source] * sizes[source] / (sizes[source] - 1) if sizes[source] > 1 else 0.0
        distances[source] = least = np.inf
        for k in range(len(sizes)):
            distances[k] *= joins[k]
            least = distances[k] if distances[k] < least else least
        margins[row] = least - saved
        if least < saved * (1 - _SLACK):
            length, target = 0.0, source
            for j in range(points.shape[1]):
                length += points[row, j] ** 2
            for k in range(len(sizes)):
                target = k if distances[k] == least else target
            if saved - least > _SLACK**2 * length:  # equal rows are not exactly at their computed mean
                _move(points, row, target, labels, sizes, centres)
                for k in (source, target):
                    joins[k] = sizes[k] / (sizes[k] + 1)
                n_moves, change = n_moves + 1, change + least - saved
    return n_moves, change


@inlined_step
def _multiply(matrix: Floats, vectors: Floats, row: int, products: Floats, at: int) -> None:
    for i in range(len(matrix)):
        total = 0.0
        for j in range(len(matrix)):
            total += matrix[i, j] * vectors[row, j]
        products[at, i] = total


@inlined_step
def _forms(
    points: Floats, row: int, centres: Floats, images: Floats, a: int, b: int, weight: float
) -> tuple[float, float]:
    """uᵀAv and uᵀA²v for the row's offsets from centres a and b. `images` is A times each centre, then the row."""
    once = twice = 0.0
    for j in range(points.shape[1]):
        image = images[len(centres), j] - images[b, j]
        once += (points[row, j] - centres[a, j]) * image
        twice += (images[len(centres), j] - images[a, j]) * image
    return weight * once, weight * twice


@inlined_step
def _update_inverse(
    inverse: Floats, images: Floats, source: int, target: int, uu: float, uv: float, vv: float
) -> None:
    """Woodbury's identity, given the inverse of its 2 × 2 core for the two plain offsets."""
    last = len(images) - 1
    for i in range(len(inverse)):
        u, v = images[last, i] - images[source, i], images[last, i] - images[target, i]
        for j in range(len(inverse)):
            inverse[i, j] += (uu * u + uv * v) * (images[last, j] - images[source, j])
            inverse[i, j] += (uv * u + vv * v) * (images[last, j] - images[target, j])


@kernel
def sweep_scatter(
    points: Floats,
    labels: Ints,
    margins: Floats,
    sizes: Floats,
    centres: Floats,
    inverse: Floats,
    by_trace: bool,
) -> tuple[int, float]:
    """Move each row in turn to lower log |S_W|, or with `by_trace` −tr S_W⁻¹, keeping `inverse` = S_W⁻¹.

    The change is NaN if the sweep stopped after a move that all but collapsed S_W.
    """
    n_clusters = len(sizes)
    images = np.empty((n_clusters + 1, points.shape[1]))
    n_moves, change, stale = 0, 0.0, True
    for row in range(len(points)):
        source = labels[row]
        margins[row] = np.inf
        if sizes[source] == 1:
            continue
        for k in range(n_clusters if stale else 0):
            _multiply(inverse, centres, k, images, k)
        stale = False
        _multiply(inverse, points, row, images, n_clusters)
        leave = sizes[source] / (sizes[source] - 1)
        uu, uu2 = _forms(points, row, centres, images, source, source, leave)
        target, best = source, (0.0, 0.0, 0.0, 0.0)
        for k in range(n_clusters):
            if k == source:
                continue
            join = sizes[k] / (sizes[k] + 1)
            vv, vv2 = _forms(points, row, centres, images, k, k, join)
            uv, uv2 = _forms(points, row, centres, images, source, k, np.sqrt(leave * join))
            ratio = max((1 - uu) * (1 + vv) + uv**2, 1e-100)  # of the new determinant to the old
            cost = ((1 - uu) * vv2 + 2 * uv * uv2 - (1 + vv) * uu2) / ratio if by_trace else ratio - 1
            if cost < margins[row]:
                margins[row], target, best = cost, k, (join, vv, uv, ratio)
        if margins[row] < -1e-14 - 100 * _SLACK * (uu2 if by_trace else uu):
            join, vv, uv, ratio = best
            _move(points, row, target, labels, sizes, centres)
            if ratio < _COLLAPSE:
                return n_moves + 1, np.nan
            cross = -uv * np.sqrt(leave * join) / ratio
            _update_inverse(
                inverse, images, source, target, leave * (1 + vv) / ratio, cross, join * (uu - 1) / ratio
            )
            n_moves, stale = n_moves + 1, True
            change += margins[row] if by_trace else np.log(ratio)
    return n_moves, change
