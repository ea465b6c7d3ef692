"""The Gibbs steps, which leave K as it is: moves (a) to (d) of Richardson & Green 1997."""

import numpy as np

from bayesmix.core.arrays import Floats
from bayesmix.core.compiled import step
from bayesmix.sampling.linalg import ROWS_AT_A_TIME, exp_of_negative
from bayesmix.sampling.rjmcmc.state import (
    LOG_WEIGHT,
    MEAN,
    SCALE,
    SHRINKAGE,
    VARIANCE,
    State,
    Univariate,
    copy_row,
    count_rows,
    put,
    variance_of_mean,
)

# Vague priors draw variances past the range of a float, and tied rows can pull one to zero.
_LEAST_VARIANCE, _MOST_VARIANCE = 1e-24, 1e100
# A Gamma draw of small shape underflows, and the jumps take its log.
_LEAST_HYPERPARAMETER = 1e-100


@step
def _log_gamma_draw(shape: float, rng: np.random.Generator) -> float:
    """The log of a Gamma draw, which for a small shape would itself underflow."""
    if shape >= 1:
        return np.log(rng.standard_gamma(shape))
    return np.log(rng.standard_gamma(shape + 1)) - rng.standard_exponential() / shape


@step
def draw_variance(dof: float, scale: float, rng: np.random.Generator) -> float:
    return min(max(scale / (2 * rng.standard_gamma(dof / 2)), _LEAST_VARIANCE), _MOST_VARIANCE)


@step
def update_weights(model: Univariate, state: State, k: int, rng: np.random.Generator) -> None:
    components, peak, total = state.components, -np.inf, 0.0
    for j in range(k):
        components[j, LOG_WEIGHT] = _log_gamma_draw(model.concentration + state.counts[j], rng)
        peak = max(peak, components[j, LOG_WEIGHT])
    for j in range(k):
        total += np.exp(components[j, LOG_WEIGHT] - peak)
    log_total = peak + np.log(total)
    for j in range(k):
        components[j, LOG_WEIGHT] -= log_total


@step
def _moments(model: Univariate, state: State, j: int) -> tuple[float, float, float]:
    """The size, centre and scatter of component j's rows, as the likelihood weighs them."""
    count, origin = state.counts[j], state.components[j, MEAN]
    if count == 0 or model.power == 0:
        return 0.0, 0.0, 0.0
    first = second = 0.0
    for i in range(len(model.y)):
        offset = (model.y[i] - origin) * (state.allocations[i] == j)
        first += offset
        second += offset * offset
    return model.power * count, origin + first / count, model.power * max(second - first**2 / count, 0.0)


@step
def update_components(model: Univariate, state: State, k: int, rng: np.random.Generator) -> None:
    """Each mean given its variance, and then each variance given the means."""
    components = state.components
    dof, scale = model.dof, state.hyperparameters[SCALE]
    for j in range(k):
        size, centre, scatter = _moments(model, state, j)
        from_rows = size / components[j, VARIANCE]
        precision = from_rows + 1 / variance_of_mean(model, state, components[j, VARIANCE])
        mean = model.mean + (centre - model.mean) * from_rows / precision
        components[j, MEAN] = mean = mean + rng.standard_normal() / np.sqrt(precision)
        dof += size
        scale += scatter + size * (centre - mean) ** 2
        if model.mean_variance == 0:
            dof += 1
            scale += state.hyperparameters[SHRINKAGE] * (mean - model.mean) ** 2
        if not model.shared:
            components[j, VARIANCE] = draw_variance(dof, scale, rng)
            dof, scale = model.dof, state.hyperparameters[SCALE]
    if model.shared:
        variance = draw_variance(dof, scale, rng)
        for j in range(k):
            components[j, VARIANCE] = variance


