"""One population's pass over rows: reweight, and when the weights grow uneven, resample and move.

This is the resample–move scheme of Gilks & Berzuini 2001 and Chopin 2002. Over the first few rows, partitions
are listed and not sampled, so that on very small data the answer is close to exact.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.sampling.gibbs.arrays import Model, Record
from bayesmix.sampling.gibbs.setup import new_record
from bayesmix.sampling.schedule import Schedule, seconds_per_sweep
from bayesmix.sampling.smc.moves import run_moves
from bayesmix.sampling.smc.particles import (
    Particles,
    blank,
    is_discrete,
    moved_to_slot,
    take,
    trimmed,
    with_width,
)
from bayesmix.sampling.smc.propagation import NewRows, Outcome, Workspace, add_to_stats, propagate
from bayesmix.sampling.smc.resampling import (
    effective_size,
    log_total,
    normalised,
    systematic,
    without_copies,
)
from bayesmix.sampling.smc.sequence import RowSequence
from bayesmix.sampling.smc.ties import on_ties
from bayesmix.spec.specification import Specification

# Past so many rows, the partitions that particles can list hold too little of the posterior.
N_LISTED = 16
# Resample when the effective sample size falls below this share: a little over the usual half, as moves are short.
_LEAST_SHARE = 0.6
# Partitions on ties are mentioned once they have taken about a tenth of the weight.
_NOTICEABLE_LOSS = 0.1
# Particles move at least when the rows grow by this factor, which keeps the total cost of moves linear.
_MOST_GROWTH = 1.25
# Sweeps to a split or merge, and to a collapsed scan. Each costs a few plain sweeps.
_JUMP_PERIOD, _SCAN_PERIOD = 2, 4
# Ctrl-C is heard only between compiled calls.
_SECONDS_PER_CALL = 0.2
# An island's budget for one round of long chains, so that the rounds before a reading take a few seconds.
_SECONDS_FOR_LONG_CHAINS = 0.15
# Rows after the one that calls for resampling are scored in vain, so few are scored together.
_MOST_ROWS_AT_A_TIME = 256
PARAMETERS_ONLY = Schedule(allocates=False)
USUAL_MOVES = Schedule(1, _JUMP_PERIOD, 1, 0, _SCAN_PERIOD)  # for reckoning costs


class _Chains(NamedTuple):
    length: int  # the most particles that one chain gives
    n_sweeps: int  # between them


# Usual moves are short, since they are frequent.
_SHORT_CHAINS = _Chains(4, 1)


@dataclass(frozen=True)
class Island:
    """A population that evolves on its own.

    Attributes
    ----------
    size : how many particles it has, once there are enough partitions
    n_rows, n_named : rows taken in, and components that their labels have named
    moved_at : `n_rows` when the particles last moved
    variance : what uneven weights have added so far to the variance of the log evidence
    least_share : the lowest that the effective sample size has been since it was last reset, over `size`
    met_ties : whether much of its weight has ever sat on tied values
    """

    particles: Particles
    size: int
    n_rows: int = 0
    n_named: int = 0
    moved_at: int = 0
    variance: float = 0.0
    least_share: float = 1.0
    met_ties: bool = False

    @property
    def log_evidence(self) -> float:
        return log_total(self.particles.log_weights)


def schedule_for(sequence: RowSequence, n_rows: int, n_sweeps: int) -> Schedule:
    spec = sequence.spec
    if spec.prior.mean_covariance is not None or spec.most_components == 1:
        return Schedule(n_sweeps)
    distinct = not sequence.symmetric or bool((sequence.labels >= 0).any())
    scan_period = _SCAN_PERIOD * min(1 + n_rows // (100 * len(sequence.values)), 10)
    return Schedule(n_sweeps, _JUMP_PERIOD, 1, int(distinct), scan_period)


def sweep_from(
    sequence: RowSequence,
    model: Model,
    source: Particles,
    starts: Ints,
    schedule: Schedule,
    results: tuple[Particles, Record],
    rng: np.random.Generator,
) -> None:
    """`run_moves` over the rows that `source` has labels for, in calls short enough to interrupt."""
    rows = sequence.first_rows(source.labels.shape[1])
    state = sequence.state(rows)
    stride = max(
        1,
        int(_SECONDS_PER_CALL / schedule.thin / seconds_per_sweep(sequence.spec, len(rows.low), USUAL_MOVES)),
    )
    for first in range(0, len(starts), stride):
        part = slice(first, first + stride)
        out, record = Particles._make(a[part] for a in results[0]), Record._make(a[part] for a in results[1])
        run_moves(model, rows, state, schedule, source, starts[part], out, record, rng)


def new_island(sequence: RowSequence, size: int, rng: np.random.Generator) -> Island:
    """The prior."""
    model = sequence.model(0)
    seed = blank(model, 1, 1, 0)
    if is_discrete(sequence.spec):
        return Island(seed, size)
    particles = blank(model, size, 1, 0)._replace(log_weights=np.full(size, -np.log(size)))
    starts = np.zeros(size, dtype=np.intp)
    sweep_from(sequence, model, seed, starts, PARAMETERS_ONLY, (particles, new_record(model, 0)), rng)
    return Island(particles, size)


def _rejuvenated(island: Island, sequence: RowSequence, chains: _Chains, rng: np.random.Generator) -> Island:
    """Resample, and then move the partitions if their rows are at hand, or else only the parameters."""
    source, size, model = island.particles, island.size, sequence.model(island.n_named)
    n_kept, weights = source.labels.shape[1], normalised(source.log_weights)
    if n_kept:
        length = next(length for length in range(chains.length, 0, -1) if size % length == 0)
        starts = np.full(size, -1)
        starts[::length] = systematic(weights, size // length, rng)
        schedule, width = schedule_for(sequence, n_kept, chains.n_sweeps), sequence.spec.most_components
    else:
        starts, schedule, width = systematic(weights, size, rng), PARAMETERS_ONLY, source.counts.shape[1]
    if n_kept or not is_discrete(sequence.spec):
        particles = blank(model, size, width, n_kept)
        sweep_from(sequence, model, source, starts, schedule, (particles, new_record(model, 0)), rng)
    else:
        particles = take(source, starts)
    share = float(effective_size(source.log_weights)) / len(weights)
    share = 1.0 if _is_listed(island, sequence.spec) else share
    return replace(
        island,
        particles=trimmed(particles)._replace(log_weights=np.full(size, island.log_evidence - np.log(size))),
        moved_at=island.n_rows,
        variance=island.variance + (1 / share - 1) / size,
        least_share=min(island.least_share, share),
    )


def _is_listed(island: Island, spec: Specification) -> bool:
    return is_discrete(spec) and island.moved_at == 0 and island.n_rows <= N_LISTED


def _needs_moving(island: Island, sequence: RowSequence) -> bool:
    if _is_listed(island, sequence.spec):
        return island.n_rows == N_LISTED
    if effective_size(island.particles.log_weights) < _LEAST_SHARE * island.size:
        return True
    return not sequence.n_dropped and island.n_rows >= _MOST_GROWTH * island.moved_at + 1


def weigh(
    workspace: Workspace, particles: Particles, new_rows: NewRows, learn: bool, rng: np.random.Generator
) -> Outcome:
    shape = len(particles.log_weights), len(new_rows.low)
    slots = np.zeros((shape[0], shape[1] * learn), dtype=np.uint8)
    outcome = Outcome(np.empty(shape), slots, np.zeros((shape[0], len(workspace.heights))))
    propagate(workspace, particles, new_rows, outcome, rng)
    return outcome


def _branched(island: Island, outcome: Outcome, rng: np.random.Generator) -> tuple[Particles, np.ndarray]:
    """Every way to place one row in every particle, thinned if they are too many."""
    with np.errstate(divide="ignore"):
        log_shares = np.log(outcome.odds / outcome.odds.sum(axis=1, keepdims=True))
    children = island.particles.log_weights[:, None] + outcome.log_densities + log_shares
    kept, log_weights = without_copies(children.ravel(), island.size, rng)
    parents, slots = np.divmod(kept, children.shape[1])
    return take(island.particles, parents)._replace(log_weights=log_weights), slots[:, None].astype(np.uint8)


def _reweighted(particles: Particles, outcome: Outcome) -> tuple[Particles, np.ndarray]:
    """The weights after all the rows, or after the first one that leaves them too uneven."""
    log_weights: Floats = particles.log_weights + outcome.log_densities.sum(axis=1)
    n_taken, least = outcome.slots.shape[1], _LEAST_SHARE * len(log_weights)
    if n_taken > 1 and effective_size(log_weights) < least:
        running = particles.log_weights[:, None] + np.cumsum(outcome.log_densities, axis=1)
        n_taken -= int(np.maximum.accumulate(effective_size(running) < least)[:-1].sum())
        log_weights = running[:, n_taken - 1].copy()
    return particles._replace(log_weights=log_weights), np.ascontiguousarray(outcome.slots[:, :n_taken])


def rows_at_a_time(spec: Specification, n_particles: int) -> int:
    seconds = (
        4 * n_particles * (seconds_per_sweep(spec, 1, USUAL_MOVES) - seconds_per_sweep(spec, 0, USUAL_MOVES))
    )
    return int(np.clip(_SECONDS_PER_CALL / seconds, 1, _MOST_ROWS_AT_A_TIME))


def _extended(
    island: Island, sequence: RowSequence, workspace: Workspace, until: int, rng: np.random.Generator
) -> Island:
    """Take in at least one more row."""
    spec, first = sequence.spec, island.n_rows - sequence.n_dropped
    naming, listed = sequence.symmetric and sequence.labels[first] >= island.n_named, _is_listed(island, spec)
    most = min(until - island.n_rows, 1 + island.n_rows // 10, rows_at_a_time(spec, island.size))
    rows = slice(first, first + (1 if naming or listed else most))
    low, high = sequence.bounds(rows)
    if naming:
        # The class may turn out to be any component that has no name yet.
        high[:] = spec.most_components
    prior_odds = sequence.prior_odds(island.n_rows + np.arange(len(low)), island.n_named, naming)
    new_rows = NewRows(sequence.values[:, rows].copy(), low, high, prior_odds)
    island = replace(island, particles=island.particles._replace(means=island.particles.means.copy()))
    outcome = weigh(workspace, island.particles, new_rows, True, rng)
    if not np.isfinite(outcome.log_densities).all():
        raise ValueError(
            "A row is so far from the prior and the other rows that its density cannot be computed. Check the "
            "data for a recording error, and the prior for its units."
        )
    particles, slots = _branched(island, outcome, rng) if listed else _reweighted(island.particles, outcome)

    particles = with_width(particles, max(particles.counts.shape[1], int(slots.max()) + 1))
    add_to_stats(workspace, new_rows.values, slots, particles)
    if not sequence.n_dropped:
        particles = particles._replace(labels=np.hstack([particles.labels, slots]))
    if naming:
        particles = moved_to_slot(particles, slots[:, 0].astype(np.intp), island.n_named)
    n_rows, n_named = island.n_rows + slots.shape[1], island.n_named + int(naming)
    return replace(island, particles=particles, n_rows=n_rows, n_named=n_named)


def _clear_of_ties(island: Island, spec: Specification) -> Island:
    """Give the weight of the particles that sit on tied values to the others, if there are any."""
    particles, tied = island.particles, on_ties(spec, island.particles)
    if tied.all() or not tied.any():
        return replace(island, met_ties=island.met_ties or bool(tied.all()))
    log_weights = np.where(tied, -np.inf, particles.log_weights)
    lost = island.log_evidence - log_total(log_weights)
    particles = particles._replace(log_weights=log_weights + lost)
    return replace(island, particles=particles, met_ties=island.met_ties or lost > _NOTICEABLE_LOSS)


def run_long_chains(island: Island, sequence: RowSequence, rng: np.random.Generator) -> Island:
    """The island after long chains, which let it catch up with a posterior that has lately changed its shape."""
    affordable = _SECONDS_FOR_LONG_CHAINS / (
        island.size * seconds_per_sweep(sequence.spec, island.n_rows, USUAL_MOVES)
    )
    chains = _Chains(50, int(np.clip(affordable, 2, 24)))
    return _clear_of_ties(_rejuvenated(island, sequence, chains, rng), sequence.spec)


def advance(island: Island, sequence: RowSequence, until: int, rng: np.random.Generator) -> Island:
    """A new island that has taken in the sequence's rows, up to `until` in all. The old one is not changed."""
    workspace = sequence.workspace()
    while island.n_rows < until:
        island = _extended(island, sequence, workspace, until, rng)
        if _needs_moving(island, sequence):
            island = _clear_of_ties(_rejuvenated(island, sequence, _SHORT_CHAINS, rng), sequence.spec)
    return island
