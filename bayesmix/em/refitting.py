"""One model fitted again to many replicates of its table: for standard errors, and for a test of K against K + 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.covariance_types import CovarianceType
from bayesmix.core.latent import inverse_and_log_det
from bayesmix.core.mixture import Mixtures
from bayesmix.em.batch import SHARED, Fits, Moments, ParameterBatch, join, take, type_index
from bayesmix.em.cases import Cases
from bayesmix.em.expectation import Replicates
from bayesmix.em.loop import Stopping, Target, climb, evaluate
from bayesmix.em.maximisation import principal_axes
from bayesmix.em.multistart import SAME_MAXIMUM, from_short_runs, starts_from
from bayesmix.em.search import MAX_ITER
from bayesmix.em.table import training_of
from bayesmix.em.training import Training
from bayesmix.spec.categorical import n_parameters
from bayesmix.spec.specification import Specification

# The gain of log-likelihood in a cycle at which an estimate is done. Moving one standard error costs a half.
_FOR_ESTIMATES = 1e-3
_MOST_ALTERNATIVE_STEPS = 150


@dataclass(frozen=True)
class Refitter:
    """A fitted model, with the `cases` that it was fitted to. `estimate` is a batch of one, about `training.origin`."""

    cases: Cases
    training: Training
    types: Ints
    estimate: ParameterBatch

    @classmethod
    def of(cls, spec: Specification, covariance_type: CovarianceType, fit: Mixtures) -> Self:
        cases, training = training_of(spec)
        means, noise = fit.means - training.origin, np.array([fit.noise_weight])
        inverted = inverse_and_log_det(fit.scales)
        axes = principal_axes(fit.scales)
        estimate = ParameterBatch(fit.weights, noise, means, fit.scales, *inverted, axes, fit.probabilities)
        return cls(cases, training, np.array([type_index(covariance_type)]), estimate)

    @property
    def n_components(self) -> int:
        return self.estimate.weights.shape[1]

    def estimates(self, tables: Sequence[Cases]) -> Fits:
        """The maximum that EM reaches on each table from the original estimate."""
        return self._from_estimate(Replicates.of(tables, self.training.origin), _FOR_ESTIMATES)

    def as_mixtures(self, fits: ParameterBatch) -> Mixtures:
        """In the user's units. The noise gets its mean weight."""
        means, scales = fits.means + self.training.origin, (fits.covariances + fits.covariances.mT) / 2
        noise, box = float(fits.noise.mean()), self.training.noise_box
        return Mixtures(
            fits.weights, means, scales, noise_weight=noise, noise_box=box, probabilities=fits.probabilities
        )

    def ratio_statistics(self, tables: Sequence[Cases], observed: float, rng: np.random.Generator) -> Floats:
        """Twice what one more component gains on each table, or NaN where the smaller model fails.

        Too few starts would make the `observed` statistic, which comes from a full search, look rarer than it is.
        All tables share a few starts, and those that might yet pass it get the many starts of that search.
        """
        rows = Replicates.of(tables, self.training.origin)
        null = self._from_estimate(rows, SAME_MAXIMUM / 2)
        alternative = self.training.target(self.n_components + 1)._replace(rows=rows)

        def statistics(which: Ints, starts: Sequence[Moments]) -> Floats:
            best = self._best_alternative(alternative.of(which), starts)
            return 2 * np.maximum(best - null.moments.log_likelihood[which], 0)

        places = alternative.objective.places
        found, sound = np.full(len(tables), np.nan), np.flatnonzero(null.sound)
        if len(sound):
            shared = self._starts(self.cases, take(self.estimate, 0), rng, thorough=False)
            found[sound] = statistics(sound, [shared] * len(sound))
            n_locations = self.training.n_features + (0 if places is None else n_parameters(places))
            reach = max(np.quantile(found[sound], 0.95), 2 * n_locations + 4)
            if near := np.flatnonzero((found < observed) & (found + reach > observed)).tolist():
                own = [self._starts(tables[at], take(null.parameters, at), rng, thorough=True) for at in near]
                found[near] = np.maximum(found[near], statistics(np.array(near), own))
        return found

    def _from_estimate(self, rows: Replicates, gain: float) -> Fits:
        target, each = self.training.target(self.n_components)._replace(rows=rows), np.zeros_like(rows.tables)
        starts = evaluate(target, self.types[each], take(self.estimate, each))
        return climb(target, starts, Stopping(gain / rows.total_weight, 2, MAX_ITER))

    def _starts(
        self, table: Cases, parent: ParameterBatch, rng: np.random.Generator, *, thorough: bool
    ) -> Moments:
        """Of one component more than `parent`."""
        count, halos = self.n_components + 1, not SHARED[self.types[0]]
        starter, objective = self.training.starter_for(table, rng), self.training.target(count).objective
        shares = starter.split(parent, objective, 3 * count if thorough else 2, halos=halos)
        shares += starter.random(count, self.training.n_starts(2) if thorough else 1, rng, objective)
        return starter.moments(shares, objective)

    def _best_alternative(self, target: Target, starts: Sequence[Moments]) -> Floats:
        """Each table's log-likelihood at the end of the best of its short runs, or −inf."""
        tables = np.repeat(np.arange(len(starts)), len(starts[0].noise))
        target, best = target.of(tables), np.full(len(starts), -np.inf)
        stopping = Stopping(SAME_MAXIMUM / 2 / target.rows.total_weight, 2, _MOST_ALTERNATIVE_STEPS)
        fits = starts_from(target, join(starts), self.types)
        ends, owners = from_short_runs(target, fits, tables, stopping)
        np.maximum.at(best, owners[ends.sound], ends.moments.log_likelihood[ends.sound])
        return best
