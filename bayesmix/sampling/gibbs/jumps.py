"""Metropolis–Hastings moves on the rows of two slots, with all their parameters integrated out.

Two anchor rows are picked. If they share a slot it is split, by sequential allocation (Dahl & Newcomb 2022).
If not, their slots are merged, or now and then reshuffled by the same allocation. With K fixed, a merge alone
leaves a slot empty, which the prior may all but forbid, so a relocation merges two slots and splits a third in one
step. A swap exchanges the rows of two slots that the prior, the weights or labels tell apart. A labelled row never
leaves its slot.
"""

import math

import numpy as np

from bayesmix.core.arrays import Ints
from bayesmix.core.compiled import inlined_step, step
from bayesmix.sampling.gibbs.arrays import MERGE, RELOCATE, RESHUFFLE, SPLIT, SWAP, Model, Rows, State
from bayesmix.sampling.gibbs.conjugate import (
    absorb,
    factorise,
    fill_group,
    log_group_factor,
    log_predictive,
    log_slot_factor,
    move_row,
    posterior_mass,
)
from bayesmix.sampling.gibbs.counts import n_clusters
from bayesmix.sampling.linalg import draw_below

_RESHUFFLE_SHARE = 0.15
_RELOCATE_SHARE = 0.6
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
    if home_of_b != _NOWHERE:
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
        if row in (i, j) or _is_pinned(rows, row):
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
    """Deal the listed rows into `a` and `b`, which the urn has empty, and return the unforced ones' log probability.

    A row whose `proposal` is free is drawn; any other goes where that says.
    """
    slots, urn, proposal = model.slots, state.urn, state.scratch.proposal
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
def _propose_split(
    model: Model, rows: Rows, state: State, i: int, j: int, b: int, heir: int, rng: np.random.Generator
) -> tuple[float, int]:
    """Split the anchors' slot, with `j` going to `b`, whose own rows are taken to be in `heir`.

    Returns the log ratio of targets over the proposal's probability, and how many rows were listed.
    """
    a = state.labels[i]
    log_ratio = -_arrange(model, state, a, b, a, heir)
    sizes = _gather(rows, state, a, a, i, j, rng)
    _propose_current(state, sizes, True)
    for place in range(sizes[1]):
        if state.scratch.members[place] == j:
            state.scratch.proposal[place] = b
    _arrange(model, state, a, b, _NOWHERE, heir)
    log_ratio -= _allocate(model, rows, state, a, b, sizes, rng)
    return log_ratio + _log_target(model, state, a, b), sizes[0]


@step
def _propose_merge(
    model: Model, rows: Rows, state: State, i: int, j: int, least: float, rng: np.random.Generator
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
        if state.labels[row] == b and _is_pinned(rows, row):
            return -math.inf
    _propose_current(state, sizes, False)
    _arrange(model, state, a, b, _NOWHERE, _NOWHERE)
    return log_ratio + _allocate(model, rows, state, a, b, sizes, rng)


@step
def _pour(labels: Ints, source: int, slot: int) -> None:
    for row in range(len(labels)):
        labels[row] = slot if labels[row] == source else labels[row]


@step
def _split(model: Model, rows: Rows, state: State, i: int, j: int, rng: np.random.Generator) -> bool:
    blocks = model.blocks
    block = blocks.of_slot[state.labels[i]]
    clusters = n_clusters(blocks, state.tally.counts, block)
    n_empty = blocks.first[block + 1] - blocks.first[block] - clusters
    if n_empty == 0 or _is_pinned(rows, j):
        return False
    rank = 0 if blocks.varies[block] else draw_below(n_empty, rng)
    b = _nth_slot(state.tally.counts, blocks.first[block] + blocks.n_labelled[block], rank, False)
    log_ratio, n_members = _propose_split(model, rows, state, i, j, b, b, rng)
    log_ratio += _log_opening(model, state, block, clusters)
    return _settle(state, SPLIT, n_members, math.log(rng.random()) < log_ratio)


@step
def _merge(model: Model, rows: Rows, state: State, i: int, j: int, rng: np.random.Generator) -> bool:
    block = model.blocks.of_slot[state.labels[i]]
    clusters = n_clusters(model.blocks, state.tally.counts, block)
    least = math.log(rng.random()) + _log_opening(model, state, block, clusters - 1)
    accepted = _propose_merge(model, rows, state, i, j, least, rng) > least
    if accepted:
        _pour(state.labels, state.labels[j], state.labels[i])
    return _settle(state, MERGE, 0, accepted)


@step
def _relocate(model: Model, rows: Rows, state: State, i: int, j: int, rng: np.random.Generator) -> bool:
    labels, counts, a, b = state.labels, state.tally.counts, state.labels[i], state.labels[j]
    staying = leaving = draw_below(len(labels), rng)
    third = labels[staying]
    if third in (a, b) or counts[third] < 2 or model.blocks.of_slot[third] != model.blocks.of_slot[a]:
        return False
    while leaving == staying or labels[leaving] != third:
        leaving = draw_below(len(labels), rng)
    if _is_pinned(rows, leaving):
        return False
    # The two pairs of anchors trade roles in the reverse move.
    log_ratio = math.log((counts[third] - 1) / (counts[a] + counts[b] - 1))
    log_ratio += _propose_merge(model, rows, state, i, j, -math.inf, rng)
    gain, n_members = _propose_split(model, rows, state, staying, leaving, b, a, rng)
    accepted = math.log(rng.random()) < log_ratio + gain
    if accepted:
        _pour(labels, b, a)
    return _settle(state, RELOCATE, n_members, accepted)


@step
def _reshuffle(model: Model, rows: Rows, state: State, i: int, j: int, rng: np.random.Generator) -> bool:
    a, b = state.labels[i], state.labels[j]
    sizes = _gather(rows, state, a, b, i, j, rng)
    log_ratio = 0.0
    for proposing in (False, True):
        _propose_current(state, sizes, proposing)
        _arrange(model, state, a, b, _NOWHERE, _NOWHERE)
        log_probability = _allocate(model, rows, state, a, b, sizes, rng)
        log_ratio = _log_target(model, state, a, b) - log_probability - log_ratio
    return _settle(state, RESHUFFLE, sizes[0], math.log(rng.random()) < log_ratio)


@step
def jump(model: Model, rows: Rows, state: State, rng: np.random.Generator) -> bool:
    """Try one split, merge, reshuffle or relocation, and return whether the partition changed."""
    labels, blocks = state.labels, model.blocks
    i = draw_below(len(labels), rng)
    block, j = blocks.of_slot[labels[i]], i
    if state.counts.n_rows[block] < 2 or blocks.first[block + 1] - blocks.first[block] < 2:
        return False
    while j == i or blocks.of_slot[labels[j]] != block:
        j = draw_below(len(labels), rng)
    together, lot = labels[i] == labels[j], rng.random()
    if lot < _RESHUFFLE_SHARE:
        return not together and _reshuffle(model, rows, state, i, j, rng)
    if lot < _RESHUFFLE_SHARE + _RELOCATE_SHARE and not blocks.varies[block]:
        return not together and _relocate(model, rows, state, i, j, rng)
    if together:
        return _split(model, rows, state, i, j, rng)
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
    _arrange(model, state, a, b, _NOWHERE, _NOWHERE)
    _allocate(model, rows, state, a, b, (n_members, n_members), rng)
    log_ratio += _log_target(model, state, a, b)
    keeps_clusters = not varies or min(state.urn.counts[a], state.urn.counts[b]) > 0
    return _settle(state, SWAP, n_members, keeps_clusters and math.log(rng.random()) < log_ratio)
