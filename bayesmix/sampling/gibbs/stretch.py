"""Shift or stretch all of a cluster's latent values in a column at once (Liu & Sabatti 2000).

Where the data say little of a cluster's mean or spread, as when it lies wholly past a limit, in a column of two
values, or under large errors, its latent values and its parameters pin each other and both creep. These
Metropolis steps move the values together, with the parameters integrated out.
"""

import math

import numpy as np

from bayesmix.core.compiled import move, step
from bayesmix.sampling.gibbs.arrays import Model, Observations, State, SufficientStats
from bayesmix.sampling.gibbs.conjugate import condition, factorise, log_covariance_factor


@step
def _log_fit_ratio(
    rows: Observations, state: State, first: int, last: int, column: int, factor: float
) -> float:
    """Of the data, under x → factor·x + shift in slots `first` to `last` − 1, and with the Jacobian.

    Each slot's shift is in `scratch.odds`. It is −∞ if a value is exact or would leave its interval.
    """
    latent, total, n_moved = rows.latent, 0.0, 0
    start = len(state.labels) - len(latent.order)
    for row in range(len(latent.order)):
        slot = state.labels[start + row]
        if not first <= slot < last:
            continue
        value = rows.values[column, start + row]
        change, n_moved = (factor - 1) * value + state.scratch.odds[slot], n_moved + 1
        if len(latent.errors) and latent.errors[row, column, column] > 0:
            precision = latent.error_precisions[row, column]
            if precision[column] == 0:
                return -math.inf
            total -= precision[column] * change**2 / 2
            for j in range(len(precision)):
                total += change * precision[j] * (latent.measured[row, j] - rows.values[j, start + row])
        elif not latent.low[row, column] < value + change < latent.high[row, column]:
            return -math.inf
    return total + n_moved * math.log(factor)


@step
def _map_stats(stats: SufficientStats, slot: int, column: int, factor: float, shift: float) -> None:
    stats.centres[slot, column] = factor * stats.centres[slot, column] + shift
    for j in range(stats.centres.shape[1]):
        stats.scatters[slot, max(column, j), min(column, j)] *= factor * factor if j == column else factor


@step
def _log_marginal(model: Model, state: State, owner: int) -> float:
    condition(model.slots, state.posterior, state.stats, state.parameters, owner, -1, -1)
    factorise(model.slots, state.posterior, owner, state.scratch.matrices[0])
    return log_covariance_factor(model.slots, state.posterior, owner)


@step
def _try_map(
    model: Model,
    rows: Observations,
    state: State,
    first: int,
    last: int,
    column: int,
    factor: float,
    rng: np.random.Generator,
) -> None:
    latent, shifts, owner = rows.latent, state.scratch.odds, model.slots.owner[first]
    log_ratio = _log_fit_ratio(rows, state, first, last, column, factor)
    if log_ratio == -math.inf:
        return
    log_ratio -= _log_marginal(model, state, owner)
    for slot in range(first, last):
        _map_stats(state.stats, slot, column, factor, shifts[slot])
    if not log_ratio + _log_marginal(model, state, owner) > -rng.standard_exponential():
        for slot in range(first, last):
            _map_stats(state.stats, slot, column, 1 / factor, -shifts[slot] / factor)
        return
    start = len(state.labels) - len(latent.order)
    for row in range(len(latent.order)):
        slot = state.labels[start + row]
        if first <= slot < last:
            value = rows.values[column, start + row] = (
                factor * rows.values[column, start + row] + shifts[slot]
            )
            if not len(latent.errors) or latent.errors[row, column, column] == 0:
                latent.measured[row, column] = value


@step
def _step_size(n_rows: int, rng: np.random.Generator) -> float:
    """Anything from the standard error of a mean of so many rows to their standard deviation."""
    return math.exp(-rng.random() * math.log(n_rows) / 2) * rng.standard_normal()


@step
def _shift(
    model: Model, rows: Observations, state: State, slot: int, column: int, rng: np.random.Generator
) -> None:
    owner, count = model.slots.owner[slot], state.stats.counts[slot]
    squares = state.parameters.scales[owner, column, column] + state.stats.scatters[slot, column, column]
    state.scratch.odds[slot] = math.sqrt(squares / (model.slots.dof[owner] + count)) * _step_size(count, rng)
    _try_map(model, rows, state, slot, slot + 1, column, 1.0, rng)


@step
def _stretch(
    model: Model,
    rows: Observations,
    state: State,
    owner: int,
    last: int,
    column: int,
    rng: np.random.Generator,
) -> None:
    """Of the slots that share a covariance: each about its centre, or all about a limit, which no value then crosses."""
    latent, start, n_rows, limit = rows.latent, len(state.labels) - len(rows.latent.order), 0, math.inf
    for slot in range(owner, last):
        n_rows += state.stats.counts[slot]
    for row in range(len(latent.order) if rng.random() < 0.5 else 0):
        low, high = latent.low[row, column], latent.high[row, column]
        if owner <= state.labels[start + row] < last and (low > -math.inf or high < math.inf):
            limit = low if low > -math.inf else high
            break
    factor = math.exp(_step_size(n_rows, rng) / 2)
    for slot in range(owner, last):
        pivot = state.stats.centres[slot, column] if limit == math.inf else limit
        state.scratch.odds[slot] = (1 - factor) * pivot
    _try_map(model, rows, state, owner, last, column, factor, rng)


@move
def move_latent_together(model: Model, rows: Observations, state: State, rng: np.random.Generator) -> None:
    """Try both steps in each column, wherever all the rows are latent. It leaves the statistics up to date."""
    owners, counts, n_latent = model.slots.owner, state.stats.counts, state.scratch.places
    for slot in range(len(owners)):
        n_latent[slot] = 0
    for slot in state.labels[len(state.labels) - len(rows.latent.order) :]:
        n_latent[slot] += 1
    n_shared = n_shared_latent = 0
    for slot in range(len(owners)):
        n_shared, n_shared_latent = n_shared + counts[slot], n_shared_latent + n_latent[slot]
        for column in range(len(rows.values) if 0 < n_latent[slot] == counts[slot] else 0):
            _shift(model, rows, state, slot, column, rng)
        if slot + 1 == len(owners) or owners[slot + 1] != owners[slot]:
            for column in range(len(rows.values) if 0 < n_shared_latent == n_shared else 0):
                _stretch(model, rows, state, owners[slot], slot + 1, column, rng)
            n_shared = n_shared_latent = 0
