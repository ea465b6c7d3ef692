"""Categorical columns, with the categories of all columns side by side along one axis."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmix.core.arrays import Floats, Ints
from bayesmix.models.symbolic.algebra import Tensor

_LEAST_PROBABILITY = 1e-300


@dataclass(frozen=True)
class Columns:
    """`sizes` has the number of categories of each. As a distribution: a Dirichlet for each column of each component."""

    sizes: tuple[int, ...]

    @cached_property
    def column_of(self) -> Ints:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def code_of(self) -> Ints:
        return np.concatenate([np.arange(size) for size in self.sizes])

    @cached_property
    def _members(self) -> Floats:
        return np.eye(len(self.sizes))[self.column_of]

    def normalised(self, masses: Tensor) -> Tensor:
        return masses / (masses @ (self._members @ self._members.T))

    def log_density(self, value: Tensor, concentration: Tensor) -> Tensor:
        terms = (concentration - 1) * pt.log(value) - pt.gammaln(concentration)
        return terms.sum() + pt.gammaln(concentration @ self._members).sum()

    def draw(self, concentration: Tensor) -> Tensor:
        return self.normalised(pm.Gamma.dist(alpha=concentration, beta=1.0))

    def log_likelihoods(self, codes: Tensor, probabilities: Tensor) -> Tensor:
        """Of rows (n, c) under each component, (n, K). NaN equals no code, so an empty cell adds nothing."""
        indicators = pt.eq(codes[:, self.column_of], self.code_of).astype("float64")
        return indicators @ pt.log(pt.maximum(probabilities, _LEAST_PROBABILITY)).T

    def draw_codes(self, probabilities: Tensor) -> Tensor:
        """A row (c,) from each of the (n, categories) probabilities."""
        same = self.column_of[:, None] == self.column_of
        before = probabilities @ np.triu(same, 1).astype(float)
        uniforms = pm.Uniform.dist(size=(probabilities.shape[0], len(self.sizes)))
        return (uniforms[:, self.column_of] >= before).astype("float64") @ self._members - 1
