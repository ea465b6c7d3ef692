"""What sets each cluster apart."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesmix.core.arrays import Floats, diagonal
from bayesmix.estimators.base import Columns
from bayesmix.plot.canvas import add_legend, cluster_keys, key, label, name_ticks, panel, panels
from bayesmix.plot.palette import GREY, PALE, cluster_color, cluster_marker
from bayesmix.plot.view import View, schema_of, view_of
from bayesmix.posterior.groups.result import Groups

MOST_PROFILED, _MOST_CATEGORIES = 12, 20


def profiles(
    fit: Any, X: Any = None, columns: Columns = None, *, method: str = "bayes", ax: Any = None
) -> Any:
    """Each cluster's mean and standard deviation in each column, against those of all rows.

    By default it shows the twelve columns in which the means differ most. Only a classical clusterer needs `X`.
    Categorical columns show each category's probability. Beside numeric ones they take a second axes, and both
    are returned.
    """
    view = view_of(fit, X, method=method, needs_rows=False, most=0, numeric=False)
    levels, numeric, coded = schema_of(view.fit).levels, columns, None
    if columns is not None and levels:
        asked: list[Any] = [columns] if np.isscalar(columns) else list(columns)  # type: ignore[arg-type]
        numeric, coded = (
            [each for each in asked if each not in levels],
            [each for each in asked if each in levels],
        )
    if not levels or coded == []:
        return _draw_means(view, columns, ax)
    table = category_profiles(view, coded)
    if not view.columns or numeric == []:
        return _draw_categories(view, table, panel(ax, (7.0, profile_height(len(table), table.shape[1]))))
    n_lines = max(len(table), min(len(view.columns), MOST_PROFILED))
    axes = panels(ax, 2, 2, (5.2, profile_height(n_lines, table.shape[1])))
    _draw_means(view, numeric, axes[0], legend=False)
    _draw_categories(view, table, axes[1])
    return axes


def _draw_means(view: View, columns: Columns, ax: Any, *, legend: bool = True) -> Axes:
    looks, means, spreads, explained = standard_profiles(view)
    widest = sorted(np.argsort(-explained, kind="stable")[:MOST_PROFILED].tolist())
    positions = widest if columns is None else view.positions(columns, MOST_PROFILED, limit=False)
    ax, places = panel(ax, (7.0, profile_height(len(positions), len(looks)))), np.arange(len(positions))
    for at, look in enumerate(looks):
        heights = places + 0.76 * ((at + 0.5) / len(looks) - 0.5)
        centres, reach = means[at, positions], spreads[at, positions]
        ax.hlines(heights, centres - reach, centres + reach, color=cluster_color(look), linewidth=1.2)
        ax.plot(centres, heights, cluster_marker(look), color=cluster_color(look), markersize=5)
    ax.axvline(0, color=GREY, linewidth=0.7, zorder=1)
    _name_lines(ax, [view.columns[at] for at in positions])
    some = f"{len(positions)} of {len(view.columns)} columns" if len(positions) < len(view.columns) else ""
    label(ax, "standard deviations from the overall mean", title=some)
    entries = cluster_keys({look: view.names[look] for look in looks})
    add_legend(ax, [*entries, ("mean ± 1 SD", key(color=GREY, linewidth=1.2))] * legend, outside=True)
    return ax


def _draw_categories(view: View, table: pd.DataFrame, ax: Axes) -> Axes:
    for at, look in enumerate(table.columns.tolist()):
        heights = np.arange(len(table)) + 0.76 * ((at + 0.5) / table.shape[1] - 0.5)
        ax.hlines(heights, 0, table[look], color=cluster_color(look), linewidth=1.2)
        ax.plot(table[look], heights, cluster_marker(look), color=cluster_color(look), markersize=5)
    _name_lines(ax, table.index.tolist())
    ax.set_xlim(-0.02, 1.02)
    label(ax, "probability of the category")
    add_legend(ax, cluster_keys({look: view.names[look] for look in table.columns.tolist()}), outside=True)
    return ax


def _name_lines(ax: Axes, names: list[str]) -> None:
    for place in range(1, len(names), 2):
        ax.axhspan(place - 0.5, place + 0.5, color=PALE, alpha=0.2, linewidth=0, zorder=0)
    name_ticks(ax.yaxis, range(len(names)), names)
    ax.set_ylim(len(names) - 0.5, -0.5)


def category_profiles(view: View, columns: list[str] | None = None) -> pd.DataFrame:
    """Categories by looks. Of two categories the last says all, and by default only the most telling are kept."""
    tables = (
        view.fit.category_probabilities if isinstance(view.fit, Groups) else view.fit.category_probabilities_
    )
    looks = list(dict.fromkeys(view.owners.tolist()))
    members = (view.owners == np.array(looks)[:, None]) * view.weights
    lines = {
        f"{name} = {level}": members @ tables[name][level].to_numpy() / members.sum(axis=1)
        for name in columns or tables
        for level in tables[name].columns[int(tables[name].shape[1] == 2) :]
    }
    table = pd.DataFrame(lines, looks).T
    telling = np.sort(np.argsort(-np.ptp(table.to_numpy(), axis=1), kind="stable")[:_MOST_CATEGORIES])
    return table if columns else table.iloc[telling]


def profile_height(n_columns: int, n_clusters: int) -> float:
    """In inches."""
    return float(np.clip(0.9 + n_columns * max(0.42, 0.1 * n_clusters), 1.6 + 0.15 * min(n_clusters, 16), 10))


def standard_profiles(view: View) -> tuple[list[int], Floats, Floats, Floats]:
    """The looks, their means and spreads in overall standard deviations, and each column's variance between them."""
    looks, weights = list(dict.fromkeys(view.owners.tolist())), view.weights / view.weights.sum()
    offsets = view.means - weights @ view.means
    squares = diagonal(view.covariances) + offsets**2
    units = np.sqrt(weights @ squares)
    members = (view.owners == np.array(looks)[:, None]) * weights
    sizes = members.sum(axis=1)
    means = members @ offsets / sizes[:, None] / units
    variances = members @ squares / sizes[:, None] / units**2 - means**2
    return looks, means, np.sqrt(variances.clip(0)), sizes @ means**2
