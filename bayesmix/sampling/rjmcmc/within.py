"""The model, the state, and the Gibbs steps that leave K as it is: moves (a) to (d) of Richardson & Green 1997.

The K components in use are the first K rows of a table, in increasing order of their means. K itself is passed
to each move, and a move that can change it returns it.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.compiled import by_reference, step
from bayesmix.sampling.linalg import LEAST_VARIANCE, ROWS_AT_A_TIME, TINY, draw_gamma, exp_of_negative

LOG_WEIGHT, MEAN, VARIANCE = range(3)  # columns of `JumpState.components`
SCALE, SHRINKAGE = range(2)  # entries of `JumpState.hyperparameters`
JUMPS = ("split", "combine", "birth", "death")
SPLIT, COMBINE, BIRTH, DEATH = range(4)  # rows of `JumpState.jumps`
TRIED, ACCEPTED = range(2)  # its columns


@by_reference
class Univariate(NamedTuple):
    """Rows and a prior, in standardised units. σ² ~ InvGamma(dof/2, scale/2).

    Attributes
    ----------
    y : (n,)
    allowed : (largest K + 1,)
        Whether the prior gives each K a positive probability.
    fewest, most : the smallest and the largest such K
    shared : whether all components have one variance
    mean_variance : the prior variance of a mean, or 0 where it is σ² / shrinkage
    scale_shape, scale_rate, shrinkage_shape, shrinkage_rate : Gamma hyperpriors; a shape of 0 fixes the value
    power : the exponent of the likelihood; 0 switches it off, and leaves the allocations in the chain
    splits, births : which pairs of jumps are tried
    """

    y: Floats
    allowed: np.ndarray
    fewest: int
    most: int
    shared: bool
    concentration: float
    mean: float
    mean_variance: float
    dof: float
    scale_shape: float
    scale_rate: float
    shrinkage_shape: float
    shrinkage_rate: float
    power: float = 1.0
    splits: bool = True
    births: bool = True


@by_reference
class JumpState(NamedTuple):
    """What a chain changes in place.

    Attributes
    ----------
    components, proposal : (largest K, 3)
    allocations : (n,)
    counts : (largest K,)
        Rows allocated to each component.
    hyperparameters : (2,)
    log_count_prior : (largest K + 1,)
        With stepping stones in the gaps of its support.
    jumps : (4, 2)
    scratch : (largest K + 1, ROWS_AT_A_TIME)
    """

    components: Floats
    proposal: Floats
    allocations: Ints
    counts: Ints
    hyperparameters: Floats
    log_count_prior: Floats
    jumps: Ints
    scratch: Floats


@step
def put(components: Floats, place: int, log_weight: float, mean: float, variance: float) -> None:
    components[place, LOG_WEIGHT] = log_weight
    components[place, MEAN] = mean
    components[place, VARIANCE] = variance


@step
def copy_row(source: Floats, start: int, target: Floats, end: int) -> None:
    put(target, end, source[start, LOG_WEIGHT], source[start, MEAN], source[start, VARIANCE])


@step
def count_rows(state: JumpState, k: int) -> None:
    for j in range(k):
        count = 0
        for i in range(len(state.allocations)):
            count += state.allocations[i] == j
        state.counts[j] = count


@step
def renumber(allocations: Ints, first: int, change: int) -> None:
    """Add `change` to the allocations to component `first` and those after it."""
    for i in range(len(allocations)):
        allocations[i] += change * (allocations[i] >= first)


@step
def variance_of_mean(model: Univariate, state: JumpState, variance: float) -> float:
    """The prior variance of the mean of a component with this variance."""
    return model.mean_variance if model.mean_variance > 0 else variance / state.hyperparameters[SHRINKAGE]


@step
def log_prior(model: Univariate, state: JumpState, components: Floats, k: int) -> float:
    """log p(K, weights, ordered means, variances | hyperparameters)."""
    shape, rate = model.dof / 2, state.hyperparameters[SCALE] / 2
    total = state.log_count_prior[k] + math.lgamma(k + 1.0)
    total += math.lgamma(k * model.concentration) - k * math.lgamma(model.concentration)
    constant = shape * np.log(rate) - math.lgamma(shape)
    for j in range(k):
        variance = components[j, VARIANCE]
        spread = variance_of_mean(model, state, variance)
        total += (model.concentration - 1) * components[j, LOG_WEIGHT]
        total -= (np.log(2 * np.pi * spread) + (components[j, MEAN] - model.mean) ** 2 / spread) / 2
        if j == 0 or not model.shared:
            total += constant - (shape + 1) * np.log(variance) - rate / variance
    return total


@step
def chance_of_growing(model: Univariate, k: int) -> float:
    """How often a split or a birth is tried from K, and not its reverse."""
    return 0.0 if k == model.most else 1.0 if k == model.fewest else 0.5


@step
def log_choice_ratio(model: Univariate, k: int) -> float:
    """The log odds of trying to go from K + 1 to K, against from K to K + 1."""
    return np.log((1 - chance_of_growing(model, k + 1)) / chance_of_growing(model, k))


@step
def accepts(state: JumpState, move: int, log_ratio: float, rng: np.random.Generator) -> bool:
    """The Metropolis–Hastings decision, counted. A ratio that is NaN is refused."""
    accepted = -rng.standard_exponential() < log_ratio
    state.jumps[move, TRIED] += 1
    state.jumps[move, ACCEPTED] += accepted
    return accepted


@step
def _log_gamma_draw(shape: float, rng: np.random.Generator) -> float:
    """The log of a Gamma draw, which for a small shape would itself underflow."""
    if shape >= 1:
        return np.log(rng.standard_gamma(shape))
    return np.log(rng.standard_gamma(shape + 1)) - rng.standard_exponential() / shape


@step
def draw_variance(dof: float, scale: float, rng: np.random.Generator) -> float:
    return max(scale / (2 * draw_gamma(dof / 2, rng)), LEAST_VARIANCE)


@step
def update_weights(model: Univariate, state: JumpState, k: int, rng: np.random.Generator) -> None:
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
def _moments(model: Univariate, state: JumpState, j: int) -> tuple[float, float, float]:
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
def update_components(model: Univariate, state: JumpState, k: int, rng: np.random.Generator) -> None:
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
def update_hyperparameters(model: Univariate, state: JumpState, k: int, rng: np.random.Generator) -> None:
    components = state.components
    if model.scale_shape > 0:
        shape, rate = model.scale_shape, model.scale_rate
        for j in range(1 if model.shared else k):
            shape += model.dof / 2
            rate += 0.5 / components[j, VARIANCE]
        state.hyperparameters[SCALE] = max(rng.standard_gamma(shape) / rate, TINY)
    if model.shrinkage_shape > 0:
        shape, rate = model.shrinkage_shape + k / 2, model.shrinkage_rate
        for j in range(k):
            rate += 0.5 * (components[j, MEAN] - model.mean) ** 2 / components[j, VARIANCE]
        state.hyperparameters[SHRINKAGE] = max(rng.standard_gamma(shape) / rate, TINY)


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
def update_allocations(model: Univariate, state: JumpState, k: int, rng: np.random.Generator) -> None:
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
def log_likelihood(model: Univariate, state: JumpState, k: int) -> float:
    """Of all the rows, with the allocations summed out."""
    total = -len(model.y) * np.log(2 * np.pi) / 2
    for start in range(0, len(model.y), ROWS_AT_A_TIME):
        y = model.y[start : start + ROWS_AT_A_TIME]
        _cumulate(y, 1.0, state.components, k, state.scratch)
        for i in range(len(y)):
            total += state.scratch[k, i] + np.log(state.scratch[k - 1, i])
    return total


@step
def update_within(model: Univariate, state: JumpState, k: int, rng: np.random.Generator) -> None:
    update_weights(model, state, k, rng)
    update_components(model, state, k, rng)
    # The allocations are drawn afresh next, so they need not follow the sort.
    sort_components(state.components, k)
    update_allocations(model, state, k, rng)
    update_hyperparameters(model, state, k, rng)
