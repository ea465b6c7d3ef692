"""What a Bayesian mixture hands to ArviZ: its draws, log densities, and tables simulated before and after the fit."""

from numbers import Number
from typing import Any

import numpy as np
import xarray as xr
from sklearn.exceptions import NotFittedError

from bayesmix.core import arviz_compat
from bayesmix.core.arguments import whole_number
from bayesmix.core.arrays import Floats, Ints, evenly_spaced
from bayesmix.core.categories import Categories
from bayesmix.core.cells import Cells
from bayesmix.core.covariance_types import CovarianceType
from bayesmix.core.limits import check_stored
from bayesmix.core.mixture import Mixtures
from bayesmix.core.runtime import Seed, generator
from bayesmix.data.categorical import side_by_side
from bayesmix.data.recording import as_recorded
from bayesmix.data.sample import Sample
from bayesmix.estimators.base import MixtureBase, result_of
from bayesmix.estimators.results import KeptRows, Screening
from bayesmix.posterior import completion, inference_data, partitions
from bayesmix.posterior.result import Posterior
from bayesmix.spec.categorical import draw_probabilities
from bayesmix.spec.joint_prior import JointPrior
from bayesmix.spec.specification import Specification
from bayesmix.spec.structures import Structure

# `complete_idata` thins to about so many numbers, which take 400 MB, but leaves enough draws for importance sampling.
_COMPLETE_NUMBERS, _FEWEST_DRAWS = 5e7, 100


class _Table:
    """The fitted rows, as the pattern for simulated ones."""

    def __init__(self, kept: KeptRows, screening: Screening) -> None:
        self.rows = kept.observed(screening)[kept.fitted]
        self.columns = list(screening.schema.columns)
        self.recordings = screening.recordings or {}
        self.categories, self.levels = kept.categories, screening.schema.levels
        self.coords = inference_data.column_coords(self.columns, self.levels) | kept.coords
        self.observed = inference_data.dataset(kept.fitted_cells, self.coords, ())

    def check_room(self, n_tables: int) -> None:
        width = len(self.columns) + len(self.levels) + 1
        check_stored(float(n_tables) * len(self.rows) * width, "The tables", "Lower draws.")

    def replicates(self, mixtures: Mixtures, rng: np.random.Generator) -> tuple[dict[str, Any], Ints]:
        """A table from each mixture, with these rows' errors, rounding and limits, and each row's component."""
        tables, labels = mixtures.sample_by_draw(len(self.rows), rng)
        found: dict[str, Any] = {
            "X": as_recorded(tables, Cells.of(self.rows), self.columns, self.recordings, rng)
        }
        if mixtures.probabilities is not None:
            by_draw = zip(mixtures.probabilities, labels, strict=True)
            found["categories"] = np.array([Categories.drawn(each[own], rng).codes for each, own in by_draw])
        return found, labels

    def dataset(self, values: dict[str, Any], n_chains: int, draws: Ints) -> xr.Dataset:
        """From arrays that run chain after chain."""
        by_chain = {
            name: each.reshape(n_chains, len(draws), *each.shape[1:]) for name, each in values.items()
        }
        return inference_data.dataset(by_chain, self.coords | {"draw": draws})

    def from_prior(
        self,
        prior: JointPrior,
        n_chains: int,
        draws: Ints,
        rng: np.random.Generator,
        *,
        given: int | None = None,
        shown: int | None = None,
    ) -> dict[str, xr.Dataset]:
        """`prior` and `prior_predictive`, with K `given` or drawn. `prior` has `shown` components, or all."""
        self.check_room(n_draws := n_chains * len(draws))
        counts = np.full(n_draws, given) if given else prior.draw_counts(n_draws, rng)
        values: dict[str, Any] = prior.draw(max(int(counts.max()), shown or 0), n_draws, rng)
        weights = _normalised(values["weights"] * (np.arange(values["weights"].shape[1]) < counts[:, None]))
        probabilities = None
        if self.categories is not None:
            places = self.categories.places
            probabilities = draw_probabilities(np.zeros((*weights.shape, *places.shape)), places, rng)
            values["category_probabilities"] = side_by_side(probabilities, self.levels)[:, :shown]
        mixtures = Mixtures(weights, values["means"], values["covariances"], probabilities=probabilities)
        tables, labels = self.replicates(mixtures, rng)
        values |= {name: values[name][:, :shown] for name in ("weights", "means", "covariances")}
        if not self.columns:
            values.pop("shrinkage", None)
        values["weights"] = _normalised(values["weights"]) if shown else weights
        if not given and np.isfinite(prior.log_count_prior).sum() > 1:
            values |= {"n_components": counts, "n_clusters": np.array([len(np.unique(z)) for z in labels])}
        return {
            "prior": self.dataset(values, n_chains, draws),
            "prior_predictive": self.dataset(tables, n_chains, draws),
        }


def _normalised(weights: Floats) -> Floats:
    # Under a tiny concentration, all of the first few weights can underflow.
    weights = np.where(weights.any(axis=1, keepdims=True), weights, np.arange(weights.shape[1]) == 0)
    return weights / weights.sum(axis=1, keepdims=True)


class WorkflowBase(MixtureBase):
    """A subclass's `Result` has `posterior`, `kept` (None if it keeps no rows), `prior` and `covariance_type`."""

    weights: Any

    def _model_of(self, X: Any, errors: Any) -> tuple[Sample, Specification]:
        """The rows and the model that a fit of `X` would have."""
        raise NotImplementedError

    @property
    def _posterior(self) -> Posterior:
        return result_of(self).posterior

    @property
    def _kept(self) -> KeptRows | None:
        return result_of(self).kept

    def _rows_for(self, purpose: str) -> KeptRows:
        if self._kept is None:
            raise ValueError(
                f"This fit keeps no rows, and {purpose} needs them. Fit rows that are held in memory."
            )
        return self._kept

    def _table_for(self, purpose: str) -> _Table:
        return _Table(self._rows_for(purpose), result_of(self).screening)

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
        return inference_data.column_coords(self.columns_, self._schema.levels)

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
        return table.dataset({"X": values}, n_chains, chosen)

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
            added to `idata_`. A number in this place is taken as `draws`.
        errors : as in `fit`, with `X`
        """
        X, draws = (None, X) if isinstance(X, Number) else (X, draws)  # type: ignore[assignment]
        numbers, rng = np.arange(whole_number(draws, "draws")), self._generator(random_state)
        if X is not None:
            sample, spec = self._model_of(X, errors)
            table = _Table(KeptRows.of(sample, spec), Screening.of(sample))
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
        return arviz_compat.inference_data(completion.laid_out(groups, var_names))
