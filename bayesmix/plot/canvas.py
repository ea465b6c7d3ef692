"""Axes, colours, labels and legends. Every word of the user's passes through here, and stays plain text."""

import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.figure import Figure, FigureBase
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, Locator, LogLocator, MaxNLocator, NullLocator

from bayesmix.core.arrays import Floats
from bayesmix.estimators.base import NOISE

INK, GREY, PALE = "#222222", "#808080", "#CCCCCC"
# For what is not a cluster: a posterior, a density, a band.
ACCENT = "#3B3566"
# Six of Okabe & Ito's colours and three of Paul Tol's. Against ten markers they give 90 clusters a look of their own.
_COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#332288", "#999933", "#882255")
_MARKERS = "os^DvPX<>*"
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
Entries = list[tuple[str, Artist]]
Target = Axes | FigureBase | None
Targets = Target | Iterable[Any]

_SIZE = (6.4, 4.2)  # inches
# Entries of a legend: the most that fit among the data, and in one column beside them.
_MOST_INSIDE, _LEGEND_ROWS = 6, 16


def cluster_color(cluster: int) -> str:
    """The colour that every plot gives to a cluster, or to the class at that position. Noise, −1, is grey."""
    return GREY if cluster == NOISE else _COLORS[cluster % len(_COLORS)]


def cluster_marker(cluster: int) -> str:
    """The marker that goes with `cluster_color`."""
    return "." if cluster == NOISE else _MARKERS[cluster % len(_MARKERS)]


def style_of(look: int) -> dict[str, Any]:
    return {"color": cluster_color(look), "marker": cluster_marker(look)}


def panels(ax: Targets, count: int, per_row: int, size: tuple[float, float] = _SIZE) -> np.ndarray:
    """A flat array of `count` axes: those given, or new ones. A figure with no size yet gives each `size` inches."""
    n_rows = -(-count // per_row)
    inches = size[0] * per_row, size[1] * n_rows
    if ax is None:
        # pyplot loads only here, so that drawing on given axes touches none of its state.
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=inches, layout="constrained")
    if isinstance(ax, Figure) and not ax.get_figwidth():
        ax.set_size_inches(inches)
    if isinstance(ax, FigureBase):
        grid = ax.add_gridspec(n_rows, per_row)
        ax = [ax.add_subplot(grid[at]) for at in range(count)]
    axes = np.ravel(np.array(ax, dtype=object))
    if len(axes) != count or not all(isinstance(each, Axes) for each in axes):
        raise ValueError(f"ax must be {count} matplotlib axes, or an empty figure to hold them.")
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return axes


def panel(ax: Target, size: tuple[float, float] = _SIZE) -> Axes:
    return panels(ax, 1, 1, size)[0]


def fitted(text: object, width: int = 45, lines: int = 2) -> str:
    """Wrapped, and cut in the middle if it is still too long, since similar names often differ at the end."""
    words = " ".join(str(text).split())
    wrapped = textwrap.wrap(words, width)
    if len(wrapped) <= lines:
        return "\n".join(wrapped)
    half = (width * lines - 1) // 2
    cut = f"{words[:half]}…{words[-half:]}"
    return "\n".join(cut[start : start + width] for start in range(0, len(cut), width))


def label(ax: Axes, x: object = "", y: object = "", title: str = "", *, width: int = 45) -> None:
    ax.set_xlabel(fitted(x, width), **PLAIN)
    ax.set_ylabel(fitted(y, width), **PLAIN)
    if title:
        ax.set_title(title, loc="left", fontsize="medium", **PLAIN)


def name_ticks(axis: Axis, places: Iterable[float], names: Iterable[object], **style: Any) -> None:
    axis.set_ticks(list(places), [fitted(name, 24) for name in names], **PLAIN, **style)


def round_numbers(low: float, high: float, *, log: bool = False) -> Floats:
    """A few to mark between two ends."""
    decades = np.log10(high / low) if log else 0
    locator: Locator = MaxNLocator(4, steps=[1, 2, 5, 10], min_n_ticks=3)
    if decades > 0.8:
        locator = LogLocator(
            subs=(1, 2, 5) if decades < 1.6 else (1, 3) if decades < 2.6 else (1,), numticks=7
        )
    ticks = np.asarray(locator.tick_values(low, high))
    return ticks[(low <= ticks) & (ticks <= high)]


def plain_number(value: float, _: object = None) -> str:
    return (f"{value:,.10g}" if abs(value) < 1e7 else f"{value:.7g}").replace("-", "−")


def log_scale(axis: Axis, low: float, high: float, zero: float = 0) -> None:
    """A logarithmic axis with plain numbers. If zeros are drawn, they are at `zero`."""
    name = "x" if isinstance(axis, XAxis) else "y"
    axis.axes.set(**{f"{name}scale": "log", f"{name}lim": (low, high)})
    ticks = round_numbers(max(low, zero * (high / low) ** 0.08), high, log=True)
    axis.set_ticks([zero, *ticks] if zero else ticks)
    axis.set_minor_locator(NullLocator())
    # Thousands and millions are "k" and "M", since a small panel has no room for their noughts.
    short = EngFormatter(sep="")
    axis.set_major_formatter(
        lambda x, _: "0" if np.isclose(x, zero, atol=0) else short(x) if x >= 1000 else plain_number(x)
    )


def whole_ticks(axis: Axis, most: int = 12) -> None:
    axis.set_major_locator(MaxNLocator(most, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def key(**style: Any) -> Line2D:
    """A stand-in for the legend."""
    return Line2D([], [], **style)


def cluster_keys(names: Mapping[int, str], linestyle: str = "") -> Entries:
    entries: Entries = [
        (name, key(**style_of(look), linestyle=linestyle))
        for look, name in list(names.items())[: 2 * _LEGEND_ROWS - 4]
    ]
    n_more = len(names) - len(entries)
    return entries + [(f"and {n_more:,} more", key(linestyle=""))] * (n_more > 0)


def add_legend(ax: Axes, entries: Entries, *, outside: bool = False, **style: Any) -> None:
    """In the emptiest corner, or to the right if it is long."""
    if not entries:
        return
    options: dict[str, Any] = {"loc": "best", "fontsize": "small", "edgecolor": "none", "framealpha": 0.7}
    if "loc" not in style and (outside or len(entries) > _MOST_INSIDE):
        options |= {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": -(-len(entries) // _LEGEND_ROWS)}
    # The names go in afterwards, because matplotlib drops a label that starts with an underscore.
    legend = ax.legend([handle for _, handle in entries], [" "] * len(entries), **(options | style))
    for text, (name, _) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=fitted(name, 30), **PLAIN)
