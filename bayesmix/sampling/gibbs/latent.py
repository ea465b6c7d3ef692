"""The slot and the true value of each row that has an interval or a known error.

Most sweeps only draw the true value within the row's slot. That value tends to hold its row there, so the two are
also drawn together: with K components once in K sweeps, since it costs K times as much, and for each draw. In each slot
the row's intervals are filled in turn, each given the cells before it, and the product of their probabilities
weighs the slot (the simulator of Geweke, Hajivassiliou and Keane). The present slot keeps its present values,
which makes the choice an exact Gibbs step (Andrieu, Doucet & Holenstein 2010). With one interval a row, or
independent columns, the weight is the row's likelihood; otherwise it is an estimate of it.

Everything here is in the row's own `order` of columns, and about the slot's mean.
"""

import math

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.compiled import inlined_step, move, step
from bayesmix.core.covariance_types import FULL
from bayesmix.core.truncated import LOG_TWO_PI
from bayesmix.sampling.gibbs.arrays import LatentRows, Model, Observations, State
from bayesmix.sampling.gibbs.categorical import log_category_likelihood
from bayesmix.sampling.linalg import (
    add_noise,
    cholesky,
    draw_between,
    draw_index,
    exp_of_negative,
    invert_triangle,
    log_mass,
    square,
)

_NEGLIGIBLE = 20.0  # a slot this far below the present one in log weight is never drawn


@step
def _whiten(latent: LatentRows, row: int, covariance: Floats, full: bool, out: Floats) -> float:
    """Write the whitening of what the row measures, errors included. Return the log height of its exact cells."""
    order, n_seen = latent.order[row], latent.n_seen[row]
    for i in range(n_seen):
        for j in range(0 if full else i, i + 1):
            error = latent.errors[row, order[i], order[j]] if len(latent.errors) else 0.0
            out[i, j] = covariance[order[i], order[j]] + error
    cholesky(out[:n_seen], full, out[:n_seen])
    invert_triangle(out[:n_seen], full, out[:n_seen])
    height = 0.0
    for i in range(latent.n_exact[row]):
        height += math.log(out[i, i]) - LOG_TWO_PI / 2
    return height


@step
def _log_weight(
    rows: Observations,
    row: int,
    state: State,
    slot: int,
    full: bool,
    kept: bool,
    least: float,
    rng: np.random.Generator,
) -> float:
    """Fill the slot's candidate for the row, unless it is `kept`. Give up once the weight is below `least`."""
    whitening, offsets, means = state.scratch.precisions, state.scratch.sums, state.parameters.means
    latent, place = rows.latent, len(state.labels) - len(rows.latent.order) + row
    total = latent.heights[slot] + log_category_likelihood(rows, state, place, slot)
    for i in range(latent.n_seen[row]):
        column, slope, before = latent.order[row, i], whitening[slot, i, i], 0.0
        for j in range(0 if full else i, i):
            before += whitening[slot, i, j] * offsets[slot, j]
        offsets[slot, i] = latent.measured[row, column] - means[slot, column]
        if i < latent.n_exact[row]:
            total -= (before + slope * offsets[slot, i]) ** 2 / 2
            continue
        if total < least:
            return -math.inf
        low = before + slope * (latent.low[row, column] - means[slot, column])
        high = before + slope * (latent.high[row, column] - means[slot, column])
        total += log_mass(low, high)
        # The last interval weighs on no other, and is drawn afresh if the slot is chosen.
        if not kept and full and i + 1 < latent.n_seen[row]:
            offsets[slot, i] = (draw_between(low, high, rng) - before) / slope
    return total


@inlined_step
def _refresh(
    latent: LatentRows, row: int, state: State, slot: int, full: bool, rng: np.random.Generator
) -> None:
    """Draw each of the row's intervals given all its other cells, last first (Geweke 1991)."""
    whitening, offsets, white = state.scratch.precisions, state.scratch.sums, state.posterior.vectors
    n_exact, n_seen = latent.n_exact[row], latent.n_seen[row]
    for i in range(n_exact, n_seen):
        white[0, i] = 0.0
        for j in range(0 if full else i, i + 1):
            white[0, i] += whitening[slot, i, j] * offsets[slot, j]
    for i in range(n_seen - 1, n_exact - 1, -1):
        precision, pull, last = 0.0, 0.0, n_seen if full else i + 1
        for j in range(i, last):
            precision += whitening[slot, j, i] ** 2
            pull += whitening[slot, j, i] * white[0, j]
        column, slope = latent.order[row, i], math.sqrt(precision)
        mean = state.parameters.means[slot, column]
        centre, low, high = (
            mean + offsets[slot, i] - pull / precision,
            latent.low[row, column],
            latent.high[row, column],
        )
        value = centre + draw_between((low - centre) * slope, (high - centre) * slope, rng) / slope
        latent.measured[row, column] = value = min(max(value, low), high)
        for j in range(i, last):
            white[0, j] += whitening[slot, j, i] * (value - mean - offsets[slot, i])
        offsets[slot, i] = value - mean


