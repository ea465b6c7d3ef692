"""Pictures of groups: where they lie, how many there are, and how the clusters join."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Patch
from scipy import linalg
from scipy.cluster import hierarchy

from bayesmix.core.arguments import fraction
from bayesmix.core.arrays import Floats, diagonal, outer
from bayesmix.core.mixture import Mixtures
from bayesmix.core.summary import count_of
from bayesmix.estimators.base import Columns
from bayesmix.plot.canvas import Entries, Target, add_legend, cluster_keys, key, label, panel, whole_ticks
from bayesmix.plot.palette import ACCENT, GREY, PALE, cluster_color, cluster_marker
from bayesmix.plot.scatter import clusters, draw_view
from bayesmix.plot.selection import VISIBLE, error_bars
from bayesmix.plot.trees import node_clusters
from bayesmix.plot.view import View, group_names, groups_of, view_of
from bayesmix.posterior.groups.merging import RIPPLE_GAP
from bayesmix.posterior.groups.result import clusters_of, is_bayesian, stated

# Differences in covariance get a tenth of the weight of differences in mean, since they are far noisier.
_WEIGHT_OF_MEANS = 0.9
_GAP_TICKS = (0, 1, 3, 10, 30, 100, 300, 1e3, 1e4, 1e5, 1e6)
_STEM = 0.12  # of each leaf below a gap of 0, so that joins there can be seen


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


def projection(fit: Any, X: Any = None, *, prob: float = 0.9, ax: Target = None) -> Axes:
    """`groups` in the two directions that separate them best (Scrucca 2010, weighted as in Scrucca 2014).

    Each axis names the columns that it follows most closely. Empty cells are filled with their expected values.
    """
    view = view_of(groups_of(fit), X)
    directions, correlations = _separating_directions(view)
    centre, estimate = view.weights @ view.means, clusters_of(view.fit).estimate

    def moved(points: Floats) -> Floats:
        return (points - centre) @ directions

    def turned(covariances: Floats) -> Floats:
        return directions.T @ covariances @ directions

    rows = moved(estimate.impute(view.rows)[0])
    rows[np.isnan(view.rows).all(axis=1)] = np.nan
    projected = replace(
        view,
        columns=[_direction_name(at, each, view.columns) for at, each in enumerate(correlations.T)],
        values=rows,
        rows=rows,
        means=moved(view.means),
        covariances=turned(view.covariances),
        densities=tuple(
            Mixtures(each.weights, moved(each.means), turned(each.scales)) for each in view.densities
        ),
    )
    return draw_view(panel(ax), projected, list(range(directions.shape[1])), fraction(prob, "prob"))


def _separating_directions(view: View) -> tuple[Floats, Floats]:
    """Up to two directions with unit variance (d, 2), and each column's correlation with them."""
    offsets = view.means - view.weights @ view.means
    units = np.sqrt(view.weights @ (diagonal(view.covariances) + offsets**2))
    covariances = view.covariances / outer(units)
    between = np.tensordot(view.weights, outer(offsets / units), 1)
    within = np.tensordot(view.weights, covariances, 1)
    total, departures = between + within, covariances - within
    of_means = between @ np.linalg.solve(total, between)
    of_covariances = np.tensordot(view.weights, departures @ np.linalg.solve(total, departures), 1)
    # Where nothing tells groups apart, as with one group, the last term leaves the principal components.
    kernel = _WEIGHT_OF_MEANS * of_means + (1 - _WEIGHT_OF_MEANS) * of_covariances + 1e-9 * total @ total
    directions = linalg.eigh(kernel, total)[1][:, ::-1][:, :2]
    correlations = total @ directions
    signs = np.sign(correlations[np.abs(correlations).argmax(axis=0), np.arange(directions.shape[1])])
    return signs * directions / units[:, None], signs * correlations


def _direction_name(position: int, correlations: Floats, columns: list[str]) -> str:
    closest = np.argsort(-np.abs(correlations))[:2]
    names = ", ".join(f"{'high' if correlations[at] > 0 else 'low'} {columns[at]}" for at in closest)
    return f"direction {position + 1}: {names}"


