"""Conjugate posteriors given a partition: built from sufficient statistics, then updated a row at a time.

One set of formulas serves all six types. A group with prior (ν, Ψ) and m rows has a = ν + looks·m degrees of
freedom, where a row gives d looks at a spherical variance and one at any other. Adding a row at offset δ from
a slot's centre adds cδδᵀ to Ψ, with c = κ/(κ + 1), and multiplies |Ψ| by some growth g. The row's predictive
density is proportional to c^(d/2) |Ψ|^(−1/2) g^(−(a + looks)/2).
"""

import math

from bayesmix.core.arrays import Floats
from bayesmix.core.compiled import inlined_step, step
from bayesmix.core.covariance_types import DIAGONAL, FULL, SPHERICAL
from bayesmix.sampling.gibbs.arrays import Slots, Tally, Urn
from bayesmix.sampling.linalg import cholesky, copy_lower, gram, invert_triangle

_LEAST_GROWTH = 1e-30


@inlined_step
def looks_per_row(slots: Slots) -> int:
    return slots.mean.shape[1] if slots.form == SPHERICAL else 1


@inlined_step
def posterior_dof(slots: Slots, urn: Urn, group: int) -> float:
    return slots.dof[group] + looks_per_row(slots) * urn.sizes[group]


@inlined_step
def posterior_mass(slots: Slots, count: int, slot: int) -> float:
    return slots.mass[slot] + (count if slots.learns_weights else 0)


@inlined_step
def _set_count(urn: Urn, slot: int, count: int) -> None:
    urn.counts[slot] = count
    shrinkage = urn.prior_shrinkages[slot] + count
    urn.log_pulls[slot] = urn.centres.shape[1] / 2 * math.log(shrinkage / (shrinkage + 1))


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
def empty_group(slots: Slots, urn: Urn, prior_scale: Floats, group: int) -> None:
    """Return a group and its slots to their prior."""
    urn.sizes[group] = 0
    copy_lower(prior_scale, slots.form == FULL, urn.scales[group])
    for slot in range(group, len(slots.group)):
        if slots.group[slot] != group:
            break
        _set_count(urn, slot, 0)
        for i in range(slots.mean.shape[1]):
            urn.centres[slot, i] = slots.mean[slot, i]


@step
def absorb(slots: Slots, urn: Urn, tally: Tally, source: int, slot: int) -> None:
    """Put all the rows tallied at `source` into `slot`."""
    count, group, offset = tally.counts[source], slots.group[slot], urn.vectors[0]
    if count == 0:
        return
    shrinkage = urn.prior_shrinkages[slot] + urn.counts[slot]
    pull = count / (shrinkage + count)
    for i in range(len(offset)):
        offset[i] = tally.centres[source, i] - urn.centres[slot, i]
        urn.centres[slot, i] += pull * offset[i]
    add_scatter(slots.form, tally.scatters[source], offset, shrinkage * pull, urn.scales[group])
    urn.sizes[group] += count
    _set_count(urn, slot, urn.counts[slot] + count)


@step
def fill_group(
    slots: Slots, urn: Urn, tally: Tally, prior_scale: Floats, group: int, skip: int, skip_too: int
) -> None:
    """Give each slot of a group its own rows, but leave up to two of them empty."""
    empty_group(slots, urn, prior_scale, group)
    for slot in range(group, len(slots.group)):
        if slots.group[slot] != group:
            break
        if slot != skip and slot != skip_too:
            absorb(slots, urn, tally, slot, slot)


@step
def factorise(slots: Slots, urn: Urn, group: int, room: Floats) -> None:
    """Make a filled group ready for single rows."""
    full = slots.form == FULL
    urn.log_dets[group] = cholesky(urn.scales[group], full, room) / looks_per_row(slots)
    invert_triangle(room, full, room)
    gram(room, full, urn.inverses[group], 0.0)


@step
def log_group_factor(slots: Slots, urn: Urn, group: int) -> float:
    """A group's part of the log marginal likelihood, but for what depends on its prior alone."""
    log_gammas = slots.log_gammas[slots.log_gamma_row[group], urn.sizes[group]]
    return log_gammas - posterior_dof(slots, urn, group) / 2 * urn.log_dets[group]


