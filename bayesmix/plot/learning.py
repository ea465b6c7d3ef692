"""How a fit changes as rows arrive."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from scipy import stats

from bayesmix.core.arguments import fraction
from bayesmix.core.arrays import Floats
from bayesmix.estimators.base import MixtureBase
from bayesmix.plot.canvas import (
    Entries,
    Targets,
    add_legend,
    cluster_keys,
    key,
    label,
    log_ticks,
    panels,
    whole_ticks,
)
from bayesmix.plot.palette import GREY, INK, cluster_color, cluster_marker
from bayesmix.plot.view import fit_of, view_of

_NEEDS = "a RecursiveMixture or a DecisionDirected"


def sharpening(
    fit: Any, column: str | int | None = None, *, prob: float = 0.9, ax: Targets = None
) -> np.ndarray:
    """Each cluster's mean in one column, and its weight, after each update, on three axes.

    For a RecursiveMixture both have bands of mass `prob`, by the normal approximation, and the third panel sets
    the posterior standard deviation of each mean against 1/√n. DecisionDirected has no posterior, so it has no
    bands and the third panel shows its drift. By default `column` is the one that best tells the clusters apart.
    """
    if not hasattr(fit_of(fit, MixtureBase, _NEEDS), "history_"):
        raise TypeError(f"This plot needs {_NEEDS}, not {type(fit).__name__}.")
    view, reach = view_of(fit, needs_rows=False, most=0), stats.norm.ppf(0.5 + fraction(prob, "prob") / 2)
    (position,) = view.positions(column, 1)
    history, name = fit.history_.isel(feature=position), view.columns[position]
    seen = history["n"].to_numpy()
    # The passes over a batch share their n, so a fit of one batch is drawn against its passes.
    by_rows = "means_sd" in history or len(np.unique(seen)) > 2
    steps, banded = seen if by_rows else np.arange(len(seen)), "means_sd" in history
    axes = panels(ax, 3, 3, (3.8, 3.4))
    for each, quantity in zip(axes, ("means", "weights"), strict=False):
        _tracks(
            each,
            steps,
            history[quantity].values,
            reach * history[f"{quantity}_sd"].values if banded else None,
        )
    axes[1].set_ylim(0, min(1.02, axes[1].get_ylim()[1]))
    _tracks(axes[2], steps, history["means_sd" if banded else "drift"].values, None)
    entries = cluster_keys(
        {at: view.names.get(at, f"cluster {at}, now gone") for at in history["component"].values}, "-"
    )
    if banded:
        entries += [(f"{100 * prob:g}% band", Patch(color=GREY, alpha=0.25, linewidth=0))]
        entries += _root_n(axes[2], steps, history["means_sd"].values)
    third = "posterior SD of the mean" if banded else "drift, in standard deviations"
    for each, title in zip(axes, (f"mean of {name}", "weight", third), strict=True):
        if banded and steps[-1] >= 5 * steps[0]:
            each.set_xscale("log")
            log_ticks(each.xaxis, np.log(steps[-1] / steps[0]))
        else:
            whole_ticks(each.xaxis, 6)
        label(each, "rows seen" if by_rows else "pass over a batch", title, width=34)
    add_legend(axes[2], entries, outside=True)
    return axes


def _tracks(ax: Axes, steps: np.ndarray, values: Floats, reach: Floats | None) -> None:
    for look, track in enumerate(values.T):
        color, present = cluster_color(look), ~np.isnan(track)
        # An update with no neighbour has no line or band, so it gets a marker and a bar.
        alone = present & ~np.append(present[1:], False) & ~np.append(False, present[:-1])
        marked = [*np.flatnonzero(alone), *np.flatnonzero(present)[-1:]]
        ax.plot(
            steps,
            track,
            color=color,
            linewidth=1.3,
            marker=cluster_marker(look),
            markersize=4,
            markevery=marked,
        )
        if reach is not None:
            low, high = track - reach[:, look], track + reach[:, look]
            ax.fill_between(steps, low, high, color=color, alpha=0.2, linewidth=0)
            ax.vlines(steps[alone], low[alone], high[alone], color=color, alpha=0.3, linewidth=3)


def _root_n(ax: Axes, seen: np.ndarray, spreads: Floats) -> Entries:
    """The rate that a regular posterior settles to, drawn through the last update."""
    last = np.nanmedian(spreads[-1])
    if len(seen) < 2 or not last > 0:
        return []
    ax.plot(seen, last * np.sqrt(seen[-1] / seen), color=INK, linestyle=":", linewidth=1)
    ax.set_yscale("log")
    log_ticks(ax.yaxis, np.ptp(np.log(ax.get_ylim())))
    return [("falling as 1/√n", key(color=INK, linestyle=":", linewidth=1))]
