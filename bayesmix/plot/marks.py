"""Rows and components drawn on axes that are already there."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy import stats

from bayesmix.core.arrays import Floats
from bayesmix.plot.canvas import GREY, INK, PALE, Entries, cluster_color, key, style_of
from bayesmix.plot.view import View

DOUBTFUL = 0.2
# Points along a curve, and along each side of a surface, at which no corners are visible.
CURVE_POINTS, SURFACE_POINTS = 300, 72
RING: dict[str, Any] = {"color": INK, "marker": "o", "markerfacecolor": "none", "linestyle": ""}


def point_area(n_rows: int) -> float:
    return float(np.clip(300 / np.sqrt(max(n_rows, 1)), 4, 26))


def areas(view: View) -> Floats:
    """Of each drawn row's marker, in proportion to its weight."""
    weights = np.ones(len(view.shown)) if view.drawn.weights is None else view.drawn.weights
    # A row of average weight has the usual area, unless the heaviest would then hide the rest.
    return (
        point_area(len(weights))
        * weights
        / max(weights.sum() / max(len(weights), 1), weights.max(initial=1e-300) / 30)
    )


def weight_key(view: View) -> Entries:
    weighted = view.drawn.weights is not None and len(np.unique(view.drawn.weights)) > 1
    return (
        [("area shows weight", key(color=GREY, marker="o", markersize=9, linestyle=""))] if weighted else []
    )


def points(ax: Axes, view: View, pair: list[int], scale: float = 1.0) -> Entries:
    """The rows by cluster. One that lacks a coordinate is a tick on the axis that it has."""
    x, y = map(view.spots, pair)
    whole, sizes = ~np.isnan(x + y), scale * areas(view)
    for look in np.unique(view.looks):
        members = view.looks == look
        dots = members & whole
        ax.scatter(x[dots], y[dots], sizes[dots], **style_of(look), linewidths=0, alpha=0.8, zorder=2)
        rug(ax, x[members & ~whole], cluster_color(look))
        rug(ax, y[members & ~whole], cluster_color(look), upright=True)
    halves = (np.isnan(x) != np.isnan(y)).any()
    return weight_key(view) + [("one value missing", key(color=GREY, marker="|", linestyle=""))] * int(halves)


def rings(ax: Axes, view: View, pair: list[int], scale: float = 1.0) -> Entries:
    """Ring the rows that may well belong elsewhere, more heavily the likelier that is."""
    x, y = map(view.spots, pair)
    doubtful = (view.uncertainty > DOUBTFUL) & ~np.isnan(x + y)
    if not doubtful.any():
        return []
    usual = scale * point_area(len(x))
    sizes = scale * areas(view)[doubtful] * 1.6 + 1.6 * usual
    widths = np.minimum(view.uncertainty[doubtful], 0.6) * np.sqrt(usual) * 0.5
    ax.scatter(
        x[doubtful],
        y[doubtful],
        sizes,
        facecolors="none",
        edgecolors=INK,
        linewidths=widths,
        alpha=0.7,
        zorder=3,
    )
    return [(f"under {1 - DOUBTFUL:.0%} sure", key(**RING))]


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
    spots = view.spots(position)
    for look in np.unique(view.looks):
        rug(ax, spots[view.looks == look], cluster_color(look))


def ellipses(ax: Axes, view: View, pair: list[int], prob: float) -> Entries:
    """The ellipse that holds `prob` of each component, or for groups the outline."""
    if not view.gaussian:
        return []
    if view.densities:
        return _outlines(ax, view, pair, prob)
    angles = np.linspace(0, 2 * np.pi, CURVE_POINTS)
    circle = np.sqrt(stats.chi2.ppf(prob, 2)) * np.array([np.cos(angles), np.sin(angles)])
    for look, mean, covariance in zip(view.owners, view.means, view.covariances, strict=True):
        outline = mean[pair, None] + np.linalg.cholesky(covariance[np.ix_(pair, pair)]) @ circle
        ax.plot(*map(view.units, outline, pair), color=cluster_color(look), zorder=2.5)
    return [(f"{100 * prob:g}% ellipse", key(color=GREY))]


def _outlines(ax: Axes, view: View, pair: list[int], prob: float) -> Entries:
    """The contour of each group's density that holds `prob` of it, by the quantile method of Hyndman 1996."""
    for look, density in enumerate(view.densities):
        marginal = view.marginal(density, pair)
        rows = marginal.sample(SURFACE_POINTS**2 // 2, np.random.default_rng(0))
        height = np.quantile(marginal.log_density(rows), 1 - prob)
        # The outline lies among all but the farthest rows.
        low, high = np.quantile(rows, [(1 - prob) / 50, 1 - (1 - prob) / 50], axis=0)
        x, y = np.meshgrid(*np.linspace(low - (high - low) / 10, high + (high - low) / 10, SURFACE_POINTS).T)
        surface = marginal.log_density(np.column_stack([x.ravel(), y.ravel()])).reshape(x.shape)
        ax.contour(
            *map(view.units, (x, y), pair), surface, [height], colors=cluster_color(look), linestyles="-"
        )
    return [(f"{100 * prob:g}% outline", key(color=GREY))]


def histogram(ax: Axes, view: View, position: int, *, filled: bool = True) -> None:
    values = view.values[:, position]
    if len(np.unique(values[~np.isnan(values)])) > 1:
        edges = _bin_edges(view, position)
        heights = np.histogram(values, edges, density=True, weights=view.rows.weights)[0]
        style: dict[str, Any] = {"fill": filled, "color": PALE if filled else GREY, "alpha": 0.6}
        ax.stairs(heights, view.units(edges, position), **style)


def _bin_edges(view: View, position: int) -> Floats:
    """About even along the axis, and midway between the steps of a rounded column, since any others draw a comb."""
    present = ~np.isnan(view.values[:, position])
    levels, places = (np.unique(each[present, position]) for each in (view.rows.values, view.values))
    step, count = np.diff(levels).min(), int(np.clip(1.5 * np.sqrt(present.sum()), 24, 80))
    even = view.units(np.linspace(places[0], places[-1], count + 1)[1:], position)
    edges = view.logs(levels[0] + step * (np.round((even[:, None] - levels[0]) / step) + 0.5), [position])[
        :, 0
    ]
    inner = edges[(places[0] < edges) & (edges < places[-1] - (places[-1] - places[0]) / count / 2)]
    return np.unique([places[0] - np.diff(places).min() / 2, *inner, places[-1] + np.diff(places).min() / 2])


def component_curves(ax: Axes, view: View, position: int) -> None:
    """Each cluster's share of the density, with its marker at the peak."""
    grid = view.grid(position, CURVE_POINTS)
    spreads = np.sqrt(view.covariances[:, position, position])
    curves = view.weights * stats.norm.pdf(grid[:, None], view.means[:, position], spreads)
    for look in np.unique(view.owners):
        curve = curves[:, view.owners == look].sum(axis=1)
        if view.densities:
            curve = np.exp(view.marginal(view.densities[look], [position]).log_density(grid[:, None]))
        ax.plot(
            view.units(grid, position), curve, markevery=[int(curve.argmax())], markersize=4, **style_of(look)
        )
