"""What every fitted mixture can do, given its density and its classifier."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Generic, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import optimize, special
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import check_is_fitted

from bayesmix.core.arguments import fraction, is_auto, whole_number
from bayesmix.core.arrays import Floats, Ints, diagonal
from bayesmix.core.cells import Cells, Observed, values_of, with_categories
from bayesmix.core.exceptions import DataWarning, Report, warn
from bayesmix.core.mixture import Mixtures
from bayesmix.core.runtime import Seed, generator
from bayesmix.core.summary import Block, Summary, listing
from bayesmix.data.blocks import RowBlocks, is_dask_array, prepare_blocks, refuse_for_dask
from bayesmix.data.categorical import decode, offered, probability_blocks
from bayesmix.data.column_map import ColumnMap
from bayesmix.data.sample import Sample, prepare
from bayesmix.data.schema import Schema
from bayesmix.data.table import as_table
from bayesmix.estimators.results import Result
from bayesmix.spec.priors import Prior

NOISE = -1
Columns = str | int | Iterable[str | int] | None


_Result = TypeVar("_Result", bound=Result)


class MixtureBase(DensityMixin, BaseEstimator, Generic[_Result]):
    """A fitted mixture: how it reads a table, its predictions and its density, all in the table's own columns.

    A subclass gives `_mixtures` and `_estimate`, which are in the model's columns.

    Attributes
    ----------
    columns_ : list of str
        The numeric columns used, in the order of `means_`.
    categories_ : dict
        The categories of each categorical column.
    left_out_ : dict
        Why each other column was not.
    outliers_ : ndarray
        Positions of the rows flagged as gross outliers.
    rounding_ : dict
        The step of each column that was treated as rounded.
    censoring_ : dict
        The (low, high) of each column that was treated as censored, or as a rating scale; None is no limit.
    log_columns_ : list of str
        The columns that were fitted on a log scale. `means_` and `covariances_` describe their logs.
    n_directions_ : int or None
        How many directions the mixture was fitted in, if the table was reduced.
    notes_ : list of str
        Every warning about the fit.
    """

    _result: _Result
    labels_: Any

    def _adopt(self, result: _Result) -> Self:
        """Take a `Result`, once the fit has succeeded. A subclass extends this to set its own attributes."""
        self._result, schema = result, result.schema
        self.n_features_in_ = len(schema.input_columns)
        if schema.named:
            self.feature_names_in_ = np.array(schema.input_columns, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        self.columns_, self.left_out_ = list(schema.columns), dict(schema.left_out)
        self.categories_ = {name: list(known) for name, known in schema.levels.items()}
        self.outliers_, self.rounding_ = result.outliers, dict(result.schema.rounding)
        self.censoring_ = {name: each.limits for name, each in schema.recordings.items() if each.has_limit}
        self.log_columns_ = schema.logged
        self.n_directions_ = len(schema.modelled) if schema.column_map.projection else None
        self.classes_, self.notes_, self.seed_ = result.classes, list(result.notes), result.seed
        return self

    @staticmethod
    def _warn_about(sample: Sample) -> None:
        """Call it before the fit starts, so that the user can stop a fit of the wrong columns."""
        for note in sample.notes:
            warn(note, DataWarning)

    def _read(
        self, X: Any, errors: Any, sample_weight: Any, **engine: Any
    ) -> tuple[Sample, RowBlocks | None]:
        """A first table, in memory or in a Dask array. `engine` says to `prepare` what the engine takes."""
        options, categorical = reading_of(self, errors) | engine, self.get_params(deep=False)["categorical"]
        options["fixed_count"] = isinstance(self.get_params(deep=False)["n_components"], int | np.integer)
        if is_dask_array(X):
            refuse_for_dask(errors=errors, categorical=categorical, sample_weight=sample_weight)
            # Only EM, which takes weights, reads the blocks as intervals.
            blocks = prepare_blocks(X, **options | {"intervals": "takes_weights" in engine})
            return blocks.sample, blocks
        return prepare(
            X, errors=errors, sample_weight=sample_weight, categorical=offered(categorical), **options
        ), None

    def _fit_sample(self, sample: Sample, report: Report) -> Self:
        raise NotImplementedError

    @property
    def _schema(self) -> Schema:
        return result_of(self).schema

    def _observe(self, X: Any, errors: Any = None) -> Observed:
        """New rows, read as the fitted ones were, in the model's columns."""
        return self._schema.observe(X, errors, type(self).__name__)

    @property
    def _mixtures(self) -> Mixtures:
        """The density of a new row."""
        return self._estimate

    @property
    def _estimate(self) -> Mixtures:
        """The one Gaussian mixture that sums up the fit."""
        raise NotImplementedError

    @property
    def _column_estimate(self) -> Mixtures:
        """`_estimate` in the table's columns, after any logs."""
        return self._schema.column_map.marginal(self._estimate, range(len(self.columns_)))

    @property
    def weights_(self) -> Floats:
        """(K,)."""
        return self._estimate.weights[0]

    @property
    def means_(self) -> Floats:
        """(K, d). Of the logs for `log_columns_`, and of the true values behind any rounding or limit."""
        return self._column_estimate.means[0]

    @property
    def covariances_(self) -> Floats:
        """(K, d, d), on the scale of `means_`."""
        return self._column_estimate.scales[0]

    def summary(self) -> Summary:
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_result")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if not self.__sklearn_is_fitted__():
            return super()._repr_mimebundle_(**options)
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    @property
    def _repr_html_(self) -> Any:
        return self.summary()._repr_html_ if self.__sklearn_is_fitted__() else super()._repr_html_

    def _log_joint(self, rows: Observed) -> Floats:
        """log p(x, cluster) up to a constant a row, with noise last."""
        return self._mixtures.log_joint(rows)

    def _gaussians(self) -> Mixtures:
        """The fit as Gaussian mixtures: the estimate, or posterior draws."""
        return self._mixtures

    def _with_bands(self, table: pd.DataFrame, by_draw: Any, prob: float) -> pd.DataFrame:
        """Add `lower` and `upper`, where there is a posterior. `by_draw` maps `Mixtures` to (S, n) values."""
        return table

    def _cluster_tables(self, **further: Any) -> list[Block]:
        """For `summary`: each cluster's rows, weight and means, its standard deviations, and its categories."""
        estimate, schema = self._column_estimate, self._schema
        names, count = schema.column_map.labels(schema.columns), estimate.weights.size
        table = pd.DataFrame(estimate.means[0], columns=[f"mean {name}" for name in names])
        table = pd.concat([pd.DataFrame({"weight": estimate.weights[0], **further}), table], axis=1)
        if estimate.noise_box is not None:
            table = table.reindex([*range(count), NOISE]).fillna({"weight": estimate.noise_weight})
        table.insert(0, "rows", np.bincount(self.labels_ - NOISE, minlength=count + 1)[table.index - NOISE])
        if len(self.classes_):
            table.insert(0, "class", pd.Series(map(str, self.classes_)).reindex(table.index, fill_value=""))
        deviations = pd.DataFrame(
            np.sqrt(diagonal(estimate.scales[0])), columns=[f"sd {name}" for name in names]
        )
        return [
            table.rename(index={NOISE: "noise"}).rename_axis(columns="cluster"),
            deviations.rename_axis(columns="cluster"),
            *probability_blocks(estimate, schema.levels, "cluster"),
        ]

    def _label_of(self, column: Ints) -> Ints:
        if self._mixtures.noise_box is None:
            return column
        return np.where(column == self._mixtures.weights.shape[1], NOISE, column)

    def predict_proba(self, X: Any, *, errors: Any = None) -> Floats:
        """The probability of each cluster for each row, (n, K). A noise component adds a last column.

        Here and below, `errors` are the known errors of `X`, as for `fit`.
        """
        return special.softmax(self._log_joint(self._observe(X, errors)), axis=1)

    def predict(self, X: Any, *, errors: Any = None) -> Ints:
        """The most probable cluster of each row, or −1 for noise."""
        return self._label_of(self.predict_proba(X, errors=errors).argmax(axis=1))

    def fit_predict(self, X: Any, y: Any = None, **options: Any) -> Ints:
        """Fit, and return `labels_`."""
        return self.fit(X, y, **options).labels_

    def uncertainty(self, X: Any, *, errors: Any = None) -> Floats:
        """The probability that each row's predicted cluster is the wrong one."""
        return 1 - self.predict_proba(X, errors=errors).max(axis=1)

    def score_samples(self, X: Any, *, errors: Any = None) -> Floats:
        """The log density of each row's measured cells; for a Bayesian fit, the posterior predictive one.

        A rounded or censored cell contributes the probability of its interval.
        """
        rows, log_change = self._schema.rows(X, errors, type(self).__name__).mapped(self._schema)
        return self._mixtures.log_density(rows) + log_change

    def score(self, X: Any, y: Any = None, *, errors: Any = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X, errors=errors).mean())

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> tuple[Any, Ints]:
        """New rows and their clusters. The rows are a DataFrame if the fit had column names."""
        check_is_fitted(self)
        rng = generator(getattr(self, "random_state", None) if random_state is None else random_state)
        rows = self._mixtures.simulate(whole_number(n_samples, "n_samples"), rng)
        log_joint = self._log_joint(rows)
        labels = self._label_of((log_joint + rng.gumbel(size=log_joint.shape)).argmax(axis=1))
        table = pd.DataFrame(self._schema.recorded(values_of(rows), rng), columns=self.columns_)
        if isinstance(rows, Cells) and rows.categories is not None:
            table = table.join(decode(rows.categories, self._schema.levels))[list(self._schema.used)]
        return (table if self._schema.named else table.to_numpy(copy=True)), labels

    def impute(self, X: Any, *, return_std: bool = False, errors: Any = None) -> Any:
        """The numeric columns of `X`, with each empty cell replaced by its mean given the rest of its row.

        With `return_std`, also each cell's standard deviation, which is 0 where it was measured. Both are
        DataFrames if `X` is one.
        """
        check_is_fitted(self)
        schema, column_map = self._schema, self._schema.column_map
        rows = schema.rows(X, errors, type(self).__name__)
        # The mean of an exponential would be ruled by the rare draws that have a vast variance.
        mixtures = self._column_estimate if column_map else self._gaussians()
        cells = replace(column_map, projection=None).apply(schema.cells(rows.values, rows.errors))[0]
        filled, spread = mixtures.impute(
            with_categories(cells, rows.categories), column_map.logged(len(self.columns_))
        )
        results: Any = np.where(np.isnan(rows.values), filled, rows.values), spread
        if isinstance(X, pd.DataFrame):
            results = tuple(pd.DataFrame(each, rows.index, self.columns_) for each in results)
        return results if return_std else results[0]

    def density(self, points: Any, columns: Columns = None, *, prob: float = 0.9) -> pd.DataFrame:
        """The density at `points`, or the marginal density of some `columns`.

        Returns
        -------
        DataFrame
            `density`, and for a Bayesian fit `lower` and `upper`: a pointwise credible band of mass `prob`.
        """
        positions = self._positions(columns)
        values = (
            self._schema.rows(points).values if columns is None else self._marginal_rows(points, positions)
        )

        def by_draw(mixtures: Mixtures) -> Floats:
            return self._densities(mixtures, values, positions)

        table = pd.DataFrame({"density": by_draw(self._density_for(positions).pooled())[0]})
        return self._with_bands(table, by_draw, fraction(prob, "prob"))

    def _density_for(self, positions: list[int]) -> Mixtures:
        """`_mixtures`, unless its Student components would have to be mixed with the Gaussian of the other directions."""
        partial = self._schema.column_map.projection and positions != list(range(len(self.columns_)))
        return self._gaussians() if partial else self._mixtures

    def _densities(self, mixtures: Mixtures, values: Floats, positions: list[int]) -> Floats:
        """Of points in some of the table's columns, under each mixture, (S, n)."""
        column_map = self._schema.column_map
        if positions != list(range(len(self.columns_))):
            column_map, mixtures = column_map.of_columns(positions), column_map.marginal(mixtures, positions)
        rows, log_change = column_map.apply(values)
        possible = ~(values[:, column_map.logged(len(positions))] <= 0).any(axis=1)
        return np.exp(mixtures.log_density_by_draw(rows) + log_change) * possible

    def density_levels(
        self, probs: Iterable[float] = (0.5, 0.9), columns: Columns = None, *, random_state: Seed = 0
    ) -> pd.Series:
        """The heights above which the density holds each mass in `probs`: its highest-density regions.

        By the quantile method of Hyndman 1996, on 10,000 simulated rows, so a mass is good to about 0.005.
        """
        masses = [fraction(prob, "probs") for prob in np.atleast_1d(np.asarray(probs)).tolist()]
        positions, rng = self._positions(columns), generator(random_state)
        values = self._schema.column_map.undo(self._mixtures.sample(10_000, rng), rng)[:, positions]
        heights = self._densities(self._density_for(positions).pooled(), values, positions)[0]
        levels = np.quantile(heights, 1 - np.array(masses))
        return pd.Series(levels, pd.Index(masses, name="prob"), name="density")

    def cdf(self, x: ArrayLike, column: str | int | None = None) -> Floats:
        """P(X ≤ x) for a one-feature fit, or for one `column` of any fit."""
        marginal, column_map = self._one_column(column)
        points = np.asarray(x, dtype=float).reshape(-1, 1)
        possible = ~(column_map.logged(1) & (points[:, 0] <= 0))
        return (marginal.cdf_by_draw(column_map.logs(points)[:, 0])[0] * possible).reshape(np.shape(x))

    def quantile(self, q: ArrayLike, column: str | int | None = None) -> Floats:
        """The inverse of `cdf`."""
        marginal, column_map = self._one_column(column)
        centre, spread = np.median(marginal.means), np.sqrt(np.median(marginal.scales))

        def excess(z: float, level: float) -> float:
            return float(marginal.cdf_by_draw(np.array([centre + spread * np.sinh(z)]))[0, 0] - level)

        levels = [fraction(level, "q") for level in np.ravel(q).tolist()]
        roots = [optimize.brentq(excess, -60, 60, args=(level,)) for level in levels]
        return column_map.without_logs(centre + spread * np.sinh(roots)[:, None]).reshape(np.shape(q))

    def _positions(self, columns: Columns) -> list[int]:
        check_is_fitted(self)
        if not self.columns_:
            raise ValueError(
                "This fit has only categorical columns, and so no density. See category_probabilities_."
            )
        if columns is None:
            return list(range(len(self.columns_)))
        asked = [columns] if isinstance(columns, str) or not isinstance(columns, Iterable) else list(columns)
        lookup: dict[Any, int] = {key: at for at, name in enumerate(self.columns_) for key in (name, at)}
        unknown = [column for column in asked if column not in lookup]
        if unknown:
            raise ValueError(f"The fit has no column {unknown[0]!r}. It used {listing(self.columns_, 30)}.")
        return [lookup[column] for column in asked]

    def _marginal_rows(self, points: Any, positions: list[int]) -> Floats:
        names = [self.columns_[position] for position in positions]
        table = as_table(points, names if isinstance(points, pd.DataFrame) else None)
        if len(table.columns) != len(names):
            raise ValueError(
                f"points has {len(table.columns)} columns; give it one for each of {listing(names)}."
            )
        return table.values

    def _one_column(self, column: str | int | None) -> tuple[Mixtures, ColumnMap]:
        positions = self._positions(column)
        if len(positions) != 1:
            raise ValueError(
                f"This needs one feature. Choose it with column=, from {listing(self.columns_, 30)}."
            )
        column_map = self._schema.column_map
        return column_map.marginal(self._density_for(positions), positions).pooled(), column_map.of_columns(
            positions
        )


