"""The rows, coloured by cluster."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayesmix.core.arguments import fraction
from bayesmix.estimators.base import Columns
from bayesmix.plot import marks
from bayesmix.plot.canvas import Entries, Target, Targets, add_legend, cluster_keys, key, label, panel, panels
from bayesmix.plot.palette import INK
from bayesmix.plot.view import View, view_of

MOST_PAIRED = 5


def clusters(
    fit: Any,
    X: Any = None,
    columns: Columns = None,
    *,
    prob: float = 0.9,
    method: str = "bayes",
    ax: Target = None,
) -> Axes:
    """The clusters in one or two columns, with their ellipses and a ring round each doubtful row.

    Parameters
    ----------
    fit : a mixture, discriminant, classical clusterer, Groups or Comparison
    X : table, optional
    columns : one or two names or positions, optional
        By default the two that best tell the clusters apart.
    prob : float
        The share of each component that its ellipse holds.
    method : {"bayes", "bic"}
        Which of a Comparison's fits to draw. Clusters that match have the same colour in both.
    """
    view, prob = view_of(fit, X, method=method), fraction(prob, "prob")
    positions = view.positions(columns, 2)
    return draw_view(panel(ax), view, positions, prob)


def draw_view(ax: Axes, view: View, positions: list[int], prob: float) -> Axes:
    if len(positions) == 1:
        entries = _one_column(ax, view, positions[0], with_doubt=True)
        label(ax, view.columns[positions[0]], "density", view.note)
    else:
        entries = _two_columns(ax, view, positions, prob)
        label(ax, view.columns[positions[0]], view.columns[positions[1]], view.note)
    add_legend(ax, cluster_keys(view.names) + entries)
    return ax


def pairs(
    fit: Any,
    X: Any = None,
    columns: Columns = None,
    *,
    prob: float = 0.9,
    method: str = "bayes",
    ax: Targets = None,
) -> np.ndarray:
    """`clusters` for each pair of columns, with each column alone on the diagonal. Returns (d, d) axes.

    By default it shows the five columns that best tell the clusters apart.
    """
    view, prob = view_of(fit, X, method=method), fraction(prob, "prob")
    positions = view.positions(columns, MOST_PAIRED, limit=False)
    d = len(positions)
    if d == 1:
        only = panels(ax, 1, 1, (6.0, 4.2))
        clusters(fit, X, positions, method=method, ax=only[0])
        return only.reshape(1, 1)
    side = max(1.8, 6.5 / d)
    axes = panels(ax, d * d, d, (side, 0.92 * side)).reshape(d, d)
    entries: dict[str, Any] = {}
    for (row, column), each in np.ndenumerate(axes):
        if column > row:
            each.set_axis_off()
            continue
        if column == row:
            _one_column(each, view, positions[row], with_doubt=False)
            each.set_yticks([])
            each.spines["left"].set_visible(False)
        else:
            pair = [positions[column], positions[row]]
            entries |= dict(_two_columns(each, view, pair, prob, scale=min(1, 2 / d)))
            each.yaxis.set_major_locator(MaxNLocator(4))
        bottom, left = row == d - 1, column == 0 < row
        label(each, view.columns[positions[column]] * bottom, view.columns[positions[row]] * left, width=20)
        each.xaxis.set_major_locator(MaxNLocator(4))
        each.tick_params(labelbottom=bottom, labelleft=left, labelsize="small")
    some = f"{d} of {len(view.columns)} columns" if d < len(view.columns) else ""
    _corner_legend(
        axes[0, -1], cluster_keys(view.names) + list(entries.items()), [some, *view.note.split("; ")]
    )
    return axes


def _corner_legend(ax: Axes, entries: Entries, notes: list[str]) -> None:
    title = "\n".join(filter(None, notes))
    add_legend(
        ax, entries, loc="upper right", ncols=1 + len(entries) // 14, title=title, title_fontsize="small"
    )
    # It may spill over the empty panels beside it, and must not push the others apart.
    ax.set_in_layout(False)
    ax.get_legend().set_in_layout(False)  # type: ignore[union-attr]


def _two_columns(ax: Axes, view: View, pair: list[int], prob: float, scale: float = 1.0) -> Entries:
    entries = marks.ellipses(ax, view, pair, prob) + marks.points(ax, view, pair, scale)
    entries += marks.rings(ax, view, pair, scale)
    ax.set(xlim=view.limits(pair[0]), ylim=view.limits(pair[1]))
    return entries


def _one_column(ax: Axes, view: View, position: int, *, with_doubt: bool) -> Entries:
    marks.histogram(ax, view, position)
    if view.gaussian:
        marks.component_curves(ax, view, position)
    ax.set_xlim(view.limits(position))
    top = ax.get_ylim()[1]
    ax.set_ylim(0, top)
    if with_doubt or not view.gaussian:
        ax.set_ylim(-0.07 * top, top)
        marks.cluster_rug(ax, view, position)
    doubtful = view.rows[view.uncertainty > marks.DOUBTFUL, position]
    if not with_doubt or np.isnan(doubtful).all():
        return []
    ring: dict[str, Any] = {"color": INK, "marker": "o", "markerfacecolor": "none", "linestyle": ""}
    ax.plot(doubtful, np.full(len(doubtful), -0.018 * top), markersize=4, markeredgewidth=0.7, **ring)
    return [(f"under {1 - marks.DOUBTFUL:.0%} sure", key(**ring))]
