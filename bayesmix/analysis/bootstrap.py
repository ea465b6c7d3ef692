"""The bootstrap of an `EMMixture`: replicates of its table, the fits to them, and their standard errors."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from bayesmix.core.arguments import fraction, whole_number
from bayesmix.core.arrays import Floats, diagonal
from bayesmix.core.categories import EMPTY
from bayesmix.core.cells import Cells
from bayesmix.core.covariance_types import CovarianceType
from bayesmix.core.exceptions import ConvergenceWarning, Note, listed, warn
from bayesmix.core.mixture import Mixtures
from bayesmix.core.runtime import Seed, progress_bar, resolve_seed, single_threaded_blas
from bayesmix.core.summary import Summarised, Summary, count_of
from bayesmix.data.categorical import category_names, side_by_side
from bayesmix.data.sample import Sample
from bayesmix.data.schema import Rows, Schema
from bayesmix.em.batch import join, take
from bayesmix.em.cases import Cases
from bayesmix.em.expectation import batch_size
from bayesmix.em.refitting import Refitter
from bayesmix.em.table import interchangeable
from bayesmix.estimators.base import result_of
from bayesmix.estimators.em_mixture import EMMixture, EMResult
from bayesmix.posterior.relabelling import choose_anchors, matched_to
from bayesmix.spec.resolver import specify
from bayesmix.spec.specification import Marks, Specification

METHODS = ("nonparametric", "parametric", "weighted")
_FEW_FAILURES = 0.05  # of the replicates; losing more may bias what the rest say
_Found = TypeVar("_Found")


@dataclass(frozen=True)
class Resampler:
    """Replicates are read as the fitted table was. Nothing is screened again."""

    result: EMResult
    rows: Rows
    spec: Specification
    refitter: Refitter
    seed: int
    n_jobs: int | None
    progress: bool | None

    @classmethod
    def of(
        cls, fit: EMMixture, seed: int, n_jobs: int | None, progress: bool | None, *, larger: bool = False
    ) -> Self:
        """With `larger`, ready for one more component too."""
        result = result_of(fit)
        if (kept := result.rows) is None:
            raise ValueError(
                "This fit keeps no rows to resample: it is of a Dask array, or was saved by an earlier version. "
                "Fit it again, to rows in memory."
            )
        sample = Sample(result.schema, kept, kept.points(result.schema))
        counts = range(result.n_components, result.n_components + 1 + larger)
        options: dict[str, Any] = {"inference": "em", "weights": fit.weights, "noise": fit.noise}
        spec = specify(sample, counts, result.covariance_type, fit.prior, **options)
        spec = replace(spec, marks=Marks(kept.weights, kept.known if (kept.known >= 0).any() else None))
        refitter = Refitter.of(spec, CovarianceType(result.covariance_type), result.mixtures)
        return cls(result, kept, spec, refitter, seed, n_jobs, progress)

    def mixtures(self, n_replicates: int, method: str) -> Mixtures:
        """The fits that did not fail, with their components in the order of the original's."""
        if method == "parametric" and any(each is not None for each in self.spec.marks):
            raise ValueError(
                "method='parametric' cannot simulate labels, or fractional or large weights. Use another method."
            )
        fits = join(self._in_batches("Bootstrap", n_replicates, self._estimates, method))
        if fits.sound.sum() < 2:
            raise ValueError(
                f"The model could be fitted to only {fits.sound.sum()} of {n_replicates} replicates. Use fewer "
                "components, a simpler covariance_type, or prior='auto'."
            )
        found, original = self.refitter.as_mixtures(take(fits.parameters, fits.sound)), self.result.mixtures
        count = self.result.n_components
        codes = interchangeable(self.spec, self.refitter.training.objective_of(count), count)
        if method != "parametric":
            found = self.rows.with_shares(found, self.result.schema)
        return matched_to(original, found, choose_anchors(self.spec.anchor_rows, original), codes)

    def ratio_statistics(self, n_replicates: int, observed: float) -> Floats:
        """On tables simulated from the fit, where it did not fail."""
        count = self.result.n_components
        found = np.concatenate(
            self._in_batches(f"{count} against {count + 1}", n_replicates, self._statistics, observed)
        )
        return found[~np.isnan(found)]

    def tables(self, method: str, size: int, rng: np.random.Generator) -> list[Cases]:
        cases = self.refitter.cases
        if method != "parametric":
            return [self._reweighted(cases, method, rng) for _ in range(size)]
        n_rows = len(cases.X)
        drawn = Cells.of(self.result.mixtures.simulate(size * n_rows, rng))
        return [self._recorded(cases, drawn[at * n_rows : (at + 1) * n_rows], rng) for at in range(size)]

    @staticmethod
    def _reweighted(cases: Cases, method: str, rng: np.random.Generator) -> Cases:
        # Whole weights count rows, each of which is drawn alone. Others, as in a survey, stay with their row.
        counts = cases.weights if (cases.weights % 1 == 0).all() else np.ones(len(cases.X))
        total = round(counts.sum())
        drawn = rng.gamma(counts) if method == "weighted" else rng.multinomial(total, counts / total)
        return cases._replace(weights=drawn * (total / drawn.sum()) * (cases.weights / counts))

    def _recorded(self, cases: Cases, drawn: Cells, rng: np.random.Generator) -> Cases:
        """The `drawn` rows, with the empty cells, errors, rounding and limits of the fitted rows."""
        schema, like = self.result.schema, self.rows.take(self.rows.fitted)
        if (own := cases.categories) is not None and drawn.categories is not None:
            codes = np.where(own.codes == EMPTY, EMPTY, drawn.categories.codes)
            cases = cases._replace(categories=replace(own, codes=codes))
        values = drawn.values
        values[np.isnan(cases.X)] = np.nan
        if cases.cells is None:
            return cases._replace(X=values)
        recorded = Rows(schema.recorded(values.copy(), rng, like), errors=like.errors)
        return cases._replace(X=values, cells=Cells.of(recorded.observed(schema)))

    def _in_batches(self, title: str, total: int, job: Callable[..., _Found], option: Any) -> list[_Found]:
        size = batch_size(self.refitter.cases)
        with progress_bar(title, total, self.progress) as advance, single_threaded_blas():

            def calls() -> Iterator[Any]:
                for first in range(0, total, size):
                    rng = np.random.default_rng([self.seed, self.result.n_components, first])
                    yield delayed(job)(min(size, total - first), option, rng)
                    advance(min(size, total - first))

            return list(Parallel(self.n_jobs)(calls()))

    def _estimates(self, size: int, method: str, rng: np.random.Generator) -> Any:
        return self.refitter.estimates(self.tables(method, size, rng))

    def _statistics(self, size: int, observed: float, rng: np.random.Generator) -> Floats:
        return self.refitter.ratio_statistics(self.tables("parametric", size, rng), observed, rng)


