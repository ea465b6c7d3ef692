"""Splits and merges of the parameters, with the partition summed out.

Where clusters overlap and rows are many, no proposal can guess which rows go where. These jumps need not: a split
keeps the component's weight, mean and covariance (Richardson & Green 1997; Dellaportas & Papageorgiou 2006), and so
hardly changes the mixture's density. It draws the smaller part's share u, the gap δ between the two means, and the
smaller part's covariance. The larger part is what remains of

    Σ = (1 − u) Σ_larger + u Σ_smaller + u (1 − u) δδᵀ,

so the Jacobian is a power of 1 − u. A covariance that other components share stays as it is. The partition is
then drawn afresh.
"""

import math

import numpy as np

from bayesmix.core.arrays import Floats
from bayesmix.core.compiled import inlined_step, move, step
from bayesmix.core.covariance_types import DIAGONAL, FULL, SPHERICAL
from bayesmix.sampling.gibbs.allocation import allocate_filled, log_height, write_log_terms
from bayesmix.sampling.gibbs.arrays import (
    LARGER,
    MOMENT_MERGE,
    MOMENT_SPLIT,
    NO_SLOT,
    SMALLER,
    WHOLE,
    WITHIN,
    Model,
    Observations,
    SlotBlocks,
    SlotParameters,
    Split,
    State,
)
from bayesmix.sampling.gibbs.conjugate import dof_per_row
from bayesmix.sampling.linalg import (
    ROWS_AT_A_TIME,
    SINGULAR,
    cholesky,
    copy_lower,
    draw_below,
    draw_wishart_root,
    exp_of_negative,
    invert_triangle,
    square,
)

# A row's new density is found by subtraction, to nine digits of its old one. So a jump that changes it by more than
# this factor is refused, and so is its reverse. The product of so many such factors stays in range.
_MOST_CHANGE, _FACTORS_AT_A_TIME = 1e6, 32
# A call tries each split and each merge about so many times, which repays scoring the rows first.
_ATTEMPTS = 4
# These set only how often a jump is accepted, and that changes little within a factor of two of them.
# The density of u on (0, 1/2) grows as this power, since the prior on the weights is against small shares.
_SHARE_POWER = 0.5
# A gap is about so many standard deviations before the rows narrow it, times a random factor of up to the second.
_REACH, _REACH_SPREAD = 2.0, 2.5
_DOF_PER_ROW = 0.6
# A jump whose log ratio lies outside these before the likelihood nearly always fails, and is mostly dropped
# unscored. That is delayed acceptance (Christen & Fox 2005), so it leaves the posterior as it is.
_LOWEST_LOG_RATIO, _HIGHEST_LOG_RATIO = -7.0, 4.0


@step
def log_normal(value: Floats, mean: Floats, whitening: Floats, full: bool, precision: float) -> float:
    """With covariance Σ / `precision`, where `whitening` is the inverse of Σ's root."""
    total = log_height(whitening, 1.0) + len(mean) / 2 * math.log(precision)
    for i in range(len(mean)):
        white = 0.0
        for j in range(0 if full else i, i + 1):
            white += whitening[i, j] * (value[j] - mean[j])
        total -= precision / 2 * white**2
    return total


@step
def log_inverse_wishart(form: int, whitening: Floats, dof: float, scale: Floats, root: Floats) -> float:
    """Of the covariance that `whitening` undoes, as `draw_wishart_root` draws it. `root` is scratch."""
    d, full = len(scale), form == FULL
    cholesky(scale, full, root)
    total = d * (1 - d) / 4 * math.log(math.pi) if full else 0.0
    for i in range(1 if form == SPHERICAL else d):
        total += dof * math.log(root[i, i] / math.sqrt(2)) - math.lgamma((dof - (i if full else 0)) / 2)
        total += (dof + (d + 1 if full else 2)) * math.log(whitening[i, i])
        for j in range(0 if full else i, i + 1):
            entry = 0.0
            for k in range(j, i + 1):
                entry += whitening[i, k] * root[k, j]
            total -= entry**2 / 2
    return total


@step
def set_log_densities(model: Model, rows: Observations, state: State) -> None:
    """Each row's log density under the mixture, with any cell that is not known exactly at its latest draw."""
    parameters = state.parameters
    for start in range(0, len(state.labels), ROWS_AT_A_TIME):
        peaks = state.split.log_densities[start : start + ROWS_AT_A_TIME]
        totals, terms = state.split.ratios[start:], state.scratch.terms[0, : len(peaks)]
        for row in range(len(peaks)):
            peaks[row], totals[row] = -1e300, 0.0
        for slot in range(len(parameters.active)):
            if not parameters.active[slot]:
                continue
            mean, whitening = parameters.means[slot], parameters.whitening[model.slots.owner[slot]]
            write_log_terms(model, rows, state, start, slot, parameters.weights[slot], mean, whitening, terms)
            for row in range(len(peaks)):
                excess = terms[row] - peaks[row]
                lesser = exp_of_negative(-abs(excess))
                totals[row] = totals[row] * lesser + 1 if excess > 0 else totals[row] + lesser
                peaks[row] = terms[row] if excess > 0 else peaks[row]
        for row in range(len(peaks)):
            peaks[row] += math.log(totals[row])


