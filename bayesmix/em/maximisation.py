"""The M-step, by maximum likelihood or at the mode of a conjugate posterior (Fraley & Raftery 2007).

A conjugate prior acts as pseudo-observations: it adds to each component's count and scatter matrix, and the
covariances then follow as under maximum likelihood. A type that has no conjugate prior takes that of VVI or
VVV, restricted to its own covariances.
"""

from typing import NamedTuple

import numpy as np

from bayesmix.core.arrays import Floats, Ints, outer
from bayesmix.core.covariance_types import FULL, SPHERICAL
from bayesmix.em import covariances
from bayesmix.em.batch import FORMS, SHARED, Moments, Parameters, take


class Penalty(NamedTuple):
    """A conjugate prior, with an entry for each component."""

    mean: Floats  # (K, d)
    shrinkage: Floats  # (K,)
    dof: Floats  # (K,)
    scale: Floats  # (K, d, d)
    concentration: Floats  # (K,), at least 1


class Group(NamedTuple):
    """Consecutive components with a covariance type of their own, which share nothing with the others."""

    kind: int
    start: int
    stop: int


class Objective(NamedTuple):
    """What EM maximises at one K, apart from the covariance type. The default is the plain likelihood."""

    penalty: Penalty | None = None
    known_weights: Floats | None = None
    noise_widths: Floats | None = None  # the sides of the box on which the noise component is uniform
    masked: bool = False  # whether each row is confined to its allowed components
    groups: tuple[Group, ...] = ()  # if any, they take the place of each fit's type

    @property
    def distinguishes_components(self) -> bool:
        """Whether renumbering the components changes it."""
        uneven_prior = self.penalty is not None and any((part != part[0]).any() for part in self.penalty)
        return self.masked or self.known_weights is not None or uneven_prior


def parts(kinds: Ints, objective: Objective) -> list[tuple[Ints, slice]]:
    """The sets of components within which covariances are tied, each with its type in every fit."""
    groups = [(np.full_like(kinds, kind), slice(start, stop)) for kind, start, stop in objective.groups]
    return groups or [(kinds, slice(None))]


def maximise(
    kinds: Ints, moments: Moments, objective: Objective, previous: Parameters | None, max_passes: int = 2
) -> Parameters:
    """Parameters that do at least as well as `previous`; with none, after up to `max_passes` inner passes."""
    if objective.groups:
        return _maximise_by_group(kinds, moments, objective, previous, max_passes)
    counts, means, scatters, _ = _with_prior(kinds, moments, objective.penalty)
    if previous is None:
        fitted = covariances.solve(kinds, counts, scatters, max_passes)
    else:
        fitted = covariances.improve(kinds, counts, scatters, previous.log_dets, previous.axes)
    return Parameters(*_weights(moments, objective), means, *fitted)


def _maximise_by_group(
    kinds: Ints, moments: Moments, objective: Objective, previous: Parameters | None, max_passes: int
) -> Parameters:
    pieces = []
    for own_kinds, members in parts(kinds, objective):
        own_moments = Moments(
            moments.counts[:, members], moments.means[:, members], moments.scatters[:, members], moments.noise
        )
        own_objective = Objective(objective.penalty and take(objective.penalty, members))
        before = previous and previous.of_components(members)
        before = before and before._replace(axes=covariances.principal_axes(before.covariances))
        pieces.append(maximise(own_kinds, own_moments, own_objective, before, max_passes))
    means, matrices, precisions, log_dets = (
        np.concatenate(field, axis=1) for field in list(zip(*pieces, strict=True))[2:6]
    )
    return Parameters(*_weights(moments, objective), means, matrices, precisions, log_dets, pieces[0].axes)


def log_prior(kinds: Ints, parameters: Parameters, objective: Objective) -> Floats:
    """The log prior density, up to a constant of the type."""
    penalty = objective.penalty
    assert penalty is not None
    pseudo = [_pseudo_observations(own, take(penalty, members)) for own, members in parts(kinds, objective)]
    counts, scatters = (np.concatenate(field, axis=1) for field in zip(*pseudo, strict=True))
    scatters = scatters + penalty.shrinkage[:, None, None] * outer(parameters.means - penalty.mean)
    deviances = counts * parameters.log_dets + np.einsum("bkij,bkij->bk", scatters, parameters.precisions)
    return ((penalty.concentration - 1) * np.log(parameters.weights) - deviances / 2).sum(axis=1)


def _weights(moments: Moments, objective: Objective) -> tuple[Floats, Floats]:
    """Those of the Gaussians, and that of the noise. Known weights share what the noise leaves."""
    counts = moments.counts
    if objective.penalty is not None:
        counts = counts + (objective.penalty.concentration - 1)
    total = counts.sum(axis=1) + moments.noise
    noise = moments.noise / total
    if objective.known_weights is not None:
        return (1 - noise[:, None]) * objective.known_weights, noise
    return counts / total[:, None], noise


def _pseudo_observations(kinds: Ints, penalty: Penalty) -> tuple[Floats, Floats]:
    """The counts c and scatters S for which the log prior has the terms −(c log |Σₖ| + tr S Σₖ⁻¹) / 2."""
    n_components, n_features = penalty.mean.shape
    forms = FORMS[kinds, None]
    exponents = penalty.dof + np.where(forms == FULL, n_features + 1, 3 - n_features)
    copies = np.where(forms == SPHERICAL, n_features, 1) * np.where(SHARED[kinds, None], n_components, 1)
    return exponents / copies + 1, penalty.scale / copies[..., None, None]  # the 1 is the prior on the mean


def _with_prior(kinds: Ints, moments: Moments, penalty: Penalty | None) -> Moments:
    if penalty is None:
        return moments
    counts, scatters = _pseudo_observations(kinds, penalty)
    pooled = moments.pooled_with(Moments(penalty.shrinkage, penalty.mean, scatters, np.zeros(1)))
    return pooled._replace(counts=moments.counts + counts)
