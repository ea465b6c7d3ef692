"""Ways to cut one component of a fit in two, as starts for the fit with one component more."""

import numpy as np

from bayesmix.core.arrays import Floats, diagonal
from bayesmix.em.batch import Parameters

_MOST_SPLIT = 10  # components that a thorough list tries in each way, which bounds its cost for a large K
_OVERLAPPING = 0.2  # below it the likelihood has no ridge; the chance that a row of the smaller component is drawn into the other
_TAIL = 0.05  # the smaller share of an unequal cut: past the middle maximum, and still some rows


def propose(
    values: Floats, weights: Floats, shares: Floats, *, thorough: bool, halos: bool = True
) -> list[Floats]:
    """Responsibilities (K + 1, n) that split one of the K components in `shares`.

    `values` is (d, n), in the units that define a component's long axis, with NaN for a missing cell.
    The two quick proposals cut the widest component across its long axis, and the least Gaussian one along its
    most bimodal direction, which finds two thin, parallel clusters. A thorough list cuts many components in both
    ways, and with `halos` also into a core and a halo, which equal covariances cannot keep apart.
    """
    masses = shares * weights
    counts = masses.sum(axis=1) + 1e-300
    masses = masses / counts[:, None]
    residuals = _residuals(values, masses)
    covariances = (residuals * masses[:, None]) @ residuals.mT
    spreads, axes = np.linalg.eigh(covariances)
    floor = 1e-12 * spreads[:, -1:] + 1e-100
    whitened = (axes / np.sqrt(np.maximum(spreads, floor))[:, None]).mT @ residuals
    radii = np.einsum("kin,kin->kn", whitened, whitened)
    columns = residuals / np.sqrt(np.maximum(diagonal(covariances), floor))[..., None]
    projections = np.concatenate([whitened, columns], axis=1)

    squares = projections * projections
    skewness = ((squares * projections) @ masses[..., None])[..., 0]
    kurtosis = ((squares * squares) @ masses[..., None])[..., 0]
    # Kurtosis − skewness² is 3 for a Gaussian, and falls to 1 for two points, whatever their weights.
    unimodality = np.where(kurtosis > 0.5, np.maximum(kurtosis - skewness**2, 1.0), 1e6)
    components, best = np.arange(len(shares)), unimodality.argmin(axis=1)
    bimodal_sides = projections[components, best] > skewness[components, best, None] / 2
    long_sides = whitened[:, -1] > 0
    most = _MOST_SPLIT if thorough else 1
    widest = np.argsort(-counts * spreads[:, -1], kind="stable")[:most]
    least_gaussian = np.argsort(np.sqrt(counts) * np.log(unimodality[components, best] / 3), kind="stable")[
        :most
    ]
    cuts = [(k, long_sides[k]) for k in widest] + [(k, bimodal_sides[k]) for k in least_gaussian]
    if thorough and halos:
        cuts += [(k, radii[k] > len(values)) for k in widest]
    return [_cut(shares, int(k), side) for k, side in cuts]


def unequal(values: Floats, weights: Floats, shares: Floats, fit: Parameters) -> list[Floats]:
    """Responsibilities that cut the two components that overlap most anew, near each end; none if all are apart.

    Between such a pair the likelihood is a long ridge, and an even cut leads to the maximum in its middle.
    """
    masses = shares * weights
    counts = masses.sum(axis=1) + 1e-300
    overlaps = np.triu(masses @ shares.T / np.minimum.outer(counts, counts), 1)
    if overlaps.max() < _OVERLAPPING:
        return []
    one, other = np.unravel_index(overlaps.argmax(), overlaps.shape)
    direction = (fit.precisions[one] + fit.precisions[other]) @ (fit.means[one] - fit.means[other])
    order = np.argsort(direction @ np.where(np.isnan(values), fit.means[one, :, None], values))
    ranks = np.empty(len(order))
    ranks[order] = np.cumsum((masses[one] + masses[other])[order]) / (counts[one] + counts[other])
    merged = shares.copy()
    merged[one] += merged[other]
    return [_cut(np.delete(merged, other, axis=0), int(one), ranks > end) for end in (_TAIL, 1 - _TAIL)]


def _residuals(values: Floats, masses: Floats) -> Floats:
    """(K, d, n), from each component's mean, and 0 in a missing cell."""
    observed = ~np.isnan(values)
    filled = np.where(observed, values, 0.0)
    means = (masses @ filled.T) / (masses @ observed.T + 1e-300)
    return (filled - means[..., None]) * observed


def _cut(shares: Floats, component: int, side: np.ndarray) -> Floats:
    # An eigenvector's sign is arbitrary, and must not decide which half keeps the component's place.
    result = np.concatenate([shares, shares[component, None] * (side != side[shares[component].argmax()])])
    result[component] -= result[-1]
    return result
