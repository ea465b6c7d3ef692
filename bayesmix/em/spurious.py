"""Which candidates the data cannot support, and which maxima are spurious.

A mixture's likelihood is unbounded, and beside each singularity lie high local maxima in which a component
fits a few rows that happen to be close together (McLachlan & Peel 2000, section 3.10).
"""

import numpy as np
from scipy.special import gammaln

from bayesmix.core.arrays import Bools, Floats, Ints, diagonal
from bayesmix.core.covariance_types import FULL, CovarianceType
from bayesmix.em.batch import ORIENTATIONS, SHAPES, SHARED, TYPES, Fits, ParameterBatch, Status, take
from bayesmix.em.maximisation import Objective, parts
from bayesmix.spec.parameters import STIFFNESS

FEW_DIGITS = 1e-11  # a difference that is this share of its terms is mostly rounding error
_ROWS_PER_COMPONENT = 3  # the fewest that leave a variance something to estimate
_ROWS_PER_WIDE_COMPONENT = 10  # with more columns than rows, any few rows look like a cluster
_THIN = 0.05  # a variance this far below the average component's
_FEW_ROWS_PER_FEATURE = 10  # with more, chance cannot make a component thin
_LOG_UNLIKELY = np.log(0.01)  # a tight set of rows is real if chance would give one in 1% of data sets
_CAN_TURN = (ORIENTATIONS == "V") | ((ORIENTATIONS == "E") & (SHAPES == "V"))

REASONS = {
    Status.SINGULAR: "a covariance became singular: a component collapsed on ties or on too few rows",
    Status.EMPTY: "a component lost all its rows",
    Status.FEW_ROWS: "a component kept too few rows for a covariance of its own",
    Status.CHANCE: "a component collapsed on a few rows that lie close together by chance",
    Status.BELOW_NESTED: "every maximum was spurious, or below that of a simpler type nested in this one",
    Status.NOT_SCORED: "it trailed on points, and is too slow to score on intervals unless it is listed alone",
}


def unsupported(index: int, n_components: int, n_rows: float, n_features: int, *, choosing: bool) -> str:
    """Why maximum likelihood is not even tried, or "". To be `choosing` among models takes rows to spare."""
    needed = n_components + 1.0
    if TYPES[index].form == FULL:
        needed = n_components + n_features * (2 if choosing and n_components > 1 else 1)
    if n_components > 1 and not SHARED[index]:
        needed = max(needed, n_components * float(np.ceil(_rows_needed(np.array(index), n_features))))
    return f"too few rows: this model needs {needed:.0f}" if n_rows < needed else ""


def unsuited(covariance_type: CovarianceType, objective: Objective) -> str:
    """Why a type cannot take the objective's prior, or ""."""
    assert objective.prior is not None
    dof, scale = objective.prior.dof, objective.prior.scale
    if objective.class_types or (covariance_type.conjugate and not covariance_type.shared):
        return ""
    if not ((dof == dof[0]).all() and (scale == scale[0]).all()):
        return "this type ties the covariances together, but the prior's dof or scale differs by component"
    pinned = dof[0] >= STIFFNESS and not covariance_type.conjugate
    return "only a conjugate type can have a pinned covariance" if pinned else ""


def too_many_components(n_components: int, n_rows: float, n_features: int) -> str:
    """Why a search over K leaves this one out, or "". With nearly a component a row, BIC always rises."""
    needed = n_components * (_ROWS_PER_COMPONENT if n_rows > n_features else _ROWS_PER_WIDE_COMPONENT)
    return f"too few rows: a search needs {needed} for this K" if n_components > 1 and n_rows < needed else ""


