"""What any fit says about some rows, and how that is printed."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.analysis.comparison.advice import advised_groups
from bayesmix.analysis.comparison.result import Comparison
from bayesmix.cli._tables import Input
from bayesmix.core.arrays import Floats
from bayesmix.core.exceptions import ConvergenceWarning, DataWarning, warn
from bayesmix.core.summary import Summary, count_of, listing
from bayesmix.estimators.base import NOISE, MixtureBase, result_of
from bayesmix.estimators.classifier.base import DiscriminantBase
from bayesmix.posterior.groups.result import Groups
from bayesmix.storage import load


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


def values_for(estimator: Any, rows: pd.DataFrame) -> Floats:
    """The columns that a fit uses."""
    return result_of(estimator).schema.read(rows, type(estimator).__name__).values


def predictions(
    fit: Any, source: Input, n_groups: int | None = None, *, own_rows: bool = False
) -> pd.DataFrame:
    """Each row's cluster or class in the first column, then its probabilities, and last its group.

    `own_rows` says that they are the fitted ones, among which a gross outlier is a stray.
    """
    rows, groups = source.rows_for(estimator_of(fit)), _groups(fit, n_groups)
    if isinstance(fit, DiscriminantBase):
        return _classes(fit, rows)
    table = _clusters(estimator_of(fit), rows)
    if isinstance(fit, Comparison):
        table["bic_cluster"] = fit.em.predict(rows)
    if groups is not None:
        table["group"] = groups.labels if own_rows else groups.predict(rows)
    return table


def _groups(fit: Any, n_groups: int | None) -> Groups | None:
    if isinstance(fit, Comparison):
        return fit.groups if n_groups is None else advised_groups(fit.bayes, fit.em, n_groups)
    if hasattr(fit, "groups"):
        return fit.groups(n_groups)
    if n_groups is not None:
        raise ValueError(f"A {type(fit).__name__} has classes, which are never merged. Leave out --groups.")
    return None


def _clusters(fit: Any, rows: pd.DataFrame) -> pd.DataFrame:
    probabilities, count = fit.predict_proba(rows), fit.n_components_
    names = [*(f"p_{cluster}" for cluster in range(count)), "p_noise"][: probabilities.shape[1]]
    table, best = pd.DataFrame(probabilities, rows.index, names), probabilities.argmax(axis=1)
    table.insert(0, "cluster", np.where(best == count, NOISE, best))
    if classes := dict(enumerate(fit.classes_.tolist())):
        table.insert(1, "predicted_class", pd.array([classes.get(at) for at in best], dtype=object))
    return table


def _classes(fit: DiscriminantBase, rows: pd.DataFrame) -> pd.DataFrame:
    table = fit.classify(rows).rename(columns={"class": "predicted_class"})
    if len(novel := table.index[table["novel"]]):
        warn(
            f"{count_of(len(novel), 'row')} unlike every class: row {listing(novel)}. The class probabilities "
            "of such a row mean little.",
            DataWarning,
        )
    return table


def warn_if_unsettled(fit: Any) -> None:
    estimator = estimator_of(fit)
    if not getattr(estimator, "converged_", True) or getattr(estimator, "degenerate_", False):
        warn("The saved fit had not converged, so these probabilities are rough.", ConvergenceWarning)


def new_predictions(fit: Any, source: Input, n_groups: int | None = None) -> pd.DataFrame:
    """`predictions` for rows that no fit has screened."""
    estimator = estimator_of(fit)
    table = result_of(estimator).schema.read(source.rows_for(estimator), type(estimator).__name__)
    unmeasured = np.isnan(table.values).all(axis=1)
    if len(table.categorical):
        unmeasured &= table.categorical.isna().to_numpy().all(axis=1)
    empty = source.table.index[unmeasured]
    if len(empty):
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


def summary_of(fit: Any) -> Summary:
    """A fit's summary less its warnings, which go to standard error unless they are there already."""
    if isinstance(fit, Comparison):
        summary = fit.summary(warnings=False)
    else:
        for note in fit.notes_:
            warn(note)
        summary = fit.summary()
    # Where both streams go to one place, the warning has just named the columns that were left out.
    repeated = ("Warning: ", "Left out: ") if _streams_are_joined() else ("Warning: ",)
    blocks = (
        _without_lines(block, repeated) if isinstance(block, str) else block for block in summary.blocks
    )
    return Summary(summary.title_text, *blocks)


def _without_lines(text: str, beginnings: tuple[str, ...]) -> str:
    return "\n".join(line for line in text.split("\n") if not line.startswith(beginnings))


def _streams_are_joined() -> bool:
    try:
        return os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
    except (OSError, AttributeError):  # a stream that is closed, or no file
        return False


def as_json(result: dict[str, Any]) -> str:
    return json.dumps(result, indent=2, allow_nan=False)
