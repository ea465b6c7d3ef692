"""The M-step, by maximum likelihood or at the mode of a conjugate posterior (Fraley & Raftery 2007).

A conjugate prior acts as pseudo-observations: it adds to each component's count and scatter matrix, and the
covariances then follow as under maximum likelihood. A type that has no conjugate prior takes that of VVI or
VVV, restricted to its own covariances. With any prior, each category gains one row in each component.

For the covariances of all 14 types at once (Celeux & Govaert 1995), write Σₖ = λₖ Cₖ with |Cₖ| = 1. A type's shape and
orientation letters say how Cₖ follows from the scatter matrices, and its volume letter how λₖ follows from Cₖ. For nine
types one pass gives the maximum. For VEI, VEE, EVE, VVE and VEV a pass improves on the previous volumes and axes, which
is all that EM needs to climb (Meng & Rubin 1993).
"""

from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from bayesmix.core.arrays import Bools, Floats, Ints, diagonal, outer
from bayesmix.core.covariance_types import DIAGONAL, FULL, SPHERICAL
from bayesmix.core.latent import inverse_and_log_det
from bayesmix.em.batch import (
    FORMS,
    ORIENTATIONS,
    SHAPES,
    SHARED,
    TYPES,
    VOLUMES,
    Moments,
    ParameterBatch,
    take,
)
from bayesmix.spec import categorical
from bayesmix.spec.gaussian import SufficientStats
from bayesmix.spec.parameters import STIFFNESS, PriorParameters
from bayesmix.spec.priors import ConjugatePrior

_EQUAL_VOLUME = VOLUMES == "E"
_POOLED = (SHAPES == "E") & (ORIENTATIONS != "V")
_TURNED_COPIES = (SHAPES == "E") & (ORIENTATIONS == "V")
_COMMON_AXES = (SHAPES == "V") & (ORIENTATIONS == "E")
_ITERATIVE = _COMMON_AXES | (~_EQUAL_VOLUME & (SHAPES == "E"))

# The matrices, their inverses, their log determinants (not finite for a singular one), and any common axes.
Covariances = tuple[Floats, Floats, Floats, Floats]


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
    types: Ints, moments: Moments, objective: Objective, previous: ParameterBatch | None, max_passes: int = 2
) -> ParameterBatch:
    """Parameters that do at least as well as `previous`; with none, after up to `max_passes` inner passes."""
    weights, probabilities = _weights(moments, objective), None
    if moments.category_counts is not None and objective.places is not None:
        concentration = 0.0 if objective.prior is None else categorical.CONCENTRATION
        probabilities = categorical.posterior_mean(moments.category_counts, objective.places, concentration)
    counts, means, scatters = moments.gaussians
    if not means.shape[2]:
        return ParameterBatch(*weights, means, scatters, scatters, 0 * counts, scatters[:, 0], probabilities)
    if not objective.class_types:
        means, fitted = _gaussians(types, moments.gaussians, objective.prior, previous, max_passes)
        return ParameterBatch(*weights, means, *fitted, probabilities)
    pieces = []
    for own_types, members in parts(types, objective):
        before = previous and previous.of_components(members)
        before = before and before._replace(axes=principal_axes(before.covariances))
        stats = take(moments.gaussians, np.s_[:, members])
        prior = objective.prior and objective.prior.take(members)
        means, (*gaussians, axes) = _gaussians(own_types, stats, prior, before, max_passes)
        pieces.append((means, *gaussians))
    means, matrices, precisions, log_dets = (
        np.concatenate(each, axis=1) for each in zip(*pieces, strict=True)
    )
    return ParameterBatch(*weights, means, matrices, precisions, log_dets, axes, probabilities)


def _gaussians(
    types: Ints,
    stats: SufficientStats,
    prior: PriorParameters | None,
    previous: ParameterBatch | None,
    max_passes: int,
) -> tuple[Floats, Covariances]:
    counts = stats.counts
    if prior is not None:
        pseudo_counts, scatters = _pseudo_observations(types, prior)
        counts = counts + pseudo_counts
        stats = stats.pooled_with(SufficientStats(prior.shrinkage, prior.mean, scatters))
    if previous is None:
        return stats.means, _solve(types, counts, stats.scatters, max_passes)
    return stats.means, _improve(types, counts, stats.scatters, previous.log_dets, previous.axes)


def log_prior(types: Ints, parameters: ParameterBatch, objective: Objective) -> Floats:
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


def _improve(types: Ints, counts: Floats, scatters: Floats, log_dets: Floats, axes: Floats) -> Covariances:
    """One pass from the previous covariances, of which only `log_dets` and `axes` matter."""
    n_features = scatters.shape[-1]
    relative_volumes = np.exp((log_dets - log_dets[:, :1]) / n_features)
    shapes, axes = _shapes(types, counts, scatters, relative_volumes, axes)
    inverses, shape_log_dets = _invert_by_type(types, shapes)
    norms = np.exp(shape_log_dets / n_features)
    traces = np.einsum("bkij,bkij->bk", scatters, inverses) * norms
    pooled = traces.sum(axis=1, keepdims=True) / counts.sum(axis=1, keepdims=True)
    volumes = np.where(_EQUAL_VOLUME[types, None], pooled, traces / counts) / n_features
    factors = (volumes / norms)[..., None, None]
    return shapes * factors, inverses / factors, n_features * np.log(volumes), axes


def _solve(types: Ints, counts: Floats, scatters: Floats, max_passes: int) -> Covariances:
    """Estimate from scratch: repeat `_improve` until the volumes settle."""
    current = _improve(types, counts, scatters, np.zeros_like(counts), principal_axes(scatters))
    for _ in range(max_passes - 1 if _ITERATIVE[types].any() else 0):
        log_dets, axes = current[2:]
        current = _improve(types, counts, scatters, log_dets, axes)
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
