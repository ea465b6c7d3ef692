"""Where a classifier draws its lines, and whether its probabilities can be believed."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from scipy import stats

from bayesmix.core.arguments import fraction, whole_number
from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.summary import count_of
from bayesmix.data.labels import UNLABELLED, encode_labels, known_labels
from bayesmix.data.schema import Rows
from bayesmix.estimators.base import NOISE, Columns, MixtureBase
from bayesmix.estimators.classifier.base import DiscriminantBase
from bayesmix.estimators.classifier.scores import Scores
from bayesmix.plot import canvas, marks
from bayesmix.plot.canvas import GREY, INK, Entries, Target, key, label, panel
from bayesmix.plot.view import View, fit_of, own_rows, schema_of, view_of
from bayesmix.spec.classes import class_codes, cost_matrix

_SURE = 0.9


def decision_regions(
    fit: Any, X: Any = None, y: Any = None, columns: Columns = None, *, ax: Target = None
) -> Axes:
    """The class or cluster that is predicted at each point, paler where it is under 90% sure.

    With one column it draws each one's probability. Columns that are not shown are integrated out, so these are
    the decisions for a row that has only the columns shown. A discriminant's `cost` moves the lines.

    Parameters
    ----------
    fit : a MixtureDiscriminant, a mixture or a Comparison
    X, y : optional
        Rows to draw and, for a discriminant, their true classes. By default the training rows.
    """
    model = fit_of(fit, MixtureBase, "a MixtureDiscriminant, a mixture or a Comparison")
    view = view_of(fit, X, needs_rows=False)
    if y is not None:
        if X is None or not isinstance(model, DiscriminantBase):
            raise ValueError("y gives the true classes of the rows of X, for a MixtureDiscriminant.")
        view = replace(view, looks=_codes(model, X, y)[view.shown])
    elif X is None and isinstance(model, DiscriminantBase):
        view = replace(view, looks=view.drawn.known)
    unlabelled = {NOISE: "no label"} if (view.looks == UNLABELLED).any() else {}
    positions = view.positions(columns, 2)
    ax, names = panel(ax), [*(view.columns[at] for at in positions), "probability"]
    entries = _curves(ax, view, positions[0]) if len(positions) == 1 else _regions(ax, view, positions)
    view.frame(ax, positions)
    hidden = len(view.columns) - len(positions)
    notes = [f"{count_of(hidden, 'other column')} integrated out" * (hidden > 0), view.caption(positions)]
    label(ax, names[0], names[1], "\n".join(filter(None, notes)))
    canvas.add_legend(ax, canvas.cluster_keys(unlabelled | view.names) + entries, outside=True)
    return ax


def _codes(fit: DiscriminantBase, X: Any, y: Any) -> Ints:
    """The position of each row's label among the fit's classes."""
    n_rows = len(schema_of(fit).read(X, type(fit).__name__).values)
    return class_codes(known_labels(X, y, fit.unlabelled, "y"), n_rows, fit.classes_.tolist())


def _probabilities(view: View, positions: list[int], points: Floats) -> tuple[Floats, list[int]]:
    """For rows that have only these columns, and the look of each class."""
    rows = np.full((len(points), len(view.columns)), np.nan)
    rows[:, positions] = points
    probabilities = view.fit.predict_proba(view.schema.as_input(Rows(rows)))
    return probabilities, [at if at in view.names else NOISE for at in range(probabilities.shape[1])]


def _curves(ax: Axes, view: View, position: int) -> Entries:
    grid = view.units(view.grid(position, marks.CURVE_POINTS), position)
    probabilities, looks = _probabilities(view, [position], grid[:, None])
    for look, curve in zip(looks, probabilities.T, strict=True):
        peak = int(np.median(np.flatnonzero(curve >= 0.99 * curve.max())))
        ax.plot(grid, curve, markevery=[peak], markersize=4, **canvas.style_of(look))
    marks.cluster_rug(ax, view, position)
    ax.set_ylim(-0.06, 1.03)
    decisions = _risks(view.fit, probabilities).argmin(axis=1)
    changes = np.flatnonzero(np.diff(decisions))
    for at in changes:
        ax.axvline((grid[at] + grid[at + 1]) / 2, color=INK, linewidth=0.8)
    return [("boundary", key(color=INK, linewidth=0.8))] if len(changes) else []


def _risks(fit: Any, probabilities: Floats) -> Floats:
    """The log expected regret of each decision. Unlike a probability it does not level off, so it contours well."""
    cost = (
        cost_matrix(fit.cost, fit.classes_.tolist())
        if isinstance(fit, DiscriminantBase)
        else 1 - np.eye(probabilities.shape[1])
    )
    return np.log((probabilities @ (cost - cost.min(axis=1, keepdims=True))).clip(1e-300))


def _regions(ax: Axes, view: View, pair: list[int]) -> Entries:
    x, y = np.meshgrid(*(view.units(view.grid(at, 3 * marks.SURFACE_POINTS // 2), at) for at in pair))
    probabilities, looks = _probabilities(view, pair, np.column_stack([x.ravel(), y.ravel()]))
    risks = _risks(view.fit, probabilities)
    for at, look in enumerate(looks):
        lead = (np.delete(risks, at, axis=1).min(axis=1, initial=1e3) - risks[:, at]).reshape(x.shape)
        rest = np.delete(probabilities, at, axis=1).sum(axis=1)
        odds = np.log(probabilities[:, at].clip(1e-300) * (1 - _SURE) / _SURE) - np.log(rest.clip(1e-300))
        for surface in (lead, np.minimum(lead, odds.reshape(x.shape))):
            ax.contourf(x, y, surface, [0, 1e4], colors=canvas.cluster_color(look), alpha=0.11)
        if lead.min() < 0 < lead.max():
            ax.contour(x, y, lead, [0], colors=INK, linewidths=0.7)
    entries: Entries = [("boundary", key(color=INK, linewidth=0.7))]
    entries += [(f"under {_SURE:.0%} sure", Patch(color=GREY, alpha=0.11, linewidth=0))]
    entries += [("surer", Patch(color=GREY, alpha=0.3, linewidth=0))]
    entries += marks.points(ax, view, pair)
    return entries


def calibration(
    fit: Any, X: Any = None, y: Any = None, *, bins: int = 5, prob: float = 0.9, ax: Target = None
) -> Axes:
    """For each class, how often rows are in it against the probability that they were given.

    Parameters
    ----------
    fit : MixtureDiscriminant, or the Scores of a cross-validation
    X, y : held-out rows and their classes
        Without them it uses the training rows, which flatter. Scores need only `y`.
    bins : int
        Of equal width in probability.
    prob : float
        The mass of the Jeffreys interval round each share.
    """
    bins, prob = whole_number(bins, "bins"), fraction(prob, "prob")
    table, codes, weights, kind = _held_out(fit, y) if isinstance(fit, Scores) else _predicted(fit, X, y)
    ax = panel(ax)
    (ideal,) = ax.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=0.9)
    # Of two classes, one's curve is the other's turned round.
    looks = [1] if table.shape[1] == 2 else list(range(table.shape[1]))
    for look in looks:
        stated, hits, sizes = _binned(table.iloc[:, look].to_numpy(), codes == look, weights, bins)
        low, high = stats.beta.interval(prob, hits + 0.5, sizes - hits + 0.5)
        color = canvas.cluster_color(look)
        ax.vlines(stated, np.where(hits > 0, low, 0), np.where(hits < sizes, high, 1), color=color, alpha=0.5)
        areas = 12 + 110 * np.sqrt(sizes / sizes.sum())
        ax.scatter(stated, hits / sizes, areas, **canvas.style_of(look), linewidths=0, alpha=0.85, zorder=3)
    ax.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    label(
        ax,
        "stated probability",
        "share of rows in the class",
        f"{count_of(len(codes), kind)}; a larger mark holds more",
    )
    entries = canvas.cluster_keys({look: str(table.columns[look]) for look in looks})
    interval = key(color=GREY, marker="|", markersize=10, linestyle="")
    canvas.add_legend(
        ax, [*entries, (f"{100 * prob:g}% interval", interval), ("calibrated", ideal)], outside=True
    )
    return ax


def _binned(stated: Floats, hit: np.ndarray, weights: Floats, bins: int) -> tuple[Floats, Floats, Floats]:
    """The mean stated probability, the hits and the rows of each bin that has any."""
    places = np.minimum(stated * bins, bins - 1).astype(int)
    totals, hits, sizes = (1.0 * np.bincount(places, weights * each) for each in (stated, hit, 1))
    return totals[sizes > 0] / sizes[sizes > 0], hits[sizes > 0], sizes[sizes > 0]


def _predicted(fit: Any, X: Any, y: Any) -> tuple[pd.DataFrame, Ints, Floats, str]:
    fit_of(fit, DiscriminantBase, "a MixtureDiscriminant, or the Scores of a cross-validation")
    if (X is None) != (y is None):
        raise ValueError("Give calibration both X and y, or neither.")
    kept: Any = own_rows(fit)
    codes = kept.known if X is None else _codes(fit, X, y)
    weights = kept.weights if X is None and kept.weights is not None else np.ones(len(codes))
    if not (known := (codes != UNLABELLED) & (weights > 0)).any():
        raise ValueError("y has no labelled row.")
    table = pd.DataFrame(
        fit.predict_proba(schema_of(fit).as_input(kept) if X is None else X), columns=fit.classes_
    )
    return table[known], codes[known], weights[known], "training row" if X is None else "row"


def _held_out(scores: Scores, y: Any) -> tuple[pd.DataFrame, Ints, Floats, str]:
    if y is None:
        raise ValueError("Pass the classes that were scored, as calibration(scores, y=y).")
    table = scores.probabilities
    found, codes = encode_labels(y, len(y), "y")
    codes = pd.Index(table.columns, dtype=object).get_indexer(found.astype(object))[
        codes[codes != UNLABELLED]
    ]
    # A class that could not be held out was not scored.
    sizes = scores.confusion.sum(axis=1).to_numpy()
    codes = codes[(codes == UNLABELLED) | (sizes[codes] > 0)]
    if (codes == UNLABELLED).any() or not np.array_equal(np.bincount(codes, minlength=len(sizes)), sizes):
        raise ValueError("y must be the very classes that these scores were computed from.")
    return table, codes, np.ones(len(codes)), "scored row"