def collapse(parameters: ParameterBatch, objective_values: Floats, least_variances: Floats) -> Ints:
    """The `Status` of each fit by the checks that are cheap enough for every iteration."""
    variances = 1 / diagonal(parameters.precisions)  # of each column, given the others
    floors = np.maximum(FEW_DIGITS * diagonal(parameters.covariances), least_variances)
    finite = np.isfinite(objective_values + parameters.log_dets.sum(axis=1))
    return np.where(finite & (variances > floors).all(axis=(1, 2)), 0, int(Status.SINGULAR))


def screen(fits: Fits, objective: Objective, rows_per_weight: float) -> Fits:
    """Mark the fits that have an empty or a spurious component. A prior rules the latter out by itself."""
    n_features = fits.parameters.means.shape[2]
    if objective.prior is not None or (fits.n_components == 1 and objective.noise_widths is None):
        return fits
    counts = fits.moments.gaussians.counts * rows_per_weight
    status = fits.status.copy()
    for types, members in parts(fits.types, objective) if n_features else ():
        least, own = counts[:, members].min(axis=1), fits.sound & ~SHARED[types]
        if len(at := np.flatnonzero(own & (least < _FEW_ROWS_PER_FEATURE * (n_features + 1)))):
            suspects = take(fits.parameters, at).of_components(members)
            status[at[_thin_by_chance(types[at], suspects, counts[at, members])]] = Status.CHANCE
        status[own & (least < _rows_needed(types, n_features))] = Status.FEW_ROWS
    if objective.known_weights is None:
        status[fits.sound & (counts.min(axis=1) < 0.5)] = Status.EMPTY
    return fits._replace(status=status)


def _exactly_fitted(types: Ints, n_features: int) -> Ints:
    """How many rows a component can pass through exactly: d if it can turn to their plane, else one."""
    return np.where(_CAN_TURN[types], n_features, 1)


def _rows_needed(types: Ints, n_features: int) -> Floats:
    """Two more than it fits exactly, less half a row because counts are fractional."""
    return _exactly_fitted(types, n_features) + 1.5


def _thin_by_chance(types: Ints, parameters: ParameterBatch, counts: Floats) -> Bools:
    """Whether a small, thin component holds rows that its neighbour could well have put so close together.

    Let ρ be its variances relative to the average component's, and D its distance from the nearest other
    component. A row of that neighbour falls inside it with probability about p = exp(−D²/2) Π √min(ρ, 1),
    so about C(n, m) pᵐ sets of m rows are as tight by chance, not counting the rows that it fits exactly.
    """
    n_components, n_features = parameters.means.shape[1:]
    ratios = _relative_variances(parameters)
    suspect = (ratios[..., 0] < _THIN) & (counts < _FEW_ROWS_PER_FEATURE * (n_features + 1))
    gaps = parameters.means[:, None] - parameters.means[:, :, None]
    distances = ((gaps @ parameters.precisions) * gaps).sum(axis=3) + np.diag(np.full(n_components, np.inf))
    total = counts.sum(axis=1, keepdims=True)
    log_sets = gammaln(total + 1) - gammaln(counts + 1) - gammaln(total - counts + 1)
    free_rows = counts - _exactly_fitted(types, n_features)[:, None]
    log_inside = (np.log(np.clip(ratios, 1e-300, 1)).sum(axis=2) - distances.min(axis=1)) / 2
    return (suspect & (log_sets + free_rows * log_inside > _LOG_UNLIKELY)).any(axis=1)


def _relative_variances(parameters: ParameterBatch) -> Floats:
    """The eigenvalues of each covariance against the weighted average of them all, in rising order."""
    shares = parameters.weights / parameters.weights.sum(axis=1, keepdims=True)
    average = np.einsum("bk,bkij->bij", shares, parameters.covariances)
    scales = np.sqrt(diagonal(average))[:, None]
    spreads, axes = np.linalg.eigh(average / scales / scales.mT)
    whiten = (axes / np.sqrt(np.maximum(spreads, 1e-16))[:, None] / scales.mT)[:, None]
    return np.linalg.eigvalsh(whiten.mT @ parameters.covariances @ whiten)
