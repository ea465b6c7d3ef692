"""Bringing a saved fit up to date with more rows."""

import inspect
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from bayesmix.analysis.comparison.job import compare
from bayesmix.analysis.comparison.result import Comparison
from bayesmix.cli._files import Input
from bayesmix.cli._flags import RunFlags
from bayesmix.cli._results import estimator_of
from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.exceptions import DataWarning, Note, warn
from bayesmix.core.summary import count_of, listing
from bayesmix.data.categorical import decode
from bayesmix.data.labels import UNLABELLED
from bayesmix.data.recording import Recording
from bayesmix.data.rows import SMALLEST_GROUP, beyond, find_fences, read_weights
from bayesmix.data.sample import Sample, prepare, prepare_batch
from bayesmix.data.schema import Rows
from bayesmix.estimators.base import result_of
from bayesmix.estimators.bayes_mixture import BayesMixture
from bayesmix.spec.engines import takes_intervals
from bayesmix.spec.priors import is_given


def updated(fit: Any, source: Input, label: str | None, run: RunFlags, *, replacing: bool) -> Any:
    """The fit after it has also seen the rows of `source`."""
    estimator, labels = estimator_of(fit), None if label is None else source.labels(label)
    if not (hasattr(fit, "partial_fit") or isinstance(estimator, BayesMixture)):
        raise ValueError(
            f"A saved {type(fit).__name__} cannot be updated: fit it again to all the rows. `update` takes a "
            "comparison, a BayesMixture, a RecursiveMixture or a DecisionDirected."
        )
    if isinstance(fit, Comparison) and labels is not None:
        raise ValueError("A comparison takes no known classes. Leave out --label.")
    table, about_rows = source.rows_for(estimator, label), source.weights() | source.errors()
    batch = prepare_batch(table, result_of(estimator).schema, **about_rows)
    _warn_if_repeated(result_of(estimator).kept, batch.rows.values)
    if hasattr(fit, "partial_fit"):
        if replacing:
            _refuse_far_rows(fit, batch.rows, batch.rows.fitted)
        after = _continued(fit, run, about_rows).partial_fit(table, labels=labels, **about_rows)
    else:
        sample = _all_rows(estimator, source, table, batch.rows)
        if replacing:
            n_old = len(sample.rows.values) - len(table)
            _refuse_far_rows(estimator, batch.rows, sample.rows.fitted - n_old)
        after = _fitted_again(fit, sample, [None] * len(table) if labels is None else labels.tolist(), run)
    for_later = {flag: value for flag, value in source.reading.items() if value != "none"}
    estimator_of(after).table_flags_ = getattr(estimator, "table_flags_", {}) | for_later
    return after


def _warn_if_repeated(kept: Rows | None, values: Floats) -> None:
    """A few rows of rounded values can recur by chance."""
    if (
        kept
        and values.size
        and len(values) >= 2 * SMALLEST_GROUP
        and values.tobytes() in kept.values.tobytes()
    ):
        warn(
            "The saved fit already holds these very rows, in this order. Counted twice, they make it too sure and "
            "can pass for further clusters. Give `update` only new rows.",
            DataWarning,
        )


def _refuse_far_rows(fit: Any, rows: Rows, fitted: Ints) -> None:
    """Screening sets a few gross outliers aside. Any that are `fitted` can drag a mean off, or merge the clusters."""
    schema = result_of(fit).schema
    if schema.fences or not schema.columns:
        far = schema.outliers(rows.values)
    else:
        far = beyond(rows.values, find_fences(schema.read(fit.sample(1000, 0)[0], notes=[]).values))
    if len(named := rows.index[np.intersect1d(np.flatnonzero(far), fitted)]):
        raise ValueError(
            f"The saved fit is unchanged, since {count_of(len(named), 'row')} far beyond all that it has seen could "
            f"ruin it: row {listing(named)}. Check the units, and name any code for missing with --na. If the "
            "values are right, say where to save the new fit with --save."
        )


def _continued(fit: Any, run: RunFlags, about_rows: dict[str, Any]) -> Any:
    asked, flags = run.arguments() | about_rows, {"random_state": "seed", "sample_weight": "weights"}
    if refused := asked.keys() - {"n_jobs", "progress", *inspect.signature(fit.partial_fit).parameters}:
        flag = flags.get(name := min(refused), name).replace("_", "-")
        raise ValueError(
            f"A {type(fit).__name__} goes on as it began. Leave out --{flag}, or fit a BayesMixture."
        )
    return fit.set_params(**{name: each for name, each in asked.items() if name in fit.get_params()})


