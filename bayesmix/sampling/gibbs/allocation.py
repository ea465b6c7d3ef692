"""The partition given the parameters.

This is the whole cost on many rows, so complete rows go a few hundred at a time with the rows innermost, where
every loop vectorises.
"""

import math

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.compiled import move, step
from bayesmix.core.covariance_types import FULL
from bayesmix.core.truncated import LOG_TWO_PI
from bayesmix.sampling.gibbs.arrays import Model, Observations, State
from bayesmix.sampling.gibbs.categorical import log_category_likelihood
from bayesmix.sampling.linalg import (
    ROWS_AT_A_TIME,
    cholesky,
    draw_from_precision,
    draw_index,
    exp_of_negative,
    forward_solve,
    gram,
)


@step
def log_height(whitening: Floats, weight: float) -> float:
    total = math.log(weight)
    for i in range(len(whitening)):
        total += math.log(whitening[i, i]) - LOG_TWO_PI / 2
    return total


@step
def _subtract_distances(
    values: Floats, start: int, mean: Floats, whitening: Floats, full: bool, terms: Floats, white: Floats
) -> None:
    """Take half of each row's squared Mahalanobis distance off its term."""
    size = len(terms)
    for i in range(len(mean)):
        first, shift = 0 if full else i, 0.0
        for j in range(first, i + 1):
            shift += whitening[i, j] * mean[j]
        column, slope = values[first, start : start + size], whitening[i, first]
        for row in range(size):
            white[row] = slope * column[row] - shift
        for j in range(first + 1, i, 2):
            column, other = values[j, start : start + size], values[j + 1, start : start + size]
            slope, other_slope = whitening[i, j], whitening[i, j + 1]
            for row in range(size):
                white[row] += slope * column[row] + other_slope * other[row]
        column, slope = values[i, start : start + size], whitening[i, i] if (i - first) % 2 else 0.0
        for row in range(size):
            terms[row] -= 0.5 * (white[row] + slope * column[row]) ** 2


@step
def write_log_terms(
    model: Model,
    rows: Observations,
    state: State,
    start: int,
    slot: int,
    weight: float,
    mean: Floats,
    whitening: Floats,
    terms: Floats,
) -> None:
    """log of weight × density for the rows from `start` on, or −inf for one that may not be in `slot`."""
    height, low, high = log_height(whitening, weight), rows.low[start:], rows.high[start:]
    for row in range(len(terms)):
        terms[row] = height
    for row in range(len(terms) if rows.restricted else 0):
        terms[row] = height if low[row] <= slot and slot < high[row] else -math.inf
    for row in range(len(terms) if rows.codes.shape[1] else 0):
        terms[row] += log_category_likelihood(rows, state, start + row, slot)
    _subtract_distances(
        rows.values, start, mean, whitening, model.slots.form == FULL, terms, state.scratch.terms[-1]
    )


@step
def _draw_from_terms(terms: Floats, n_active: int, ranks: Ints, rng: np.random.Generator) -> float:
    """Draw each row's rank among the active slots from its log terms, and return the log-likelihood."""
    size = len(ranks)
    peaks, totals = terms[-1, :size], terms[-2, :size]
    for row in range(size):
        peaks[row], totals[row], ranks[row] = -math.inf, 0.0, 0
    for rank in range(n_active):
        own = terms[rank, :size]
        for row in range(size):
            peaks[row] = own[row] if own[row] > peaks[row] else peaks[row]
    for rank in range(n_active):
        own = terms[rank, :size]
        for row in range(size):
            own[row] = totals[row] = totals[row] + exp_of_negative(own[row] - peaks[row])
    log_likelihood, product = 0.0, 1.0
    for row in range(size):
        log_likelihood, product = log_likelihood + peaks[row], product * totals[row]
        if product > 1e200:
            log_likelihood, product = log_likelihood + math.log(product), 1.0
        totals[row] *= rng.random()
    for rank in range(n_active - 1):
        own = terms[rank, :size]
        for row in range(size):
            ranks[row] += own[row] <= totals[row]
    return log_likelihood + math.log(product)


