"""What every Bayesian mixture offers, given its `Posterior`."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from bayesmix.core import arviz_compat
from bayesmix.core.arguments import whole_number
from bayesmix.core.arrays import Bools, Floats, Ints, evenly_spaced
from bayesmix.core.cells import Observed
from bayesmix.core.covariance_types import CovarianceType
from bayesmix.core.exceptions import ConvergenceWarning, warn
from bayesmix.core.limits import check_stored
from bayesmix.core.mixture import Mixtures
from bayesmix.core.runtime import Seed, generator
from bayesmix.core.summary import count_of, listing
from bayesmix.data.labels import UNLABELLED
from bayesmix.data.recording import stand_ins
from bayesmix.estimators.base import result_of
from bayesmix.estimators.grouping import groups_of_posterior
from bayesmix.estimators.workflow import WorkflowBase
from bayesmix.posterior import inference_data, partitions
from bayesmix.posterior.diagnostics import LEAST_ESS
from bayesmix.posterior.groups.result import Groups
from bayesmix.posterior.result import NO_CLUSTER
from bayesmix.spec.gaussian import after_partition, given_hyperparameters
from bayesmix.spec.priors import Prior, PriorParameters
from bayesmix.spec.updating import PosteriorAsPrior, posterior_as_prior

# The most draws behind a credible band and a partition, past which their Monte Carlo error is not visible.
_BAND_DRAWS, _PARTITION_DRAWS = 1000, 500


class BayesianMixtureBase(WorkflowBase):
    """The summaries, predictions and partitions that are read from a `Posterior`."""

    unlabelled: Any

    def _adopt(self, result: Any) -> Self:
        self.prior_: Prior = result.prior
        self.covariance_type_: str = result.covariance_type
        return super()._adopt(result)

    @property
    def _mixtures(self) -> Mixtures:  # type: ignore[override]
        return self._posterior.predictive

    def _log_joint(self, rows: Observed) -> Floats:
        return self._posterior.classifier().log_joint(rows)

    def _gaussians(self) -> Mixtures:
        return self._posterior.some_draws(len(self._mixtures.weights))

    def _with_bands(self, table: pd.DataFrame, by_draw: Any, prob: float) -> pd.DataFrame:
        values = by_draw(self._posterior.some_draws(int(np.clip(2e7 / len(table), 100, _BAND_DRAWS))))
        lower, upper = np.quantile(values, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
        return table.assign(lower=lower, upper=upper)

    @property
    def n_components_(self) -> int:
        """K, or if that is unknown, the most probable number of clusters."""
        return self._posterior.n_clusters

    @property
    def weights_(self) -> Floats:
        """Posterior means, (K,)."""
        return self._posterior.estimate.weights[0]

    @property
    def means_(self) -> Floats:
        """Posterior means, (K, d)."""
        return self._posterior.estimate.means[0]

    @property
    def covariances_(self) -> Floats:
        """Posterior means, (K, d, d)."""
        return self._posterior.estimate.scales[0]

    def _count_posterior(self, of: str, counts: Ints) -> pd.Series:
        probabilities = self._posterior.shares(of).mean(axis=(0, 1))[counts]
        return pd.Series(
            probabilities / probabilities.sum(), pd.Index(counts, name=f"n_{of}"), name="probability"
        )

    @property
    def n_components_posterior_(self) -> pd.Series:
        """p(K | D), which counts empty components too."""
        return self._count_posterior(
            "components", np.flatnonzero(np.isfinite(self._posterior.log_count_prior))
        )

    @property
    def n_clusters_posterior_(self) -> pd.Series:
        """The posterior of the number of components that hold rows."""
        return self._count_posterior("clusters", np.arange(1, len(self._posterior.log_count_prior)))

    def predict_proba(self, X: Any, *, plug_in: bool = False, errors: Any = None) -> Floats:
        """P(cluster | x, D) for each row, (n, K): the Bayes classifier, or with `plug_in` that of the posterior means."""
        rows = self._observe(X, errors)
        return special.softmax(
            self._posterior.estimate.log_joint(rows) if plug_in else self._log_joint(rows), axis=1
        )

    def predict(self, X: Any, *, plug_in: bool = False, errors: Any = None) -> Ints:
        """The most probable cluster of each row."""
        return self.predict_proba(X, plug_in=plug_in, errors=errors).argmax(axis=1)

    def groups(self, n_groups: int | None = None) -> Groups:
        """Merge the clusters that overlap, within each draw: into as many groups as the data suggest, or `n_groups`."""
        return groups_of_posterior(self, n_groups)

    def partition(self, *, random_state: Seed = 0) -> Ints:
        """The partition of the fitted table with the least expected variation of information.

        It may have more or fewer clusters than `labels_`, whose numbering it follows (Wade & Ghahramani 2018).
        """
        kept = self._rows_for("a partition")
        draws = self._posterior.some_draws(int(np.clip(2e6 / len(kept.values), 50, _PARTITION_DRAWS)))
        rows = kept.observed(result_of(self).screening)
        samples = partitions.draw_partitions(draws, rows, kept.known, generator(random_state))
        return partitions.least_variation_of_information(samples, self._log_joint(rows).argmax(axis=1))

    def co_clustering(self, X: Any = None, *, errors: Any = None) -> Floats:
        """The probability that two rows share a cluster, (n, n), for the fitted table or for `X`."""
        screening = result_of(self).screening
        rows = (
            self._rows_for("co_clustering()").observed(screening) if X is None else self._observe(X, errors)
        )
        known = self._rows_for("").known if X is None else np.full(len(rows), UNLABELLED)
        check_stored(2.0 * len(rows) ** 2, "The co-clustering matrix", "Pass it some of the rows.")
        return partitions.co_clustering(self._posterior.some_draws(_PARTITION_DRAWS), rows, known)

    def conditional(self, n_clusters: int | None = None, *, n_components: int | None = None) -> Any:
        """The relabelled draws that have a given number of clusters, or of components, as one chain for ArviZ."""
        if (n_clusters is None) == (n_components is None):
            raise ValueError("Give either n_clusters or n_components.")
        of, draws = "components" if n_clusters is None else "clusters", self._posterior.draws
        count = whole_number(n_components if n_clusters is None else n_clusters, f"n_{of}")
        visited = getattr(draws, f"n_{of}")
        if count not in visited:
            raise ValueError(f"No draw has {count} {of}. They have {listing(np.unique(visited), 30)}.")
        positions, mixtures = self._posterior.conditional(count, of)
        if len(positions) < LEAST_ESS:
            warn(
                f"Only {count_of(len(positions), 'draw')} had {count} {of}. Raise draws, or fit n_components={count}.",
                ConvergenceWarning,
            )
        values = inference_data.parameters_of(mixtures, (1, len(positions)), self._schema.levels)
        for name, value in draws.hyperparameters.items():
            values[name] = value.reshape(-1, *value.shape[2:])[None, positions]
        return arviz_compat.inference_data({"posterior": inference_data.dataset(values, self._coords)})

    def _updatable_draws(self) -> Bools:
        return self._posterior.slots[:, 0] != NO_CLUSTER

    def _conjugate_terms(self, positions: Ints) -> list[PriorParameters]:
        """The posterior given a partition from each of these draws, and given its hyperparameters."""
        kept, posterior = self._rows_for("updating"), self._posterior
        X = stand_ins(kept.values[kept.fitted], self.columns_, result_of(self).screening.recordings or {})
        known, count = kept.known[kept.fitted], self.n_components_
        if kept.categories is not None:
            raise ValueError("Updating cannot take categorical columns. Fit all the rows at once.")
        if np.isnan(X).any() or kept.errors is not None:
            raise ValueError(
                "Updating needs a fit with no empty cells and no errors=. Fit all the rows at once."
            )
        covariance_type = CovarianceType(self.covariance_type_)
        prior = self.prior_.parameters(count, X.shape[1]).for_type(covariance_type)
        samples = partitions.draw_partitions(posterior.clusters.take(positions), X, known, generator(0))
        learned = {name: v.reshape(-1, *v.shape[2:]) for name, v in posterior.draws.hyperparameters.items()}
        priors = (
            given_hyperparameters(prior, count, {k: v[at] for k, v in learned.items()}) for at in positions
        )
        return [
            after_partition(each, covariance_type, X, labels)
            for each, labels in zip(priors, samples, strict=True)
        ]

    def _cluster_table(self) -> pd.DataFrame:
        """For `summary`: each cluster's rows, weight and means."""
        table = pd.DataFrame(self.means_, columns=[f"mean {name}" for name in self.columns_])
        table.insert(0, "weight", self.weights_)
        table.insert(0, "rows", np.bincount(self.labels_, minlength=len(table)))
        if len(self.classes_):
            table.insert(0, "class", pd.Series(map(str, self.classes_)).reindex(table.index, fill_value=""))
        return table.rename_axis(columns="cluster")


@posterior_as_prior.register
def _as_prior(fit: BayesianMixtureBase, n_terms: int) -> PosteriorAsPrior:
    """With K unknown, given `n_components_` clusters, and with several types given `covariance_type_`."""
    positions = np.flatnonzero(fit._updatable_draws())
    if fit.prior_.parameters(fit.n_components_, len(fit.columns_)).mean_covariance is not None:
        raise ValueError("Updating needs a conjugate or hierarchical prior. Fit all the rows at once.")
    terms = fit._conjugate_terms(positions[evenly_spaced(len(positions), n_terms)])
    weights = None if fit.weights is None else np.divide(fit.weights, np.sum(fit.weights))
    covariance_type = CovarianceType(fit.covariance_type_)
    recordings = result_of(fit).screening.recordings
    return PosteriorAsPrior(
        terms, covariance_type, weights, fit.classes_, fit._schema, fit.unlabelled, recordings
    )
