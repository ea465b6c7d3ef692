"""The sufficient statistics of a partition, and the conjugate posteriors: built from those, and then updated a row at a time.

One set of formulas serves all six types. A covariance with prior (ν, Ψ) and m rows has a = ν + r·m degrees of
freedom, where a row adds r = d to a spherical variance and r = 1 to any other. Adding a row at offset δ from
a slot's centre adds cδδᵀ to Ψ, with c = κ/(κ + 1), and multiplies |Ψ| by some growth g. The row's predictive
density is proportional to c^(d/2) |Ψ|^(−1/2) g^(−(a + r)/2).
"""

import math

import numpy as np

from bayesmix.core.arrays import Floats
from bayesmix.core.compiled import inlined_step, move, step
from bayesmix.core.covariance_types import DIAGONAL, FULL, SPHERICAL
from bayesmix.sampling.gibbs.arrays import (
    ConjugatePosterior,
    Model,
    Observations,
    SlotParameters,
    Slots,
    State,
)
from bayesmix.sampling.gibbs.categorical import count_categories
from bayesmix.sampling.linalg import LEAST_VARIANCE, cholesky, copy_lower, gram, invert_triangle
from bayesmix.spec.gaussian import SufficientStats


@step
def add_rows(
    values: Floats, labels: np.ndarray, full: bool, stats: SufficientStats, sums: Floats, offset: Floats
) -> None:
    """Add rows to the statistics of their slots. `sums` (M, d) and `offset` (d,) are scratch.

    Sums are about a slot's centre so far, or its first row, which keeps a tight cluster far from the origin accurate.
    """
    d = len(values)
    counts, centres, scatters = stats
    for slot in range(len(counts)):
        for i in range(d):
            sums[slot, i] = 0.0
    for row in range(len(labels)):
        slot = np.uintp(labels[row])  # type: ignore[assignment]  # unsigned, so indexing need not wrap around
        if counts[slot] == 0:
            for i in range(d):
                centres[slot, i] = values[i, row]
                for j in range(0 if full else i, i + 1):
                    scatters[slot, i, j] = 0.0
        counts[slot] += 1
        for i in range(d):
            value = offset[i] = values[i, row] - centres[slot, i]
            sums[slot, i] += value
            if full:
                for j in range(i):
                    scatters[slot, i, j] += value * offset[j]
            scatters[slot, i, i] += value * value
    for slot in range(len(counts)):
        for i in range(d if counts[slot] else 0):
            shift = sums[slot, i] / counts[slot]
            centres[slot, i] += shift
            for j in range(0 if full else i, i + 1):
                scatters[slot, i, j] -= shift * sums[slot, j]


@move
def update_stats(model: Model, rows: Observations, state: State, rng: np.random.Generator) -> None:
    """Make the statistics those of the labels."""
    # A jump to another structure may need the whole of each scatter matrix.
    stats, full = state.stats, model.slots.form == FULL or model.n_structures > 1
    for slot in range(len(stats.counts)):
        stats.counts[slot] = 0
    add_rows(rows.values, state.labels, full, stats, state.scratch.sums, state.posterior.vectors[0])
    count_categories(rows, state)


@inlined_step
def dof_per_row(slots: Slots) -> int:
    return slots.mean.shape[1] if slots.form == SPHERICAL else 1


@inlined_step
def posterior_dof(slots: Slots, posterior: ConjugatePosterior, owner: int) -> float:
    return slots.dof[owner] + dof_per_row(slots) * posterior.sizes[owner]


@inlined_step
def posterior_mass(slots: Slots, count: int, slot: int) -> float:
    return slots.mass[slot] + (count if slots.learns_weights else 0)


@inlined_step
def _set_count(posterior: ConjugatePosterior, slot: int, count: int) -> None:
    posterior.counts[slot] = count
    shrinkage = posterior.prior_shrinkages[slot] + count
    posterior.log_shrinkage_ratios[slot] = (
        posterior.centres.shape[1] / 2 * math.log(shrinkage / (shrinkage + 1))
    )


