"""The cells of categorical columns, which are independent given the component."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesmix.core.arrays import Bools, Floats, Ints

EMPTY = -1
# Maximum likelihood gives some categories no probability. A row that every component rules out is still classified.
_LEAST_PROBABILITY = 1e-30


@dataclass(frozen=True, eq=False)
class Categories:
    """Each cell's position among its column's categories (n, c), or `EMPTY`, and how many each column has (c,).

    It is indexed by rows. Probabilities and counts that go with it are (..., c, most), padded with zeros.
    """

    codes: Ints
    sizes: Ints

    @classmethod
    def drawn(cls, probabilities: Floats, rng: np.random.Generator) -> Self:
        """A row from each of these probabilities, (n, c, most)."""
        totals = probabilities.cumsum(axis=-1)
        codes = (totals < rng.random(totals[..., :1].shape) * totals[..., -1:]).sum(axis=-1)
        return cls(codes, np.full(totals.shape[-2], totals.shape[-1]))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Categories":
        return Categories(self.codes[rows], self.sizes)

    @cached_property
    def places(self) -> Bools:
        """Which of the padded places (c, most) are categories."""
        return np.arange(self.sizes.max()) < self.sizes[:, None]

    @cached_property
    def indicators(self) -> Bools:
        """Whether each row has each category, (all categories, n)."""
        columns, codes = np.nonzero(self.places)
        return self.codes.T[columns] == codes[:, None]

    def as_points(self) -> Floats:
        """Centred indicators (n, all categories), for starts by distance. Unequal cells are √2 apart, as are standardised ones."""
        seen = (self.codes != EMPTY)[:, np.nonzero(self.places)[0]]
        return (self.indicators.T - self.indicators.sum(axis=1) / np.maximum(seen.sum(axis=0), 1)) * seen

    def log_likelihoods(self, probabilities: Floats) -> Floats:
        """Of each row under each of a stack of components, (..., n). An empty cell adds nothing."""
        logs = np.log(np.maximum(probabilities[..., self.places], _LEAST_PROBABILITY))
        flat = logs.reshape(-1, logs.shape[-1]) @ self.indicators.astype(float)
        return flat.reshape(*logs.shape[:-1], len(self))

    def counts(self, memberships: Floats) -> Floats:
        """How often each category comes, with the rows weighted by each of `memberships` (..., n)."""
        flat = memberships.reshape(-1, len(self)) @ self.indicators.T.astype(float)
        found = np.zeros((len(flat), *self.places.shape))
        found[:, self.places] = flat
        return found.reshape(*memberships.shape[:-1], *self.places.shape)
