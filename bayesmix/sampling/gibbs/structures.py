"""A jump between covariance structures, given the partition, with means and covariances integrated out.

A structure is a covariance type with its prior, and each has a `Model` of its own. The loop hands a move the model
that `state.structure` names, so the jump takes a call for each model that it needs.

An unknown scale belongs to its structure, so the jump draws it afresh (Green 1995), from a Wishart with the mode
and mean curvature of its posterior given the partition.
"""

import math

import numpy as np

from bayesmix.core.arrays import Floats
from bayesmix.core.compiled import move, step
from bayesmix.core.covariance_types import DIAGONAL, FULL, SPHERICAL
from bayesmix.sampling.gibbs.arrays import STRUCTURE, Model, Observations, State
from bayesmix.sampling.gibbs.conditionals import condition_on_means
from bayesmix.sampling.gibbs.conjugate import condition, posterior_dof
from bayesmix.sampling.linalg import (
    cholesky,
    copy_lower,
    draw_below,
    draw_wishart_root,
    gram,
    invert_triangle,
)

# The search for the mode stops once a step is this share of a standard deviation. It only shapes the proposal.
_CLOSE_ENOUGH = 0.05
_MOST_STEPS = 30
N_PHASES = 3


@step
def _log_wishart_constant(form: int, dof: float, rate: Floats, room: Floats) -> float:
    """Less a power of π, which cancels in every ratio below."""
    d = len(rate)
    log_det = cholesky(rate, form == FULL, room) - d * math.log(2.0)
    log_gamma = math.lgamma(dof / 2) * (d if form == DIAGONAL else 1)
    for i in range(1, d if form == FULL else 1):
        log_gamma += math.lgamma((dof - i) / 2)
    return dof / 2 * log_det / (d if form == SPHERICAL else 1) - log_gamma


@step
def _log_wishart(form: int, dof: float, rate: Floats, scale: Floats, room: Floats) -> float:
    """The density at `scale`, less what depends on neither `dof` nor `rate`."""
    total = dof * cholesky(scale, form == FULL, room)
    for i in range(len(rate)):
        for j in range(0 if form == FULL else i, i + 1):
            total -= rate[i, j] * scale[i, j] * (1 if i == j else 2)
    return total / (2 * len(rate) if form == SPHERICAL else 2) + _log_wishart_constant(form, dof, rate, room)


@step
def _invert(matrix: Floats, full: bool, room: Floats, out: Floats) -> float:
    """Returns the log determinant of `matrix`."""
    log_det = cholesky(matrix, full, room)
    invert_triangle(room, full, room)
    gram(room, full, out, 0.0)
    return log_det


@step
def _set_scales(model: Model, state: State, scale: Floats) -> None:
    """To `scale` if the prior leaves it unknown, and else to the prior's."""
    slots = model.slots
    for slot in range(len(slots.owner)):
        if slots.owner[slot] == slot:
            source = scale if model.families.scale_dof[0] else slots.scale[slot]
            copy_lower(source, slots.form == FULL, state.parameters.scales[slot])


@step
def _condition(model: Model, state: State, owner: int) -> None:
    if model.families.independent:
        condition_on_means(model.slots, state, owner)
    else:
        condition(model.slots, state.posterior, state.stats, state.parameters, owner, -1, -1)


@step
def _mean_square_eigenvalue(left: Floats, right: Floats, full: bool, product: Floats) -> float:
    """Of left·right."""
    d, total = len(left), 0.0
    for i in range(d):
        for j in range(0 if full else i, d if full else i + 1):
            product[i, j] = 0.0
            for k in range(0 if full else i, d if full else i + 1):
                product[i, j] += left[i, k] * right[j, k]
    for i in range(d):
        for j in range(0 if full else i, d if full else i + 1):
            total += product[i, j] * product[j, i]
    return total / d