@step
def sort_components(components: Floats, k: int) -> None:
    """Restore the order of the means. The prior is exchangeable, so no draw need be refused for breaking it."""
    for j in range(1, k):
        log_weight, mean, variance = components[j, LOG_WEIGHT], components[j, MEAN], components[j, VARIANCE]
        place = j
        while place > 0 and components[place - 1, MEAN] > mean:
            copy_row(components, place - 1, components, place)
            place -= 1
        put(components, place, log_weight, mean, variance)


@step
def update_hyperparameters(model: Univariate, state: State, k: int, rng: np.random.Generator) -> None:
    components = state.components
    if model.scale_shape > 0:
        shape, rate = model.scale_shape, model.scale_rate
        for j in range(1 if model.shared else k):
            shape += model.dof / 2
            rate += 0.5 / components[j, VARIANCE]
        state.hyperparameters[SCALE] = max(rng.standard_gamma(shape) / rate, _LEAST_HYPERPARAMETER)
    if model.shrinkage_shape > 0:
        shape, rate = model.shrinkage_shape + k / 2, model.shrinkage_rate
        for j in range(k):
            rate += 0.5 * (components[j, MEAN] - model.mean) ** 2 / components[j, VARIANCE]
        state.hyperparameters[SHRINKAGE] = max(rng.standard_gamma(shape) / rate, _LEAST_HYPERPARAMETER)


@step
def _cumulate(y: Floats, power: float, components: Floats, k: int, scratch: Floats) -> None:
    """For a block of rows, leave in scratch[j] the sum of the odds of components 0 to j.

    The odds are relative to the likeliest component, whose log term is left in scratch[k].
    """
    peaks = scratch[k]
    for i in range(len(y)):
        peaks[i] = -np.inf
    for j in range(k):
        terms, mean, variance = scratch[j], components[j, MEAN], components[j, VARIANCE]
        height, curvature = components[j, LOG_WEIGHT] - power * np.log(variance) / 2, power / (2 * variance)
        for i in range(len(y)):
            terms[i] = term = height - curvature * (y[i] - mean) ** 2
            peaks[i] = term if term > peaks[i] else peaks[i]
    for j in range(k):
        terms = scratch[j]
        for i in range(len(y)):
            terms[i] = exp_of_negative(terms[i] - peaks[i])
        if j > 0:
            before = scratch[j - 1]
            for i in range(len(y)):
                terms[i] += before[i]


@step
def update_allocations(model: Univariate, state: State, k: int, rng: np.random.Generator) -> None:
    scratch = state.scratch
    for start in range(0, len(model.y), ROWS_AT_A_TIME):
        y, chosen = model.y[start : start + ROWS_AT_A_TIME], state.allocations[start : start + ROWS_AT_A_TIME]
        _cumulate(y, model.power, state.components, k, scratch)
        levels = scratch[k - 1]
        for i in range(len(y)):
            levels[i] *= rng.random()
            chosen[i] = 0
        for j in range(k - 1):
            sums = scratch[j]
            for i in range(len(y)):
                chosen[i] += sums[i] < levels[i]
    count_rows(state, k)


@step
def log_likelihood(model: Univariate, state: State, k: int) -> float:
    """Of all the rows, with the allocations summed out."""
    total = -len(model.y) * np.log(2 * np.pi) / 2
    for start in range(0, len(model.y), ROWS_AT_A_TIME):
        y = model.y[start : start + ROWS_AT_A_TIME]
        _cumulate(y, 1.0, state.components, k, state.scratch)
        for i in range(len(y)):
            total += state.scratch[k, i] + np.log(state.scratch[k - 1, i])
    return total


@step
def update_within(model: Univariate, state: State, k: int, rng: np.random.Generator) -> None:
    update_weights(model, state, k, rng)
    update_components(model, state, k, rng)
    # The allocations are drawn afresh next, so they need not follow the sort.
    sort_components(state.components, k)
    update_allocations(model, state, k, rng)
    update_hyperparameters(model, state, k, rng)
