"""Rejuvenation: short chains of the Gibbs sampler, every state of which becomes a particle.

Keeping the whole chain lets a few ancestors travel far at no extra cost (Dau & Chopin 2022). With no rows the
partition stays as it is, and only the parameters are drawn afresh from its statistics (Storvik 2002).

A particle does not hold the values that it gave to empty cells and intervals, but only their statistics. So a chain
begins by drawing the parameters from those, and then the values afresh and exactly.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from joblib import delayed

from bayesmix.core.arrays import Floats, Ints, slices
from bayesmix.core.cells import Cells
from bayesmix.core.compiled import announce_compile, by_reference, lean_kernel, step
from bayesmix.core.covariance_types import FULL
from bayesmix.core.run import Run
from bayesmix.core.runtime import in_parallel, progress_bar, single_threaded_blas
from bayesmix.sampling.gibbs.arrays import Model, Observations, Record, State
from bayesmix.sampling.gibbs.conjugate import update_stats
from bayesmix.sampling.gibbs.setup import build_model, build_rows, new_record, new_state
from bayesmix.sampling.gibbs.sweep import move_table, moves_of, sweep_to_draw
from bayesmix.sampling.linalg import copy_lower, square
from bayesmix.sampling.schedule import Schedule, seconds_per_sweep
from bayesmix.sampling.smc.boxes import (
    MOST_TRIES,
    RowBox,
    is_rejected,
    log_bound,
    new_box,
    set_cells,
    set_gaussian,
    write_row,
)
from bayesmix.sampling.smc.particles import Particles
from bayesmix.sampling.smc.partition_prior import is_symmetric
from bayesmix.sampling.smc.propagation import stats_of
from bayesmix.spec.gaussian import SufficientStats
from bayesmix.spec.specification import Specification

# Sweeps to a split or merge, and to a collapsed scan. Each costs several plain sweeps.
_JUMP_PERIOD, _SCAN_PERIOD = 2, 4
# Ctrl-C is heard only between compiled calls.
SECONDS_PER_CALL = 0.2
PARAMETERS_ONLY = Schedule(allocates=False)


def schedule_for(spec: Specification, n_sweeps: int) -> Schedule:
    if spec.prior.mean_covariance is not None or spec.most_components == 1:
        return Schedule(n_sweeps)
    distinct = not is_symmetric(spec) or bool((spec.labels >= 0).any())
    scan_period = _SCAN_PERIOD * min(1 + len(spec.X) // (100 * spec.n_features), 10)
    return Schedule(n_sweeps, _JUMP_PERIOD, 1, int(distinct), scan_period)


def sweep_seconds(spec: Specification, n_rows: int) -> float:
    """The nominal cost of a sweep over so many rows like the specification's."""
    return seconds_per_sweep(spec, n_rows, Schedule(1, _JUMP_PERIOD, 1, 0, _SCAN_PERIOD))


def model_for(spec: Specification, n_named: int) -> Model:
    """The kernels' model, in which labels have named the first `n_named` components."""
    model = build_model(spec, len(spec.X))
    return model._replace(blocks=model.blocks._replace(n_labelled=np.array([0 if spec.fixed else n_named])))


def for_each(
    work: Callable[..., Any],
    tasks: Iterable[tuple[Any, ...]],
    rng: np.random.Generator,
    run: Run,
    title: str = "",
) -> list[Any]:
    """`work(*task, rng)` for each independent population, with a progress bar if it has a `title`.

    Each has a generator of its own, so that the answer depends on neither `n_jobs` nor the joblib backend.
    """
    calls, results = [delayed(work)(*task, *rng.spawn(1)) for task in tasks], []
    with (
        announce_compile("sequential Monte Carlo"),
        single_threaded_blas(),
        progress_bar(title, len(calls), run.progress if title else False) as report,
    ):
        for result in in_parallel(calls, run.n_jobs, "threads"):
            results.append(result)
            report(1)
    return results


@by_reference
class ChainSetup(NamedTuple):
    """What a chain needs besides the Gibbs sampler's own arrays."""

    opening: Ints  # the table of moves that draws the parameters from a particle's statistics
    table: Ints
    n_sweeps: int
    order: Ints  # (n,): the position of each of the sampler's rows among a particle's labels
    ends: Floats  # (m, 2, d): of the cells of the last m rows, which are those that are not points
    covariance: Floats  # (d, d) of scratch
    box: RowBox


@step
def _copy_rows(source: Floats, out: Floats) -> None:
    for row in range(min(len(source), len(out))):
        for column in range(source.shape[1]):
            out[row, column] = source[row, column]


