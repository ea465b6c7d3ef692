"""What predicts the membership of clusters, and how outcomes differ between them."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from scipy import special

from bayesmix.analysis.three_step import Assignment, Classified, Estimates, membership_logits, outcome_means
from bayesmix.core.arguments import fraction, whole_number
from bayesmix.core.arrays import Floats
from bayesmix.core.exceptions import DataWarning, Note, listed, warn
from bayesmix.core.runtime import Seed, resolve_seed
from bayesmix.core.summary import Block, Summarised, Summary, count_of, listing
from bayesmix.data.columns import codes_to_erase
from bayesmix.data.table import as_frame, for_rows
from bayesmix.em.table import relative_entropy
from bayesmix.estimators.base import result_of

# Below it, three-step estimates are biased in all but very large samples (Vermunt 2010).
_LOW_ENTROPY = 0.45
_MOST_LEVELS = 50

# By name: one numeric column, or an indicator of each of two or more categories. A row without a value has NaN.
Variables = dict[str, pd.DataFrame]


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
    notes: tuple[Note, ...]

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
            listed(self.notes),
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
    sample_weight: Any = None,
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
        The rows to classify. Those that were fitted are known by the index, and keep their weights and errors.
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
    errors, sample_weight : as for `EMMixture.fit`, for other rows
    """
    if assignment not in ("modal", "proportional"):
        raise ValueError(f"assignment={assignment!r} must be 'modal' or 'proportional'.")
    prob, seed = fraction(prob, "prob"), resolve_seed(random_state)
    if n_replicates != 0:
        whole_number(n_replicates, "n_replicates", 2)
    notes: list[Note] = []
    found = Classified.of(fit, X, errors, sample_weight, notes)
    predictors = _read_variables(covariates, X, "covariates", found, notes)
    responses = _read_variables(outcomes, X, "outcomes", found, notes)
    if not predictors and not responses:
        raise ValueError("Give covariates=, outcomes= or both: names of columns of X, or their values.")
    unit, count = "cluster" if found.groups is None else "group", found.probabilities.shape[1]
    modal = np.eye(count)[found.probabilities.argmax(axis=1)]
    shares = modal if assignment == "modal" else found.probabilities
    _check_clusters(shares, reference, unit)
    entropy = relative_entropy(found.probabilities, found.rows.counts)
    notes += _doubts(found, [*predictors, *responses], entropy)
    table = found.table(shares)
    draws = table[None][:0]
    if corrected and n_replicates:
        draws = found.table_draws(shares, n_replicates, notes, seed, n_jobs, progress)
    assigned = Assignment(
        shares, found.rows.counts, found.units, table if corrected else np.eye(count), draws
    )
    tables = _Tables(assigned, unit, notes)
    if predictors:
        tables.add_covariates(predictors, reference)
    for name, values in responses.items():
        tables.add_outcome(name, values)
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


def _doubts(rows: Classified, names: list[str], entropy: float) -> list[Note]:
    notes = []
    if fitted := [name for name in names if name in result_of(rows.fit).schema.used]:
        text = (
            f"The clusters were fitted to {listing(fitted)}, so a relation to them is circular. Fit again with "
            "columns= that leaves out the covariates and outcomes."
        )
        notes.append(Note("circular", text, columns=fitted))
    if entropy < _LOW_ENTROPY:
        text = (
            f"The entropy is only {entropy:.2f}, so the correction is large and may itself be biased. Use fewer "
            "clusters, or the fit's groups()."
        )
        notes.append(Note("entropy", text, entropy=entropy))
    return notes


def _read_variables(given: Any, X: Any, argument: str, rows: Classified, notes: list[Note]) -> Variables:
    """For the rows that are used: from names of columns of `X`, or from a column or table with all its rows."""
    if given is None:
        return {}
    table, names = as_frame(X)[0], [given] if isinstance(given, str) else given
    listed = isinstance(names, list | tuple | pd.Index) and all(isinstance(name, str) for name in names)
    if listed and (len(names) != len(table) or set(names) <= set(table.columns)):
        if unknown := [name for name in names if name not in table.columns]:
            raise ValueError(
                f"{argument} names {unknown[0]!r}, but the columns of X are {listing(table.columns, 30)}. Give one of "
                "those, or the values themselves."
            )
        frame = table[list(dict.fromkeys(names))]
    else:
        frame, named = as_frame(pd.Series(given) if listed else for_rows(given, X, table, argument))
        if len(frame) != len(table):
            raise ValueError(
                f"{argument} has {len(frame):,} rows, but X has {len(table):,}. Give it one for each."
            )
        if not named:
            frame = frame.set_axis([f"{argument[:-1]}{at}" for at in range(frame.shape[1])], axis=1)
    screened = notes if rows.fit.screen else None
    return {
        name: _as_numbers(name, frame[name].infer_objects(), screened)[rows.used] for name in frame.columns
    }


