"""How sure a fit is of its partition and its parameters, and how that changes as rows arrive."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.patches import Patch
from scipy import stats
from scipy.cluster import hierarchy

from bayesmix.core.arguments import fraction
from bayesmix.core.arrays import Floats, Ints, evenly_spaced
from bayesmix.core.mixture import Mixtures
from bayesmix.estimators.base import MixtureBase, result_of
from bayesmix.estimators.bayesian import BayesianMixtureBase
from bayesmix.plot import canvas
from bayesmix.plot.canvas import ACCENT, GREY, INK, PALE, Entries, Target, Targets, key, label, panel
from bayesmix.plot.view import fit_of, view_of
from bayesmix.posterior import partitions

_NEEDS = "a Bayesian mixture or a Comparison"
_MOST_IN_MATRIX = 500
_SHADES = LinearSegmentedColormap.from_list("together", ["white", "#8F88C2", ACCENT])
_PRIOR: dict[str, Any] = {"facecolor": PALE, "edgecolor": GREY, "linewidth": 0.6}


def co_clustering(fit: Any, X: Any = None, *, ax: Target = None) -> Axes:
    """The posterior probability that two rows share a cluster, over all counts, with like rows side by side."""
    bayes = fit_of(fit, BayesianMixtureBase, _NEEDS)
    view = view_of(fit, X, most=_MOST_IN_MATRIX, numeric=False)
    draws = result_of(bayes).posterior.some_draws(_MOST_IN_MATRIX)
    matrix = partitions.co_clustering(draws, view.drawn.observed(view.schema), view.drawn.known)
    looks, sizes = np.unique(view.looks, return_counts=True)
    order = np.concatenate([_typical_first(matrix, np.flatnonzero(view.looks == look)) for look in looks])
    ax, n_rows, ends = panel(ax, (6.0, 4.8)), len(order), sizes.cumsum()
    image = ax.imshow(
        matrix[np.ix_(order, order)], _SHADES, aspect="auto", vmin=0, vmax=1, extent=(0, n_rows, n_rows, 0)
    )
    ax.figure.colorbar(image, ax=ax, shrink=0.8, label="probability of sharing a cluster")
    strip = 0.025 * n_rows
    for look, size, end in zip(looks, sizes, ends, strict=True):
        ax.barh(end - size / 2, strip, size, left=-1.3 * strip, color=canvas.cluster_color(look))
        ax.bar(end - size / 2, strip, size, bottom=n_rows + 0.3 * strip, color=canvas.cluster_color(look))
    roomy = sizes >= 0.03 * n_rows
    canvas.name_ticks(ax.yaxis, (ends - sizes / 2)[roomy], [view.names[look] for look in looks[roomy]])
    ax.set(xticks=[], xlim=(-1.3 * strip, n_rows), ylim=(n_rows + 1.3 * strip, 0))
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    label(ax, "rows, sorted by cluster", title=view.note.capitalize())
    return ax


def _typical_first(matrix: Floats, members: Ints) -> Ints:
    """A cluster's rows in an order that shows any blocks inside it, from its core outwards."""
    if len(members) < 3:
        return members
    order = members[
        hierarchy.leaves_list(hierarchy.linkage(matrix[members], "average", optimal_ordering=True))
    ]
    closeness, half = matrix[np.ix_(order, order)].mean(axis=1), len(order) // 2
    return order if closeness[:half].mean() >= closeness[half:].mean() else order[::-1]


def prior_posterior(fit: Any, column: str | int | None = None, *, ax: Targets = None) -> np.ndarray:
    """The prior against the posterior: of each cluster's mean and standard deviation in one column, and its weight.

    There is one panel for each of the first two, one for the weights if they are unknown, and one for the number
    of components if that is. Each curve is scaled to a peak of 1, so that a broad prior shows beside a sharp posterior.
    By default `column` is the one that best tells the clusters apart.
    """
    bayes = fit_of(fit, BayesianMixtureBase, _NEEDS)
    view, posterior = view_of(fit, needs_rows=False, most=0), result_of(bayes).posterior
    (position,) = view.positions(column, 1)
    before, after = (
        _quantities(view.marginal(draws(bayes), [position])) for draws in (prior_draws, _posterior_draws)
    )
    learns_weights = bayes.n_components_ > 1 and getattr(bayes, "weights", None) is None
    count = 2 + learns_weights + (not posterior.fixed)
    axes, name = canvas.panels(ax, count, 3 if count == 3 else 2, (4.0, 2.8)), view.columns[position]
    # Components that the prior cannot tell apart share one curve.
    alike = len(np.unique(posterior.exchangeable[: bayes.n_components_])) == 1
    low, high = view.limits(position)
    windows = {
        "mean": (low - (high - low) / 4, high + (high - low) / 4),
        "spread": _spread_window(before["spread"], after["spread"]),
        "weight": (0.0, 1.0),
    }
    mean, spread = ("geometric mean", f"log({name})") if view.logged[position] else ("mean", name)
    titles = {"mean": f"{mean} of {name}", "spread": f"standard deviation of {spread}", "weight": "weight"}
    for each, quantity in zip(axes, list(windows)[: 2 + learns_weights], strict=False):
        in_logs = quantity == "spread" or (quantity == "mean" and view.logged[position])
        _compare(
            each, before[quantity], after[quantity], windows[quantity], quantity == "weight", in_logs, alike
        )
        label(each, titles[quantity], "relative density", width=36)
    if not posterior.fixed:
        _components(axes[-1], bayes)
    # To the right of the first row, unless the panel there has a legend of its own.
    beside, outside = axes[2 if count == 3 and learns_weights else 1], count != 3 or learns_weights
    prior = Patch(**_PRIOR) if alike else Patch(facecolor="none", edgecolor=GREY, linestyle="--")
    canvas.add_legend(beside, [("prior", prior), *canvas.cluster_keys(view.names, "-")], outside=outside)
    return axes


