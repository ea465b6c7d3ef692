"""Standard errors and intervals for a fit by EM."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.analysis.resampling import METHODS, Resampler, failure_notes
from bayesmix.core.arguments import fraction, whole_number
from bayesmix.core.arrays import Floats, diagonal
from bayesmix.core.exceptions import ConvergenceWarning, Note, listed, warn
from bayesmix.core.mixture import Mixtures
from bayesmix.core.runtime import Seed, resolve_seed
from bayesmix.core.summary import Summarised, Summary, count_of
from bayesmix.data.categorical import category_names, side_by_side
from bayesmix.data.schema import Schema
from bayesmix.estimators.base import result_of
from bayesmix.estimators.em_mixture import EMMixture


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
