"""The collapsed Gibbs scan: each row in turn is moved given all the others, within its block.

Weights, means and covariances are integrated out (Neal 2000, algorithm 3), and so is an unknown K (Miller &
Harrison 2018). It frees the rows that a component in many dimensions has fitted itself to.
"""

import math

import numpy as np

from bayesmix.core.compiled import move
from bayesmix.sampling.gibbs.arrays import Model, Observations, State
from bayesmix.sampling.gibbs.categorical import arrange_categories, log_category_predictive, move_categories
from bayesmix.sampling.gibbs.conjugate import condition, factorise, log_predictive, move_row, posterior_mass
from bayesmix.sampling.gibbs.counts import n_clusters
from bayesmix.sampling.gibbs.statistics import update_stats
from bayesmix.sampling.linalg import draw_index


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
                    odds[place] *= state.counts.openings[block, clusters]
            home = labels[row] = candidates[draw_index(odds[:n_candidates], rng)]
            clusters += posterior.counts[home] == 0
            move_row(slots, posterior, rows.values, row, home, 1)
            move_categories(rows, state, row, home, 1)
    update_stats(model, rows, state, rng)
