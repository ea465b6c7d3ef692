"""New rows, taken in by each particle with weights, means and covariances integrated out (Fearnhead 2004).

A row multiplies a particle's weight by its predictive density, and joins a slot in proportion to that slot's
share of it. An independent prior is conjugate once the means are given, so there a particle carries the means of
its clusters, and draws one when it opens a cluster.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.compiled import inlined_step, lean_kernel, step
from bayesmix.core.covariance_types import DIAGONAL, FULL
from bayesmix.sampling.gibbs.arrays import Slots, Tally, Urn
from bayesmix.sampling.gibbs.conjugate import (
    absorb,
    empty_group,
    factorise,
    log_growth_of,
    looks_per_row,
    move_row,
    posterior_dof,
    posterior_mass,
)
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


class Bench(NamedTuple):
    """Where one particle at a time is worked on."""

    slots: Slots  # under an independent prior, `mean` is scratch for the particle's own means
    urn: Urn
    alike: bool  # whether the first empty slot stands for them all
    prior_scales: Floats  # (M, d, d)
    prior_means: Floats  # (M, d)
    mean_precisions: Floats  # (M, d, d) under an independent prior, and else empty
    heights: Floats  # (M,): the log height of each group's Student density
    matrices: Floats  # (2, d, d) of scratch


class Arrivals(NamedTuple):
    """m new rows."""

    values: Floats  # (d, m)
    low: Ints  # (m,): a row may be in slots low to high − 1
    high: Ints
    prior_odds: Floats  # (m, clusters, 2): of joining a cluster and of opening one, for a unit of its mass


class Outcome(NamedTuple):
    log_densities: Floats  # (N, m)
    slots: np.ndarray  # (N, m) of bytes; or (N, 0), to score the rows without learning from them
    odds: Floats  # (N, M): of each slot, for the last row


@inlined_step
def _log_height(slots: Slots, urn: Urn, group: int) -> float:
    """Computed and not tabulated, since a table would grow with a stream."""
    d, looks = slots.mean.shape[1], looks_per_row(slots)
    factors, width = (d, 1) if slots.form == DIAGONAL else (1, d)
    after = posterior_dof(slots, urn, group) + looks
    gammas = math.lgamma(after / 2) - math.lgamma((after - width) / 2)
    return factors * gammas - (d * _LOG_PI + looks * urn.log_dets[group]) / 2


@inlined_step
def _log_student(slots: Slots, urn: Urn, values: Floats, row: int, slot: int) -> float:
    """The log predictive density of a row in a slot, less the group's log height."""
    group, shrinkage = slots.group[slot], urn.prior_shrinkages[slot] + urn.counts[slot]
    for i in range(len(values)):
        urn.vectors[0, i] = values[i, row] - urn.centres[slot, i]
    log_growth = log_growth_of(slots.form, urn, group, shrinkage / (shrinkage + 1))
    return urn.log_pulls[slot] - (posterior_dof(slots, urn, group) + looks_per_row(slots)) * log_growth / 2


@step
def _propose_mean(bench: Bench, point: Floats, slot: int, mean: Floats, rng: np.random.Generator) -> float:
    """Draw an empty slot's mean given one row, and return the log of an unbiased estimate of the row's density.

    Both are exact given a covariance, which is drawn for the purpose and then forgotten.
    """
    slots, urn, prior = bench.slots, bench.urn, bench.mean_precisions[slot]
    group, d, matrix, root = slots.group[slot], len(mean), bench.matrices[0], bench.matrices[1]
    cholesky(urn.inverses[group], True, root)
    invert_triangle(root, True, root)
    gram(root, True, matrix, 0.0)
    draw_wishart_root(slots.form, posterior_dof(slots, urn, group), matrix, root, rng)
    gram(root, True, matrix, 0.0)
    twice = cholesky(matrix, True, root) + cholesky(prior, True, root) - d * _LOG_TWO_PI
    for i in range(d):
        mean[i] = 0.0
        for j in range(d):
            mean[i] += prior[i, j] * (bench.prior_means[slot, j] - point[j])
            matrix[i, j] += prior[i, j]
        twice -= mean[i] * (bench.prior_means[slot, i] - point[i])
    twice -= cholesky(matrix, True, root)
    forward_solve(root, mean)
    for i in range(d):
        twice += mean[i] ** 2
    draw_from_precision(root, mean, rng)
    for i in range(d):
        mean[i] += point[i]
        urn.centres[slot, i] = mean[i]
    return twice / 2


