"""One model fitted again to many replicates of its table: for standard errors, and for a test of K against K + 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.covariance_types import CovarianceType
from bayesmix.core.mixture import Mixtures
from bayesmix.em.batch import SHARED, Fits, Moments, Parameters, Starts, join, take, type_index
from bayesmix.em.cases import Cases
from bayesmix.em.covariances import principal_axes
from bayesmix.em.expectation import RowsByFit
from bayesmix.em.inversion import invert
from bayesmix.em.loop import Stopping, climb
from bayesmix.em.mixture import training_of
from bayesmix.em.multistart import starts_from
from bayesmix.em.replicates import replicate_rows
from bayesmix.em.search import LATENT_CLASS_STARTS, MAX_ITER
from bayesmix.em.training import Training
from bayesmix.spec.specification import Specification

# Gains of log-likelihood in a cycle at which a replicate is done. Moving one standard error costs a half.
_FOR_ESTIMATES, _FOR_STATISTICS = 1e-3, 1e-2
_SHORT_STEPS, _MOST_ALTERNATIVE_STEPS = 6, 150
_RANDOM_STARTS = 2


@dataclass(frozen=True)
class Refitter:
    """A fitted model, with the `cases` that it was fitted to. `estimate` is a batch of one, about `training.origin`."""

    cases: Cases
    training: Training
    types: Ints
    estimate: Parameters

    @classmethod
    def of(cls, spec: Specification, covariance_type: CovarianceType, fit: Mixtures) -> Self:
        cases, training = training_of(spec, spec.counts[0])
        means, noise = fit.means - training.origin, np.array([fit.noise_weight])
        inverted = invert(fit.scales) if spec.n_features else (fit.scales, 0 * fit.weights)
        axes = principal_axes(fit.scales)
        estimate = Parameters(fit.weights, noise, means, fit.scales, *inverted, axes, fit.probabilities)
        return cls(cases, training, np.array([type_index(covariance_type)]), estimate)

    @property
    def n_components(self) -> int:
        return self.estimate.weights.shape[1]

    @property
    def _n_locations(self) -> int:
        """A component's means and free probabilities."""
        categories = self.cases.categories
        return self.cases.X.shape[1] + (0 if categories is None else int((categories.sizes - 1).sum()))

    def estimates(self, tables: Sequence[Cases]) -> Fits:
        """The maximum that EM reaches on each table from the original estimate."""
        return self._from_estimate(replicate_rows(tables, self.training.origin), _FOR_ESTIMATES)

    def as_mixtures(self, fits: Parameters) -> Mixtures:
        """In the user's units. The noise gets its mean weight."""
        gaussians = (
            fits.weights,
            fits.means + self.training.origin,
            (fits.covariances + fits.covariances.mT) / 2,
        )
        noise, box = float(fits.noise.mean()), self.training.noise_box
        return Mixtures(*gaussians, noise_weight=noise, noise_box=box, probabilities=fits.probabilities)

    def ratio_statistics(self, tables: Sequence[Cases], observed: float, rng: np.random.Generator) -> Floats:
        """Twice what one more component gains on each table, or NaN where the smaller model fails.

        Too few starts would make the `observed` statistic, which comes from a full search, look rarer than it is.
        All tables share a few starts, and those that might yet pass it get the many starts of that search.
        """
        rows = replicate_rows(tables, self.training.origin)
        null = self._from_estimate(rows, _FOR_STATISTICS)

        def statistics(which: Ints, starts: Sequence[Moments]) -> Floats:
            gains = self._best_alternative(rows.of(which), starts) - null.expectation.log_likelihood[which]
            return 2 * np.maximum(gains, 0)

        found, sound = np.full(len(tables), np.nan), np.flatnonzero(null.sound)
        if len(sound):
            shared = self._starts(self.cases, take(self.estimate, 0), rng, thorough=False)
            found[sound] = statistics(sound, [shared] * len(sound))
            reach = max(np.quantile(found[sound], 0.95), 2 * self._n_locations + 4)
            if len(near := np.flatnonzero((found < observed) & (found + reach > observed))):
                own = [
                    self._starts(tables[at], take(null.parameters, at), rng, thorough=True)
                    for at in near.tolist()
                ]
                found[near] = np.maximum(found[near], statistics(near, own))
        return found

    def _from_estimate(self, rows: RowsByFit, gain: float) -> Fits:
        starts = take(Starts(self.types, self.estimate), np.zeros_like(rows.tables))
        return self._climb(rows, starts, Stopping(gain / rows.total_weight, 2, MAX_ITER))

    def _climb(self, rows: RowsByFit, starts: Starts | Fits, stopping: Stopping) -> Fits:
        target = self.training.target(starts.parameters.weights.shape[1])
        return climb(target._replace(rows=rows), starts, stopping)

    def _starts(
        self, table: Cases, parent: Parameters, rng: np.random.Generator, *, thorough: bool
    ) -> Moments:
        """Of one component more than `parent`."""
        count = self.n_components + 1
        starter, objective = self.training.starter_for(table, rng), self.training.objective(count)
        shares = starter.split(parent, objective, thorough=thorough, halos=not SHARED[self.types[0]])
        n_random = _RANDOM_STARTS if table.X.shape[1] else LATENT_CLASS_STARTS
        shares += [
            starter.k_means(count, rng, objective, sphered=bool(at % 2))
            for at in range(n_random if thorough else 1)
        ]
        return starter.moments(shares, objective)

    def _best_alternative(self, rows: RowsByFit, starts: Sequence[Moments]) -> Floats:
        """Each table's log-likelihood at the end of the best two of its short runs, or −inf."""
        n_tables, n_starts = len(starts), len(starts[0].noise)
        objective, tol = self.training.objective(self.n_components + 1), _FOR_STATISTICS / rows.total_weight
        every = rows.of(np.repeat(np.arange(n_tables), n_starts))
        first = starts_from(objective, join(starts), [self.types] * (n_tables * n_starts))
        short = self._climb(every, first, Stopping(tol, 1, MAX_ITER, _SHORT_STEPS))
        scores = np.where(short.sound, short.objective, -np.inf).reshape(n_tables, n_starts)
        best = (np.argsort(-scores, axis=1)[:, :2] + n_starts * np.arange(n_tables)[:, None]).ravel()
        ends = self._climb(every.of(best), take(short, best), Stopping(tol, 2, _MOST_ALTERNATIVE_STEPS))
        return (
            np.where(ends.sound, ends.expectation.log_likelihood, -np.inf).reshape(n_tables, -1).max(axis=1)
        )
