"""Posterior draws from a stream's particles."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from bayesmix.core.arrays import Ints
from bayesmix.core.draws import Draws
from bayesmix.sampling.gibbs.arrays import trimmed
from bayesmix.sampling.gibbs.records import to_draws
from bayesmix.sampling.gibbs.setup import new_record
from bayesmix.sampling.smc.densities import conjugate_update
from bayesmix.sampling.smc.moves import PARAMETERS_ONLY, model_for, run_chains
from bayesmix.sampling.smc.particles import Particles, blank, systematic, take, with_width
from bayesmix.sampling.smc.partition_prior import count_given_clusters
from bayesmix.sampling.smc.stream import Stream
from bayesmix.spec.parameters import PriorParameters


def _chosen(stream: Stream, particles: Particles, n_draws: int) -> Ints:
    return systematic(softmax(particles.log_weights), n_draws, stream.generator("resampling"))


def draws_of(stream: Stream, n_draws: int, *, with_rows: bool) -> Draws:
    """One chain, in which relatives are neighbours, so that its autocorrelation shows what they share.

    The log-likelihood takes a pass over the rows for each draw. It is NaN unless they are used.
    """
    spec, particles = stream.with_rows if with_rows else stream.spec, stream.pooled(with_labels=with_rows)
    model, schedule = model_for(spec, stream.n_named), PARAMETERS_ONLY._replace(allocates=with_rows)
    record, chosen = new_record(model, n_draws), _chosen(stream, particles, n_draws)
    run_chains(
        spec, model, particles, chosen, schedule, blank(model, 0, 1, 0), stream.generator("drawing"), record
    )
    # `conjugate_posteriors` finds a draw's clusters in its particle by their slots.
    draws = to_draws(model, [[trimmed(record)]], spec.units, stream.log_jacobian if with_rows else np.nan)
    width = draws.weights.shape[2]
    for slot in np.flatnonzero(spec.prior.pinned_means[:width]):
        draws.means[:, :, slot] = spec.units.undo(spec.prior.mean[slot])
    for slot in np.flatnonzero(spec.prior.pinned_covariances[:width]):
        draws.covariances[:, :, slot] = spec.units.undo_covariances(spec.prior.scale[slot])
    if spec.fixed:
        return draws
    clusters = np.bincount(
        (particles.counts > 0).sum(axis=1), softmax(particles.log_weights), spec.most_components + 1
    )
    components = clusters @ count_given_clusters(spec, stream.n_rows, stream.n_named)
    return replace(
        draws, cluster_shares=clusters[None, None].astype(float), component_shares=components[None, None]
    )


def conjugate_posteriors(stream: Stream, n_draws: int, positions: Ints, slots: Ints) -> list[PriorParameters]:
    """In the user's units, the posterior of the `slots` (positions, K) behind some of `draws_of(n_draws)`."""
    particles, spec = stream.pooled(), stream.spec.with_count(slots.shape[1])
    particles = take(particles, _chosen(stream, particles, n_draws)[positions])
    particles = with_width(particles, max(particles.counts.shape[1], slots.max() + 1))
    each = np.arange(len(slots))[:, None]
    ordered = {name: getattr(particles, name)[each, slots] for name in ("counts", "centres", "scatters")}
    after = conjugate_update(spec.prior, spec.covariance_type, particles._replace(**ordered))
    means, scales = spec.units.undo(after.mean), spec.units.undo_covariances(after.scale)
    terms = zip(means, after.shrinkage, after.dof, scales, after.concentration, strict=True)
    return [PriorParameters(*term) for term in terms]