def _all_weights(old: Rows, outliers: Ints, source: Input) -> Floats | None:
    before = np.where(old.empty | np.isin(np.arange(len(old.values)), outliers), 1.0, old.counts)
    if before.max() > 1 and "weights" not in source.reading:
        raise ValueError("This fit has weights. Name those of the new rows with --weights, or give none.")
    name = source.weights().get("sample_weight")
    after = read_weights(source.table[name], source.table.index) if name else None
    weights = np.append(before, np.ones(len(source.table)) if after is None else after)
    return None if (weights == 1).all() else weights


def _all_errors(old: Rows, new: Rows, source: Input) -> Floats | None:
    if old.errors is not None and "errors" not in source.reading:
        raise ValueError("This fit has known errors. Name those of the new rows with --errors, or give none.")
    if old.errors is None and new.errors is None:
        return None
    before, after = (
        np.zeros(each.values.shape) if each.errors is None else each.errors for each in (old, new)
    )
    if before.ndim == 2:
        return np.sqrt(np.vstack([before, after]))
    return np.vstack([before, after[..., None] * np.eye(after.shape[1])])


def _all_rows(fit: BayesMixture, source: Input, table: pd.DataFrame, new: Rows) -> Sample:
    """The kept rows and the new ones, screened together, in the saved fit's columns and numbered from 1."""
    old, schema, notes = result_of(fit).kept, result_of(fit).schema, list[Note]()
    if old is None:
        raise ValueError(
            "This fit keeps no rows, and an update needs them. Fit rows that are held in memory."
        )
    cited = [*(f"{number} of the saved fit" for number in range(1, len(old.values) + 1)), *new.index]
    both = pd.DataFrame(np.vstack([old.values, new.values]), cited, fit.columns_)
    words = schema.read(table, notes=notes).categorical  # among which may be new categories
    if old.categories is not None:
        both = both.join(pd.concat([decode(old.categories, schema.levels), words]).set_axis(cited))
    sample = prepare(
        both,
        columns=fit.columns_,
        categorical=list(schema.levels),
        sample_weight=_all_weights(old, fit.outliers_, source),
        errors=_all_errors(old, new, source),
        intervals=takes_intervals(fit.sampler),
        given_prior=is_given(fit.prior),
        notes=notes,
        **{name: getattr(fit, name) for name in ("screen", "rounding", "censoring")},
    )
    recordings = dict(sample.schema.recordings)
    for name, each in schema.recordings.items():
        if each.codes:  # the kept rows no longer show them
            found = recordings.get(name, Recording())
            recordings[name] = replace(found, codes=tuple(sorted({*found.codes, *each.codes})))
    as_before = {name: getattr(schema, name) for name in ("input_columns", "named", "left_out")}
    numbered = replace(sample.rows, index=pd.RangeIndex(1, len(cited) + 1))
    sample = replace(sample, schema=replace(sample.schema, recordings=recordings, **as_before), rows=numbered)
    return sample.with_map(schema.column_map)


def _fitted_again(fit: Any, sample: Sample, labels: list[Any], run: RunFlags) -> Any:
    bayes = estimator_of(fit)
    settings = (
        bayes.get_params(deep=False) | {"prior": bayes.prior_, "random_state": bayes.seed_} | run.arguments()
    )
    if isinstance(fit, Comparison):
        taken = inspect.signature(compare).parameters
        after: Any = compare(sample, **{key: settings[key] for key in settings if key in taken} | fit.options)
    else:
        classes = dict(enumerate(fit.classes_.tolist())) | {UNLABELLED: None}
        labels = [*(classes[code] for code in result_of(fit).kept.known), *labels]
        labelled = any(label is not None for label in labels)
        after = clone(fit).set_params(**settings).fit(sample, labels=labels if labelled else None)
    # A prior that came from the first rows must not pass for the user's own, which turns off some screening.
    estimator_of(after).set_params(**{key: getattr(bayes, key) for key in ("prior", "log_columns", "reduce")})
    return after
