"""Metropolis–Hastings moves on the rows of two slots, with all their parameters integrated out.

Two anchor rows are picked. If they share a slot it is split, by sequential allocation (Dahl & Newcomb 2022).
If not, their slots are merged, or now and then reshuffled by the same allocation. With K fixed, a merge alone
leaves a slot empty, which the prior may all but forbid, so a relocation merges two slots and splits a third in one
step. A swap exchanges the rows of two slots that the prior, the weights or labels tell apart. A labelled row never
leaves its slot.

Where K is unknown, some splits and merges are *launched*: they start from two-means and go on by restricted Gibbs
scans (Jain & Neal 2004). Half of those pick both anchors in one slot, which among many clusters chance seldom does.
"""

import math

import numpy as np

from bayesmix.core.arrays import Ints
from bayesmix.core.compiled import inlined_step, move, step
from bayesmix.sampling.gibbs.arrays import MERGE, RELOCATE, RESHUFFLE, SPLIT, SWAP, Model, Observations, State
from bayesmix.sampling.gibbs.categorical import (
    arrange_categories,
    log_category_factor,
    log_category_predictive,
    move_categories,
)
from bayesmix.sampling.gibbs.conjugate import (
    absorb,
    condition,
    factorise,
    log_covariance_factor,
    log_predictive,
    log_slot_factor,
    move_row,
    posterior_mass,
)
from bayesmix.sampling.gibbs.counts import n_clusters
from bayesmix.sampling.gibbs.launch import two_means
from bayesmix.sampling.gibbs.statistics import update_stats
from bayesmix.sampling.linalg import draw_below

# Shares of the proposals. A reshuffle costs two allocations and leaves K as it is, so it is rare. With K fixed,
# most are relocations, since splits and merges then need an empty slot.
_RESHUFFLE_SHARE = 0.15
_RELOCATE_SHARE = 0.6
# A launched split costs three plain ones, and is needed only until the clear clusters are found.
_LAUNCHED_SHARE = 0.2
_FREE, _NOWHERE = -1, -1


@inlined_step
def _is_labelled(rows: Observations, row: int) -> bool:
    return rows.high[row] - rows.low[row] == 1


@step
def _log_target(model: Model, state: State, a: int, b: int) -> float:
    """What slots `a` and `b`, as `state.posterior` has them, add to the log posterior."""
    slots, posterior = model.slots, state.posterior
    total = log_slot_factor(slots, posterior, a) + log_slot_factor(slots, posterior, b)
    total += log_category_factor(slots, state, a) + log_category_factor(slots, state, b)
    total += log_covariance_factor(slots, posterior, slots.owner[a])
    return total + (
        log_covariance_factor(slots, posterior, slots.owner[b]) if slots.owner[b] != slots.owner[a] else 0.0
    )


@step
def _arrange(model: Model, state: State, a: int, b: int, home_of_a: int, home_of_b: int) -> float:
    """Condition on the rows of `a` and of `b` in the given slots, or nowhere, and return the target."""
    slots, posterior = model.slots, state.posterior
    owners = (slots.owner[a], slots.owner[b])
    n_owners = 1 + (owners[0] != owners[1])
    for which in range(n_owners):
        condition(slots, posterior, state.stats, state.parameters, owners[which], a, b)
    if home_of_a != _NOWHERE:
        absorb(slots, posterior, state.stats, a, home_of_a)
    if home_of_b != _NOWHERE:
        absorb(slots, posterior, state.stats, b, home_of_b)
    for which in range(n_owners):
        factorise(slots, posterior, owners[which], state.scratch.matrices[0])
    for slot in (a, b):
        arrange_categories(
            state, slot, a if home_of_a == slot else _NOWHERE, b if home_of_b == slot else _NOWHERE
        )
    return _log_target(model, state, a, b)


@step
def _gather(
    rows: Observations, state: State, a: int, b: int, i: int, j: int, rng: np.random.Generator
) -> tuple[int, int]:
    """List the rows of two slots: anchors and labelled rows, then the rest at random. Returns both counts."""
    members, n_members, n_forced = state.scratch.members, 0, 0
    for row in range(len(state.labels)):
        if state.labels[row] != a and state.labels[row] != b:
            continue
        if row in (i, j) or _is_labelled(rows, row):
            place = n_forced
            n_forced += 1
        else:
            place = n_forced + draw_below(n_members - n_forced + 1, rng)
        members[n_members] = members[place]
        members[place] = row
        n_members += 1
    return n_members, n_forced


