"""Parameters given the partition, where the prior makes means independent of covariances.

That is conjugate only in turn: the covariances given the means, and then the means given the covariances.
"""

import numpy as np

from bayesmix.core.compiled import move, step
from bayesmix.core.covariance_types import FULL
from bayesmix.sampling.gibbs.arrays import Model, Observations, Slots, State
from bayesmix.sampling.gibbs.conditionals import draw_covariances, draw_scale, set_weights
from bayesmix.sampling.gibbs.conjugate import add_scatter
from bayesmix.sampling.linalg import cholesky, copy_lower, draw_from_precision, forward_solve, gram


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
                offset[i] = stats.centres[slot, i] - state.parameters.means[slot, i]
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
    origin = state.stats.centres[slot] if count else model.slots.mean[slot]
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
