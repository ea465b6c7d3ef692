"""New rows, taken in by each particle with weights, means and covariances integrated out (Fearnhead 2004).

A row multiplies a particle's weight by its predictive density, and joins a slot in proportion to that slot's
share of it. An independent prior is conjugate once the means are given, so there a particle carries the means of
its clusters, and draws one when it opens a cluster.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.compiled import by_reference, inlined_step, lean_kernel, step
from bayesmix.core.covariance_types import DIAGONAL, FULL
from bayesmix.sampling.gibbs.arrays import ConjugatePosterior, Model, Slots, State, SufficientStats
from bayesmix.sampling.gibbs.conjugate import (
    absorb,
    dof_per_row,
    factorise,
    log_student_kernel,
    move_row,
    posterior_dof,
    posterior_mass,
    reset_to_prior,
)
from bayesmix.sampling.gibbs.statistics import add_rows
from bayesmix.sampling.linalg import (
    cholesky,
    draw_from_precision,
    draw_index,
    draw_wishart_root,
    forward_solve,
    gram,
    invert_triangle,
)
from bayesmix.sampling.smc.particles import Particles

JOIN, OPEN = 0, 1
_LOG_PI, _LOG_TWO_PI = math.log(math.pi), math.log(2 * math.pi)
# A shrinkage so large that the conjugate update treats a mean as known.
_KNOWN_MEAN = 1e15


@by_reference
class Workspace(NamedTuple):
    """Where one particle at a time is worked on."""

    slots: Slots  # under an independent prior, `mean` is scratch for the particle's own means
    posterior: ConjugatePosterior
    alike: bool  # whether the first empty slot stands for them all
    prior_scales: Floats  # (M, d, d)
    prior_shrinkages: Floats  # (M,)
    prior_means: Floats  # (M, d)
    mean_precisions: Floats  # (M, d, d) under an independent prior, and else empty
    heights: Floats  # (M,): the log height of each owner's Student density
    matrices: Floats  # (2, d, d) of scratch
    sums: Floats  # (M, d) of scratch


def new_workspace(model: Model, state: State, alike: bool) -> Workspace:
    """It takes over the arrays of a new `state`."""
    shrinkages = state.parameters.shrinkages
    return Workspace(
        slots=model.slots._replace(mean=model.slots.mean.copy()),
        posterior=state.posterior,
        alike=bool(alike),
        prior_scales=state.parameters.scales,
        prior_shrinkages=np.full_like(shrinkages, _KNOWN_MEAN) if model.families.independent else shrinkages,
        prior_means=model.slots.mean,
        mean_precisions=model.families.mean_precision,
        heights=state.scratch.odds,
        matrices=state.scratch.matrices,
        sums=state.scratch.sums,
    )


@by_reference
class NewRows(NamedTuple):
    """m new rows."""

    values: Floats  # (d, m)
    low: Ints  # (m,): a row may be in slots low to high − 1
    high: Ints
    prior_odds: Floats  # (m, clusters, 2): of joining a cluster and of opening one, for a unit of its mass


@by_reference
class Outcome(NamedTuple):
    log_densities: Floats  # (N, m)
    slots: np.ndarray  # (N, m) of bytes; or (N, 0), to score the rows without learning from them
    odds: Floats  # (N, M): of each slot, for the last row


@inlined_step
def _log_height(slots: Slots, posterior: ConjugatePosterior, owner: int) -> float:
    """Computed and not tabulated, since a table would grow with a stream."""
    d, row_dof = slots.mean.shape[1], dof_per_row(slots)
    factors, width = (d, 1) if slots.form == DIAGONAL else (1, d)
    after = posterior_dof(slots, posterior, owner) + row_dof
    gammas = math.lgamma(after / 2) - math.lgamma((after - width) / 2)
    return factors * gammas - (d * _LOG_PI + row_dof * posterior.log_dets[owner]) / 2


@step
def _propose_mean(work: Workspace, point: Floats, slot: int, mean: Floats, rng: np.random.Generator) -> float:
    """Draw an empty slot's mean given one row, and return the log of an unbiased estimate of the row's density.

    Both are exact given a covariance, which is drawn for the purpose and then forgotten.
    """
    slots, posterior, prior = work.slots, work.posterior, work.mean_precisions[slot]
    owner, d, matrix, root = slots.owner[slot], len(mean), work.matrices[0], work.matrices[1]
    cholesky(posterior.inverses[owner], True, root)
    invert_triangle(root, True, root)
    gram(root, True, matrix, 0.0)
    draw_wishart_root(slots.form, posterior_dof(slots, posterior, owner), matrix, root, rng)
    gram(root, True, matrix, 0.0)
    twice = cholesky(matrix, True, root) + cholesky(prior, True, root) - d * _LOG_TWO_PI
    for i in range(d):
        mean[i] = 0.0
        for j in range(d):
            mean[i] += prior[i, j] * (work.prior_means[slot, j] - point[j])
            matrix[i, j] += prior[i, j]
        twice -= mean[i] * (work.prior_means[slot, i] - point[i])
    twice -= cholesky(matrix, True, root)
    forward_solve(root, mean)
    for i in range(d):
        twice += mean[i] ** 2
    draw_from_precision(root, mean, rng)
    for i in range(d):
        mean[i] += point[i]
        posterior.centres[slot, i] = mean[i]
    return twice / 2


@step
def stats_of(particles: Particles, particle: int) -> SufficientStats:
    return SufficientStats(
        particles.counts[particle], particles.centres[particle], particles.scatters[particle]
    )


@step
def _condition(work: Workspace, particles: Particles, particle: int, first: int, last: int) -> None:
    """Find a particle's posterior for the owners among slots `first` to `last` − 1."""
    slots, posterior, stats = work.slots, work.posterior, stats_of(particles, particle)
    for owner in range(first, last):
        if slots.owner[owner] == owner:
            scale = particles.scales[particle, 0] if particles.scales.shape[1] else work.prior_scales[owner]
            reset_to_prior(slots, posterior, scale, work.prior_shrinkages, owner)
            for slot in range(owner, len(stats.counts)):
                if slots.owner[slot] == owner:
                    absorb(slots, posterior, stats, slot, slot)
            factorise(slots, posterior, owner, work.matrices[0])
            work.heights[owner] = _log_height(slots, posterior, owner)