@step
def _odds(model: Model, rows: Observations, state: State, row: int, a: int, b: int) -> float:
    """Of `b` against `a`, for a row that is in neither."""
    slots, posterior, log_odds = model.slots, state.posterior, 0.0
    for slot in (a, b):
        log_odds = log_predictive(slots, posterior, rows.values, row, slot) - log_odds
        log_odds += log_category_predictive(slots, rows, state, row, slot)
    odds = posterior_mass(slots, posterior.counts[b], b) / posterior_mass(slots, posterior.counts[a], a)
    return odds * math.exp(min(max(log_odds, -300.0), 300.0))


@step
def _move(model: Model, rows: Observations, state: State, place: int, slot: int, sign: int) -> None:
    move_row(model.slots, state.posterior, rows.values, state.scratch.members[place], slot, sign)
    move_categories(rows, state, state.scratch.members[place], slot, sign)


@step
def _launch(
    model: Model,
    rows: Observations,
    state: State,
    a: int,
    b: int,
    sizes: tuple[int, int],
    rng: np.random.Generator,
) -> None:
    """Put the listed rows where two-means has them, and then draw each again given all the others."""
    launch = state.scratch.launch
    for place in range(sizes[0]):
        if place < sizes[1]:
            launch[place] = state.scratch.proposal[place]
        _move(model, rows, state, place, launch[place], 1)
    for place in range(sizes[1], sizes[0]):
        _move(model, rows, state, place, launch[place], -1)
        odds = _odds(model, rows, state, state.scratch.members[place], a, b)
        launch[place] = a if rng.random() * (1 + odds) < 1 else b
        _move(model, rows, state, place, launch[place], 1)


@step
def _allocate(
    model: Model,
    rows: Observations,
    state: State,
    a: int,
    b: int,
    sizes: tuple[int, int],
    launched: bool,
    rng: np.random.Generator,
) -> float:
    """Deal the listed rows into `a` and `b`, which start empty, and return the unforced ones' log probability.

    A row whose `proposal` is free is drawn; any other goes where that says.
    """
    proposal, log_probability = state.scratch.proposal, 0.0
    if launched:
        _launch(model, rows, state, a, b, sizes, rng)
    for place in range(sizes[1] if launched else 0, sizes[0]):
        if launched:
            _move(model, rows, state, place, state.scratch.launch[place], -1)
        if place >= sizes[1]:
            odds = _odds(model, rows, state, state.scratch.members[place], a, b)
            if proposal[place] == _FREE:
                proposal[place] = a if rng.random() * (1 + odds) < 1 else b
            log_probability += math.log((1.0 if proposal[place] == a else odds) / (1 + odds))
        _move(model, rows, state, place, proposal[place], 1)
    return log_probability


@step
def _propose_current(state: State, sizes: tuple[int, int], free_the_rest: bool) -> None:
    for place in range(sizes[0]):
        free = free_the_rest and place >= sizes[1]
        state.scratch.proposal[place] = _FREE if free else state.labels[state.scratch.members[place]]


@step
def _conclude(state: State, proposed: int, n_members: int, accepted: bool) -> bool:
    state.jumps[proposed, 0] += 1
    if accepted:
        state.jumps[proposed, 1] += 1
        for place in range(n_members):
            state.labels[state.scratch.members[place]] = state.scratch.proposal[place]
    return accepted


@step
def _log_opening(model: Model, state: State, block: int, clusters: int) -> float:
    """The log prior odds of one cluster more than `clusters`, in whichever empty slot."""
    if model.blocks.varies[block]:
        return math.log(state.counts.openings[block, clusters])
    return math.log(model.blocks.first[block + 1] - model.blocks.first[block] - clusters)


@step
def _nth_slot(sizes: Ints, first: int, rank: int, occupied: bool) -> int:
    slot = first - 1
    while rank >= 0:
        slot += 1
        rank -= (sizes[slot] > 0) == occupied
    return slot


@step
def _propose_split(
    model: Model,
    rows: Observations,
    state: State,
    i: int,
    j: int,
    b: int,
    heir: int,
    launched: bool,
    rng: np.random.Generator,
) -> tuple[float, int]:
    """Split the anchors' slot, with `j` going to `b`, whose own rows are taken to be in `heir`.

    Returns the log ratio of targets over the proposal's probability, and how many rows were listed.
    """
    a = state.labels[i]
    log_ratio = -_arrange(model, state, a, b, a, heir)
    sizes = _gather(rows, state, a, a, i, j, rng)
    if launched and not two_means(rows, state, i, j, a, b, sizes[0]):
        return -math.inf, 0
    _propose_current(state, sizes, True)
    for place in range(sizes[1]):
        if state.scratch.members[place] == j:
            state.scratch.proposal[place] = b
    _arrange(model, state, a, b, _NOWHERE, heir)
    log_ratio -= _allocate(model, rows, state, a, b, sizes, launched, rng)
    return log_ratio + _log_target(model, state, a, b), sizes[0]


