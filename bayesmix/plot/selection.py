"""How many groups, and how many Gaussians: the posterior, and BIC's curves."""

from collections.abc import Iterable
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, NullLocator

from bayesmix.core.covariance_types import parse_types
from bayesmix.core.summary import count_of, listing
from bayesmix.estimators.base import result_of
from bayesmix.estimators.bayesian import BayesianMixtureBase
from bayesmix.estimators.em_mixture import EMMixture
from bayesmix.plot.canvas import (
    ACCENT,
    GREY,
    INK,
    PALE,
    Entries,
    Target,
    Targets,
    add_legend,
    key,
    label,
    panel,
    panels,
    plain_number,
    whole_ticks,
)
from bayesmix.plot.view import Compared, fit_of, groups_of
from bayesmix.posterior.groups.result import is_bayesian, stated

# Types are not clusters, so they have colours of their own, and hollow markers.
_TYPE_COLORS = (INK, "#BB5566", "#44AA99", "#997700")
_TYPE_MARKERS = "os^Dv"
# A gap of 10 in BIC is very strong evidence (Kass & Raftery 1995), so beyond it only the order of size matters.
_LINEAR_GAP = 10
_VISIBLE = 0.005  # the least probability that gets a bar


def group_counts(fit: Any, *, ax: Target = None) -> Axes:
    """The posterior of the number of groups, with two Monte Carlo errors either way."""
    found = groups_of(fit, of_posterior=True)
    if not is_bayesian(found):
        raise TypeError(
            "This plot needs a Bayesian mixture, its groups or a Comparison. An EM fit has one count."
        )
    last = found.posterior.index[found.posterior >= _VISIBLE].max() + 1
    table, ax = found.table.reindex(range(1, max(last, 4) + 1), fill_value=0.0), panel(ax)
    ax.bar(table.index, table["probability"], 0.7, color=ACCENT if found.converged else PALE)
    entries = _error_bars(ax, table.index.to_numpy(), table["probability"], table["mc_error"])
    ax.set(ylim=(0, 1.15), yticks=np.linspace(0, 1, 6))
    whole_ticks(ax.xaxis)
    title = f"{count_of(found.posterior.idxmax(), 'group')}, with probability {stated(found.posterior.max())}"
    label(ax, "number of groups", "probability", title if found.converged else "The chains have not settled")
    add_legend(ax, entries, loc="upper center", borderaxespad=0)
    return ax


def bic(
    fit: Any, *, criterion: str | None = None, highlight: str | Iterable[str] | None = None, ax: Target = None
) -> Axes:
    """Each covariance type's BIC less the best of all. The scale is linear down to −10, and then logarithmic.

    Parameters
    ----------
    fit : EMMixture or Comparison
    criterion : {"bic", "icl"}, optional
        By default the one that chose the model.
    highlight : covariance types, optional
        Those to colour and name; by default the best four. The rest are grey.
    """
    em = fit_of(fit, EMMixture, "an EMMixture or a Comparison", "bic")
    name = result_of(em).criterion.upper() if criterion is None else str(criterion).upper()
    if name not in ("BIC", "ICL"):
        raise ValueError(f"criterion={criterion!r} must be 'bic' or 'icl'.")
    table = (em.bic_table_ if name == "BIC" else em.icl_table_).dropna(axis=1, how="all")
    peaks = table.max().sort_values(ascending=False, kind="stable")
    named = _highlighted(peaks.index, highlight, len(em.columns_))
    gaps, ax = table - peaks.iloc[0], panel(ax)
    entries: Entries = []
    for rank, (code, color, marker) in enumerate(zip(named, cycle(_TYPE_COLORS), cycle(_TYPE_MARKERS))):
        style: dict[str, Any] = {"color": color, "marker": marker, "markerfacecolor": "white"}
        (line,) = ax.plot(gaps[code], label=code, zorder=3 - rank / 20, **style)
        entries.append((code, line))
    others = [code for code in gaps if code not in named]
    for code in others:
        ax.plot(gaps[code], color=PALE, linewidth=0.8, marker=".", markersize=3, label=code, zorder=1)
    entries += [(count_of(len(others), "other"), key(color=PALE))] if others else []
    _gap_scale(ax, float(gaps.min().min()))
    whole_ticks(ax.xaxis)
    count, code = table[peaks.index[0]].idxmax(), peaks.index[0]
    best = f"Best {name}: {peaks.iloc[0]:,.1f}, for {code} with {count_of(count, 'component')}"
    label(ax, "number of components", f"{name} less the best (higher is better)", best.replace("-", "−"))
    add_legend(ax, entries, outside=True)
    return ax


def _highlighted(ranked: pd.Index, highlight: Any, n_features: int) -> list[str]:
    if highlight is None:
        return list(ranked[: len(_TYPE_COLORS)])
    codes = [kind.code for kind in parse_types(highlight, n_features)]
    if not set(codes) & set(ranked):
        raise ValueError(f"highlight={highlight!r} names no type that was fitted: {listing(ranked, 14)}.")
    return [code for code in ranked if code in codes]


