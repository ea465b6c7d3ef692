"""From scatter matrices to covariances, for all 14 types at once (Celeux & Govaert 1995).

Write Σₖ = λₖ Cₖ with |Cₖ| = 1. A type's shape and orientation letters say how Cₖ follows from the scatter
matrices, and its volume letter how λₖ follows from Cₖ. For nine types one pass gives the maximum. For VEI,
VEE, EVE, VVE and VEV a pass improves on the previous volumes and axes, which is all that EM needs to climb
(Meng & Rubin 1993).
"""

from functools import cache
from itertools import pairwise

import numpy as np

from bayesmix.core.arrays import Bools, Floats, Ints, diagonal
from bayesmix.core.covariance_types import DIAGONAL, FULL, SPHERICAL
from bayesmix.core.latent import inverse_and_log_det
from bayesmix.em.batch import FORMS, ORIENTATIONS, SHAPES, VOLUMES

_EQUAL_VOLUME = VOLUMES == "E"
_POOLED = (SHAPES == "E") & (ORIENTATIONS != "V")
_TURNED_COPIES = (SHAPES == "E") & (ORIENTATIONS == "V")
_COMMON_AXES = (SHAPES == "V") & (ORIENTATIONS == "E")
_ITERATIVE = _COMMON_AXES | (~_EQUAL_VOLUME & (SHAPES == "E"))
_FEW_FEATURES = 7  # up to here one call for all types is the quickest

# The matrices, their inverses, their log determinants (not finite for a singular one), and any common axes.
Covariances = tuple[Floats, Floats, Floats, Floats]


def improve(types: Ints, counts: Floats, scatters: Floats, log_dets: Floats, axes: Floats) -> Covariances:
    """One pass from the previous covariances, of which only `log_dets` and `axes` matter."""
    n_features = scatters.shape[-1]
    relative_volumes = np.exp((log_dets - log_dets[:, :1]) / n_features)
    shapes, axes = _shapes(types, counts, scatters, relative_volumes, axes)
    inverses, shape_log_dets = (
        inverse_and_log_det(shapes) if n_features <= _FEW_FEATURES else _invert_by_type(types, shapes)
    )
    norms = np.exp(shape_log_dets / n_features)
    traces = np.einsum("bkij,bkij->bk", scatters, inverses) * norms
    pooled = traces.sum(axis=1, keepdims=True) / counts.sum(axis=1, keepdims=True)
    volumes = np.where(_EQUAL_VOLUME[types, None], pooled, traces / counts) / n_features
    factors = (volumes / norms)[..., None, None]
    return shapes * factors, inverses / factors, n_features * np.log(volumes), axes


def solve(types: Ints, counts: Floats, scatters: Floats, max_passes: int) -> Covariances:
    """Estimate from scratch: repeat `improve` until the volumes settle."""
    current = improve(types, counts, scatters, np.zeros_like(counts), principal_axes(scatters))
    for _ in range(max_passes - 1 if _ITERATIVE[types].any() else 0):
        log_dets, axes = current[2:]
        current = improve(types, counts, scatters, log_dets, axes)
        if not (np.abs(current[2] - log_dets) > 1e-11).any():
            break
    return current


def principal_axes(matrices: Floats) -> Floats:
    """The eigenvectors of each fit's summed matrices, which are their own if they share an orientation."""
    return _eigh(matrices.sum(axis=1))[1]


def _shapes(
    types: Ints, counts: Floats, scatters: Floats, volumes: Floats, axes: Floats
) -> tuple[Floats, Floats]:
    """Each Cₖ up to a factor, and the common axes."""
    shapes, axes, identity = scatters.copy(), axes.copy(), np.eye(scatters.shape[-1])
    if len(at := _POOLED[types].nonzero()[0]):
        shapes[at] = np.einsum("bkij,bk->bij", scatters[at], 1 / volumes[at])[:, None]
    if len(at := (FORMS[types] == DIAGONAL).nonzero()[0]):
        shapes[at] *= identity
    if len(at := (FORMS[types] == SPHERICAL).nonzero()[0]):
        shapes[at] = identity
    if len(at := _TURNED_COPIES[types].nonzero()[0]):
        spreads, own_axes = _eigh(scatters[at])
        common_spreads = (spreads / volumes[at, :, None]).sum(axis=1)
        shapes[at] = (own_axes * common_spreads[:, None, None]) @ own_axes.mT
    if len(at := _COMMON_AXES[types].nonzero()[0]):
        turned, spreads = _common_orientation(scatters[at], counts[at], axes[at], _EQUAL_VOLUME[types[at]])
        shapes[at] = (turned[:, None] * spreads[:, :, None]) @ turned[:, None].mT
        axes[at] = turned
    return shapes, axes