@step
def _fill(bench: Bench, particles: Particles, particle: int, first: int, last: int) -> None:
    """Put a particle's posterior in the urn, for the groups that begin at slots `first` to `last` − 1."""
    slots, urn, learned = bench.slots, bench.urn, particles.scales.shape[1] > 0
    tally = Tally(particles.counts[particle], particles.centres[particle], particles.scatters[particle])
    for group in range(first, last):
        if slots.group[group] == group:
            empty_group(
                slots, urn, particles.scales[particle, 0] if learned else bench.prior_scales[group], group
            )
            for slot in range(group, len(tally.counts)):
                if slots.group[slot] == group:
                    absorb(slots, urn, tally, slot, slot)
            factorise(slots, urn, group, bench.matrices[0])
            bench.heights[group] = _log_height(slots, urn, group)


@step
def _load(bench: Bench, particles: Particles, particle: int) -> tuple[int, int]:
    """Set a particle on the bench, and return its number of clusters and how many slots are ready."""
    n_slots, clusters, last = len(bench.heights), 0, -1
    for slot in range(n_slots if particles.shrinkages.shape[1] else 0):
        bench.urn.prior_shrinkages[slot] = particles.shrinkages[particle, 0]
    for slot in range(particles.means.shape[1]):
        for i in range(particles.means.shape[2]):
            bench.slots.mean[slot, i] = particles.means[particle, slot, i]
    for slot in range(particles.counts.shape[1]):
        if particles.counts[particle, slot]:
            clusters, last = clusters + 1, slot
    ready = min(last + 2, n_slots) if bench.alike else n_slots
    _fill(bench, particles, particle, 0, ready)
    return clusters, ready


@inlined_step
def _weigh(
    bench: Bench,
    arrivals: Arrivals,
    row: int,
    clusters: int,
    means: Floats,
    odds: Floats,
    rng: np.random.Generator,
) -> float:
    """Write the odds of each slot for a row, and return the row's log predictive density."""
    slots, urn, opened, peak = bench.slots, bench.urn, False, -math.inf
    for slot in range(len(odds)):
        odds[slot], empty = -math.inf, urn.counts[slot] == 0
        if not arrivals.low[row] <= slot < arrivals.high[row] or (empty and opened and bench.alike):
            continue
        opened = opened or empty
        if empty and len(means):
            odds[slot] = _propose_mean(bench, arrivals.values[:, row], slot, means[slot], rng)
        else:
            odds[slot] = bench.heights[slots.group[slot]] + _log_student(
                slots, urn, arrivals.values, row, slot
            )
        peak = max(peak, odds[slot])
    total = 0.0
    for slot in range(len(odds)):
        count = urn.counts[slot]
        prior = (
            posterior_mass(slots, count, slot) * arrivals.prior_odds[row, clusters, JOIN if count else OPEN]
        )
        odds[slot] = prior * math.exp(odds[slot] - peak)
        total += odds[slot]
    return peak + math.log(total)


@lean_kernel
def propagate(
    bench: Bench, particles: Particles, arrivals: Arrivals, outcome: Outcome, rng: np.random.Generator
) -> None:
    """Take each particle through the rows. Only the means of its empty slots are written to."""
    slots, urn = bench.slots, bench.urn
    for particle in range(len(particles.log_weights)):
        clusters, ready = _load(bench, particles, particle)
        for row in range(len(arrivals.low)):
            odds = outcome.odds[particle, :ready]
            outcome.log_densities[particle, row] = _weigh(
                bench, arrivals, row, clusters, particles.means[particle], odds, rng
            )
            if not outcome.slots.shape[1]:
                continue
            slot = draw_index(odds, rng)
            outcome.slots[particle, row] = slot
            clusters += urn.counts[slot] == 0
            move_row(slots, urn, arrivals.values, row, slot, 1)
            bench.heights[slots.group[slot]] = _log_height(slots, urn, slots.group[slot])
            if slot == ready - 1 and ready < len(bench.heights):
                _fill(bench, particles, particle, ready, ready + 1)
                ready += 1


@lean_kernel
def add_to_tallies(
    form: int, values: Floats, slots: np.ndarray, particles: Particles, offset: Floats
) -> None:
    """Add rows to the statistics of the slots that each particle chose for them (Welford 1962)."""
    counts, centres, scatters = particles.counts, particles.centres, particles.scatters
    for particle in range(len(slots)):
        for row in range(slots.shape[1]):
            slot = slots[particle, row]
            counts[particle, slot] += 1
            pull = 1 / counts[particle, slot]
            for i in range(len(offset)):
                offset[i] = values[i, row] - centres[particle, slot, i]
                centres[particle, slot, i] += pull * offset[i]
                for j in range(0 if form == FULL else i, i + 1):
                    scatters[particle, slot, i, j] += (1 - pull) * offset[i] * offset[j]