@step
def _log_product(ratios: Floats) -> float:
    total = 0.0
    for start in range(0, len(ratios), _FACTORS_AT_A_TIME):
        factors, product, n_extreme = ratios[start : start + _FACTORS_AT_A_TIME], 1.0, 0
        for row in range(len(factors)):
            product *= factors[row]
            n_extreme += (factors[row] < 1 / _MOST_CHANGE) | (factors[row] > _MOST_CHANGE)
        if n_extreme:
            return -math.inf
        total += math.log(product)
    return total


@step
def log_likelihood_ratio(
    model: Model, rows: Observations, state: State, a: int, b: int, sign: float
) -> float:
    """Of splitting `b` from `a` (`sign` 1), or of the reverse (−1). It leaves each row's ratio in `ratios`."""
    split, total = state.split, 0.0
    for start in range(0, len(state.labels), ROWS_AT_A_TIME):
        ratios = split.ratios[start : start + ROWS_AT_A_TIME]
        before, terms = split.log_densities[start:], state.scratch.terms[0, : len(ratios)]
        for row in range(len(ratios)):
            ratios[row] = 1.0
        for part in range(WITHIN):
            mean, whitening = split.means[part], split.whitening[part]
            home = b if part == SMALLER else a
            write_log_terms(model, rows, state, start, home, split.weights[part], mean, whitening, terms)
            direction = -sign if part == WHOLE else sign
            for row in range(len(ratios)):
                # It is as accurate for exponents of up to 40, which is past `_MOST_CHANGE`.
                ratios[row] += direction * exp_of_negative(terms[row] - before[row])
        total += _log_product(ratios)
        if total == -math.inf:
            break
    return total


@inlined_step
def _share(split: Split) -> float:
    return split.weights[SMALLER] / split.weights[WHOLE]


@step
def _combine(covariances: Floats, one: int, weight: float, other: int, other_weight: float, out: int) -> None:
    for i in range(covariances.shape[1]):
        for j in range(i + 1):
            covariances[out, i, j] = weight * covariances[one, i, j] + other_weight * covariances[other, i, j]


@step
def _add_between(form: int, split: Split, source: int, sign: float, out: int) -> None:
    """Add or take away the covariance between the two means, of which a sphere takes the mean variance."""
    smaller, larger, d = split.means[SMALLER], split.means[LARGER], split.means.shape[1]
    weight, trace = sign * _share(split) * (1 - _share(split)), 0.0
    for i in range(d):
        trace += (smaller[i] - larger[i]) ** 2
    for i in range(d):
        for j in range(0 if form == FULL else i, i + 1):
            between = trace / d if form == SPHERICAL else (smaller[i] - larger[i]) * (smaller[j] - larger[j])
            split.covariances[out, i, j] = split.covariances[source, i, j] + weight * between


@step
def _whiten(full: bool, split: Split, part: int) -> bool:
    """Factor a covariance, and return whether it is positive definite."""
    root = split.whitening[part]
    cholesky(split.covariances[part], full, root)
    for i in range(len(root)):
        if not root[i, i] ** 2 > SINGULAR * abs(split.covariances[part, i, i]):
            return False
    invert_triangle(root, full, root)
    return True


@step
def _load(model: Model, state: State, slot: int, part: int) -> None:
    parameters, split = state.parameters, state.split
    split.weights[part] = parameters.weights[slot]
    for i in range(split.means.shape[1]):
        split.means[part, i] = parameters.means[slot, i]
    square(parameters.roots[model.slots.owner[slot]], model.slots.form == FULL, split.covariances[part])


@step
def _store(model: Model, state: State, slot: int, part: int) -> None:
    parameters, split = state.parameters, state.split
    owner, full = model.slots.owner[slot], model.slots.form == FULL
    parameters.active[slot] = True
    parameters.weights[slot] = split.weights[part]
    for i in range(split.means.shape[1]):
        parameters.means[slot, i] = split.means[part, i]
    copy_lower(split.whitening[part], full, parameters.whitening[owner])
    invert_triangle(split.whitening[part], full, parameters.roots[owner])


@step
def _is_held(model: Model, state: State, a: int, b: int) -> bool:
    """Whether a third component shares the covariance."""
    for slot in range(len(model.slots.owner)):
        if (
            state.parameters.active[slot]
            and model.slots.owner[slot] == model.slots.owner[a]
            and a != slot != b
        ):
            return True
    return False


