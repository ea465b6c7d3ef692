"""One population's pass over rows: reweight, and when the weights grow uneven, resample and move.

This is the resample–move scheme of Gilks & Berzuini 2001 and Chopin 2002. Over the first few rows, partitions
are listed and not sampled, so that on very small data the answer is close to exact.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from bayesmix.core.arrays import Floats, Ints, log_sum_exp
from bayesmix.core.cells import Cells
from bayesmix.sampling.gibbs.setup import build_model, build_rows, new_state
from bayesmix.sampling.linalg import ROWS_AT_A_TIME
from bayesmix.sampling.smc.moves import (
    PARAMETERS_ONLY,
    SECONDS_PER_CALL,
    model_for,
    run_chains,
    schedule_for,
    sweep_seconds,
)
from bayesmix.sampling.smc.particles import (
    Particles,
    blank,
    effective_size,
    is_complete,
    is_discrete,
    moved_to_slot,
    systematic,
    take,
    trimmed,
    with_width,
    without_copies,
)
from bayesmix.sampling.smc.partition_prior import is_symmetric, prior_odds
from bayesmix.sampling.smc.propagation import (
    NewRows,
    Outcome,
    Workspace,
    add_to_stats,
    new_workspace,
    propagate,
)
from bayesmix.spec.plan import plan
from bayesmix.spec.specification import Specification

# Past so many rows, the partitions that particles can list hold too little of the posterior.
N_LISTED = 16
# Resample when the effective sample size falls below this share: a little over the usual half, as moves are short.
_LEAST_SHARE = 0.6
# Past this standard error of a log evidence, the error itself is underestimated.
TOO_NOISY = 0.5
# Particles move at least when the rows grow by this factor, which keeps the total cost of moves linear.
_MOST_GROWTH = 1.25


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
    """

    particles: Particles
    size: int
    n_rows: int = 0
    n_named: int = 0
    moved_at: int = 0
    variance: float = 0.0
    least_share: float = 1.0

    @property
    def log_evidence(self) -> float:
        return float(log_sum_exp(self.particles.log_weights, 0))


def filtered_evidence(islands: Sequence[Island]) -> tuple[float, float]:
    """The average of the islands' own estimates, which is unbiased before its log is taken, and its error."""
    values, count = np.array([island.log_evidence for island in islands]), len(islands)
    known = np.mean([island.variance for island in islands]) / count
    # Once one island outweighs the rest, their average is no better than that one alone.
    spread = values.var(ddof=1) * (softmax(values) ** 2).sum()
    return float(log_sum_exp(values, 0) - np.log(count)), float(np.sqrt(max(spread, known)))


def disagreement(islands: Sequence[Island]) -> float:
    """How far islands differ on the size of the largest cluster, the second and so on, in posterior deviations."""
    width = min(island.particles.counts.shape[1] for island in islands)
    moments = []
    for island in islands:
        sizes = -np.sort(-island.particles.counts)[:, :width]
        moments.append(softmax(island.particles.log_weights) @ np.stack([sizes, sizes**2]))
    means, squares = np.stack(moments, axis=1)
    # A difference of less than a row is none.
    variances = np.maximum(squares.mean(axis=0) - means.mean(axis=0) ** 2, 1.0)
    return float(np.sqrt(means.var(axis=0, ddof=1) / variances).max())


def new_island(spec: Specification, size: int, rng: np.random.Generator) -> Island:
    """The prior."""
    spec = spec.take(np.arange(0))
    model = model_for(spec, 0)
    seed = blank(model, 1, 1, 0)
    if is_discrete(spec):
        return Island(seed, size)
    particles = blank(model, size, 1, 0)._replace(log_weights=np.full(size, -np.log(size)))
    run_chains(spec, model, seed, np.zeros(size, dtype=np.intp), PARAMETERS_ONLY, particles, rng)
    return Island(particles, size)


