"""The rows, coloured by group or by cluster."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import linalg

from bayesmix.core.arguments import fraction
from bayesmix.core.arrays import Floats, diagonal, outer
from bayesmix.core.mixture import Mixtures
from bayesmix.estimators.base import Columns
from bayesmix.plot import canvas, marks
from bayesmix.plot.canvas import Entries, Target, Targets, key, label, panel
from bayesmix.plot.view import View, groups_of, projected, view_of
from bayesmix.posterior.groups.result import mean_moments

_MOST_PAIRED = 5
# Differences in covariance get a tenth of the weight of differences in mean, since they are far noisier.
_WEIGHT_OF_MEANS = 0.9


def groups(fit: Any, X: Any = None, columns: Columns = None, *, prob: float = 0.9, ax: Target = None) -> Axes:
    """The groups in one or two columns, each with the outline that holds `prob` of it.

    Parameters
    ----------
    fit : Groups, or a mixture or Comparison that has them
    X : table, optional
    columns : one or two names or positions, optional
        By default the two that best tell the groups apart.
    """
    return clusters(groups_of(fit), X, columns, prob=prob, ax=ax)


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
    return _draw(ax, view, view.positions(columns, 2), prob)


def _draw(target: Target, view: View, positions: list[int], prob: float) -> Axes:
    ax = panel(target)
    if len(positions) == 1:
        entries = _one_column(ax, view, positions[0], with_doubt=True)
    else:
        entries = _two_columns(ax, view, positions, prob)
    label(ax, *view.axis_names(positions), title=view.caption(positions))
    canvas.add_legend(ax, canvas.cluster_keys(view.names) + entries, outside=len(positions) > 1)
    return ax


def projection(fit: Any, X: Any = None, *, prob: float = 0.9, ax: Target = None) -> Axes:
    """`groups` in the two directions that separate them best (Scrucca 2010, weighted as in Scrucca 2014).

    Each axis names the columns that it follows most closely. Empty cells are filled with their expected values.
    """
    view, prob = view_of(groups_of(fit), X), fraction(prob, "prob")
    directions, rows, names = _separating_directions(mean_moments(view.fit)), view.in_model_columns(), []
    # Rank correlations, which no log changes. An empty cell counts as a middling one.
    ranks = pd.DataFrame(np.hstack([view.drawn.values, rows @ directions])).rank()
    scores = ((ranks - ranks.mean()) / ranks.std()).fillna(0).to_numpy()
    for at, links in enumerate(scores[:, len(view.columns) :].T @ scores[:, : len(view.columns)]):
        closest = np.argsort(-abs(links))[:2]
        directions[:, at] *= (sign := np.copysign(1, links[closest[0]]))
        words = (f"{'high' if sign * links[each] > 0 else 'low'} {view.columns[each]}" for each in closest)
        names.append(f"direction {at + 1}: {', '.join(words)}")
    return _draw(ax, projected(view, directions, names, rows), list(range(len(names))), prob)


def _separating_directions(moments: Mixtures) -> Floats:
    """Up to two directions with unit variance, (d, 2)."""
    weights, offsets = moments.weights[0], moments.means[0] - moments.weights[0] @ moments.means[0]
    units = np.sqrt(weights @ (diagonal(moments.scales[0]) + offsets**2))
    covariances = moments.scales[0] / outer(units)
    between = np.tensordot(weights, outer(offsets / units), 1)
    within = np.tensordot(weights, covariances, 1)
    total, departures = between + within, covariances - within
    of_means = between @ np.linalg.solve(total, between)
    of_covariances = np.tensordot(weights, departures @ np.linalg.solve(total, departures), 1)
    # Where nothing tells groups apart, as with one group, the last term leaves the principal components.
    kernel = _WEIGHT_OF_MEANS * of_means + (1 - _WEIGHT_OF_MEANS) * of_covariances + 1e-9 * total @ total
    return linalg.eigh(kernel, total)[1][:, ::-1][:, :2] / units[:, None]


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
    positions = view.positions(columns, _MOST_PAIRED, limit=False)
    d = len(positions)
    if d == 1:
        return np.array([[_draw(canvas.panels(ax, 1, 1)[0], view, positions, prob)]])
    side = max(1.8, 6.5 / d)
    axes = canvas.panels(ax, d * d, d, (side, 0.92 * side)).reshape(d, d)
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
        bottom, left = row == d - 1, column == 0 < row
        label(each, view.columns[positions[column]] * bottom, view.columns[positions[row]] * left, width=20)
        each.tick_params(labelbottom=bottom, labelleft=left, labelsize="x-small")
    some = f"{d} of {len(view.columns)} columns" if d < len(view.columns) else ""
    _corner_legend(
        axes[0, -1],
        canvas.cluster_keys(view.names) + list(entries.items()),
        [some, *view.caption(positions).split("; ")],
    )
    return axes


def _corner_legend(ax: Axes, entries: Entries, notes: list[str]) -> None:
    title = "\n".join(filter(None, notes))
    canvas.add_legend(
        ax, entries, loc="upper right", ncols=1 + len(entries) // 14, title=title, title_fontsize="small"
    )
    # It may spill over the empty panels beside it, and must not push the others apart.
    ax.set_in_layout(False)
    ax.get_legend().set_in_layout(False)  # type: ignore[union-attr]


def _two_columns(ax: Axes, view: View, pair: list[int], prob: float, scale: float = 1.0) -> Entries:
    entries = marks.ellipses(ax, view, pair, prob) + marks.points(ax, view, pair, scale)
    entries += marks.rings(ax, view, pair, scale)
    view.frame(ax, pair)
    return entries


def _one_column(ax: Axes, view: View, position: int, *, with_doubt: bool) -> Entries:
    marks.histogram(ax, view, position)
    if view.gaussian:
        marks.component_curves(ax, view, position)
    view.frame(ax, [position])
    top = ax.get_ylim()[1]
    ax.set_ylim(0, top)
    if with_doubt or not view.gaussian:
        ax.set_ylim(-0.07 * top, top)
        marks.cluster_rug(ax, view, position)
    doubtful = view.spots(position)[view.uncertainty > marks.DOUBTFUL]
    if not with_doubt or np.isnan(doubtful).all():
        return []
    ax.plot(doubtful, np.full(len(doubtful), -0.018 * top), markersize=4, markeredgewidth=0.7, **marks.RING)
    return [(f"under {1 - marks.DOUBTFUL:.0%} sure", key(**marks.RING))]