def _invert_by_type(types: Ints, shapes: Floats) -> tuple[Floats, Floats]:
    """A diagonal shape needs no factoring, and one that all components share needs only one."""
    inverses, log_dets = np.zeros_like(shapes), np.empty(shapes.shape[:2])
    full = FORMS[types] == FULL
    spreads = diagonal(shapes)[~full]
    np.einsum("bkii->bki", inverses)[~full], log_dets[~full] = 1 / spreads, np.log(spreads).sum(axis=2)
    for at, components in ((full & _POOLED[types], slice(1)), (full & ~_POOLED[types], slice(None))):
        if at.any():
            inverses[at], log_dets[at] = inverse_and_log_det(shapes[at, components])
    return inverses, log_dets


def _eigh(matrices: Floats) -> tuple[Floats, Floats]:
    # A fit that has just failed is still in the batch, and its NaN would make LAPACK raise for all.
    return np.linalg.eigh(np.where(np.isfinite(matrices), matrices, 0.0))


@cache
def _round_robin(size: int) -> tuple[list[Ints], list[Ints]]:
    """Orders of the axes in which every pair is adjacent once, and the shuffles from each to the next."""
    ring = size - 1 + size % 2
    orders = []
    for turn in range(ring):
        pairs = [(turn + sign * step) % ring for step in range(1, ring // 2 + 1) for sign in (1, -1)]
        orders.append(np.array([*pairs, turn, *range(ring, size)]))
    shuffles = [np.argsort(before)[after] for before, after in pairwise([np.arange(size), *orders])]
    return orders, shuffles


def _scatter_along(axes: Floats, images: Floats) -> Floats:
    """The diagonal of Dᵀ Wₖ D, from D and the products Wₖ D."""
    return np.einsum("bij,bkij->bkj", axes, images)


def _common_orientation(
    scatters: Floats, counts: Floats, axes: Floats, equal_volume: Bools
) -> tuple[Floats, Floats]:
    """Improve `axes` by one rotation of every pair. Returns them, and each component's scatter along them.

    The common orientation D of EVE and VVE minimises Σₖ tr(Dᵀ Wₖ D Pₖ), for diagonal precisions Pₖ. Plane rotations
    (Flury & Gautschi 1986) do so exactly for each pair of axes, and stay quick when the columns' scales differ
    greatly, unlike the majoriser of Browne & McNicholas (2014). With a pair of axes held as one complex vector a
    rotation is a multiplication, and all the disjoint pairs of a round turn at once.
    """
    size = axes.shape[-1]
    paired = size - size % 2
    # D, followed by each Wₖ D: a rotation turns the columns of all of them alike.
    stack = np.concatenate([axes[:, None], scatters @ axes[:, None]], axis=1)
    spreads = _scatter_along(axes, stack[:, 1:])
    sizes = np.where(equal_volume[:, None], np.exp(np.log(spreads).mean(axis=2)), counts)
    precisions = sizes[..., None] / spreads
    for order, shuffle in zip(*_round_robin(size), strict=True):
        stack = stack.take(shuffle, axis=3)
        planes = stack[..., :paired].view(complex)
        contrast = precisions[..., order[1:paired:2]] - precisions[..., order[0:paired:2]]
        pull = (_scatter_along(planes[:, 0], planes[:, 1:]) * contrast).sum(axis=1)
        planes *= np.exp(-0.5j * np.arctan2(pull.imag, pull.real))[:, None, None]
    return stack[:, 0], _scatter_along(stack[:, 0], stack[:, 1:])
