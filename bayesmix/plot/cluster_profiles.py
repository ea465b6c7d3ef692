"""What sets each cluster apart."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bayesmix.core.arrays import Floats, diagonal
from bayesmix.estimators.base import Columns
from bayesmix.plot.canvas import Target, add_legend, cluster_keys, key, label, name_ticks, panel
from bayesmix.plot.palette import GREY, PALE, cluster_color, cluster_marker
from bayesmix.plot.view import View, view_of

MOST_PROFILED = 12


def profiles(
    fit: Any, X: Any = None, columns: Columns = None, *, method: str = "bayes", ax: Target = None
) -> Axes:
    """Each cluster's mean and standard deviation in each column, against those of all rows.

    By default it shows the twelve columns in which the means differ most. Only a classical clusterer needs `X`.
    """
    view = view_of(fit, X, method=method, needs_rows=False, most=0)
    looks, means, spreads, explained = standard_profiles(view)
    widest = sorted(np.argsort(-explained, kind="stable")[:MOST_PROFILED].tolist())
    positions = widest if columns is None else view.positions(columns, MOST_PROFILED, limit=False)
    ax, places = panel(ax, (7.0, profile_height(len(positions), len(looks)))), np.arange(len(positions))
    for at, look in enumerate(looks):
        heights = places + 0.76 * ((at + 0.5) / len(looks) - 0.5)
        centres, reach = means[at, positions], spreads[at, positions]
        ax.hlines(heights, centres - reach, centres + reach, color=cluster_color(look), linewidth=1.2)
        ax.plot(centres, heights, cluster_marker(look), color=cluster_color(look), markersize=5)
    for place in places[1::2]:
        ax.axhspan(place - 0.5, place + 0.5, color=PALE, alpha=0.2, linewidth=0, zorder=0)
    ax.axvline(0, color=GREY, linewidth=0.7, zorder=1)
    name_ticks(ax.yaxis, places, [view.columns[at] for at in positions])
    ax.set_ylim(len(positions) - 0.5, -0.5)
    some = f"{len(positions)} of {len(view.columns)} columns" if len(positions) < len(view.columns) else ""
    label(ax, "standard deviations from the overall mean", title=some)
    entries = cluster_keys({look: view.names[look] for look in looks})
    add_legend(ax, [*entries, ("mean ± 1 SD", key(color=GREY, linewidth=1.2))], outside=True)
    return ax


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
