"""What any fit says about some rows, and how that is printed."""

import copy
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.analysis.comparison.advice import advised_groups
from bayesmix.analysis.comparison.result import Comparison
from bayesmix.analysis.comparison.text import in_a_screen
from bayesmix.cli._files import Input
from bayesmix.core.exceptions import ConvergenceWarning, DataWarning, warn
from bayesmix.core.summary import Block, Summary, count_of, listing
from bayesmix.estimators.base import NOISE, MixtureBase, result_of
from bayesmix.estimators.classifier.estimator import MixtureDiscriminant
from bayesmix.posterior.groups.result import Groups
from bayesmix.storage import load

_NEXT = "--details says more, --output FILE labels the rows, and compare --report FILE draws them"


def load_fit(path: Path) -> Any:
    fit = load(path)
    if not isinstance(fit, Comparison | MixtureBase):
        raise ValueError(
            f"{path} holds a saved {type(fit).__name__}, which is no fit. Pass a mixture, a classifier or a comparison."
        )
    return fit


def estimator_of(fit: Any) -> Any:
    """A comparison answers with its Bayesian fit."""
    return fit.bayes if isinstance(fit, Comparison) else fit


def predictions(
    fit: Any, source: Input, n_groups: int | None = None, *, own_rows: bool = False
) -> pd.DataFrame:
    """Each row's cluster or class in the first column, then its probabilities, and last its group.

    `own_rows` says that they are the fitted ones, among which a gross outlier is a stray.
    """
    rows, errors, groups = source.rows_for(estimator_of(fit)), source.errors(), _groups(fit, n_groups)
    if isinstance(fit, MixtureDiscriminant):
        return _classes(fit.classify(rows, **errors))
    table = _clusters(estimator_of(fit), rows, errors)
    if isinstance(fit, Comparison):
        table["bic_cluster"] = fit.em.predict(rows, **errors)
    if groups is not None:
        table["group"] = groups.labels if own_rows else groups.predict(rows, **errors)
    return table


def _groups(fit: Any, n_groups: int | None) -> Groups | None:
    if isinstance(fit, Comparison):
        return fit.groups if n_groups is None else advised_groups(fit.bayes, fit.em, n_groups)
    if hasattr(fit, "groups"):
        return fit.groups(n_groups)
    if n_groups is not None:
        raise ValueError(f"A {type(fit).__name__} has classes, which are never merged. Leave out --groups.")
    return None


def _clusters(fit: Any, rows: pd.DataFrame, errors: dict[str, Any]) -> pd.DataFrame:
    probabilities, count = fit.predict_proba(rows, **errors), fit.n_components_
    names = [*(f"p_{cluster}" for cluster in range(count)), "p_noise"][: probabilities.shape[1]]
    table, best = pd.DataFrame(probabilities, rows.index, names), probabilities.argmax(axis=1)
    table.insert(0, "cluster", np.where(best == count, NOISE, best))
    if classes := dict(enumerate(fit.classes_.tolist())):
        table.insert(1, "predicted_class", pd.array([classes.get(at) for at in best], dtype=object))
    return table


def _classes(table: pd.DataFrame) -> pd.DataFrame:
    if len(novel := table.index[table["novel"]]):
        warn(
            f"{count_of(len(novel), 'row')} unlike every class: row {listing(novel)}. The class probabilities "
            "of such a row mean little.",
            DataWarning,
        )
    return table.rename(columns={"class": "predicted_class"})


def warn_if_unsettled(estimator: Any) -> None:
    if not getattr(estimator, "converged_", True) or getattr(estimator, "degenerate_", False):
        warn("The saved fit had not converged, so these probabilities are rough.", ConvergenceWarning)


def new_predictions(fit: Any, source: Input, n_groups: int | None = None) -> pd.DataFrame:
    """`predictions` for rows that no fit has screened."""
    estimator = estimator_of(fit)
    rows = result_of(estimator).schema.rows(source.rows_for(estimator), reader=type(estimator).__name__)
    if len(empty := source.table.index[rows.empty]):
        warn(
            f"{count_of(len(empty), 'row')} with no measurement: row {listing(empty)}. Such a row is labelled by "
            "the size of the clusters alone.",
            DataWarning,
        )
    return predictions(fit, source, n_groups)


def records(table: pd.DataFrame) -> Any:
    """The rows of `predictions` for JSON, each with its number in the file."""
    return json.loads(
        table.rename_axis(index="row").reset_index().to_json(orient="records", double_precision=10)
    )


def show_predictions(table: pd.DataFrame, source: Input, *, written: bool) -> None:
    """Print the rows, or if they were `written` to a file, how many went to each cluster or class."""
    if written:
        print(table.iloc[:, 0].value_counts().sort_index().reset_index(name="rows").to_string(index=False))
    else:
        source.show(table)


def _warnings(fit: Any) -> list[str]:
    return [note for note in fit.notes_ if not note.routine]


def summary_of(fit: Any, details: bool = False, further: Iterable[Block] = ()) -> Summary:
    """A fit's summary less its warnings, which go to standard error unless they are there already."""
    if isinstance(fit, Comparison):
        return fit.summary(warnings=False) if details else in_a_screen(fit, _NEXT)
    for note in _warnings(fit):
        warn(note)
    quiet = copy.copy(fit)
    quiet.notes_ = []
    summary = quiet.summary()
    return Summary(summary.title_text, *summary.blocks, *further)


def as_json(result: dict[str, Any]) -> str:
    return json.dumps(result, indent=2, allow_nan=False)


def mixture_as_dict(fit: Any) -> dict[str, Any]:
    """An updated fit, as values that JSON can hold."""
    if isinstance(fit, Comparison):
        return fit.to_dict()
    found = {
        "n_rows": int(getattr(fit, "n_samples_seen_", len(fit.labels_))),
        "columns": fit.columns_,
        "covariance_type": fit.covariance_type_,
        "n_clusters": int(fit.n_components_),
        "weights": fit.weights_.tolist(),
        "means": fit.means_.tolist(),
        "covariances": fit.covariances_.tolist(),
        "warnings": _warnings(fit),
    }
    if hasattr(fit, "n_clusters_posterior_"):
        found["n_clusters_posterior"] = {
            str(count): float(p) for count, p in fit.n_clusters_posterior_.items()
        }
    for name in ("log_evidence", "log_evidence_error"):
        if (value := getattr(fit, f"{name}_", None)) is not None:
            found[name] = float(value) if np.isfinite(value) else None
    return found


def classifier_as_dict(fit: Any, label: str, scores: Any, folds: int) -> dict[str, Any]:
    names = list(map(str, fit.classes_.tolist()))
    types = fit.covariance_type_
    return {
        "n_rows": len(fit.labels_),
        "label": label,
        "classes": fit.classes_.tolist(),
        "columns": fit.columns_,
        "left_out": fit.left_out_,
        "seed": fit.seed_,
        "inference": fit.inference,
        "covariance_type": types if isinstance(types, str) else dict(zip(names, types, strict=True)),
        "n_components": dict(zip(names, fit.n_components_.tolist(), strict=True)),
        "converged": fit.converged_,
        "cross_validation": scores
        and {
            "folds": folds,
            "n_rows": scores.n_rows,
            "error": scores.error,
            "log_loss": scores.log_loss,
            "brier": scores.brier,
            "confusion": scores.confusion.to_numpy().tolist(),
        },
        "warnings": _warnings(fit),
    }