@step
def _draw_true_row(
    model: Model,
    latent: LatentRows,
    row: int,
    state: State,
    slot: int,
    true: Floats,
    rng: np.random.Generator,
) -> None:
    """Simulate a row and its errors, and correct the row by its regression on what was measured (Matheron's rule)."""
    work, whitening, order = state.posterior.vectors[0], state.scratch.precisions[slot], latent.order[row]
    simulated, n_seen = state.posterior.vectors[1], latent.n_seen[row]
    full = model.slots.form == FULL
    for i in range(len(true)):
        true[i] = state.parameters.means[slot, i]
    add_noise(state.parameters.roots[model.slots.owner[slot]], full, 1.0, work, true, rng)
    for i in range(len(true)):
        simulated[i] = true[i]
    if len(latent.errors):
        add_noise(latent.error_roots[row], latent.correlated, 1.0, work, simulated, rng)
    full = full or latent.correlated
    for i in range(n_seen):
        work[i] = 0.0
        for j in range(0 if full else i, i + 1):
            work[i] += whitening[i, j] * (latent.measured[row, order[j]] - simulated[order[j]])
    for j in range(n_seen):
        pull = 0.0
        for i in range(j, n_seen if full else j + 1):
            pull += whitening[i, j] * work[i]
        for i in range(len(true)):
            true[i] += latent.covariances[slot, order[j], i] * pull


@inlined_step
def _draw_slot(
    rows: Observations, row: int, state: State, active: Ints, full: bool, rng: np.random.Generator
) -> int:
    """It also adds the row's log-likelihood."""
    latent, odds, place = rows.latent, state.scratch.odds, len(state.labels) - len(rows.latent.order) + row
    present = state.labels[place]
    simulated = state.is_recorded[0] and full and latent.n_seen[row] > latent.n_exact[row] + 1
    afresh = _log_weight(rows, row, state, present, full, False, -math.inf, rng) if simulated else 0.0
    peak = kept = odds[present] = _log_weight(rows, row, state, present, full, True, -math.inf, rng)
    for slot in active:
        if slot != present:
            odds[slot] = -math.inf
            if rows.low[place] <= slot < rows.high[place]:
                odds[slot] = _log_weight(rows, row, state, slot, full, False, kept - _NEGLIGIBLE, rng)
            peak = max(peak, odds[slot])
    others = 0.0
    for slot in active:
        odds[slot] = exp_of_negative(odds[slot] - peak)
        others += odds[slot] if slot != present else 0.0
    log_total = math.log(others + odds[present])
    if simulated:
        # The log of a kept weight is too high on average, by about as much as that of a fresh one is too low.
        log_total = (log_total + np.logaddexp(math.log(max(others, 1e-300)), afresh - peak)) / 2
    state.log_likelihood[0] += peak + log_total
    return draw_index(odds[: active[-1] + 1], rng)


@move
def allocate_latent(model: Model, rows: Observations, state: State, rng: np.random.Generator) -> None:
    """Draw the true value of each latent row. When its slot is drawn too, add its log-likelihood."""
    latent, parameters, odds = rows.latent, state.parameters, state.scratch.odds
    active, n_active, first = state.scratch.places, 0, len(state.labels) - len(latent.order)
    for slot in range(len(odds)):
        odds[slot] = 0.0
        if parameters.active[slot]:
            active[n_active], n_active = slot, n_active + 1
            root = parameters.roots[model.slots.owner[slot]]
            square(root, True, latent.covariances[slot])
    full = model.slots.form == FULL or latent.correlated
    together = state.is_recorded[0] or state.clock[0] % n_active == 0
    for row in range(len(latent.order)):
        for slot in active[:n_active]:
            if latent.differs[row]:
                latent.heights[slot] = math.nan
            if math.isnan(latent.heights[slot]) and (together or slot == state.labels[first + row]):
                height = _whiten(latent, row, latent.covariances[slot], full, state.scratch.precisions[slot])
                latent.heights[slot] = height + math.log(parameters.weights[slot])
        slot = state.labels[first + row]
        if together:
            slot = state.labels[first + row] = _draw_slot(rows, row, state, active[:n_active], full, rng)
        for i in range(0 if together else latent.n_seen[row]):
            column = latent.order[row, i]
            state.scratch.sums[slot, i] = latent.measured[row, column] - parameters.means[slot, column]
        _refresh(latent, row, state, slot, full, rng)
        true = rows.values[:, first + row]
        if len(latent.errors) or latent.n_seen[row] < len(true):
            _draw_true_row(model, latent, row, state, slot, true, rng)
        for column in latent.order[row, : latent.n_seen[row]]:
            if not len(latent.errors) or latent.errors[row, column, column] == 0:
                true[column] = latent.measured[row, column]