def _quantities(draws: Mixtures) -> dict[str, Floats]:
    """Of one column, (draws, clusters) each. Spreads are in logs."""
    spreads = np.log(draws.scales[..., 0, 0]) / 2
    return {"mean": draws.means[..., 0], "spread": spreads, "weight": draws.weights}


def prior_draws(fit: Any) -> Mixtures:
    """Mixtures from a fit's prior, with as many components as it has clusters."""
    draws = int(np.clip(4e5 / result_of(fit).posterior.estimate.scales.size, 200, 4000))
    count = fit.prior_.n_components or fit.n_components_
    sampled = fit.prior_.sample(count, fit.covariance_type_, draws=draws, random_state=0)
    return Mixtures(sampled["weights"].values, sampled["means"].values, sampled["covariances"].values)


def _posterior_draws(fit: Any) -> Mixtures:
    """Relabelled draws that have the most probable number of clusters."""
    posterior = result_of(fit).posterior
    modal = np.flatnonzero(posterior.fixed | (posterior.draws.n_clusters.ravel() == fit.n_components_))
    return posterior.clusters.take(modal[evenly_spaced(len(modal), 2000)])


def _spread_window(before: Floats, after: Floats) -> tuple[float, float]:
    low, high = np.quantile(after, [0.002, 0.998])
    prior_low, prior_high = np.quantile(before, [0.02, 0.98], method="nearest")
    return float(np.clip(prior_low, low - 3, low - 0.4)), float(np.clip(prior_high, high + 0.4, high + 3))


def _compare(
    ax: Axes,
    before: Floats,
    after: Floats,
    window: tuple[float, float],
    bounded: bool,
    in_logs: bool,
    alike: bool,
) -> None:
    shown = np.exp if in_logs else np.asarray
    if alike:
        grid, heights = _smoothed(before.ravel()[:12_000], window, bounded)
        ax.fill_between(shown(grid), heights, alpha=0.6, **_PRIOR)
    shared = after.shape[1] > 1 and np.allclose(after, after[:, :1], rtol=1e-9, atol=0)
    if shared:
        ax.set_title("the same for all clusters", loc="left", fontsize="small")
    for look in range(1 if shared else after.shape[1]):
        color = ACCENT if shared else canvas.cluster_color(look)
        if not alike:
            grid, heights = _smoothed(before[:, look], window, bounded)
            ax.plot(shown(grid), heights, color=color, linestyle="--", linewidth=1)
        grid, heights = _smoothed(after[:, look], window, bounded)
        peak = [] if shared else [int(heights.argmax())]
        ax.plot(
            shown(grid),
            heights,
            color=color,
            marker=canvas.cluster_marker(look),
            markevery=peak,
            markersize=4,
        )
    if in_logs:
        canvas.log_scale(ax.xaxis, *np.exp(window))
    ax.set(xlim=shown(window), ylim=(0, 1.06), yticks=[])


def _smoothed(draws: Floats, window: tuple[float, float], bounded: bool) -> tuple[Floats, Floats]:
    """A kernel density with a peak of 1. The width comes from the quartiles, since a prior may have no variance."""
    draws = draws[np.isfinite(draws)]
    width = max(1.1 * stats.iqr(draws) * len(draws) ** -0.2, 1e-6 * (window[1] - window[0]))
    low, high = (np.quantile(draws, [0.001, 0.999]) + np.array([-3, 3]) * width).clip(*window)
    grid = np.linspace(low, high, 200)
    centres = np.concatenate([draws, -draws, 2 - draws]) if bounded else draws

    def height(points: Floats) -> Floats:
        return np.exp(-0.5 * np.square(((points[:, None] - centres) / width).clip(-30, 30))).sum(axis=1)

    # The peak may lie outside the window, as when the prior and the data conflict.
    heights = height(grid)
    return grid, heights / max(heights.max(), height(np.quantile(draws, np.linspace(0.05, 0.95, 19))).max())