@step
def _load(work: Workspace, particles: Particles, particle: int) -> tuple[int, int]:
    """Load a particle into the workspace, and return its number of clusters and how many slots are ready."""
    n_slots, clusters, last = len(work.heights), 0, -1
    for slot in range(n_slots if particles.shrinkages.shape[1] else 0):
        work.prior_shrinkages[slot] = particles.shrinkages[particle, 0]
    for slot in range(particles.means.shape[1]):
        for i in range(particles.means.shape[2]):
            work.slots.mean[slot, i] = particles.means[particle, slot, i]
    for slot in range(particles.counts.shape[1]):
        if particles.counts[particle, slot]:
            clusters, last = clusters + 1, slot
    ready = min(last + 2, n_slots) if work.alike else n_slots
    _condition(work, particles, particle, 0, ready)
    return clusters, ready


@inlined_step
def _weigh(
    work: Workspace,
    rows: NewRows,
    row: int,
    clusters: int,
    means: Floats,
    odds: Floats,
    rng: np.random.Generator,
) -> float:
    """Write the odds of each slot for a row, and return the row's log predictive density."""
    slots, posterior, opened, peak = work.slots, work.posterior, False, -math.inf
    for slot in range(len(odds)):
        odds[slot], empty = -math.inf, posterior.counts[slot] == 0
        if not rows.low[row] <= slot < rows.high[row] or (empty and opened and work.alike):
            continue
        opened = opened or empty
        if empty and len(means):
            odds[slot] = _propose_mean(work, rows.values[:, row], slot, means[slot], rng)
        else:
            odds[slot] = work.heights[slots.owner[slot]] + log_student_kernel(
                slots, posterior, rows.values, row, slot
            )
        peak = max(peak, odds[slot])
    total = 0.0
    for slot in range(len(odds)):
        count = posterior.counts[slot]
        prior = posterior_mass(slots, count, slot) * rows.prior_odds[row, clusters, JOIN if count else OPEN]
        odds[slot] = prior * math.exp(odds[slot] - peak)
        total += odds[slot]
    return peak + math.log(total)


@lean_kernel
def propagate(
    work: Workspace, particles: Particles, rows: NewRows, outcome: Outcome, rng: np.random.Generator
) -> None:
    """Take each particle through the rows. Only the means of its empty slots are written to."""
    slots, posterior = work.slots, work.posterior
    for particle in range(len(particles.log_weights)):
        clusters, ready = _load(work, particles, particle)
        for row in range(len(rows.low)):
            odds = outcome.odds[particle, :ready]
            outcome.log_densities[particle, row] = _weigh(
                work, rows, row, clusters, particles.means[particle], odds, rng
            )
            if not outcome.slots.shape[1]:
                continue
            slot = draw_index(odds, rng)
            outcome.slots[particle, row] = slot
            clusters += posterior.counts[slot] == 0
            move_row(slots, posterior, rows.values, row, slot, 1)
            work.heights[slots.owner[slot]] = _log_height(slots, posterior, slots.owner[slot])
            if slot == ready - 1 and ready < len(work.heights):
                _condition(work, particles, particle, ready, ready + 1)
                ready += 1


@lean_kernel
def add_to_stats(work: Workspace, values: Floats, slots: np.ndarray, particles: Particles) -> None:
    """Add rows to the statistics of the slots that each particle chose for them."""
    full, offset = work.slots.form == FULL, work.posterior.vectors[0]
    for particle in range(len(slots)):
        add_rows(values, slots[particle], full, stats_of(particles, particle), work.sums, offset)
