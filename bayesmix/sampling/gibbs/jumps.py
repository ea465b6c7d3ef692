"""Moves on the partition alone, with all parameters integrated out: jumps on the rows of two slots, and a scan.

A jump picks two anchor rows. If they share a slot it is split, by sequential allocation (Dahl & Newcomb 2022).
If not, their slots are merged, or now and then reshuffled by the same allocation. With K fixed, a merge alone
leaves a slot empty, which the prior may all but forbid, so a relocation merges two slots and splits a third in one
step. A swap exchanges the rows of two slots that the prior, the weights or labels tell apart. A labelled row never
leaves its slot.

The scan moves each row in turn given all the others, within its block (Neal 2000, algorithm 3), with an unknown K
summed out (Miller & Harrison 2018). It frees the rows that a component in many dimensions has fitted itself to.
"""

import math

import numpy as np

from bayesmix.core.arrays import Ints
from bayesmix.core.compiled import inlined_step, move, step
from bayesmix.sampling.gibbs.arrays import (
    MERGE,
    NO_SLOT,
    RELOCATE,
    RESHUFFLE,
    SPLIT,
    SWAP,
    Model,
    Observations,
    State,
)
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
    update_stats,
)
from bayesmix.sampling.gibbs.counts import n_clusters
from bayesmix.sampling.linalg import draw_below, draw_index

