"""A sweep is a list of moves, and a compiled loop that calls them by their addresses and records the draws.

Each is a `move` of (model, rows, state, rng), compiled and cached on its own when a fit first lists it. To add one,
write it and give it a line in `moves_of`.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesmix.core.arrays import Ints
from bayesmix.core.compiled import addresses_of, lean_kernel, step
from bayesmix.core.covariance_types import FULL
from bayesmix.core.numba_extensions import call_at
from bayesmix.sampling.gibbs.allocation import allocate_complete, allocate_incomplete
from bayesmix.sampling.gibbs.arrays import Model, Observations, Record, SlotBlocks, State
from bayesmix.sampling.gibbs.categorical import draw_category_probabilities
from bayesmix.sampling.gibbs.conditionals import draw_independent_parameters, draw_parameters, set_weights
from bayesmix.sampling.gibbs.conjugate import posterior_dof, update_stats
from bayesmix.sampling.gibbs.counts import draw_n_components, n_clusters, update_count_tables
from bayesmix.sampling.gibbs.jumps import jump, scan, swap
from bayesmix.sampling.gibbs.latent import allocate_latent
from bayesmix.sampling.gibbs.moment_jumps import moment_jumps
from bayesmix.sampling.gibbs.setup import new_record
from bayesmix.sampling.gibbs.structures import N_PHASES, change_structure
from bayesmix.sampling.linalg import copy_lower, square
from bayesmix.sampling.schedule import Schedule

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


class Move(NamedTuple):
    function: Callable[[Model, Observations, State, np.random.Generator], None]
    period: int = 1  # in sweeps
    repeats: int = 1


def _allocations(rows: Observations) -> list[Move]:
    sizes = {allocate_complete: rows.low, allocate_incomplete: rows.empty, allocate_latent: rows.latent.order}
    return [Move(function) for function, own in sizes.items() if len(own)]


def moves_of(model: Model, rows: Observations, schedule: Schedule) -> list[Move]:
    """With no rows, the statistics stay as the caller set them: that is how rows held elsewhere take part."""
    has_rows, has_categories = len(rows.low) > 0, len(model.slots.n_categories) > 0
    needed = [
        # On the last sweep's parameters, with the partition summed out.
        (Move(moment_jumps, schedule.moment_period), has_rows and not has_categories),
        (Move(update_stats), has_rows),
        (Move(update_count_tables), True),
        # On the partition alone, with the parameters integrated out. Each leaves the statistics up to date.
        (Move(jump, schedule.jump_period, schedule.n_jumps), has_rows),
        (Move(swap, schedule.jump_period, schedule.n_swaps), has_rows),
        (Move(scan, schedule.scan_period), has_rows),
        (Move(change_structure, schedule.structure_period, N_PHASES), model.n_structures > 1),
        # K and the parameters given the partition.
        (Move(draw_n_components), model.blocks.varies.any()),
        (Move(draw_parameters), not model.families.independent),
        (Move(draw_independent_parameters), model.families.independent),
        (Move(draw_category_probabilities), has_categories),
        # The partition given the parameters. The statistics stay as they were, for the record.
        *((move, schedule.allocates) for move in _allocations(rows)),
    ]
    return [move for move, wanted in needed if wanted and move.period and move.repeats]


def move_table(
    moves: list[Move], model: Model, rows: Observations, state: State, rng: np.random.Generator
) -> Ints:
    """Each move's address, period and repeats. It holds only in this process, and only for these arguments."""
    addresses = addresses_of([move.function for move in moves], (model, rows, state, rng))
    return np.array([(address, *move[1:]) for address, move in zip(addresses, moves, strict=True)])


def run_sweeps(
    model: Model,
    rows: Observations,
    state: State,
    schedule: Schedule,
    n_sweeps: int,
    record: Record,
    rng: np.random.Generator,
    others: tuple[Model, ...] = (),
) -> None:
    """Sweep, and write every `thin`-th state to `record` while it has room.

    `others` are the models of any further covariance structures.
    """
    table = move_table(moves_of(model, rows, schedule), model, rows, state, rng)
    repeat_sweeps(table, (model, *others), rows, state, rng, n_sweeps, schedule.thin, record)


def reallocate(model: Model, rows: Observations, state: State, rng: np.random.Generator) -> None:
    """Draw the partition given parameters that came from elsewhere, and renew its statistics."""
    table = move_table([*_allocations(rows), Move(update_stats)], model, rows, state, rng)
    repeat_sweeps(table, (model,) * model.n_structures, rows, state, rng, 1, 1, new_record(model, 0))
