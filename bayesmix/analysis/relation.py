"""What predicts the membership of clusters, and how outcomes differ between them."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesmix.analysis.classification import Classified
from bayesmix.analysis.three_step import Assignment, Estimates, membership_logits, outcome_means
from bayesmix.analysis.variables import Variable, read_variables
from bayesmix.core.arguments import fraction, whole_number
from bayesmix.core.arrays import Floats
from bayesmix.core.exceptions import DataWarning, warn
from bayesmix.core.runtime import Seed, resolve_seed
from bayesmix.core.summary import Block, Summarised, Summary, count_of, listing
from bayesmix.em.table import relative_entropy
from bayesmix.estimators.base import result_of

# Below it, three-step estimates are biased in all but very large samples (Vermunt 2010).
_LOW_ENTROPY = 0.45


@dataclass(frozen=True, eq=False, repr=False)
class Relation(Summarised):
    """What `relate` returns. The first three tables have an `estimate`, its `standard_error`, `lower` and `upper`.

    Attributes
    ----------
    covariates : DataFrame, by cluster and term
        The log odds of each cluster against the `reference`, with their `p_value` and `odds_ratio`.
    outcomes : DataFrame, by outcome and cluster
        Each cluster's mean, or its share of each category.
    differences : DataFrame, by outcome, cluster and the cluster that is subtracted
    tests : DataFrame, by role and variable
        The Wald test that a variable is unrelated to the clusters, and the rows that it is from.
    classification : DataFrame
        The probability that a row of each true cluster is assigned to each.
    entropy : float
    """

    covariates: pd.DataFrame
    outcomes: pd.DataFrame
    differences: pd.DataFrame
    tests: pd.DataFrame
    classification: pd.DataFrame
    entropy: float
    reference: int
    corrected: bool
    prob: float
    notes: tuple[str, ...]

    def summary(self) -> Summary:
        """The coefficients, the means, the tests and every warning."""
        unit = self.classification.columns.name.split()[-1]
        blocks: list[Block] = [
            f"{'Corrected' if self.corrected else 'Not corrected'} for misclassification, at an entropy of "
            f"{self.entropy:.2f}. Intervals are {100 * self.prob:g}%."
        ]
        if len(self.covariates):
            blocks += [f"Log odds of each {unit} against {unit} {self.reference}:", self.covariates]
        if len(self.outcomes):
            blocks += [f"The mean or share in each {unit}:", self.outcomes]
        blocks += [
            "Wald tests of no relation:",
            self.tests,
            "\n".join(f"Warning: {note}" for note in self.notes),
        ]
        return Summary(f"How other variables relate to the {unit}s", *blocks)


def relate(
    fit: Any,
    X: Any,
    covariates: Any = None,
    outcomes: Any = None,
    *,
    reference: int = 0,
    assignment: str = "modal",
    corrected: bool = True,
    prob: float = 0.95,
    n_replicates: int = 100,
    errors: Any = None,
    random_state: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Relation:
    """Relate clusters or groups to variables that were not fitted, allowing for the rows that are misclassified.

    Covariates enter one multinomial logistic regression (Vermunt 2010). Each outcome is averaged alone, with no
    assumption on its distribution (Bakk & Vermunt 2016).

    Parameters
    ----------
    fit : EMMixture, BayesMixture, RecursiveMixture, the `groups()` of one, or a Comparison for its groups
    X : table
        The rows to classify, usually those that were fitted.
    covariates, outcomes : names of columns of `X`, or a column or table of as many rows
        Text and `category` columns are categorical. A row without a value is left out of that analysis.
    reference : int
        The cluster that the odds are against.
    assignment : {"modal", "proportional"}
        Put each row in its most probable cluster, or share it out by its probabilities.
    corrected : bool
        False takes the assignments for the truth, as tabulating `labels_` does.
    prob : float
        The mass of the intervals.
    n_replicates : int
        The bootstrap fits, or posterior draws, that carry the mixture's own uncertainty into the intervals.
        With 0 its parameters are taken as known.
    errors : as for `predict_proba`
    """
    if assignment not in ("modal", "proportional"):
        raise ValueError(f"assignment={assignment!r} must be 'modal' or 'proportional'.")
    prob, seed = fraction(prob, "prob"), resolve_seed(random_state)
    if n_replicates != 0:
        whole_number(n_replicates, "n_replicates", 2)
    predictors, responses = (
        read_variables(covariates, X, "covariates"),
        read_variables(outcomes, X, "outcomes"),
    )
    if not predictors and not responses:
        raise ValueError("Give covariates=, outcomes= or both: names of columns of X, or their values.")
    rows = Classified.of(fit, X, errors)
    unit, count = "cluster" if rows.groups is None else "group", rows.probabilities.shape[1]
    shares = (
        rows.probabilities
        if assignment == "proportional"
        else np.eye(count)[rows.probabilities.argmax(axis=1)]
    )
    _check_clusters(shares, reference, unit)
    entropy = relative_entropy(rows.probabilities, rows.weights)
    notes = _doubts(rows, [each.name for each in predictors + responses], entropy)
    table = rows.table(shares)
    draws = table[None][:0]
    if corrected and n_replicates:
        draws = rows.table_draws(shares, n_replicates, notes, seed, n_jobs, progress)
    tables = _Tables(
        Assignment(shares, rows.weights, table if corrected else np.eye(count), draws), unit, notes
    )
    if predictors:
        tables.add_covariates(
            [each._replace(values=each.values[rows.used]) for each in predictors], reference
        )
    for each in responses:
        tables.add_outcome(each._replace(values=each.values[rows.used]))
    for note in notes:
        warn(note, DataWarning)
    coefficients = _with_intervals(tables.coefficients, [unit, "term"], prob)
    tests = _frame(tables.tests, ["role", "variable"], ["statistic", "df", "n_rows"])
    tests.insert(2, "p_value", special.chdtrc(*tests[["df", "statistic"]].to_numpy(float).T))
    with np.errstate(over="ignore"):
        coefficients["odds_ratio"] = np.exp(coefficients["estimate"])
    return Relation(
        covariates=coefficients,
        outcomes=_with_intervals(tables.means, ["outcome", unit], prob).drop(columns="p_value"),
        differences=_with_intervals(tables.differences, ["outcome", unit, "minus"], prob),
        tests=tests,
        classification=pd.DataFrame(table).rename_axis(index=f"true {unit}", columns=f"assigned {unit}"),
        entropy=entropy,
        reference=reference,
        corrected=bool(corrected),
        prob=prob,
        notes=tuple(notes),
    )


def _check_clusters(shares: Floats, reference: int, unit: str) -> None:
    count = shares.shape[1]
    if count == 1:
        raise ValueError(
            f"There is only one {unit}, so nothing can differ. Relate a fit or groups with two or more."
        )
    if whole_number(reference, "reference", 0) >= count:
        raise ValueError(f"reference={reference} must be one of the {unit}s, 0 to {count - 1}.")
    if not shares.any(axis=0).all():
        raise ValueError(
            f"No row is assigned to {unit} {shares.any(axis=0).argmin()}. Use fewer {unit}s, or "
            "assignment='proportional'."
        )


def _doubts(rows: Classified, names: list[str], entropy: float) -> list[str]:
    notes = []
    if fitted := [name for name in names if name in result_of(rows.fit).schema.used]:
        notes.append(
            f"The clusters were fitted to {listing(fitted)}, so a relation to them is circular. Fit again with "
            "columns= that leaves out the covariates and outcomes."
        )
    if entropy < _LOW_ENTROPY:
        notes.append(
            f"The entropy is only {entropy:.2f}, so the correction is large and may itself be biased. Use fewer "
            "clusters, or the fit's groups()."
        )
    return notes


class _Tables:
    """Gathers each estimate with its variance, and each variable's test."""

    def __init__(self, assignment: Assignment, unit: str, notes: list[str]) -> None:
        self.assignment, self.unit, self.notes = assignment, unit, notes
        self.clusters = range(len(assignment.table))
        self.coefficients: dict[Any, Any] = {}
        self.means: dict[Any, Any] = {}
        self.differences: dict[Any, Any] = {}
        self.tests: dict[Any, Any] = {}

    def add_covariates(self, variables: list[Variable], reference: int) -> None:
        """A categorical one is measured from its first level."""
        assignment, variables = self._complete(variables)
        terms = [each.terms[bool(each.levels) :] for each in variables]
        design = np.hstack([each.values[:, bool(each.levels) :] for each in variables])
        names = ["intercept", *(term for own in terms for term in own)]
        standard = (design - design.mean(axis=0)) / design.std(axis=0)
        left = abs(np.linalg.qr(standard).R.diagonal()) / np.sqrt(len(design))
        if len(design) <= design.shape[1] or left.min() < 1e-7:
            raise ValueError(
                f"The covariate {names[1 + left.argmin()]} follows from the others. Leave it out."
            )
        found = membership_logits(assignment, design, reference)
        if np.isnan(found.covariance).any():
            self.notes.append(
                f"The covariates rule out a {self.unit} for some rows, so its odds have no finite estimate, and no "
                f"standard errors are given. Merge rare categories, or use fewer covariates or {self.unit}s."
            )
        for k in self.clusters:
            for j, name in enumerate(names if k != reference else ()):
                self.coefficients[k, name] = found.values[k, j], found.covariance[k, j, k, j]
        ends = np.cumsum([1, *map(len, terms)])
        for each, first, end in zip(variables, ends, ends[1:], strict=False):
            self.tests["covariate", each.name] = *_wald(found, slice(first, end)), len(design)

    def add_outcome(self, variable: Variable) -> None:
        assignment, (variable,) = self._complete([variable])
        means, covariance = found = outcome_means(assignment, variable.values)
        low, high, slack = variable.values.min(), variable.values.max(), 1e-9 * np.ptp(variable.values)
        if (means < low - slack).any() or (means > high + slack).any():
            self.notes.append(
                f"A corrected mean or share of {variable.name} lies outside the range of its values, as can happen "
                f"with a small or blurred {self.unit}. Read it as being at that end, or merge rare categories."
            )
        for j, name in enumerate(variable.terms):
            own = covariance[:, j, :, j]
            self.means |= {(name, k): (means[k, j], own[k, k]) for k in self.clusters}
            for a, b in combinations(self.clusters, 2):
                self.differences[name, b, a] = (
                    means[b, j] - means[a, j],
                    own[a, a] + own[b, b] - 2 * own[a, b],
                )
        test = _wald(found, slice(bool(variable.levels), None))
        self.tests["outcome", variable.name] = *test, len(variable.values)

    def _complete(self, variables: list[Variable]) -> tuple[Assignment, list[Variable]]:
        """On the rows that have all of them."""
        complete = np.isnan(np.hstack([each.values for each in variables])).sum(axis=1) == 0
        assignment, kept = self.assignment.of_rows(complete), [each.on(complete) for each in variables]
        if not complete.all():
            gappy = listing(each.name for each in variables if np.isnan(each.values).any())
            if not assignment.shares.any(axis=0).all():
                raise ValueError(f"No row of one {self.unit} has a value of {gappy}. Leave that out.")
            self.notes.append(
                f"No value of {gappy} in {count_of(int((~complete).sum()), 'row')}, which that analysis leaves out."
            )
        return assignment, kept


