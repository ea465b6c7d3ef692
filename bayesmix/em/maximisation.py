"""The M-step, by maximum likelihood or at the mode of a conjugate posterior (Fraley & Raftery 2007).

A conjugate prior acts as pseudo-observations: it adds to each component's count and scatter matrix, and the
covariances then follow as under maximum likelihood. A type that has no conjugate prior takes that of VVI or
VVV, restricted to its own covariances. With any prior, each category gains one row in each component.
"""

from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from bayesmix.core.arrays import Bools, Floats, Ints, outer
from bayesmix.core.covariance_types import FULL, SPHERICAL
from bayesmix.em import covariances
from bayesmix.em.batch import FORMS, SHARED, TYPES, Moments, Parameters, take
from bayesmix.spec import categorical
from bayesmix.spec.gaussian import SufficientStats
from bayesmix.spec.parameters import STIFFNESS, PriorParameters
from bayesmix.spec.priors import ConjugatePrior


class Objective(NamedTuple):
    """What EM maximises at one K, apart from the covariance type. The default is the plain likelihood."""

    prior: PriorParameters | None = None
    known_weights: Floats | None = None
    noise_widths: Floats | None = None  # the sides of the box on which the noise component is uniform
    masked: bool = False  # whether each row is confined to its allowed components
    # A type for the components of each class, which then share nothing. They replace each fit's own type.
    class_types: tuple[tuple[int, slice], ...] = ()
    places: Bools | None = None  # as in `Categories`, if there are categorical columns
    diagonal: bool = False  # whether no type needs the products of two columns

    @classmethod
    def under(cls, prior: ConjugatePrior | None, n_components: int, n_features: int, **rest: Any) -> Self:
        """Below a concentration of 1 the weights have no mode, so 1 is used."""
        if prior is None:
            return cls(**rest)
        each = prior.parameters(n_components, n_features).finite()
        return cls(replace(each, concentration=np.maximum(each.concentration, 1.0)), **rest)

    @property
    def distinguishes_components(self) -> bool:
        """Whether renumbering the components changes it."""
        uneven_prior = self.prior is not None and self.prior.differs_by_component
        return self.masked or self.known_weights is not None or uneven_prior


def parts(types: Ints, objective: Objective) -> list[tuple[Ints, slice]]:
    """The sets of components within which covariances are tied, each with its type in every fit."""
    by_class = [(np.full_like(types, index), members) for index, members in objective.class_types]
    return by_class or [(types, slice(None))]


def maximise(
    types: Ints, moments: Moments, objective: Objective, previous: Parameters | None, max_passes: int = 2
) -> Parameters:
    """Parameters that do at least as well as `previous`; with none, after up to `max_passes` inner passes."""
    weights, probabilities = _weights(moments, objective), None
    if moments.category_counts is not None and objective.places is not None:
        concentration = 0.0 if objective.prior is None else categorical.CONCENTRATION
        probabilities = categorical.posterior_mean(moments.category_counts, objective.places, concentration)
    counts, means, scatters = moments.gaussians
    if not means.shape[2]:
        return Parameters(*weights, means, scatters, scatters, 0 * counts, scatters[:, 0], probabilities)
    if not objective.class_types:
        means, fitted = _gaussians(types, moments.gaussians, objective.prior, previous, max_passes)
        return Parameters(*weights, means, *fitted, probabilities)
    pieces = []
    for own_types, members in parts(types, objective):
        before = previous and previous.of_components(members)
        before = before and before._replace(axes=covariances.principal_axes(before.covariances))
        stats = take(moments.gaussians, np.s_[:, members])
        prior = objective.prior and objective.prior.take(members)
        means, (*gaussians, axes) = _gaussians(own_types, stats, prior, before, max_passes)
        pieces.append((means, *gaussians))
    means, matrices, precisions, log_dets = (
        np.concatenate(each, axis=1) for each in zip(*pieces, strict=True)
    )
    return Parameters(*weights, means, matrices, precisions, log_dets, axes, probabilities)