def failure_notes(n_fitted: int, n_replicates: int, n_components: int) -> list[Note]:
    text = (
        f"With {count_of(n_components, 'component')}, one collapsed or emptied in {n_replicates - n_fitted} of "
        f"{n_replicates} replicates. They are left out, so the uncertainty may be understated. Use fewer components, "
        "a simpler covariance_type, or prior='auto'."
    )
    return [Note("lost replicates", text)] if n_fitted < (1 - _FEW_FAILURES) * n_replicates else []


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Summarised):
    """What `bootstrap` returns.

    Attributes
    ----------
    estimates, standard_errors : dict of arrays
        "weights" (K,), "means" and "standard_deviations" (K, d), and "covariances" (K, d, d). Categorical columns
        add "category_probabilities" (K, categories), in the order of `categories`.
    replicates : dict of arrays
        The same with a first axis of replicates, for any other function of the parameters.
    intervals : dict of arrays
        The same with a first axis of 2: the ends of the percentile interval of mass `prob`.
    table : DataFrame
        All of these, a row for each parameter, cluster and column.
    n_failed : int
        The replicates that are left out, as a component collapsed or emptied.
    """

    estimates: dict[str, Floats]
    replicates: dict[str, Floats]
    columns: tuple[str, ...]
    method: str
    prob: float
    n_failed: int
    notes: tuple[Note, ...]
    seed: int
    categories: tuple[str, ...] = ()

    @property
    def standard_errors(self) -> dict[str, Floats]:
        return {name: values.std(axis=0, ddof=1) for name, values in self.replicates.items()}

    @property
    def intervals(self) -> dict[str, Floats]:
        ends = [(1 - self.prob) / 2, (1 + self.prob) / 2]
        return {name: np.quantile(values, ends, axis=0) for name, values in self.replicates.items()}

    @property
    def table(self) -> pd.DataFrame:
        errors, intervals, rows = self.standard_errors, self.intervals, {}
        for name, estimates in self.estimates.items():
            columns = self.categories if name == "category_probabilities" else self.columns
            for at in np.ndindex(estimates.shape):
                if len(at) < 3 or at[1] <= at[2]:
                    key = name, at[0], ", ".join(columns[j] for j in at[1:])
                    rows[key] = estimates[at], errors[name][at], *intervals[name][:, *at]
        index = pd.MultiIndex.from_tuples(list(rows), names=["parameter", "cluster", "column"])
        return pd.DataFrame(list(rows.values()), index, ["estimate", "standard_error", "lower", "upper"])

    def summary(self) -> Summary:
        """The weights, means, standard deviations and category probabilities."""
        failures = f" Another {self.n_failed} could not be fitted." * bool(self.n_failed)
        return Summary(
            f"Standard errors by the {self.method} bootstrap",
            f"{count_of(len(self.replicates['weights']), 'replicate')}, with {100 * self.prob:g}% percentile "
            f"intervals.{failures}",
            self.table.query("parameter != 'covariances'"),
            listed(self.notes),
        )