@step
def _propose_merge(
    model: Model,
    rows: Observations,
    state: State,
    i: int,
    j: int,
    least: float,
    launched: bool,
    rng: np.random.Generator,
) -> float:
    """The log ratio of targets, times the probability of the reverse split, for moving `j`'s slot into `i`'s.

    That probability is at most 1, so a merge that cannot reach `least` fails without it.
    """
    a, b = state.labels[i], state.labels[j]
    log_ratio = _arrange(model, state, a, b, a, a) - _arrange(model, state, a, b, a, b)
    if not log_ratio > least:
        return -math.inf
    sizes = _gather(rows, state, a, b, i, j, rng)
    for place in range(sizes[1]):
        row = state.scratch.members[place]
        if state.labels[row] == b and _is_labelled(rows, row):
            return -math.inf
    if launched and not two_means(rows, state, i, j, a, b, sizes[0]):
        return -math.inf
    _propose_current(state, sizes, False)
    _arrange(model, state, a, b, _NOWHERE, _NOWHERE)
    return log_ratio + _allocate(model, rows, state, a, b, sizes, launched, rng)


@step
def _relabel(labels: Ints, source: int, slot: int) -> None:
    for row in range(len(labels)):
        labels[row] = slot if labels[row] == source else labels[row]


@step
def _log_anchor_odds(state: State, block: int, n_members: int, launched: bool) -> float:
    """How much likelier a merge is to pick its anchors than the split that undoes it."""
    return math.log((n_members - 1) / (state.counts.n_rows[block] - 1)) if launched else 0.0


@step
def _split(
    model: Model, rows: Observations, state: State, i: int, j: int, launched: bool, rng: np.random.Generator
) -> bool:
    blocks = model.blocks
    block = blocks.of_slot[state.labels[i]]
    clusters = n_clusters(blocks, state.stats.counts, block)
    n_empty = blocks.first[block + 1] - blocks.first[block] - clusters
    if n_empty == 0 or _is_labelled(rows, j):
        return False
    rank = 0 if blocks.varies[block] else draw_below(n_empty, rng)
    b = _nth_slot(state.stats.counts, blocks.first[block] + blocks.n_labelled[block], rank, False)
    log_ratio, n_members = _propose_split(model, rows, state, i, j, b, b, launched, rng)
    log_ratio += _log_opening(model, state, block, clusters)
    log_ratio += _log_anchor_odds(state, block, state.stats.counts[state.labels[i]], launched)
    return _conclude(state, SPLIT, n_members, math.log(rng.random()) < log_ratio)


@step
def _merge(
    model: Model, rows: Observations, state: State, i: int, j: int, launched: bool, rng: np.random.Generator
) -> bool:
    block = model.blocks.of_slot[state.labels[i]]
    clusters = n_clusters(model.blocks, state.stats.counts, block)
    least = math.log(rng.random()) + _log_opening(model, state, block, clusters - 1)
    n_members = state.stats.counts[state.labels[i]] + state.stats.counts[state.labels[j]]
    least += _log_anchor_odds(state, block, n_members, launched)
    accepted = _propose_merge(model, rows, state, i, j, least, launched, rng) > least
    if accepted:
        _relabel(state.labels, state.labels[j], state.labels[i])
    return _conclude(state, MERGE, 0, accepted)


@step
def _relocate(
    model: Model, rows: Observations, state: State, i: int, j: int, rng: np.random.Generator
) -> bool:
    labels, counts, a, b = state.labels, state.stats.counts, state.labels[i], state.labels[j]
    staying = leaving = draw_below(len(labels), rng)
    third = labels[staying]
    if third in (a, b) or counts[third] < 2 or model.blocks.of_slot[third] != model.blocks.of_slot[a]:
        return False
    while leaving == staying or labels[leaving] != third:
        leaving = draw_below(len(labels), rng)
    if _is_labelled(rows, leaving):
        return False
    # The two pairs of anchors trade roles in the reverse move.
    log_ratio = math.log((counts[third] - 1) / (counts[a] + counts[b] - 1))
    log_ratio += _propose_merge(model, rows, state, i, j, -math.inf, False, rng)
    gain, n_members = _propose_split(model, rows, state, staying, leaving, b, a, False, rng)
    accepted = math.log(rng.random()) < log_ratio + gain
    if accepted:
        _relabel(labels, b, a)
    return _conclude(state, RELOCATE, n_members, accepted)


