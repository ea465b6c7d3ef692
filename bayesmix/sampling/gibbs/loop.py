"""The compiled loop, which calls a sweep's moves by their addresses and records the draws."""

import math

import numpy as np

from bayesmix.core.arrays import Ints
from bayesmix.core.compiled import lean_kernel, step
from bayesmix.core.covariance_types import FULL
from bayesmix.core.numba_extensions import call_at
from bayesmix.sampling.gibbs.arrays import Model, Observations, Record, SlotBlocks, State
from bayesmix.sampling.gibbs.conditionals import set_weights
from bayesmix.sampling.gibbs.conjugate import posterior_dof
from bayesmix.sampling.gibbs.counts import n_clusters
from bayesmix.sampling.linalg import copy_lower, square

Models = tuple[Model, ...]  # one for each covariance structure


@step
def _record_predictive(
    model: Model, state: State, record: Record, draw: int, rng: np.random.Generator
) -> None:
    """The Student mixture that predicts a new row given the partition."""
    slots, posterior, d = model.slots, state.posterior, model.slots.mean.shape[1]
    set_weights(model, state, record.predictive_weights[draw], False, rng)
    for slot in range(len(slots.owner)):
        if not state.parameters.active[slot]:
            continue
        owner, full = slots.owner[slot], slots.form == FULL
        dof = record.predictive_dof[draw, slot] = posterior_dof(slots, posterior, owner) - (
            d - 1 if full else 0
        )
        widening = (1 + 1 / (posterior.prior_shrinkages[slot] + posterior.counts[slot])) / dof
        for i in range(d):
            record.predictive_means[draw, slot, i] = posterior.centres[slot, i]
            for j in range(0 if full else i, i + 1):
                record.predictive_scales[draw, slot, i, j] = widening * posterior.scales[owner, i, j]


@step
def _record_parameters(model: Model, state: State, record: Record, draw: int) -> None:
    slots, parameters, full = model.slots, state.parameters, model.slots.form == FULL
    for slot in range(len(slots.owner)):
        family = model.families.of_slot[slot]
        if slot == 0 or family != model.families.of_slot[slot - 1]:
            copy_lower(parameters.scales[slots.owner[slot]], full, record.scales[draw, family])
            record.shrinkages[draw, family] = parameters.shrinkages[slot]
        if parameters.active[slot]:
            record.weights[draw, slot] = parameters.weights[slot]
            record.counts[draw, slot] = state.stats.counts[slot]
            square(parameters.roots[slots.owner[slot]], full, record.covariances[draw, slot])
            for i in range(slots.mean.shape[1]):
                record.means[draw, slot, i] = parameters.means[slot, i]
            for column in range(len(slots.n_categories)):
                for level in range(slots.n_categories[column]):
                    record.probabilities[draw, slot, column, level] = math.exp(
                        parameters.log_probabilities[slot, column, level]
                    )


@step
def record_draw(model: Model, state: State, record: Record, draw: int, rng: np.random.Generator) -> None:
    record.log_likelihood[draw] = state.log_likelihood[0]
    record.structures[draw] = state.structure[0]
    _record_parameters(model, state, record, draw)
    if not model.families.independent:
        _record_predictive(model, state, record, draw, rng)


@step
def _record_visit(blocks: SlotBlocks, state: State, record: Record, draw: int) -> None:
    record.structure_visits[draw, state.structure[0]] += 1
    for block in range(len(blocks.varies)):
        record.cluster_visits[draw, block, n_clusters(blocks, state.stats.counts, block)] += 1


@step
def _sweep(table: Ints, models: Models, rows: Observations, state: State, rng: np.random.Generator) -> None:
    state.log_likelihood[0] = 0.0
    for move in range(len(table)):
        address, period, repeats = table[move, 0], table[move, 1], table[move, 2]
        if period == 1 or state.clock[0] % period == 0:
            for _ in range(repeats):
                call_at(address, (models[state.structure[0]], rows, state, rng))
    state.clock[0] += 1


@step
def sweep_to_draw(
    table: Ints,
    models: Models,
    rows: Observations,
    state: State,
    rng: np.random.Generator,
    n_sweeps: int,
    record: Record,
    draw: int,
) -> None:
    """Sweep, and write the last state to `record` if it has room for that draw."""
    keep = draw < len(record.weights)
    for sweep in range(n_sweeps):
        state.is_recorded[0] = keep and sweep == n_sweeps - 1
        _sweep(table, models, rows, state, rng)
        if keep:
            _record_visit(models[0].blocks, state, record, draw)
    if keep:
        record_draw(models[state.structure[0]], state, record, draw, rng)


@lean_kernel
def repeat_sweeps(
    table: Ints,
    models: Models,
    rows: Observations,
    state: State,
    rng: np.random.Generator,
    n_sweeps: int,
    thin: int,
    record: Record,
) -> None:
    """`table` is a `move_table` for the same models, rows, state and generator."""
    for done in range(0, n_sweeps, thin):
        sweep_to_draw(table, models, rows, state, rng, min(thin, n_sweeps - done), record, done // thin)
