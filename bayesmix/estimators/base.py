"""What every fitted mixture can do, given its density and its classifier."""

from collections.abc import Iterable
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import optimize, special
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import check_is_fitted

from bayesmix.core.arguments import fraction, whole_number
from bayesmix.core.arrays import Floats, Ints, diagonal
from bayesmix.core.cells import Cells, Observed, values_of
from bayesmix.core.exceptions import DataWarning, Report, warn
from bayesmix.core.mixture import Mixtures
from bayesmix.core.runtime import Seed, generator
from bayesmix.core.summary import Summary, listing
from bayesmix.data.categorical import decode
from bayesmix.data.sample import Sample, Schema
from bayesmix.data.table import as_table
from bayesmix.estimators.results import Result

NOISE = -1
Columns = str | int | Iterable[str | int] | None


class TableEstimator(BaseEstimator):
    """An estimator that remembers which columns it used, and shows its summary in Jupyter.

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
    notes_ : list of str
        Every warning about the fit.
    """

    _result: Any

    def _adopt(self, result: Any) -> Self:
        """Take a `Result`, once the fit has succeeded. A subclass extends this to set its own attributes."""
        self._result, schema = result, result.schema
        self.n_features_in_ = len(schema.input_columns)
        if schema.named:
            self.feature_names_in_ = np.array(schema.input_columns, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        self.columns_, self.left_out_ = list(schema.columns), dict(schema.left_out)
        self.categories_ = {name: list(known) for name, known in schema.levels.items()}
        self.outliers_, self.rounding_ = result.screening.outliers, dict(result.screening.rounding)
        recordings = result.screening.recordings or {}
        self.censoring_ = {name: each.limits for name, each in recordings.items() if each.has_limit}
        self.classes_, self.notes_, self.seed_ = result.classes, list(result.notes), result.seed
        return self

    @staticmethod
    def _warn_about(sample: Sample) -> None:
        """Call it before the fit starts, so that the user can stop a fit of the wrong columns."""
        for note in sample.notes:
            warn(note, DataWarning)

    def _fit_sample(self, sample: Sample, report: Report) -> Self:
        raise NotImplementedError

    @property
    def _schema(self) -> Schema:
        return result_of(self).schema

    def _read(self, X: Any) -> Floats:
        return values_of(self._observe(X))

    def _observe(self, X: Any, errors: Any = None) -> Observed:
        """New rows, rounded and censored as the fitted ones were."""
        return self._schema.observe(X, result_of(self).screening.recordings, errors, type(self).__name__)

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


_Estimator = TypeVar("_Estimator", bound=TableEstimator)


def result_of(fit: TableEstimator) -> Any:
    """A fitted estimator's `Result`. These three functions are how the package's other layers reach it."""
    check_is_fitted(fit)
    return fit._result


def restored(estimator: _Estimator, result: Result) -> _Estimator:
    """The estimator, fitted with a `Result` that was worked out earlier."""
    return estimator._adopt(result)


def fitted_to(estimator: _Estimator, sample: Sample, report: Report) -> _Estimator:
    """Fit a sample whose notes the user has seen, and pass any further doubts to `report`."""
    return estimator._fit_sample(sample, report)


class MixtureBase(DensityMixin, TableEstimator):
    """Predictions and densities. A subclass sets `_mixtures`, and may override the three hooks below."""

    _mixtures: Mixtures
    labels_: Ints

    def _log_joint(self, rows: Observed) -> Floats:
        """log p(x, cluster) up to a constant a row, with noise last."""
        return self._mixtures.log_joint(rows)

    def _gaussians(self) -> Mixtures:
        """The fit as Gaussian mixtures: the estimate, or posterior draws."""
        return self._mixtures

    def _with_bands(self, table: pd.DataFrame, by_draw: Any, prob: float) -> pd.DataFrame:
        """Add `lower` and `upper`, where there is a posterior. `by_draw` maps `Mixtures` to (S, n) values."""
        return table

    def _deviations(self, covariances: Floats) -> pd.DataFrame:
        """For `summary`: each cluster's standard deviations."""
        table = pd.DataFrame(np.sqrt(diagonal(covariances)), columns=[f"sd {name}" for name in self.columns_])
        return table.rename_axis(columns="cluster")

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
        rows = self._observe(X, errors)
        return self._mixtures.log_density(rows)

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
        table = pd.DataFrame(values_of(rows), columns=self.columns_)
        if isinstance(rows, Cells) and rows.categories is not None:
            table = table.join(decode(rows.categories, self._schema.levels))[list(self._schema.used)]
        return (table if self._schema.named else table.to_numpy(copy=True)), labels

    def impute(self, X: Any, *, return_std: bool = False, errors: Any = None) -> Any:
        """The numeric columns of `X`, with each empty cell replaced by its mean given the rest of its row.

        With `return_std`, also each cell's standard deviation, which is 0 where it was measured. Both are
        DataFrames if `X` is one.
        """
        check_is_fitted(self)
        table = self._schema.read(X, type(self).__name__)
        results: Any = self._gaussians().impute(self._observe(X, errors))
        if isinstance(X, pd.DataFrame):
            results = tuple(pd.DataFrame(cells, table.index, self.columns_) for cells in results)
        return results if return_std else results[0]

    def density(self, points: Any, columns: Columns = None, *, prob: float = 0.9) -> pd.DataFrame:
        """The density at `points`, or the marginal density of some `columns`.

        Returns
        -------
        DataFrame
            `density`, and for a Bayesian fit `lower` and `upper`: a pointwise credible band of mass `prob`.
        """
        positions = self._positions(columns)
        rows = self._read(points) if columns is None else self._marginal_rows(points, positions)
        table = pd.DataFrame({"density": np.exp(self._mixtures.marginal(positions).log_density(rows))})
        return self._with_bands(
            table,
            lambda draws: np.exp(draws.marginal(positions).log_density_by_draw(rows)),
            fraction(prob, "prob"),
        )

    def density_levels(
        self, probs: Iterable[float] = (0.5, 0.9), columns: Columns = None, *, random_state: Seed = 0
    ) -> pd.Series:
        """The heights above which the density holds each mass in `probs`: its highest-density regions.

        By the quantile method of Hyndman 1996, on 10,000 simulated rows, so a mass is good to about 0.005.
        """
        masses = [fraction(prob, "probs") for prob in np.atleast_1d(np.asarray(probs)).tolist()]
        positions = self._positions(columns)
        marginal = self._mixtures.marginal(positions)
        heights = marginal.log_density(marginal.sample(10_000, generator(random_state)))
        levels = np.exp(np.quantile(heights, 1 - np.array(masses)))
        return pd.Series(levels, pd.Index(masses, name="prob"), name="density")

    def cdf(self, x: ArrayLike, column: str | int | None = None) -> Floats:
        """P(X ≤ x) for a one-feature fit, or for one `column` of any fit."""
        marginal = self._one_column(column)
        return marginal.cdf_by_draw(np.ravel(np.asarray(x, dtype=float)))[0].reshape(np.shape(x))

    def quantile(self, q: ArrayLike, column: str | int | None = None) -> Floats:
        """The inverse of `cdf`."""
        marginal = self._one_column(column)
        centre, spread = np.median(marginal.means), np.sqrt(np.median(marginal.scales))

        def excess(z: float, level: float) -> float:
            return float(marginal.cdf_by_draw(np.array([centre + spread * np.sinh(z)]))[0, 0] - level)

        levels = [fraction(level, "q") for level in np.ravel(q).tolist()]
        roots = [optimize.brentq(excess, -60, 60, args=(level,)) for level in levels]
        return (centre + spread * np.sinh(roots)).reshape(np.shape(q))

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

    def _one_column(self, column: str | int | None) -> Mixtures:
        positions = self._positions(column)
        if len(positions) != 1:
            raise ValueError(
                f"This needs one feature. Choose it with column=, from {listing(self.columns_, 30)}."
            )
        return self._mixtures.marginal(positions).pooled()
