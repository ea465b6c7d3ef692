"""What only a posterior can show."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.patches import Patch
from scipy import stats
from scipy.cluster import hierarchy

from bayesmix.core.arrays import Floats, Ints, evenly_spaced
from bayesmix.core.cells import with_categories
from bayesmix.core.mixture import Mixtures
from bayesmix.data.labels import UNLABELLED
from bayesmix.estimators.base import result_of
from bayesmix.estimators.bayesian import BayesianMixtureBase
from bayesmix.plot.canvas import (
    Target,
    Targets,
    add_legend,
    cluster_keys,
    label,
    log_ticks,
    name_ticks,
    panel,
    panels,
    whole_ticks,
)
from bayesmix.plot.palette import ACCENT, GREY, PALE, cluster_color, cluster_marker
from bayesmix.plot.view import View, fit_of, view_of
from bayesmix.posterior import partitions

_NEEDS = "a Bayesian mixture or a Comparison"
_MOST_IN_MATRIX = 500
_SHADES = LinearSegmentedColormap.from_list("together", ["white", "#8F88C2", ACCENT])
_PRIOR: dict[str, Any] = {"facecolor": PALE, "edgecolor": GREY, "linewidth": 0.6}


def co_clustering(fit: Any, X: Any = None, *, ax: Target = None) -> Axes:
    """The posterior probability that two rows share a cluster, over all counts, with like rows side by side."""
    bayes = fit_of(fit, BayesianMixtureBase, _NEEDS)
    view = view_of(fit, X, most=_MOST_IN_MATRIX, numeric=False)
    known = result_of(bayes).kept.known[view.shown] if X is None else np.full(len(view.rows), UNLABELLED)
    matrix = partitions.co_clustering(
        result_of(bayes).posterior.some_draws(300), with_categories(view.rows, view.categories), known
    )
    looks, sizes = np.unique(view.looks, return_counts=True)
    order = np.concatenate([_typical_first(matrix, np.flatnonzero(view.looks == look)) for look in looks])
    ax, n_rows, ends = panel(ax, (6.0, 4.8)), len(order), sizes.cumsum()
    image = ax.imshow(
        matrix[np.ix_(order, order)], _SHADES, aspect="auto", vmin=0, vmax=1, extent=(0, n_rows, n_rows, 0)
    )
    ax.figure.colorbar(image, ax=ax, shrink=0.8, label="probability of sharing a cluster")
    strip = 0.025 * n_rows
    for look, size, end in zip(looks, sizes, ends, strict=True):
        ax.barh(end - size / 2, strip, size, left=-1.3 * strip, color=cluster_color(look))
        ax.bar(end - size / 2, strip, size, bottom=n_rows + 0.3 * strip, color=cluster_color(look))
    roomy = sizes >= 0.03 * n_rows
    name_ticks(ax.yaxis, (ends - sizes / 2)[roomy], [view.names[look] for look in looks[roomy]])
    ax.set(xticks=[], xlim=(-1.3 * strip, n_rows), ylim=(n_rows + 1.3 * strip, 0))
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    label(ax, "rows, sorted by cluster", title=view.note)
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
    before, after = _quantities(prior_draws(bayes), position), _quantities(posterior_draws(bayes), position)
    learns_weights = bayes.n_components_ > 1 and getattr(bayes, "weights", None) is None
    count = 2 + learns_weights + (not posterior.fixed)
    axes, name = panels(ax, count, 3 if count == 3 else 2, (4.0, 2.8)), view.columns[position]
    # Components that the prior cannot tell apart share one curve.
    alike = len(np.unique(posterior.exchangeable[: bayes.n_components_])) == 1
    low, high = view.limits(position)
    windows = {
        "mean": (low - (high - low) / 4, high + (high - low) / 4),
        "spread": _spread_window(before["spread"], after["spread"]),
        "weight": (0.0, 1.0),
    }
    titles = {"mean": f"mean of {name}", "spread": f"standard deviation of {name}", "weight": "weight"}
    for each, quantity in zip(axes, list(windows)[: 2 + learns_weights], strict=False):
        _compare(each, before[quantity], after[quantity], windows[quantity], quantity, alike)
        label(each, titles[quantity], "relative density", width=36)
    if not posterior.fixed:
        _components(axes[-1], bayes)
    # To the right of the first row, unless the panel there has a legend of its own.
    _key(axes[2 if count == 3 and learns_weights else 1], view, alike, outside=count != 3 or learns_weights)
    return axes


def _key(ax: Axes, view: View, alike: bool, *, outside: bool) -> None:
    prior = Patch(**_PRIOR) if alike else Patch(facecolor="none", edgecolor=GREY, linestyle="--")
    add_legend(ax, [("prior", prior), *cluster_keys(view.names, "-")], outside=outside)


def _quantities(draws: Mixtures, position: int) -> dict[str, Floats]:
    """(draws, clusters) each. Spreads are in logs."""
    spreads = np.log(draws.scales[..., position, position]) / 2
    return {"mean": draws.means[..., position], "spread": spreads, "weight": draws.weights}


def prior_draws(fit: Any) -> Mixtures:
    """Mixtures from a fit's prior, with as many components as it has clusters."""
    draws = int(np.clip(2e6 / fit.covariances_.size, 200, 4000))
    count = fit.prior_.n_components or fit.n_components_
    sampled = fit.prior_.sample(count, fit.covariance_type_, draws=draws, random_state=0)
    return Mixtures(sampled["weights"].values, sampled["means"].values, sampled["covariances"].values)


def posterior_draws(fit: Any) -> Mixtures:
    """Relabelled draws that have the most probable number of clusters."""
    posterior = result_of(fit).posterior
    modal = np.flatnonzero(posterior.fixed | (posterior.draws.n_clusters.ravel() == fit.n_components_))
    return posterior.clusters.take(modal[evenly_spaced(len(modal), 2000)])


def _spread_window(before: Floats, after: Floats) -> tuple[float, float]:
    low, high = np.quantile(after, [0.002, 0.998])
    prior_low, prior_high = np.quantile(before, [0.02, 0.98], method="nearest")
    return float(np.clip(prior_low, low - 3, low - 0.4)), float(np.clip(prior_high, high + 0.4, high + 3))


def _compare(
    ax: Axes, before: Floats, after: Floats, window: tuple[float, float], quantity: str, alike: bool
) -> None:
    shown = np.exp if quantity == "spread" else np.asarray
    if alike:
        grid, heights = _smoothed(before.ravel()[:12_000], window, quantity == "weight")
        ax.fill_between(shown(grid), heights, alpha=0.6, **_PRIOR)
    shared = after.shape[1] > 1 and np.allclose(after, after[:, :1], rtol=1e-9, atol=0)
    if shared:
        ax.set_title("the same for all clusters", loc="left", fontsize="small")
    for look in range(1 if shared else after.shape[1]):
        color = ACCENT if shared else cluster_color(look)
        if not alike:
            grid, heights = _smoothed(before[:, look], window, quantity == "weight")
            ax.plot(shown(grid), heights, color=color, linestyle="--", linewidth=1)
        grid, heights = _smoothed(after[:, look], window, quantity == "weight")
        peak = [] if shared else [int(heights.argmax())]
        ax.plot(shown(grid), heights, color=color, marker=cluster_marker(look), markevery=peak, markersize=4)
    if quantity == "spread":
        ax.set_xscale("log")
        log_ticks(ax.xaxis, window[1] - window[0])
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
    whole_ticks(ax.xaxis)
    label(ax, "number of components", "probability")
    add_legend(ax, [("prior", prior_bars[0]), ("posterior", posterior_bars[0])])