# Shares of the proposals. A reshuffle costs two allocations and leaves K as it is, so it is rare. With K fixed,
# most are relocations, since splits and merges then need an empty slot.
_RESHUFFLE_SHARE = 0.15
_RELOCATE_SHARE = 0.6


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
    if home_of_a != NO_SLOT:
        absorb(slots, posterior, state.stats, a, home_of_a)
    if home_of_b != NO_SLOT:
        absorb(slots, posterior, state.stats, b, home_of_b)
    for which in range(n_owners):
        factorise(slots, posterior, owners[which], state.scratch.matrices[0])
    for slot in (a, b):
        arrange_categories(
            state, slot, a if home_of_a == slot else NO_SLOT, b if home_of_b == slot else NO_SLOT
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
def _allocate(
    model: Model,
    rows: Observations,
    state: State,
    a: int,
    b: int,
    sizes: tuple[int, int],
    rng: np.random.Generator,
) -> float:
    """Deal the listed rows into `a` and `b`, which start empty, and return the unforced ones' log probability.

    A row whose `proposal` is `NO_SLOT` is drawn; any other goes where that says.
    """
    proposal, log_probability = state.scratch.proposal, 0.0
    for place in range(sizes[0]):
        row = state.scratch.members[place]
        if place >= sizes[1]:
            odds = _odds(model, rows, state, row, a, b)
            if proposal[place] == NO_SLOT:
                proposal[place] = a if rng.random() * (1 + odds) < 1 else b
            log_probability += math.log((1.0 if proposal[place] == a else odds) / (1 + odds))
        move_row(model.slots, state.posterior, rows.values, row, proposal[place], 1)
        move_categories(rows, state, row, proposal[place], 1)
    return log_probability


@step
def _propose_current(state: State, sizes: tuple[int, int], free_the_rest: bool) -> None:
    for place in range(sizes[0]):
        free = free_the_rest and place >= sizes[1]
        state.scratch.proposal[place] = NO_SLOT if free else state.labels[state.scratch.members[place]]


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
        return math.log(state.openings[block, clusters])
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
    rng: np.random.Generator,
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
    _arrange(model, state, a, b, NO_SLOT, heir)
    log_ratio -= _allocate(model, rows, state, a, b, sizes, rng)
    return log_ratio + _log_target(model, state, a, b), sizes[0]


@step
def _propose_merge(
    model: Model, rows: Observations, state: State, i: int, j: int, least: float, rng: np.random.Generator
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
    _propose_current(state, sizes, False)
    _arrange(model, state, a, b, NO_SLOT, NO_SLOT)
    return log_ratio + _allocate(model, rows, state, a, b, sizes, rng)


@step
def _relabel(labels: Ints, source: int, slot: int) -> None:
    for row in range(len(labels)):
        labels[row] = slot if labels[row] == source else labels[row]


@step
def _split(model: Model, rows: Observations, state: State, i: int, j: int, rng: np.random.Generator) -> bool:
    blocks = model.blocks
    block = blocks.of_slot[state.labels[i]]
    clusters = n_clusters(blocks, state.stats.counts, block)
    n_empty = blocks.first[block + 1] - blocks.first[block] - clusters
    if n_empty == 0 or _is_labelled(rows, j):
        return False
    rank = 0 if blocks.varies[block] else draw_below(n_empty, rng)
    b = _nth_slot(state.stats.counts, blocks.first[block] + blocks.n_labelled[block], rank, False)
    log_ratio, n_members = _propose_split(model, rows, state, i, j, b, b, rng)
    log_ratio += _log_opening(model, state, block, clusters)
    return _conclude(state, SPLIT, n_members, math.log(rng.random()) < log_ratio)


@step
def _merge(model: Model, rows: Observations, state: State, i: int, j: int, rng: np.random.Generator) -> bool:
    block = model.blocks.of_slot[state.labels[i]]
    clusters = n_clusters(model.blocks, state.stats.counts, block)
    least = math.log(rng.random()) + _log_opening(model, state, block, clusters - 1)
    accepted = _propose_merge(model, rows, state, i, j, least, rng) > least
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
    log_ratio += _propose_merge(model, rows, state, i, j, -math.inf, rng)
    gain, n_members = _propose_split(model, rows, state, staying, leaving, b, a, rng)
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
        _arrange(model, state, a, b, NO_SLOT, NO_SLOT)
        log_probability = _allocate(model, rows, state, a, b, sizes, rng)
        log_ratio = _log_target(model, state, a, b) - log_probability - log_ratio
    return _conclude(state, RESHUFFLE, sizes[0], math.log(rng.random()) < log_ratio)


@step
def _try_jump(model: Model, rows: Observations, state: State, rng: np.random.Generator) -> bool:
    """Try one split, merge, reshuffle or relocation, and return whether the partition changed."""
    labels, blocks = state.labels, model.blocks
    i = draw_below(len(labels), rng)
    block, j = blocks.of_slot[labels[i]], i
    if state.block_sizes[block] < 2 or blocks.first[block + 1] - blocks.first[block] < 2:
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
    _arrange(model, state, a, b, NO_SLOT, NO_SLOT)
    _allocate(model, rows, state, a, b, (n_members, n_members), rng)
    log_ratio += _log_target(model, state, a, b)
    keeps_clusters = not varies or min(state.posterior.counts[a], state.posterior.counts[b]) > 0
    return _conclude(state, SWAP, n_members, keeps_clusters and math.log(rng.random()) < log_ratio)


@move
def jump(model: Model, rows: Observations, state: State, rng: np.random.Generator) -> None:
    if _try_jump(model, rows, state, rng):
        update_stats(model, rows, state, rng)


@move
def swap(model: Model, rows: Observations, state: State, rng: np.random.Generator) -> None:
    if _try_swap(model, rows, state, rng):
        update_stats(model, rows, state, rng)


@move
def scan(model: Model, rows: Observations, state: State, rng: np.random.Generator) -> None:
    slots, blocks, posterior, labels = model.slots, model.blocks, state.posterior, state.labels
    for owner in range(len(slots.owner)):
        arrange_categories(state, owner, owner, -1)
        if slots.owner[owner] == owner:
            condition(slots, posterior, state.stats, state.parameters, owner, -1, -1)
            factorise(slots, posterior, owner, state.scratch.matrices[0])
    odds, candidates = state.scratch.odds, state.scratch.places
    for block in range(len(blocks.varies)):
        first, last, varies = blocks.first[block], blocks.first[block + 1], blocks.varies[block]
        clusters = n_clusters(blocks, posterior.counts, block)
        for row in range(len(labels)):
            home = labels[row]
            if not first <= home < last or last - first == 1 or rows.high[row] - rows.low[row] == 1:
                continue
            move_row(slots, posterior, rows.values, row, home, -1)
            move_categories(rows, state, row, home, -1)
            clusters -= posterior.counts[home] == 0
            # With K unknown the empty slots are alike, and the first stands for them all.
            n_candidates, fresh, peak = 0, -1, -math.inf
            for slot in range(first, last):
                if varies and posterior.counts[slot] == 0:
                    if fresh >= 0:
                        continue
                    fresh = slot
                odds[n_candidates] = log_predictive(slots, posterior, rows.values, row, slot)
                odds[n_candidates] += log_category_predictive(slots, rows, state, row, slot)
                peak = max(peak, odds[n_candidates])
                candidates[n_candidates] = slot
                n_candidates += 1
                if varies and n_candidates > clusters:
                    break
            for place in range(n_candidates):
                slot = candidates[place]
                odds[place] = math.exp(odds[place] - peak) * posterior_mass(
                    slots, posterior.counts[slot], slot
                )
                if slot == fresh:
                    odds[place] *= state.openings[block, clusters]
            home = labels[row] = candidates[draw_index(odds[:n_candidates], rng)]
            clusters += posterior.counts[home] == 0
            move_row(slots, posterior, rows.values, row, home, 1)
            move_categories(rows, state, row, home, 1)
    update_stats(model, rows, state, rng)
