"""Rejuvenation: short chains of the Gibbs sampler, every state of which becomes a particle.

Keeping the whole chain lets a few ancestors travel far at no extra cost (Dau & Chopin 2022). With no rows the
partition stays as it is, and only the parameters are drawn afresh from its statistics (Storvik 2002).
"""

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.compiled import lean_kernel, step
from bayesmix.core.covariance_types import FULL
from bayesmix.sampling.gibbs.arrays import Model, Observations, Record, State, SufficientStats
from bayesmix.sampling.gibbs.loop import sweep_to_draw
from bayesmix.sampling.gibbs.statistics import update_stats
from bayesmix.sampling.gibbs.sweep import move_table, moves_of
from bayesmix.sampling.linalg import copy_lower
from bayesmix.sampling.schedule import Schedule
from bayesmix.sampling.smc.particles import Particles
from bayesmix.sampling.smc.propagation import stats_of


@step
def _copy_rows(source: Floats, out: Floats) -> None:
    for row in range(min(len(source), len(out))):
        for column in range(source.shape[1]):
            out[row, column] = source[row, column]


@step
def _copy_stats(source: SufficientStats, full: bool, out: SufficientStats) -> None:
    for slot in range(len(out.counts)):
        out.counts[slot] = source.counts[slot] if slot < len(source.counts) else 0
        if out.counts[slot]:
            copy_lower(source.scatters[slot], full, out.scatters[slot])
            for i in range(out.centres.shape[1]):
                out.centres[slot, i] = source.centres[slot, i]


@step
def _load(particles: Particles, particle: int, full: bool, state: State) -> None:
    parameters = state.parameters
    _copy_stats(stats_of(particles, particle), full, state.stats)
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
    _copy_stats(state.stats, full, stats_of(particles, particle))
    _copy_rows(parameters.means, particles.means[particle])
    if particles.scales.shape[1]:
        copy_lower(parameters.scales[0], full, particles.scales[particle, 0])
    if particles.shrinkages.shape[1]:
        particles.shrinkages[particle, 0] = parameters.shrinkages[0]
    for row in range(particles.labels.shape[1]):
        particles.labels[particle, row] = state.labels[row]


@lean_kernel
def _move_particles(
    table: Ints,
    model: Model,
    rows: Observations,
    state: State,
    n_sweeps: int,
    source: Particles,
    starts: Ints,
    out: Particles,
    record: Record,
    rng: np.random.Generator,
) -> None:
    full = model.slots.form == FULL
    for particle in range(len(starts)):
        if starts[particle] >= 0:
            _load(source, starts[particle], full, state)
        sweep_to_draw(table, (model,), rows, state, rng, n_sweeps, record, particle)
        if len(out.log_weights):
            if len(state.labels):
                update_stats(model, rows, state, rng)
            _store(state, full, out, particle)


def run_moves(
    model: Model,
    rows: Observations,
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
    table = move_table(moves_of(model, rows, schedule), model, rows, state, rng)
    _move_particles(table, model, rows, state, schedule.thin, source, starts, out, record, rng)
