"""Gibbs sampling with a fixed K over a Dask array. Parameters go to the rows, and sufficient statistics come back.

No label is kept between sweeps, and each block's random numbers follow from the sweep's number, so a block that
is lost with its worker is simply computed again.
"""

from copy import deepcopy

import numpy as np
from joblib import Parallel

from bayesmix.core.arrays import Floats, outer
from bayesmix.core.compiled import announce_compile
from bayesmix.core.run import Run
from bayesmix.data.blocks import RowBlock, RowBlocks, subsample_positions
from bayesmix.sampling.chains import concatenated
from bayesmix.sampling.gibbs.arrays import Model, Observations, Record, SlotParameters
from bayesmix.sampling.gibbs.sampler import GibbsChain, GibbsChains
from bayesmix.sampling.gibbs.setup import build_model, build_rows, new_record, new_state
from bayesmix.sampling.gibbs.sweep import reallocate, run_sweeps
from bayesmix.sampling.schedule import Schedule
from bayesmix.spec.engines import check_engine
from bayesmix.spec.gaussian import SufficientStats
from bayesmix.spec.plan import plan
from bayesmix.spec.specification import Specification

# Besides its rows, a pass costs Dask about so many seconds for each chain.
_PASS_SECONDS = 2e-3


def _unlabelled(X: Floats, n_slots: int) -> Observations:
    return build_rows(X, np.zeros(len(X), np.intp), np.full(len(X), n_slots), n_slots)[0]


def _allocate_block(
    block: RowBlock, layout: Specification, model: Model, chains: list[SlotParameters], key: tuple[int, int]
) -> list[list[tuple[SufficientStats, float]]]:
    """For each chain, the block's sufficient statistics and log-likelihood."""
    model = deepcopy(model)  # it may arrive read-only, which would compile the moves again
    rows = _unlabelled(layout.units.apply(block.rows), layout.most_components)
    state = new_state(layout, model, rows, rows.low)
    log_jacobian, results = layout.units.log_jacobian(block.rows), []
    for chain, parameters in enumerate(chains):
        for own, given in zip(state.parameters, parameters, strict=True):
            own[...] = given
        rng = np.random.default_rng([*key, chain, block.number])
        reallocate(model, rows, state, rng)
        results.append((deepcopy(state.stats), state.log_likelihood[0] + log_jacobian))
    return [results]


def _pool(parts: list[SufficientStats], out: SufficientStats) -> None:
    counts, centres, scatters = map(np.array, zip(*parts, strict=True))
    out.counts[:] = counts.sum(axis=0)
    out.means[:] = np.einsum("bk,bkj->kj", counts, centres) / np.maximum(out.counts, 1)[:, None]
    between = counts[..., None, None] * outer(centres - out.means)
    out.scatters[:] = (scatters * (counts > 0)[..., None, None] + between).sum(axis=0)


class DaskChains(GibbsChains):
    """`spec` holds a subsample of the rows in `blocks`. Each sweep is one pass over them, for all chains."""

    def __init__(self, spec: Specification, blocks: RowBlocks, run: Run) -> None:
        check_engine("dask", spec)
        standard = spec.standardised()
        self.blocks = blocks
        super().__init__(
            spec, run, standard=standard.take(subsample_positions(len(spec.X), plan(spec).pilot_rows))
        )
        self.log_jacobian = 0.0  # the workers add their own
        self.layout = standard.with_rows(spec.X[:0])
        with announce_compile(self.name):
            self.chains = [self._warmed_up(chain) for chain in self.chains]
        self.n_passes = 0
        self._allocate()

    @property
    def _n_rows(self) -> int:
        return self.blocks.n_fitted

    def _seconds(self, schedule: Schedule, count: float | None = None) -> float:
        return _PASS_SECONDS + super()._seconds(Schedule())

    def _warmed_up(self, chain: GibbsChain) -> GibbsChain:
        """The chain after finding a mode on its subsample, where jumps are cheap, and then without those rows."""
        model, rows, state, schedule, rng, _ = chain
        eager = schedule._replace(jump_period=min(schedule.jump_period, 1))
        run_sweeps(model, rows, state, eager, Run.tune, new_record(model, 0), rng)
        state.jumps[:] = 0
        no_rows = _unlabelled(self.layout.X, self.layout.most_components)
        return GibbsChain(build_model(self.layout, 0), no_rows, state, Schedule(), rng)

    def _allocate(self) -> list[float]:
        """One pass over the rows. It renews each chain's statistics, and returns their log-likelihoods."""
        parameters, key = [chain.state.parameters for chain in self.chains], (self.run.seed, self.n_passes)
        by_block = self.blocks.sum(_allocate_block, self.layout, self.chains[0].model, parameters, key)
        self.n_passes += 1
        by_chain = list(zip(*by_block, strict=True))
        for chain, results in zip(self.chains, by_chain, strict=True):
            _pool([stats for stats, _ in results], chain.state.stats)
        return [sum(total for _, total in results) for results in by_chain]

    def _round(self, parallel: Parallel, n_draws: int, thin: int, tuning: bool) -> list[Record]:
        by_draw = [self._draw(thin, tuning) for _ in range(n_draws)]
        return [concatenated(records) for records in zip(*by_draw, strict=True)]

    def _draw(self, thin: int, tuning: bool) -> list[Record]:
        for _ in range(thin):
            records = [self.advance(chain, 1, 1, tuning)[1] for chain in self.chains]
            for record, log_likelihood in zip(records, self._allocate(), strict=True):
                record.log_likelihood[:] = log_likelihood
        return records
