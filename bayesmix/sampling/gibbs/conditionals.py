"""Parameters given the partition (Diebolt & Robert 1994).

Hyperparameters are drawn given the occupied components alone, and the empty ones then come from the new prior.
That is one joint draw, and it keeps empty components from holding the hyperparameters back.
"""

import math

import numpy as np

from bayesmix.core.compiled import step
from bayesmix.core.covariance_types import FULL
from bayesmix.sampling.gibbs.arrays import Model, Parameters, Slots, State
from bayesmix.sampling.gibbs.conjugate import add_scatter, fill_group, posterior_dof, posterior_mass
from bayesmix.sampling.linalg import (
    cholesky,
    copy_lower,
    draw_from_precision,
    draw_gamma,
    draw_wishart_root,
    forward_solve,
    gram,
    invert_triangle,
)

# Tied rows can draw a learned scale towards zero for ever. This is its floor, as a share of its prior mean.
_LEAST_SCALE = 1e-20


@step
def fill_active(model: Model, state: State) -> None:
    """Put the posterior of every active slot in the urn."""
    slots, urn, tally, parameters = model.slots, state.urn, state.tally, state.parameters
    filled = -1
    for slot in range(len(slots.group)):
        group = slots.group[slot]
        if not parameters.active[slot]:
            continue
        if group != filled and not model.families.independent:
            fill_group(slots, urn, tally, parameters.scales[group], group, -1, -1)
        elif model.families.independent:
            if group != filled:
                urn.sizes[group] = 0
                copy_lower(parameters.scales[group], slots.form == FULL, urn.scales[group])
            if tally.counts[slot]:
                for i in range(len(urn.vectors[0])):
                    urn.vectors[0, i] = tally.centres[slot, i] - parameters.means[slot, i]
                add_scatter(
                    slots.form,
                    tally.scatters[slot],
                    urn.vectors[0],
                    float(tally.counts[slot]),
                    urn.scales[group],
                )
                urn.sizes[group] += tally.counts[slot]
        filled = group


@step
def _draw_covariances(model: Model, state: State, occupied: bool, rng: np.random.Generator) -> None:
    """Of the active groups that have rows, or of those that have none."""
    slots, urn, parameters = model.slots, state.urn, state.parameters
    drawn = -1
    for slot in range(len(slots.group)):
        group = slots.group[slot]
        if parameters.active[slot] and group != drawn and (urn.sizes[group] > 0) == occupied:
            scale, drawn = urn.scales[group] if occupied else parameters.scales[group], group
            draw_wishart_root(
                slots.form, posterior_dof(slots, urn, group), scale, parameters.whitening[group], rng
            )
            invert_triangle(parameters.whitening[group], slots.form == FULL, parameters.roots[group])


@step
def _draw_independent_mean(model: Model, state: State, slot: int, rng: np.random.Generator) -> None:
    mean, count, prior = (
        state.parameters.means[slot],
        state.tally.counts[slot],
        model.families.mean_precision[slot],
    )
    precision, d = state.scratch.matrices[0], len(mean)
    gram(state.parameters.whitening[model.slots.group[slot]], True, precision, 0.0)
    # Working from the rows' centre keeps a tight cluster far from the origin accurate.
    origin = state.tally.centres[slot] if count else model.slots.mean[slot]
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


@step
def _draw_means(model: Model, state: State, occupied: bool, rng: np.random.Generator) -> None:
    """Of the active slots that have rows, or of those that have none."""
    slots, parameters, normals = model.slots, state.parameters, state.urn.vectors[0]
    for slot in range(len(slots.group)):
        count = state.tally.counts[slot]
        if not parameters.active[slot] or (count > 0) != occupied:
            continue
        if model.families.independent:
            _draw_independent_mean(model, state, slot, rng)
            continue
        spread, root = 1 / math.sqrt(parameters.shrinkages[slot] + count), parameters.roots[slots.group[slot]]
        for i in range(len(normals)):
            normals[i] = spread * rng.standard_normal()
            value = state.urn.centres[slot, i]
            for j in range(0 if slots.form == FULL else i, i + 1):
                value += root[i, j] * normals[j]
            parameters.means[slot, i] = value


@step
def _draw_scale(model: Model, state: State, family: int, rng: np.random.Generator) -> None:
    slots, families, parameters = model.slots, model.families, state.parameters
    rate, root, full = state.scratch.matrices[0], state.scratch.matrices[1], slots.form == FULL
    copy_lower(families.scale_rate[family], full, rate)
    dof, counted = families.scale_dof[family], -1
    for slot in range(len(slots.group)):
        group = slots.group[slot]
        if families.of_slot[slot] == family and state.tally.counts[slot] and group != counted:
            gram(parameters.whitening[group], full, rate, 1.0)
            dof, counted = dof + slots.dof[group], group
    draw_wishart_root(slots.form, dof, rate, root, rng)
    gram(root, full, rate, 0.0)
    for i in range(len(rate)):
        rate[i, i] += _LEAST_SCALE * families.scale_dof[family] / families.scale_rate[family, i, i]
    for slot in range(len(slots.group)):
        if families.of_slot[slot] == family and slots.group[slot] == slot:
            copy_lower(rate, full, parameters.scales[slot])


@step
def _squared_distance_from_prior(slots: Slots, parameters: Parameters, slot: int) -> float:
    whitening, total = parameters.whitening[slots.group[slot]], 0.0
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
    for slot in range(len(slots.group)):
        if families.of_slot[slot] == family and state.tally.counts[slot]:
            shape += slots.mean.shape[1] / 2
            rate += _squared_distance_from_prior(slots, state.parameters, slot) / 2
    shrinkage = draw_gamma(shape, rng) / rate
    for slot in range(len(slots.group)):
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
            proportion += state.counts.n_rows[block]
            proportion = draw_gamma(proportion, rng) if at_random else proportion
        for slot in range(blocks.first[block], blocks.first[block + 1]):
            out[slot] = 0.0
            if state.parameters.active[slot]:
                mass = posterior_mass(slots, state.tally.counts[slot], slot)
                out[slot] = draw_gamma(mass, rng) if at_random and slots.learns_weights else mass
                total += out[slot]
        for slot in range(blocks.first[block], blocks.first[block + 1]):
            out[slot] *= proportion / total
        grand_total += proportion
    for slot in range(len(out)):
        out[slot] /= grand_total


@step
def draw_parameters(model: Model, state: State, rng: np.random.Generator) -> None:
    """All parameters and hyperparameters, once `fill_active` has run."""
    for occupied in (True, False):
        _draw_covariances(model, state, occupied, rng)
        _draw_means(model, state, occupied, rng)
        for family in range(len(model.families.scale_dof) if occupied else 0):
            if model.families.scale_dof[family]:
                _draw_scale(model, state, family, rng)
            if model.families.shrinkage_shape[family]:
                _draw_shrinkage(model, state, family, rng)
    set_weights(model, state, state.parameters.weights, True, rng)