@step
def _fit_proposal(model: Model, state: State) -> float:
    """The degrees of freedom of the scale's proposal. Its rate is left in `state.scratch.rate`.

    EM, with the covariances as missing data, finds the mode. The degrees of freedom that known covariances would
    give are then cut by the missing information (Louis 1982).
    """
    slots, posterior, full = model.slots, state.posterior, model.slots.form == FULL
    prior_dof, prior_rate = model.families.scale_dof[0], model.families.scale_rate[0]
    mode, rate, d = state.scratch.scale, state.scratch.rate, len(prior_rate)
    room, inverse = state.scratch.matrices[0], state.scratch.matrices[1]
    copy_lower(prior_rate, full, rate)
    dof, missing, log_det = prior_dof, 0.0, math.inf
    for _ in range(_MOST_STEPS):
        before, log_det = log_det, d * math.log(dof) - _invert(rate, full, room, mode)
        for i in range(d):
            for j in range(0 if full else i, d if full else i + 1):
                mode[i, j] *= dof
        last = abs(log_det - before) < _CLOSE_ENOUGH * math.sqrt(2 * d / dof)
        _set_scales(model, state, mode)
        copy_lower(prior_rate, full, rate)
        dof, done = prior_dof, -1
        for slot in range(len(slots.owner)):
            owner = slots.owner[slot]
            if state.stats.counts[slot] == 0 or owner == done:
                continue
            _condition(model, state, owner)
            _invert(posterior.scales[owner], full, room, inverse)
            own_dof = posterior_dof(slots, posterior, owner)
            for i in range(d):
                for j in range(0 if full else i, i + 1):
                    rate[i, j] += own_dof * inverse[i, j]
            if last:
                missing += own_dof * _mean_square_eigenvalue(mode, inverse, full, room)
            dof, done = dof + slots.dof[owner], owner
        if last:
            break
    observed = max(dof - missing, prior_dof)
    for i in range(d):
        for j in range(0 if full else i, i + 1):
            rate[i, j] *= observed / dof
    return observed


@step
def _log_weight(model: Model, state: State, scale: Floats, proposal_dof: float) -> float:
    """log p(structure, scale, rows | partition) over the scale's proposal, less what all structures share."""
    slots, families, room = model.slots, model.families, state.scratch.matrices[0]
    total, done = model.log_structure_prior, -1
    _set_scales(model, state, scale)
    for slot in range(len(slots.owner)):
        owner = slots.owner[slot]
        if state.stats.counts[slot] == 0 or owner == done:
            continue
        _condition(model, state, owner)
        after = posterior_dof(slots, state.posterior, owner)
        total += _log_wishart_constant(slots.form, slots.dof[owner], state.parameters.scales[owner], room)
        total -= _log_wishart_constant(slots.form, after, state.posterior.scales[owner], room)
        done = owner
    if families.scale_dof[0]:
        total += _log_wishart(slots.form, families.scale_dof[0], families.scale_rate[0], scale, room)
        total -= _log_wishart(slots.form, proposal_dof, state.scratch.rate, scale, room)
    return total


@step
def _clear(matrices: Floats) -> None:
    for matrix in range(len(matrices)):
        for i in range(matrices.shape[1]):
            for j in range(matrices.shape[2]):
                if i != j:
                    matrices[matrix, i, j] = 0.0


@step
def _set_up(model: Model, state: State) -> None:
    _set_scales(model, state, state.scratch.kept_scale)
    if model.slots.form != FULL:
        # Other moves read these whole, and write only the diagonal under this form.
        for matrices in (state.parameters.roots, state.parameters.whitening, state.scratch.precisions):
            _clear(matrices)


@move
def change_structure(model: Model, rows: Observations, state: State, rng: np.random.Generator) -> None:
    """One of `N_PHASES` calls: weigh the structure, weigh another and choose, or set up the one chosen."""
    change, phase = state.scratch, state.scratch.phase[0]
    change.phase[0] = (phase + 1) % N_PHASES
    if phase == 2:
        _set_up(model, state)
        return
    full, learned = model.slots.form == FULL, model.families.scale_dof[0] > 0
    if phase == 0:
        copy_lower(state.parameters.scales[0], full, change.kept_scale)
    dof = _fit_proposal(model, state) if learned else 0.0
    if phase == 1 and learned:
        draw_wishart_root(model.slots.form, dof, change.rate, state.scratch.matrices[0], rng)
        gram(state.scratch.matrices[0], full, change.scale, 0.0)
    log_weight = _log_weight(model, state, change.scale if phase else change.kept_scale, dof)
    if phase == 0:
        change.log_weight[0], change.left[0] = log_weight, state.structure[0]
        offset = 1 + draw_below(model.n_structures - 1, rng)
        state.structure[0] = (state.structure[0] + offset) % model.n_structures
        return
    state.jumps[STRUCTURE, 0] += 1
    if math.log(rng.random()) < log_weight - change.log_weight[0]:
        state.jumps[STRUCTURE, 1] += 1
        copy_lower(change.scale, full, change.kept_scale)
    else:
        state.structure[0] = change.left[0]
