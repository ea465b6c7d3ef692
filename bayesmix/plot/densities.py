"""The fitted density, and how well it is known."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.contour import ContourSet
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path

from bayesmix.core.arguments import fraction
from bayesmix.core.arrays import Floats
from bayesmix.estimators.base import Columns, MixtureBase, result_of
from bayesmix.plot import canvas, marks
from bayesmix.plot.canvas import ACCENT, GREY, Entries, Target, key, label, panel
from bayesmix.plot.view import View, fit_of, view_of

_BAND: dict[str, Any] = {"alpha": 0.22, "linewidth": 0, "color": ACCENT}


def density(
    fit: Any,
    X: Any = None,
    columns: Columns = None,
    *,
    prob: float = 0.9,
    levels: tuple[float, ...] = (0.5, 0.9),
    method: str = "bayes",
    ax: Target = None,
) -> Axes:
    """The density of one column, or the contours of two, over the rows. A Bayesian fit has credible bands.

    Parameters
    ----------
    fit : a mixture or a Comparison
    columns : one or two names or positions, optional
        The others are integrated out. By default the two that best tell the clusters apart.
    prob : float
        The mass of the pointwise band. Round a contour, the band covers the points whose credible interval
        includes the contour's height.
    levels : floats
        The share of the density inside each contour.
    method : {"bayes", "bic"}
        Which of a Comparison's answers to draw.
    """
    fit_of(fit, MixtureBase, "a mixture or a Comparison", method)
    view, prob = view_of(fit, X, method=method, needs_rows=False), fraction(prob, "prob")
    positions, masses = (
        view.positions(columns, 2),
        sorted(fraction(mass, "levels") for mass in np.ravel(levels)),
    )
    ax, flat = panel(ax), len(positions) == 1
    entries, banded = (
        _curve(ax, view, positions[0], prob) if flat else _contours(ax, view, positions, prob, masses)
    )
    view.frame(ax, positions)
    label(ax, *view.axis_names(positions), title="" if flat else view.caption(positions))
    canvas.add_legend(ax, entries + [(f"{100 * prob:g}% credible band", Patch(**_BAND))] * banded)
    return ax


def _curve(ax: Axes, view: View, position: int, prob: float) -> tuple[Entries, bool]:
    coordinates = view.grid(position, marks.CURVE_POINTS)
    grid, table = view.units(coordinates, position), view.density(coordinates[:, None], [position], prob)
    marks.histogram(ax, view, position, filled=False)
    if banded := "lower" in table:
        ax.fill_between(grid, table["lower"], table["upper"], **_BAND)
    (line,) = ax.plot(grid, table["density"], color=ACCENT)
    # The top stays free, so that a taller density on the same or a shared axis is not cut off.
    line.sticky_edges.y.append(0)
    ax.update_datalim([(grid[0], 0)])
    if len(view.values) <= marks.CURVE_POINTS:
        marks.rug(ax, view.spots(position), GREY)
    entries: Entries = (
        [("histogram", Patch(fill=False, edgecolor=GREY, alpha=0.6))] if len(view.values) else []
    )
    return [*entries, ("predictive density" if banded else "fitted density", line)], banded


def _contours(
    ax: Axes, view: View, pair: list[int], prob: float, masses: list[float]
) -> tuple[Entries, bool]:
    across, up = (view.grid(position, marks.SURFACE_POINTS) for position in pair)
    table = view.density(np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2), pair, prob)
    x, y = np.meshgrid(*map(view.units, (across, up), pair))
    # A log density is nearly quadratic, so its contours are smooth on a coarse grid.
    logs = {name: np.log(table[name].to_numpy().clip(1e-300)).reshape(x.shape) for name in table}
    ax.scatter(view.spots(pair[0]), view.spots(pair[1]), marks.areas(view) / 2, GREY, linewidths=0, alpha=0.7)
    entries, heights = marks.weight_key(view), _heights(logs["density"], across, up, masses)
    for mass, height, dashes in zip(masses, heights, cycle(["-", "--", ":", "-."])):
        if height < _noise_level(view, pair):
            entries.append((f"{100 * mass:g}% reaches into the noise", key(linestyle="")))
            continue
        if "lower" in logs:
            _band(ax, x, y, logs["lower"], logs["upper"], height)
        ax.contour(x, y, logs["density"], [height], colors=ACCENT, linestyles=dashes)
        entries.append((f"holds {100 * mass:g}%", key(color=ACCENT, linestyle=dashes)))
    return entries, "lower" in logs


def _heights(log_density: Floats, across: Floats, up: Floats, masses: list[float]) -> Floats:
    """The log height above which the density holds each mass, by summing the grid's cells from the highest down."""
    order = np.argsort(-log_density, axis=None)
    cells = np.exp(log_density) * np.outer(np.gradient(up), np.gradient(across))
    return np.interp(masses, cells.ravel()[order].cumsum(), log_density.ravel()[order])


def _noise_level(view: View, pair: list[int]) -> float:
    """The log height below which uniform noise makes the density so flat that a contour could lie anywhere."""
    if not (weight := getattr(view.fit, "noise_weight_", 0)):
        return -np.inf
    box = np.asarray(view.marginal(result_of(view.fit).mixtures, pair).noise_box)
    return float(np.log(1.1 * weight / np.ptp(box, axis=0).prod()))


def _band(ax: Axes, x: Floats, y: Floats, lower: Floats, upper: Floats, height: float) -> None:
    """Shade where `upper` is above the height and `lower` is not, however thin that is beside the grid."""
    outer, inner = (
        ax.contourf(x, y, surface, [height, surface.max(initial=height) + 1]) for surface in (upper, lower)
    )
    # An outline that runs the other way round cuts a hole.
    holes = [Path(ring[::-1], closed=True) for ring in _outlines(inner)]
    shape = Path.make_compound_path(*(Path(ring, closed=True) for ring in _outlines(outer)), *holes)
    outer.remove()
    inner.remove()
    ax.add_artist(PathPatch(shape, **_BAND))


def _outlines(region: ContourSet) -> list[Floats]:
    return [ring for ring in region.allsegs[0] if len(ring)]
