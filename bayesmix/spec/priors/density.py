"""A prior's log density, in plain NumPy.

It is that of the unknown numbers alone: a shared covariance counts once, a spherical one as one variance, and a
pinned value not at all.
"""

from collections.abc import Mapping

import numpy as np
from scipy import special, stats

from bayesmix.core.arrays import Bools, Floats, diagonal
from bayesmix.core.covariance_types import FULL, SPHERICAL, CovarianceType
from bayesmix.spec.gaussian import wishart_dof
from bayesmix.spec.parameters import PriorParameters


def _log_wishart(matrices: Floats, dof: Floats, rate: Floats, form: int, *, inverse: bool) -> Floats:
    """Of matrices that are Wishart(dof, rate⁻¹), or whose inverses are. Other forms are products over the diagonal."""
    if form != FULL:
        width = 1 if form == SPHERICAL else None
        matrices, rate = (diagonal(each)[..., :width, None, None] for each in (matrices, rate))
        return _log_wishart(matrices, dof[..., None], rate, FULL, inverse=inverse).sum(axis=-1)
    d, log_det = matrices.shape[-1], np.linalg.slogdet(matrices)[1]
    trace = (rate * (np.linalg.inv(matrices) if inverse else matrices)).sum(axis=(-2, -1))
    power = (-dof if inverse else dof) - d - 1
    kernel = dof * np.linalg.slogdet(rate / 2)[1] + power * log_det - trace
    return kernel / 2 - special.multigammaln(dof / 2, d)


def _log_normal(offsets: Floats, covariances: Floats) -> Floats:
    distances = (offsets * np.linalg.solve(covariances, offsets[..., None])[..., 0]).sum(axis=-1)
    return -(distances + np.linalg.slogdet(2 * np.pi * covariances)[1]) / 2


def log_densities(
    prior: PriorParameters, covariance_type: CovarianceType, values: Mapping[str, Floats], used: Bools
) -> dict[str, Floats]:
    """For S draws as `draw_parameters` gives them, each variable's term (S,). Only `used` (S, K) components count."""
    form, finite, d = covariance_type.form, prior.finite(), prior.mean.shape[1]
    scale, shrinkage, found = finite.scale, finite.shrinkage, {}
    masses, weights = prior.concentration, np.maximum(values["weights"], np.finfo(float).tiny)
    terms = (masses - 1) * np.log(weights) - special.gammaln(masses)
    found["weights"] = terms.sum(axis=1, where=used) + special.gammaln(used @ masses)
    if not d:
        return found
    if prior.scale_dof is not None:
        rate, scale = prior.scale_dof * np.linalg.inv(scale[0]), values["scale"][:, None]
        found["scale"] = _log_wishart(scale[:, 0], np.array(prior.scale_dof), rate, form, inverse=False)
    if (shape := prior.shrinkage_shape) is not None:
        found["shrinkage"] = stats.gamma.logpdf(values["shrinkage"], shape, scale=shrinkage[0] / shape)
        shrinkage = values["shrinkage"][:, None]
    covariances, counted = values["covariances"], used & ~prior.pinned_covariances
    if covariance_type.shared:
        counted &= counted.cumsum(axis=1) == 1
    terms = _log_wishart(covariances, wishart_dof(finite.dof, form, d), scale, form, inverse=True)
    found["covariances"] = terms.sum(axis=1, where=counted)
    spread = (
        covariances / shrinkage[..., None, None] if prior.mean_covariance is None else prior.mean_covariance
    )
    found["means"] = _log_normal(values["means"] - prior.mean, spread).sum(
        axis=1, where=used & ~prior.pinned_means
    )
    return found
