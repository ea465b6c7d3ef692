"""The report's tables, as frames of text. The template escapes every cell."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesmix.core.arrays import Floats, Ints, diagonal
from bayesmix.core.cells import with_categories
from bayesmix.estimators.base import result_of
from bayesmix.plot.cluster_profiles import standard_profiles
from bayesmix.plot.marks import DOUBTFUL
from bayesmix.plot.posterior import prior_draws
from bayesmix.plot.view import as_input, cluster_names, group_names, telling_columns, view_of
from bayesmix.posterior.groups.result import Groups, category_blocks, group_table, is_bayesian, weight_draws

if TYPE_CHECKING:
    from bayesmix.analysis.comparison.result import Comparison

_MOST_UNCERTAIN = 15
_MOST_VALUES, _MOST_CATEGORICAL = 4, 8
_MOST_JUDGED = 8
_ENDS = (0.05, 0.95)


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
    lows, highs = np.quantile(draws, _ENDS, axis=0, method="nearest")
    return [
        f"{number(a, unit)} to {number(b, unit)}" for a, b, unit in zip(lows, highs, spreads, strict=True)
    ]


def sizes(groups: Groups) -> pd.DataFrame:
    table = group_table(groups)
    columns: dict[str, object] = {
        "rows": [f"{size:,}" for size in table["rows"]],
        "weight": [f"{weight:.1%}" for weight in groups.weights],
    }
    if is_bayesian(groups):
        lows, highs = np.quantile(weight_draws(groups), _ENDS, axis=0)
        columns["90% interval"] = [f"{low:.1%} to {high:.1%}" for low, high in zip(lows, highs, strict=True)]
    columns["clusters"] = table["clusters"].tolist()
    return _table(columns, [group_names(groups)[at] for at in table.index], "")


def profiles(groups: Groups) -> pd.DataFrame:
    """Mean ± standard deviation, column by group, with the columns that separate the groups best first."""
    view, spreads = view_of(groups, most=0, numeric=False), np.sqrt(diagonal(groups.covariances))
    columns: dict[str, object] = {
        view.names[at]: [
            f"{number(mean, unit)} ± {number(spread, unit)}"
            for mean, spread, unit in zip(groups.means[at], spreads[at], spreads.min(axis=0), strict=True)
        ]
        for at in range(groups.n_groups)
    }
    if groups.n_groups == 1:
        return _table(columns, view.columns, "column")
    explained = standard_profiles(view)[3]
    columns["between groups"] = [f"{share:.0%}" for share in explained]
    return _table(columns, view.columns, "column").iloc[np.argsort(-explained, kind="stable")]


def categories(groups: Groups) -> pd.DataFrame:
    """Each category's probability in each group."""
    if not (blocks := category_blocks(groups)):
        return pd.DataFrame()
    return blocks[-1].map("{:.0%}".format).rename(columns=group_names(groups)).rename_axis(columns="category")


def overlap(result: "Comparison") -> pd.DataFrame:
    """The rows that each of BIC's clusters shares with each of the posterior's."""
    shared = pd.crosstab(result.em.labels_, result.bayes.labels_).map("{:,}".format)
    named = shared.rename(index="BIC cluster {}".format, columns=cluster_names(result.bayes))
    return named.rename_axis(index=None, columns="")


def doubtful_rows(groups: Groups) -> Ints:
    return np.setdiff1d(np.flatnonzero(groups.uncertainty > DOUBTFUL), groups.strays)


def uncertain_rows(result: "Comparison") -> pd.DataFrame:
    groups = result.groups
    kept, names = result_of(result.bayes).kept, group_names(groups)
    values = kept.values
    doubtful = doubtful_rows(groups)
    if not len(doubtful):
        return pd.DataFrame()
    # A row with no measurement is uncertain for a dull reason, so it goes last.
    order = np.lexsort([-groups.uncertainty[doubtful], np.isnan(values[doubtful]).all(axis=1)])
    rows = doubtful[order[:_MOST_UNCERTAIN]]
    given = as_input(groups, with_categories(values, kept.categories)[rows])
    probabilities = groups.predict_proba(given)
    ranks = np.argsort(-probabilities, axis=1, kind="stable")
    choices: dict[str, object] = {
        heading: [
            f"{names[at]} ({row[at]:.0%})" for at, row in zip(ranks[:, rank], probabilities, strict=True)
        ]
        for rank, heading in enumerate(["most likely", "next"])
    }
    view = view_of(groups, most=0, numeric=False)
    shown = telling_columns(view, _MOST_VALUES)
    cells = pd.DataFrame(values[rows][:, shown], columns=[view.columns[at] for at in shown])
    text = cells.map(lambda value: "missing" if np.isnan(value) else f"{value:.7g}")
    coded = (
        given[list(result.bayes.categories_)[:_MOST_CATEGORICAL]].astype(object).fillna("missing").map(str)
    )
    table = pd.concat([pd.DataFrame(choices), text, coded], axis=1)
    return table.set_axis(list(map(str, result.index[rows]))).rename_axis(columns="row")


def convergence(result: "Comparison") -> pd.DataFrame:
    """The quantities that the chains agree on least."""
    worst = result.bayes.diagnostics_.table.dropna().nlargest(_MOST_JUDGED, "r_hat")
    columns: dict[str, object] = {
        "R-hat": worst["r_hat"].map("{:.3f}".format).tolist(),
        "effective draws": worst["ess_bulk"].map("{:,.0f}".format).tolist(),
    }
    return _table(columns, worst.index, "quantity")


def columns(result: "Comparison") -> pd.DataFrame:
    """Each column that was used, over the rows that were fitted."""
    kept = result_of(result.bayes).kept
    values = pd.DataFrame(kept.values[kept.fitted])
    spreads = values.std()
    figures = {"mean": values.mean(), "SD": spreads, "least": values.min(), "greatest": values.max()}
    cells: dict[str, object] = {name: list(map(number, column, spreads)) for name, column in figures.items()}
    cells["missing"] = [f"{count:,}" for count in np.isnan(kept.values).sum(axis=0)]
    return _table(cells, result.bayes.columns_, "column")


def prior(result: "Comparison") -> pd.DataFrame:
    """What the prior expects of a cluster, by simulation, since its arguments are hard to read."""
    if not result.bayes.columns_:
        return pd.DataFrame()
    draws, d = prior_draws(result.bayes), len(result.bayes.columns_)
    means, spreads = draws.means.reshape(-1, d), np.sqrt(diagonal(draws.scales)).reshape(-1, d)
    typical = np.median(spreads, axis=0)
    centres = result.bayes.prior_.parameters(draws.weights.shape[1], d).mean.mean(axis=0)
    cells: dict[str, object] = {
        "mean: centre": list(map(number, centres, typical)),
        "mean: 90% range": _spans(means, np.maximum(typical, np.median(np.abs(means - centres), axis=0))),
        "SD: median": list(map(number, typical, typical)),
        "SD: 90% range": _spans(spreads, typical),
    }
    return _table(cells, result.bayes.columns_, "column")


def count_prior(result: "Comparison") -> pd.DataFrame:
    masses = pd.Series(np.exp(result_of(result.bayes).posterior.log_count_prior))
    masses = masses[masses > 0]
    shown = {str(count): mass for count, mass in masses.iloc[:8].items()}
    shown |= {f"{masses.index[8]} to {masses.index[-1]}": masses.iloc[8:].sum()} if len(masses) > 8 else {}
    return _table(
        {name: [f"{mass:.3f}"] for name, mass in shown.items()}, ["prior probability"], "components"
    )