_Estimator = TypeVar("_Estimator", bound=MixtureBase[Any])


def result_of(fit: MixtureBase[_Result]) -> _Result:
    """A fitted estimator's `Result`. It and the functions below are how the package's other layers reach it."""
    check_is_fitted(fit)
    return fit._result


def restored(estimator: _Estimator, result: Result) -> _Estimator:
    """The estimator, fitted with a `Result` that was worked out earlier."""
    return estimator._adopt(result)


def fitted_to(estimator: _Estimator, sample: Sample, report: Report) -> _Estimator:
    """Fit a sample whose notes the user has seen, and pass any further doubts to `report`."""
    return estimator._fit_sample(sample, report)


def reading_of(estimator: MixtureBase[Any], errors: Any = None) -> dict[str, Any]:
    """An estimator's arguments to `prepare`. A prior or errors are in the table's units, so "auto" keeps those."""
    names = ("columns", "screen", "rounding", "censoring", "log_columns", "reduce")
    options = {name: value for name, value in estimator.get_params(deep=False).items() if name in names}
    has_prior = isinstance(estimator.prior, Prior | Mapping)
    for name, kept in (("log_columns", has_prior or errors is not None), ("reduce", has_prior)):
        if kept and is_auto(options.get(name)):
            options[name] = None
    return options
