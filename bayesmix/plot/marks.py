"""Rows and components drawn on axes that are already there."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy import stats

from bayesmix.core.arrays import Floats
from bayesmix.plot.canvas import Entries, key
from bayesmix.plot.palette import GREY, INK, PALE, cluster_color, cluster_marker
from bayesmix.plot.view import View

DOUBTFUL = 0.2
_MOST_BINS = 80
_OUTLINE_ROWS, _OUTLINE_GRID = 2000, 80  # for a mass good to 0.01, and a curve with no visible corners


def point_area(n_rows: int) -> float:
    return float(np.clip(300 / np.sqrt(max(n_rows, 1)), 4, 26))


def points(ax: Axes, view: View, pair: list[int], scale: float = 1.0) -> Entries:
    """The rows by cluster. One that lacks a coordinate is a tick on the axis that it has."""
    x, y = view.rows[:, pair].T
    whole, area = ~np.isnan(x + y), scale * point_area(len(x))
    for look in np.unique(view.looks):
        members, color = view.looks == look, cluster_color(look)
        style: dict[str, Any] = {
            "color": color,
            "marker": cluster_marker(look),
            "linewidths": 0,
            "alpha": 0.8,
        }
        ax.scatter(x[members & whole], y[members & whole], area, **style, zorder=2)
        rug(ax, x[members & ~whole], color)
        rug(ax, y[members & ~whole], color, upright=True)
    halves = (np.isnan(x) != np.isnan(y)).any()
    return [("one value missing", key(color=GREY, marker="|", linestyle=""))] if halves else []


def rings(ax: Axes, view: View, pair: list[int], scale: float = 1.0) -> Entries:
    """Ring the rows that may well belong elsewhere, more heavily the likelier that is."""
    doubtful = (view.uncertainty > DOUBTFUL) & ~np.isnan(view.rows[:, pair]).any(axis=1)
    if not doubtful.any():
        return []
    x, y = view.rows[doubtful][:, pair].T
    area = scale * point_area(len(view.rows))
    widths = np.minimum(view.uncertainty[doubtful], 0.6) * np.sqrt(area) * 0.6
    ax.scatter(x, y, 3.2 * area, facecolors="none", edgecolors=INK, linewidths=widths, alpha=0.75, zorder=3)
    ring = key(color=INK, marker="o", markerfacecolor="none", linestyle="")
    return [(f"under {1 - DOUBTFUL:.0%} sure", ring)]


def rug(ax: Axes, values: Floats, color: str, *, upright: bool = False) -> None:
    values = values[~np.isnan(values)]
    if len(values):
        edge = np.full(len(values), 0.015)
        x, y = (edge, values) if upright else (values, edge)
        where = ax.get_yaxis_transform() if upright else ax.get_xaxis_transform()
        ax.add_artist(
            Line2D(x, y, linestyle="", marker="_" if upright else "|", color=color, transform=where)
        )


def cluster_rug(ax: Axes, view: View, position: int) -> None:
    for look in np.unique(view.looks):
        rug(ax, view.rows[view.looks == look, position], cluster_color(look))


def ellipses(ax: Axes, view: View, pair: list[int], prob: float) -> Entries:
    """The ellipse that holds `prob` of each component, or for groups the outline."""
    if not view.gaussian:
        return []
    if view.densities:
        return _outlines(ax, view, pair, prob)
    angles = np.linspace(0, 2 * np.pi, 100)
    circle = np.sqrt(stats.chi2.ppf(prob, 2)) * np.array([np.cos(angles), np.sin(angles)])
    for look, mean, covariance in zip(view.owners, view.means, view.covariances, strict=True):
        outline = mean[pair, None] + np.linalg.cholesky(covariance[np.ix_(pair, pair)]) @ circle
        ax.plot(*outline, color=cluster_color(look), linewidth=1.2, zorder=2.5)
    return [(f"{100 * prob:g}% ellipse", key(color=GREY, linewidth=1.2))]


def _outlines(ax: Axes, view: View, pair: list[int], prob: float) -> Entries:
    """The contour of each group's density that holds `prob` of it, by the quantile method of Hyndman 1996."""
    for look, density in enumerate(view.densities):
        marginal = density.marginal(pair)
        rows = marginal.sample(_OUTLINE_ROWS, np.random.default_rng(0))
        height = np.quantile(marginal.log_density(rows), 1 - prob)
        margins = 0.1 * np.ptp(rows, axis=0)
        x, y = np.meshgrid(
            *np.linspace(rows.min(axis=0) - margins, rows.max(axis=0) + margins, _OUTLINE_GRID).T
        )
        surface = marginal.log_density(np.column_stack([x.ravel(), y.ravel()])).reshape(x.shape)
        ax.contour(x, y, surface, [height], colors=cluster_color(look), linestyles="-", linewidths=1.2)
    return [(f"{100 * prob:g}% outline", key(color=GREY, linewidth=1.2))]


def histogram(ax: Axes, view: View, position: int, *, filled: bool = True) -> None:
    values = view.values[:, position]
    values = values[~np.isnan(values)]
    if len(values):
        heights, edges = np.histogram(values, _bin_edges(values), density=True)
        ax.stairs(
            heights,
            edges,
            fill=filled,
            color=PALE if filled else GREY,
            alpha=0.6,
            linewidth=0.9 * (not filled),
        )


def _bin_edges(values: Floats) -> Floats:
    """Rounded values get bins of a whole number of steps, since any other width draws a comb."""
    levels, count = (
        np.unique(values),
        int(np.clip(1.5 * np.sqrt(len(values)), min(len(values), 24), _MOST_BINS)),
    )
    if len(levels) == 1:
        return levels + np.array([-0.5, 0.5])
    span = np.ptp(levels)
    step = max(np.diff(levels).min(), 1e-6 * span)
    width = step * max(1, round(span / count / step))
    return levels[0] - step / 2 + width * np.arange(np.ceil((span + step) / width - 1e-9) + 1)


def component_curves(ax: Axes, view: View, position: int) -> None:
    """Each cluster's share of the density, with its marker at the peak."""
    grid = view.grid(position, 300)
    spreads = np.sqrt(view.covariances[:, position, position])
    curves = view.weights * stats.norm.pdf(grid[:, None], view.means[:, position], spreads)
    for look in np.unique(view.owners):
        curve = curves[:, view.owners == look].sum(axis=1)
        if view.densities:
            curve = np.exp(view.densities[look].marginal([position]).log_density(grid[:, None]))
        style: dict[str, Any] = {
            "color": cluster_color(look),
            "marker": cluster_marker(look),
            "markersize": 4,
        }
        ax.plot(grid, curve, linewidth=1.4, markevery=[int(curve.argmax())], **style)
