"""The sufficient statistics of a partition."""

import numpy as np

from bayesmix.core.arrays import Floats
from bayesmix.core.compiled import move, step
from bayesmix.core.covariance_types import FULL
from bayesmix.sampling.gibbs.arrays import Model, Observations, State, SufficientStats
from bayesmix.sampling.gibbs.categorical import count_categories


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
