"""The recursive posterior between updates, as plain data. An update returns a new stream and changes nothing.

Where the rows are kept, rejuvenation frees the answer from their order. When the running evidence has gathered
error, bridge sampling corrects it, and islands that still disagree run long chains.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayesmix.core.arrays import Floats, Ints, log_sum_exp, slices
from bayesmix.core.cells import Cells
from bayesmix.core.cells import joined as joined_rows
from bayesmix.core.compiled import announce_compile
from bayesmix.core.limits import check_stored
from bayesmix.core.run import Run
from bayesmix.core.runtime import progress_bar
from bayesmix.data.labels import UNLABELLED
from bayesmix.sampling.smc.bridge import bridged_evidence
from bayesmix.sampling.smc.filter import (
    N_LISTED,
    Island,
    advance,
    disagreement,
    filtered_evidence,
    in_balanced_order,
    new_island,
    new_rows,
    rows_at_a_time,
    run_long_chains,
    weigh,
    workspace_for,
)
from bayesmix.sampling.smc.moves import for_each, sweep_seconds
from bayesmix.sampling.smc.particles import (
    Particles,
    is_complete,
    joined,
    resampled,
    typical_width,
    without_labels,
)
from bayesmix.sampling.smc.partition_prior import check_named, prior_odds
from bayesmix.spec.plan import plan
from bayesmix.spec.specification import Specification

# Each has a generator of its own, so that reading a stream does not change its future. Add new ones at the end.
_PURPOSES = ("scoring", "updating", "resampling", "drawing")
# Enough for their spread to measure the error, while each stays large. Saved streams have this many.
N_ISLANDS = 4
# The running log evidence is bridged once its error passes this, which is about what a bridge can reach.
_TOLERANCE = 0.06
# Islands that differ by so many posterior deviations run long chains.
_MOST_DISAGREEMENT = 0.3
# A stream moves the allocations of so many of its first rows, so that its memory has a bound from the start.
_MOST_OPENING_ROWS = 1000
# A batch's surprise is read from so many particles, or it would cost as much as the update.
_SCORING_PARTICLES = 200


@dataclass(frozen=True, eq=False)
class Stream:
    """Islands that have taken the same rows. Every random number follows from `seed` and `n_updates`.

    Attributes
    ----------
    spec : the model in standard units, with no rows
    values, labels, cells : the `X` transposed, `labels` and `cells` of `with_rows`; no rows unless `keeps_rows`
    named : the components that labels have named
    log_jacobian : what puts the log evidence in the user's units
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
    error: float = 0.0
    tolerance: float = _TOLERANCE
    cells: Cells | None = None

    @classmethod
    def at_prior(cls, spec: Specification, n_particles: int, keeps_rows: bool, seed: int) -> Self:
        spec, d = spec.standardised().with_rows(spec.X[:0]), spec.n_features
        none, values = np.arange(0), np.zeros((d, 0))
        check_stored(
            4.0 * n_particles * typical_width(spec) * d * d,
            f"{n_particles:,} particles in {d} dimensions",
            "Lower n_particles, or use fewer features.",
        )
        tasks = [(spec, n_particles // N_ISLANDS)] * N_ISLANDS
        islands = tuple(for_each(new_island, tasks, np.random.default_rng(seed), Run()))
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
    def with_rows(self) -> Specification:
        """The model and the kept rows, in the order that the islands took them."""
        return replace(self.spec.with_rows(self.values.T, self.labels), cells=self.cells)

    def standardised(self, X: Floats, cells: Cells | None, labels: Ints) -> Specification:
        """The model with new rows, which are given as in a `Specification` in the user's units."""
        units = self.spec.units
        cells = None if cells is None else cells.rescaled(units)
        return replace(self.spec.with_rows(units.apply(X), labels), cells=cells)

    @property
    def evidence(self) -> tuple[float, float]:
        """The log evidence and its standard error."""
        value, error = filtered_evidence(self.islands)
        return float(value + self.log_jacobian), float(np.hypot(error, self.error))

    def generator(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.n_updates, _PURPOSES.index(purpose) + 1])

    def pooled(self, *, with_labels: bool = False) -> Particles:
        """Island after island, each weighted by its evidence."""
        return joined([i.particles if with_labels else without_labels(i.particles) for i in self.islands])


def _log_scales(spec: Specification) -> Floats:
    """What standard units add to each row's log density. Only a point has a density that depends on its units."""
    return np.dot(Cells.of(spec.observed).exact, np.log(spec.units.scale))


def log_predictive(stream: Stream, batch: Specification) -> Floats:
    """log p(x | the stream's rows) for each of the `standardised` rows, in the user's units."""
    particles, rng, n_rows = stream.pooled(), stream.generator("scoring"), len(batch.X)
    if not is_complete(batch) or (n_rows > N_LISTED and len(particles.log_weights) > _SCORING_PARTICLES):
        particles = resampled(particles, _SCORING_PARTICLES if n_rows > N_LISTED else stream.n_particles, rng)
    log_weights = particles.log_weights - log_sum_exp(particles.log_weights, 0)
    unlabelled = replace(batch.with_rows(batch.X), cells=batch.cells)
    workspace, step = workspace_for(batch), rows_at_a_time(batch, len(log_weights))
    odds, result = prior_odds(batch, np.array([stream.n_rows]), stream.n_named), np.empty(n_rows)
    for part in slices(n_rows, step):
        rows = new_rows(unlabelled, part, odds.repeat(len(result[part]), axis=0))
        with announce_compile("sequential Monte Carlo"):
            densities = weigh(workspace, particles, rows, False, rng).log_densities
        result[part] = log_sum_exp(log_weights[:, None] + densities, 0)
    return result - _log_scales(batch)


def _advanced(
    islands: tuple[Island, ...], spec: Specification, first: int, rng: np.random.Generator, run: Run
) -> tuple[Island, ...]:
    """Over the rows from `first` on: in rounds, so that a progress bar moves and Ctrl-C is soon heard."""
    total, stride = len(spec.X), rows_at_a_time(spec, islands[0].size)
    show = run.progress if total - first > stride else bool(run.progress)
    with progress_bar("Updating", total - first, show) as report:
        while first < total:
            last = min(total, first + min(4 * stride, max(islands[0].n_rows, 4 * N_LISTED)))
            islands = tuple(for_each(advance, [(each, spec, first, last) for each in islands], rng, run))
            report(last - first)
            first = last
    return islands


def _bridged(stream: Stream, rng: np.random.Generator, run: Run) -> Stream:
    """With the evidence set by bridge sampling, if that is the more precise."""
    spec, populations = stream.with_rows, [island.particles for island in stream.islands]
    work = plan(spec)
    # A draw takes a pass over the rows at each end of each island's bridge.
    n_draws = work.affordable(2 * N_ISLANDS * work.count * work.step_seconds(), 50, 400, share=1 / 20)
    n_draws, quiet = min(n_draws, stream.islands[0].size), replace(run, progress=False)
    value, error = bridged_evidence(spec, populations, stream.n_named, n_draws, rng, quiet)
    if not error < max(stream.evidence[1], _TOLERANCE):
        # Do not try again until the error has grown by half.
        return replace(stream, tolerance=max(1.5 * filtered_evidence(stream.islands)[1], _TOLERANCE))
    islands = []
    for island in stream.islands:
        log_weights = island.particles.log_weights - island.log_evidence + value
        islands.append(
            replace(island, particles=island.particles._replace(log_weights=log_weights), variance=0.0)
        )
    return replace(stream, islands=tuple(islands), error=error, tolerance=max(error, _TOLERANCE))


def _corrected(stream: Stream, rng: np.random.Generator, run: Run) -> Stream:
    """If the evidence has drifted, bridge; and while the islands still disagree, run long chains and bridge again."""
    if filtered_evidence(stream.islands)[1] <= stream.tolerance:
        return stream
    stream, spec = _bridged(stream, rng, run), stream.with_rows
    for _ in range(plan(spec).affordable(stream.n_particles * sweep_seconds(spec, stream.n_rows), 0, 2)):
        if stream.evidence[1] <= _TOLERANCE and disagreement(stream.islands) <= _MOST_DISAGREEMENT:
            break
        islands = for_each(run_long_chains, [(each, spec) for each in stream.islands], rng, run)
        stream = _bridged(replace(stream, islands=tuple(islands)), rng, run)
    return stream


def _with_kept_rows(stream: Stream, batch: Specification, rng: np.random.Generator, run: Run) -> Stream:
    n_old, n_rows = stream.n_rows, stream.n_rows + len(batch.labels)
    check_stored(
        stream.n_particles * n_rows / 4,
        f"{stream.n_particles:,} particles over {n_rows:,} rows",
        "Lower n_particles, or use streaming=True.",
    )
    values, labels = np.hstack([stream.values, batch.X.T]), np.append(stream.labels, batch.labels)
    cells = joined_rows([stream.with_rows.observed, batch.observed])
    stream = replace(stream, values=values, labels=labels, cells=cells if isinstance(cells, Cells) else None)
    if n_old == 0 and n_rows > N_LISTED:
        # Islands can agree and yet all be wrong after their first many steps, so a bridge always checks them.
        stream = replace(stream, tolerance=0.0)
    return _corrected(
        replace(stream, islands=_advanced(stream.islands, stream.with_rows, n_old, rng, run)), rng, run
    )


def _without_rows(stream: Stream, batch: Specification, rng: np.random.Generator, run: Run) -> Stream:
    """The first rows of the first batch are rejuvenated, and then discarded like all the others."""
    if stream.n_rows == 0:
        opening, rest = np.split(np.arange(len(batch.X)), [_MOST_OPENING_ROWS])
        stream, batch = _with_kept_rows(stream, batch.take(opening), rng, run), batch.take(rest)
    islands = tuple(
        replace(each, particles=without_labels(each.particles), least_share=1.0) for each in stream.islands
    )
    emptied = replace(stream, values=stream.values[:, :0].copy(), labels=np.arange(0), cells=None)
    return replace(emptied, islands=_advanced(islands, batch, 0, rng, run))


def updated(stream: Stream, batch: Specification, run: Run) -> Stream:
    """The stream after some `standardised` rows."""
    named = np.union1d(stream.named, batch.labels[batch.labels != UNLABELLED])
    check_named(stream.spec, named)
    stream = replace(
        stream,
        named=named,
        n_updates=stream.n_updates + 1,
        log_jacobian=stream.log_jacobian - float(_log_scales(batch).sum()),
    )
    rng = stream.generator("updating")
    batch = in_balanced_order(batch, stream.n_named, rng)
    return (_with_kept_rows if stream.keeps_rows else _without_rows)(stream, batch, rng, run)
