"""What sets each cluster apart, and which columns matter."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from bayesmix.core.arrays import Floats, diagonal
from bayesmix.estimators.base import Columns
from bayesmix.plot import canvas
from bayesmix.plot.canvas import ACCENT, GREY, PALE, Target, key, label, panel
from bayesmix.plot.view import FEW_LEVELS, View, groups_of, positions_of, view_of
from bayesmix.posterior.groups.profiles import moments_of_rows
from bayesmix.posterior.groups.result import Groups

_MOST_COLUMNS, _MOST_CATEGORIES = 12, 20
# A logged column gets a log scale if its largest value is so many times its least.
_LOG_RATIO = 40


def importance(fit: Any, columns: Columns = None, *, ax: Target = None) -> Axes:
    """`groups.importance`: how much worse the groups are told apart without each column.

    Parameters
    ----------
    fit : Groups, or a mixture or Comparison that has them
    columns : names or positions, optional
        By default the twelve most important.
    """
    found = groups_of(fit)
    scores, shown = found.importance, found.importance.nlargest(_MOST_COLUMNS)
    if columns is not None:
        shown = scores.iloc[positions_of(list(scores.index), columns)]
    ax = panel(ax, (5.6, _height(len(shown), 1)))
    ax.barh(range(len(shown)), shown, 0.6, color=ACCENT)
    _name_lines(ax, list(shown.index))
    ax.set_xlim(0, max(1.05 * shown.max(), 0.05))  # so that negligible losses look it
    ax.locator_params("x", nbins=6, steps=[1, 2, 5, 10])
    ax.xaxis.set_major_formatter(PercentFormatter(1, 0))
    title = _part(len(shown), len(scores), "columns") if found.n_groups > 1 else "There is only one group"
    label(ax, "separation lost without the column", title=title)
    return ax


def profiles(
    fit: Any, X: Any = None, columns: Columns = None, *, method: str = "bayes", ax: Any = None
) -> Any:
    """Each cluster's mean and standard deviation in each column, in that column's units.

    Columns with a common range, such as ratings, share the x axis. Otherwise each has a scale of its own beneath it.
    By default it shows the twelve columns in which the means differ most. Only a classical clusterer needs `X`.
    Categorical columns show each category's probability. Beside numeric ones they take a second axes, and both
    are returned.
    """
    view = view_of(fit, X, method=method, needs_rows=False, numeric=False)
    levels, numeric, coded = view.schema.levels, columns, None
    if columns is not None:
        asked: list[Any] = [columns] if np.isscalar(columns) else list(columns)  # type: ignore[arg-type]
        coded = [each for each in asked if each in levels]
        numeric = [each for each in asked if each not in levels] if coded else asked
    names = {look: view.names[look] for look in view.owners.tolist()}
    positions = [] if not view.columns or (coded and not numeric) else _profiled(view, numeric)
    table, n_categories = _category_profiles(view, coded) if levels and coded != [] else (pd.DataFrame(), 0)
    count, height = bool(positions) + bool(len(table)), _height(max(len(positions), len(table)), len(names))
    axes, entries = (
        canvas.panels(ax, count, count, (7.5 if count == 1 else 5.2, height)),
        canvas.cluster_keys(names),
    )
    if positions:
        _draw_means(axes[0], view, positions)
        entries.append(("mean ± 1 SD", key(color=GREY)))
    if len(table):
        shares = table.to_numpy().T
        _draw_lines(axes[-1], view, list(table.index), np.array([shares, 0 * shares, shares]))
        axes[-1].set_xlim(-0.02, 1.02)
        label(axes[-1], "probability of the category", title=_part(len(table), n_categories, "categories"))
    canvas.add_legend(axes[-1], entries, outside=True)
    return axes if count > 1 else axes[0]


def _part(shown: int, total: int, things: str) -> str:
    return f"{shown} of {total:,} {things}" if shown < total else ""


def _height(n_lines: int, n_clusters: int) -> float:
    """In inches."""
    return float(np.clip(1 + n_lines * (0.2 + 0.07 * n_clusters), 1.6 + 0.15 * min(n_clusters, 16), 11))


def _members(view: View) -> Floats:
    """Each component's share of each look, (looks, components)."""
    members = (view.owners == pd.unique(view.owners)[:, None]) * view.weights
    return members / members.sum(axis=1, keepdims=True)


def _pooled(view: View) -> tuple[Floats, Floats]:
    """Each look's mean and variance in each column, after any logs."""
    members = _members(view)
    means = members @ view.means
    squares = diagonal(view.covariances) + (view.means - means[:, None]) ** 2
    return means, np.einsum("lk,lkd->ld", members, squares)


def between_shares(view: View) -> Floats:
    """The share of each column's variance that lies between the looks' means, after any logs."""
    (means, variances), sizes = _pooled(view), (_members(view) > 0) @ view.weights / view.weights.sum()
    between = sizes @ (means - sizes @ means) ** 2
    return between / (between + sizes @ variances)


def _profiled(view: View, columns: Columns) -> list[int]:
    if columns is not None:
        return positions_of(view.columns, columns)
    return sorted(np.argsort(-between_shares(view), kind="stable")[:_MOST_COLUMNS].tolist())


