"""Sums over all the ways to match one mixture's components with another's."""

import math

from bayesmix.core.arrays import Floats
from bayesmix.core.compiled import lean_kernel, step

# A mixture whose best conceivable matching is this many nats below the sum so far is skipped.
_NEGLIGIBLE = 16.0


@step
def _peak(terms: Floats, draw: int, row: int, partition: int) -> float:
    peak = -math.inf
    for column in range(terms.shape[3]):
        value = terms[draw, row, partition, column]
        peak = value if value > peak else peak
    return peak


@step
def _scaled_permanent(terms: Floats, draw: int, partition: int, matrix: Floats, sums: Floats) -> float:
    """With each row over its largest entry. `sums[columns]` matches that set of columns with the first rows."""
    size = len(matrix)
    for row in range(size):
        peak = _peak(terms, draw, row, partition)
        for column in range(size):
            gap = terms[draw, row, partition, column] - peak
            matrix[row, column] = math.exp(gap) if gap > -200 else 0.0
    for columns in range(len(sums)):
        sums[columns] = 0.0
    sums[0] = 1.0
    for columns in range(len(sums) - 1):
        if sums[columns] == 0:
            continue
        row = 0
        for column in range(size):
            row += columns >> column & 1
        for column in range(size):
            if not columns >> column & 1:
                sums[columns | 1 << column] += sums[columns] * matrix[row, column]
    return sums[-1]


@lean_kernel
def log_sum_of_permanents(terms: Floats, bounds: Floats, matrix: Floats, sums: Floats, out: Floats) -> None:
    """For each draw, log Σ over partitions and permutations π of exp Σₖ terms[draw, k, partition, π(k)].

    `bounds` (partitions,), `matrix` (K, K) and `sums` (2^K,) are scratch.
    """
    for draw in range(len(terms)):
        best = 0
        for partition in range(len(bounds)):
            bounds[partition] = 0.0
            for row in range(len(matrix)):
                bounds[partition] += _peak(terms, draw, row, partition)
            best = partition if bounds[partition] > bounds[best] else best
        total, floor = 0.0, -math.inf
        for turn in range(len(bounds)):
            partition = (best + turn) % len(bounds)
            gap = bounds[partition] - bounds[best]
            if gap > floor:
                total += math.exp(gap) * _scaled_permanent(terms, draw, partition, matrix, sums)
                floor = math.log(total) - _NEGLIGIBLE
        out[draw] = bounds[best] + math.log(total)
