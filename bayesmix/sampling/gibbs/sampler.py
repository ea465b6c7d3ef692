"""Chains of the Gibbs sampler, from a problem to its draws."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.covariance_types import FULL
from bayesmix.core.draws import Draws
from bayesmix.core.scaling import Scaling
from bayesmix.data.labels import UNLABELLED
from bayesmix.sampling.chains import run_chains
from bayesmix.sampling.gibbs.arrays import MOVES, Model, Record, Rows, Schedule, State
from bayesmix.sampling.gibbs.records import check_room, to_draws
from bayesmix.sampling.gibbs.setup import Block, build_model, build_rows, new_record, new_state
from bayesmix.sampling.gibbs.starts import starting_partition
from bayesmix.sampling.gibbs.sweep import run_sweeps
from bayesmix.sampling.run import Run
from bayesmix.spec.specification import Problem

# Left to itself the sampler thins small problems, up to about this cost a draw, since sweeps there are cheap.
_SECONDS_PER_DRAW = {"easy": 6e-5, "hard": 6e-4}
_MANY_FEATURES = 8
_MOST_THIN = 10
_TYPICAL_COUNT = 5
_BY_SLOT = ("weights", "means", "covariances", "counts", *(f for f in Record._fields if f.startswith("pred")))


class Chain(NamedTuple):
    model: Model
    rows: Rows
    state: State
    schedule: Schedule
    rng: np.random.Generator


def _seconds_per_sweep(model: Model, n_rows: int, schedule: Schedule) -> float:
    """A rough cost. It is a formula and not a clock, so that a seed gives the same draws on any machine."""
    d, blocks = model.slots.mean.shape[1], model.blocks
    width = np.where(blocks.varies, np.minimum(np.diff(blocks.first), _TYPICAL_COUNT), np.diff(blocks.first))
    products = d * d if model.slots.form == FULL else 2 * d
    nanoseconds = width.sum() * (1000 + d * products + n_rows * (4 + products / 8)) + n_rows * products / 3
    if schedule.scan_period:
        nanoseconds += n_rows * (width.mean() + 3) * (20 + products / 2) / schedule.scan_period
    if schedule.jump_period:
        attempts = (schedule.n_jumps + schedule.n_swaps) / schedule.jump_period
        nanoseconds += attempts * n_rows / len(width) * (30 + products)
    return float(nanoseconds * 1e-9)


def plan(model: Model, n_rows: int, thin: int | None, *, distinct: bool = False) -> Schedule:
    """The moves to use. `distinct` says that the prior, the weights or labels tell some slots apart."""
    d, n_blocks, varies = model.slots.mean.shape[1], len(model.blocks.varies), bool(model.blocks.varies.any())
    # Integrating the parameters out gains little once a cluster has many rows for each of them.
    scan_period = min(1 + n_rows // (100 * d), 20)
    if model.families.independent or len(model.slots.group) == n_blocks:
        schedule = Schedule(1, 0, 0, 0, 0)
    elif varies:
        schedule = Schedule(1, 1, min(2 + d // 4, 6) * n_blocks, int(distinct), scan_period)
    else:
        schedule = Schedule(
            1, 20, 3 * n_blocks, int(distinct), scan_period * (20 if d <= _MANY_FEATURES else 1)
        )
    if thin is None:
        affordable = _SECONDS_PER_DRAW[
            "hard" if varies or d > _MANY_FEATURES else "easy"
        ] / _seconds_per_sweep(model, n_rows, schedule)
        thin = int(np.clip(affordable, 1, _MOST_THIN))
    return schedule._replace(thin=thin)


def _advance(chain: Chain, n_draws: int, tuning: bool) -> tuple[Chain, Record]:
    model, rows, state, schedule, rng = chain
    if not state.labels.flags.writeable or not rows.values.flags.writeable:
        # joblib hands large arrays to its processes read-only.
        model, rows, state = deepcopy((model, rows, state))
    record = new_record(model, 0 if tuning else n_draws)
    moves = schedule._replace(jump_period=min(schedule.jump_period, 4)) if tuning else schedule
    run_sweeps(model, rows, state, moves, n_draws * schedule.thin, record, rng)
    if tuning:
        state.moves[:] = 0
    if len(model.blocks.varies) == 1:
        width = np.flatnonzero(record.weights.any(axis=0)).max(initial=0) + 1
        record = record._replace(**{name: getattr(record, name)[:, :width].copy() for name in _BY_SLOT})
    return Chain(model, rows, state, schedule, rng), record


def sample_chains(chains: Sequence[Chain], run: Run, scaling: Scaling, log_jacobian: float) -> Draws:
    """Run chains of one model. With several blocks, each slot keeps its place in the draws."""
    model, rows, _, schedule, _ = chains[0]
    check_room(model, run)
    cost = (
        schedule.thin
        * _seconds_per_sweep(model, len(rows.low), schedule)
        * (1 + 10 * len(rows.empty) / len(rows.low))
    )
    results = run_chains(_advance_and_report, chains, run, cost * run.chains, "the Gibbs sampler")
    draws = to_draws(model, [[record for record, _ in chain] for chain in results], scaling, log_jacobian)
    moves = np.sum([chain[-1][1].moves for chain in results], axis=0)
    acceptance = {
        name: float(taken / tried) for name, (tried, taken) in zip(MOVES, moves, strict=True) if tried
    }
    shares = draws.cluster_shares
    return replace(
        draws,
        acceptance=acceptance,
        component_shares=None if shares is None else shares @ results[0][-1][1].count_posterior,
    )


class _Report(NamedTuple):
    moves: Ints
    count_posterior: Floats


def _advance_and_report(chain: Chain, n_draws: int, tuning: bool) -> tuple[Chain, tuple[Record, _Report]]:
    chain, record = _advance(chain, n_draws, tuning)
    return chain, (record, _Report(chain.state.moves, chain.state.counts.posterior[0]))


def new_chain(
    blocks: Sequence[Block],
    model: Model,
    rows: Rows,
    labels: Ints,
    schedule: Schedule,
    rng: np.random.Generator,
) -> Chain:
    """A chain from a partition of the rows, which is in their order in `rows`."""
    own = rows._replace(values=rows.values.copy()) if len(rows.empty) else rows
    return Chain(model, own, new_state(blocks, model, own, labels), schedule, rng)


def block_of(problem: Problem, scaling: Scaling) -> Block:
    n_labelled = 0 if problem.fixed else int(problem.labels.max(initial=UNLABELLED)) + 1
    return Block(problem.prior.rescaled(scaling), problem.log_count_prior, n_labelled, problem.weights)


def start_chains(
    problem: Problem, run: Run, scaling: Scaling, start: Ints | None = None, schedule: Schedule | None = None
) -> list[Chain]:
    X, block, labelled = scaling.apply(problem.X), block_of(problem, scaling), problem.labels != UNLABELLED
    model, most = build_model([block], problem.kind, len(X)), problem.most_components
    rows, order = build_rows(
        X, np.maximum(problem.labels, 0), np.where(labelled, problem.labels + 1, most), most
    )
    schedule = schedule or plan(model, len(X), run.thin, distinct=problem.kinds.max() > 0)
    chains = []
    for number, rng in enumerate(run.generators()):
        labels = starting_partition(problem, X, model.slots.mean, number, rng) if start is None else start
        labels = np.where(labelled, problem.labels, labels)[order]
        chains.append(new_chain([block], model, rows, labels, schedule, rng))
    return chains


def sample_gibbs(
    problem: Problem, run: Run, start: Ints | None = None, schedule: Schedule | None = None
) -> Draws:
    """Sample a mixture's posterior, from the partition `start` or from starts far apart.

    A labelled row is known to come from the component of that index, whatever K is.
    """
    scaling = problem.scaling()
    chains = start_chains(problem, run, scaling, start, schedule)
    return with_pinned_values(sample_chains(chains, run, scaling, scaling.log_jacobian(problem.X)), problem)


def with_pinned_values(draws: Draws, problem: Problem) -> Draws:
    """Write pinned values exactly, since they were sampled under a very tight prior."""
    means, covariances = problem.prior.pinned_means, problem.prior.pinned_covariances
    for component in np.flatnonzero(means[: draws.means.shape[2]]):
        draws.means[:, :, component] = problem.prior.mean[component]
    for component in np.flatnonzero(covariances[: draws.means.shape[2]]):
        draws.covariances[:, :, component] = problem.prior.scale[component]
    return draws
