"""The recursive posterior between updates, as plain data. An update returns a new stream and changes nothing.

Where the rows are kept, two things free the answer from their order. If new rows are unlike the old, as when a
class first appears, the particles start again from the prior and take all the rows in a balanced order. And when
the running evidence has gathered error, bridge sampling sets it right.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayesmix.core.arrays import Floats, Ints, log_sum_exp
from bayesmix.core.compiled import announce_compile
from bayesmix.core.limits import check_stored
from bayesmix.core.runtime import progress_bar
from bayesmix.data.labels import UNLABELLED
from bayesmix.sampling.smc.filter import (
    N_LISTED,
    Island,
    advance,
    new_island,
    rows_at_a_time,
    run_long_chains,
    weigh,
)
from bayesmix.sampling.smc.islands import Estimate, Workers, bridged_evidence, disagreement, filtered_evidence
from bayesmix.sampling.smc.ordering import balanced_order
from bayesmix.sampling.smc.particles import Particles, joined, take, typical_width, without_labels
from bayesmix.sampling.smc.partition_prior import check_named
from bayesmix.sampling.smc.propagation import NewRows
from bayesmix.sampling.smc.resampling import normalised, systematic
from bayesmix.sampling.smc.sequence import RowSequence, model_of
from bayesmix.spec.specification import Specification

# Each has a generator of its own, so that reading a stream does not change its future. Add new ones at the end.
_PURPOSES = ("scoring", "updating", "resampling", "drawing", "rounding", "mixing")
# Enough for their spread to measure the error, while each stays large. Saved streams have this many.
N_ISLANDS = 4
# The running log evidence is bridged once its error passes this, which is about what a bridge can reach.
_TOLERANCE = 0.06
# An effective share so small, or islands so far apart in log evidence, call for a restart. Without one, a small
# cluster that comes late leaves the evidence off by several times its reported error.
_COLLAPSED_SHARE, _MOST_DRIFT = 0.05, 0.5
# How many standard errors apart old and new rows may be, in a column's mean and in its mean square. The first is
# a two-sided level of 0.001, and squares have longer tails.
_MOST_SHIFT = np.array([3.3, 6.0])
# Restarts may take in this many rows for each row seen, plus an allowance, so their total cost stays linear.
_RESTART_RATE, _RESTART_ALLOWANCE, _LEAST_RESTART_COST = 10, 3000, 200
# Islands that differ by so many posterior deviations run long chains: twice at most, and less as the rows grow.
# Without them the benchmark's standard deviations on iris miss their target.
_MOST_DISAGREEMENT, _MOST_ROUNDS, _ROWS_FOR_ROUNDS = 0.3, 2, 3000
# A stream moves the allocations of so many of its first rows, so that its memory has a bound from the start.
_MOST_OPENING_ROWS = 1000
# A batch's surprise is read from so many particles, or it would cost as much as the update.
_SCORING_PARTICLES = 200
# A smaller update ends before a bar could be read.
_FEWEST_ROWS_FOR_A_BAR = 200


@dataclass(frozen=True, eq=False)
class Stream:
    """Islands that have taken the same rows. Every random number follows from `seed` and `n_updates`.

    Attributes
    ----------
    spec : the model in standard units, with no rows
    values, labels : as in `RowSequence`; empty unless `keeps_rows`
    named : the components that labels have named
    log_jacobian : what puts the log evidence in the user's units
    started_with, restart_cost : the rows that the islands last started with, and the total over all restarts
    error, tolerance : the evidence's error when it was last bridged, and how much more calls for another bridge
    """

    spec: Specification
    keeps_rows: bool
    seed: int
    islands: tuple[Island, ...]
    values: Floats
    labels: Ints
    named: Ints
    n_updates: int = 0
    log_jacobian: float = 0.0
    started_with: int = 0
    restart_cost: int = 0
    error: float = 0.0
    tolerance: float = _TOLERANCE

    @classmethod
    def at_prior(cls, spec: Specification, n_particles: int, keeps_rows: bool, seed: int) -> Self:
        spec, d = model_of(spec), spec.n_features
        none, values = np.arange(0), np.zeros((d, 0))
        check_stored(
            4.0 * n_particles * typical_width(spec) * d * d,
            f"{n_particles:,} particles in {d} dimensions",
            "Lower n_particles, or use fewer features.",
        )
        islands = _new_islands(
            RowSequence(spec, values, none), n_particles // N_ISLANDS, np.random.default_rng(seed)
        )
        return cls(spec, keeps_rows, seed, islands, values, none, none)

    @property
    def n_rows(self) -> int:
        return self.islands[0].n_rows

    @property
    def n_named(self) -> int:
        return self.islands[0].n_named

    @property
    def n_particles(self) -> int:
        return sum(island.size for island in self.islands)

    @property
    def sequence(self) -> RowSequence:
        return RowSequence(self.spec, self.values, self.labels, self.n_rows - len(self.labels))

    @property
    def evidence(self) -> Estimate:
        value, error = filtered_evidence(self.islands)
        return Estimate(float(value + self.log_jacobian), float(np.hypot(error, self.error)))

    @property
    def fewest_survivors(self) -> float:
        """The lowest effective sample size of any island during the last update."""
        return min(island.least_share * island.size for island in self.islands)

    def generator(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.n_updates, _PURPOSES.index(purpose) + 1])

    def pooled(self, *, with_labels: bool = False) -> Particles:
        """Island after island, each weighted by its evidence."""
        return joined([i.particles if with_labels else without_labels(i.particles) for i in self.islands])


def _new_islands(sequence: RowSequence, size: int, rng: np.random.Generator) -> tuple[Island, ...]:
    with announce_compile("sequential Monte Carlo"):
        return tuple(new_island(sequence, size, rng) for _ in range(N_ISLANDS))


def log_predictive(stream: Stream, X: Floats) -> Floats:
    """log p(x | the stream's rows) for each complete row of `X`, in the user's units."""
    spec, particles, rng = stream.spec, stream.pooled(), stream.generator("scoring")
    if len(X) > N_LISTED and len(particles.log_weights) > _SCORING_PARTICLES:
        chosen = systematic(normalised(particles.log_weights), _SCORING_PARTICLES, rng)
        particles = take(particles, chosen)._replace(log_weights=np.zeros(len(chosen)))
    log_weights = particles.log_weights - log_sum_exp(particles.log_weights, 0)
    sequence = RowSequence(spec, spec.units.apply(X).T, np.full(len(X), UNLABELLED), 1)
    workspace, step = sequence.workspace(), rows_at_a_time(spec, len(log_weights))
    prior_odds, result = sequence.prior_odds(np.array([stream.n_rows]), stream.n_named), np.empty(len(X))
    for first in range(0, len(X), step):
        rows = slice(first, first + step)
        low, high = sequence.bounds(rows)
        new_rows = NewRows(sequence.values[:, rows].copy(), low, high, prior_odds.repeat(len(low), axis=0))
        with announce_compile("sequential Monte Carlo"):
            densities = weigh(workspace, particles, new_rows, False, rng).log_densities
        result[rows] = log_sum_exp(log_weights[:, None] + densities, 0)
    return result - np.log(spec.units.scale).sum()


def _advanced(
    islands: tuple[Island, ...], sequence: RowSequence, rng: np.random.Generator, workers: Workers
) -> tuple[Island, ...]:
    """In rounds, so that a progress bar moves and Ctrl-C leaves no thread at work for long."""
    done, total = islands[0].n_rows, sequence.n_dropped + len(sequence.labels)
    show = workers.progress if workers.progress or total - done >= _FEWEST_ROWS_FOR_A_BAR else False
    step, quiet = 4 * rows_at_a_time(sequence.spec, islands[0].size), replace(workers, progress=False)
    with progress_bar("Updating", total - done, show) as report:
        while done < total:
            until = min(total, done + min(step, max(done, 4 * N_LISTED)))
            seeds = rng.integers(2**63, size=len(islands))
            tasks = [
                (island, sequence, until, np.random.default_rng(seed))
                for island, seed in zip(islands, seeds, strict=True)
            ]
            islands = tuple(quiet.map("", advance, tasks))
            report(until - done)
            done = until
    return islands


def _forgetting_collapses(islands: tuple[Island, ...]) -> tuple[Island, ...]:
    return tuple(replace(island, least_share=1.0) for island in islands)


def _restarted(stream: Stream, rng: np.random.Generator, workers: Workers) -> Stream:
    """From the prior, over all of `stream.values`."""
    sequence = RowSequence(stream.spec, stream.values, stream.labels)
    sequence = sequence.reordered(balanced_order(sequence.values, sequence.labels, 0, rng))
    islands = _advanced(_new_islands(sequence, stream.islands[0].size, rng), sequence, rng, workers)
    return replace(
        stream,
        islands=_forgetting_collapses(islands),
        values=sequence.values,
        labels=sequence.labels,
        started_with=len(sequence.labels),
        restart_cost=stream.restart_cost + max(len(sequence.labels), _LEAST_RESTART_COST),
        error=0.0,
        # Islands can agree and yet all be wrong after so many steps, so a bridge always checks them.
        tolerance=0.0 if len(sequence.labels) > N_LISTED else _TOLERANCE,
    )


def _has_shifted(values: Floats, n_old: int) -> bool:
    """Whether the rows after the first `n_old` are unlike those, by a test of each column's first two moments."""
    centred = values - values.mean(axis=1, keepdims=True)
    moments = np.stack([centred, centred**2])
    gaps = np.abs(moments[..., n_old:].mean(axis=-1) - moments[..., :n_old].mean(axis=-1))
    errors = moments.std(axis=-1) * np.sqrt(1 / n_old + 1 / (values.shape[1] - n_old))
    return bool((gaps > _MOST_SHIFT[:, None] * errors).any())


def _has_collapsed(stream: Stream) -> bool:
    """Whether some row left few particles standing, or islands that once agreed have parted ways."""
    parted = filtered_evidence(stream.islands).standard_error > max(_MOST_DRIFT, stream.tolerance)
    return parted or min(island.least_share for island in stream.islands) < _COLLAPSED_SHARE


def _bridged(stream: Stream, rng: np.random.Generator, workers: Workers) -> Stream:
    """With the evidence set by bridge sampling, if that is the more precise."""
    n_draws = min(int(np.clip(150_000 // stream.n_rows, 50, 400)), stream.islands[0].size)
    populations = [island.particles for island in stream.islands]
    found = bridged_evidence(stream.sequence, populations, stream.n_named, n_draws, rng, workers)
    if found is None or not found.standard_error < max(stream.evidence.standard_error, _TOLERANCE):
        # Do not try again until the error has grown by half.
        return replace(
            stream, tolerance=max(1.5 * filtered_evidence(stream.islands).standard_error, _TOLERANCE)
        )
    islands = []
    for island in stream.islands:
        log_weights = island.particles.log_weights - island.log_evidence + found.value
        islands.append(
            replace(island, particles=island.particles._replace(log_weights=log_weights), variance=0.0)
        )
    return replace(
        stream,
        islands=tuple(islands),
        error=found.standard_error,
        tolerance=max(found.standard_error, _TOLERANCE),
    )


def _corrected(stream: Stream, rng: np.random.Generator, workers: Workers) -> Stream:
    """If the evidence has drifted, bridge; and while the islands still disagree, run long chains and bridge again."""
    if filtered_evidence(stream.islands).standard_error <= stream.tolerance:
        return stream
    quiet = replace(workers, progress=False)
    stream = _bridged(stream, rng, quiet)
    for _ in range(min(_MOST_ROUNDS, _ROWS_FOR_ROUNDS // stream.n_rows)):
        if (
            stream.evidence.standard_error <= _TOLERANCE
            and disagreement(stream.islands) <= _MOST_DISAGREEMENT
        ):
            break
        seeds = rng.integers(2**63, size=N_ISLANDS)
        tasks = [
            (island, stream.sequence, np.random.default_rng(seed))
            for island, seed in zip(stream.islands, seeds, strict=True)
        ]
        stream = _bridged(replace(stream, islands=tuple(quiet.map("", run_long_chains, tasks))), rng, quiet)
    return stream


def _with_kept_rows(stream: Stream, batch: RowSequence, rng: np.random.Generator, workers: Workers) -> Stream:
    n_old, n_rows = stream.n_rows, stream.n_rows + len(batch.labels)
    check_stored(
        stream.n_particles * n_rows / 4,
        f"{stream.n_particles:,} particles over {n_rows:,} rows",
        "Lower n_particles, or use streaming=True.",
    )
    values, labels = (
        np.hstack([stream.values, batch.values]),
        np.concatenate([stream.labels, batch.labels]),
    )
    stream = replace(stream, values=values, labels=labels)
    may_restart = (
        n_rows > N_LISTED and stream.restart_cost + n_rows <= _RESTART_RATE * n_rows + _RESTART_ALLOWANCE
    )
    if n_old == 0 or (may_restart and (n_rows > 2 * n_old or _has_shifted(values, stream.started_with))):
        return _corrected(_restarted(stream, rng, workers), rng, workers)
    stream = replace(
        stream, islands=_advanced(stream.islands, RowSequence(stream.spec, values, labels), rng, workers)
    )
    if may_restart and _has_collapsed(stream):
        stream = _restarted(stream, rng, workers)
    return _corrected(stream, rng, workers)


def _without_rows(stream: Stream, batch: RowSequence, rng: np.random.Generator, workers: Workers) -> Stream:
    """The first batch is all that there is to move, so up to a point it gets the full treatment."""
    if stream.n_rows == 0:
        opening = np.arange(min(len(batch.labels), _MOST_OPENING_ROWS))
        stream = _with_kept_rows(stream, batch.reordered(opening), rng, workers)
        batch = batch.reordered(np.arange(len(opening), len(batch.labels)))
    islands = tuple(replace(island, particles=without_labels(island.particles)) for island in stream.islands)
    islands = _advanced(_forgetting_collapses(islands), replace(batch, n_dropped=stream.n_rows), rng, workers)
    return replace(
        stream, islands=islands, values=stream.values[:, :0].copy(), labels=stream.labels[:0].copy()
    )


def updated(stream: Stream, X: Floats, labels: Ints, workers: Workers) -> Stream:
    """The stream after complete rows in the user's units, with the component that each is known to be in."""
    spec, named = stream.spec, np.union1d(stream.named, labels[labels != UNLABELLED])
    check_named(spec, named)
    stream = replace(
        stream,
        named=named,
        n_updates=stream.n_updates + 1,
        log_jacobian=stream.log_jacobian + spec.units.log_jacobian(X),
    )
    batch, rng = RowSequence(spec, spec.units.apply(X).T, labels), stream.generator("updating")
    batch = batch.reordered(balanced_order(batch.values, labels, stream.n_named, rng))
    return (_with_kept_rows if stream.keeps_rows else _without_rows)(stream, batch, rng, workers)
