"""The model that the particles follow, and the calls to the kernels that need it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from bayesmix.core.arrays import Floats, Ints, log_sum_exp
from bayesmix.core.covariance_types import CovarianceType
from bayesmix.core.scaling import Scaling
from bayesmix.data.labels import UNLABELLED
from bayesmix.sampling.gibbs.arrays import Model, Rows, State
from bayesmix.sampling.gibbs.setup import build_model, build_rows, new_state
from bayesmix.sampling.smc.propagation import Bench
from bayesmix.spec.parameters import PriorParameters
from bayesmix.spec.specification import Specification

# A shrinkage at which the urn treats a mean as known.
_KNOWN_MEAN = 1e15


@dataclass(frozen=True)
class Target:
    """A mixture and its prior in standardised units, as plain data.

    Attributes
    ----------
    alike : bool
        Whether only labels tell components apart. A particle then stands for all its relabellings, and the
        components that labels name are the leading ones.
    """

    kind: CovarianceType
    prior: PriorParameters
    log_count_prior: Floats
    weights: Floats | None
    scaling: Scaling
    alike: bool
    spec: Specification

    @classmethod
    def of(cls, spec: Specification, *, named: bool = False) -> Self:
        """`named` says that the prior lists the classes, so that labels may name its components in any order."""
        spec = spec.standardised().with_rows(spec.X[:0])
        scaling = spec.units
        alike = not spec.fixed or not (named or spec.prior.differs_by_component or spec.weights is not None)
        prior = spec.prior.rescaled(scaling)
        return cls(spec.covariance_type, prior, spec.log_count_prior, spec.weights, scaling, alike, spec)

    @property
    def n_slots(self) -> int:
        return len(self.log_count_prior) - 1

    @property
    def varies(self) -> bool:
        return int(np.isfinite(self.log_count_prior).sum()) > 1

    @property
    def discrete(self) -> bool:
        """Whether a particle is a partition and nothing more."""
        prior = self.prior
        return prior.scale_dof is None and prior.shrinkage_shape is None and prior.mean_covariance is None

    def kinds(self, named: Ints) -> Ints:
        """As `Specification.kinds`, where labels have named these slots."""
        return self.spec.exchangeable(named)

    def check_classes(self, slots: Ints) -> None:
        """Refuse labels for these slots, in rising order, if they skip one while K is unknown."""
        if self.alike and len(slots) and slots[-1] != len(slots) - 1:
            raise ValueError("labels skip one of the prior's classes, so n_components must be fixed.")

    def given_count(self, count: int) -> Self:
        """The same model with K known."""
        arrays = {name: value[:count] for name, value in vars(self.prior).items() if np.ndim(value)}
        log_count_prior = np.append(np.full(count, -np.inf), 0.0)
        return replace(
            self,
            prior=replace(self.prior, **arrays),
            log_count_prior=log_count_prior,
            spec=self.spec.with_count(count),
        )

    def prior_odds(self, n_before: Ints, n_named: int, naming: bool = False) -> Floats:
        """`Arrivals.prior_odds` for rows that follow `n_before` others, the first of a class if `naming`."""
        if not self.alike:
            total = (
                1.0 if self.weights is not None else self.prior.concentration.sum() + n_before[:, None, None]
            )
            return np.ones((len(n_before), self.n_slots + 1, 2)) / total
        sizes, places = np.unique(np.concatenate([n_before, n_before + 1]), return_inverse=True)
        table = self._log_partition_prior(sizes, n_named)
        before = table[places[: len(n_before)], :-1, None]
        after = (self._log_partition_prior(sizes, n_named + 1) if naming else table)[places[len(n_before) :]]
        return np.exp(
            np.stack([after[:, :-1], after[:, 1:]], axis=-1) - np.where(before > -np.inf, before, np.inf)
        )

    def count_posterior(self, n_rows: int, n_named: int) -> Floats:
        """p(K | clusters), by clusters and K."""
        terms = self._log_terms(np.array([n_rows]), n_named)[0]
        table = np.zeros((self.n_slots + 1, self.n_slots + 1))
        table[:, self._counts(n_named)] = special.softmax(terms, axis=1)
        return table

    def _counts(self, n_named: int) -> Ints:
        return n_named + np.flatnonzero(np.isfinite(self.log_count_prior[n_named:]))

    def _log_terms(self, n_rows: Ints, n_named: int) -> Floats:
        """log p(K) (K − L)!/(K − t)! Γ(Kα)/Γ(Kα + n), by n, clusters t and possible K (Miller & Harrison 2018)."""
        counts, clusters = self._counts(n_named), np.arange(self.n_slots + 1)[:, None]
        mass = counts * self.prior.concentration[0]
        by_count = (
            self.log_count_prior[counts] + special.gammaln(counts - n_named + 1.0) + special.gammaln(mass)
        )
        by_size = by_count - special.gammaln(mass + n_rows[:, None, None])
        return by_size - special.gammaln(np.maximum(counts - clusters + 1.0, 0.0))

    def _log_partition_prior(self, n_rows: Ints, n_named: int) -> Floats:
        """By n and clusters, up to one more cluster than there is room for."""
        totals = log_sum_exp(self._log_terms(n_rows, n_named), 2)
        return np.column_stack([totals, np.full(len(totals), -np.inf)])


@dataclass(frozen=True)
class Course:
    """A target and the rows that are in hand, in the order that a population takes them.

    Attributes
    ----------
    values : (d, n)
        NaN is an empty cell. Only the Gibbs sampler takes such rows, and they must come last.
    classes : (n,)
        The slot that each row is known to be in, or `UNLABELLED`.
    n_dropped : int
        Earlier rows that survive only in the particles' statistics.
    """

    target: Target
    values: Floats
    classes: Ints
    n_dropped: int = 0

    @cached_property
    def _model(self) -> Model:
        return build_model(self.target.spec, 0 if self.n_dropped else len(self.classes))

    def model(self, n_named: int) -> Model:
        reserved = np.array([n_named if self.target.varies else 0])
        return self._model._replace(blocks=self._model.blocks._replace(n_labelled=reserved))

    def bounds(self, rows: slice) -> tuple[Ints, Ints]:
        """Each row may be in the slots from the first of these, up to the second."""
        classes = self.classes[rows].astype(np.intp)
        return np.maximum(classes, 0), np.where(classes == UNLABELLED, self.target.n_slots, classes + 1)

    def first_rows(self, n_rows: int) -> Rows:
        low, high = self.bounds(slice(n_rows))
        return build_rows(self.values[:, :n_rows].T.copy(), low, high, self.target.n_slots)[0]

    def state(self, rows: Rows) -> State:
        return new_state(self.target.spec, self._model, rows, np.zeros_like(rows.low))

    def bench(self) -> Bench:
        state, slots, families = self.state(self.first_rows(0)), self._model.slots, self._model.families
        if families.independent:
            state.urn.prior_shrinkages[:] = _KNOWN_MEAN
        return Bench(
            slots._replace(mean=slots.mean.copy()),
            state.urn,
            bool(self.target.alike),
            state.parameters.scales,
            slots.mean,
            families.mean_precision,
            state.scratch.odds,
            state.scratch.matrices,
        )

    def reordered(self, order: Ints) -> Self:
        return replace(self, values=np.ascontiguousarray(self.values[:, order]), classes=self.classes[order])
