"""What every Bayesian mixture offers, given its `Posterior`."""

from numbers import Number
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special
from sklearn.exceptions import NotFittedError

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
from bayesmix.data.sample import Sample
from bayesmix.data.schema import Rows
from bayesmix.estimators.base import MixtureBase, result_of
from bayesmix.estimators.grouping import groups_of_fit
from bayesmix.estimators.results import kept_rows
from bayesmix.estimators.workflow import Replicator
from bayesmix.posterior import inference_data, partitions
from bayesmix.posterior.diagnostics import LEAST_ESS
from bayesmix.posterior.groups.result import Groups
from bayesmix.posterior.result import NO_CLUSTER, Posterior
from bayesmix.spec.gaussian import after_partition, given_hyperparameters
from bayesmix.spec.joint_prior import JointPrior
from bayesmix.spec.parameters import PosteriorAsPrior, posterior_as_prior
from bayesmix.spec.priors import Prior, PriorParameters
from bayesmix.spec.specification import Specification
from bayesmix.spec.structures import Structure

if TYPE_CHECKING:
    from bayesmix.estimators.bayes_mixture import BayesResult
    from bayesmix.estimators.recursive_result import RecursiveResult

# `complete_idata` thins to about so many numbers, which take 400 MB, but leaves enough draws for importance sampling.
_COMPLETE_NUMBERS, _FEWEST_DRAWS = 5e7, 100
# The most draws behind a credible band and a partition, past which their Monte Carlo error is not visible.
_BAND_DRAWS, _PARTITION_DRAWS = 1000, 500


_Result = TypeVar("_Result", bound="BayesResult | RecursiveResult")