@step
def log_slot_factor(slots: Slots, urn: Urn, slot: int) -> float:
    """A slot's part of it, and of the log prior of the labels."""
    count, mass, shrinkage = urn.counts[slot], slots.mass[slot], urn.prior_shrinkages[slot]
    log_prior = (
        math.lgamma(mass + count) - math.lgamma(mass) if slots.learns_weights else count * math.log(mass)
    )
    return log_prior - slots.mean.shape[1] / 2 * math.log1p(count / shrinkage)


@inlined_step
def log_growth_of(form: int, urn: Urn, group: int, weight: float) -> float:
    """log of |Ψ + weight·δδᵀ| / |Ψ| for δ in `vectors[0]`. The full form leaves Ψ⁻¹δ in `vectors[1]`."""
    d, vectors, inverses = urn.vectors.shape[1], urn.vectors, urn.inverses
    growth, logged = 1.0, 0.0
    if form == FULL:
        for i in range(d):
            image = 0.0
            for j in range(d):
                image += inverses[group, i, j] * vectors[0, j]
            vectors[1, i] = image
            growth += weight * image * vectors[0, i]
    elif form == DIAGONAL:
        for i in range(d):
            growth *= max(1 + weight * inverses[group, i, i] * vectors[0, i] ** 2, _LEAST_GROWTH)
            if not 1e-100 < growth < 1e100:
                growth, logged = 1.0, logged + math.log(growth)
        return logged + math.log(growth)
    else:
        for i in range(d):
            growth += weight * inverses[group, 0, 0] * vectors[0, i] ** 2
    return math.log(max(growth, _LEAST_GROWTH))


@inlined_step
def log_predictive(slots: Slots, urn: Urn, values: Floats, row: int, slot: int) -> float:
    """The log density of a row given the rows in a slot, and in its group."""
    group, shrinkage = slots.group[slot], urn.prior_shrinkages[slot] + urn.counts[slot]
    for i in range(len(values)):
        urn.vectors[0, i] = values[i, row] - urn.centres[slot, i]
    log_growth = log_growth_of(slots.form, urn, group, shrinkage / (shrinkage + 1))
    table, size, looks = slots.log_gamma_row[group], urn.sizes[group], looks_per_row(slots)
    constant = slots.log_gammas[table, size + 1] - slots.log_gammas[table, size] + urn.log_pulls[slot]
    return (
        constant - (looks * urn.log_dets[group] + (posterior_dof(slots, urn, group) + looks) * log_growth) / 2
    )


@inlined_step
def move_row(slots: Slots, urn: Urn, values: Floats, row: int, slot: int, sign: int) -> None:
    """Add a row to a slot (`sign` 1) or take it out (−1), by the Sherman–Morrison formula."""
    d, group, count, vectors = len(values), slots.group[slot], urn.counts[slot], urn.vectors
    before, after = urn.prior_shrinkages[slot] + count, urn.prior_shrinkages[slot] + (count + sign)
    # Undoing a last row from the posterior's side would divide by a tiny shrinkage.
    emptied = count + sign == 0
    weight, pull = -after / before if emptied else sign * before / after, sign / after
    for i in range(d):
        centre = slots.mean[slot, i] if emptied else urn.centres[slot, i]
        vectors[0, i] = values[i, row] - centre
        urn.centres[slot, i] = centre if emptied else centre + pull * vectors[0, i]
    log_growth = log_growth_of(slots.form, urn, group, weight)
    if slots.form == FULL:
        weight *= math.exp(-log_growth)
        for i in range(d):
            scaled = weight * vectors[1, i]
            for j in range(d):
                urn.inverses[group, i, j] -= scaled * vectors[1, j]
    elif slots.form == DIAGONAL:
        for i in range(d):
            inverse = urn.inverses[group, i, i]
            urn.inverses[group, i, i] /= max(1 + weight * inverse * vectors[0, i] ** 2, _LEAST_GROWTH)
    else:
        urn.inverses[group, 0, 0] *= math.exp(-log_growth)
    urn.log_dets[group] += log_growth
    urn.sizes[group] += sign
    _set_count(urn, slot, count + sign)