@step
def _reshuffle(
    model: Model, rows: Observations, state: State, i: int, j: int, rng: np.random.Generator
) -> bool:
    a, b = state.labels[i], state.labels[j]
    sizes = _gather(rows, state, a, b, i, j, rng)
    log_ratio = 0.0
    for proposing in (False, True):
        _propose_current(state, sizes, proposing)
        _arrange(model, state, a, b, _NOWHERE, _NOWHERE)
        log_probability = _allocate(model, rows, state, a, b, sizes, False, rng)
        log_ratio = _log_target(model, state, a, b) - log_probability - log_ratio
    return _conclude(state, RESHUFFLE, sizes[0], math.log(rng.random()) < log_ratio)


@step
def try_jump(
    model: Model, rows: Observations, state: State, launched: bool, rng: np.random.Generator
) -> bool:
    """Try one split, merge, reshuffle or relocation, and return whether the partition changed."""
    labels, blocks = state.labels, model.blocks
    i = draw_below(len(labels), rng)
    block, j = blocks.of_slot[labels[i]], i
    if state.counts.n_rows[block] < 2 or blocks.first[block + 1] - blocks.first[block] < 2:
        return False
    launched = launched and blocks.varies[block]
    within = launched and rng.random() < 0.5
    if within and state.stats.counts[labels[i]] < 2:
        return False
    while j == i or blocks.of_slot[labels[j]] != block or (within and labels[j] != labels[i]):
        j = draw_below(len(labels), rng)
    together, lot = labels[i] == labels[j], 1.0 if launched else rng.random()
    if lot < _RESHUFFLE_SHARE:
        return not together and _reshuffle(model, rows, state, i, j, rng)
    if lot < _RESHUFFLE_SHARE + _RELOCATE_SHARE and not blocks.varies[block]:
        return not together and _relocate(model, rows, state, i, j, rng)
    if together:
        return launched == within and _split(model, rows, state, i, j, launched, rng)
    if labels[j] < blocks.first[block] + blocks.n_labelled[block]:
        return False
    return _merge(model, rows, state, i, j, launched, rng)


@step
def _try_swap(model: Model, rows: Observations, state: State, rng: np.random.Generator) -> bool:
    """Try to exchange the unlabelled rows of two slots, and return whether they were."""
    blocks, counts = model.blocks, state.stats.counts
    block = draw_below(len(blocks.varies), rng)
    first, varies = blocks.first[block], blocks.varies[block]
    n_slots = n_clusters(blocks, counts, block) if varies else blocks.first[block + 1] - first
    if n_slots < 2:
        return False
    a = draw_below(n_slots, rng)
    b = (a + 1 + draw_below(n_slots - 1, rng)) % n_slots
    a = _nth_slot(counts, first, a, True) if varies else first + a
    b = _nth_slot(counts, first, b, True) if varies else first + b
    log_ratio = -_arrange(model, state, a, b, a, b)
    n_members = _gather(rows, state, a, b, -1, -1, rng)[0]
    for place in range(n_members):
        row = state.scratch.members[place]
        state.scratch.proposal[place] = (
            state.labels[row] if _is_labelled(rows, row) else a + b - state.labels[row]
        )
    _arrange(model, state, a, b, _NOWHERE, _NOWHERE)
    _allocate(model, rows, state, a, b, (n_members, n_members), False, rng)
    log_ratio += _log_target(model, state, a, b)
    keeps_clusters = not varies or min(state.posterior.counts[a], state.posterior.counts[b]) > 0
    return _conclude(state, SWAP, n_members, keeps_clusters and math.log(rng.random()) < log_ratio)


@move
def jump(model: Model, rows: Observations, state: State, rng: np.random.Generator) -> None:
    if try_jump(model, rows, state, rng.random() < _LAUNCHED_SHARE, rng):
        update_stats(model, rows, state, rng)


@move
def swap(model: Model, rows: Observations, state: State, rng: np.random.Generator) -> None:
    if _try_swap(model, rows, state, rng):
        update_stats(model, rows, state, rng)