class BayesianMixtureBase(MixtureBase[_Result]):
    """What a posterior adds: bands, counts, partitions, and the draws and simulated tables for ArviZ."""

    unlabelled: Any
    weights: Any

    def _adopt(self, result: _Result) -> Self:
        self.prior_: Prior = result.prior
        self.covariance_type_: str = result.covariance_type
        return super()._adopt(result)

    @property
    def _mixtures(self) -> Mixtures:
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
    def _estimate(self) -> Mixtures:
        return self._posterior.estimate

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
        return groups_of_fit(self, n_groups)

    def partition(self, *, random_state: Seed = 0) -> Ints:
        """The partition of the fitted table with the least expected variation of information.

        It may have more or fewer clusters than `labels_`, whose numbering it follows (Wade & Ghahramani 2018).
        """
        kept = self._rows_for("a partition")
        draws = self._posterior.some_draws(int(np.clip(2e6 / len(kept.values), 50, _PARTITION_DRAWS)))
        rows = kept.observed(result_of(self).schema)
        samples = partitions.draw_partitions(draws, rows, kept.known, generator(random_state))
        return partitions.least_variation_of_information(samples, self._log_joint(rows).argmax(axis=1))

    def co_clustering(self, X: Any = None, *, errors: Any = None) -> Floats:
        """The probability that two rows share a cluster, (n, n), for the fitted table or for `X`."""
        schema = self._schema
        rows = self._rows_for("co_clustering()").observed(schema) if X is None else self._observe(X, errors)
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
        X = kept.points(self._schema)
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

    def _model_of(self, X: Any, errors: Any) -> tuple[Sample, Specification]:
        """The rows and the model that a fit of `X` would have."""
        raise NotImplementedError

    @property
    def _posterior(self) -> Posterior:
        return result_of(self).posterior

    @property
    def _kept(self) -> Rows | None:
        return result_of(self).kept

    def _rows_for(self, purpose: str) -> Rows:
        if self._kept is None:
            raise ValueError(
                f"This fit keeps no rows, and {purpose} needs them. Fit rows that are held in memory."
            )
        return self._kept

    def _table_for(self, purpose: str) -> Replicator:
        return Replicator(self._rows_for(purpose), result_of(self).schema)

    @property
    def _joint_prior(self) -> JointPrior:
        result = result_of(self)
        only = Structure(CovarianceType(result.covariance_type), result.prior, 1.0)
        weights = None if self.weights is None else self._posterior.estimate.weights[0]
        return JointPrior(
            getattr(result, "structures", ()) or (only,), self._posterior.log_count_prior, weights
        )

    def _generator(self, random_state: Seed) -> np.random.Generator:
        return generator(getattr(self, "random_state", None) if random_state is None else random_state)

    @property
    def _coords(self) -> dict[str, Any]:
        return inference_data.column_coords(list(self._schema.modelled), self._schema.levels)

    def _base_datasets(self) -> dict[str, xr.Dataset]:
        found = inference_data.posterior_datasets(self._posterior, self._coords, self._schema.levels)
        return found if self._kept is None else found | {"observed_data": self._table_for("").observed}

    def _with_datasets(self, **added: xr.Dataset) -> Any:
        return inference_data.with_datasets(self._posterior, self._base_datasets, **added)

    @property
    def idata_(self) -> Any:
        """The relabelled draws for ArviZ. With K unknown each draw is pooled onto the most probable clusters."""
        return self._with_datasets()

    def _chosen(self, draws: int | None) -> Ints:
        """So many draws of a chain, or all."""
        n_draws = self._posterior.draws.log_likelihood.shape[1]
        return evenly_spaced(n_draws, n_draws if draws is None else whole_number(draws, "draws"))

    def _mixtures_at(self, chosen: Ints) -> tuple[Mixtures, int]:
        """The `chosen` draws, chain after chain, and the number of chains."""
        draws = self._posterior.draws
        n_chains, n_draws = draws.log_likelihood.shape
        return draws.gaussians.take((np.arange(n_chains)[:, None] * n_draws + chosen).ravel()), n_chains

    def _log_likelihood(self, chosen: Ints) -> xr.Dataset:
        kept, (mixtures, n_chains) = self._rows_for("the pointwise log-likelihood"), self._mixtures_at(chosen)
        size = float(len(mixtures.weights)) * len(kept.fitted)
        check_stored(
            size, "The pointwise log-likelihood", "Fit fewer draws, or use complete_idata(), which thins."
        )
        table = self._table_for("")
        values = partitions.pointwise_log_likelihood(mixtures, table.rows, kept.known[kept.fitted])
        return table.dataset({"X": values + table.log_change}, n_chains, chosen)

    def _posterior_predictive(self, chosen: Ints, rng: np.random.Generator) -> xr.Dataset:
        table, (mixtures, n_chains) = self._table_for("a predictive check"), self._mixtures_at(chosen)
        table.check_room(len(mixtures.weights))
        return table.dataset(table.replicates(mixtures, rng)[0], n_chains, chosen)

    def compute_log_likelihood(self) -> Any:
        """Add each fitted row's log-likelihood under each draw to `idata_`, for `az.loo`, and return that."""
        return self._with_datasets(log_likelihood=self._log_likelihood(self._chosen(None)))

    def sample_posterior_predictive(self, draws: int | None = None, *, random_state: Seed = None) -> Any:
        """Add a simulated table for each draw, or for so many a chain, to `idata_`, and return that."""
        tables = self._posterior_predictive(self._chosen(draws), self._generator(random_state))
        return self._with_datasets(posterior_predictive=tables)

    def sample_prior_predictive(
        self, X: Any = None, draws: int = 500, *, errors: Any = None, random_state: Seed = None
    ) -> Any:
        """Draw mixtures from the prior, and a table from each, for ArviZ.

        Parameters
        ----------
        X : table, optional
            With it no fit is needed, and the estimator is left as it is. The prior is the one that a fit of `X`
            would use, with any unknown K drawn too. Without it the draws have `n_components_` components, and are
            added to `idata_`.
        errors : as in `fit`, with `X`
        """
        if isinstance(X, Number):
            raise TypeError(f"X={X} must be a table. For so many draws, pass draws={X}.")
        numbers, rng = np.arange(whole_number(draws, "draws")), self._generator(random_state)
        if X is not None:
            sample, spec = self._model_of(X, errors)
            table = Replicator(kept_rows(sample, spec), sample.schema)
            groups = table.from_prior(JointPrior.of(spec), 1, numbers, rng)
            return arviz_compat.inference_data(groups | {"observed_data": table.observed})
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                "Before a fit, pass the table, which sets the size and the units: sample_prior_predictive(X)."
            )
        table, count = self._table_for("a predictive check"), self._posterior.n_clusters
        return self._with_datasets(**table.from_prior(self._joint_prior, 1, numbers, rng, given=count))

    def complete_idata(
        self, draws: int | None = None, *, var_names: Any = None, random_state: Seed = None
    ) -> Any:
        """The draws with every group that ArviZ looks for, all with the same chains and draws. `idata_` stays as it is.

        The groups are `posterior`, `sample_stats`, `log_likelihood`, `log_prior`, `prior`, `prior_predictive`,
        `posterior_predictive` and `observed_data`. The tables hold each column as a variable, and the whole as `X`.
        Components run along the dimension `cluster`.

        Parameters
        ----------
        draws : int, optional
            So many evenly spaced draws of each chain. By default all, or as many as fit in about 400 MB.
        var_names : list of str, optional
            The parameters that ArviZ is to show; the others stay as coordinates. By default matrices make way
            where a plot would pass ArviZ's limit of 40 panels.
        """
        table, posterior, prior = self._table_for("complete_idata()"), self._posterior, self._joint_prior
        (n_chains, _, width), (n_rows, d) = posterior.draws.weights.shape, table.rows.shape
        affordable = _COMPLETE_NUMBERS / (n_rows * 2 * (d + len(table.levels) + 1) + 4 * width * d * d)
        chosen = self._chosen(-(-int(max(affordable, _FEWEST_DRAWS)) // n_chains) if draws is None else draws)
        rng, log_prior = self._generator(random_state), prior.log_density(posterior.draws, chosen)
        groups = {name: arviz_compat.group_of(self.idata_, name) for name in ("posterior", "sample_stats")}
        groups = {name: group.isel(draw=chosen) for name, group in groups.items()} | {
            "observed_data": table.observed,
            "posterior_predictive": self._posterior_predictive(chosen, rng),
            "log_likelihood": self._log_likelihood(chosen),
            "log_prior": inference_data.dataset(log_prior, {"draw": chosen}),
            **table.from_prior(prior, n_chains, chosen, rng, shown=posterior.n_clusters),
        }
        return arviz_compat.inference_data(inference_data.laid_out(groups, var_names))


@posterior_as_prior.register
def _as_prior(fit: BayesianMixtureBase, n_terms: int) -> PosteriorAsPrior:
    """With K unknown, given `n_components_` clusters, and with several types given `covariance_type_`."""
    positions = np.flatnonzero(fit._updatable_draws())
    if fit._schema.column_map:
        raise ValueError(
            "A PyMC model is in the table's own columns. Fit with log_columns=None and reduce=None."
        )
    if fit.prior_.parameters(fit.n_components_, len(fit.columns_)).mean_covariance is not None:
        raise ValueError("Updating needs a conjugate or hierarchical prior. Fit all the rows at once.")
    terms = fit._conjugate_terms(positions[evenly_spaced(len(positions), n_terms)])
    weights = None if fit.weights is None else np.divide(fit.weights, np.sum(fit.weights))
    covariance_type = CovarianceType(fit.covariance_type_)
    recordings = result_of(fit).schema.recordings
    return PosteriorAsPrior(
        terms, covariance_type, weights, fit.classes_, fit._schema, fit.unlabelled, recordings
    )
