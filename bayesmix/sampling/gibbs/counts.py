"""The number of components, summed out for moves on the partition and drawn afresh after them.

With n rows in t clusters, of which labels identify L, p(partition, K) is proportional to
p(K) (K − L)!/(K − t)! Γ(Kα)/Γ(Kα + n) times a factor for each cluster (Miller & Harrison 2018). Drawing K from
this is the telescoping step of Frühwirth-Schnatter, Malsiner-Walli & Grün 2021.
"""

import math

import numpy as np

from bayesmix.core.arrays import Ints
from bayesmix.core.compiled import move, step
from bayesmix.sampling.gibbs.arrays import Model, Observations, SlotBlocks, State
from bayesmix.sampling.linalg import draw_index


@step
def n_clusters(blocks: SlotBlocks, sizes: Ints, block: int) -> int:
    """The slots of a block that hold rows, or that labels reserve."""
    total = blocks.n_labelled[block]
    for slot in range(blocks.first[block] + total, blocks.first[block + 1]):
        total += sizes[slot] > 0
    return total


@step
def _tabulate(blocks: SlotBlocks, state: State, block: int, n_rows: int, concentration: float) -> None:
    most, labelled = blocks.first[block + 1] - blocks.first[block], blocks.n_labelled[block]
    log_previous = 0.0
    for clusters in range(labelled, most + 1):
        terms, peak = state.count_probabilities[block, clusters], -math.inf
        for count in range(max(clusters, 1), most + 1):
            terms[count] = (
                blocks.log_count_prior[block, count]
                + (math.lgamma(count - labelled + 1.0) - math.lgamma(count - clusters + 1.0))
                + (math.lgamma(count * concentration) - math.lgamma(count * concentration + n_rows))
            )
            peak = max(peak, terms[count])
        total = 0.0
        for count in range(max(clusters, 1), most + 1):
            terms[count] = math.exp(terms[count] - peak)
            total += terms[count]
        for count in range(max(clusters, 1), most + 1):
            terms[count] /= total
        if clusters > labelled:
            state.openings[block, clusters - 1] = math.exp(peak + math.log(total) - log_previous)
        log_previous = peak + math.log(total)


@move
def update_count_tables(model: Model, rows: Observations, state: State, rng: np.random.Generator) -> None:
    """Tabulate each block whose number of rows has changed."""
    blocks, sizes = model.blocks, state.stats.counts
    for block in range(len(blocks.varies)):
        n_rows = 0
        for slot in range(blocks.first[block], blocks.first[block + 1]):
            n_rows += sizes[slot]
        if blocks.varies[block] and n_rows != state.block_sizes[block]:
            _tabulate(blocks, state, block, n_rows, model.slots.mass[blocks.first[block]])
        state.block_sizes[block] = n_rows


@move
def draw_n_components(model: Model, rows: Observations, state: State, rng: np.random.Generator) -> None:
    """Draw each unknown K, and make that many slots active: the clusters, and the first empty ones."""
    blocks, sizes = model.blocks, state.stats.counts
    for block in range(len(blocks.varies)):
        if not blocks.varies[block]:
            continue
        clusters, first = n_clusters(blocks, sizes, block), blocks.first[block]
        spare = draw_index(state.count_probabilities[block, clusters], rng) - clusters
        for slot in range(first + blocks.n_labelled[block], blocks.first[block + 1]):
            state.parameters.active[slot] = sizes[slot] > 0 or spare > 0
            spare -= sizes[slot] == 0
