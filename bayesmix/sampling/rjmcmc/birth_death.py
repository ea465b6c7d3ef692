"""Add an empty component from the prior, or remove one: move (f) of Richardson & Green 1997."""

import math

import numpy as np

from bayesmix.core.compiled import step
from bayesmix.sampling.rjmcmc.state import (
    BIRTH,
    DEATH,
    LOG_WEIGHT,
    MEAN,
    SCALE,
    VARIANCE,
    State,
    Univariate,
    accepts,
    chance_of_growing,
    copy_row,
    log_choice_ratio,
    put,
    renumber,
    variance_of_mean,
)
from bayesmix.sampling.rjmcmc.within import draw_variance


@step
def count_empty(state: State, k: int) -> int:
    empty = 0
    for j in range(k):
        empty += state.counts[j] == 0
    return empty


@step
def log_birth_ratio(
    model: Univariate, state: State, k: int, n_empty: int, log_weight: float, log_rest: float
) -> float:
    """log A of the paper's equation 12, from K components of which `n_empty` are empty.

    The newborn has weight w, and `log_rest` is log(1 − w).
    """
    delta = model.concentration
    prior = state.log_count_prior[k + 1] - state.log_count_prior[k] + np.log(k + 1)
    prior += math.lgamma((k + 1) * delta) - math.lgamma(k * delta) - math.lgamma(delta)
    prior += (delta - 1) * log_weight + (len(model.y) + k * (delta - 1)) * log_rest
    proposal = log_choice_ratio(model, k) - np.log(n_empty + 1) - (np.log(k) + (k - 1) * log_rest)
    # Only K − 1 of the old weights are free. The paper printed K, and the 1998 correction K − 1.
    jacobian = (k - 1) * log_rest
    return prior + proposal + jacobian


@step
def birth(model: Univariate, state: State, k: int, rng: np.random.Generator) -> int:
    log_rest = -rng.standard_exponential() / k  # w ~ Beta(1, K)
    log_weight = np.log(-np.expm1(log_rest))
    log_ratio = log_birth_ratio(model, state, k, count_empty(state, k), log_weight, log_rest)
    if not accepts(state, BIRTH, log_ratio, rng):
        return k
    components = state.components
    variance = components[0, VARIANCE]
    if not model.shared:
        variance = draw_variance(model.dof, state.hyperparameters[SCALE], rng)
    mean = model.mean + rng.standard_normal() * np.sqrt(variance_of_mean(model, state, variance))
    for j in range(k):
        components[j, LOG_WEIGHT] += log_rest
    place = k
    while place > 0 and components[place - 1, MEAN] > mean:
        copy_row(components, place - 1, components, place)
        state.counts[place] = state.counts[place - 1]
        place -= 1
    put(components, place, log_weight, mean, variance)
    state.counts[place] = 0
    renumber(state.allocations, place, 1)
    return k + 1


@step
def _nth_empty(state: State, n: int) -> int:
    place = -1
    while n >= 0:
        place += 1
        n -= state.counts[place] == 0
    return place


@step
def death(model: Univariate, state: State, k: int, rng: np.random.Generator) -> int:
    components, n_empty = state.components, count_empty(state, k)
    if n_empty == 0:
        accepts(state, DEATH, -np.inf, rng)
        return k
    place = _nth_empty(state, int(rng.random() * n_empty))
    log_rest = -np.inf
    for j in range(k):
        if j != place:
            log_rest = np.logaddexp(log_rest, components[j, LOG_WEIGHT])
    log_ratio = log_birth_ratio(model, state, k - 1, n_empty - 1, components[place, LOG_WEIGHT], log_rest)
    if not accepts(state, DEATH, -log_ratio, rng):
        return k
    for j in range(place, k - 1):
        copy_row(components, j + 1, components, j)
        state.counts[j] = state.counts[j + 1]
    for j in range(k - 1):
        components[j, LOG_WEIGHT] -= log_rest
    renumber(state.allocations, place + 1, -1)
    return k - 1


@step
def birth_or_death(model: Univariate, state: State, k: int, rng: np.random.Generator) -> int:
    if rng.random() < chance_of_growing(model, k):
        return birth(model, state, k, rng)
    return death(model, state, k, rng)
