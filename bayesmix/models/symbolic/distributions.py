"""The distributions that PyMC lacks, each as a log density and a way to draw.

Each covers a whole stack of components. Its density is that of the unknown numbers alone: a shared covariance
counts once, a spherical one as one variance, and a pinned value not at all. MixtureInputs may carry a leading axis
of alternatives, and the log density then does too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmix.core.arrays import Bools, Floats, Ints
from bayesmix.core.covariance_types import FULL, SPHERICAL
from bayesmix.models.symbolic.algebra import (
    Roots,
    Tensor,
    diagonal,
    gram,
    log_determinants,
    log_kernel,
    log_sum_exp,
)


@dataclass(frozen=True, eq=False)
class Unknowns:
    """The map between a stack of K values and the distinct unknown ones among them.

    Attributes
    ----------
    free : the component that stands for each unknown value
    known : the pinned values
    source : (K,) each component's position among the unknown values followed by the pinned ones
        It is the scalar 0 for a lone value, which is in no stack.
    """

    free: Ints
    known: Floats
    source: Ints

    @classmethod
    def of(cls, values: Floats, pinned: Bools, owners: Ints | None = None) -> Self:
        """Components of one owner share a value, and `pinned` ones keep their entry of `values`."""
        source = np.empty(len(pinned), dtype=np.intp)
        owners = np.arange(len(pinned)) if owners is None else owners
        _, first, source[~pinned] = np.unique(owners[~pinned], return_index=True, return_inverse=True)
        source[pinned] = len(first) + np.arange(pinned.sum())
        return cls(np.flatnonzero(~pinned)[first], values[pinned], source)

    @property
    def _all_free(self) -> bool:
        return np.array_equal(self.source, np.arange(len(self.free)))

    def select(self, stack: Tensor, axis: int = 0) -> Tensor:
        """The unknown entries along a component axis."""
        if not self.source.ndim:
            return stack[None]
        return stack if self._all_free else pt.take(stack, self.free, axis=axis % stack.ndim)

    def expand(self, unknown: Tensor, known: Floats | None = None) -> Tensor:
        """The whole stack. `known` replaces the pinned values."""
        if self._all_free:
            return unknown
        if len(self.known):
            unknown = pt.concatenate([unknown, self.known if known is None else known])
        return unknown[self.source[()]]


def register(
    name: str,
    distribution: "Distribution",
    parameters: Sequence[Tensor],
    start: Floats,
    transform: Any,
    dims: Sequence[str],
) -> Tensor:
    """Add a free variable to the current model.

    `start` is given as the support point, because `pm.do` and `pm.compute_log_likelihood` refuse a model with
    initial values.
    """
    tensors = [pt.as_tensor(parameter) for parameter in parameters]
    cores = [
        f"({','.join(f'a{position}_{axis}' for axis in range(array.ndim))})"
        for position, array in enumerate([*tensors, start])
    ]
    return pm.CustomDist(
        name,
        *tensors,
        dist=lambda *given: pt.specify_shape(distribution.draw(*given[:-1]), start.shape),
        logp=distribution.log_density,
        support_point=lambda *_: pt.as_tensor(start),
        signature=f"{','.join(cores[:-1])}->{cores[-1]}",
        class_name=type(distribution).__name__,
        default_transform=transform,
        dims=tuple(dims),
    )


def _chi_squares(dof: Tensor, shape: tuple[int, ...]) -> Tensor:
    return pm.Gamma.dist(alpha=dof / 2, beta=0.5, size=shape)


def _bartlett(dof: Tensor, count: int, d: int) -> Tensor:
    """`count` lower triangles A with AAᵀ ~ Wishart(dof, I) (Bartlett 1933)."""
    pivots = pt.sqrt(_chi_squares(dof[..., None] - np.arange(d), (count, d)))
    return pm.Normal.dist(size=(count, d, d)) * np.tri(d, k=-1) + pivots[..., None] * np.eye(d)


def _log_wishart_constant(dof: Tensor, d: int) -> Tensor:
    gammas = pt.gammaln((dof[..., None] - np.arange(d)) / 2).sum(axis=-1)
    return gammas + d * (d - 1) / 4 * np.log(np.pi) + dof * d / 2 * np.log(2)


@dataclass(frozen=True)
class _Matrices:
    form: int
    d: int

    @property
    def width(self) -> int:
        """How many distinct numbers are on a diagonal."""
        return 1 if self.form == SPHERICAL else self.d

    def variances(self, matrices: Tensor) -> Tensor:
        return diagonal(matrices)[..., : self.width]


@dataclass(frozen=True)
class Wishart(_Matrices):
    """One matrix of a given mean; for diagonal and spherical forms, Gammas of shape dof/2."""

    def log_density(self, value: Tensor, dof: Tensor, mean: Tensor) -> Tensor:
        if self.form != FULL:
            shape, x = dof / 2, self.variances(value)
            rate = shape / self.variances(mean)
            return (shape * pt.log(rate) - pt.gammaln(shape) + (shape - 1) * pt.log(x) - rate * x).sum()
        terms = log_kernel(value, mean / dof, -dof / 2) + log_determinants(value, (dof - self.d - 1) / 2)
        return terms[0] - _log_wishart_constant(dof, self.d)

    def draw(self, dof: Tensor, mean: Tensor) -> Tensor:
        if self.form != FULL:
            return mean * _chi_squares(dof, (self.width,)) / dof
        return gram(pt.linalg.cholesky(mean / dof) @ _bartlett(dof, 1, self.d)[0])


@dataclass(frozen=True)
class InverseWishart(_Matrices):
    """K covariances, from `dof` (K,) and `scale`, (K, d, d) or one for all; else inverse Gammas."""

    layout: Unknowns

    def _unknown(self, dof: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        return self.layout.select(dof, -1), scale if scale.ndim == 2 else self.layout.select(scale, -3)

    def log_density(self, value: Tensor, dof: Tensor, scale: Tensor) -> Tensor:
        dof, scale = self._unknown(dof, scale)
        if self.form != FULL:
            shape, rate = (dof[..., None] - self.d + 1) / 2, self.variances(scale) / 2
            x = self.layout.select(self.variances(value))
            terms = shape * pt.log(rate) - pt.gammaln(shape) - (shape + 1) * pt.log(x) - rate / x
            return terms.sum(axis=(-2, -1))
        terms = log_kernel(scale, self.layout.select(value), -(dof + self.d + 1) / 2)
        # One scale for all is factorised once.
        scales = log_determinants(scale, dof.sum() / 2 if scale.ndim == 2 else dof / 2)
        return terms.sum(axis=-1) + scales.sum(axis=-1) - _log_wishart_constant(dof, self.d).sum(axis=-1)

    def draw(self, dof: Tensor, scale: Tensor) -> Tensor:
        (dof, scale), count = self._unknown(dof, scale), len(self.layout.free)
        if self.form != FULL:
            squares = _chi_squares(dof[:, None] - self.d + 1, (count, self.width))
            return self.layout.expand(scale / squares[:, :, None])
        roots = pt.linalg.solve_triangular(
            _bartlett(dof, count, self.d), pt.linalg.cholesky(scale).mT, lower=True, b_ndim=2
        )
        return self.layout.expand(roots.mT @ roots)


@dataclass(frozen=True)
class Normal(_Matrices):
    """K means, μₖ ~ N(meanₖ, covariancesₖ / shrinkageₖ)."""

    layout: Unknowns

    def log_density(self, value: Tensor, mean: Tensor, shrinkage: Tensor, covariances: Tensor) -> Tensor:
        offsets, precision = value - mean, shrinkage[..., None]
        if self.form == FULL:
            terms = log_kernel((precision * offsets)[..., None] * offsets[..., None, :], covariances, -0.5)
        else:
            variances = diagonal(covariances)
            terms = -(precision * offsets**2 / variances + pt.log(variances)).sum(axis=-1) / 2
        return self.layout.select(terms + self.d / 2 * pt.log(shrinkage / (2 * np.pi)), -1).sum(axis=-1)

    def draw(self, mean: Tensor, shrinkage: Tensor, covariances: Tensor) -> Tensor:
        noise = pm.Normal.dist(size=(len(self.layout.source), 1, self.d))
        means = mean + Roots(covariances, self.form).colour(noise)[:, 0] / pt.sqrt(shrinkage)[..., None]
        return self.layout.expand(self.layout.select(means))


@dataclass(frozen=True)
class Dirichlet:
    """Simplices of these `sizes` side by side: the weights, or each component's probabilities of the categories."""

    sizes: tuple[int, ...]

    @property
    def members(self) -> Floats:
        """Which simplex each entry is in, (entries, simplices)."""
        return np.repeat(np.eye(len(self.sizes)), self.sizes, axis=0)

    def normalised(self, masses: Tensor) -> Tensor:
        return masses / (masses @ (self.members @ self.members.T))

    def log_density(self, value: Tensor, concentration: Tensor) -> Tensor:
        terms, axes = (concentration - 1) * pt.log(value) - pt.gammaln(concentration), range(-value.ndim, 0)
        return terms.sum(axis=list(axes)) + pt.gammaln(concentration @ self.members).sum(axis=list(axes))

    def draw(self, concentration: Tensor) -> Tensor:
        if len(self.sizes) == 1:
            return pm.Dirichlet.dist(concentration)
        return self.normalised(pm.Gamma.dist(alpha=concentration, beta=1.0))


@dataclass(frozen=True)
class MixtureOf:
    """A mixture of one distribution under alternative values of its first `n_varying` parameters."""

    distribution: "Distribution"
    n_varying: int

    def log_density(self, value: Tensor, log_probabilities: Tensor, *parameters: Tensor) -> Tensor:
        return log_sum_exp(log_probabilities + self.distribution.log_density(value, *parameters), 0)

    def draw(self, log_probabilities: Tensor, *parameters: Tensor) -> Tensor:
        chosen = pm.Categorical.dist(p=pt.exp(log_probabilities))
        varying, common = parameters[: self.n_varying], parameters[self.n_varying :]
        return self.distribution.draw(*(parameter[chosen] for parameter in varying), *common)

    def given(self, value: Tensor, log_probabilities: Tensor, *parameters: Tensor) -> Tensor:
        """The log probability of each alternative once `value` is known."""
        joint = log_probabilities + self.distribution.log_density(value, *map(pt.as_tensor, parameters))
        return joint - log_sum_exp(joint, 0)


Distribution = Wishart | InverseWishart | Normal | Dirichlet | MixtureOf
