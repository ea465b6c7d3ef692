"""What each of a stack of Gaussians says of inexact rows: their log probability, and the moments of the true row.

A row's exact cells contribute their density, and its other cells the probability of their box given those. Known
errors add to the covariance (Bovy, Hogg & Roweis 2011). The result is exact for a diagonal covariance and for a
row with one interval; `core.truncated` says how it is approximated otherwise.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri

from bayesmix.core.arrays import Floats, Ints, diagonal, slices
from bayesmix.core.cells import Cells, Layout
from bayesmix.core.truncated import LOG_TWO_PI, Box, in_box, in_interval

# A block holds about so many pairs of a Gaussian and a row, which stay in the cache, and at most so many numbers.
_BLOCK_PAIRS, _BLOCK_NUMBERS = 2**13, 2**20
_LARGEST_SWEPT = 20  # beyond this size LAPACK inverts faster, though it is called once a matrix


class Latent(NamedTuple):
    """Some rows under each of M Gaussians.

    Attributes
    ----------
    log_density : (M, n)
    offsets : (M, d, n)
        The expected true row, less the Gaussian's mean.
    uncertainty : function from weights (M, n) to (M, d, d)
        The weighted sum of the true rows' covariances.
    variances : function to (M, d, n)
        Those covariances' diagonals, row by row.
    """

    log_density: Floats
    offsets: Floats
    uncertainty: Callable[[Floats], Floats]
    variances: Callable[[], Floats]

    def moments(self, weights: Floats) -> tuple[Floats, Floats]:
        """The weighted sums of E[x − μ], (M, d), and of E[(x − μ)(x − μ)ᵀ], (M, d, d): an E-step's statistics."""
        weighted = self.offsets * weights[:, None]
        return weighted.sum(axis=2), weighted @ self.offsets.mT + self.uncertainty(weights)


