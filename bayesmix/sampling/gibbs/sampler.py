"""Chains of the Gibbs sampler, from a specification to its draws."""

from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from bayesmix.core.arrays import Floats
from bayesmix.core.covariance_types import FULL
from bayesmix.core.draws import Draws
from bayesmix.core.run import FEWEST_DRAWS, LEAST_ESS, Run
from bayesmix.data.blocks import subsample_positions
from bayesmix.data.labels import class_means
from bayesmix.sampling.chains import MOST_THIN, Advance, Chains, acceptance_rates, joined
from bayesmix.sampling.gibbs.arrays import JUMPS, Model, Observations, Record, State, packed
from bayesmix.sampling.gibbs.records import to_draws
from bayesmix.sampling.gibbs.setup import build_models, build_rows, new_record, new_state
from bayesmix.sampling.gibbs.starts import far_worse, starting_partition
from bayesmix.sampling.gibbs.sweep import reallocate, run_sweeps
from bayesmix.sampling.schedule import MANY_FEATURES, Schedule, schedule_of, seconds_per_sweep
from bayesmix.spec.plan import plan
from bayesmix.spec.specification import Specification

# With K fixed, jumps are rare, but tuning has to find the best mode.
_TUNING_JUMP_PERIOD = 4
_ADAPTING_SWEEPS = 30  # enough for several jumps between structures
# Chains are compared after each of the first two quarters of tuning.
_STAGES = 4
# A new chain has so many more clusters than the best one, since k-means misses some and merges are easy.
_SPARE_CLUSTERS = 2
# Rows that lie exactly in a plane would draw a learned scale to a singular one. In standard deviations.
_DITHER = 1e-6


class GibbsChain(NamedTuple):
    model: Model
    rows: Observations
    state: State
    schedule: Schedule
    rng: np.random.Generator
    others: tuple[Model, ...] = ()  # of any further covariance structures


def start_chains(
    spec: Specification, run: Run, schedule: Schedule | None = None, count: int | None = None
) -> list[GibbsChain]:
    """Chains of a standardised specification: from its start, from `count` clusters, or else from starts far apart."""
    X = spec.X
    model, *others = build_models(spec, len(X))
    if spec.is_classifier and spec.covariance_type.form == FULL and model.families.scale_dof.any():
        X = X + _DITHER * np.random.default_rng(0).standard_normal(X.shape)
    rows, order = build_rows(X, *spec.bounds(spec.labels), spec.most_components, spec.cells, spec.categories)
    # Empty cells start at the mean of their class, which may be far from the table's.
    homes = np.zeros(len(X), dtype=np.intp) if spec.start is None else spec.start
    filled = np.where(np.isnan(X), class_means(X, homes)[homes], X)
    rows.values[:] = filled[order].T
    schedule = schedule or schedule_of(spec)
    points = filled if spec.categories is None else np.hstack([filled, spec.categories.as_points()])
    chains = []
    for number, rng in enumerate(run.generators()):
        own = deepcopy(rows) if len(rows.empty) or len(rows.latent.order) else rows
        labels = starting_partition(spec, points, number, rng, count)[order]
        chains.append(
            GibbsChain(model, own, new_state(spec, model, own, labels), schedule, rng, tuple(others))
        )
    return chains


def _adapt(chain: GibbsChain) -> None:
    """Fit the hyperparameters and the structure to a new chain's partition, which their first values could undo."""
    model, rows, state, _, rng, others = chain
    run_sweeps(
        model, rows, state, Schedule(allocates=False), _ADAPTING_SWEEPS, new_record(model, 0), rng, others
    )


def _n_parameters(spec: Specification, chain: GibbsChain) -> int:
    count, covariance_type = (
        np.count_nonzero(chain.state.stats.counts),
        spec.alternatives[chain.state.structure[0]].covariance_type,
    )
    return int(count * (spec.n_features + 1) + covariance_type.n_parameters(count, spec.n_features))