def _rejuvenated(
    island: Island, spec: Specification, rng: np.random.Generator, longest: int = 4, n_sweeps: int = 1
) -> Island:
    """Resample, and then move the partitions if their rows are at hand, or else only the parameters.

    A chain gives up to `longest` particles, `n_sweeps` apart. Usual moves are short, since they are frequent.
    """
    source, size = island.particles, island.size
    n_kept, weights = source.labels.shape[1], softmax(source.log_weights)
    was_listed, spec = len(weights) < size or _is_listed(island, spec), spec.take(np.arange(n_kept))
    if n_kept:
        length = next(length for length in range(longest, 0, -1) if size % length == 0)
        starts = np.full(size, -1)
        starts[::length] = systematic(weights, size // length, rng)
        schedule, width = schedule_for(spec, n_sweeps), spec.most_components
    else:
        starts, schedule, width = systematic(weights, size, rng), PARAMETERS_ONLY, source.counts.shape[1]
    if n_kept or not is_discrete(spec):
        model = model_for(spec, island.n_named)
        particles = blank(model, size, width, n_kept)
        run_chains(spec, model, source, starts, schedule, particles, rng)
    else:
        particles = take(source, starts)
    share = 1.0 if was_listed else float(effective_size(source.log_weights)) / len(weights)
    return replace(
        island,
        particles=trimmed(particles)._replace(log_weights=np.full(size, island.log_evidence - np.log(size))),
        moved_at=island.n_rows,
        variance=island.variance + (1 / share - 1) / size,
        least_share=min(island.least_share, share),
    )


def _is_listed(island: Island, spec: Specification) -> bool:
    """A completed row has more than its place to list, so that takes rows of points."""
    is_early = is_discrete(spec) and island.moved_at == 0 and island.n_rows <= N_LISTED
    return is_early and is_complete(spec)


def _needs_moving(island: Island, spec: Specification, keeps_rows: bool) -> bool:
    if _is_listed(island, spec):
        return island.n_rows == N_LISTED
    if effective_size(island.particles.log_weights) < _LEAST_SHARE * island.size:
        return True
    return keeps_rows and island.n_rows >= _MOST_GROWTH * island.moved_at + 1


def workspace_for(spec: Specification) -> Workspace:
    model, none = build_model(spec, 0), np.arange(0)
    state = new_state(spec, model, build_rows(spec.X[:0], none, none, 0)[0], none)
    return new_workspace(model, state, is_symmetric(spec))


def new_rows(spec: Specification, rows: slice, odds: Floats) -> NewRows:
    """Some of the specification's rows, with their `prior_odds`."""
    cells = Cells.of(spec.observed[rows])
    ends = np.ascontiguousarray(np.stack([cells.low, cells.high], axis=1))
    return NewRows(
        spec.X[rows].T.copy(),
        ends,
        np.asarray(~cells.exact.all(axis=1)),
        *spec.bounds(spec.labels[rows]),
        odds,
    )


def weigh(
    workspace: Workspace, particles: Particles, rows: NewRows, learn: bool, rng: np.random.Generator
) -> Outcome:
    size, n_rows = len(particles.log_weights), len(rows.low)
    outcome = Outcome(
        np.empty((size, n_rows)),
        np.zeros((size, n_rows * learn), dtype=np.uint8),
        np.zeros((size, len(workspace.heights))),
        np.empty((size * (learn and rows.inexact.any()), *rows.values.shape)),
    )
    propagate(workspace, particles, rows, outcome, rng)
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
    """Rows after one that calls for resampling are scored in vain, so few are scored together."""
    seconds = 4 * n_particles * (sweep_seconds(spec, 1) - sweep_seconds(spec, 0))
    return int(np.clip(SECONDS_PER_CALL / seconds, 1, ROWS_AT_A_TIME))


def _extended(
    island: Island, spec: Specification, workspace: Workspace, offered: slice, rng: np.random.Generator
) -> Island:
    """Take in the first of the `offered` rows, and perhaps more."""
    first, listed = offered.start, _is_listed(island, spec)
    naming = workspace.alike and spec.labels[first] >= island.n_named
    count = 1 if naming or listed else min(offered.stop - first, 1 + island.n_rows // 10)
    odds = prior_odds(spec, island.n_rows + np.arange(count), island.n_named, naming)
    rows = new_rows(spec, slice(first, first + count), odds)
    if naming:
        # The class may turn out to be any component that has no name yet.
        rows.high[:] = spec.most_components
    island = replace(island, particles=island.particles._replace(means=island.particles.means.copy()))
    outcome = weigh(workspace, island.particles, rows, True, rng)
    if not np.isfinite(outcome.log_densities).all():
        raise ValueError(
            "A row is so far from the prior and the other rows that its density cannot be computed. Check the "
            "data for a recording error, and the prior for its units."
        )
    particles, slots = _branched(island, outcome, rng) if listed else _reweighted(island.particles, outcome)

    particles = with_width(particles, max(particles.counts.shape[1], int(slots.max()) + 1))
    add_to_stats(workspace, outcome.values if len(outcome.values) else rows.values[None], slots, particles)
    if first == island.n_rows:
        particles = particles._replace(labels=np.hstack([particles.labels, slots]))
    if naming:
        particles = moved_to_slot(particles, slots[:, 0].astype(np.intp), island.n_named)
    n_rows, n_named = island.n_rows + slots.shape[1], island.n_named + int(naming)
    return replace(island, particles=particles, n_rows=n_rows, n_named=n_named)


def run_long_chains(island: Island, spec: Specification, rng: np.random.Generator) -> Island:
    """The island after long chains, which let it catch up with a posterior that has lately changed its shape."""
    n_sweeps = plan(spec).affordable(island.size * sweep_seconds(spec, island.n_rows), 2, 24, share=1 / 4)
    return _rejuvenated(island, spec, rng, 50, n_sweeps)


def advance(island: Island, spec: Specification, first: int, last: int, rng: np.random.Generator) -> Island:
    """A new island that has taken in the specification's rows from `first` up to `last`.

    Those before `first` are the island's own, unless it has had others too. Its partitions can then no longer move.
    """
    workspace, n_dropped, most = workspace_for(spec), island.n_rows - first, rows_at_a_time(spec, island.size)
    if len(island.particles.log_weights) < island.size and not _is_listed(island, spec):
        island = _rejuvenated(island, spec, rng)
    while (first := island.n_rows - n_dropped) < last:
        island = _extended(island, spec, workspace, slice(first, min(last, first + most)), rng)
        if _needs_moving(island, spec, not n_dropped):
            island = _rejuvenated(island, spec, rng)
    return island


def _along_a_tree(values: Floats) -> Ints:
    """An order in which near rows are close: halve the rows along their widest column, again and again."""
    n_rows = values.shape[1]
    order = np.arange(n_rows)
    for depth in range(min(int(np.log2(n_rows)), 12)):
        cells = np.arange(n_rows) * 2**depth // n_rows
        starts, placed = np.flatnonzero(np.diff(cells, prepend=-1)), values[:, order]
        centres = np.add.reduceat(placed, starts, axis=1) / np.bincount(cells)
        widest = np.add.reduceat((placed - centres[:, cells]) ** 2, starts, axis=1).argmax(axis=0)
        order = order[np.lexsort((placed[widest[cells], np.arange(n_rows)], cells))]
    return order


def in_balanced_order(spec: Specification, n_named: int, rng: np.random.Generator) -> Specification:
    """With the rows in a random order in which every beginning is a fair sample of the whole.

    The posterior then has its final shape early, and only sharpens. One row of each class from `n_named` on goes
    first, in the order of the classes.
    """
    n_rows, labels, values = len(spec.X), spec.labels, np.nan_to_num(spec.X.T)
    golden = (np.sqrt(5) - 1) / 2
    order = _along_a_tree(values)[np.argsort((rng.random() + golden * np.arange(n_rows)) % 1)]
    found, places = np.unique(labels[order], return_index=True)
    leading = places[found >= n_named]
    return spec.take(np.concatenate([order[leading], np.delete(order, leading)]))