def latent_rows(cells: Cells, means: Floats, covariances: Floats) -> Iterator[tuple[Ints, Latent]]:
    """Blocks of (rows, their `Latent`) under Gaussians (M, d) and (M, d, d), or NaN for one that is singular.

    It is many times quicker if every covariance is diagonal. Pass the same `cells` again and again: they keep their
    arrangement.
    """
    n_gaussians, d = means.shape
    independent_errors = cells.errors is None or cells.errors.ndim < 3
    if independent_errors and np.count_nonzero(covariances) == n_gaussians * d:
        yield from _independent(cells, means, diagonal(covariances))
        return
    precisions = None if cells.errors is not None else inverse_and_log_det(covariances)
    for layout in cells.layouts:
        numbers = max(d, layout.patterns.shape[1] ** 2) if precisions else d * d
        for block in slices(len(layout.rows), min(_BLOCK_PAIRS, _BLOCK_NUMBERS // numbers) // n_gaussians):
            part = _part_of(layout, block)
            if precisions:
                yield part.rows, _without_errors(cells, part, means[:, :, None], *precisions)
            else:
                yield part.rows, _with_errors(cells, part, means[:, :, None], covariances)


def _part_of(layout: Layout, block: slice) -> Layout:
    pattern_of = layout.pattern_of[block]
    first, last = pattern_of[0], pattern_of[-1]
    return Layout(layout.rows[block], layout.patterns[first : last + 1], pattern_of - first)


@np.errstate(all="ignore")
def inverse_and_log_det(matrices: Floats) -> tuple[Floats, Floats]:
    """Of symmetric matrices. The log determinant is NaN for one that is not positive definite.

    NumPy's batched Cholesky would raise for the whole batch, and in a search some matrices always fail.
    """
    size = matrices.shape[-1]
    flat = matrices.reshape(math.prod(matrices.shape[:-2]), size, size)
    inverses, log_dets = _by_sweeps(flat) if size <= _LARGEST_SWEPT else _by_cholesky(flat)
    return inverses.reshape(matrices.shape), log_dets.reshape(matrices.shape[:-2])


def _by_sweeps(matrices: Floats) -> tuple[Floats, Floats]:
    """The symmetric sweep operator (Goodnight 1979), with the batch innermost so that it vectorises."""
    swept = matrices.transpose(1, 2, 0).copy()
    pivots = np.empty(swept.shape[1:])
    for j in range(len(swept)):
        row = swept[j].copy()
        pivots[j] = row[j]
        row[j] = -1.0
        scaled = row / pivots[j]
        swept -= row[:, None] * scaled
        swept[j] = swept[:, j] = scaled
    log_dets = np.log(np.where(pivots > 0, pivots, np.nan)).sum(axis=0)
    return np.negative(swept.transpose(2, 0, 1), order="C"), log_dets


def _by_cholesky(matrices: Floats) -> tuple[Floats, Floats]:
    inverses, log_dets = np.full(matrices.shape, np.nan), np.full(len(matrices), np.nan)
    for index, matrix in enumerate(matrices):
        factor, failed = dpotrf(matrix, lower=True)
        if not failed:
            log_dets[index] = 2 * np.log(factor.diagonal()).sum()
            inverses[index] = dpotri(factor, lower=True)[0]
    return inverses + np.tril(inverses, -1).mT, log_dets


def _independent(cells: Cells, means: Floats, variances: Floats) -> Iterator[tuple[Ints, Latent]]:
    """Under diagonal covariances each distinct interval is worked out once, unless its rows have errors."""
    columns, low, high, codes = cells.intervals
    table = in_interval(means[:, columns], variances[:, columns], low, high) if cells.errors is None else None

    @np.errstate(all="ignore")
    def on_block(block: slice) -> Latent:
        inexact, errors = (
            (cells.low[block] != cells.high[block]).T,
            0.0 if cells.errors is None else cells.errors[block].T,
        )
        total, offsets = variances[:, :, None] + errors, cells.low[block].T - means[:, :, None]
        logs, within = -0.5 * (offsets**2 / total + (np.log(total) + LOG_TWO_PI)), np.zeros_like(offsets)
        at, centres = codes[block].T[inexact], means[:, np.nonzero(inexact)[0]]
        logs[:, inexact], inside, within[:, inexact] = (
            [part[:, at] for part in table]
            if table
            else in_interval(centres, total[:, inexact], low[at], high[at])
        )
        offsets[:, inexact] = inside - centres
        if not table:
            gains = variances[:, :, None] / total
            offsets, within = gains * offsets, gains * (errors + gains * within)
        identity = np.eye(offsets.shape[1])
        return Latent(
            logs.sum(axis=1), offsets, lambda weights: within @ weights[:, :, None] * identity, lambda: within
        )

    for block in slices(len(cells), _BLOCK_NUMBERS // 16 // means.size):
        yield np.arange(*block.indices(len(cells))), on_block(block)


def _exact_offsets(cells: Cells, rows: Ints, means: Floats) -> Floats:
    """(M, d, n), with 0 for the other cells. From here on `means` are (M, d, 1), or (M, d, n) to differ by row."""
    low = cells.low[rows].T
    exact = low == cells.high[rows].T
    return (np.where(exact, low, 0.0) - means) * exact


def _complete(
    cells: Cells, part: Layout, means: Floats, offsets: Floats, pulls: Floats, given: Floats, log_det: Floats
) -> tuple[Floats, Box]:
    """Condition on the exact cells, and then on the box that the others lie in. Fill `offsets` with their means.

    `pulls` is the precision times `offsets`. `given` (u, u, M, n) is the covariance of the inexact cells given the
    exact ones, and `log_det` that of the exact ones' covariance.
    """
    columns, rows = part.patterns[part.pattern_of].T, np.arange(len(part.rows))
    own_pulls = pulls[:, columns, rows].swapaxes(0, 1)
    expected = -np.einsum("ijmn,jmn->imn", given, own_pulls)
    distances = np.einsum("mjn,mjn->mn", offsets, pulls) + np.einsum("imn,imn->mn", expected, own_pulls)
    log_density = -0.5 * (distances + log_det + (means.shape[1] - len(columns)) * LOG_TWO_PI)
    centres = np.broadcast_to(means, offsets.shape)[:, columns, rows].swapaxes(0, 1)
    low, high = (ends[part.rows, columns][:, None] - centres for ends in (cells.low, cells.high))
    box = in_box(expected, given, low, high)
    offsets[:, columns, rows] = box.mean.swapaxes(0, 1)
    return log_density + box.log_probability, box


@np.errstate(all="ignore")
def _without_errors(cells: Cells, part: Layout, means: Floats, precisions: Floats, log_det: Floats) -> Latent:
    across, down = part.patterns[:, :, None], part.patterns[:, None, :]
    given, lost = inverse_and_log_det(precisions[:, across, down])
    by_row = given.transpose(2, 3, 0, 1)
    by_row = by_row if len(part.patterns) == 1 else np.take(by_row, part.pattern_of, axis=3)
    offsets = _exact_offsets(cells, part.rows, means)
    log_dets = (log_det[:, None] + lost)[:, part.pattern_of]
    log_density, box = _complete(cells, part, means, offsets, precisions @ offsets, by_row, log_dets)

    @np.errstate(all="ignore")
    def uncertainty(weights: Floats) -> Floats:
        firsts = np.searchsorted(part.pattern_of, np.arange(len(part.patterns)))
        sums = given * np.add.reduceat(weights, firsts, axis=1)[:, :, None, None]
        weighted = box.columns * (box.shrinkages * weights)[:, None]
        if len(firsts) == 1:
            sums[:, 0] -= (weighted.swapaxes(1, 2) @ box.columns.transpose(0, 2, 3, 1)).sum(axis=0)
        else:
            sums -= np.add.reduceat(np.einsum("kimn,kjmn->mnij", weighted, box.columns), firsts, axis=1)
        total = np.zeros_like(precisions)
        np.add.at(total, np.s_[:, across, down], sums)  # type: ignore[arg-type]
        return total

    def variances() -> Floats:
        within = diagonal(given)[:, part.pattern_of] - np.einsum(
            "kimn,kmn->mni", box.columns**2, box.shrinkages
        )
        found = np.zeros_like(offsets)
        found[:, part.patterns[part.pattern_of], np.arange(len(part.rows))[:, None]] = within
        return found

    return Latent(log_density, offsets, uncertainty, variances)


def under_own_gaussians(
    cells: Cells, part: Layout, means: Floats, precisions: Floats, log_det: Floats
) -> tuple[Floats, Floats, Callable[[], Floats]]:
    """For `precisions` (M, n, d, d): log probabilities, E[Σ⁻¹(x − μ)] (M, d, n), and a function to Cov[x] (M, n, d, d)."""
    columns, rows = part.patterns[part.pattern_of], np.arange(len(part.rows))[:, None, None]
    inexact = (slice(None), rows, columns[:, :, None], columns[:, None, :])
    given, lost = inverse_and_log_det(precisions[inexact])
    offsets = _exact_offsets(cells, part.rows, means)
    pulls = np.einsum("mnij,mjn->min", precisions, offsets)
    log_density, box = _complete(
        cells, part, means, offsets, pulls, given.transpose(2, 3, 0, 1), log_det + lost
    )

    def spread() -> Floats:
        found = np.zeros(precisions.shape)
        found[inexact] = given - np.einsum("kimn,kjmn,kmn->mnij", box.columns, box.columns, box.shrinkages)
        return found

    return log_density, np.einsum("mnij,mjn->min", precisions, offsets), spread


@np.errstate(all="ignore")
def _with_errors(cells: Cells, part: Layout, means: Floats, covariances: Floats) -> Latent:
    """Complete the row as it was measured, with its errors, and regress the true row on that."""
    errors = cells[part.rows].error_covariances
    assert errors is not None
    precisions, log_det = inverse_and_log_det(covariances[:, None] + errors)
    log_density, pulls, spread = under_own_gaussians(cells, part, means, precisions, log_det)

    @np.errstate(all="ignore")
    def by_row() -> Floats:
        # Σ(Σ + E)⁻¹E is Σ − Σ(Σ + E)⁻¹Σ, with no digits lost to small errors.
        gains = covariances[:, None] @ precisions
        return gains @ (errors + spread() @ gains.mT if part.patterns.size else errors)

    def uncertainty(weights: Floats) -> Floats:
        total = np.einsum("mn,mnij->mij", weights, by_row())
        return (total + total.mT) / 2

    return Latent(log_density, covariances @ pulls, uncertainty, lambda: diagonal(by_row()).mT)
