"""What the groups look like in the table's own columns, and which columns tell them apart.

Two sets of clusters are as far apart as their Bhattacharyya distance, −log ∫ √(p q). For Gaussians it has a closed
form, and so has the distance without any one column (Fukunaga 1990, chapter 3).
"""

import numpy as np
from scipy import special

from bayesmix.core.arrays import Bools, Floats, diagonal
from bayesmix.core.mixture import Mixtures
from bayesmix.data.schema import Schema

_MOST_NAMED = 3


def moments_of_rows(values: Floats, memberships: Floats) -> tuple[Floats, Floats]:
    """Each group's mean (G, d) and covariance (G, d, d) over the cells that are not empty.

    `memberships` (n, G) is how much each row counts in each group.
    """
    seen, means, covariances = ~np.isnan(values), [], []
    filled = np.where(seen, values, 0.0)
    for weights in memberships.T + 1e-200 * memberships.any(axis=1):
        totals = np.maximum(weights @ seen, 1e-300)
        means.append(weights @ filled / totals)
        offsets = (filled - means[-1]) * seen * np.sqrt(weights[:, None] / totals)
        covariances.append(offsets.T @ offsets)
    return np.array(means), np.array(covariances)


def log_overlaps(estimate: Mixtures, schema: Schema) -> Floats:
    """log ∫ √(wₐ pₐ wᵦ pᵦ) for each two clusters, (K, K, 1 + columns): with all columns, then without each.

    The numeric columns come before the categorical ones.
    """
    own = schema.column_map.marginal(estimate, range(len(schema.columns)))
    unit = np.sqrt(diagonal(own.scales[0]).mean(axis=0))
    means, covariances, count = own.means[0] / unit, own.scales[0] / np.outer(unit, unit), own.weights.size
    volumes = _log_determinants(covariances, np.linalg.inv(covariances))
    distances = np.zeros((count, *volumes.shape))
    for first in range(count - 1):
        later = slice(first + 1, None)
        average, offsets = (covariances[first] + covariances[later]) / 2, means[later] - means[first]
        precisions = np.linalg.inv(average)
        slopes = (precisions @ offsets[..., None])[..., 0]
        lost = np.pad(slopes**2 / diagonal(precisions), [(0, 0), (1, 0)])
        squares = (slopes * offsets).sum(axis=1, keepdims=True) - lost
        ratios = _log_determinants(average, precisions) - (volumes[first] + volumes[later]) / 2
        distances[first, later] = distances[later, first] = squares / 8 + ratios / 2
    if estimate.probabilities is not None:
        roots = np.sqrt(estimate.probabilities[0])
        each = -np.log(np.einsum("acl,bcl->abc", roots, roots).clip(1e-6))
        distances = np.dstack([distances, distances[..., :1] - each]) + each.sum(axis=2, keepdims=True)
    log_weights = np.log(estimate.weights[0] + 1e-300)
    return (log_weights[:, None] + log_weights)[..., None] / 2 - distances


def _log_determinants(covariances: Floats, precisions: Floats) -> Floats:
    """Of the whole matrices, then without each column."""
    return np.linalg.slogdet(covariances)[1][:, None] + np.pad(np.log(diagonal(precisions)), [(0, 0), (1, 0)])


def losses(overlaps: Floats, one: Bools, other: Bools) -> Floats:
    """The share of the distance between two sets of clusters that is lost without each column."""
    if not (one.any() and other.any()):
        return np.zeros(overlaps.shape[2] - 1)
    across, *within = (
        special.logsumexp(2 * overlaps[np.ix_(a, b)], axis=(0, 1)) / 2
        for a, b in ((one, other), (one, one), (other, other))
    )
    distances = np.mean(within, axis=0) - across
    return (1 - distances[1:] / max(distances[0], 1e-9)).clip(0, 1)


def leading(shares: Floats, names: tuple[str, ...]) -> tuple[str, ...]:
    """The few columns whose shares are at least a third of the largest, in falling order."""
    order = np.argsort(-shares, kind="stable")[:_MOST_NAMED]
    return tuple(names[at] for at in order if shares[at] > shares.max() / _MOST_NAMED)