@step
def _copy_stats(source: SufficientStats, full: bool, out: SufficientStats) -> None:
    for slot in range(len(out.counts)):
        out.counts[slot] = source.counts[slot] if slot < len(source.counts) else 0
        if out.counts[slot]:
            copy_lower(source.scatters[slot], full, out.scatters[slot])
            for i in range(out.means.shape[1]):
                out.means[slot, i] = source.means[slot, i]


@step
def _load(particles: Particles, particle: int, full: bool, order: Ints, state: State) -> None:
    parameters = state.parameters
    _copy_stats(stats_of(particles, particle), full, state.stats)
    _copy_rows(particles.means[particle], parameters.means)
    for slot in range(len(parameters.shrinkages)):
        if particles.scales.shape[1]:
            copy_lower(particles.scales[particle, 0], full, parameters.scales[slot])
        if particles.shrinkages.shape[1]:
            parameters.shrinkages[slot] = particles.shrinkages[particle, 0]
    for row in range(len(state.labels)):
        state.labels[row] = particles.labels[particle, order[row]]


@step
def _store(state: State, full: bool, order: Ints, particles: Particles, particle: int) -> None:
    parameters = state.parameters
    _copy_stats(state.stats, full, stats_of(particles, particle))
    _copy_rows(parameters.means, particles.means[particle])
    if particles.scales.shape[1]:
        copy_lower(parameters.scales[0], full, particles.scales[particle, 0])
    if particles.shrinkages.shape[1]:
        particles.shrinkages[particle, 0] = parameters.shrinkages[0]
    for row in range(particles.labels.shape[1]):
        particles.labels[particle, order[row]] = state.labels[row]


@step
def _complete_rows(
    chain: ChainSetup, model: Model, rows: Observations, state: State, rng: np.random.Generator
) -> None:
    """Draw the cells that are not points, given the parameters and each row's slot."""
    box, full, first = chain.box, model.slots.form == FULL, len(state.labels) - len(chain.ends)
    for row in range(len(chain.ends)):
        slot = state.labels[first + row]
        square(state.parameters.roots[model.slots.owner[slot]], full, chain.covariance)
        set_cells(box, chain.ends[row, 0], chain.ends[row, 1])
        set_gaussian(box, state.parameters.means[slot], chain.covariance, full)
        bound = log_bound(box, full)
        for _ in range(MOST_TRIES):
            if not is_rejected(box, bound, rng):
                break
        write_row(box, rows.values[:, first + row])
        if len(rows.latent.order):
            write_row(box, rows.latent.measured[row])


@lean_kernel
def _move_particles(
    chain: ChainSetup,
    model: Model,
    rows: Observations,
    state: State,
    source: Particles,
    starts: Ints,
    out: Particles,
    record: Record,
    rng: np.random.Generator,
) -> None:
    full = model.slots.form == FULL
    for particle in range(len(starts)):
        if starts[particle] >= 0:
            _load(source, starts[particle], full, chain.order, state)
        if starts[particle] >= 0 and len(chain.ends):
            sweep_to_draw(chain.opening, (model,), rows, state, rng, 1, record, len(starts))
            _complete_rows(chain, model, rows, state, rng)
        sweep_to_draw(chain.table, (model,), rows, state, rng, chain.n_sweeps, record, particle)
        if len(out.log_weights):
            if len(state.labels):
                update_stats(model, rows, state, rng)
            _store(state, full, chain.order, out, particle)


def run_chains(
    spec: Specification,
    model: Model,
    source: Particles,
    starts: Ints,
    schedule: Schedule,
    out: Particles,
    rng: np.random.Generator,
    record: Record | None = None,
) -> None:
    """Fill each particle of `out`, and each draw of `record`, by `thin` sweeps over the specification's rows.

    They begin at the particle of `source` that `starts` names, or where that is negative, at the last state.
    """
    rows, order = build_rows(spec.X, *spec.bounds(spec.labels), spec.most_components, spec.cells)
    state, d = new_state(spec, model, rows, np.zeros_like(rows.low)), spec.n_features
    cells = Cells.of(spec.observed[order[len(order) - len(rows.empty) - len(rows.latent.order) :]])
    moves = moves_of(model, rows, schedule)
    opening = moves_of(model, build_rows(spec.X[:0], order[:0], order[:0], 0)[0], PARAMETERS_ONLY)
    tables = (move_table(each, model, rows, state, rng) for each in (opening, moves))
    ends = np.ascontiguousarray(np.stack([cells.low, cells.high], axis=1))
    chain = ChainSetup(next(tables), next(tables), schedule.thin, order, ends, np.zeros((d, d)), new_box(d))
    record = new_record(model, 0) if record is None else record
    for part in slices(len(starts), int(SECONDS_PER_CALL / schedule.thin / sweep_seconds(spec, len(order)))):
        results = Particles._make(each[part] for each in out), Record._make(each[part] for each in record)
        _move_particles(chain, model, rows, state, source, starts[part], *results, rng)