@step
def add_scatter(form: int, scatter: Floats, offset: Floats, weight: float, scale: Floats) -> None:
    """scale += scatter + weight·offset·offsetᵀ, of which a sphere takes the trace."""
    d = len(offset)
    if form == SPHERICAL:
        trace = 0.0
        for i in range(d):
            trace += scatter[i, i] + weight * offset[i] ** 2
        for i in range(d):
            scale[i, i] += trace
        return
    for i in range(d):
        for j in range(0 if form == FULL else i, i + 1):
            scale[i, j] += scatter[i, j] + weight * offset[i] * offset[j]


@step
def reset_to_prior(
    slots: Slots, posterior: ConjugatePosterior, scale: Floats, shrinkages: Floats, owner: int
) -> None:
    """Empty an owner's slots, whose prior has this scale and these shrinkages."""
    posterior.sizes[owner] = 0
    copy_lower(scale, slots.form == FULL, posterior.scales[owner])
    for slot in range(owner, len(slots.owner)):
        if slots.owner[slot] != owner:
            break
        posterior.prior_shrinkages[slot] = shrinkages[slot]
        _set_count(posterior, slot, 0)
        for i in range(slots.mean.shape[1]):
            posterior.centres[slot, i] = slots.mean[slot, i]


@step
def absorb(
    slots: Slots, posterior: ConjugatePosterior, stats: SufficientStats, source: int, slot: int
) -> None:
    """The conjugate update of `slot` by all the rows that `stats` has at `source`."""
    count, owner, offset = stats.counts[source], slots.owner[slot], posterior.vectors[0]
    if count == 0:
        return
    shrinkage = posterior.prior_shrinkages[slot] + posterior.counts[slot]
    pull = count / (shrinkage + count)
    for i in range(len(offset)):
        offset[i] = stats.means[source, i] - posterior.centres[slot, i]
        posterior.centres[slot, i] += pull * offset[i]
    add_scatter(slots.form, stats.scatters[source], offset, shrinkage * pull, posterior.scales[owner])
    posterior.sizes[owner] += count
    _set_count(posterior, slot, posterior.counts[slot] + count)


@step
def condition(
    slots: Slots,
    posterior: ConjugatePosterior,
    stats: SufficientStats,
    parameters: SlotParameters,
    owner: int,
    skip: int,
    skip_too: int,
) -> None:
    """Condition each of an owner's slots on its own rows, but leave up to two of them empty."""
    reset_to_prior(slots, posterior, parameters.scales[owner], parameters.shrinkages, owner)
    for slot in range(owner, len(slots.owner)):
        if slots.owner[slot] != owner:
            break
        if slot != skip and slot != skip_too:
            absorb(slots, posterior, stats, slot, slot)


@step
def factorise(slots: Slots, posterior: ConjugatePosterior, owner: int, room: Floats) -> None:
    """Make an owner's posterior ready for single rows."""
    full = slots.form == FULL
    posterior.log_dets[owner] = cholesky(posterior.scales[owner], full, room) / dof_per_row(slots)
    invert_triangle(room, full, room)
    gram(room, full, posterior.inverses[owner], 0.0)


@step
def log_covariance_factor(slots: Slots, posterior: ConjugatePosterior, owner: int) -> float:
    """A covariance's part of the log marginal likelihood, but for what depends on its prior alone."""
    log_gammas = slots.log_gammas[slots.log_gamma_row[owner], posterior.sizes[owner]]
    return log_gammas - posterior_dof(slots, posterior, owner) / 2 * posterior.log_dets[owner]


@step
def log_slot_factor(slots: Slots, posterior: ConjugatePosterior, slot: int) -> float:
    """A slot's part of it, and of the log prior of the labels."""
    count, mass, shrinkage = posterior.counts[slot], slots.mass[slot], posterior.prior_shrinkages[slot]
    log_prior = (
        math.lgamma(mass + count) - math.lgamma(mass) if slots.learns_weights else count * math.log(mass)
    )
    return log_prior - slots.mean.shape[1] / 2 * math.log1p(count / shrinkage)


