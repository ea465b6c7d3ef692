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
from bayesmix.plot import canvas
from bayesmix.plot.canvas import ACCENT, INK, PALE, Entries, Target, Targets, key, label, panel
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
    entries = _bars(ax, table["probability"], table["mc_error"], "group", found.converged)
    canvas.add_legend(ax, entries[1:])
    return ax


def _bars(
    ax: Axes, posterior: pd.Series, mc_errors: pd.Series, noun: str, settled: bool, shift: float = 0
) -> Entries:
    """The posterior of a count. Bars that `shift` to the right make room for others."""
    places, errors = posterior.index.to_numpy() + shift, 2 * mc_errors.fillna(0)
    entries: Entries = [("posterior", ax.bar(places, posterior, 0.72 - 2 * shift, color=ACCENT)[0])]
    if (rough := errors >= _VISIBLE).any():
        ends = (posterior - errors).clip(lower=0)[rough], (posterior + errors).clip(upper=1)[rough]
        entries.append(("± 2 Monte Carlo errors", ax.vlines(places[rough], *ends, color=_TYPE_COLORS[1])))
    title = f"{count_of(posterior.idxmax(), noun)}, with posterior probability {stated(posterior.max())}"
    label(ax, f"number of {noun}s", "probability", title if settled else "The chains have not settled")
    canvas.whole_ticks(ax.xaxis)
    ax.set_ylim(0, 1.02)
    return entries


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
    canvas.whole_ticks(ax.xaxis)
    count, code = table[peaks.index[0]].idxmax(), peaks.index[0]
    best = f"Best {name}: {peaks.iloc[0]:,.1f}, for {code} with {count_of(count, 'component')}"
    label(ax, "number of components", f"{name} less the best (higher is better)", best.replace("-", "−"))
    canvas.add_legend(ax, entries, outside=True)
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
    ax.yaxis.set_major_formatter(canvas.plain_number)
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
    ax, shift = panel(ax), 0.18 * ("bic_probability" in table)
    entries: Entries = []
    if shift:
        implied = ax.bar(table.index - shift, table["bic_probability"].fillna(0), 2 * shift, color=PALE)
        entries.append(("implied by BIC", implied[0]))
    else:
        dots = ax.plot(table["components_probability"], "o", color=INK, mfc="white", clip_on=False)
        entries.append(("components, with empty ones", dots[0]))
    settled = not hasattr(bayes, "diagnostics_") or bayes.diagnostics_.can_quote("n_components")
    bars = _bars(ax, table["posterior_probability"], table["mc_error"], "cluster", settled, shift)
    canvas.add_legend(ax, bars + entries)
    return ax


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
    axes = canvas.panels(ax, 2, 2)
    bic(result, ax=axes[0])
    counts(result, ax=axes[1])
    return axes
