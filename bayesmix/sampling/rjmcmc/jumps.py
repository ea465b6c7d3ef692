"""The jumps: moves (e) and (f) of Richardson & Green 1997. A birth adds an empty component, and a death removes one.

A split makes a component two neighbours, and a combine undoes it.
Both keep the weight, mean and second moment. Three numbers say how the two differ: the left one's `share` of the
weight, their `separation` in standard deviations, and the left one's `portion` of the variance that remains.
Their functions compare a `coarse` table of K components with a `fine` one, in which j has become j and j + 1.

The paper has no move for equal variances. Here the split then takes the spread that it puts between the two
means out of the shared variance, and there is no `portion`.
"""

import math

import numpy as np

from bayesmix.core.arrays import Floats
from bayesmix.core.compiled import step
from bayesmix.sampling.linalg import ROWS_AT_A_TIME, exp_of_negative
from bayesmix.sampling.rjmcmc.within import (
    BIRTH,
    COMBINE,
    DEATH,
    LOG_WEIGHT,
    MEAN,
    SCALE,
    SPLIT,
    VARIANCE,
    JumpState,
    Univariate,
    accepts,
    chance_of_growing,
    copy_row,
    count_rows,
    draw_variance,
    log_choice_ratio,
    log_prior,
    put,
    renumber,
    variance_of_mean,
)

Cut = tuple[float, float, float]  # share, separation, portion


@step
def _beta_2_2(rng: np.random.Generator) -> float:
    """The median of three uniforms."""
    a, b, c = rng.random(), rng.random(), rng.random()
    return max(min(a, b), min(max(a, b), c))


@step
def _draw_cut(shared: bool, rng: np.random.Generator) -> Cut:
    if shared:
        return _beta_2_2(rng), rng.standard_exponential(), 0.5
    return _beta_2_2(rng), _beta_2_2(rng), rng.random()


@step
def _log_cut_density(shared: bool, cut: Cut) -> float:
    share, separation, _ = cut
    density = 6 * share * (1 - share)
    return np.log(density) - separation if shared else np.log(density * 6 * separation * (1 - separation))


@step
def refine(shared: bool, coarse: Floats, k: int, j: int, cut: Cut, fine: Floats) -> None:
    """Write into `fine` the K + 1 components that a cut of component j gives."""
    share, separation, portion = cut
    log_weight, mean, variance = coarse[j, LOG_WEIGHT], coarse[j, MEAN], coarse[j, VARIANCE]
    for other in range(k):
        copy_row(coarse, other, fine, other + (other > j))
    if shared:
        left = right = variance = variance / (1 + np.exp(log_weight) * separation**2)
        for other in range(k + 1):
            fine[other, VARIANCE] = variance
    else:
        remaining = (1 - separation**2) * variance
        left, right = portion * remaining / share, (1 - portion) * remaining / (1 - share)
    gap = separation * np.sqrt(variance / (share * (1 - share)))
    put(fine, j, log_weight + np.log(share), mean - (1 - share) * gap, left)
    put(fine, j + 1, log_weight + np.log1p(-share), mean + share * gap, right)


@step
def coarsen(shared: bool, fine: Floats, k: int, j: int, coarse: Floats) -> Cut:
    """The inverse of `refine`: write the K components into `coarse`, and return the cut."""
    log_weight = np.logaddexp(fine[j, LOG_WEIGHT], fine[j + 1, LOG_WEIGHT])
    share, gap = np.exp(fine[j, LOG_WEIGHT] - log_weight), fine[j + 1, MEAN] - fine[j, MEAN]
    within = share * fine[j, VARIANCE] + (1 - share) * fine[j + 1, VARIANCE]
    between = share * (1 - share) * gap**2
    for other in range(k):
        copy_row(fine, other + (other > j), coarse, other)
    put(coarse, j, log_weight, fine[j, MEAN] + (1 - share) * gap, within + between)
    if not shared:
        return share, np.sqrt(between / (within + between)), share * fine[j, VARIANCE] / within
    for other in range(k):
        coarse[other, VARIANCE] = within + np.exp(log_weight) * between
    return share, np.sqrt(between / within), 0.5


@step
def log_jacobian(shared: bool, coarse: Floats, fine: Floats, j: int, cut: Cut) -> float:
    """Of `refine`, as a map of weights, means and variances."""
    _, separation, portion = cut
    stretch = (fine[j + 1, MEAN] - fine[j, MEAN]) / separation * fine[j, VARIANCE] / coarse[j, VARIANCE]
    if not shared:
        stretch *= fine[j + 1, VARIANCE] / ((1 - separation**2) * portion * (1 - portion))
    return coarse[j, LOG_WEIGHT] + np.log(stretch)


@step
def _parabola(power: float, components: Floats, j: int) -> tuple[float, float, float]:
    """log w N(y | μ, σ²) as a height, a curvature and a centre."""
    variance = components[j, VARIANCE]
    height = components[j, LOG_WEIGHT] - power * np.log(variance) / 2
    return height, power / (2 * variance), components[j, MEAN]


@step
def _at(parabola: tuple[float, float, float], y: float) -> float:
    return parabola[0] - parabola[1] * (y - parabola[2]) ** 2


