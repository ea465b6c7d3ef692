"""Densities of a mixture's parameters at fixed K: under the prior, and given a particle's partition.

Both are with respect to one measure, in which the factors common to all Dirichlets and all Wisharts are left out.
Matrices are always d × d, so a diagonal type is d Wisharts of one dimension and a spherical type is one.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from bayesmix.core.arrays import Floats, diagonal, outer
from bayesmix.core.covariance_types import DIAGONAL, FULL, CovarianceType
from bayesmix.core.mixture import Mixtures
from bayesmix.sampling.smc.particles import Particles
from bayesmix.spec.gaussian import (
    SufficientStats,
    draw_precision_root,
    observations_per_variance,
    update,
    wishart_dof,
)
from bayesmix.spec.parameters import PriorParameters
from bayesmix.spec.specification import Specification


def _precisions(spec: Specification, mixtures: Mixtures) -> tuple[Floats, Floats]:
    """The distinct ones (S, K or 1, d, d), and their log determinants."""
    roots = np.linalg.cholesky(mixtures.scales[:, : 1 if spec.covariance_type.shared else None])
    whitening = np.linalg.inv(roots)
    return whitening.mT @ whitening, -2 * np.log(diagonal(roots)).sum(axis=-1)


def _repeats(spec: Specification) -> int:
    """How many times over a d × d matrix holds each of its variances."""
    return observations_per_variance(spec.covariance_type.form, spec.n_features)


def _wishart(spec: Specification, parameters: PriorParameters) -> tuple[Floats, Floats]:
    """The degrees of freedom and the rate of each distinct precision's Wishart."""
    distinct = slice(1 if spec.covariance_type.shared else None)
    dof = wishart_dof(parameters.dof[..., distinct], spec.covariance_type.form, spec.n_features)
    return dof, parameters.scale[..., distinct, :, :]


def _log_wishart_constant(spec: Specification, dof: Floats, rates: Floats) -> Floats:
    form, d = spec.covariance_type.form, rates.shape[-1]
    gammas = special.multigammaln(dof / 2, d if form == FULL else 1) * (d if form == DIAGONAL else 1)
    return dof / 2 * np.linalg.slogdet(rates / 2)[1] / _repeats(spec) - gammas


def _log_dirichlet_constant(masses: Floats) -> Floats:
    return special.gammaln(masses.sum(axis=-1)) - special.gammaln(masses).sum(axis=-1)


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return (matrices @ vectors[..., None])[..., 0]


def _mirrored(lower_halves: Floats) -> Floats:
    return np.tril(lower_halves) + np.tril(lower_halves, -1).mT


def conjugate_update(
    prior: PriorParameters, covariance_type: CovarianceType, particles: Particles
) -> PriorParameters:
    """Along a leading axis, the posterior given each particle's partition, and its hyperparameters or means."""
    if particles.scales.size:
        prior = replace(prior, scale=_mirrored(particles.scales))
    if particles.shrinkages.size:
        prior = replace(prior, shrinkage=particles.shrinkages)
    if particles.means.size:
        prior = replace(prior, mean=particles.means, shrinkage=np.full_like(prior.dof, np.inf))
    stats = SufficientStats(particles.counts * 1.0, particles.centres, _mirrored(particles.scatters))
    return update(prior, covariance_type, stats)


def _given_precisions(
    spec: Specification, after: PriorParameters, particles: Particles, precisions: Floats
) -> PriorParameters:
    """With the distribution of each mean under an independent prior, given its component's precision."""
    assert spec.prior.mean_covariance is not None
    before = np.linalg.inv(spec.prior.mean_covariance)
    covariances = np.linalg.inv(before + particles.counts[..., None, None] * precisions)
    pull = _times(covariances @ before, spec.prior.mean - particles.centres)
    return replace(after, mean=particles.centres + pull, mean_covariance=covariances)


def conditionals(spec: Specification, particles: Particles) -> PriorParameters:
    """The parameters' distribution given each particle. It is exact for conjugate priors.

    Under an independent prior, that of the means takes the precisions at their expected values.
    """
    after = conjugate_update(spec.prior.finite(), spec.covariance_type, particles)
    if after.mean_covariance is None:
        return after
    dof, rates = _wishart(spec, after)
    return _given_precisions(spec, after, particles, dof[..., None, None] * np.linalg.inv(rates))


def draw_mixtures(
    spec: Specification, particles: Particles, rng: np.random.Generator, *, exact: bool
) -> Mixtures:
    """A draw from each particle's `conditionals`, or if `exact` a step of the Gibbs sampler from it."""
    after = conditionals(spec, particles)
    roots = draw_precision_root(*_wishart(spec, after), spec.covariance_type.form, rng)
    if exact and after.mean_covariance is not None:
        after = _given_precisions(spec, after, particles, roots @ roots.mT)
    noise = rng.standard_normal((*after.mean.shape, 1))
    if after.mean_covariance is None:
        offsets = np.linalg.solve(roots.mT * np.sqrt(after.shrinkage)[..., None, None], noise)
    else:
        offsets = np.linalg.cholesky(after.mean_covariance) @ noise
    # The log of a weight must stay finite under a small concentration.
    weights = np.maximum(rng.standard_gamma(after.concentration), np.sqrt(np.finfo(float).tiny))
    if spec.weights is not None:
        weights[:] = spec.weights
    inverses = np.linalg.inv(roots)
    covariances = np.broadcast_to(inverses.mT @ inverses, (*weights.shape, *roots.shape[2:]))
    return Mixtures(weights / weights.sum(axis=1, keepdims=True), after.mean + offsets[..., 0], covariances)