def _as_numbers(name: str, column: pd.Series, notes: list[Note] | None) -> pd.DataFrame:
    """With `notes` to report them in, codes for missing are read as in a fit."""
    if types.infer_dtype(column) in ("integer", "floating", "mixed-integer-float"):
        column = pd.to_numeric(column)
    if types.is_numeric_dtype(column):
        values = column.to_numpy(float, na_value=np.nan)
        if np.isinf(values).any():
            raise ValueError(
                f"{name} is infinite in row {column.index[np.isinf(values)][0]}. Make the cell empty."
            )
        if notes is not None:
            values = np.where(np.isin(values, codes_to_erase(name, values, notes)), np.nan, values)
        return pd.DataFrame({name: values})
    coded = pd.Categorical(column).remove_unused_categories()
    if not 0 < len(coded.categories) <= _MOST_LEVELS:
        raise ValueError(
            f"{name} is not numeric and has {len(coded.categories):,} different values. Make it a number, or give it "
            f"2 to {_MOST_LEVELS} categories."
        )
    codes = coded.codes[:, None]
    indicators = np.where(codes < 0, np.nan, codes == np.arange(len(coded.categories)))
    return pd.DataFrame(indicators, columns=[f"{name}[{level}]" for level in coded.categories])


class _Tables:
    """Gathers each estimate with its variance, and each variable's test."""

    def __init__(self, assignment: Assignment, unit: str, notes: list[Note]) -> None:
        self.assignment, self.unit, self.notes = assignment, unit, notes
        self.clusters = range(len(assignment.table))
        self.coefficients: dict[Any, Any] = {}
        self.means: dict[Any, Any] = {}
        self.differences: dict[Any, Any] = {}
        self.tests: dict[Any, Any] = {}

    def add_covariates(self, variables: Variables, reference: int) -> None:
        """A categorical one is measured from its first level."""
        assignment, variables = self._complete(variables)
        terms = {name: each.iloc[:, int(each.shape[1] > 1) :] for name, each in variables.items()}
        design, names = (
            np.hstack([*terms.values()]),
            ["intercept", *(term for own in terms.values() for term in own)],
        )
        standard = (design - design.mean(axis=0)) / design.std(axis=0)
        left = abs(np.linalg.qr(standard).R.diagonal()) / np.sqrt(len(design))
        if len(design) <= design.shape[1] or left.min() < 1e-7:
            raise ValueError(
                f"The covariate {names[1 + left.argmin()]} follows from the others. Leave it out."
            )
        values, covariance = found = membership_logits(assignment, design, reference)
        if np.isnan(covariance).any():
            text = (
                f"The covariates rule out a {self.unit} for some rows, so its odds have no finite estimate, and no "
                f"standard errors are given. Merge rare categories, or use fewer covariates or {self.unit}s."
            )
            self.notes.append(Note("separation", text))
        for k in self.clusters:
            for j, name in enumerate(names if k != reference else ()):
                self.coefficients[k, name] = values[k, j], covariance[k, j, k, j]
        ends = np.cumsum([1, *(each.shape[1] for each in terms.values())])
        for name, first, end in zip(terms, ends, ends[1:], strict=False):
            self.tests["covariate", name] = *_wald(found, slice(first, end)), len(design)

    def add_outcome(self, name: str, variable: pd.DataFrame) -> None:
        assignment, complete = self._complete({name: variable})
        values = complete[name].to_numpy()
        means, covariance = found = outcome_means(assignment, values)
        slack = 1e-9 * np.ptp(values)
        if (means < values.min() - slack).any() or (means > values.max() + slack).any():
            text = (
                f"A corrected mean or share of {name} lies outside the range of its values, as can happen with a "
                f"small or blurred {self.unit}. Read it as being at that end, or merge rare categories."
            )
            self.notes.append(Note("out of range", text, column=name))
        for j, term in enumerate(complete[name].columns):
            own = covariance[:, j, :, j]
            self.means |= {(term, k): (means[k, j], own[k, k]) for k in self.clusters}
            for a, b in combinations(self.clusters, 2):
                variance = own[a, a] + own[b, b] - 2 * own[a, b]
                self.differences[term, b, a] = means[b, j] - means[a, j], variance
        self.tests["outcome", name] = *_wald(found, slice(values.shape[1] > 1, None)), len(values)

    def _complete(self, variables: Variables) -> tuple[Assignment, Variables]:
        """On the rows that have all of them, and without the categories that those rows lack."""
        complete = ~np.isnan(np.hstack([*variables.values()])).any(axis=1)
        assignment, kept = self.assignment.of_rows(complete), {}
        for name, each in variables.items():
            if each[complete].nunique().max() < 2:
                raise ValueError(
                    f"{name} does not vary among the {complete.sum():,} rows that can be used. Leave it out."
                )
            kept[name] = each.loc[complete, each[complete].any()]
        if gappy := [name for name, each in variables.items() if each.isna().any(axis=None)]:
            if not assignment.shares.any(axis=0).all():
                raise ValueError(
                    f"No row of one {self.unit} has a value of {listing(gappy)}. Leave that out."
                )
            text = f"No value of {listing(gappy)} in {count_of(int((~complete).sum()), 'row')}, which that analysis leaves out."
            self.notes.append(Note("empty cells", text, columns=gappy, routine=True))
        return assignment, kept


def _wald(found: Estimates, terms: slice) -> tuple[float, int]:
    """The statistic and degrees of freedom for these terms being equal in all clusters."""
    values, covariance = found[0][:, terms], found[1][:, terms, :, terms]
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
