"""Array aliases and the small pieces of batched linear algebra that several layers need."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]


def outer(vectors: Floats) -> Floats:
    """vvᵀ for each vector along the last axis."""
    return vectors[..., :, None] * vectors[..., None, :]


def diagonal(matrices: Floats) -> Floats:
    """The diagonal of each matrix on the last two axes."""
    return np.diagonal(matrices, axis1=-2, axis2=-1)


def root_of_draw(matrices: Floats) -> Floats:
    """Cholesky factors of matrices drawn from a vague prior, which can be singular to rounding."""
    d = matrices.shape[-1]
    return np.linalg.cholesky(matrices * (1 + 1e-14 * d * np.eye(d)))


def log_sum_exp(values: Floats, axis: int) -> Floats:
    """log Σ exp, several times as fast as SciPy's, and −inf where every term is."""
    peak = values.max(axis=axis, keepdims=True)
    peak = np.where(np.isfinite(peak), peak, 0.0)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(values - peak).sum(axis=axis)) + peak.squeeze(axis)


def evenly_spaced(total: int, most: int) -> Ints:
    """At most `most` indices, spread evenly over `range(total)`."""
    return np.linspace(0, total - 1, min(total, most)).round().astype(np.intp)


def slices(total: int, size: int) -> list[slice]:
    """Consecutive ones that cover `range(total)`, each of `size` entries or at least one."""
    return [slice(start, start + max(size, 1)) for start in range(0, total, max(size, 1))]


def missing_patterns(X: Floats) -> list[tuple[Ints, Ints]]:
    """The rows of `X` grouped by which cells they have, as (rows, observed columns) pairs."""
    observed = ~np.isnan(X)
    if observed.all():
        return [(np.arange(len(X)), np.arange(X.shape[1]))]
    patterns, which, sizes = np.unique(observed, axis=0, return_inverse=True, return_counts=True)
    groups = np.split(np.argsort(which.ravel(), kind="stable"), np.cumsum(sizes)[:-1])
    return [(rows, np.flatnonzero(pattern)) for rows, pattern in zip(groups, patterns, strict=True)]
