"""From scatter matrices to covariances, for all 14 types at once (Celeux & Govaert 1995).

Write Σₖ = λₖ Cₖ with |Cₖ| = 1. A type's shape and orientation letters say how Cₖ follows from the scatter
matrices, and its volume letter how λₖ follows from Cₖ. For nine types one pass gives the maximum. For VEI,
VEE, EVE, VVE and VEV a pass improves on the previous volumes and axes, which is all that EM needs to climb
(Meng & Rubin 1993).
"""

from typing import NamedTuple

import numpy as np

from bayesmix.core.arrays import Floats, Ints, diagonal
from bayesmix.core.covariance_types import DIAGONAL, FULL, SPHERICAL
from bayesmix.em.batch import FORMS, ORIENTATIONS, SHAPES, VOLUMES
from bayesmix.em.inversion import invert
from bayesmix.em.orientation import common_orientation

_EQUAL_VOLUME = VOLUMES == "E"
_POOLED = (SHAPES == "E") & (ORIENTATIONS != "V")
_TURNED_COPIES = (SHAPES == "E") & (ORIENTATIONS == "V")
_COMMON_AXES = (SHAPES == "V") & (ORIENTATIONS == "E")
_ITERATIVE = _COMMON_AXES | (~_EQUAL_VOLUME & (SHAPES == "E"))
_FEW_FEATURES = 7  # up to here one call for all types is the quickest


class Covariances(NamedTuple):
    matrices: Floats
    precisions: Floats
    log_dets: Floats  # not finite where the estimate is singular
    axes: Floats


def improve(types: Ints, counts: Floats, scatters: Floats, log_dets: Floats, axes: Floats) -> Covariances:
    """One pass from the previous covariances, of which only `log_dets` and `axes` matter."""
    n_features = scatters.shape[-1]
    relative_volumes = np.exp((log_dets - log_dets[:, :1]) / n_features)
    shapes, axes = _shapes(types, counts, scatters, relative_volumes, axes)
    inverses, shape_log_dets = (
        invert(shapes) if n_features <= _FEW_FEATURES else _invert_by_type(types, shapes)
    )
    norms = np.exp(shape_log_dets / n_features)
    traces = np.einsum("bkij,bkij->bk", scatters, inverses) * norms
    pooled = traces.sum(axis=1, keepdims=True) / counts.sum(axis=1, keepdims=True)
    volumes = np.where(_EQUAL_VOLUME[types, None], pooled, traces / counts) / n_features
    factors = (volumes / norms)[..., None, None]
    return Covariances(shapes * factors, inverses / factors, n_features * np.log(volumes), axes)


def solve(types: Ints, counts: Floats, scatters: Floats, max_passes: int) -> Covariances:
    """Estimate from scratch: repeat `improve` until the volumes settle."""
    current = improve(types, counts, scatters, np.zeros_like(counts), principal_axes(scatters))
    for _ in range(max_passes - 1 if _ITERATIVE[types].any() else 0):
        previous, current = current, improve(types, counts, scatters, current.log_dets, current.axes)
        if not (np.abs(current.log_dets - previous.log_dets) > 1e-11).any():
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
        turned, spreads = common_orientation(scatters[at], counts[at], axes[at], _EQUAL_VOLUME[types[at]])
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
            inverses[at], log_dets[at] = invert(shapes[at, components])
    return inverses, log_dets


def _eigh(matrices: Floats) -> tuple[Floats, Floats]:
    # A fit that has just failed is still in the batch, and its NaN would make LAPACK raise for all.
    return np.linalg.eigh(np.where(np.isfinite(matrices), matrices, 0.0))