def _components(ax: Axes, fit: Any) -> None:
    posterior = fit.n_components_posterior_
    prior = pd.Series(np.exp(result_of(fit).posterior.log_count_prior))[posterior.index]
    last = posterior.index[np.maximum(posterior, prior) >= 0.01].max() + 1
    before, after = prior.loc[:last], posterior.loc[:last]
    prior_bars = ax.bar(before.index - 0.2, before, 0.4, **_PRIOR)
    posterior_bars = ax.bar(after.index + 0.2, after, 0.4, color=ACCENT)
    canvas.whole_ticks(ax.xaxis)
    label(ax, "number of components", "probability")
    canvas.add_legend(ax, [("prior", prior_bars[0]), ("posterior", posterior_bars[0])])


def sharpening(
    fit: Any, column: str | int | None = None, *, prob: float = 0.9, ax: Targets = None
) -> np.ndarray:
    """Each cluster's mean in one column, and its weight, after each update, on three axes.

    For a RecursiveMixture both have bands of mass `prob`, by the normal approximation, and the third panel sets
    the posterior standard deviation of each mean against 1/√n. DecisionDirected has no posterior, so it has no
    bands and the third panel shows its drift. By default `column` is the one that best tells the clusters apart.
    """
    needs = "a RecursiveMixture or a DecisionDirected"
    if not hasattr(fit_of(fit, MixtureBase, needs), "history_"):
        raise TypeError(f"This plot needs {needs}, not {type(fit).__name__}.")
    view, reach = view_of(fit, needs_rows=False, most=0), stats.norm.ppf(0.5 + fraction(prob, "prob") / 2)
    (position,) = view.positions(column, 1)
    history, name = fit.history_, view.columns[position]
    seen = history["n"].to_numpy()
    # The passes over a batch share their n, so a fit of one batch is drawn against its passes.
    by_rows = "means_sd" in history or len(np.unique(seen)) > 2
    steps, banded = seen if by_rows else np.arange(len(seen)), "means_sd" in history
    axes = canvas.panels(ax, 3, 3, (3.8, 3.4))
    # In a reduced fit, the errors of a mean along different directions are taken as independent.
    (intercept, slopes), weights = view.slopes(position), history["weights"].values
    means = intercept + history["means"].values @ slopes
    spreads = np.sqrt(history["means_sd"].values ** 2 @ slopes**2) if banded else None
    sides = reach * np.array([0, -1, 1])[:, None, None]
    _tracks(axes[0], steps, *view.units([means] if spreads is None else means + sides * spreads, position))
    _tracks(axes[1], steps, *(weights + sides * history["weights_sd"].values if banded else [weights]))
    _tracks(axes[2], steps, history["drift"].values if spreads is None else spreads)
    axes[1].set_ylim(0, min(1.02, axes[1].get_ylim()[1]))
    entries = canvas.cluster_keys(
        {at: view.names.get(at, f"cluster {at}, now gone") for at in history["component"].values}, "-"
    )
    if spreads is not None:
        entries += [(f"{100 * prob:g}% band", Patch(color=GREY, alpha=0.25, linewidth=0))]
        entries += _root_n(axes[2], steps, spreads)
    mean, own = ("geometric mean", "mean log") if view.logged[position] else ("mean", "mean")
    third = f"posterior SD of the {own}" if banded else "drift, in standard deviations"
    for each, title in zip(axes, (f"{mean} of {name}", "weight", third), strict=True):
        if banded and steps[-1] >= 5 * steps[0]:
            canvas.log_scale(each.xaxis, steps[0] / 1.1, steps[-1] * 1.1)
        else:
            canvas.whole_ticks(each.xaxis, 6)
        label(each, "rows seen" if by_rows else "pass over a batch", title, width=34)
    canvas.add_legend(axes[2], entries, outside=True)
    return axes


def _tracks(ax: Axes, steps: np.ndarray, values: Floats, *band: Floats) -> None:
    """A line for each column of `values`, within any lower and upper ends of a `band`."""
    for look, track in enumerate(values.T):
        color, present = canvas.cluster_color(look), ~np.isnan(track)
        # An update with no neighbour has no line or band, so it gets a marker and a bar.
        alone = present & ~np.append(present[1:], False) & ~np.append(False, present[:-1])
        marked = [*np.flatnonzero(alone), *np.flatnonzero(present)[-1:]]
        ax.plot(steps, track, markersize=4, markevery=marked, **canvas.style_of(look))
        if band:
            low, high = (each[:, look] for each in band)
            ax.fill_between(steps, low, high, color=color, alpha=0.2, linewidth=0)
            ax.vlines(steps[alone], low[alone], high[alone], color=color, alpha=0.3, linewidth=3)


def _root_n(ax: Axes, seen: np.ndarray, spreads: Floats) -> Entries:
    """The rate that a regular posterior settles to, drawn through the last update."""
    last = np.nanmedian(spreads[-1])
    if len(seen) < 2 or not last > 0:
        return []
    ax.plot(seen, last * np.sqrt(seen[-1] / seen), color=INK, linestyle=":", linewidth=1)
    ax.set_yscale("log")
    canvas.log_scale(ax.yaxis, *ax.get_ylim())
    return [("falling as 1/√n", key(color=INK, linestyle=":", linewidth=1))]
