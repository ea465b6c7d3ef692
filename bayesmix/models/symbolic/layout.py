"""Which of a stack's entries are unknown, once sharing and pinning are accounted for."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pytensor.tensor as pt

from bayesmix.core.arrays import Bools, Floats, Ints
from bayesmix.models.symbolic.algebra import Tensor


@dataclass(frozen=True, eq=False)
class Layout:
    """The map between a stack of K values and the distinct unknown ones among them.

    Attributes
    ----------
    free : the component that stands for each unknown value
    known : the pinned values
    source : (K,) each component's position among the unknown values followed by the pinned ones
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
        return np.array_equal(self.free, np.arange(len(self.source)))

    def select(self, stack: Tensor, axis: int = 0) -> Tensor:
        """The unknown entries along a component axis."""
        return stack if self._all_free else pt.take(stack, self.free, axis=axis % stack.ndim)

    def expand(self, unknown: Tensor, known: Floats | None = None) -> Tensor:
        """The whole stack. `known` replaces the pinned values."""
        if self._all_free:
            return unknown
        if len(self.known):
            unknown = pt.concatenate([unknown, self.known if known is None else known])
        return unknown[self.source]