def group_counts(fit: Any, *, ax: Target = None) -> Axes:
    """The posterior of the number of groups, with two Monte Carlo errors either way."""
    found = groups_of(fit, of_posterior=True)
    if not is_bayesian(found):
        raise TypeError(
            "This plot needs a Bayesian mixture, its groups or a Comparison. An EM fit has one count."
        )
    last = found.posterior.index[found.posterior >= VISIBLE].max() + 1
    table, ax = found.table.reindex(range(1, max(last, 4) + 1), fill_value=0.0), panel(ax)
    ax.bar(table.index, table["probability"], 0.7, color=ACCENT if found.converged else PALE)
    entries = error_bars(ax, table.index.to_numpy(), table["probability"], table["mc_error"])
    ax.set(ylim=(0, 1.15), yticks=np.linspace(0, 1, 6))
    whole_ticks(ax.xaxis)
    title = f"{count_of(found.posterior.idxmax(), 'group')}, with probability {stated(found.posterior.max())}"
    label(ax, "number of groups", "probability", title if found.converged else "The chains have not settled")
    add_legend(ax, entries, loc="upper center", borderaxespad=0)
    return ax


def group_tree(fit: Any, *, ax: Target = None) -> Axes:
    """How the clusters join, with a band across the level that is reported and a line across any other natural one.

    The scale is the rule's, log(ripples + gap), so the height of the band is how long its level lasts.
    """
    found, ax = groups_of(fit), panel(ax)
    tree, owners = found.tree.copy(), node_clusters(found.tree, found.cluster_groups)
    unit = RIPPLE_GAP * max(len(tree), 1)
    tree[:, 2] = np.log1p(tree[:, 2] / unit)
    leaves = [0]
    if len(tree):
        drawn = hierarchy.dendrogram(
            tree, no_plot=True, link_color_func=lambda at: cluster_color(int(owners[at]))
        )
        links, leaves = np.stack([drawn["icoord"], drawn["dcoord"]], axis=-1), drawn["leaves"]
        ax.add_collection(LineCollection(list(links), colors=drawn["color_list"], linewidths=1.4))
    places = 5 + 10 * np.arange(len(leaves))
    for place, look in zip(places, owners[leaves], strict=True):
        style: dict[str, Any] = {
            "color": cluster_color(look),
            "marker": cluster_marker(look),
            "markersize": 5,
        }
        ax.plot([place, place], [-_STEM, 0], markevery=[0], linewidth=1.4, **style)
    top = 1.1 * np.max(tree[:, 2], initial=np.log1p(5 / unit))
    entries = _levels(ax, np.concatenate([[top], tree[::-1, 2], [0]]), found.n_groups, found.alternatives)
    ticks = [tick for tick in _GAP_TICKS if np.log1p(tick / unit) <= top]
    ax.set_yticks(np.log1p(np.divide(ticks, unit)), [f"{tick:,.0f}" for tick in ticks])
    ax.set_xticks(places, list(map(str, leaves)), fontsize="small" if len(leaves) < 16 else "xx-small")
    ax.set(xlim=(0, 10 * len(leaves)), ylim=(-2 * _STEM, top))
    title = f"{count_of(len(leaves), 'cluster')} in {count_of(found.n_groups, 'group')}"
    label(
        ax,
        "cluster",
        "median gap, in standard errors" if is_bayesian(found) else "gap, in standard errors",
        title,
    )
    add_legend(ax, cluster_keys(group_names(found)) + entries, outside=True)
    return ax


def _levels(ax: Axes, heights: Floats, count: int, alternatives: tuple[int, ...]) -> Entries:
    """Level k lies between `heights[k − 1]` and `heights[k]`."""
    band: dict[str, Any] = {"color": PALE, "alpha": 0.35, "linewidth": 0}
    entries: Entries = []
    if count < len(heights):
        ax.axhspan(heights[count], heights[count - 1], zorder=0, **band)
        entries.append(("the level reported", Patch(**band)))
    for other in (each for each in alternatives if each < len(heights)):
        ax.axhline(float(heights[other - 1 : other + 1].mean()), color=GREY, linestyle=":", linewidth=1.2)
        entries.append((f"{other} is natural too", key(color=GREY, linestyle=":")))
    return entries
