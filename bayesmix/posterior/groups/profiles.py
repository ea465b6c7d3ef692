"""What the groups look like in the table's own columns, and which columns tell them apart.

Two sets of clusters are as far apart as their Bhattacharyya distance, −log ∫ √(p q). For Gaussians it has a closed
form, and so has the distance without any one column, or with it alone (Fukunaga 1990, chapter 3).
"""

import numpy as np
from scipy import special

from bayesmix.core.arrays import Bools, Floats, diagonal
from bayesmix.core.mixture import Mixtures
from bayesmix.data.schema import Schema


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
    """log ∫ √(wₐ pₐ wᵦ pᵦ) for each two clusters, (K, K, 3, columns): with all, without each, and with each alone.

    The numeric columns come before the categorical ones.
    """
    own = schema.column_map.marginal(estimate, range(len(schema.columns)))
    unit = np.sqrt(diagonal(own.scales[0]).mean(axis=0))
    means, covariances, count = own.means[0] / unit, own.scales[0] / np.outer(unit, unit), own.weights.size
    # Until the end, the second of the three is what is lost without the column.
    volumes, distances = _log_determinants(covariances)[0], np.zeros((count, count, 3, len(unit)))
    for first in range(count - 1):
        later = slice(first + 1, None)
        average, offsets = (covariances[first] + covariances[later]) / 2, means[later] - means[first]
        pooled, precisions = _log_determinants(average)
        slopes = (precisions @ offsets[..., None])[..., 0]
        whole = (slopes * offsets).sum(axis=1, keepdims=True) + 0 * slopes
        squares = np.stack([whole, slopes**2 / diagonal(precisions), offsets**2 / diagonal(average)], axis=1)
        distances[first, later] = squares / 8 + (pooled - (volumes[first] + volumes[later]) / 2) / 2
    distances += distances.swapaxes(0, 1).copy()
    if estimate.probabilities is not None:
        roots = np.sqrt(estimate.probabilities[0])
        each = -np.log(np.einsum("acl,bcl->abc", roots, roots).clip(1e-6))
        whole = distances[:, :, 0, :1].sum(axis=2, keepdims=True) + each.sum(axis=2, keepdims=True)
        distances = np.concatenate([distances, np.stack([each] * 3, axis=2)], axis=3)
        distances[:, :, 0] = whole
    distances[:, :, 1] = distances[:, :, 0] - distances[:, :, 1]
    log_weights = np.log(estimate.weights[0] + 1e-300)
    return (log_weights[:, None] + log_weights)[..., None, None] / 2 - distances


def _log_determinants(covariances: Floats) -> tuple[Floats, Floats]:
    """The logs (M, 3, d) of the determinant and of each column's variance given the others and alone; the inverses."""
    precisions, variances = np.linalg.inv(covariances), diagonal(covariances)
    whole = np.linalg.slogdet(covariances)[1][:, None] + 0 * variances
    return np.stack([whole, -np.log(diagonal(precisions)), np.log(variances)], axis=1), precisions


def losses(overlaps: Floats, one: Bools, other: Bools) -> Floats:
    """The share of the distance between two sets of clusters that is lost without each column.

    Columns that repeat one another lose nothing singly. So they share the rest, by the distance in each alone.
    """
    if not (one.any() and other.any()):
        return np.zeros(overlaps.shape[3])
    across, *within = (
        special.logsumexp(2 * overlaps[np.ix_(a, b)], axis=(0, 1)) / 2
        for a, b in ((one, other), (one, one), (other, other))
    )
    whole, without, alone = (np.mean(within, axis=0) - across).clip(1e-12)
    lost = (1 - without / whole).clip(0)
    return lost + max(1 - lost.sum(), 0) * alone / max(alone.sum(), whole[0], 1e-9)


def leading(shares: Floats, names: tuple[str, ...]) -> tuple[str, ...]:
    """Up to three columns whose shares are at least a third of the largest, in falling order."""
    return tuple(names[at] for at in np.argsort(-shares, kind="stable")[:3] if shares[at] > shares.max() / 3)