@step
def _log_gain(model: Univariate, state: JumpState, coarse: Floats, fine: Floats, j: int, last: int) -> float:
    """The log of Π (w₁f₁ + w₂f₂) / wf over the rows of components j to `last`.

    Rows are reallocated by their conditional probabilities, so this is the paper's likelihood ratio over P_alloc,
    and the reallocation can wait until a split is accepted.
    """
    whole = _parabola(model.power, coarse, j)
    left, right = _parabola(model.power, fine, j), _parabola(model.power, fine, j + 1)
    total, members = 0.0, state.scratch[0]
    for start in range(0, len(model.y), ROWS_AT_A_TIME):
        y, allocations = (
            model.y[start : start + ROWS_AT_A_TIME],
            state.allocations[start : start + ROWS_AT_A_TIME],
        )
        size = 0
        for i in range(len(y)):
            members[size] = y[i]
            size += (j <= allocations[i]) & (allocations[i] <= last)
        product = 1.0
        for i in range(size):
            a, b = _at(left, members[i]), _at(right, members[i])
            total += max(a, b) - _at(whole, members[i])
            product *= 1 + exp_of_negative(-abs(a - b))
        total += np.log(product)
    return total


@step
def _log_gain_elsewhere(
    model: Univariate, state: JumpState, before: float, after: float, j: int, last: int
) -> float:
    """What a change of the shared variance does to the likelihood of the rows outside components j to `last`."""
    size, scatter = 0, 0.0
    for i in range(len(model.y)):
        if not j <= state.allocations[i] <= last:
            size += 1
            scatter += (model.y[i] - state.components[state.allocations[i], MEAN]) ** 2
    return model.power * (size * np.log(before / after) + scatter * (1 / before - 1 / after)) / 2


@step
def log_split_ratio(
    model: Univariate, state: JumpState, coarse: Floats, fine: Floats, k: int, j: int, last: int, cut: Cut
) -> float:
    """log A of the paper's equation 11. The rows at stake are now allocated to components j to `last`."""
    total = log_prior(model, state, fine, k + 1) - log_prior(model, state, coarse, k)
    total += _log_gain(model, state, coarse, fine, j, last)
    if model.shared:
        total += _log_gain_elsewhere(model, state, coarse[0, VARIANCE], fine[0, VARIANCE], j, last)
    total += log_choice_ratio(model, k) - _log_cut_density(model.shared, cut)
    return total + log_jacobian(model.shared, coarse, fine, j, cut)


@step
def _adopt_proposal(state: JumpState, k: int) -> int:
    for j in range(k):
        copy_row(state.proposal, j, state.components, j)
    count_rows(state, k)
    return k


@step
def _reallocate(model: Univariate, state: JumpState, j: int, rng: np.random.Generator) -> None:
    left, right = _parabola(model.power, state.proposal, j), _parabola(model.power, state.proposal, j + 1)
    renumber(state.allocations, j + 1, 1)
    for i in range(len(model.y)):
        if state.allocations[i] == j:
            odds = np.exp(_at(left, model.y[i]) - _at(right, model.y[i]))
            state.allocations[i] += rng.random() * (1 + odds) < 1


@step
def split(model: Univariate, state: JumpState, k: int, rng: np.random.Generator) -> int:
    coarse, fine = state.components, state.proposal
    j, cut = int(rng.random() * k), _draw_cut(model.shared, rng)
    refine(model.shared, coarse, k, j, cut, fine)
    # Only neighbours are ever combined, so no other mean may fall between the new two.
    adjacent = (j == 0 or fine[j - 1, MEAN] < fine[j, MEAN]) and (
        j == k - 1 or fine[j + 1, MEAN] < fine[j + 2, MEAN]
    )
    log_ratio = log_split_ratio(model, state, coarse, fine, k, j, j, cut) if adjacent else -np.inf
    if not accepts(state, SPLIT, log_ratio, rng):
        return k
    _reallocate(model, state, j, rng)
    return _adopt_proposal(state, k + 1)


@step
def combine(model: Univariate, state: JumpState, k: int, rng: np.random.Generator) -> int:
    fine, coarse = state.components, state.proposal
    j = int(rng.random() * (k - 1))
    cut = coarsen(model.shared, fine, k - 1, j, coarse)
    if not accepts(state, COMBINE, -log_split_ratio(model, state, coarse, fine, k - 1, j, j + 1, cut), rng):
        return k
    renumber(state.allocations, j + 1, -1)
    return _adopt_proposal(state, k - 1)


@step
def split_or_combine(model: Univariate, state: JumpState, k: int, rng: np.random.Generator) -> int:
    if rng.random() < chance_of_growing(model, k):
        return split(model, state, k, rng)
    return combine(model, state, k, rng)


@step
def count_empty(state: JumpState, k: int) -> int:
    empty = 0
    for j in range(k):
        empty += state.counts[j] == 0
    return empty


@step
def log_birth_ratio(
    model: Univariate, state: JumpState, k: int, n_empty: int, log_weight: float, log_rest: float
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
def birth(model: Univariate, state: JumpState, k: int, rng: np.random.Generator) -> int:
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
def _nth_empty(state: JumpState, n: int) -> int:
    place = -1
    while n >= 0:
        place += 1
        n -= state.counts[place] == 0
    return place


@step
def death(model: Univariate, state: JumpState, k: int, rng: np.random.Generator) -> int:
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
def birth_or_death(model: Univariate, state: JumpState, k: int, rng: np.random.Generator) -> int:
    if rng.random() < chance_of_growing(model, k):
        return birth(model, state, k, rng)
    return death(model, state, k, rng)
