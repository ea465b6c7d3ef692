"""Posterior draws from a stream's particles."""

from dataclasses import replace

import numpy as np

from bayesmix.core.arrays import Ints
from bayesmix.core.covariance_types import FULL
from bayesmix.core.draws import Draws
from bayesmix.sampling.gibbs.records import to_draws
from bayesmix.sampling.gibbs.setup import new_record
from bayesmix.sampling.smc.densities import conditionals
from bayesmix.sampling.smc.filter import N_LISTED, PARAMETERS_ONLY, settle, sweep_from
from bayesmix.sampling.smc.particles import Particles, blank, take, with_width
from bayesmix.sampling.smc.resampling import normalised, systematic
from bayesmix.sampling.smc.stream import Stream
from bayesmix.sampling.smc.target import Course
from bayesmix.spec.parameters import PriorParameters

_POLISHING_ROUNDS, _ROUNDS_AFTER_RESTART, _MOST_ROWS_TO_POLISH = 3, 8, 1000
# Someone who reads the fit after each of many small updates cannot wait for long chains every time.
_MOST_UPDATES_TO_POLISH = 20
_NOT_BY_SLOT = ("log_likelihood", "scales", "shrinkages", "visits")


def _chosen(stream: Stream, particles: Particles, n_draws: int) -> Ints:
    return systematic(normalised(particles.log_weights), n_draws, stream.generator(2))


def polished(stream: Stream) -> Stream:
    """For reading only: long chains give minor modes their due, which resampling loses or inflates."""
    restarted = stream.n_updates > 1 and stream.started_with == stream.n_rows
    affordable = restarted or stream.n_updates <= _MOST_UPDATES_TO_POLISH
    if not (stream.keeps_rows and affordable and N_LISTED < stream.n_rows <= _MOST_ROWS_TO_POLISH):
        return stream
    islands, course, rng = stream.islands, stream.course, stream.generator(5)
    for _ in range(_ROUNDS_AFTER_RESTART if restarted else _POLISHING_ROUNDS):
        islands = tuple(settle(island, course, rng) for island in islands)
    return replace(stream, islands=islands)


def draws_of(stream: Stream, n_draws: int, *, with_rows: bool) -> Draws:
    """One chain, in which relatives are neighbours, so that its autocorrelation shows what they share.

    The log-likelihood takes a pass over the rows for each draw. It is NaN unless they are used.
    """
    target, particles = stream.target, stream.pooled(with_labels=with_rows)
    course = stream.course if with_rows else Course(target, stream.values[:, :0], stream.classes[:0])
    model, schedule = course.model(stream.n_named), PARAMETERS_ONLY._replace(allocates=with_rows)
    record, chosen = new_record(model, n_draws), _chosen(stream, particles, n_draws)
    sweep_from(
        course, model, particles, chosen, schedule, (blank(model, 0, 1, 0), record), stream.generator(3)
    )
    width = np.flatnonzero(record.weights.any(axis=0)).max() + 1
    by_slot = {name: part[:, :width] for name, part in record._asdict().items() if name not in _NOT_BY_SLOT}
    draws = to_draws(
        model, [[record._replace(**by_slot)]], target.scaling, stream.log_jacobian if with_rows else np.nan
    )
    for slot in np.flatnonzero(target.prior.pinned_means[:width]):
        draws.means[:, :, slot] = target.scaling.undo(target.prior.mean[slot])
    for slot in np.flatnonzero(target.prior.pinned_covariances[:width]):
        draws.covariances[:, :, slot] = target.scaling.undo_covariances(target.prior.scale[slot])
    if not target.varies:
        return draws
    clusters = np.bincount(
        (particles.counts > 0).sum(axis=1), normalised(particles.log_weights), target.n_slots + 1
    )
    components = clusters @ target.count_posterior(stream.n_rows, stream.n_named)
    return replace(
        draws, cluster_shares=clusters[None, None].astype(float), component_shares=components[None, None]
    )


def conjugate_posteriors(stream: Stream, n_draws: int, positions: Ints, slots: Ints) -> list[PriorParameters]:
    """In the user's units, the posterior of the `slots` (positions, K) behind some of `draws_of(n_draws)`."""
    particles, target = stream.pooled(), stream.target.given_count(slots.shape[1])
    particles = take(particles, _chosen(stream, particles, n_draws)[positions])
    particles, each = (
        with_width(particles, max(particles.counts.shape[1], slots.max() + 1)),
        np.arange(len(slots))[:, None],
    )
    ordered = {name: getattr(particles, name)[each, slots] for name in ("counts", "centres", "scatters")}
    laws, prior = conditionals(target, particles._replace(**ordered)), target.prior
    dof = laws.dof + (0 if target.kind.form == FULL else prior.mean.shape[1] - 1)
    fields = (
        target.scaling.undo(np.where(prior.pinned_means[:, None], prior.mean, laws.centres)),
        np.where(prior.pinned_means, np.inf, laws.shrinkages),
        np.where(prior.pinned_covariances, np.inf, dof),
        target.scaling.undo_covariances(
            np.where(prior.pinned_covariances[:, None, None], prior.scale, laws.rates)
        ),
        laws.masses,
    )
    return [PriorParameters(*values) for values in zip(*fields, strict=True)]