@step
def _widths(model: Model, state: State, a: int, held: bool, rng: np.random.Generator) -> tuple[float, float]:
    """The precision of the gap, in units of the whole's, and the degrees of freedom of the smaller part's covariance.

    Rows see a gap in the third moments, and so bound its sixth power: or its fourth, if the covariance is held.
    """
    share, n_rows = _share(state.split), state.split.weights[WHOLE] * len(state.labels)
    information = 1 + n_rows * (share * (1 - share)) ** 2
    reach = (
        _REACH
        * math.pow(_REACH_SPREAD, 2 * rng.random() - 1)
        * math.pow(information, -1 / (4 if held else 6))
    )
    dof = model.slots.dof[a] + _DOF_PER_ROW * dof_per_row(model.slots) * n_rows * share**2
    return model.slots.mean.shape[1] / reach**2, dof


@step
def _draw_gap(model: Model, state: State, a: int, precision: float, rng: np.random.Generator) -> None:
    means, normals, share = state.split.means, state.posterior.vectors[0], _share(state.split)
    root = state.parameters.roots[model.slots.owner[a]]
    for i in range(len(normals)):
        normals[i], gap = rng.standard_normal() / math.sqrt(precision), 0.0
        for j in range(0 if model.slots.form == FULL else i, i + 1):
            gap += root[i, j] * normals[j]
        means[LARGER, i] = means[WHOLE, i] - share * gap
        means[SMALLER, i] = means[WHOLE, i] + (1 - share) * gap


@step
def _draw_covariances(form: int, state: State, shared: bool, dof: float, rng: np.random.Generator) -> None:
    """Two that average to the one within the parts."""
    covariances, root, share = state.split.covariances, state.scratch.matrices[0], _share(state.split)
    _combine(covariances, WITHIN, 1.0 if shared else dof, WITHIN, 0.0, SMALLER)
    if not shared:
        draw_wishart_root(form, dof, covariances[SMALLER], root, rng)
        invert_triangle(root, form == FULL, root)
        square(root, form == FULL, covariances[SMALLER])
    _combine(covariances, WITHIN, 1 / (1 - share), SMALLER, -share / (1 - share), LARGER)


@step
def _pool_parts(form: int, split: Split, held: bool) -> None:
    share = _share(split)
    for i in range(split.means.shape[1]):
        split.means[WHOLE, i] = (1 - share) * split.means[LARGER, i] + share * split.means[SMALLER, i]
    _combine(split.covariances, LARGER, 1 - share, SMALLER, share, WITHIN)
    _add_between(form, split, WITHIN, 0.0 if held else 1.0, WHOLE)


@step
def _log_weights_ratio(model: Model, state: State, a: int, splitting: bool) -> float:
    """What K and the weights add to a split's log ratio: their priors, the Jacobian and the proposal of u."""
    blocks, block, mass = model.blocks, model.blocks.of_slot[a], model.slots.mass[a]
    count, total, share = 0 if splitting else -1, 0.0, _share(state.split)
    for slot in range(blocks.first[block], blocks.first[block + 1]):
        count += state.parameters.active[slot]
        total += state.parameters.weights[slot]
    log_ratio = blocks.log_count_prior[block, count + 1] - blocks.log_count_prior[block, count]
    log_ratio += math.log(count + 1 - blocks.n_labelled[block])
    log_ratio += math.lgamma((count + 1) * mass) - math.lgamma(count * mass) - math.lgamma(mass)
    log_ratio += mass * math.log(state.split.weights[WHOLE] / total) + (mass - 1) * math.log(
        share * (1 - share)
    )
    return log_ratio - math.log(2 * (_SHARE_POWER + 1)) - _SHARE_POWER * math.log(2 * share)


@step
def _log_prior_ratio(model: Model, state: State, a: int, shared: bool) -> float:
    """Of the parts' means and covariances to the whole's. It is NaN unless all three are positive definite."""
    slots, split, full, log_ratio = model.slots, state.split, model.slots.form == FULL, 0.0
    scale, shrinkage = state.parameters.scales[slots.owner[a]], state.parameters.shrinkages[a]
    for part in range(WITHIN):
        if not _whiten(full, split, part):
            return math.nan
        term = log_normal(split.means[part], slots.mean[a], split.whitening[part], full, shrinkage)
        if part != SMALLER or not shared:
            term += log_inverse_wishart(
                slots.form, split.whitening[part], slots.dof[a], scale, state.scratch.matrices[0]
            )
        log_ratio += -term if part == WHOLE else term
    return log_ratio


