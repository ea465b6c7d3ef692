"""The dendrogram and the minimum spanning tree."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from scipy.cluster import hierarchy

from bayesmix.cluster.base import Clusterer
from bayesmix.cluster.divisive import LindeBuzoGray
from bayesmix.cluster.spanning_tree import SpanningTree
from bayesmix.core.arguments import whole_number
from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.summary import count_of
from bayesmix.estimators.base import NOISE, Columns
from bayesmix.plot import marks
from bayesmix.plot.canvas import Entries, Target, add_legend, cluster_keys, key, label, name_ticks, panel
from bayesmix.plot.palette import GREY, INK, cluster_color, cluster_marker
from bayesmix.plot.view import MOST_POINTS, cluster_names, fit_of, schema_of, view_of

_MOST_NAMED_LEAVES = 50


def dendrogram(
    fit: Any, *, names: Iterable[object] | None = None, leaves: int = 40, ax: Target = None
) -> Axes:
    """The merges of a hierarchy, coloured by cluster, with the height at which it was cut.

    Parameters
    ----------
    fit : Agglomerative, SpanningTree or LindeBuzoGray
    names : one for each row, optional
        Such as `X.index`. By default rows go by position.
    leaves : int
        With more rows than this only the last merges are drawn, and a leaf shows its number of rows in brackets.
    """
    needs = "a hierarchy: Agglomerative, SpanningTree or LindeBuzoGray"
    if not hasattr(fit_of(fit, Clusterer, needs), "linkage_"):
        raise TypeError(f"This plot needs {needs}, not {type(fit).__name__}.")
    linkage, n_rows = fit.linkage_, len(fit.labels_)
    row_names = list(range(n_rows) if names is None else names)
    if len(row_names) != n_rows or n_rows < 2:
        raise ValueError(
            f"A dendrogram needs two rows or more, and names needs one for each of the {n_rows:,}."
        )
    # A divisive fit knows nothing of the merges within its clusters.
    most = max(fit.n_clusters_, 2) if isinstance(fit, LindeBuzoGray) else whole_number(leaves, "leaves", 2)
    owners = node_clusters(linkage, fit.labels_)
    tree = hierarchy.dendrogram(
        linkage, most, "lastp", no_plot=True, link_color_func=lambda node: cluster_color(int(owners[node]))
    )
    ax, nodes = panel(ax, (7.5, 4.2)), np.array(tree["leaves"])
    links = np.stack([tree["icoord"], tree["dcoord"]], axis=-1)
    ax.add_collection(LineCollection(list(links), colors=tree["color_list"], linewidths=1.2))
    places = 5 + 10 * np.arange(len(nodes))
    for look in np.unique(owners[nodes]):
        spots = places[owners[nodes] == look]
        ax.plot(
            spots, 0 * spots, cluster_marker(look), color=cluster_color(look), markersize=4, clip_on=False
        )
    ax.set(xlim=(0, 10 * len(nodes)), ylim=(0, 1.05 * linkage[:, 2].max() or 1), xticks=[])
    if len(nodes) <= _MOST_NAMED_LEAVES:
        texts = [row_names[at] if at < n_rows else f"({linkage[at - n_rows, 3]:,.0f})" for at in nodes]
        name_ticks(
            ax.xaxis, places, texts, rotation=90 * (len(nodes) > 8 or names is not None), fontsize="x-small"
        )
    label(
        ax,
        "rows" if len(nodes) == n_rows else "rows, or (how many rows a branch holds)",
        "height of the merge",
    )
    add_legend(ax, cluster_keys(cluster_names(fit)) + _cut_line(ax, linkage, fit.n_clusters_), outside=True)
    return ax


def node_clusters(linkage: Floats, labels: Ints) -> Ints:
    """The cluster of each row and merge. A merge across clusters counts as noise, which is grey."""
    owners = labels.tolist()
    for first, second in linkage[:, :2].astype(int).tolist():
        owners.append(owners[first] if owners[first] == owners[second] else NOISE)
    return np.array(owners)


def _cut_line(ax: Axes, linkage: Floats, n_clusters: int) -> Entries:
    if n_clusters == 1:
        return []
    levels = np.maximum.accumulate(np.append(0, linkage[:, 2]))
    height = (levels[-n_clusters] + levels[1 - n_clusters]) / 2
    return [(f"cut into {n_clusters}", ax.axhline(height, color=INK, linestyle="--", linewidth=0.9))]


def spanning_tree(fit: Any, X: Any, columns: Columns = None, *, ax: Target = None) -> Axes:
    """The tree over the rows that it was built from, with the edges that were cut dashed.

    With more than two columns this is a projection, in which edges may cross. One column is drawn against row order.
    """
    fit_of(fit, SpanningTree, "a SpanningTree")
    if fit.metric == "precomputed":
        raise ValueError(
            "A tree of precomputed distances has no coordinates to draw. Use bm.plot.dendrogram."
        )
    view, values = view_of(fit, X), schema_of(fit).read(X, "SpanningTree").values
    positions = view.positions(columns, 2)
    spots = np.column_stack([values[:, positions], np.arange(len(values))])[:, :2]
    ax, n_kept = panel(ax), len(values) - fit.n_clusters_
    kept, cut, large = fit.edges_[:n_kept], fit.edges_[n_kept:], len(values) > MOST_POINTS
    for look in np.unique(fit.labels_):
        # One line with gaps draws far faster than a line for each edge.
        ends = spots[kept[fit.labels_[kept[:, 0]] == look]]
        path = np.concatenate([ends, np.full((len(ends), 1, 2), np.nan)], axis=1).reshape(-1, 2)
        ax.plot(*path.T, color=cluster_color(look), linewidth=0.4 if large else 0.8, rasterized=large)
        if not large or len(ends) < 50:
            x, y = spots[fit.labels_ == look].T
            area = 0.7 * marks.point_area(min(len(values), 500))
            ax.scatter(x, y, area, cluster_color(look), marker=cluster_marker(look), lw=0)
    ax.add_collection(LineCollection(list(spots[cut]), colors=INK, linestyles="--", linewidths=1.2))
    names = [*(view.columns[at] for at in positions), "row"]
    label(ax, names[0], names[1], f"Seen in 2 of {len(view.columns)} columns" * (len(view.columns) > 2))
    entries: Entries = [("edge", key(color=GREY, linewidth=0.8))]
    entries += [(f"{count_of(len(cut), 'edge')} cut", key(color=INK, linestyle="--"))] if len(cut) else []
    add_legend(ax, cluster_keys(cluster_names(fit)) + entries)
    return ax
