"""The tree of groups, the dendrogram and the minimum spanning tree."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Patch
from scipy.cluster import hierarchy

from bayesmix.cluster.divisive import LindeBuzoGray
from bayesmix.cluster.hierarchy import HierarchyClusterer, SpanningTree
from bayesmix.core.arguments import whole_number
from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.summary import count_of
from bayesmix.estimators.base import NOISE, Columns
from bayesmix.plot import canvas, marks
from bayesmix.plot.canvas import GREY, INK, PALE, PLAIN, Entries, Target, key, label, panel
from bayesmix.plot.view import MOST_POINTS, cluster_names, fit_of, group_names, groups_of, schema_of, view_of
from bayesmix.posterior.groups.result import is_bayesian

_MOST_NAMED_LEAVES = 50


def group_tree(fit: Any, *, ax: Target = None) -> Axes:
    """How the clusters join, with a band across the level that is reported and a line across any other natural one.

    Each split is labelled with the columns that make it, where there is room and it is not made by all of them.
    """
    found, ax = groups_of(fit), panel(ax, (7.5, 4.2))
    # Gaps differ by orders of magnitude, and many are 0. Each leaf has a stem below that, so that those joins show.
    tree, highest = found.tree.copy(), found.tree[:, 2].max(initial=0) or 1.0

    def height(gaps: Floats) -> Floats:
        return 0.06 + 0.84 * np.arcsinh(gaps) / np.arcsinh(highest)

    tree[:, 2] = height(tree[:, 2])
    leaves, places = _draw_tree(ax, tree, found.cluster_groups, len(tree) + 1)
    entries = _levels(ax, np.concatenate([[1], tree[::-1, 2], [0]]), found.n_groups, found.alternatives)
    ticks = np.union1d(0, canvas.round_numbers(1 if highest > 10 else 0, highest, log=highest > 10))
    ax.set_yticks(height(ticks), list(map(canvas.plain_number, ticks)))
    ax.set_xticks(places[leaves], list(map(str, leaves)), size="small" if len(leaves) < 16 else "xx-small")
    ax.set_ylim(0, 1)
    splits = [
        names[:2] if gap > 0 and len(names[:2]) < len(found.importance) else ()
        for names, gap in zip(found.splits, found.tree[:, 2], strict=True)
    ]
    _name_splits(ax, places[len(leaves) :], tree[:, 2], splits)
    title = f"{count_of(len(leaves), 'cluster')} in {count_of(found.n_groups, 'group')}"
    label(ax, "cluster", "median gap" if is_bayesian(found) else "gap", title)
    canvas.add_legend(ax, canvas.cluster_keys(group_names(found)) + entries, outside=True)
    return ax


def _name_splits(ax: Axes, places: Floats, heights: Floats, splits: list[tuple[str, ...]]) -> None:
    """From the top down, leaving out any label that would cover another. `heights` are shares of the axes."""
    taken: list[tuple[float, float, float]] = []
    for place, height, names in list(zip(places / ax.get_xlim()[1], heights, splits, strict=True))[::-1]:
        words = ", ".join(canvas.fitted(name, 20, 1) for name in names)
        # A character is about a hundredth of the axes wide, and a line a twentieth high.
        half = 0.007 * len(words)
        place = float(np.clip(place, half, 1 - half))
        covers = any(abs(place - x) < half + other and abs(height - y) < 0.05 for x, y, other in taken)
        if words and not covers:
            taken.append((place, height, half))
            box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.75, "pad": 0.5}
            style: dict[str, Any] = {
                "ha": "center",
                "va": "bottom",
                "fontsize": "x-small",
                "bbox": box,
                **PLAIN,
            }
            ax.text(place, height + 0.01, words, transform=ax.transAxes, in_layout=False, **style)


def _levels(ax: Axes, heights: Floats, count: int, alternatives: tuple[int, ...]) -> Entries:
    """Level k lies between `heights[k − 1]` and `heights[k]`."""
    band: dict[str, Any] = {"color": PALE, "alpha": 0.35, "linewidth": 0}
    entries: Entries = []
    if count < len(heights):
        ax.axhspan(heights[count], heights[count - 1], zorder=0, **band)
        entries.append(("the level reported", Patch(**band)))
    for other in (each for each in alternatives if each < len(heights)):
        ax.axhline(heights[other - 1 : other + 1].mean(), color=GREY, linestyle=":")
        entries.append((f"{other} is natural too", key(color=GREY, linestyle=":")))
    return entries


def _draw_tree(ax: Axes, linkage: Floats, labels: Ints, most: int) -> tuple[Ints, Floats]:
    """Draw the last merges, down to `most` leaves. Returns the leaves from the left, and the place of every node."""
    owners, joins = labels.tolist(), linkage[:, :2].astype(int).tolist()
    for first, second in joins:
        # A merge across clusters counts as noise, which is grey.
        owners.append(owners[first] if owners[first] == owners[second] else NOISE)
    leaves = np.zeros(1, dtype=int)
    if len(linkage):
        tree = hierarchy.dendrogram(
            linkage,
            most,
            "lastp",
            no_plot=True,
            link_color_func=lambda node: canvas.cluster_color(owners[node]),
        )
        links, leaves = np.stack([tree["icoord"], tree["dcoord"]], axis=-1), np.array(tree["leaves"])
        ax.add_collection(LineCollection(list(links), colors=tree["color_list"]))
    places, looks = np.zeros(len(owners)), np.array(owners)[leaves]
    places[leaves] = 5 + 10 * np.arange(len(leaves))
    for node in range(len(owners) - len(leaves) + 1, len(owners)):
        places[node] = places[joins[node - len(labels)]].mean()
    for look in np.unique(looks):
        spots = places[leaves[looks == look]]
        ax.plot(
            spots, 0 * spots, linestyle="", markersize=5, clip_on=False, zorder=3, **canvas.style_of(look)
        )
    ax.set_xlim(0, 10 * len(leaves))
    return leaves, places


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
    fit_of(
        fit, HierarchyClusterer | LindeBuzoGray, "a hierarchy: Agglomerative, SpanningTree or LindeBuzoGray"
    )
    linkage, n_rows = fit.linkage_, len(fit.labels_)
    row_names = list(range(n_rows) if names is None else names)
    if len(row_names) != n_rows or n_rows < 2:
        raise ValueError(
            f"A dendrogram needs two rows or more, and names needs one for each of the {n_rows:,}."
        )
    # A divisive fit knows nothing of the merges within its clusters.
    most = max(fit.n_clusters_, 2) if isinstance(fit, LindeBuzoGray) else whole_number(leaves, "leaves", 2)
    ax = panel(ax, (7.5, 4.2))
    nodes, places = _draw_tree(ax, linkage, fit.labels_, most)
    ax.set(ylim=(0, 1.05 * linkage[:, 2].max() or 1), xticks=[])
    if len(nodes) <= _MOST_NAMED_LEAVES:
        texts = [row_names[at] if at < n_rows else f"({linkage[at - n_rows, 3]:,.0f})" for at in nodes]
        canvas.name_ticks(
            ax.xaxis,
            places[nodes],
            texts,
            rotation=90 * (len(nodes) > 8 or names is not None),
            fontsize="x-small",
        )
    label(
        ax,
        "rows" if len(nodes) == n_rows else "rows, or (how many rows a branch holds)",
        "height of the merge",
    )
    canvas.add_legend(
        ax, canvas.cluster_keys(cluster_names(fit)) + _cut_line(ax, linkage, fit.n_clusters_), outside=True
    )
    return ax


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
        ax.plot(*path.T, color=canvas.cluster_color(look), linewidth=0.4 if large else 0.8, rasterized=large)
        if not large or len(ends) < 50:
            x, y = spots[fit.labels_ == look].T
            area = 0.7 * marks.point_area(min(len(values), 500))
            ax.scatter(x, y, area, **canvas.style_of(look), lw=0)
    ax.add_collection(LineCollection(list(spots[cut]), colors=INK, linestyles="--", linewidths=1.2))
    names = [*(view.columns[at] for at in positions), "row"]
    label(ax, names[0], names[1], f"Seen in 2 of {len(view.columns)} columns" * (len(view.columns) > 2))
    entries: Entries = [("edge", key(color=GREY, linewidth=0.8))]
    entries += [(f"{count_of(len(cut), 'edge')} cut", key(color=INK, linestyle="--"))] if len(cut) else []
    canvas.add_legend(ax, canvas.cluster_keys(cluster_names(fit)) + entries)
    return ax
