"""Gibbs sampling with a fixed K over a Dask array. Parameters go to the rows, and sufficient statistics come back.

No label is kept between sweeps, and each block's random numbers follow from the sweep's number, so a block that
is lost with its worker is simply computed again.
"""

import numpy as np

from bayesmix.core.arrays import Floats, outer
from bayesmix.core.compiled import announce_compile, lean_kernel
from bayesmix.core.covariance_types import FULL
from bayesmix.core.draws import Draws
from bayesmix.core.runtime import progress_bar
from bayesmix.data.blocks import RowBlock, RowBlocks, subsample_positions
from bayesmix.sampling.gibbs.allocation import allocate_complete, allocate_incomplete, take_tally
from bayesmix.sampling.gibbs.arrays import Model, Parameters, Record, Rows, Schedule, Slots, State, Tally
from bayesmix.sampling.gibbs.records import check_room, to_draws
from bayesmix.sampling.gibbs.sampler import Chain, start_chains, with_pinned_values
from bayesmix.sampling.gibbs.setup import build_model, build_rows, new_record, new_state
from bayesmix.sampling.gibbs.sweep import run_sweeps
from bayesmix.sampling.run import Run
from bayesmix.spec.engines import check_engine
from bayesmix.spec.specification import Specification

_WARM_UP_ROWS = 5000
_WARM_UP_SWEEPS = 500


@lean_kernel
def _allocate_and_tally(slots: Slots, rows: Rows, state: State, rng: np.random.Generator) -> float:
    total = allocate_complete(slots, rows, state.parameters, state.scratch, state.labels, rng)
    total += allocate_incomplete(slots, rows, state.parameters, state.scratch, state.labels, rng)
    take_tally(
        rows.values, state.labels, slots.form == FULL, state.tally, state.urn.centres, state.urn.vectors[0]
    )
    return total


def _unlabelled(X: Floats, n_slots: int) -> Rows:
    return build_rows(X, np.zeros(len(X), np.intp), np.full(len(X), n_slots), n_slots)[0]


def _tally_block(
    block: RowBlock,
    layout: Specification,
    model: Model,
    chains: list[Parameters],
    key: tuple[int, int],
) -> list[list[tuple[Tally, float]]]:
    """For each chain, the block's sufficient statistics and log-likelihood."""
    scaling = layout.units
    rows, results = _unlabelled(scaling.apply(block.rows), len(model.slots.group)), []
    state, log_jacobian = new_state(layout, model, rows, rows.low), scaling.log_jacobian(block.rows)
    # Arrays may arrive read-only, which would compile the kernel again.
    slots = Slots(*(part.copy() if isinstance(part, np.ndarray) else part for part in model.slots))  # type: ignore[arg-type]
    for chain, parameters in enumerate(chains):
        for own, given in zip(state.parameters, parameters, strict=True):
            own[...] = given
        total = _allocate_and_tally(slots, rows, state, np.random.default_rng([*key, chain, block.number]))
        results.append((Tally(*map(np.copy, state.tally)), total + log_jacobian))  # type: ignore[arg-type]
    return [results]


def _combine(tallies: list[Tally], out: Tally) -> None:
    counts, centres, scatters = map(np.array, zip(*tallies, strict=True))
    out.counts[:] = counts.sum(axis=0)
    out.centres[:] = np.einsum("bk,bkj->kj", counts, centres) / np.maximum(out.counts, 1)[:, None]
    scatters = scatters * (counts > 0)[..., None, None] + counts[..., None, None] * outer(
        centres - out.centres
    )
    out.scatters[:] = scatters.sum(axis=0)


def _warm_up(spec: Specification, run: Run) -> list[Chain]:
    """Chains that have settled on a subsample, where jumps between modes are cheap."""
    some = subsample_positions(len(spec.X), _WARM_UP_ROWS)
    chains = start_chains(spec.take(some), run)
    with announce_compile("the Gibbs sampler"):
        for model, rows, state, schedule, rng in chains:
            eager = schedule._replace(jump_period=min(schedule.jump_period, 1))
            run_sweeps(model, rows, state, eager, _WARM_UP_SWEEPS, new_record(model, 0), rng)
    return chains


def sample_on_workers(spec: Specification, blocks: RowBlocks, run: Run) -> Draws:
    """`spec` holds a subsample of the rows in `blocks`. Each sweep is one pass over them, for all chains."""
    check_engine("dask", spec)
    standard, thin = spec.standardised(), run.thin or 1
    layout, scaling = standard.with_rows(spec.X[:0]), standard.units
    model, no_rows = (
        build_model(layout, 0),
        _unlabelled(spec.X[:0], spec.most_components),
    )
    check_room(model, run)
    chains = _warm_up(standard, run)
    states = [chain.state._replace(labels=no_rows.low) for chain in chains]
    records: list[list[Record]] = [[] for _ in chains]
    n_sweeps = (run.tune + run.draws) * thin
    with progress_bar("Sampling", n_sweeps + 1, run.progress) as report:
        for sweep in range(n_sweeps + 1):
            parameters = [state.parameters for state in states]
            by_block = blocks.sum(_tally_block, layout, model, parameters, (run.seed, sweep))
            for number, (state, history) in enumerate(zip(states, records, strict=True)):
                tallies, totals = zip(*(results[number] for results in by_block), strict=True)
                if history and sweep % thin == 0:
                    history[-1].log_likelihood[0] = sum(totals)
                _combine(list(tallies), state.tally)
                keep = run.tune * thin <= sweep < n_sweeps and (sweep + 1) % thin == 0
                record = new_record(model, int(keep))
                run_sweeps(model, no_rows, state, Schedule(1, 0, 0, 0, 0), 1, record, chains[number].rng)
                history.extend([record] * keep)
            report(1)
    return with_pinned_values(to_draws(model, records, scaling, 0.0), spec)