def _recorded_moments(view: View) -> tuple[Floats, Floats]:
    """Each look's mean and standard deviation in the table's units: of values as written, and not of latent ones."""
    if isinstance(view.fit, Groups):
        return view.fit.means, np.sqrt(diagonal(view.fit.covariances))
    means, variances = _pooled(view)
    if len(view.shown) and (view.schema.column_map or view.schema.recordings):
        memberships = view.fit.predict_proba(view.schema.as_input(view.drawn))[:, : len(means)]
        weights = 1 if view.drawn.weights is None else view.drawn.weights[:, None]
        means, covariances = moments_of_rows(view.drawn.values, memberships * weights)
        return means, np.sqrt(diagonal(covariances))
    # With no rows to go by, a logged column is taken as log-normal.
    means = view.schema.column_map.without_logs(means + view.logged * variances / 2)
    squares = np.where(view.logged, means**2 * np.expm1(view.logged * variances), variances)
    return means, np.sqrt(squares)


def _draw_means(ax: Axes, view: View, positions: list[int]) -> None:
    means, spreads = (each[:, positions] for each in _recorded_moments(view))
    # Each line spans its column's values, so no bar reaches past the ends of a rating scale.
    seen = view.rows.values[:, positions] if len(view.values) > 1 else [*means - spreads, *means + spreads]
    low, high = (end(np.vstack([seen, means]), axis=0) for end in (np.nanmin, np.nanmax))
    floors = np.where(low > 0, low, [view.zero(at) for at in positions])
    in_logs = view.logged[positions] & (floors > 0) & (high > _LOG_RATIO * floors)
    # On a log scale the bar is the mean times and over the geometric SD of a log-normal with these moments.
    factors = np.exp(np.sqrt(np.log1p((spreads / np.where(in_logs, means.clip(floors), np.inf)) ** 2)))
    bars = np.where(in_logs, [means / factors, means * factors], [means - spreads, means + spreads])
    spots, names = np.array([means, *bars]).clip(low, high), [view.columns[at] for at in positions]
    ratings = len(view.values) > FEW_LEVELS and len(np.unique(seen)) <= FEW_LEVELS
    if not in_logs.any() and (ratings or (high - low).min() >= (high.max() - low.min()) / 2):
        _draw_lines(ax, view, names, spots)
        ax.update_datalim([(low.min(), 0), (high.max(), 0)])
        ax.locator_params("x", integer=ratings and high.max() - low.min() > 1)
    else:
        lines = zip(np.where(in_logs, floors, low), high, in_logs, strict=True)
        shares = [_scale_line(ax, line, spots[..., line], *each) for line, each in enumerate(lines)]
        _draw_lines(ax, view, names, np.stack(shares, axis=-1), room=0.5)
        ax.set(xlim=(-0.05, 1.05), xticks=[])
    label(ax, "mean, in the column's own units", title=_part(len(positions), len(view.columns), "columns"))


def _scale_line(ax: Axes, line: int, values: Floats, low: float, high: float, log: bool) -> Floats:
    """Give one line a scale of its own, which runs from 0 to 1 on the x axis, and return `values` on it."""
    even: Any = np.log if log else np.asarray
    ticks, ends = canvas.round_numbers(low, high, log=log), even([low, high])
    places = np.interp(even(ticks), ends, [0, 1])
    ax.vlines(places, line - 0.42, line + 0.18, color=PALE, linewidth=0.6, zorder=1)
    style: dict[str, Any] = {"size": "x-small", "ha": "center", "va": "center", "alpha": 0.7}
    for place, tick in zip(places, ticks, strict=True):
        ax.text(place, line + 0.36, canvas.plain_number(tick), in_layout=False, **style)
    return np.interp(even(values.clip(low)), ends, [0, 1])


def _draw_lines(ax: Axes, view: View, names: list[str], spots: Floats, room: float = 0.76) -> None:
    """A line for each name, of which a marker and a bar for each look fill the upper `room`."""
    centres, starts, ends = spots
    for at, look in enumerate(pd.unique(view.owners)):
        heights = np.arange(len(names)) - 0.38 + room * (at + 0.5) / len(centres)
        ax.hlines(heights, starts[at], ends[at], color=canvas.cluster_color(look), linewidth=1.2)
        ax.plot(centres[at], heights, linestyle="", markersize=5, **canvas.style_of(look))
    _name_lines(ax, names)


def _name_lines(ax: Axes, names: list[str]) -> None:
    for place in range(1, len(names), 2):
        ax.axhspan(place - 0.5, place + 0.5, color=PALE, alpha=0.2, linewidth=0, zorder=0)
    canvas.name_ticks(ax.yaxis, range(len(names)), names)
    ax.set_ylim(len(names) - 0.5, -0.5)


def _category_profiles(view: View, columns: list[str] | None) -> tuple[pd.DataFrame, int]:
    """Categories by looks, by default only the most telling, and how many there are. Of two, the last says all."""
    fit, members = view.fit, _members(view)
    tables = fit.category_probabilities if isinstance(fit, Groups) else fit.category_probabilities_
    lines = {
        f"{name} = {level}": members @ tables[name][level].to_numpy()
        for name in columns or tables
        for level in tables[name].columns[int(tables[name].shape[1] == 2) :]
    }
    table = pd.DataFrame(lines).T
    telling = np.sort(np.argsort(-np.ptp(table.to_numpy(), axis=1), kind="stable")[:_MOST_CATEGORIES])
    return table if columns else table.iloc[telling], len(table)
