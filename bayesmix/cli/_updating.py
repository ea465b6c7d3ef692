"""Bringing a saved fit up to date with more rows."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from bayesmix.analysis.comparison.job import compare
from bayesmix.analysis.comparison.result import Comparison
from bayesmix.cli._flags import RunFlags
from bayesmix.cli._results import estimator_of, values_for
from bayesmix.core.exceptions import DataWarning, warn
from bayesmix.data.categorical import decode
from bayesmix.data.labels import UNLABELLED
from bayesmix.data.sample import Sample, prepare
from bayesmix.data.schema import Rows
from bayesmix.estimators.base import result_of
from bayesmix.estimators.bayes_mixture import BayesMixture
from bayesmix.spec.engines import takes_intervals
from bayesmix.spec.priors import is_given

_FEWEST_TO_RECOGNISE = 10  # fewer rows of rounded values can recur by chance


def updated(fit: Any, rows: pd.DataFrame, labels: pd.Series | None, run: RunFlags) -> Any:
    """The fit after it has also seen `rows`."""
    _warn_if_repeated(estimator_of(fit), rows)
    if hasattr(fit, "partial_fit"):
        return _continued(fit, rows, labels, run)
    if isinstance(fit, BayesMixture):
        return _resampled(fit, rows, labels, run)
    if isinstance(fit, Comparison):
        if labels is not None:
            raise ValueError("A comparison takes no known classes. Leave out --label.")
        return _compared_again(fit, rows, run)
    raise ValueError(
        f"A saved {type(fit).__name__} cannot be updated: fit it again to all the rows. `update` takes a "
        "comparison, a BayesMixture, a RecursiveMixture or a DecisionDirected."
    )


def _warn_if_repeated(fit: Any, rows: pd.DataFrame) -> None:
    kept = getattr(result_of(fit), "kept", None)
    if (
        kept is not None
        and fit.columns_
        and len(rows) >= _FEWEST_TO_RECOGNISE
        and values_for(fit, rows).tobytes() in kept.values.tobytes()
    ):
        warn(
            "The saved fit already holds these very rows, in this order. Counted twice, they make it too sure and "
            "can pass for further clusters. Give `update` only new rows.",
            DataWarning,
        )


def _continued(fit: Any, rows: pd.DataFrame, labels: pd.Series | None, run: RunFlags) -> Any:
    for flag in ("draws", "tune", "chains", "thin", "max_sweeps", "seed"):
        if getattr(run, flag) is not None:
            raise ValueError(
                f"A {type(fit).__name__} goes on from where it stopped. Leave out --{flag.replace('_', '-')}."
            )
    changes = {name: value for name, value in run.arguments().items() if name in fit.get_params()}
    return fit.set_params(**changes).partial_fit(rows, labels=labels)


def _kept_rows(fit: BayesMixture) -> Rows:
    kept = result_of(fit).kept
    if kept is None:
        raise ValueError(
            "This fit keeps no rows, and an update needs them. Fit rows that are held in memory."
        )
    if kept.errors is not None:
        raise ValueError(
            "This fit has known errors, and a file of new rows gives none. Fit all the rows in Python."
        )
    return kept


def _all_rows(fit: BayesMixture, rows: pd.DataFrame) -> Sample:
    """The kept rows and the new ones, screened together as the first were, and numbered from 1."""
    old, new = _kept_rows(fit).values, values_for(fit, rows)
    cited = [*(f"{number} of the saved fit" for number in range(1, len(old) + 1)), *rows.index]
    table, schema, kept = (
        pd.DataFrame(np.vstack([old, new]), cited, fit.columns_),
        result_of(fit).schema,
        _kept_rows(fit),
    )
    if kept.categories is not None:
        coded = pd.concat([decode(kept.categories, schema.levels), schema.read(rows).categorical])
        table = pd.concat([table, coded.set_axis(cited)], axis=1)
    sample = prepare(
        table,
        columns=fit.columns_,
        categorical=list(schema.levels),
        screen=fit.screen,
        rounding=fit.rounding,
        censoring=fit.censoring,
        intervals=takes_intervals(fit.sampler),
        given_prior=is_given(fit.prior),
    )
    found = {name: getattr(sample.schema, name) for name in ("levels", "rounding", "recordings")}
    numbered = replace(sample.rows, index=pd.RangeIndex(1, len(cited) + 1))
    return replace(sample, schema=replace(schema, **found), rows=numbered).with_map(schema.column_map)


def _settings(fit: BayesMixture, run: RunFlags) -> dict[str, Any]:
    return fit.get_params(deep=False) | {"prior": fit.prior_, "random_state": fit.seed_} | run.arguments()


def _resampled(
    fit: BayesMixture, rows: pd.DataFrame, labels: pd.Series | None, run: RunFlags
) -> BayesMixture:
    sample, classes = _all_rows(fit, rows), fit.classes_.tolist()
    known = [None if code == UNLABELLED else classes[code] for code in _kept_rows(fit).known]
    known += [None] * len(rows) if labels is None else labels.tolist()
    labelled = any(label is not None for label in known)
    after = clone(fit).set_params(**_settings(fit, run)).fit(sample, labels=known if labelled else None)
    # A prior that came from the first rows must not pass for the user's own, which turns off some screening.
    return after.set_params(prior=fit.prior)


def _compared_again(result: Comparison, rows: pd.DataFrame, run: RunFlags) -> Comparison:
    settings = _settings(result.bayes, run) | result.options
    del settings["weights"], settings["unlabelled"]
    after = compare(_all_rows(result.bayes, rows), **settings)
    after.bayes.set_params(prior=result.bayes.prior)
    return after
