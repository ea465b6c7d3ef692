"""Draws from a prior, in plain NumPy."""

import numpy as np

from bayesmix.core.arrays import Floats, root_of_draw
from bayesmix.core.covariance_types import CovarianceType
from bayesmix.spec.gaussian import draw_wishart_root, wishart_dof
from bayesmix.spec.parameters import PriorParameters


def _draw_scales(prior: PriorParameters, form: int, n_draws: int, rng: np.random.Generator) -> Floats:
    if prior.scale_dof is None:
        return np.broadcast_to(prior.scale, (n_draws, *prior.scale.shape))
    standard = draw_wishart_root(np.full((n_draws, 1), prior.scale_dof), form, prior.mean.shape[1], rng)
    roots = np.linalg.cholesky(prior.scale / prior.scale_dof) @ standard
    return roots @ roots.mT


def _draw_covariances(dof: Floats, scales: Floats, form: int, rng: np.random.Generator) -> Floats:
    d = scales.shape[-1]
    standard = draw_wishart_root(np.broadcast_to(wishart_dof(dof, form, d), scales.shape[:2]), form, d, rng)
    roots = root_of_draw(scales) @ np.linalg.inv(standard).mT
    return roots @ roots.mT


def draw_parameters(
    prior: PriorParameters, covariance_type: CovarianceType, n_draws: int, rng: np.random.Generator
) -> dict[str, Floats]:
    """`weights`, `means` and `covariances`, and `scale` and `shrinkage` where those are unknown."""
    prior = prior.for_type(covariance_type)
    finite = prior.finite()
    scales = _draw_scales(finite, covariance_type.form, n_draws, rng)
    covariances = _draw_covariances(finite.dof, scales, covariance_type.form, rng)
    if covariance_type.shared:
        covariances[:] = covariances[:, :1]
    covariances[:, prior.pinned_covariances] = prior.scale[prior.pinned_covariances]
    shrinkage = prior.shrinkage[None]
    if prior.shrinkage_shape is not None:
        shrinkage = shrinkage * rng.gamma(prior.shrinkage_shape, 1 / prior.shrinkage_shape, (n_draws, 1))
    if prior.mean_covariance is None:
        roots: Floats = root_of_draw(covariances) / np.sqrt(shrinkage)[..., None, None]
    else:
        roots = np.linalg.cholesky(prior.mean_covariance)
    means = prior.mean + (roots @ rng.standard_normal((n_draws, *prior.mean.shape, 1)))[..., 0]
    draws = {
        "weights": rng.dirichlet(prior.concentration, n_draws),
        "means": means,
        "covariances": covariances,
    }
    if prior.scale_dof is not None:
        draws["scale"] = scales[:, 0]
    if prior.shrinkage_shape is not None:
        draws["shrinkage"] = shrinkage[:, 0]
    return draws
