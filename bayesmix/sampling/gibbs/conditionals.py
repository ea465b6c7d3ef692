"""Parameters given the partition (Diebolt & Robert 1994).

Hyperparameters are drawn given the occupied components alone, and the empty ones then come from the new prior.
That is one joint draw, and it keeps empty components from holding the hyperparameters back. A prior that makes
means independent of covariances is conjugate only in turn: each is then drawn given the other.
"""

import math

import numpy as np

from bayesmix.core.compiled import move, step
from bayesmix.core.covariance_types import FULL
from bayesmix.sampling.gibbs.arrays import Model, Observations, SlotParameters, Slots, State
from bayesmix.sampling.gibbs.conjugate import add_scatter, condition, posterior_dof, posterior_mass
from bayesmix.sampling.linalg import (
    LEAST_VARIANCE,
    add_noise,
    cholesky,
    copy_lower,
    draw_from_precision,
    draw_gamma,
    draw_wishart_root,
    forward_solve,
    gram,
    invert_triangle,
)


@step
def _condition_active(slots: Slots, state: State) -> None:
    done = -1
    for slot in range(len(slots.owner)):
        if state.parameters.active[slot] and slots.owner[slot] != done:
            done = slots.owner[slot]
            condition(slots, state.posterior, state.stats, state.parameters, done, -1, -1)


@step
def draw_covariances(model: Model, state: State, occupied: bool, rng: np.random.Generator) -> None:
    """Those in use that have rows, or of those that have none."""
    slots, posterior, parameters = model.slots, state.posterior, state.parameters
    drawn = -1
    for slot in range(len(slots.owner)):
        owner = slots.owner[slot]
        if parameters.active[slot] and owner != drawn and (posterior.sizes[owner] > 0) == occupied:
            scale, drawn = posterior.scales[owner] if occupied else parameters.scales[owner], owner
            draw_wishart_root(
                slots.form, posterior_dof(slots, posterior, owner), scale, parameters.whitening[owner], rng
            )
            invert_triangle(parameters.whitening[owner], slots.form == FULL, parameters.roots[owner])


@step
def _draw_means(model: Model, state: State, occupied: bool, rng: np.random.Generator) -> None:
    """Of the active slots that have rows, or of those that have none."""
    slots, parameters, normals = model.slots, state.parameters, state.posterior.vectors[0]
    for slot in range(len(slots.owner)):
        count = state.stats.counts[slot]
        if not parameters.active[slot] or (count > 0) != occupied:
            continue
        spread, root = 1 / math.sqrt(parameters.shrinkages[slot] + count), parameters.roots[slots.owner[slot]]
        for i in range(len(normals)):
            parameters.means[slot, i] = state.posterior.centres[slot, i]
        add_noise(root, slots.form == FULL, spread, normals, parameters.means[slot], rng)


@step
def draw_scale(model: Model, state: State, family: int, rng: np.random.Generator) -> None:
    slots, families, parameters = model.slots, model.families, state.parameters
    rate, root, full = state.scratch.matrices[0], state.scratch.matrices[1], slots.form == FULL
    copy_lower(families.scale_rate[family], full, rate)
    dof, counted = families.scale_dof[family], -1
    for slot in range(len(slots.owner)):
        owner = slots.owner[slot]
        if families.of_slot[slot] == family and state.stats.counts[slot] and owner != counted:
            gram(parameters.whitening[owner], full, rate, 1.0)
            dof, counted = dof + slots.dof[owner], owner
    draw_wishart_root(slots.form, dof, rate, root, rng)
    gram(root, full, rate, 0.0)
    for i in range(len(rate)):
        rate[i, i] += LEAST_VARIANCE * families.scale_dof[family] / families.scale_rate[family, i, i]
    for slot in range(len(slots.owner)):
        if families.of_slot[slot] == family and slots.owner[slot] == slot:
            copy_lower(rate, full, parameters.scales[slot])


@step
def _squared_distance_from_prior(slots: Slots, parameters: SlotParameters, slot: int) -> float:
    whitening, total = parameters.whitening[slots.owner[slot]], 0.0
    for i in range(len(whitening)):
        white = 0.0
        for j in range(0 if slots.form == FULL else i, i + 1):
            white += whitening[i, j] * (parameters.means[slot, j] - slots.mean[slot, j])
        total += white**2
    return total


