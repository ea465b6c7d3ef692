"""The main job: how many groups a table holds, by BIC and by the posterior."""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd

from bayesmix.comparison import checks, tables
from bayesmix.comparison.result import Comparison
from bayesmix.core.arguments import candidate_counts, is_auto
from bayesmix.core.covariance_types import parse_type, parse_types
from bayesmix.core.exceptions import BayesmixWarning, ConvergenceWarning, DataWarning, warn
from bayesmix.core.runtime import Seed, resolve_seed
from bayesmix.data.sample import prepare
from bayesmix.estimators.bayes_mixture import BayesMixture
from bayesmix.estimators.em_mixture import EMMixture
from bayesmix.spec.priors import Prior, count_log_prior, is_given

_MOST_CHECKED = 9


def compare(
    X: Any,
    n_components: Any = "auto",
    covariance_type: Any = None,
    *,
    prior: Prior | None = None,
    n_components_prior: Any = None,
    evidence: bool = False,
    loo: bool = False,
    sensitivity: bool = False,
    sampler: str = "auto",
    draws: int = 1000,
    tune: int = 500,
    chains: int = 4,
    thin: int | None = None,
    columns: Any = None,
    screen: bool = True,
    rounding: Any = "auto",
    random_state: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Ask how many groups a table holds, by EM with BIC and by full Bayes.

    Parameters
    ----------
    X : array, table, or the path of a CSV, TSV or Excel file
    n_components : iterable of int or "auto"
        The candidates. "auto" is 1 to 9 for BIC, and 1 to 30 for the posterior.
    covariance_type : None, "auto", a type or several
        By default BIC searches all 14 types and the posterior uses VVV. With "auto" or a list, the posterior
        ranges over those that are conjugate, and `models` gives the probability of each.
    prior, n_components_prior, sampler, draws, tune, chains, thin : as for `BayesMixture`
    evidence, loo : bool
        Add the log evidence, or PSIS-LOO, of each number of components up to one past either answer.
    sensitivity : bool
        Add the posterior under priors that spread the means with ten times, and a tenth of, the variance.
    columns, screen, rounding, random_state, n_jobs, progress : as for either estimator
    """
    seed, sample = (
        resolve_seed(random_state),
        prepare(X, columns=columns, screen=screen, rounding=rounding, given_prior=is_given(prior)),
    )
    # An iterator would be spent by the first fit.
    counts = "auto" if is_auto(n_components) else candidate_counts(n_components, ())
    count_log_prior(counts, n_components_prior)
    em_types, bayes_types = _types(covariance_type, sample.training.shape[1])
    for note in sample.notes:
        warn(note, DataWarning)
    shared: dict[str, Any] = {"random_state": seed, "n_jobs": n_jobs, "progress": progress}
    shared |= {"columns": columns, "screen": screen, "rounding": rounding}
    options: dict[str, Any] = {"prior": prior, "n_components_prior": n_components_prior, "sampler": sampler}
    options |= {"draws": draws, "tune": tune, "chains": chains, "thin": thin}
    seconds: dict[str, float] = {}

    with _timed(seconds, "bayes"), _held_warnings() as from_bayes:
        fits = {code: BayesMixture(counts, code, **options, **shared).fit(sample) for code in bayes_types}
    with _timed(seconds, "bayes"), _held_warnings() as from_types:
        types = checks.weigh_types(sample, fits)
    with _timed(seconds, "bic"), _held_warnings() as from_em:
        em = EMMixture(counts, em_types, **shared).fit(sample)
    bayes, table = fits[types["probability"].idxmax()], tables.by_count(em, fits, types)

    last = max(em.n_components_, bayes.n_components_) + 1
    checked = [count for count in bayes.n_components_posterior_.index.tolist() if count <= last][
        -_MOST_CHECKED:
    ]
    with _timed(seconds, "checks"), _held_warnings() as from_checks:
        added = [checks.evidences(sample, bayes, checked)] if evidence else []
        added += [checks.leave_one_out(sample, bayes, checked)] if loo else []
        added += (
            [checks.sensitivity(sample, bayes).loc[lambda t: t.any(axis=1) | t.index.isin(table.index)]]
            if sensitivity
            else []
        )

    doubts = _doubts_of_other_types(fits, types, bayes)
    raised = [each for each in from_em if each[0] not in sample.notes]
    raised += [each for each in from_bayes if each[0] in bayes.notes_ and each[0] not in sample.notes]
    raised += [each for each in (*doubts, *from_types, *from_checks) if each[0] not in sample.notes]
    for note, category in dict(raised).items():
        warn(note, category)
    table = pd.concat([table, *added], axis=1).sort_index().rename_axis(index="count")
    return Comparison(
        table.fillna({"posterior_probability": 0.0, "components_probability": 0.0}),
        tables.by_model(em, fits, types),
        em,
        bayes,
        types,
        {name: value for name, value in seconds.items() if name != "checks" or added},
        (*sample.notes, *dict(raised)),
        sample.index,
        {
            "covariance_type": None if covariance_type is None else em_types,
            "evidence": evidence,
            "loo": loo,
            "sensitivity": sensitivity,
        },
    )


def _types(covariance_type: Any, n_features: int) -> tuple[list[str], list[str]]:
    """The types for BIC, and those for the posterior."""
    kinds = parse_types("auto" if covariance_type is None else covariance_type, n_features)
    conjugate = [] if covariance_type is None else [kind for kind in kinds if kind.conjugate]
    return [kind.code for kind in kinds], [kind.code for kind in conjugate or [parse_type("VVV", n_features)]]


def _doubts_of_other_types(
    fits: dict[str, BayesMixture], types: pd.DataFrame, best: BayesMixture
) -> list[tuple[str, type[BayesmixWarning]]]:
    """A type that is not in contention may mix badly without harm, and often does."""
    close = types["log_evidence"] > types["log_evidence"].max() - 10
    return [
        (f"Under {code}: {fit.diagnostics_.problems[0]}", ConvergenceWarning)
        for code, fit in fits.items()
        if fit is not best and close[code] and not fit.converged_
    ]


@contextmanager
def _timed(seconds: dict[str, float], name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[name] = seconds.get(name, 0.0) + time.perf_counter() - start


@contextmanager
def _held_warnings() -> Iterator[list[tuple[str, type[BayesmixWarning]]]]:
    """Collect the package's warnings, so that one which several fits raise is given once."""
    held: list[tuple[str, type[BayesmixWarning]]] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", BayesmixWarning)
        yield held
    for each in caught:
        if issubclass(each.category, BayesmixWarning):
            held.append((str(each.message), each.category))
        else:
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