def _gap_scale(ax: Axes, lowest: float) -> None:
    ax.set_yscale("symlog", linthresh=_LINEAR_GAP, linscale=0.7)
    leads = (1, 3) if lowest > -1e4 else (1,)
    far = [-lead * 10.0**power for power in range(1, 12) for lead in leads]
    ax.yaxis.set_major_locator(FixedLocator([*far[::-1], -5, 0]))
    ax.yaxis.set_minor_locator(NullLocator())
    ax.yaxis.set_major_formatter(plain_number)
    ax.set_ylim(min(1.25 * lowest, -11), 2)
    ax.axhspan(-_LINEAR_GAP, 0, color=PALE, alpha=0.25, linewidth=0, zorder=0)


def counts(fit: Any, *, ax: Target = None) -> Axes:
    """The posterior of the number of clusters, with two Monte Carlo errors either way.

    For a Comparison, the probabilities that BIC implies stand beside it. For a fit, dots show the posterior of
    the number of components, which counts empty ones too.
    """
    bayes = fit_of(fit, BayesianMixtureBase, "a Bayesian mixture or a Comparison")
    table = fit.table if isinstance(fit, Compared) else _count_table(bayes)
    visible = table.index[table.filter(like="probability").max(axis=1) >= _VISIBLE]
    table = table.loc[: max(visible.max() + 1, bayes.n_components_ + 2)]
    posterior, places, ax = table["posterior_probability"], table.index.to_numpy(), panel(ax)
    shift, width = (0.18, 0.36) if "bic_probability" in table else (0.0, 0.7)
    entries: Entries = []
    if shift:
        implied = ax.bar(
            places - shift, table["bic_probability"].fillna(0), width, color=PALE, edgecolor=GREY, lw=0.6
        )
        entries.append(("implied by BIC", implied[0]))
    bars = ax.bar(places + shift, posterior, width, color=ACCENT)
    entries.append(("posterior" if shift else "clusters", bars[0]))
    errors = 2 * table["mc_error"].fillna(0)
    entries += _error_bars(ax, places + shift, posterior, table["mc_error"])
    if not shift:
        dots = ax.plot(
            table["components_probability"], "o", color=INK, markerfacecolor="white", clip_on=False
        )
        entries.append(("components, with empty ones", dots[0]))
    tallest = max(table.filter(like="probability").max().max(), (posterior + errors).max())
    # Dividers tie each pair of bars to its count, even where one of them has no height.
    if shift:
        ax.vlines(places[1:] - 0.5, 0, tallest, color=PALE, alpha=0.6, linewidth=0.5, zorder=0)
    # The legend goes above the bars, since any of them may be tall. A fit's keys are too long to stand abreast.
    n_columns, top = (2, 1.22 * tallest) if shift else (1, 1.32 * tallest)
    ax.set(ylim=(0, top), xlim=(places[0] - 0.6, places[-1] + 0.6))
    ax.set_yticks([tick for tick in ax.get_yticks() if tick <= min(1.001, top)])
    whole_ticks(ax.xaxis)
    title = (
        f"Posterior: {count_of(posterior.idxmax(), 'cluster')}, with probability {stated(posterior.max())}"
    )
    settled = not hasattr(bayes, "diagnostics_") or bayes.diagnostics_.can_quote("n_components")
    label(ax, "number of Gaussians", "probability", title if settled else "The chains have not settled")
    add_legend(ax, entries, loc="upper center", ncols=n_columns, columnspacing=1.2, borderaxespad=0)
    return ax


def _error_bars(ax: Axes, places: np.ndarray, probabilities: pd.Series, mc_errors: pd.Series) -> Entries:
    errors = 2 * mc_errors.fillna(0)
    if not (rough := errors >= _VISIBLE).any():
        return []
    ends = (probabilities - errors).clip(lower=0)[rough], (probabilities + errors).clip(upper=1)[rough]
    ax.vlines(places[rough], *ends, color="#BB5566", linewidth=1.6)
    return [("± 2 Monte Carlo errors", key(color="#BB5566", marker="|", markersize=9, mew=1.6, ls=""))]


def _count_table(fit: Any) -> pd.DataFrame:
    columns = {
        "posterior_probability": fit.n_clusters_posterior_,
        "components_probability": fit.n_components_posterior_,
        "mc_error": fit.n_clusters_table_["mc_error"] if hasattr(fit, "n_clusters_table_") else 0.0,
    }
    return pd.DataFrame(columns).sort_index()


def bic_and_posterior(result: Compared, *, ax: Targets = None) -> np.ndarray:
    """`bic` beside `counts`, on two axes."""
    if not isinstance(result, Compared):
        raise TypeError(f"This plot needs what bm.compare returns, not {type(result).__name__}.")
    axes = panels(ax, 2, 2, (5.6, 4.2))
    bic(result, ax=axes[0])
    counts(result, ax=axes[1])
    return axes
