"""The report's tables, as frames of text. The template escapes every cell."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesmix.core.arrays import Floats, Ints, diagonal
from bayesmix.estimators.base import result_of
from bayesmix.plot.cluster_profiles import between_shares
from bayesmix.plot.marks import DOUBTFUL
from bayesmix.plot.posterior import prior_draws
from bayesmix.plot.view import group_names, groups_of, own_rows, view_of
from bayesmix.posterior.groups.result import Groups, category_blocks, clusters_of, is_bayesian, weight_draws

if TYPE_CHECKING:
    from bayesmix.analysis.comparison.result import Comparison

_MOST_ROWS, _MOST_COLUMNS = 15, 5  # of a table that shows only the leading ones


def number(value: float, spread: float) -> str:
    """To the place of the second significant digit of `spread`."""
    if np.isnan(value):
        return "missing"
    if not 0 < spread < np.inf or np.isinf(value):
        return f"{value:.6g}"
    places = 1 - int(np.floor(np.log10(spread)))
    if -6 < places < 7:
        return f"{round(value, places) + 0.0:,.{max(places, 0)}f}"
    return f"{value:.{int(np.clip(np.log10(abs(value) / spread + 1) + 2, 2, 15))}e}"


def _table(columns: dict[str, object], index: object, corner: str) -> pd.DataFrame:
    return pd.DataFrame(columns).set_axis(list(index)).rename_axis(columns=corner)  # type: ignore[call-overload]


def _spans(draws: Floats, spreads: Floats) -> list[str]:
    """The central 90% of each column of `draws`."""
    ends = zip(*np.quantile(draws, [0.05, 0.95], axis=0, method="nearest"), spreads, strict=True)
    return [f"{number(low, unit)} to {number(high, unit)}" for low, high, unit in ends]


def sizes(groups: Groups) -> pd.DataFrame:
    each = range(groups.n_groups)
    columns: dict[str, object] = {"rows": [f"{(groups.labels == at).sum():,}" for at in each]}
    if (kept := own_rows(groups)) is not None and kept.weights is not None:
        columns["their weights"] = [f"{kept.weights[groups.labels == at].sum():,.0f}" for at in each]
    columns["share"] = [f"{weight:.1%}" for weight in groups.weights]
    if is_bayesian(groups):
        spans = _spans(100 * weight_draws(groups), np.ones(len(each)))
        columns["90% interval"] = [f"{span}%" for span in spans]
    return _table(columns, [group_names(groups)[at] for at in each], "")


def profiles(groups: Groups) -> pd.DataFrame:
    """Mean ± standard deviation, column by group, with the columns whose means differ most first."""
    view, spreads = view_of(groups, most=0), np.sqrt(diagonal(groups.covariances))
    units = np.sqrt(groups.weights @ spreads**2)
    columns: dict[str, object] = {
        view.names[at]: [
            f"{number(mean, unit)} ± {number(sd, unit)}" for mean, sd, unit in zip(*cells, units, strict=True)
        ]
        for at, cells in enumerate(zip(groups.means, spreads, strict=True))
    }
    if groups.n_groups == 1:
        return _table(columns, view.columns, "column")
    explained = between_shares(view)
    columns = {"between groups": [f"{share:.0%}" for share in explained]} | columns
    return _table(columns, view.columns, "column").iloc[np.argsort(-explained, kind="stable")]


def categories(groups: Groups) -> pd.DataFrame:
    """Each category's probability in each group."""
    table = category_blocks(groups)[-1].map("{:.0%}".format)
    return table.rename(columns=group_names(groups)).rename_axis(columns="category")


def doubtful_rows(groups: Groups) -> Ints:
    return np.setdiff1d(np.flatnonzero(groups.uncertainty > DOUBTFUL), groups.strays)


