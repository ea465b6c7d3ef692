"""Axes, labels and legends. Every word of the user's passes through here, and stays plain text."""

import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from bayesmix.plot.palette import cluster_color, cluster_marker

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
Entries = list[tuple[str, Artist]]
Target = Axes | FigureBase | None
Targets = Target | Iterable[Any]

_MOST_INSIDE = 6
_LEGEND_ROWS = 16
_MOST_KEYS = 28


def panels(ax: Targets, count: int, per_row: int, size: tuple[float, float]) -> np.ndarray:
    """A flat array of `count` axes: those given, or new ones that are each `size` inches."""
    n_rows = -(-count // per_row)
    if ax is None:
        # pyplot loads only here, so that drawing on given axes touches none of its state.
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=(size[0] * per_row, size[1] * n_rows), layout="constrained")
    if isinstance(ax, FigureBase):
        grid = ax.add_gridspec(n_rows, per_row)
        ax = [ax.add_subplot(grid[at]) for at in range(count)]
    axes = np.ravel(np.array(ax, dtype=object))
    if len(axes) != count or not all(isinstance(each, Axes) for each in axes):
        raise ValueError(f"ax must be {count} matplotlib axes, or an empty figure to hold them.")
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return axes


def panel(ax: Target, size: tuple[float, float] = (6.0, 4.2)) -> Axes:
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


def log_ticks(axis: Axis, span: float) -> None:
    """Plain numbers on a logarithmic axis whose ends are a factor exp(`span`) apart."""
    axis.set_major_locator(MaxNLocator(4) if span < 1.5 else LogLocator(subs=(1, 2, 5) if span < 5 else (1,)))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter("{x:g}")


def whole_ticks(axis: Axis, most: int = 12) -> None:
    axis.set_major_locator(MaxNLocator(most, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def key(**style: Any) -> Line2D:
    """A stand-in for the legend."""
    return Line2D([], [], **style)


def cluster_keys(names: Mapping[int, str], linestyle: str = "") -> Entries:
    entries: Entries = [
        (name, key(color=cluster_color(look), marker=cluster_marker(look), markersize=5, linestyle=linestyle))
        for look, name in list(names.items())[:_MOST_KEYS]
    ]
    return entries + [(f"and {len(names) - _MOST_KEYS:,} more", key(linestyle=""))] * (
        len(names) > _MOST_KEYS
    )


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