def _gaussians(
    types: Ints,
    stats: SufficientStats,
    prior: PriorParameters | None,
    previous: Parameters | None,
    max_passes: int,
) -> tuple[Floats, covariances.Covariances]:
    counts = stats.counts
    if prior is not None:
        pseudo_counts, scatters = _pseudo_observations(types, prior)
        counts = counts + pseudo_counts
        stats = stats.pooled_with(SufficientStats(prior.shrinkage, prior.mean, scatters))
    if previous is None:
        return stats.means, covariances.solve(types, counts, stats.scatters, max_passes)
    return stats.means, covariances.improve(types, counts, stats.scatters, previous.log_dets, previous.axes)


def log_prior(types: Ints, parameters: Parameters, objective: Objective) -> Floats:
    """The log prior density, up to a constant of the type."""
    prior = objective.prior
    assert prior is not None
    pseudo = [_pseudo_observations(own, prior.take(members)) for own, members in parts(types, objective)]
    counts, scatters = (np.concatenate(field, axis=1) for field in zip(*pseudo, strict=True))
    scatters = scatters + prior.shrinkage[:, None, None] * outer(parameters.means - prior.mean)
    deviances = counts * parameters.log_dets + np.einsum("bkij,bkij->bk", scatters, parameters.precisions)
    if parameters.probabilities is not None and objective.places is not None:
        deviances -= 2 * categorical.log_prior(
            parameters.probabilities, objective.places, categorical.CONCENTRATION
        )
    return ((prior.concentration - 1) * np.log(parameters.weights) - deviances / 2).sum(axis=1)


def _weights(moments: Moments, objective: Objective) -> tuple[Floats, Floats]:
    """Those of the Gaussians, and that of the noise. Known weights share what the noise leaves."""
    counts = moments.gaussians.counts
    if objective.prior is not None:
        counts = counts + (objective.prior.concentration - 1)
    total = counts.sum(axis=1) + moments.noise
    noise = moments.noise / total
    if objective.known_weights is not None:
        return (1 - noise[:, None]) * objective.known_weights, noise
    return counts / total[:, None], noise


def _pseudo_observations(types: Ints, prior: PriorParameters) -> tuple[Floats, Floats]:
    """The counts c and scatters S for which the log prior has the terms −(c log |Σₖ| + tr S Σₖ⁻¹) / 2."""
    n_components, n_features = prior.mean.shape
    forms = FORMS[types, None]
    exponents = prior.dof + np.where(forms == FULL, n_features + 1, 3 - n_features)
    copies = np.where(forms == SPHERICAL, n_features, 1) * np.where(SHARED[types, None], n_components, 1)
    return exponents / copies + 1, prior.scale / copies[..., None, None]  # the 1 is the prior on the mean


@cache
def _in_covariances(n_components: int, n_features: int) -> Ints:
    return np.array([each.n_parameters(n_components, n_features) * (n_components > 0) for each in TYPES])


def n_parameters(types: Ints, n_components: int, n_features: int, objective: Objective) -> Ints:
    """What is known or pinned does not count. Noise adds its weight and its volume, as in mclust."""
    free_means = free_covariances = np.ones(n_components, dtype=bool)
    if objective.prior is not None:
        free_means = objective.prior.shrinkage < STIFFNESS
        free_covariances = objective.prior.dof < STIFFNESS
    total = np.full(len(types), free_means.sum() * n_features)
    if objective.places is not None:
        total += n_components * categorical.n_parameters(objective.places)
    for own_types, members in parts(types, objective) if n_features else ():
        total += _in_covariances(int(free_covariances[members].sum()), n_features)[own_types]
    return (
        total
        + (n_components - 1) * (objective.known_weights is None)
        + 2 * (objective.noise_widths is not None)
    )