@step
def _draw_shrinkage(model: Model, state: State, family: int, rng: np.random.Generator) -> None:
    slots, families = model.slots, model.families
    shape, rate = families.shrinkage_shape[family], families.shrinkage_rate[family]
    for slot in range(len(slots.owner)):
        if families.of_slot[slot] == family and state.stats.counts[slot]:
            shape += slots.mean.shape[1] / 2
            rate += _squared_distance_from_prior(slots, state.parameters, slot) / 2
    shrinkage = draw_gamma(shape, rng) / rate
    for slot in range(len(slots.owner)):
        if families.of_slot[slot] == family:
            state.parameters.shrinkages[slot] = shrinkage


@step
def set_weights(
    model: Model, state: State, out: np.ndarray, at_random: bool, rng: np.random.Generator
) -> None:
    """Write a draw of the weights, or their posterior means."""
    slots, blocks, grand_total = model.slots, model.blocks, 0.0
    for block in range(len(blocks.varies)):
        proportion, total = blocks.mass[block], 0.0
        if blocks.learns_proportions:
            proportion += state.block_sizes[block]
            proportion = draw_gamma(proportion, rng) if at_random else proportion
        for slot in range(blocks.first[block], blocks.first[block + 1]):
            out[slot] = 0.0
            if state.parameters.active[slot]:
                mass = posterior_mass(slots, state.stats.counts[slot], slot)
                out[slot] = draw_gamma(mass, rng) if at_random and slots.learns_weights else mass
                total += out[slot]
        for slot in range(blocks.first[block], blocks.first[block + 1]):
            out[slot] *= proportion / total
        grand_total += proportion
    for slot in range(len(out)):
        out[slot] /= grand_total


@move
def draw_parameters(model: Model, rows: Observations, state: State, rng: np.random.Generator) -> None:
    """All parameters and hyperparameters. It leaves in `state.posterior` what they were drawn from."""
    _condition_active(model.slots, state)
    for occupied in (True, False):
        draw_covariances(model, state, occupied, rng)
        _draw_means(model, state, occupied, rng)
        for family in range(len(model.families.scale_dof) if occupied else 0):
            if model.families.scale_dof[family]:
                draw_scale(model, state, family, rng)
            if model.families.shrinkage_shape[family]:
                _draw_shrinkage(model, state, family, rng)
    set_weights(model, state, state.parameters.weights, True, rng)


@step
def condition_on_means(slots: Slots, state: State, owner: int) -> None:
    """The posterior of a covariance, given the means of its slots."""
    posterior, stats, offset = state.posterior, state.stats, state.posterior.vectors[0]
    posterior.sizes[owner] = 0
    copy_lower(state.parameters.scales[owner], slots.form == FULL, posterior.scales[owner])
    for slot in range(owner, len(slots.owner)):
        count = stats.counts[slot]
        if slots.owner[slot] != owner:
            break
        if count:
            for i in range(len(offset)):
                offset[i] = stats.means[slot, i] - state.parameters.means[slot, i]
            add_scatter(slots.form, stats.scatters[slot], offset, float(count), posterior.scales[owner])
            posterior.sizes[owner] += count


@step
def _draw_mean(model: Model, state: State, slot: int, rng: np.random.Generator) -> None:
    mean, count, prior = (
        state.parameters.means[slot],
        state.stats.counts[slot],
        model.families.mean_precision[slot],
    )
    precision, d = state.scratch.matrices[0], len(mean)
    gram(state.parameters.whitening[model.slots.owner[slot]], True, precision, 0.0)
    # Working from the rows' centre keeps a tight cluster far from the origin accurate.
    origin = state.stats.means[slot] if count else model.slots.mean[slot]
    for i in range(d):
        mean[i] = 0.0
        for j in range(d):
            mean[i] += prior[i, j] * (model.slots.mean[slot, j] - origin[j])
            precision[i, j] = prior[i, j] + count * precision[i, j]
    cholesky(precision, True, precision)
    forward_solve(precision, mean)
    draw_from_precision(precision, mean, rng)
    for i in range(d):
        mean[i] += origin[i]


@move
def draw_independent_parameters(
    model: Model, rows: Observations, state: State, rng: np.random.Generator
) -> None:
    """As `draw_parameters`: the occupied components, then the scale, then the empty components."""
    slots = model.slots
    for owner in range(len(slots.owner)):
        if slots.owner[owner] == owner:
            condition_on_means(slots, state, owner)
    for occupied in (True, False):
        draw_covariances(model, state, occupied, rng)
        for slot in range(len(slots.owner)):
            if state.parameters.active[slot] and (state.stats.counts[slot] > 0) == occupied:
                _draw_mean(model, state, slot, rng)
        for family in range(len(model.families.scale_dof) if occupied else 0):
            if model.families.scale_dof[family]:
                draw_scale(model, state, family, rng)
    set_weights(model, state, state.parameters.weights, True, rng)
