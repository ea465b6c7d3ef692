"""Batched Gaussian algebra on PyTensor graphs. Diagonal and spherical covariances are never factorised."""

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

from bayesmix.core.covariance_types import FULL
from bayesmix.models.symbolic.fused import Fused, Tensor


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


def _log_kernel(spreads: Tensor, matrices: Tensor, powers: Tensor) -> list[Tensor]:
    roots = Roots(matrices, FULL)
    trace = (spreads * (roots.inverse.mT @ roots.inverse)).sum(axis=(-2, -1))
    return [2 * powers * roots.log_determinant - trace / 2]


def _from_triangles(entries: Tensor, roots: Tensor, stretch: Tensor) -> list[Tensor]:
    d = roots.type.shape[-1]
    position = np.zeros((d, d), dtype=np.intp)
    position[np.tril_indices(d)] = np.arange(d * (d + 1) // 2)
    square = entries[:, position]
    log_pivots = diagonal(square)
    below = square * np.tri(d, k=-1) * pt.exp(stretch[0] * (log_pivots[:, :, None] + log_pivots[:, None, :]))
    return [gram(roots @ (below + pt.exp(log_pivots)[:, :, None] * np.eye(d)))]


def _from_ratios(white: Tensor, centres: Tensor, spreads: Tensor, sizes: Tensor) -> list[Tensor]:
    columns = pt.repeat(pt.arange(sizes.shape[0]), sizes.astype("int64"))
    same = pt.eq(columns[:, None], columns).astype("float64")
    is_last = pt.eq(pt.triu(same).sum(axis=1), 1)
    places = pt.eq(pt.arange(white.shape[1])[:, None], pt.arange(columns.shape[0]) - columns) & ~is_last
    masses = pt.exp((centres + spreads * white) @ places.astype("float64"))
    return [masses / (masses @ same)]


def _coloured(white: Tensor, covariances: Tensor) -> list[Tensor]:
    return [Roots(covariances, FULL).colour(white[:, None])[:, 0]]


def _mixture_rows(
    values: Tensor, weights: Tensor, means: Tensor, covariances: Tensor, errors: Tensor, full: Tensor
) -> list[Tensor]:
    """An empty cell is replaced by an independent standard normal at zero, whose density is then taken off."""
    seen = ~pt.isnan(values)[:, None]
    offsets = pt.switch(seen, pt.switch(seen, values[:, None], 0.0) - means, 0.0)
    total = pt.switch(seen[..., None] & seen[..., None, :], covariances + errors[:, None], _identity(errors))
    logs = (
        Roots(total, FULL).log_normal(offsets[:, :, None])[..., 0]
        + (~seen).sum(axis=2) * np.log(2 * np.pi) / 2
    )
    terms = log_or_minus_infinity(weights) + logs
    return [log_sum_exp(terms, 1), terms]


_fused_log_kernel = Fused("log_kernel", _log_kernel, lambda spreads, matrices, powers: [matrices[:1]], 2)
# RTTᵀRᵀ for each of the lower `roots` R. `entries` lists T by rows: log Tᵢᵢ, and Tᵢⱼ / (Tᵢᵢ Tⱼⱼ) ** stretch.
from_triangles = Fused("from_triangles", _from_triangles, lambda entries, roots, stretch: [roots], 1)
# Simplices of the given `sizes`, side by side, from the log ratio of each entry to its simplex's last.
from_ratios = Fused(
    "from_ratios", _from_ratios, lambda _, free, __, sizes: [(free[0], free[1] + sizes[0])], 1
)
# Each of the `white` (K, d) vectors times the root of its own covariance.
coloured = Fused("coloured", _coloured, lambda white, covariances: [white], 2)
# As `MixtureRows.log_terms`, where every argument has an axis for the row.
mixture_rows = Fused("mixture_rows", _mixture_rows, lambda x, weights, *_: [x[:1], (x[0], weights[1])], 4)


def log_kernel(spreads: Tensor, matrices: Tensor, powers: Tensor) -> Tensor:
    """power · log |M| − trace(M⁻¹ spread) / 2 for each matrix M: the form of every Gaussian and Wishart density."""
    spreads, matrices, powers = (
        pt.atleast_Nd(spreads, n=3),
        pt.atleast_Nd(matrices, n=3),
        pt.atleast_1d(powers),
    )
    is_stack = (spreads.ndim, matrices.ndim, powers.ndim) == (3, 3, 1)
    return (_fused_log_kernel if is_stack else _log_kernel)(spreads, matrices, powers)[0]


def log_determinants(matrices: Tensor, powers: Tensor) -> Tensor:
    """power · log |M| for each matrix M."""
    return log_kernel(pt.zeros((1, *_identity(matrices).shape)), matrices, powers)
