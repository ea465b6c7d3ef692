"""Densities of a mixture's parameters at fixed K: under the prior, and given a particle's partition.

Both are with respect to one measure, in which the factors common to all Dirichlets and all Wisharts are left out.
Matrices are always d × d, so a diagonal type is d Wisharts of one dimension and a spherical type is one.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from bayesmix.core.arrays import Floats, diagonal, outer
from bayesmix.core.covariance_types import DIAGONAL, FULL, SPHERICAL
from bayesmix.sampling.smc.particles import Particles
from bayesmix.sampling.smc.target import Target
from bayesmix.spec.parameters import reduce_to_form

_TINY = 1e-150


class Points(NamedTuple):
    """S values of the parameters. Under an E type, the component axis of `roots` has length 1."""

    weights: Floats  # (S, K)
    means: Floats  # (S, K, d)
    roots: Floats  # (S, K, d, d): triangles, with precision = root·rootᵀ

    @property
    def precisions(self) -> Floats:
        return self.roots @ self.roots.mT

    @property
    def log_dets(self) -> Floats:
        """Of the precisions."""
        return 2 * np.log(diagonal(self.roots)).sum(axis=-1)


class Conditionals(NamedTuple):
    """For each of S particles, the law of the parameters given its partition and hyperparameters."""

    masses: Floats  # (S, K): of the Dirichlet
    dof: Floats  # (S, K or 1): of the precision's Wishart
    rates: Floats  # (S, K or 1, d, d)
    centres: Floats  # (S, K, d): of the mean
    shrinkages: Floats  # (S, K): the mean's precision is this multiple of the component's ...
    mean_precisions: Floats | None  # (S, K, d, d): ... or under an independent prior, this


def _looks(target: Target) -> int:
    """How many times over a d × d matrix holds each of its variances."""
    return target.prior.mean.shape[1] if target.kind.form == SPHERICAL else 1


def _prior_wishart(target: Target) -> tuple[Floats, Floats]:
    prior, groups = target.prior.finite(), slice(1 if target.kind.shared else None)
    return prior.dof[groups] - (0 if target.kind.form == FULL else prior.mean.shape[1] - 1), prior.scale[
        groups
    ]


def _log_wishart_constant(target: Target, dof: Floats, rates: Floats) -> Floats:
    form, d = target.kind.form, rates.shape[-1]
    gammas = special.multigammaln(dof / 2, d if form == FULL else 1) * (d if form == DIAGONAL else 1)
    return dof / 2 * np.linalg.slogdet(rates / 2)[1] / _looks(target) - gammas


def _log_dirichlet_constant(masses: Floats) -> Floats:
    return special.gammaln(masses.sum(axis=-1)) - special.gammaln(masses).sum(axis=-1)


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return (matrices @ vectors[..., None])[..., 0]


def _independent_means(target: Target, particles: Particles, precisions: Floats) -> tuple[Floats, Floats]:
    """The centre and precision of each mean, given the precision of its component."""
    assert target.prior.mean_covariance is not None
    before = np.linalg.inv(target.prior.mean_covariance)
    after = before + particles.counts[..., None, None] * precisions
    pull = np.linalg.solve(after, before @ (target.prior.mean - particles.centres)[..., None])[..., 0]
    return particles.centres + pull, after


def conditionals(target: Target, particles: Particles) -> Conditionals:
    """Exact for conjugate priors. Under an independent prior, the means' law takes the expected precisions."""
    prior, counts, independent = target.prior.finite(), particles.counts, particles.means.size > 0
    shrinkages = particles.shrinkages if particles.shrinkages.size else prior.shrinkage
    pulls = counts / (counts + shrinkages)
    offsets = particles.centres - (particles.means if independent else prior.mean)
    scatters = np.tril(particles.scatters) + np.tril(particles.scatters, -1).mT
    scatters += (counts if independent else shrinkages * pulls)[..., None, None] * outer(offsets)
    sizes, gains = _looks(target) * counts, _looks(target) * reduce_to_form(scatters, target.kind.form)
    if target.kind.shared:
        sizes, gains = sizes.sum(axis=1, keepdims=True), gains.sum(axis=1, keepdims=True)
    dof, scales = _prior_wishart(target)
    if particles.scales.size:
        scales = np.tril(particles.scales) + np.tril(particles.scales, -1).mT
    dof, rates = dof + sizes, scales + gains
    centres: Floats = prior.mean + pulls[..., None] * offsets
    mean_precisions = None
    if independent:
        precisions = dof[..., None, None] * np.linalg.inv(rates)
        centres, mean_precisions = _independent_means(target, particles, precisions)
    return Conditionals(
        prior.concentration + counts, dof, rates, centres, shrinkages + counts, mean_precisions
    )


def _draw_roots(form: int, laws: Conditionals, rng: np.random.Generator) -> Floats:
    """Upper triangles, by the decomposition of Bartlett 1933 in reverse order."""
    d = laws.rates.shape[-1]
    losses = np.arange(d - 1.0, -1, -1) * (form == FULL)
    dof = laws.dof[..., None] - (losses[:1] if form == SPHERICAL else losses)
    factors = np.sqrt(np.maximum(rng.chisquare(dof), _TINY))[..., None] * np.eye(d)
    if form == FULL:
        factors += np.triu(rng.standard_normal(factors.shape), 1)
    return np.linalg.inv(np.linalg.cholesky(laws.rates)).mT @ factors