@step
def allocate_filled(
    model: Model, rows: Observations, state: State, n_rows: int, rng: np.random.Generator
) -> float:
    """Draw the slots of the first rows, given their `values`, and return the log-likelihood of those."""
    parameters, scratch, log_likelihood = state.parameters, state.scratch, 0.0
    active, n_active = scratch.places, 0
    for slot in range(len(parameters.active)):
        if parameters.active[slot]:
            active[n_active] = slot
            n_active += 1
    for start in range(0, n_rows, ROWS_AT_A_TIME):
        drawn = state.labels[start : min(start + ROWS_AT_A_TIME, n_rows)]
        for rank in range(n_active):
            slot, terms = active[rank], scratch.terms[rank, : len(drawn)]
            mean, whitening = parameters.means[slot], parameters.whitening[model.slots.owner[slot]]
            write_log_terms(model, rows, state, start, slot, parameters.weights[slot], mean, whitening, terms)
        log_likelihood += _draw_from_terms(scratch.terms, n_active, drawn, rng)
        for row in range(len(drawn)):
            drawn[row] = active[drawn[row]]
    return log_likelihood


@move
def allocate_complete(model: Model, rows: Observations, state: State, rng: np.random.Generator) -> None:
    """Draw the slot of each complete row, and add up their log-likelihood.

    Between draws, latent rows take part at their present values, which costs no more than a point.
    """
    n_rows = len(state.labels) - len(rows.empty) - (len(rows.latent.order) if state.is_recorded[0] else 0)
    state.log_likelihood[0] += allocate_filled(model, rows, state, n_rows, rng)


@step
def _integrate_gaps(
    row: Floats, empty: np.ndarray, gaps: Ints, mean: Floats, precision: Floats, root: Floats, pull: Floats
) -> float:
    """The log density of a row's measured cells, less the Gaussian's log height.

    It leaves in `root` and `pull` what `draw_from_precision` needs to fill the gaps.
    """
    distance, gap = 0.0, 0
    for i in range(len(mean)):
        image = 0.0
        for j in range(len(mean)):
            image += 0.0 if empty[j] else precision[i, j] * (row[j] - mean[j])
        if empty[i]:
            pull[gap] = -image
            for other in range(gap + 1):
                root[gap, other] = precision[i, gaps[other]]
            gap += 1
        else:
            distance += image * (row[i] - mean[i])
    log_det = cholesky(root, True, root)
    forward_solve(root, pull)
    for gap in range(len(gaps)):
        distance -= pull[gap] ** 2
    return len(gaps) * LOG_TWO_PI / 2 - (distance + log_det) / 2


@move
def allocate_incomplete(model: Model, rows: Observations, state: State, rng: np.random.Generator) -> None:
    """Draw the slot of each incomplete row with its empty cells integrated out, then draw those cells."""
    slots, parameters, scratch, labels = model.slots, state.parameters, state.scratch, state.labels
    odds, heights = scratch.odds, scratch.terms[:, 0]
    for slot in range(len(odds)):
        if parameters.active[slot]:
            whitening = parameters.whitening[slots.owner[slot]]
            gram(whitening, slots.form == FULL, scratch.precisions[slot], 0.0)
            heights[slot] = log_height(whitening, parameters.weights[slot])
    for incomplete in range(len(rows.empty)):
        row, empty, n_gaps = len(labels) - len(rows.empty) + incomplete, rows.empty[incomplete], 0
        for i in range(len(empty)):
            scratch.gaps[n_gaps] = i
            n_gaps += empty[i]
        cells, gaps = rows.values[:, row], scratch.gaps[:n_gaps]
        root, pull = scratch.matrices[0, :n_gaps], scratch.matrices[1, 0, :n_gaps]
        peak, total = -math.inf, 0.0
        for slot in range(len(odds)):
            odds[slot] = -math.inf
            if parameters.active[slot] and rows.low[row] <= slot < rows.high[row]:
                mean, precision = parameters.means[slot], scratch.precisions[slot]
                odds[slot] = heights[slot] + _integrate_gaps(cells, empty, gaps, mean, precision, root, pull)
                odds[slot] += log_category_likelihood(rows, state, row, slot)
                peak = max(peak, odds[slot])
        for slot in range(len(odds)):
            odds[slot] = exp_of_negative(odds[slot] - peak) if parameters.active[slot] else 0.0
            total += odds[slot]
        state.log_likelihood[0] += peak + math.log(total)
        slot = labels[row] = draw_index(odds, rng)
        _integrate_gaps(cells, empty, gaps, parameters.means[slot], scratch.precisions[slot], root, pull)
        draw_from_precision(root, pull, rng)
        for gap in range(n_gaps):
            cells[gaps[gap]] = parameters.means[slot, gaps[gap]] + pull[gap]
