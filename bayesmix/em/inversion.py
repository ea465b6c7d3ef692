"""Inverting many covariance matrices at once, where some may not be positive definite.

NumPy's batched Cholesky raises for the whole batch if one matrix fails, and in a search some always do.
"""

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri

from bayesmix.core.arrays import Floats

_LARGEST_SWEPT = 20  # beyond this size LAPACK wins, though it is called once a matrix


def invert(matrices: Floats) -> tuple[Floats, Floats]:
    """Inverses and log determinants. The latter is not finite where a matrix is not positive definite."""
    size = matrices.shape[-1]
    flat = matrices.reshape(-1, size, size)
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
    return np.negative(swept.transpose(2, 0, 1), order="C"), np.log(pivots).sum(axis=0)


def _by_cholesky(matrices: Floats) -> tuple[Floats, Floats]:
    inverses, log_dets = np.full(matrices.shape, np.nan), np.full(len(matrices), np.nan)
    for index, matrix in enumerate(matrices):
        factor, failed = dpotrf(matrix, lower=True)
        if not failed:
            log_dets[index] = 2 * np.log(factor.diagonal()).sum()
            inverses[index] = dpotri(factor, lower=True)[0]
    return inverses + np.tril(inverses, -1).mT, log_dets
