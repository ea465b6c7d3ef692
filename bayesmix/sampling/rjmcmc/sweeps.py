"""The sweep, and compiled runs of it.

Jumps change K by one, so they could not cross a gap in the support of its prior. The counts in a gap therefore
get a provisional probability, as stepping stones, and sweeps that end on one are not counted. A chain watched only
on a subset of its states has the target conditioned on that subset, whatever the stones weigh.
"""

import numpy as np

from bayesmix.core.compiled import lean_kernel, step
from bayesmix.sampling.gibbs.arrays import Record
from bayesmix.sampling.rjmcmc.jumps import birth_or_death, count_empty, split_or_combine
from bayesmix.sampling.rjmcmc.within import (
    LOG_WEIGHT,
    MEAN,
    SCALE,
    SHRINKAGE,
    VARIANCE,
    JumpState,
    Univariate,
    log_likelihood,
    update_within,
)

# In log probability: a stone can move by one nat in a few hundred sweeps, and then stays steady.
_STONE_STEP = 0.01


@step
def sweep(model: Univariate, state: JumpState, k: int, rng: np.random.Generator) -> int:
    update_within(model, state, k, rng)
    if model.fewest < model.most:
        if model.splits:
            k = split_or_combine(model, state, k, rng)
        if model.births:
            k = birth_or_death(model, state, k, rng)
    return k


@step
def _tune_stones(model: Univariate, state: JumpState, k: int) -> None:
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
def _keep(model: Univariate, state: JumpState, k: int, record: Record, draw: int) -> None:
    for j in range(k):
        # A weight that underflowed to 0 would pass for an unused place.
        record.weights[draw, j] = max(np.exp(state.components[j, LOG_WEIGHT]), 1e-300)
        record.means[draw, j, 0] = state.components[j, MEAN]
        record.covariances[draw, j, 0, 0] = state.components[j, VARIANCE]
        record.counts[draw, j] = state.counts[j]
    record.scales[draw, 0, 0, 0] = state.hyperparameters[SCALE]
    record.shrinkages[draw, 0] = state.hyperparameters[SHRINKAGE]
    record.log_likelihood[draw] = log_likelihood(model, state, k)


@lean_kernel
def run_sweeps(
    model: Univariate,
    state: JumpState,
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
            record.cluster_visits[draw, 0, k - count_empty(state, k)] += 1
            if done % thin == 0:
                _keep(model, state, k, record, draw)
        if done == total:
            break
    return k, done
