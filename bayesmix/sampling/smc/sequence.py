"""Rows in the order that a population takes them, and the kernels' arrays for them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.data.labels import UNLABELLED
from bayesmix.sampling.gibbs.arrays import Model, Observations, State
from bayesmix.sampling.gibbs.setup import build_model, build_rows, new_state
from bayesmix.sampling.smc.partition_prior import is_symmetric, labelled_odds, symmetric_odds
from bayesmix.sampling.smc.propagation import Workspace, new_workspace
from bayesmix.spec.specification import Specification


def model_of(spec: Specification) -> Specification:
    """What particles follow: the specification in standard units, with no rows."""
    return spec.standardised().with_rows(np.zeros((0, spec.n_features)))


@dataclass(frozen=True)
class RowSequence:
    """A model from `model_of`, and the standardised rows that are in hand.

    Attributes
    ----------
    values : (d, n)
        NaN is an empty cell. Only the Gibbs sampler takes such rows, and they must come last.
    labels : (n,)
        The component that each row is known to be in, or `UNLABELLED`.
    n_dropped : int
        Earlier rows that survive only in the particles' statistics.
    """

    spec: Specification
    values: Floats
    labels: Ints
    n_dropped: int = 0

    @cached_property
    def symmetric(self) -> bool:
        return is_symmetric(self.spec)

    def prior_odds(self, n_before: Ints, n_named: int, naming: bool = False) -> Floats:
        """For rows that follow `n_before` others: see `symmetric_odds`."""
        if self.symmetric:
            return symmetric_odds(self.spec, n_before, n_named, naming)
        return labelled_odds(self.spec, n_before)

    @cached_property
    def _model(self) -> Model:
        return build_model(self.spec, 0 if self.n_dropped else len(self.labels))

    def model(self, n_named: int) -> Model:
        reserved = np.array([0 if self.spec.fixed else n_named])
        return self._model._replace(blocks=self._model.blocks._replace(n_labelled=reserved))

    def bounds(self, rows: slice) -> tuple[Ints, Ints]:
        """Each row may be in the slots from the first of these, up to the second."""
        labels = self.labels[rows].astype(np.intp)
        return np.maximum(labels, 0), np.where(labels == UNLABELLED, self.spec.most_components, labels + 1)

    def first_rows(self, n_rows: int) -> Observations:
        low, high = self.bounds(slice(n_rows))
        return build_rows(self.values[:, :n_rows].T.copy(), low, high, self.spec.most_components)[0]

    def state(self, rows: Observations) -> State:
        return new_state(self.spec, self._model, rows, np.zeros_like(rows.low))

    def workspace(self) -> Workspace:
        return new_workspace(self._model, self.state(self.first_rows(0)), self.symmetric)

    def reordered(self, order: Ints) -> Self:
        return replace(self, values=np.ascontiguousarray(self.values[:, order]), labels=self.labels[order])