def bootstrap(
    fit: EMMixture,
    X: Any = None,
    n_replicates: int = 500,
    *,
    method: str = "nonparametric",
    prob: float = 0.95,
    random_state: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Bootstrap:
    """Standard errors and intervals for the parameters of an `EMMixture` (O'Hagan, Murphy, Scrucca & Gormley 2019).

    Each replicate starts from the fit, under its K, type and prior, and its components are matched to the fit's.

    Parameters
    ----------
    X : optional
        The table that was fitted. The fit keeps its rows, with any labels, weights and errors, so this is a check.
    method : {"nonparametric", "parametric", "weighted"}
        Resample the rows; simulate them from the fit; or give them Dirichlet weights, which loses no row of a
        small cluster (Newton & Raftery 1994).
    prob : float
        The mass of the intervals.
    """
    if not isinstance(fit, EMMixture):
        raise TypeError(
            f"bootstrap takes a fitted EMMixture, such as a Comparison's .em, and not {type(fit).__name__}. "
            "A Bayesian fit has its intervals in az.summary(fit.idata_)."
        )
    if method not in METHODS:
        raise ValueError(f"method={method!r} must be 'nonparametric', 'parametric' or 'weighted'.")
    n_replicates, prob = whole_number(n_replicates, "n_replicates", 2), fraction(prob, "prob")
    result, seed = result_of(fit), resolve_seed(random_state)
    resampler = Resampler.of(fit, seed, n_jobs, progress)
    if X is not None:
        positions = resampler.rows.positions_of(result.schema.rows(X, notes=[]))
        if positions is None or len(positions) != len(resampler.rows.values):
            raise ValueError("X is not the table that was fitted. Pass that, or fit the model to X first.")
    found = resampler.mixtures(n_replicates, method)
    notes = failure_notes(len(found.weights), n_replicates, result.n_components)
    for note in notes:
        warn(note, ConvergenceWarning)
    schema = result.schema
    columns, levels = schema.column_map.labels(schema.columns), schema.levels
    estimates = {name: values[0] for name, values in _parameters(result.mixtures, schema).items()}
    n_failed, categories = n_replicates - len(found.weights), tuple(category_names(levels))
    return Bootstrap(
        estimates, _parameters(found, schema), columns, method, prob, n_failed, (*notes,), seed, categories
    )


def _parameters(mixtures: Mixtures, schema: Schema) -> dict[str, Floats]:
    """In the table's columns, after any logs."""
    if schema.column_map.projection:
        mixtures = schema.column_map.marginal(mixtures, range(len(schema.columns)))
    found = {"weights": mixtures.weights}
    if mixtures.means.size:
        deviations = np.sqrt(diagonal(mixtures.scales))
        found |= {"means": mixtures.means, "standard_deviations": deviations, "covariances": mixtures.scales}
    if mixtures.probabilities is not None:
        found["category_probabilities"] = side_by_side(mixtures.probabilities, schema.levels)
    return found