def _wald(found: Estimates, terms: slice) -> tuple[float, int]:
    """The statistic and degrees of freedom for these terms being equal in all clusters."""
    values, covariance = found.values[:, terms], found.covariance[:, terms, :, terms]
    contrasts = np.kron(np.diff(np.eye(len(values)), axis=0), np.eye(values.shape[1]))
    gaps, spread = contrasts @ values.ravel(), contrasts @ covariance.reshape(values.size, -1) @ contrasts.T
    if not np.isfinite(spread).all() or np.linalg.matrix_rank(spread) < len(gaps):
        return np.nan, len(gaps)
    return float(gaps @ np.linalg.solve(spread, gaps)), len(gaps)


def _frame(rows: dict[Any, Any], names: list[str], columns: list[str]) -> pd.DataFrame:
    return pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(list(rows), names=names), columns)


def _with_intervals(rows: dict[Any, Any], names: list[str], prob: float) -> pd.DataFrame:
    table = _frame(rows, names, ["estimate", "variance"]).astype(float)
    estimate, error = table["estimate"], np.sqrt(table.pop("variance").clip(lower=0))
    reach = special.ndtri((1 + prob) / 2) * error
    p_value = 2 * special.ndtr(-abs(estimate / error))
    return table.assign(standard_error=error, lower=estimate - reach, upper=estimate + reach, p_value=p_value)