def uncertain_rows(result: "Comparison") -> pd.DataFrame:
    """The least sure, with their cells in the most important columns."""
    kept: Any = result_of(result.bayes).kept
    groups, doubtful, names = result.groups, doubtful_rows(result.groups), group_names(result.groups)
    # A row with no measurement is uncertain for a dull reason, so it goes last.
    order = np.lexsort([-groups.uncertainty[doubtful], np.isnan(kept.values[doubtful]).all(axis=1)])
    rows = kept.take(doubtful[order[:_MOST_ROWS]])
    given = clusters_of(groups).schema.as_input(rows)
    probabilities = groups.predict_proba(given, errors=rows.errors)
    ranks = np.argsort(-probabilities, axis=1, kind="stable")
    choices = {
        heading: [
            f"{names[at]} ({row[at]:.0%})" for at, row in zip(ranks[:, rank], probabilities, strict=True)
        ]
        for rank, heading in enumerate(["most likely", "next"])
    }
    cells = given[groups.importance.nlargest(_MOST_COLUMNS).index].astype(object)
    words = cells.map(
        lambda cell: "missing" if pd.isna(cell) else f"{cell:.7g}" if isinstance(cell, float) else cell
    )
    table = pd.concat([pd.DataFrame(choices), words], axis=1)
    return table.set_axis(list(map(str, rows.index))).rename_axis(columns="row")


def convergence(result: "Comparison") -> pd.DataFrame:
    """The quantities that the chains agree on least."""
    worst = result.bayes.diagnostics_.table.dropna().nlargest(_MOST_COLUMNS, "r_hat")
    columns = {
        "R-hat": worst["r_hat"].map("{:.3f}".format),
        "effective draws": worst["ess_bulk"].map("{:,.0f}".format),
    }
    return pd.DataFrame(columns).rename_axis(columns="quantity")


def columns(result: "Comparison") -> pd.DataFrame:
    """Each column that was used, over the rows that were fitted."""
    kept: Any = result_of(result.bayes).kept
    values = pd.DataFrame(kept.fitted_values)
    spreads = values.std()
    figures = {"mean": values.mean(), "SD": spreads, "least": values.min(), "greatest": values.max()}
    cells: dict[str, object] = {name: list(map(number, column, spreads)) for name, column in figures.items()}
    cells["missing"] = [f"{count:,}" for count in np.isnan(kept.values).sum(axis=0)]
    cells["scale"] = np.where(np.isin(result.bayes.columns_, result.bayes.log_columns_), "log", "as given")
    return _table(cells, result.bayes.columns_, "column")


def prior(result: "Comparison") -> pd.DataFrame:
    """What the prior expects of a cluster, by simulation, since its arguments are hard to read."""
    draws, names = prior_draws(result.bayes), result_of(result.bayes).schema.modelled
    d = len(names)
    means, spreads = draws.means.reshape(-1, d), np.sqrt(diagonal(draws.scales)).reshape(-1, d)
    typical = np.median(spreads, axis=0)
    centres = result.bayes.prior_.parameters(draws.weights.shape[1], d).mean.mean(axis=0)
    cells: dict[str, object] = {
        "mean: centre": list(map(number, centres, typical)),
        "mean: 90% range": _spans(means, np.maximum(typical, np.median(np.abs(means - centres), axis=0))),
        "SD: median": list(map(number, typical, typical)),
        "SD: 90% range": _spans(spreads, typical),
    }
    return _table(cells, names, "column")


def group_counts(result: "Comparison") -> pd.DataFrame:
    return _probabilities(groups_of(result, of_posterior=True).posterior, "groups")


def count_prior(result: "Comparison") -> pd.DataFrame:
    return _probabilities(pd.Series(np.exp(result_of(result.bayes).posterior.log_count_prior)), "components")


def _probabilities(masses: pd.Series, corner: str) -> pd.DataFrame:
    """Of each count that has enough to print."""
    return (
        masses[masses.round(3) > 0].map("{:.3f}".format).to_frame("probability").rename_axis(columns=corner)
    )
