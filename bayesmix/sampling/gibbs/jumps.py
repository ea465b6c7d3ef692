"""Metropolis–Hastings moves on the rows of two slots, with all their parameters integrated out.

Two anchor rows are picked. If they share a slot it is split, by sequential allocation (Dahl & Newcomb 2022).
If not, their slots are merged, or now and then reshuffled by the same allocation. A swap exchanges the rows of
two slots that the prior, the weights or labels tell apart. A labelled row never leaves its slot.
"""

import math

import numpy as np

from bayesmix.core.arrays import Ints
from bayesmix.core.compiled import inlined_step, step
from bayesmix.sampling.gibbs.arrays import MERGE, RESHUFFLE, SPLIT, SWAP, Model, Rows, State
from bayesmix.sampling.gibbs.counts import n_clusters
from bayesmix.sampling.gibbs.urn import (
    absorb,
    factorise,
    fill_group,
    log_group_factor,
    log_predictive,
    log_slot_factor,
    move_row,
    posterior_mass,
)
from bayesmix.sampling.linalg import draw_below

_RESHUFFLE_SHARE = 0.2
_FREE, _NOWHERE = -1, -1


@inlined_step
def _is_pinned(rows: Rows, row: int) -> bool:
    return rows.high[row] - rows.low[row] == 1


@step
def _log_target(model: Model, state: State, a: int, b: int) -> float:
    """What slots `a` and `b`, as the urn holds them, add to the log posterior."""
    slots, urn = model.slots, state.urn
    total = log_slot_factor(slots, urn, a) + log_slot_factor(slots, urn, b)
    total += log_group_factor(slots, urn, slots.group[a])
    return total + (log_group_factor(slots, urn, slots.group[b]) if slots.group[b] != slots.group[a] else 0.0)


@step
def _arrange(model: Model, state: State, a: int, b: int, home_of_a: int, home_of_b: int) -> float:
    """Fill the urn with the rows of `a` and of `b` in the given slots, or nowhere, and return the target."""
    slots, urn = model.slots, state.urn
    groups = (slots.group[a], slots.group[b])
    n_groups = 1 + (groups[0] != groups[1])
    for which in range(n_groups):
        fill_group(slots, urn, state.tally, state.parameters.scales[groups[which]], groups[which], a, b)
    if home_of_a != _NOWHERE:
        absorb(slots, urn, state.tally, a, home_of_a)
        absorb(slots, urn, state.tally, b, home_of_b)
    for which in range(n_groups):
        factorise(slots, urn, groups[which], state.scratch.matrices[0])
    return _log_target(model, state, a, b)


@step
def _gather(
    rows: Rows, state: State, a: int, b: int, i: int, j: int, rng: np.random.Generator
) -> tuple[int, int]:
    """List the rows of two slots: anchors and labelled rows, then the rest at random. Returns both counts."""
    members, n_members, n_forced = state.scratch.members, 0, 0
    for row in range(len(state.labels)):
        if state.labels[row] != a and state.labels[row] != b:
            continue
        if row == i or row == j or _is_pinned(rows, row):
            place = n_forced
            n_forced += 1
        else:
            place = n_forced + draw_below(n_members - n_forced + 1, rng)
        members[n_members] = members[place]
        members[place] = row
        n_members += 1
    return n_members, n_forced


@step
def _allocate(
    model: Model, rows: Rows, state: State, a: int, b: int, sizes: tuple[int, int], rng: np.random.Generator
) -> float:
    """Deal the listed rows into `a` and `b`, and return the log probability of that for the unforced ones.

    A row whose `proposal` is free is drawn; any other goes where that says.
    """
    slots, urn, proposal = model.slots, state.urn, state.scratch.proposal
    _arrange(model, state, a, b, _NOWHERE, _NOWHERE)
    log_probability = 0.0
    for place in range(sizes[0]):
        row = state.scratch.members[place]
        if place >= sizes[1]:
            log_odds = 0.0
            for slot in (a, b):
                log_odds = log_predictive(slots, urn, rows.values, row, slot) - log_odds
            odds = posterior_mass(slots, urn.counts[b], b) / posterior_mass(slots, urn.counts[a], a)
            odds *= math.exp(min(max(log_odds, -300.0), 300.0))
            if proposal[place] == _FREE:
                proposal[place] = a if rng.random() * (1 + odds) < 1 else b
            log_probability += math.log((1.0 if proposal[place] == a else odds) / (1 + odds))
        move_row(slots, urn, rows.values, row, proposal[place], 1)
    return log_probability


@step
def _propose_current(state: State, sizes: tuple[int, int], free_the_rest: bool) -> None:
    for place in range(sizes[0]):
        free = free_the_rest and place >= sizes[1]
        state.scratch.proposal[place] = _FREE if free else state.labels[state.scratch.members[place]]


