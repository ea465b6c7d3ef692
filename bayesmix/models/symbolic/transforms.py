"""Unconstrained coordinates in which a posterior near a rough fit is close to a standard normal.

The model's variables stay in the user's units, and the rough fit lives only here. So it changes how fast NUTS
moves and where it starts, but not the posterior.
"""

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from scipy import special

from bayesmix.core import arrays
from bayesmix.core.arrays import Floats
from bayesmix.core.covariance_types import FULL, SPHERICAL
from bayesmix.models.symbolic.algebra import (
    Roots,
    Tensor,
    coloured,
    diagonal,
    from_ratios,
    from_triangles,
    log_determinants,
)
from bayesmix.models.symbolic.distributions import Unknowns


class _Whitened(Transform):
    name = "whitened"


class LogRatios(_Whitened):
    """Simplices of these `sizes` side by side, as log ratios to the last entry of each.

    The centres and spreads are those under a Dirichlet of `masses`, which is one such row or a stack of them.
    """

    def __init__(self, masses: Floats, sizes: tuple[int, ...]) -> None:
        self.sizes, self.is_stack, masses = sizes, masses.ndim == 2, np.atleast_2d(masses)
        last = np.repeat(np.cumsum(sizes) - 1, sizes)
        self.free = np.flatnonzero(last != np.arange(len(last)))
        self.last = last[self.free]
        self.centres = np.log(masses[:, self.free] / masses[:, self.last])
        # With few rows the ratio has a long tail, along which a start one spread away would be lost.
        variances = special.polygamma(1, np.maximum(masses, 1.0))
        self.spread = np.sqrt(variances[:, self.free] + variances[:, self.last])

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        value = value if self.is_stack else value[None]
        return (pt.log(value[:, self.free] / value[:, self.last]) - self.centres) / self.spread

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        (stack,) = from_ratios(value, self.centres, self.spread, self.sizes)
        return stack if self.is_stack else stack.squeeze(0)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.log(self.backward(value)).sum() + np.log(self.spread).sum()


class Variances(_Whitened):
    """Diagonal or spherical matrices, as log ratios to the `centres` (K, d, d), each of `dof` (K,) squares."""

    def __init__(self, centres: Floats, dof: Floats, layout: Unknowns, form: int) -> None:
        self.layout, self.d = layout, centres.shape[-1]
        self.width = 1 if form == SPHERICAL else self.d
        self.centres = arrays.diagonal(centres)[layout.free, : self.width]
        self.spread = np.sqrt(2 / dof[layout.free, None]) * np.ones(self.width)

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.log(self.layout.select(diagonal(value))[:, : self.width] / self.centres) / self.spread

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.layout.expand((self.centres * pt.exp(value * self.spread))[:, :, None] * np.eye(self.d))

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return (value * self.spread).sum() + np.log(self.centres * self.spread).sum()


class Triangles(_Whitened):
    """Full matrices RTTᵀRᵀ, where R is the root of a centre and T is lower triangular.

    The coordinates are log Tᵢᵢ and Tᵢⱼ. With `inverse` the latter are Tᵢⱼ / (Tᵢᵢ Tⱼⱼ), which under an inverse
    Wishart are nearly independent of the diagonal, as they exactly are without it under a Wishart.
    """

    def __init__(self, centres: Floats, dof: Floats, layout: Unknowns, inverse: bool) -> None:
        self.layout, self.inverse, self.d = layout, inverse, centres.shape[-1]
        self.roots = np.linalg.cholesky(centres[layout.free])
        self.rows, self.columns = np.tril_indices(self.d)
        self.on_diagonal = self.rows == self.columns
        self.spread = 1 / np.sqrt(dof[layout.free, None] * (1 + self.on_diagonal))

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        lower = pt.linalg.solve_triangular(
            self.roots, pt.linalg.cholesky(self.layout.select(value)), lower=True, b_ndim=2
        )
        log_pivots = pt.log(diagonal(lower))
        stretch = pt.exp(log_pivots[:, :, None] + log_pivots[:, None, :]) if self.inverse else 1.0
        square = pt.switch(np.eye(self.d, dtype=bool), log_pivots[:, :, None], lower / stretch)
        return square[:, self.rows, self.columns] / self.spread

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.layout.expand(from_triangles(value * self.spread, self.roots, [self.inverse])[0])

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        # TTᵀ gives Tᵢᵢ the power d − i, the exponential adds one, and the stretch d − 1.
        powers = self.on_diagonal * (self.d - self.rows + 1 + self.inverse * (self.d - 1))
        constant = (np.log(2) + (self.d + 1) * np.log(arrays.diagonal(self.roots))).sum()
        return (value * (self.spread * powers)).sum() + constant + np.log(self.spread).sum()


def covariance_transform(
    centres: Floats, dof: Floats, layout: Unknowns, form: int, inverse: bool
) -> Transform:
    return Triangles(centres, dof, layout, inverse) if form == FULL else Variances(centres, dof, layout, form)


class Means(_Whitened):
    """Means as offsets from `centres`, in units of the root of a covariance over the rows behind each.

    The covariances are `fixed`, or else the distribution's last parameter. Following those removes the funnel
    between a small component's mean and its covariance.
    """

    def __init__(
        self, centres: Floats, n_rows: Floats, layout: Unknowns, form: int, fixed: Floats | None = None
    ) -> None:
        self.centres, self.layout, self.form, self.fixed = centres, layout, form, fixed
        self.spread = 1 / np.sqrt(n_rows[:, None])

    def _covariances(self, inputs: tuple[Tensor, ...]) -> Tensor:
        last = [tensor for tensor in inputs if isinstance(tensor, pt.TensorVariable)][-1]
        return last if self.fixed is None else pt.as_tensor(self.fixed)

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.layout.select(
            Roots(self._covariances(inputs), self.form).whiten((value - self.centres)[:, None])[:, 0]
            / self.spread
        )

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        # A pinned mean is its centre.
        white = self.layout.expand(value, np.zeros_like(self.layout.known)) * self.spread
        covariances = self._covariances(inputs)
        if self.form == FULL:
            return self.centres + coloured(white, covariances)[0]
        return self.centres + white * Roots(covariances, self.form).pivots

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        covariances = self._covariances(inputs)
        roots = (
            log_determinants(covariances, 0.5)
            if self.form == FULL
            else Roots(covariances, self.form).log_determinant
        )
        return (
            self.layout.select(roots).sum()
            + self.centres.shape[1] * np.log(self.spread[self.layout.free]).sum()
        )
