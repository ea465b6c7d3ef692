"""Rejuvenation: short chains of the Gibbs sampler, every state of which becomes a particle.

Keeping the whole chain lets a few ancestors travel far at no extra cost (Dau & Chopin 2022). With no rows the
partition stays as it is, and only the parameters are drawn afresh from its statistics (Storvik 2002).
"""

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.compiled import lean_kernel, step
from bayesmix.core.covariance_types import FULL
from bayesmix.sampling.gibbs.allocation import take_tally
from bayesmix.sampling.gibbs.arrays import Model, Record, Rows, Schedule, State, Tally
from bayesmix.sampling.gibbs.sweep import run_sweeps
from bayesmix.sampling.linalg import copy_lower
from bayesmix.sampling.smc.particles import Particles


@step
def _copy_rows(source: Floats, out: Floats) -> None:
    for row in range(min(len(source), len(out))):
        for column in range(source.shape[1]):
            out[row, column] = source[row, column]


@step
def _copy_tally(source: Tally, full: bool, out: Tally) -> None:
    for slot in range(len(out.counts)):
        out.counts[slot] = source.counts[slot] if slot < len(source.counts) else 0
        if out.counts[slot]:
            copy_lower(source.scatters[slot], full, out.scatters[slot])
            for i in range(out.centres.shape[1]):
                out.centres[slot, i] = source.centres[slot, i]


@step
def _tally_of(particles: Particles, particle: int) -> Tally:
    return Tally(particles.counts[particle], particles.centres[particle], particles.scatters[particle])


@step
def _load(particles: Particles, particle: int, full: bool, state: State) -> None:
    parameters = state.parameters
    _copy_tally(_tally_of(particles, particle), full, state.tally)
    _copy_rows(particles.means[particle], parameters.means)
    for slot in range(len(parameters.shrinkages)):
        if particles.scales.shape[1]:
            copy_lower(particles.scales[particle, 0], full, parameters.scales[slot])
        if particles.shrinkages.shape[1]:
            parameters.shrinkages[slot] = particles.shrinkages[particle, 0]
    for row in range(len(state.labels)):
        state.labels[row] = particles.labels[particle, row]


@step
def _store(state: State, full: bool, particles: Particles, particle: int) -> None:
    parameters = state.parameters
    _copy_tally(state.tally, full, _tally_of(particles, particle))
    _copy_rows(parameters.means, particles.means[particle])
    if particles.scales.shape[1]:
        copy_lower(parameters.scales[0], full, particles.scales[particle, 0])
    if particles.shrinkages.shape[1]:
        particles.shrinkages[particle, 0] = parameters.shrinkages[0]
    for row in range(particles.labels.shape[1]):
        particles.labels[particle, row] = state.labels[row]


@step
def _one_draw(record: Record, draw: int) -> Record:
    """A view of one draw, or of none if the record is empty."""
    at = slice(draw, draw + 1)
    return Record(
        record.weights[at], record.means[at], record.covariances[at], record.counts[at],
        record.log_likelihood[at], record.scales[at], record.shrinkages[at], record.visits[at],
        record.predictive_weights[at], record.predictive_means[at], record.predictive_scales[at],
        record.predictive_dof[at],
    )  # fmt: skip


@lean_kernel
def run_moves(
    model: Model,
    rows: Rows,
    state: State,
    schedule: Schedule,
    source: Particles,
    starts: Ints,
    out: Particles,
    record: Record,
    rng: np.random.Generator,
) -> None:
    """Fill each particle of `out`, and each draw of `record`, by `thin` sweeps.

    They begin at the particle of `source` that `starts` names, or where that is negative, at the last state.
    """
    full = model.slots.form == FULL
    for particle in range(len(starts)):
        if starts[particle] >= 0:
            _load(source, starts[particle], full, state)
        run_sweeps(model, rows, state, schedule, schedule.thin, _one_draw(record, particle), rng)
        if len(out.log_weights):
            if len(state.labels):
                take_tally(
                    rows.values, state.labels, full, state.tally, state.urn.centres, state.urn.vectors[0]
                )
            _store(state, full, out, particle)
