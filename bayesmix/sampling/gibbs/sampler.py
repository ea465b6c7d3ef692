"""Chains of the Gibbs sampler, from a specification to its draws."""

from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesmix.core.arrays import Floats
from bayesmix.core.covariance_types import FULL
from bayesmix.core.draws import Draws
from bayesmix.core.run import Run
from bayesmix.data.labelled import class_means
from bayesmix.sampling.chains import Advance, Chains, acceptance_rates, joined
from bayesmix.sampling.gibbs.arrays import JUMPS, Model, Observations, Record, State, trimmed
from bayesmix.sampling.gibbs.records import check_room, to_draws
from bayesmix.sampling.gibbs.setup import build_model, build_models, build_rows, new_record, new_state
from bayesmix.sampling.gibbs.starts import far_worse, starting_partition
from bayesmix.sampling.gibbs.sweep import run_sweeps
from bayesmix.sampling.schedule import TYPICAL_COUNT, Schedule, seconds_per_sweep
from bayesmix.spec.specification import Specification

# Left to itself the sampler thins small problems, up to about this cost a draw, since sweeps there are cheap.
# A hard problem, which mixes more slowly, has an unknown K or many features.
_SECONDS_PER_DRAW = {"easy": 6e-5, "hard": 6e-4}
_MOST_THIN = 10
# With more, a component fits itself to its rows, and only the collapsed scan frees them.
_MANY_FEATURES = 8
# In sweeps. With K fixed, the collapsed moves only have to find another mode now and then.
_RARELY = 20
_TUNING_JUMP_PERIOD = 4
# With so many rows, jumps on the partition are dear and seldom taken, and moment jumps do most of their work.
_MANY_ROWS, _MANY_ROWS_A_FEATURE = 500, 50
_MOMENT_PERIOD = 4  # at which they take about half of the time
_ADAPTING_SWEEPS = 30  # enough for several jumps between structures
_HELD_SWEEPS = 150
# Chains are compared, by so many draws, after the first and second quarters of tuning. Half is left for a new one.
_RESTARTS, _COMPARED_DRAWS = 2, 25
# A new chain has so many more clusters than the best one, since k-means misses some and merges are easy.
_SPARE_CLUSTERS = 2
# Rows that lie exactly in a plane would draw a learned scale to a singular one. In standard deviations.
_DITHER = 1e-6


class Chain(NamedTuple):
    model: Model
    rows: Observations
    state: State
    schedule: Schedule
    rng: np.random.Generator
    others: tuple[Model, ...] = ()  # of any further covariance structures