@inlined_step
def log_growth_of(form: int, posterior: ConjugatePosterior, owner: int, weight: float) -> float:
    """log of |Ψ + weight·δδᵀ| / |Ψ| for δ in `vectors[0]`. The full form leaves Ψ⁻¹δ in `vectors[1]`."""
    d, vectors, inverses = posterior.vectors.shape[1], posterior.vectors, posterior.inverses
    growth, logged = 1.0, 0.0
    if form == FULL:
        for i in range(d):
            image = 0.0
            for j in range(d):
                image += inverses[owner, i, j] * vectors[0, j]
            vectors[1, i] = image
            growth += weight * image * vectors[0, i]
    elif form == DIAGONAL:
        for i in range(d):
            growth *= max(1 + weight * inverses[owner, i, i] * vectors[0, i] ** 2, LEAST_VARIANCE)
            if not 1e-100 < growth < 1e100:
                growth, logged = 1.0, logged + math.log(growth)
        return logged + math.log(growth)
    else:
        for i in range(d):
            growth += weight * inverses[owner, 0, 0] * vectors[0, i] ** 2
    return math.log(max(growth, LEAST_VARIANCE))


@inlined_step
def log_student_kernel(
    slots: Slots, posterior: ConjugatePosterior, values: Floats, row: int, slot: int
) -> float:
    """The log predictive density of a row in a slot, less the part that only its covariance's posterior sets."""
    owner, shrinkage = slots.owner[slot], posterior.prior_shrinkages[slot] + posterior.counts[slot]
    for i in range(len(values)):
        posterior.vectors[0, i] = values[i, row] - posterior.centres[slot, i]
    log_growth = log_growth_of(slots.form, posterior, owner, shrinkage / (shrinkage + 1))
    power = (posterior_dof(slots, posterior, owner) + dof_per_row(slots)) / 2
    return posterior.log_shrinkage_ratios[slot] - power * log_growth


@inlined_step
def log_predictive(slots: Slots, posterior: ConjugatePosterior, values: Floats, row: int, slot: int) -> float:
    """The log density of a row given the rows in a slot, and those that share its covariance."""
    owner = slots.owner[slot]
    table, size = slots.log_gamma_row[owner], posterior.sizes[owner]
    log_height = slots.log_gammas[table, size + 1] - slots.log_gammas[table, size]
    log_height -= dof_per_row(slots) * posterior.log_dets[owner] / 2
    return log_height + log_student_kernel(slots, posterior, values, row, slot)


@inlined_step
def move_row(
    slots: Slots, posterior: ConjugatePosterior, values: Floats, row: int, slot: int, sign: int
) -> None:
    """Add a row to a slot (`sign` 1) or take it out (−1), by the Sherman–Morrison formula."""
    d, owner, count, vectors = len(values), slots.owner[slot], posterior.counts[slot], posterior.vectors
    before, after = (
        posterior.prior_shrinkages[slot] + count,
        posterior.prior_shrinkages[slot] + (count + sign),
    )
    # Undoing a last row from the posterior's side would divide by a tiny shrinkage.
    emptied = count + sign == 0
    weight, pull = -after / before if emptied else sign * before / after, sign / after
    for i in range(d):
        centre = slots.mean[slot, i] if emptied else posterior.centres[slot, i]
        vectors[0, i] = values[i, row] - centre
        posterior.centres[slot, i] = centre if emptied else centre + pull * vectors[0, i]
    log_growth = log_growth_of(slots.form, posterior, owner, weight)
    if slots.form == FULL:
        weight *= math.exp(-log_growth)
        for i in range(d):
            scaled = weight * vectors[1, i]
            for j in range(d):
                posterior.inverses[owner, i, j] -= scaled * vectors[1, j]
    elif slots.form == DIAGONAL:
        for i in range(d):
            inverse = posterior.inverses[owner, i, i]
            posterior.inverses[owner, i, i] /= max(1 + weight * inverse * vectors[0, i] ** 2, LEAST_VARIANCE)
    else:
        posterior.inverses[owner, 0, 0] *= math.exp(-log_growth)
    posterior.log_dets[owner] += log_growth
    posterior.sizes[owner] += sign
    _set_count(posterior, slot, count + sign)
