"""Chains of the Gibbs sampler, from a specification to its draws."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.covariance_types import FULL
from bayesmix.core.draws import Draws
from bayesmix.core.scaling import Scaling
from bayesmix.data.labelled import class_means
from bayesmix.sampling.chains import run_chains
from bayesmix.sampling.gibbs.arrays import MOVES, Model, Record, Rows, Schedule, State
from bayesmix.sampling.gibbs.records import check_room, to_draws
from bayesmix.sampling.gibbs.setup import build_model, build_rows, new_record, new_state
from bayesmix.sampling.gibbs.starts import starting_partition
from bayesmix.sampling.gibbs.sweep import run_sweeps
from bayesmix.sampling.run import Run
from bayesmix.spec.specification import Specification

# Left to itself the sampler thins small problems, up to about this cost a draw, since sweeps there are cheap.
_SECONDS_PER_DRAW = {"easy": 6e-5, "hard": 6e-4}
_MANY_FEATURES = 8
# Rows that lie exactly in a plane would draw a learned scale to a singular one. In standard deviations.
_DITHER = 1e-6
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


def start_chains(spec: Specification, run: Run, schedule: Schedule | None = None) -> list[Chain]:
    """Chains of a standardised specification, from its start or else from starts far apart."""
    X, model = spec.X, build_model(spec, len(spec.X))
    if spec.is_classifier and spec.covariance_type.form == FULL and model.families.scale_dof.any():
        X = X + _DITHER * np.random.default_rng(0).standard_normal(X.shape)
    rows, order = build_rows(X, *spec.bounds(spec.labels), spec.most_components)
    # Empty cells start at the mean of their class, which may be far from the table's.
    homes = np.zeros(len(X), dtype=np.intp) if spec.start is None else spec.start
    filled = np.where(np.isnan(X), class_means(X, homes)[homes], X)
    rows.values[:] = filled[order].T
    schedule = schedule or plan(model, len(X), run.thin, distinct=spec.distinguishes_components)
    chains = []
    for number, rng in enumerate(run.generators()):
        own = rows._replace(values=rows.values.copy()) if len(rows.empty) else rows
        labels = starting_partition(spec, filled, number, rng)[order]
        chains.append(Chain(model, own, new_state(spec, model, own, labels), schedule, rng))
    return chains


def sample_gibbs(spec: Specification, run: Run, schedule: Schedule | None = None) -> Draws:
    """Sample the posterior. A classifier needs a start: the class that each row begins in."""
    standard = spec.standardised()
    chains = start_chains(standard, run, schedule)
    draws = sample_chains(chains, run, standard.units, standard.units.log_jacobian(spec.X))
    return with_pinned_values(draws, spec)


def with_pinned_values(draws: Draws, spec: Specification) -> Draws:
    """Write pinned values exactly, since they were sampled under a very tight prior."""
    for first, prior in zip(np.cumsum(spec.widths) - spec.widths, spec.priors, strict=True):
        drawn = draws.means.shape[2] - first
        for component in np.flatnonzero(prior.pinned_means[:drawn]):
            draws.means[:, :, first + component] = prior.mean[component]
        for component in np.flatnonzero(prior.pinned_covariances[:drawn]):
            draws.covariances[:, :, first + component] = prior.scale[component]
    return draws
