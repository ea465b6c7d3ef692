"""Batched Gaussian algebra on PyTensor graphs. Diagonal and spherical covariances are never factorised."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

from bayesmix.core.covariance_types import FULL

Tensor = Any


def _identity(matrices: Tensor) -> Tensor:
    d = matrices.type.shape[-1]
    return pt.eye(matrices.shape[-1]) if d is None else np.eye(d)


def diagonal(matrices: Tensor) -> Tensor:
    # The gradient of pt.diagonal runs in Python.
    return (matrices * _identity(matrices)).sum(axis=-1)


def gram(roots: Tensor) -> Tensor:
    """LLᵀ for lower triangles L. The tag lets PyTensor cancel a later Cholesky factorisation against it."""
    roots.tag.lower_triangular = True
    return roots @ roots.mT


def log_sum_exp(terms: Tensor, axis: int) -> Tensor:
    """log Σ exp. PyTensor's own is stable only after rewrites that some modes skip."""
    peak = disconnected_grad(terms.max(axis=axis, keepdims=True))
    return pt.log(pt.exp(terms - peak).sum(axis=axis)) + peak.squeeze(axis)


def log_or_minus_infinity(values: Tensor) -> Tensor:
    """The logarithm, with a gradient that stays finite at zero."""
    return pt.switch(values > 0, pt.log(pt.switch(values > 0, values, 1.0)), -np.inf)


class Roots:
    """Lower triangles L with LLᵀ = Σ for (..., d, d) covariances. Vectors are rows: (..., n, d)."""

    def __init__(self, covariances: Tensor, form: int) -> None:
        self.lower = pt.linalg.cholesky(covariances) if form == FULL else None
        self.pivots = pt.sqrt(diagonal(covariances)) if self.lower is None else diagonal(self.lower)

    @property
    def log_determinant(self) -> Tensor:
        """log |L|, half of log |Σ|."""
        return pt.log(self.pivots).sum(axis=-1)

    @property
    def inverse(self) -> Tensor:
        """L⁻¹, for full covariances."""
        identity = _identity(self.lower)
        return pt.linalg.solve_triangular(self.lower, identity, lower=True, b_ndim=2, check_finite=False)

    def whiten(self, vectors: Tensor) -> Tensor:
        return vectors / self.pivots[..., None, :] if self.lower is None else vectors @ self.inverse.mT

    def colour(self, vectors: Tensor) -> Tensor:
        return vectors * self.pivots[..., None, :] if self.lower is None else vectors @ self.lower.mT

    def log_normal(self, offsets: Tensor) -> Tensor:
        """log N(offset | 0, Σ), (..., n)."""
        normaliser = self.log_determinant + self.pivots.shape[-1] * np.log(2 * np.pi) / 2
        return -pt.sqr(self.whiten(offsets)).sum(axis=-1) / 2 - normaliser[..., None]