@step
def _log_proposal(form: int, state: State, shared: bool, precision: float, dof: float) -> float:
    """The density that a split gives to the parts' means and covariances."""
    split, d = state.split, state.split.means.shape[1]
    total = log_normal(
        split.means[SMALLER], split.means[LARGER], split.whitening[WHOLE], form == FULL, precision
    )
    if shared:
        return total
    _combine(split.covariances, WITHIN, dof, WITHIN, 0.0, WITHIN)
    total += log_inverse_wishart(
        form, split.whitening[SMALLER], dof, split.covariances[WITHIN], state.scratch.matrices[0]
    )
    n_entries = d * (d + 1) // 2 if form == FULL else d if form == DIAGONAL else 1
    return total + n_entries * math.log1p(-_share(split))


@step
def _propose(model: Model, state: State, a: int, b: int, splitting: bool, rng: np.random.Generator) -> float:
    """Fill in `state.split`, and return the log ratio of a split, but for the likelihood. NaN is never accepted."""
    split, form = state.split, model.slots.form
    shared, held = model.slots.owner[a] == model.slots.owner[b], _is_held(model, state, a, b)
    _load(model, state, a, WHOLE if splitting else LARGER)
    if splitting:
        split.weights[SMALLER] = split.weights[WHOLE] * math.pow(rng.random(), 1 / (_SHARE_POWER + 1)) / 2
        split.weights[LARGER] = split.weights[WHOLE] - split.weights[SMALLER]
    else:
        _load(model, state, b, SMALLER)
        split.weights[WHOLE] = split.weights[LARGER] + split.weights[SMALLER]
    precision, dof = _widths(model, state, a, held, rng)
    if splitting:
        _draw_gap(model, state, a, precision, rng)
        _add_between(form, split, WHOLE, 0.0 if held else -1.0, WITHIN)
        if not _whiten(form == FULL, split, WITHIN):
            return math.nan
        _draw_covariances(form, state, shared, dof, rng)
    else:
        _pool_parts(form, split, held)
    log_ratio = _log_weights_ratio(model, state, a, splitting) + _log_prior_ratio(model, state, a, shared)
    return log_ratio - _log_proposal(form, state, shared, precision, dof)


@step
def _try(model: Model, rows: Observations, state: State, a: int, b: int, rng: np.random.Generator) -> bool:
    """Split `a`, with the smaller part going to the unused slot `b`, or else merge `b` into `a`."""
    splitting = not state.parameters.active[b]
    sign, jump = (1.0, MOMENT_SPLIT) if splitting else (-1.0, MOMENT_MERGE)
    log_ratio = _propose(model, state, a, b, splitting, rng)
    bounded = min(max(log_ratio, _LOWEST_LOG_RATIO), _HIGHEST_LOG_RATIO)
    state.jumps[jump, 0] += 1
    if not math.log(rng.random()) < sign * (log_ratio - bounded):
        return False
    if not math.log(rng.random()) < sign * bounded + log_likelihood_ratio(model, rows, state, a, b, sign):
        return False
    state.jumps[jump, 1] += 1
    for row in range(len(state.labels)):
        state.split.log_densities[row] += math.log(state.split.ratios[row])
    _store(model, state, a, LARGER if splitting else WHOLE)
    state.parameters.active[b], state.parameters.weights[b] = False, 0.0
    if splitting:
        _store(model, state, b, SMALLER)
    return True


@step
def _partner(blocks: SlotBlocks, parameters: SlotParameters, a: int, rng: np.random.Generator) -> int:
    """An unused slot to split `a` into, a smaller component to merge into it, or `NO_SLOT`."""
    block = blocks.of_slot[a]
    first, end = blocks.first[block], blocks.first[block + 1]
    b = first + draw_below(end - first, rng)
    if b != a:
        smaller = parameters.active[b] and parameters.weights[b] < parameters.weights[a]
        return b if smaller and b >= first + blocks.n_labelled[block] else NO_SLOT
    for slot in range(first, end):
        if not parameters.active[slot]:
            return slot
    return NO_SLOT


@move
def moment_jumps(model: Model, rows: Observations, state: State, rng: np.random.Generator) -> None:
    """Pairs of slots are drawn whether in use or not, so each split and each merge is as likely whatever K is."""
    if state.clock[0] == 0:  # there are no parameters yet
        return
    blocks, changed = model.blocks, False
    set_log_densities(model, rows, state)
    for block in range(len(blocks.varies)):
        first, width = blocks.first[block], blocks.first[block + 1] - blocks.first[block]
        for _ in range(_ATTEMPTS * width * width if blocks.varies[block] else 0):
            a = first + draw_below(width, rng)
            b = _partner(blocks, state.parameters, a, rng) if state.parameters.active[a] else NO_SLOT
            if b != NO_SLOT:
                changed |= _try(model, rows, state, a, b, rng)
    if changed:
        allocate_filled(model, rows, state, len(state.labels), rng)
