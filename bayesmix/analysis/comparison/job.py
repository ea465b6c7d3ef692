"""The main job: how many groups a table holds, by BIC and by the posterior."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd

from bayesmix.analysis.comparison import checks, tables
from bayesmix.analysis.comparison.result import Comparison
from bayesmix.core.arguments import candidate_counts, is_auto, whole_number
from bayesmix.core.covariance_types import parse_types
from bayesmix.core.exceptions import BayesmixWarning, DataWarning, Note, warn
from bayesmix.core.runtime import Seed, resolve_seed
from bayesmix.data.categorical import offered
from bayesmix.data.sample import prepare
from bayesmix.estimators.base import fitted_to, reading_of
from bayesmix.estimators.bayes_mixture import BayesMixture
from bayesmix.estimators.em_mixture import EMMixture
from bayesmix.spec.engines import check_engine, takes_intervals
from bayesmix.spec.priors import Prior, count_log_prior, is_given
from bayesmix.spec.resolver import specify

_MOST_CHECKED = 9  # counts, since each check is a further fit


def compare(
    X: Any,
    n_components: Any = "auto",
    covariance_type: Any = None,
    *,
    n_groups: int | None = None,
    prior: Prior | None = None,
    n_components_prior: Any = None,
    evidence: bool = False,
    loo: bool = False,
    sensitivity: bool = False,
    sampler: str = "auto",
    draws: int | None = None,
    tune: int | None = None,
    chains: int | None = None,
    thin: int | None = None,
    max_sweeps: int | None = None,
    columns: Any = None,
    categorical: Any = None,
    screen: bool = True,
    rounding: Any = "auto",
    censoring: Any = "auto",
    log_columns: Any = "auto",
    reduce: Any = "auto",
    errors: Any = None,
    sample_weight: Any = None,
    random_state: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Ask how many groups a table holds, by EM with BIC and by full Bayes.

    Parameters
    ----------
    X : array, table, or the path of a CSV, TSV or Excel file
    n_components : iterable of int or "auto"
        The candidates. "auto" is 1 to 9 for BIC, and 1 to 30 for the posterior; each widens if it needs to.
    covariance_type : None, "auto", a type or several
        By default BIC searches all 14 types and the posterior averages as `BayesMixture` does. With "auto" or a
        list, it averages over each conjugate type there. `models` gives the probability of each.
    n_groups : int, optional
        A number of groups that you know. By default the data choose.
    prior, n_components_prior, sampler, draws, tune, chains, thin, max_sweeps : as for `BayesMixture`
    evidence, loo : bool
        Add the log evidence, or PSIS-LOO, of each number of components up to one past either answer.
    sensitivity : bool
        Add the posterior under priors that spread the means with ten times, and a tenth of, the variance.
    log_columns, reduce : as for either estimator
        Here they are "auto", which leaves the columns as they are under a `prior`, and takes no logs with `errors`.
    sample_weight : whole numbers of shape (n,), or the name of a column, optional
        How many times each row counts, as in a table of frequencies.
    columns, categorical, screen, rounding, censoring, errors, random_state, n_jobs, progress : as for either estimator
    """
    seed = resolve_seed(random_state)
    reading = {"columns": columns, "screen": screen, "rounding": rounding, "censoring": censoring}
    reading = reading_of(BayesMixture(prior=prior, log_columns=log_columns, reduce=reduce, **reading), errors)
    sample = prepare(
        X,
        errors=errors,
        sample_weight=sample_weight,
        categorical=offered(categorical),
        intervals=takes_intervals(sampler),
        given_prior=is_given(prior),
        **reading,
    )
    # An iterator would be spent by the first fit.
    counts = "auto" if is_auto(n_components) else candidate_counts(n_components, ())
    most = len(count_log_prior(counts, n_components_prior)) - 1
    asked = {} if n_groups is None else {"n_groups": whole_number(n_groups, "n_groups")}
    if asked.get("n_groups", 1) > most:
        raise ValueError(
            f"n_groups={n_groups} needs so many components, but n_components allows only {most}."
        )
    em_types, bayes_types = _types(covariance_type, sample.training.shape[1])
    if evidence:
        check_engine("evidence", specify(sample, 1, "VVV"))
    for note in sample.notes:
        warn(note, DataWarning)
    shared: dict[str, Any] = {"random_state": seed, "n_jobs": n_jobs, "progress": progress}
    shared |= reading | {"categorical": categorical}
    options: dict[str, Any] = {"prior": prior, "n_components_prior": n_components_prior, "sampler": sampler}
    options |= {"draws": draws, "tune": tune, "chains": chains, "thin": thin, "max_sweeps": max_sweeps}
    seconds: dict[str, float] = {}

    # A doubt that several fits share is given once.
    doubts: dict[Note, type[BayesmixWarning]] = {}
    report = doubts.__setitem__
    with _timed(seconds, "bayes"):
        bayes = fitted_to(BayesMixture(counts, bayes_types, **options, **shared), sample, report)
    with _timed(seconds, "bic"):
        em = fitted_to(EMMixture(counts, em_types, **shared), sample, report)
    table, types = tables.by_count(em, bayes), tables.by_type(bayes)

    last = max(em.n_components_, bayes.n_components_) + 1
    checked = [count for count in bayes.n_components_posterior_.index.tolist() if count <= last]
    added = []
    with _timed(seconds, "checks"):
        if evidence:
            added.append(checks.evidences(sample, bayes, checked[-_MOST_CHECKED:], report))
            types = tables.with_evidence(types, bayes, added[-1])
        if loo:
            added.append(checks.leave_one_out(sample, bayes, checked[-_MOST_CHECKED:], report))
        if sensitivity:
            others = checks.sensitivity(sample, bayes, report)
            added.append(others[others.any(axis=1) | others.index.isin(table.index)])

    for note, category in doubts.items():
        warn(note, category)
    table = pd.concat([table, *added], axis=1).sort_index().rename_axis(index="count")
    result = Comparison(
        table.fillna({"posterior_probability": 0.0, "components_probability": 0.0}),
        tables.by_model(em, bayes),
        em,
        bayes,
        types,
        {name: value for name, value in seconds.items() if name != "checks" or added},
        (*sample.notes, *doubts),
        sample.rows.index,
        {
            "covariance_type": None if covariance_type is None else em_types,
            "evidence": evidence,
            "loo": loo,
            "sensitivity": sensitivity,
            **asked,
        },
    )
    if asked:
        # A count that neither fit can give is refused here, and not when the result is first read.
        _ = result.groups
    return result


def _types(covariance_type: Any, n_features: int) -> tuple[list[str], list[str] | str | None]:
    """The types for BIC, and those for the posterior: None if it is to take its default."""
    listed = parse_types("auto" if covariance_type is None else covariance_type, n_features)
    conjugate = [] if covariance_type is None else [each.code for each in listed if each.conjugate]
    return [each.code for each in listed], conjugate if len(conjugate) > 1 else next(iter(conjugate), None)


@contextmanager
def _timed(seconds: dict[str, float], name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[name] = seconds.get(name, 0.0) + time.perf_counter() - start
