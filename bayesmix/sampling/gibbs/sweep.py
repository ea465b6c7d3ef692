"""The sweep, and the compiled loop that repeats and records it."""

import numpy as np

from bayesmix.core.compiled import lean_kernel, step
from bayesmix.core.covariance_types import FULL
from bayesmix.sampling.gibbs.allocation import allocate_complete, allocate_incomplete, take_tally
from bayesmix.sampling.gibbs.arrays import Model, Record, Rows, Schedule, State
from bayesmix.sampling.gibbs.conditionals import draw_parameters, fill_active, set_weights
from bayesmix.sampling.gibbs.conjugate import posterior_dof
from bayesmix.sampling.gibbs.counts import draw_n_components, n_clusters, refresh_tables
from bayesmix.sampling.gibbs.jumps import jump, swap
from bayesmix.sampling.gibbs.scan import scan
from bayesmix.sampling.linalg import copy_lower, square


@step
def _is_due(period: int, clock: int) -> bool:
    return period > 0 and clock % period == 0


@step
def _retally(model: Model, rows: Rows, state: State) -> None:
    take_tally(
        rows.values,
        state.labels,
        model.slots.form == FULL,
        state.tally,
        state.urn.centres,
        state.urn.vectors[0],
    )


@step
def _record_predictive(
    model: Model, state: State, record: Record, draw: int, rng: np.random.Generator
) -> None:
    """The Student mixture that predicts a new row given the partition."""
    slots, urn, d = model.slots, state.urn, model.slots.mean.shape[1]
    set_weights(model, state, record.predictive_weights[draw], False, rng)
    for slot in range(len(slots.group)):
        if not state.parameters.active[slot]:
            continue
        group, full = slots.group[slot], slots.form == FULL
        dof = record.predictive_dof[draw, slot] = posterior_dof(slots, urn, group) - (d - 1 if full else 0)
        widening = (1 + 1 / (urn.prior_shrinkages[slot] + urn.counts[slot])) / dof
        for i in range(d):
            record.predictive_means[draw, slot, i] = urn.centres[slot, i]
            for j in range(0 if full else i, i + 1):
                record.predictive_scales[draw, slot, i, j] = widening * urn.scales[group, i, j]


@step
def _record_parameters(model: Model, state: State, record: Record, draw: int) -> None:
    slots, parameters, full = model.slots, state.parameters, model.slots.form == FULL
    for slot in range(len(slots.group)):
        family = model.families.of_slot[slot]
        if slot == 0 or family != model.families.of_slot[slot - 1]:
            copy_lower(parameters.scales[slots.group[slot]], full, record.scales[draw, family])
            record.shrinkages[draw, family] = parameters.shrinkages[slot]
        if parameters.active[slot]:
            record.weights[draw, slot], record.counts[draw, slot] = (
                parameters.weights[slot],
                state.tally.counts[slot],
            )
            square(parameters.roots[slots.group[slot]], full, record.covariances[draw, slot])
            for i in range(slots.mean.shape[1]):
                record.means[draw, slot, i] = parameters.means[slot, i]


@lean_kernel
def run_sweeps(
    model: Model,
    rows: Rows,
    state: State,
    schedule: Schedule,
    n_sweeps: int,
    record: Record,
    rng: np.random.Generator,
) -> None:
    """Sweep, and write every `thin`-th state to `record` while it has room.

    With no rows, the tally is left as the caller set it: that is how rows held elsewhere take part.
    """
    slots, blocks, parameters, has_rows = model.slots, model.blocks, state.parameters, len(state.labels) > 0
    for sweep in range(n_sweeps):
        draw = sweep // schedule.thin
        keep = draw < len(record.weights) and (sweep + 1) % schedule.thin == 0
        if has_rows:
            _retally(model, rows, state)
        refresh_tables(blocks, state.counts, state.tally.counts, slots.mass)

        if has_rows and _is_due(schedule.jump_period, state.clock[0]):
            for attempt in range(schedule.n_jumps + schedule.n_swaps):
                if (
                    jump(model, rows, state, rng)
                    if attempt < schedule.n_jumps
                    else swap(model, rows, state, rng)
                ):
                    _retally(model, rows, state)
        if has_rows and _is_due(schedule.scan_period, state.clock[0]):
            scan(model, rows, state, rng)
            _retally(model, rows, state)

        draw_n_components(blocks, state.counts, state.tally.counts, parameters.active, rng)
        fill_active(model, state)
        if keep and not model.families.independent:
            _record_predictive(model, state, record, draw, rng)
        draw_parameters(model, state, rng)

        log_likelihood = 0.0
        if schedule.allocates:
            log_likelihood += allocate_complete(slots, rows, parameters, state.scratch, state.labels, rng)
            log_likelihood += allocate_incomplete(slots, rows, parameters, state.scratch, state.labels, rng)

        for block in range(len(blocks.varies) if draw < len(record.weights) else 0):
            record.visits[draw, block, n_clusters(blocks, state.tally.counts, block)] += 1 / schedule.thin
        if keep:
            record.log_likelihood[draw] = log_likelihood
            _record_parameters(model, state, record, draw)
        state.clock[0] += 1
