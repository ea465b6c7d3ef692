"""A sweep is a list of moves.

Each is a `move` of (model, rows, state, rng), compiled and cached on its own when a fit first lists it. To add one,
write it in a file of its own and give it a line in `moves_of`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesmix.core.arrays import Ints
from bayesmix.core.compiled import addresses_of
from bayesmix.sampling.gibbs.allocation import allocate_complete, allocate_incomplete
from bayesmix.sampling.gibbs.arrays import Model, Observations, Record, State
from bayesmix.sampling.gibbs.categorical import draw_category_probabilities
from bayesmix.sampling.gibbs.conditionals import draw_independent_parameters, draw_parameters
from bayesmix.sampling.gibbs.counts import draw_n_components, update_count_tables
from bayesmix.sampling.gibbs.jumps import jump, scan, swap
from bayesmix.sampling.gibbs.latent import allocate_latent
from bayesmix.sampling.gibbs.loop import repeat_sweeps
from bayesmix.sampling.gibbs.moment_jumps import moment_jumps
from bayesmix.sampling.gibbs.setup import new_record
from bayesmix.sampling.gibbs.statistics import update_stats
from bayesmix.sampling.gibbs.structures import N_PHASES, change_structure
from bayesmix.sampling.schedule import Schedule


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
