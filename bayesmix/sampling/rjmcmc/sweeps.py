"""The sweep, and compiled runs of it.

Jumps change K by one, so they could not cross a gap in the support of its prior. The counts in a gap therefore
get a provisional probability, as stepping stones, and sweeps that end on one are not counted. A chain watched only
on a subset of its states has the target conditioned on that subset, whatever the stones weigh.
"""

from typing import NamedTuple

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.compiled import by_reference, lean_kernel, step
from bayesmix.sampling.rjmcmc.birth_death import birth_or_death, count_empty
from bayesmix.sampling.rjmcmc.split_combine import split_or_combine
from bayesmix.sampling.rjmcmc.state import SCALE, SHRINKAGE, State, Univariate, copy_row
from bayesmix.sampling.rjmcmc.within import log_likelihood, update_within

# In log probability: a stone can move by one nat in a few hundred sweeps, and then stays steady.
_STONE_STEP = 0.01


@by_reference
class Record(NamedTuple):
    """S draws in standardised units. Unused places keep the values that they were given.

    Attributes
    ----------
    components : (S, largest K, 3)
    counts : (S, largest K)
    hyperparameters : (S, 2)
    log_likelihood : (S,)
    component_visits, cluster_visits : (S, largest K + 1)
        How many of the sweeps that led to each draw ended at each count.
    """

    components: Floats
    counts: Ints
    hyperparameters: Floats
    log_likelihood: Floats
    component_visits: Floats
    cluster_visits: Floats


@step
def sweep(model: Univariate, state: State, k: int, rng: np.random.Generator) -> int:
    update_within(model, state, k, rng)
    if model.fewest < model.most:
        if model.splits:
            k = split_or_combine(model, state, k, rng)
        if model.births:
            k = birth_or_death(model, state, k, rng)
    return k


@step
def _tune_stones(model: Univariate, state: State, k: int) -> None:
    """Steer towards half of the sweeps on the stones, shared equally (stochastic approximation; Liang et al. 2007).

    No stone rises above probability 1, which keeps the chain from being drawn out to counts that the data reject.
    """
    n_stones = 0
    for count in range(model.fewest, model.most):
        n_stones += not model.allowed[count]
    for count in range(model.fewest, model.most):
        if not model.allowed[count]:
            change = model.allowed[k] / n_stones - (count == k)
            state.log_count_prior[count] = min(state.log_count_prior[count] + _STONE_STEP * change, 0.0)


@step
def _keep(model: Univariate, state: State, k: int, record: Record, draw: int) -> None:
    for j in range(k):
        copy_row(state.components, j, record.components[draw], j)
        record.counts[draw, j] = state.counts[j]
    for entry in (SCALE, SHRINKAGE):
        record.hyperparameters[draw, entry] = state.hyperparameters[entry]
    record.log_likelihood[draw] = log_likelihood(model, state, k)


@lean_kernel
def run_sweeps(
    model: Univariate,
    state: State,
    k: int,
    record: Record,
    thin: int,
    done: int,
    total: int,
    rng: np.random.Generator,
) -> tuple[int, int]:
    """Go on from `done` counted sweeps towards `total`, but for no more than `total`. Returns K and `done`.

    With an empty `record`, the sweeps tune the stones.
    """
    tuning = len(record.counts) == 0
    for _ in range(total):
        k = sweep(model, state, k, rng)
        if tuning:
            _tune_stones(model, state, k)
        if not model.allowed[k]:
            continue
        draw = done // thin
        done += 1
        if not tuning:
            record.component_visits[draw, k] += 1
            record.cluster_visits[draw, k - count_empty(state, k)] += 1
            if done % thin == 0:
                _keep(model, state, k, record, draw)
        if done == total:
            break
    return k, done