def draw_points(target: Target, particles: Particles, rng: np.random.Generator, *, exact: bool) -> Points:
    """A draw from each particle's `conditionals`, or if `exact` a step of the Gibbs sampler from it."""
    laws = conditionals(target, particles)
    roots, centres, mean_precisions = (
        _draw_roots(target.kind.form, laws, rng),
        laws.centres,
        laws.mean_precisions,
    )
    if mean_precisions is None:
        mean_roots = roots * np.sqrt(laws.shrinkages)[..., None, None]
    else:
        if exact:
            centres, mean_precisions = _independent_means(target, particles, roots @ roots.mT)
        mean_roots = np.linalg.cholesky(mean_precisions)
    means = centres + np.linalg.solve(mean_roots.mT, rng.standard_normal((*centres.shape, 1)))[..., 0]
    weights = np.maximum(rng.standard_gamma(laws.masses), _TINY)
    if target.weights is not None:
        weights[:] = target.weights
    return Points(weights / weights.sum(axis=1, keepdims=True), means, roots)


def _log_prior_of_precisions(target: Target, points: Points) -> Floats:
    (dof, scales), looks, scale_dof = _prior_wishart(target), _looks(target), target.prior.scale_dof
    total = points.log_dets @ dof / (2 * looks)
    if scale_dof is None:
        traces = (scales * points.precisions).sum(axis=(1, 2, 3))
        return total + _log_wishart_constant(target, dof, scales).sum() - traces / (2 * looks)
    rate = scale_dof * np.linalg.inv(scales[0])
    total += _log_wishart_constant(target, dof, np.eye(len(rate))).sum()
    total += _log_wishart_constant(target, np.array(scale_dof), rate)
    return total - _log_wishart_constant(target, scale_dof + dof.sum(), rate + points.precisions.sum(axis=1))


def _log_prior_of_means(target: Target, points: Points) -> Floats:
    prior = target.prior.finite()
    offsets, (count, d) = points.means - prior.mean, prior.mean.shape
    if prior.mean_covariance is not None:
        distances = (offsets * _times(np.linalg.inv(prior.mean_covariance), offsets)).sum(axis=(1, 2))
        return -(distances + np.linalg.slogdet(prior.mean_covariance)[1].sum()) / 2
    distances = (_times(points.roots.mT, offsets) ** 2).sum(axis=-1)
    total, shape = count * points.log_dets.mean(axis=1) / 2, prior.shrinkage_shape
    if shape is None:
        return total + (d * np.log(prior.shrinkage).sum() - distances @ prior.shrinkage) / 2
    rate, after = shape / prior.shrinkage[0], shape + count * d / 2
    total += shape * np.log(rate) - special.gammaln(shape) + special.gammaln(after)
    return total - after * np.log(rate + distances.sum(axis=1) / 2)


def log_prior(target: Target, points: Points) -> Floats:
    """With any unknown scale and shrinkage integrated out, (S,)."""
    total, masses = (
        _log_prior_of_precisions(target, points) + _log_prior_of_means(target, points),
        target.prior.concentration,
    )
    if target.weights is None:
        total += _log_dirichlet_constant(masses) + np.log(points.weights) @ masses
    return total


def _stacked(shape: tuple[int, ...], *parts: Floats) -> Floats:
    """Parts with leading axes (S, K or 1), side by side as (S, K, features)."""
    flat = [part.reshape(*part.shape[:2], -1) for part in parts]
    return np.concatenate([np.broadcast_to(part, (*shape, part.shape[2])) for part in flat], axis=-1)


def statistics(target: Target, points: Points) -> Floats:
    """Features of each component. Their product with `coefficients` is its part of a log conditional density."""
    precisions, means = points.precisions, points.means
    if target.prior.mean_covariance is None:
        pulled = _times(precisions, means)
        of_means = pulled, (pulled * means).sum(axis=-1)
    else:
        of_means = means, outer(means)
    ones, log_weights = np.ones_like(points.weights), np.log(points.weights)
    return _stacked(ones.shape, ones, log_weights, points.log_dets, precisions, *of_means)


def coefficients(target: Target, laws: Conditionals) -> Floats:
    """See `statistics`. Each component takes an equal part of whatever they share."""
    (count, d), centres, looks = target.prior.mean.shape, laws.centres, _looks(target)
    part = 1 / count if target.kind.shared else 1.0
    constants = part * _log_wishart_constant(target, laws.dof, laws.rates)
    by_log_det, by_precision = part * laws.dof / (2 * looks), -part * laws.rates / (2 * looks)
    masses = laws.masses * (target.weights is None)
    by_means: tuple[Floats, Floats]
    if target.weights is None:
        # Dividing the constant thus lets a weight favour the component nearest to it, and no other.
        own = masses * (1 - np.log(masses / masses.sum(axis=1, keepdims=True)))
        constants = constants + own + (_log_dirichlet_constant(masses) - own.sum(axis=1))[:, None] / count
    if laws.mean_precisions is None:
        constants, by_log_det = constants + d / 2 * np.log(laws.shrinkages), by_log_det + 0.5
        by_precision = by_precision - laws.shrinkages[..., None, None] * outer(centres) / 2
        by_means = laws.shrinkages[..., None] * centres, -laws.shrinkages / 2
    else:
        pulled = _times(laws.mean_precisions, centres)
        constants = (
            constants + (np.linalg.slogdet(laws.mean_precisions)[1] - (pulled * centres).sum(axis=-1)) / 2
        )
        by_means = pulled, -laws.mean_precisions / 2
    return _stacked(masses.shape, constants, masses, by_log_det, by_precision, *by_means)