@step
def _settle(state: State, move: int, n_members: int, accepted: bool) -> bool:
    state.moves[move, 0] += 1
    if accepted:
        state.moves[move, 1] += 1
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
def _split(model: Model, rows: Rows, state: State, i: int, j: int, rng: np.random.Generator) -> bool:
    blocks, a = model.blocks, state.labels[i]
    block = blocks.of_slot[a]
    clusters = n_clusters(blocks, state.tally.counts, block)
    n_empty = blocks.first[block + 1] - blocks.first[block] - clusters
    if n_empty == 0 or _is_pinned(rows, j):
        return False
    rank = 0 if blocks.varies[block] else draw_below(n_empty, rng)
    b = _nth_slot(state.tally.counts, blocks.first[block] + blocks.n_labelled[block], rank, False)
    log_ratio = _log_opening(model, state, block, clusters) + math.log(1 - _RESHUFFLE_SHARE)
    log_ratio -= _arrange(model, state, a, b, a, b)
    sizes = _gather(rows, state, a, b, i, j, rng)
    _propose_current(state, sizes, True)
    for place in range(sizes[1]):
        if state.scratch.members[place] == j:
            state.scratch.proposal[place] = b
    log_ratio -= _allocate(model, rows, state, a, b, sizes, rng)
    log_ratio += _log_target(model, state, a, b)
    return _settle(state, SPLIT, sizes[0], math.log(rng.random()) < log_ratio)


@step
def _merge(model: Model, rows: Rows, state: State, i: int, j: int, rng: np.random.Generator) -> bool:
    a, b = state.labels[i], state.labels[j]
    block = model.blocks.of_slot[a]
    clusters = n_clusters(model.blocks, state.tally.counts, block)
    margin = _arrange(model, state, a, b, a, a) - _arrange(model, state, a, b, a, b) - math.log(rng.random())
    margin -= _log_opening(model, state, block, clusters - 1) + math.log(1 - _RESHUFFLE_SHARE)
    # The probability of the reverse split is at most 1, so most merges fail before it is needed.
    if not margin > 0:
        return _settle(state, MERGE, 0, False)
    sizes = _gather(rows, state, a, b, i, j, rng)
    _propose_current(state, sizes, False)
    margin += _allocate(model, rows, state, a, b, sizes, rng)
    for place in range(sizes[0]):
        row = state.scratch.members[place]
        if state.labels[row] == b and _is_pinned(rows, row):
            return False
        state.scratch.proposal[place] = a
    return _settle(state, MERGE, sizes[0], margin > 0)


@step
def _reshuffle(model: Model, rows: Rows, state: State, i: int, j: int, rng: np.random.Generator) -> bool:
    a, b = state.labels[i], state.labels[j]
    sizes = _gather(rows, state, a, b, i, j, rng)
    log_ratio = 0.0
    for proposing in (False, True):
        _propose_current(state, sizes, proposing)
        log_probability = _allocate(model, rows, state, a, b, sizes, rng)
        log_ratio = _log_target(model, state, a, b) - log_probability - log_ratio
    return _settle(state, RESHUFFLE, sizes[0], math.log(rng.random()) < log_ratio)


@step
def jump(model: Model, rows: Rows, state: State, rng: np.random.Generator) -> bool:
    """Try one split, merge or reshuffle, and return whether the partition changed."""
    labels, blocks = state.labels, model.blocks
    i = draw_below(len(labels), rng)
    block, j = blocks.of_slot[labels[i]], i
    if state.counts.n_rows[block] < 2 or blocks.first[block + 1] - blocks.first[block] < 2:
        return False
    while j == i or blocks.of_slot[labels[j]] != block:
        j = draw_below(len(labels), rng)
    if labels[i] == labels[j]:
        return _split(model, rows, state, i, j, rng)
    if rng.random() < _RESHUFFLE_SHARE:
        return _reshuffle(model, rows, state, i, j, rng)
    if labels[j] < blocks.first[block] + blocks.n_labelled[block]:
        return False
    return _merge(model, rows, state, i, j, rng)


@step
def swap(model: Model, rows: Rows, state: State, rng: np.random.Generator) -> bool:
    """Try to exchange the unlabelled rows of two slots, and return whether they were."""
    blocks, counts = model.blocks, state.tally.counts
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
            state.labels[row] if _is_pinned(rows, row) else a + b - state.labels[row]
        )
    _allocate(model, rows, state, a, b, (n_members, n_members), rng)
    log_ratio += _log_target(model, state, a, b)
    keeps_clusters = not varies or min(state.urn.counts[a], state.urn.counts[b]) > 0
    return _settle(state, SWAP, n_members, keeps_clusters and math.log(rng.random()) < log_ratio)