def _log_prior_of_precisions(spec: Specification, precisions: Floats, log_dets: Floats) -> Floats:
    dof, scales = _wishart(spec, spec.prior.finite())
    repeats, scale_dof = _repeats(spec), spec.prior.scale_dof
    total = log_dets @ dof / (2 * repeats)
    if scale_dof is None:
        traces = (scales * precisions).sum(axis=(1, 2, 3))
        return total + _log_wishart_constant(spec, dof, scales).sum() - traces / (2 * repeats)
    rate = scale_dof * np.linalg.inv(scales[0])
    total += _log_wishart_constant(spec, dof, np.eye(len(rate))).sum()
    total += _log_wishart_constant(spec, np.array(scale_dof), rate)
    return total - _log_wishart_constant(spec, np.array(scale_dof + dof.sum()), rate + precisions.sum(axis=1))


def _log_prior_of_means(spec: Specification, means: Floats, precisions: Floats, log_dets: Floats) -> Floats:
    prior = spec.prior.finite()
    count, d = prior.mean.shape
    offsets = means - prior.mean
    distances: Floats
    if prior.mean_covariance is not None:
        distances = (offsets * _times(np.linalg.inv(prior.mean_covariance), offsets)).sum(axis=(1, 2))
        return -(distances + np.linalg.slogdet(prior.mean_covariance)[1].sum()) / 2
    distances = (offsets * _times(precisions, offsets)).sum(axis=-1)
    total, shape = count * log_dets.mean(axis=1) / 2, prior.shrinkage_shape
    if shape is None:
        return total + (d * np.log(prior.shrinkage).sum() - distances @ prior.shrinkage) / 2
    rate, after = shape / prior.shrinkage[0], shape + count * d / 2
    total += shape * np.log(rate) - special.gammaln(shape) + special.gammaln(after)
    return total - after * np.log(rate + distances.sum(axis=1) / 2)


def log_prior(spec: Specification, mixtures: Mixtures) -> Floats:
    """With any unknown scale and shrinkage integrated out, (S,)."""
    inverses = _precisions(spec, mixtures)
    total = _log_prior_of_precisions(spec, *inverses) + _log_prior_of_means(spec, mixtures.means, *inverses)
    masses = spec.prior.concentration
    if spec.weights is None:
        total += _log_dirichlet_constant(masses) + np.log(mixtures.weights) @ masses
    return total


def _stacked(shape: tuple[int, ...], *parts: Floats) -> Floats:
    """Parts with leading axes (S, K or 1), side by side as (S, K, features)."""
    flat = [part.reshape(*part.shape[:2], -1) for part in parts]
    return np.concatenate([np.broadcast_to(part, (*shape, part.shape[2])) for part in flat], axis=-1)


def statistics(spec: Specification, mixtures: Mixtures) -> Floats:
    """Features of each component. Their product with `coefficients` is its part of a log conditional density."""
    (precisions, log_dets), means = _precisions(spec, mixtures), mixtures.means
    of_means: tuple[Floats, Floats]
    if spec.prior.mean_covariance is None:
        pulled = _times(precisions, means)
        of_means = pulled, (pulled * means).sum(axis=-1)
    else:
        of_means = means, outer(means)
    ones, log_weights = np.ones_like(mixtures.weights), np.log(mixtures.weights)
    return _stacked(ones.shape, ones, log_weights, log_dets, precisions, *of_means)


def coefficients(spec: Specification, after: PriorParameters) -> Floats:
    """See `statistics`. Each component takes an equal part of whatever they share."""
    count, d = spec.prior.mean.shape
    dof, rates = _wishart(spec, after)
    centres, repeats = after.mean, _repeats(spec)
    part = 1 / count if spec.covariance_type.shared else 1.0
    constants = part * _log_wishart_constant(spec, dof, rates)
    by_log_det, by_precision = part * dof / (2 * repeats), -part * rates / (2 * repeats)
    masses = after.concentration * (spec.weights is None)
    by_means: tuple[Floats, Floats]
    if spec.weights is None:
        # Dividing the constant thus lets a weight favour the component nearest to it, and no other.
        own = masses * (1 - np.log(masses / masses.sum(axis=1, keepdims=True)))
        constants = constants + own + (_log_dirichlet_constant(masses) - own.sum(axis=1))[:, None] / count
    if after.mean_covariance is None:
        constants, by_log_det = constants + d / 2 * np.log(after.shrinkage), by_log_det + 0.5
        by_precision = by_precision - after.shrinkage[..., None, None] * outer(centres) / 2
        by_means = after.shrinkage[..., None] * centres, -after.shrinkage / 2
    else:
        mean_precisions = np.linalg.inv(after.mean_covariance)
        pulled = _times(mean_precisions, centres)
        constants = constants + (np.linalg.slogdet(mean_precisions)[1] - (pulled * centres).sum(axis=-1)) / 2
        by_means = pulled, -mean_precisions / 2
    return _stacked(masses.shape, constants, masses, by_log_det, by_precision, *by_means)
