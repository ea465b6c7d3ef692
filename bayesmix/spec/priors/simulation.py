"""Draws from a prior, in plain NumPy."""

import numpy as np

from bayesmix.core.arrays import Floats, diagonal, root_of_draw
from bayesmix.core.covariance_types import DIAGONAL, FULL, CovarianceType
from bayesmix.spec.priors.parameters import PriorParameters


def _bartlett(dof: Floats, d: int, rng: np.random.Generator) -> Floats:
    """Lower triangles A with AAᵀ ~ Wishart(dof, I), one for each entry of `dof` (Bartlett 1933)."""
    factors = np.tril(rng.standard_normal((*dof.shape, d, d)), -1)
    factors[..., range(d), range(d)] = np.sqrt(rng.chisquare(dof[..., None] - np.arange(d)))
    return factors


def _chi_squares(dof: Floats, d: int, form: int, rng: np.random.Generator) -> Floats:
    return rng.chisquare(dof[..., None], (*dof.shape, d if form == DIAGONAL else 1))


def _draw_scales(prior: PriorParameters, form: int, n_draws: int, rng: np.random.Generator) -> Floats:
    if prior.scale_dof is None:
        return np.broadcast_to(prior.scale, (n_draws, *prior.scale.shape))
    d, dof = prior.mean.shape[1], np.full((n_draws, 1), prior.scale_dof)
    if form != FULL:
        return prior.scale * _chi_squares(dof, d, form, rng)[..., None] / prior.scale_dof
    roots = np.linalg.cholesky(prior.scale / prior.scale_dof) @ _bartlett(dof, d, rng)
    return roots @ roots.mT


def _draw_covariances(dof: Floats, scales: Floats, form: int, rng: np.random.Generator) -> Floats:
    d = scales.shape[-1]
    dof = np.broadcast_to(dof, scales.shape[:2])
    if form != FULL:
        return (diagonal(scales) / _chi_squares(dof - d + 1, d, form, rng))[..., None] * np.eye(d)
    roots = root_of_draw(scales) @ np.linalg.inv(_bartlett(dof, d, rng)).mT
    return roots @ roots.mT


def draw_parameters(
    prior: PriorParameters, kind: CovarianceType, n_draws: int, rng: np.random.Generator
) -> dict[str, Floats]:
    """`weights`, `means` and `covariances`, and `scale` and `shrinkage` where those are unknown."""
    prior = prior.for_type(kind)
    finite = prior.finite()
    scales = _draw_scales(finite, kind.form, n_draws, rng)
    covariances = _draw_covariances(finite.dof, scales, kind.form, rng)
    if kind.shared:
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