def plan(spec: Specification, model: Model, thin: int | None) -> Schedule:
    """The moves to use, and the sweeps to a draw unless `thin` gives them."""
    (n_rows, d), n_blocks = spec.X.shape, len(spec.widths)
    hard, n_swaps = not spec.fixed or d > _MANY_FEATURES, int(spec.distinguishes_components)
    # Integrating the parameters out gains little once a cluster has many rows for each of them.
    scan_period = min(1 + n_rows // (100 * d), _RARELY) * (1 if hard else _RARELY)
    if model.families.independent or spec.most_components == n_blocks:
        schedule = Schedule()
    elif spec.fixed:
        schedule = Schedule(1, _RARELY, 3 * n_blocks, n_swaps, scan_period)
    else:
        schedule = Schedule(1, 1, min(2 + d // 4, 6) * n_blocks, n_swaps, scan_period)
        if n_rows >= n_blocks * max(_MANY_ROWS, _MANY_ROWS_A_FEATURE * d):
            schedule = schedule._replace(jump_period=_MOMENT_PERIOD, moment_period=_MOMENT_PERIOD)
    # A jump between structures costs about as much as a sweep of 64 rows for each feature, and a sweep of
    # no rows as much as 5,000 products.
    schedule = schedule._replace(structure_period=min(1 + 64 * d**3 // (n_rows * d * d + 5000), _RARELY // 2))
    affordable = _SECONDS_PER_DRAW["hard" if hard else "easy"] / seconds_per_sweep(spec, n_rows, schedule)
    return schedule._replace(thin=int(thin or np.clip(affordable, 1, _MOST_THIN)))


def start_chains(
    spec: Specification, run: Run, schedule: Schedule | None = None, count: int | None = None
) -> list[Chain]:
    """Chains of a standardised specification: from its start, from `count` clusters, or else from starts far apart."""
    X = spec.X
    model, *others = build_models(spec, len(X))
    if spec.is_classifier and spec.covariance_type.form == FULL and model.families.scale_dof.any():
        X = X + _DITHER * np.random.default_rng(0).standard_normal(X.shape)
    rows, order = build_rows(X, *spec.bounds(spec.labels), spec.most_components, spec.cells)
    # Empty cells start at the mean of their class, which may be far from the table's.
    homes = np.zeros(len(X), dtype=np.intp) if spec.start is None else spec.start
    filled = np.where(np.isnan(X), class_means(X, homes)[homes], X)
    rows.values[:] = filled[order].T
    if not spec.fixed and not rows.restricted and len(rows.latent.order) and not len(rows.latent.errors):
        _fill_as_one_cluster(spec, rows, np.random.default_rng(run.seed))
    schedule = schedule or plan(spec, model, run.thin)
    chains = []
    for number, rng in enumerate(run.generators()):
        own = deepcopy(rows) if len(rows.empty) or len(rows.latent.order) else rows
        labels = starting_partition(spec, filled, number, rng, count)[order]
        chains.append(Chain(model, own, new_state(spec, model, own, labels), schedule, rng, tuple(others)))
    return chains


def _fill_as_one_cluster(spec: Specification, rows: Observations, rng: np.random.Generator) -> None:
    """Stand-ins for intervals are not Gaussian. A cluster that they bring about would then shape them to itself."""
    one = spec.alternatives[0].with_count(1)
    model = build_model(one, len(rows.low))
    state = new_state(one, model, rows, np.zeros(len(rows.low), dtype=np.intp))
    run_sweeps(model, rows, state, Schedule(), _ADAPTING_SWEEPS, new_record(model, 0), rng)


def _adapt(chain: Chain) -> None:
    """Fit the hyperparameters and the structure to a new chain's partition, which their first values could undo."""
    model, rows, state, schedule, rng, others = chain
    stages = [(Schedule(allocates=False), _ADAPTING_SWEEPS)]
    if others and len(rows.latent.order):
        # Latent values that are drawn under a diagonal type lose their correlation, and a few clusters then stand
        # in for it for good. So the first, most flexible structure is held until spare clusters have merged.
        held = schedule._replace(structure_period=0, jump_period=1)
        stages = [
            (held._replace(allocates=False, n_jumps=0, scan_period=0, moment_period=0), _ADAPTING_SWEEPS),
            (held, _HELD_SWEEPS),
        ]
    for stage, n_sweeps in stages:
        run_sweeps(model, rows, state, stage, n_sweeps, new_record(model, 0), rng, others)


class GibbsChains(Chains[Chain]):
    """A classifier's `spec` needs a start: the class that each row begins in.

    `standard` is the standardised specification whose rows to sweep, if they are not those of `spec`.
    """

    name = "the Gibbs sampler"

    def __init__(
        self,
        spec: Specification,
        run: Run,
        schedule: Schedule | None = None,
        standard: Specification | None = None,
    ) -> None:
        standard = standard or spec.standardised()
        chains = start_chains(standard, run, schedule)
        model, rows, _, schedule, *_ = chains[0]
        check_room(model, run)
        # A row with an empty cell costs about as much as ten without.
        seconds = seconds_per_sweep(standard, len(rows.low) + 10 * len(rows.empty), schedule)
        super().__init__(chains, run, schedule.thin, seconds)
        self.spec = spec
        self.standard = standard
        self.units = standard.units
        self.log_jacobian = self.units.log_jacobian(spec.X if spec.cells is None else spec.cells.points)

    @staticmethod
    def advance(chain: Chain, n_draws: int, thin: int, tuning: bool) -> tuple[Chain, Record]:
        model, rows, state, schedule, rng, others = chain
        if tuning:
            schedule = schedule._replace(jump_period=min(schedule.jump_period, _TUNING_JUMP_PERIOD))
        record = new_record(model, 0 if tuning else n_draws)
        run_sweeps(model, rows, state, schedule._replace(thin=thin), n_draws * thin, record, rng, others)
        if tuning:
            state.jumps[:] = 0
        # With several blocks, each slot keeps its place in the draws.
        return chain, trimmed(record) if len(model.blocks.varies) == 1 else record

    def _tune(self, advance: Advance, n_sweeps: int) -> None:
        for chain in self.chains if n_sweeps > _ADAPTING_SWEEPS else ():
            _adapt(chain)
        stage = n_sweeps // (2 * _RESTARTS)
        thin = stage // (2 * _COMPARED_DRAWS)
        for _ in range(_RESTARTS if thin and self._may_restart else 0):
            advance(stage - thin * _COMPARED_DRAWS, 1, True)
            self._restart(joined(advance(_COMPARED_DRAWS, thin, False)).log_likelihood)
            n_sweeps -= stage
        advance(n_sweeps, 1, True)
        if n_sweeps and not self.spec.fixed:
            self.seconds_per_sweep *= max(
                1.0, max(self._n_clusters) / (TYPICAL_COUNT * len(self.spec.widths))
            )

    @property
    def _may_restart(self) -> bool:
        """Only chains that chose their own starts, and that hold their rows."""
        own_starts = self.spec.start is None or self.spec.is_classifier
        return own_starts and len(self.chains) > 1 and len(self.chains[0].rows.low) > 0

    @property
    def _n_clusters(self) -> list[int]:
        return [int(np.count_nonzero(chain.state.stats.counts)) for chain in self.chains]

    def _restart(self, log_likelihood: Floats) -> None:
        """Give each chain in a far worse mode a new start. It is no copy of the best, so agreement still counts."""
        stuck = far_worse(log_likelihood, len(self.standard.X))
        if len(stuck):
            best = int(log_likelihood.mean(axis=1).argmax())
            run = replace(self.run, seed=int(self.chains[stuck[0]].rng.integers(2**63)))
            fresh = start_chains(
                self.standard, run, self.chains[0].schedule, self._n_clusters[best] + _SPARE_CLUSTERS
            )
            for number in stuck:
                self.chains[number] = fresh[number]
                _adapt(fresh[number])

    def draws(self) -> Draws:
        first = self.chains[0]
        draws = to_draws(first.model, self.records, self.units, self.log_jacobian, self.spec.structures)
        shares = draws.cluster_shares
        draws = replace(
            draws,
            acceptance=acceptance_rates(JUMPS, [chain.state.jumps for chain in self.chains]),
            component_shares=None if shares is None else shares @ first.state.counts.probabilities[0],
        )
        return with_pinned_values(draws, self.spec)


def sample_gibbs(spec: Specification, run: Run, schedule: Schedule | None = None) -> Draws:
    """Sample the posterior, for as long as `run` says."""
    return GibbsChains(spec, run, schedule).first_run().draws()


def with_pinned_values(draws: Draws, spec: Specification) -> Draws:
    """Write pinned values exactly, since they were sampled under a very tight prior."""
    for first, prior in zip(np.cumsum(spec.widths) - spec.widths, spec.priors, strict=True):
        drawn = draws.means.shape[2] - first
        for component in np.flatnonzero(prior.pinned_means[:drawn]):
            draws.means[:, :, first + component] = prior.mean[component]
        for component in np.flatnonzero(prior.pinned_covariances[:drawn]):
            draws.covariances[:, :, first + component] = prior.scale[component]
    return draws