class GibbsChains(Chains[GibbsChain]):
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
        self.spec = spec
        self.standard = standard
        self.given_schedule = schedule
        size, seconds = plan(spec, self._n_rows), self._seconds(schedule or schedule_of(standard))
        run = replace(run, chains=size.n_chains(run, seconds))
        super().__init__(start_chains(standard, run, schedule), run, size, seconds)
        self.units = standard.units
        self.log_jacobian = self.units.log_jacobian(spec.X if spec.cells is None else spec.cells.points)

    @property
    def _n_rows(self) -> int:
        return len(self.standard.X)

    def _seconds(self, schedule: Schedule, count: float | None = None) -> float:
        return seconds_per_sweep(self.standard, self._n_rows, schedule, count)

    def _lengths(self) -> tuple[int, int, int]:
        is_easy = self.spec.fixed and self.spec.n_features <= MANY_FEATURES
        given = self.given_schedule
        run = replace(self.asked, thin=given.thin, max_sweeps=None) if given else self.asked
        # A draw weighs each latent row in every slot, which costs as much as so many sweeps.
        least_thin = 1 if self.spec.cells is None else self.plan.count
        return self.plan.lengths(
            run, self.seconds_per_sweep, 1 / 3 if is_easy else 0.6, least_thin, MOST_THIN
        )

    @staticmethod
    def advance(chain: GibbsChain, n_draws: int, thin: int, tuning: bool) -> tuple[GibbsChain, Record]:
        model, rows, state, schedule, rng, others = chain
        if tuning and not model.blocks.varies.any():
            schedule = schedule._replace(jump_period=min(schedule.jump_period, _TUNING_JUMP_PERIOD))
        record = new_record(model, 0 if tuning else n_draws)
        run_sweeps(model, rows, state, schedule._replace(thin=thin), n_draws * thin, record, rng, others)
        if tuning:
            state.jumps[:] = 0
        # With several blocks or a fixed K, each slot keeps its place in the draws.
        return chain, packed(record) if model.blocks.varies.tolist() == [True] else record

    def first_run(self) -> Self:
        marks = self.spec.marks
        if marks.labels is None and marks.start is None and len(self.standard.X) > 2 * self.plan.pilot_rows:
            self._start_from_subsample()
        return super().first_run()

    def _reschedule(self) -> None:
        """Fit the rates of the moves, and the cost of a sweep, to the clusters that the chains now have."""
        if self.spec.fixed or self.given_schedule:
            return
        count = float(np.mean(self._n_clusters))
        schedule = schedule_of(self.standard, count)
        self.chains = [chain._replace(schedule=schedule) for chain in self.chains]
        self.plan = replace(self.plan, count=round(count))
        self.seconds_per_sweep = self._seconds(schedule, count)

    def _start_from_subsample(self) -> None:
        some = self.standard.take(subsample_positions(len(self.standard.X), self.plan.pilot_rows))
        seed, planned = int(self.chains[0].rng.integers(2**63)), frozenset({"draws", "tune"})
        pilot = GibbsChains(
            some, Run(chains=len(self.chains), seed=seed, n_jobs=self.run.n_jobs, planned=planned)
        )
        pilot.sample(0, 2 * pilot.tuning_sweeps)
        for chain, tuned in zip(self.chains, pilot.chains, strict=True):
            for own, given in zip(chain.state.parameters, tuned.state.parameters, strict=True):
                own[...] = given
            structure = chain.state.structure[0] = tuned.state.structure[0]
            reallocate((chain.model, *chain.others)[structure], chain.rows, chain.state, chain.rng)

    def _tune(self, advance: Advance, n_sweeps: int) -> None:
        for chain in self.chains if n_sweeps > _ADAPTING_SWEEPS else ():
            if chain.state.clock[0] == 0:
                _adapt(chain)
        stage = n_sweeps // _STAGES
        n_draws = min(stage // 2, LEAST_ESS // _STAGES)
        for left in reversed(range(_STAGES // 2 if 2 * n_draws >= FEWEST_DRAWS and self._may_restart else 0)):
            self._reschedule()
            thin = stage // (2 * n_draws)
            advance(stage - thin * n_draws, 1, True)
            self._restart(joined(advance(n_draws, thin, False)).log_likelihood, left)
            n_sweeps -= stage
        self._reschedule()
        advance(n_sweeps, 1, True)
        self._reschedule()

    @property
    def _may_restart(self) -> bool:
        """Unless the user's start is all that they are to explore, or their rows are held elsewhere."""
        own_starts = self.spec.start is None or self.spec.is_classifier or not self.spec.fixed
        return own_starts and len(self.chains) > 1 and len(self.chains[0].rows.low) > 0

    @property
    def _n_clusters(self) -> list[int]:
        return [int(np.count_nonzero(chain.state.stats.counts)) for chain in self.chains]

    def _restart(self, log_likelihood: Floats, stages_left: int) -> None:
        """Give each chain in a far worse mode a new start. It is no copy of the best, so agreement still counts.

        Values past a limit take the shape of the clusters that they were drawn in, so no jump merges spare ones.
        Where most rows have several, chains are therefore compared by BIC, and try counts beside the best one's.
        """
        cells, n_rows, counts = self.standard.cells, len(self.standard.X), self._n_clusters
        by_bic = not self.spec.fixed and cells is not None and cells.at_limit.sum() > n_rows
        if by_bic:
            sizes = [_n_parameters(self.standard, chain) for chain in self.chains]
            log_likelihood = log_likelihood - np.c_[sizes] * (np.log(n_rows) - 1) / 2
        best = int(log_likelihood.mean(axis=1).argmax())
        for turn, number in enumerate(far_worse(log_likelihood, 1 if by_bic else n_rows)):
            change = stages_left * (turn % 3 - 1) if by_bic else _SPARE_CLUSTERS
            run = replace(self.run, chains=1, seed=int(self.chains[number].rng.integers(2**63)))
            (fresh,) = start_chains(
                self.standard, run, self.chains[0].schedule, max(counts[best] + change, 1)
            )
            self.chains[number] = fresh._replace(rows=deepcopy(self.chains[best].rows)) if by_bic else fresh
            _adapt(self.chains[number])

    def draws(self) -> Draws:
        first = self.chains[0]
        draws = to_draws(first.model, self.records, self.units, self.log_jacobian, self.spec.structures)
        shares = draws.cluster_shares
        draws = replace(
            draws,
            acceptance=acceptance_rates(JUMPS, [chain.state.jumps for chain in self.chains]),
            component_shares=None if shares is None else shares @ first.state.count_probabilities[0],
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
