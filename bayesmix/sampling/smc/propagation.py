"""New rows, taken in by each particle with weights, means and covariances integrated out (Fearnhead 2004).

A row multiplies a particle's weight by its predictive density, and joins a slot in proportion to that slot's
share of it. An independent prior is conjugate once the means are given, so there a particle carries the means of
its clusters, and draws one when it opens a cluster.

A row with empty cells or intervals is completed by a draw from the predictive distribution, and the draw's weight
stands for its density (the sequential imputation of Kong, Liu & Wong 1994). With empty cells alone that is exact.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesmix.core.arrays import Bools, Floats, Ints
from bayesmix.core.compiled import by_reference, inlined_step, lean_kernel, step
from bayesmix.core.covariance_types import DIAGONAL, FULL
from bayesmix.sampling.gibbs.arrays import ConjugatePosterior, Model, Slots, State
from bayesmix.sampling.gibbs.conjugate import (
    absorb,
    add_rows,
    add_scatter,
    dof_per_row,
    factorise,
    log_student_kernel,
    move_row,
    posterior_dof,
    posterior_mass,
    reset_to_prior,
)
from bayesmix.sampling.linalg import (
    cholesky,
    copy_lower,
    draw_from_precision,
    draw_gamma,
    draw_index,
    draw_wishart_root,
    forward_solve,
    gram,
    invert_triangle,
    square,
)
from bayesmix.sampling.smc.boxes import (
    RowBox,
    new_box,
    propose,
    set_cells,
    set_gaussian,
    tilt,
    white_ends,
    write_row,
)
from bayesmix.sampling.smc.particles import Particles
from bayesmix.spec.gaussian import SufficientStats
from bayesmix.spec.parameters import STIFFNESS

_LOG_PI = math.log(math.pi)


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
    mean_covariances: Floats  # their inverses
    heights: Floats  # (M,): the log height of each owner's Student density
    matrices: Floats  # (3, d, d): two of scratch, and one of zeros
    rows: Floats  # (M, d): the row as each slot has completed it
    box: RowBox


def new_workspace(model: Model, state: State, alike: bool) -> Workspace:
    """It takes over the arrays of a new `state`."""
    shrinkages, d = state.parameters.shrinkages, model.slots.mean.shape[1]
    return Workspace(
        slots=model.slots._replace(mean=model.slots.mean.copy()),
        posterior=state.posterior,
        alike=bool(alike),
        prior_scales=state.parameters.scales,
        # So large a shrinkage makes the conjugate update treat a mean as known.
        prior_shrinkages=np.full_like(shrinkages, STIFFNESS) if model.families.independent else shrinkages,
        prior_means=model.slots.mean,
        mean_precisions=model.families.mean_precision,
        mean_covariances=np.linalg.inv(model.families.mean_precision),
        heights=state.scratch.odds,
        matrices=np.zeros((3, d, d)),
        rows=np.zeros_like(model.slots.mean),
        box=new_box(d),
    )


@by_reference
class NewRows(NamedTuple):
    """m new rows."""

    values: Floats  # (d, m)
    ends: Floats  # (m, 2, d): of each cell, as in `Cells`
    inexact: Bools  # (m,): whether some cell is not a point
    low: Ints  # (m,): a row may be in slots low to high − 1
    high: Ints
    prior_odds: Floats  # (m, clusters, 2): of joining a cluster and of opening one, for a unit of its mass


@by_reference
class Outcome(NamedTuple):
    log_densities: Floats  # (N, m)
    slots: np.ndarray  # (N, m) of bytes; or (N, 0), to score the rows without learning from them
    odds: Floats  # (N, M): of each slot, for the last row
    values: Floats  # (N, d, m): the completed rows; or (0, d, m), if none is inexact or they are only scored


@inlined_step
def _log_height(slots: Slots, posterior: ConjugatePosterior, owner: int) -> float:
    """Computed and not tabulated, since a table would grow with a stream."""
    d, row_dof = slots.mean.shape[1], dof_per_row(slots)
    factors, width = (d, 1) if slots.form == DIAGONAL else (1, d)
    after = posterior_dof(slots, posterior, owner) + row_dof
    gammas = math.lgamma(after / 2) - math.lgamma((after - width) / 2)
    return factors * gammas - (d * _LOG_PI + row_dof * posterior.log_dets[owner]) / 2


@step
def _divide_root(box: RowBox, first: int, last: int, ratio: float) -> None:
    """Multiply the precision of some cells by `ratio`."""
    for i in range(first, last):
        box.tilts[i] *= math.sqrt(ratio)
        for j in range(i + 1):
            box.root[i, j] /= math.sqrt(ratio)


@step
def _draw_student_scale(box: RowBox, first: int, last: int, dof: float, rng: np.random.Generator) -> float:
    """Make a Student's t of some cells a Gaussian, by drawing its χ² factor, and return the draw's log weight.

    The proposal is the factor's posterior if each cell were at its likeliest value, and counted for less the wider
    its interval is.
    """
    n_seen, distance = 0.0, 0.0
    for i in range(first, last):
        low, high = white_ends(box, i)
        box.white[i] = min(max(box.tilts[i], low), high)
        n_seen, distance = n_seen + 1 / (1 + (high - low) ** 2 / 12), distance + box.white[i] ** 2 / dof
    half = draw_gamma((dof + n_seen) / 2, rng) / (1 + distance)
    _divide_root(box, first, last, 2 * half / dof)
    gammas = math.lgamma((dof + n_seen) / 2) - math.lgamma(dof / 2)
    return gammas + half * distance - ((dof + n_seen) * math.log1p(distance) + n_seen * math.log(half)) / 2


@step
def _complete_row(work: Workspace, slot: int, rng: np.random.Generator) -> float:
    """Complete the box's row from a slot's Student distribution, and return the log of its weight."""
    slots, posterior, box = work.slots, work.posterior, work.box
    owner, d, full = slots.owner[slot], len(box.white), slots.form == FULL
    dof, total = posterior_dof(slots, posterior, owner) - (d - 1 if full else 0), 0.0
    shrinkage, width = (
        posterior.prior_shrinkages[slot] + posterior.counts[slot],
        1 if slots.form == DIAGONAL else d,
    )
    set_gaussian(box, posterior.centres[slot], posterior.scales[owner], full)
    _divide_root(box, 0, d, dof * shrinkage / (shrinkage + 1))
    tilt(box, full)
    for first in range(0, d, width):
        total += _draw_student_scale(box, first, first + width, dof, rng)
    total += propose(box, rng)
    write_row(box, work.rows[slot])
    return total


@step
def _open_cluster(work: Workspace, slot: int, mean: Floats, rng: np.random.Generator) -> float:
    """Under an independent prior: complete the box's row, draw an empty slot's mean, and return their log weight.

    Both are Gaussian given a covariance, which is drawn for the purpose and then forgotten.
    """
    slots, posterior, prior, point = work.slots, work.posterior, work.mean_precisions[slot], work.rows[slot]
    owner, d, precision, root = slots.owner[slot], len(mean), work.matrices[0], work.matrices[1]
    copy_lower(work.matrices[2], True, root)
    draw_wishart_root(slots.form, posterior_dof(slots, posterior, owner), posterior.scales[owner], root, rng)
    gram(root, True, precision, 0.0)
    invert_triangle(root, True, root)
    square(root, True, work.box.system)
    add_scatter(FULL, work.mean_covariances[slot], point, 0.0, work.box.system)
    set_gaussian(work.box, work.prior_means[slot], work.box.system, True)
    tilt(work.box, True)
    log_weight = propose(work.box, rng)
    write_row(work.box, point)
    for i in range(d):
        mean[i] = 0.0
        for j in range(d):
            mean[i] += prior[i, j] * (work.prior_means[slot, j] - point[j])
            precision[i, j] += prior[i, j]
    cholesky(precision, True, root)
    forward_solve(root, mean)
    draw_from_precision(root, mean, rng)
    for i in range(d):
        mean[i] += point[i]
        posterior.centres[slot, i] = mean[i]
    return log_weight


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
    if rows.inexact[row] or len(means):
        set_cells(work.box, rows.ends[row, 0], rows.ends[row, 1])
    for slot in range(len(odds)):
        odds[slot], empty = -math.inf, posterior.counts[slot] == 0
        if not rows.low[row] <= slot < rows.high[row] or (empty and opened and work.alike):
            continue
        opened = opened or empty
        if empty and len(means):
            odds[slot] = _open_cluster(work, slot, means[slot], rng)
        elif rows.inexact[row]:
            odds[slot] = _complete_row(work, slot, rng)
        else:
            odds[slot] = work.heights[slots.owner[slot]] + log_student_kernel(
                slots, posterior, rows.values, row, slot
            )
        peak = max(peak, odds[slot])
    total = 0.0
    for slot in range(len(odds)):
        count = posterior.counts[slot]
        prior = posterior_mass(slots, count, slot) * rows.prior_odds[row, clusters, int(count == 0)]
        odds[slot] = prior * math.exp(odds[slot] - peak)
        total += odds[slot]
    return peak + math.log(total)


@inlined_step
def _add_row(work: Workspace, values: Floats, row: int, slot: int, keeps_scales: bool) -> None:
    slots, posterior, owner = work.slots, work.posterior, work.slots.owner[slot]
    shrinkage = posterior.prior_shrinkages[slot] + posterior.counts[slot]
    move_row(slots, posterior, values, row, slot, 1)
    work.heights[owner] = _log_height(slots, posterior, owner)
    if keeps_scales:
        # `move_row` leaves the row's offset in the first vector.
        weight = shrinkage / (shrinkage + 1)
        add_scatter(slots.form, work.matrices[2], posterior.vectors[0], weight, posterior.scales[owner])


@lean_kernel
def propagate(
    work: Workspace, particles: Particles, rows: NewRows, outcome: Outcome, rng: np.random.Generator
) -> None:
    """Take each particle through the rows. Only the means of its empty slots are written to."""
    completes = len(outcome.values) > 0
    for particle in range(len(particles.log_weights)):
        clusters, ready = _load(work, particles, particle)
        values = outcome.values[particle] if completes else rows.values
        for row in range(len(rows.low)):
            odds = outcome.odds[particle, :ready]
            outcome.log_densities[particle, row] = _weigh(
                work, rows, row, clusters, particles.means[particle], odds, rng
            )
            if not outcome.slots.shape[1]:
                continue
            slot = draw_index(odds, rng)
            outcome.slots[particle, row] = slot
            clusters += work.posterior.counts[slot] == 0
            for i in range(len(values) if completes else 0):
                values[i, row] = work.rows[slot, i] if rows.inexact[row] else rows.values[i, row]
            _add_row(work, values, row, slot, completes or particles.means.shape[1] > 0)
            if slot == ready - 1 and ready < len(work.heights):
                _condition(work, particles, particle, ready, ready + 1)
                ready += 1


@lean_kernel
def add_to_stats(work: Workspace, values: Floats, slots: np.ndarray, particles: Particles) -> None:
    """Add rows to the statistics of the slots that each particle chose for them. `values` is (N or 1, d, m)."""
    full, offset = work.slots.form == FULL, work.posterior.vectors[0]
    for particle in range(len(slots)):
        own = values[particle % len(values)]
        add_rows(own, slots[particle], full, stats_of(particles, particle), work.rows, offset)
