"""The model and the state that every move reads, and the prior density that the jumps compare.

The K components in use are the first K rows of a table, in increasing order of their means. K itself is passed
to each move, and a move that can change it returns it.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.compiled import by_reference, step

LOG_WEIGHT, MEAN, VARIANCE = range(3)  # columns of `State.components`
SCALE, SHRINKAGE = range(2)  # entries of `State.hyperparameters`
JUMPS = ("split", "combine", "birth", "death")
SPLIT, COMBINE, BIRTH, DEATH = range(4)  # rows of `State.jumps`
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
class State(NamedTuple):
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
def count_rows(state: State, k: int) -> None:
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
def variance_of_mean(model: Univariate, state: State, variance: float) -> float:
    """The prior variance of the mean of a component with this variance."""
    return model.mean_variance if model.mean_variance > 0 else variance / state.hyperparameters[SHRINKAGE]


@step
def log_prior(model: Univariate, state: State, components: Floats, k: int) -> float:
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
def accepts(state: State, move: int, log_ratio: float, rng: np.random.Generator) -> bool:
    """The Metropolis–Hastings decision, counted. A ratio that is NaN is refused."""
    accepted = -rng.standard_exponential() < log_ratio
    state.jumps[move, TRIED] += 1
    state.jumps[move, ACCEPTED] += accepted
    return accepted
