"""The model against the data, a panel for each column."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from scipy import ndimage, stats

from bayesmix.core import arviz_compat
from bayesmix.core.arrays import Floats, evenly_spaced
from bayesmix.core.exceptions import ConvergenceWarning, warn
from bayesmix.core.runtime import Seed, generator
from bayesmix.core.summary import count_of
from bayesmix.estimators.base import result_of
from bayesmix.estimators.bayesian import BayesianMixtureBase
from bayesmix.plot import canvas, marks
from bayesmix.plot.canvas import ACCENT, INK, Entries, Targets, key, label
from bayesmix.plot.view import Compared, View, need_numeric, positions_of, view_of

_MOST_COLUMNS, _TABLES, _CURVES = 24, 200, 12
_BAND: dict[str, Any] = {"color": ACCENT, "alpha": 0.2, "linewidth": 0}
_CURVE: dict[str, Any] = {"color": ACCENT, "alpha": 0.45, "linewidth": 0.6}
_OBSERVED: dict[str, Any] = {"color": INK, "linewidth": 1.8}
# Past this Pareto k, importance sampling cannot leave a row out (Vehtari et al. 2024).
_RELIABLE_SHAPE = 0.7


def predictive_check(
    fit: Any,
    X: Any = None,
    *,
    group: str | None = None,
    columns: Any = None,
    random_state: Seed = 0,
    ax: Targets = None,
) -> np.ndarray:
    """Each column's density against those of tables simulated from the model, all smoothed alike.

    Parameters
    ----------
    fit : a Bayesian mixture, a `Comparison`, or ArviZ data with simulated tables `X`
    X : table, optional
        For a prior predictive check, which needs no fit.
    group : "posterior" or "prior", optional
        By default the posterior, unless there is none or `X` is given.
    columns : names or positions, optional
        By default at most 24. Of a fit they are those that best tell its clusters apart.
    """
    source = fit.bayes if isinstance(fit, Compared) else fit
    estimator, view = isinstance(source, BayesianMixtureBase), _view(source) if X is None else None
    has_posterior = view is not None if estimator else "posterior_predictive" in _groups(source)
    group = (
        ("posterior" if has_posterior else "prior")
        if group is None
        else str(group).removesuffix("_predictive")
    )
    if group not in ("prior", "posterior"):
        raise ValueError(f"group={group!r} must be 'posterior' or 'prior'.")
    if estimator and group == "prior" and view is None:
        source = source.sample_prior_predictive(X, _TABLES, random_state=random_state)
    elif X is not None:
        raise ValueError("X is only for an estimator's prior. Leave it out: the fitted rows are checked.")
    elif estimator:
        n_chains = len(result_of(source).posterior.draws.counts)
        source = source.complete_idata(-(-_TABLES // n_chains), random_state=random_state)
    observed, simulated = _tables(source, "observed_data", f"{group}_predictive")
    names, logged, cells, tables = _columns(view, observed, _by_draw(simulated, _TABLES), columns)
    axes = _panels(ax, len(names))
    for at, each in enumerate(axes):
        present = ~np.isnan(cells[:, at])
        _densities(each, cells[present, at], tables[:, present, at], group, logged[at])
        label(each, names[at], "density of the log" if logged[at] else "density", width=36)
    simulations = [(f"tables from the {group}", key(**_CURVE)), ("90% of them", Patch(**_BAND))]
    _legend(axes, [("observed", key(**_OBSERVED)), *simulations])
    return axes


def loo_pit(fit: Any, *, columns: Any = None, random_state: Seed = 0, ax: Targets = None) -> np.ndarray:
    """Whether each column is calibrated: where each cell falls in its prediction from the other rows.

    Those probabilities are uniform under a good model (Gabry et al. 2019). The line is their distribution function
    less the uniform one, and stays wholly within the band 95% of the time (Säilynoja, Bürkner & Vehtari 2022).
    A line that rises and then falls says that the predictions are too narrow. Ties are broken at random.

    `fit` is a Bayesian mixture, a `Comparison`, or ArviZ data with `log_likelihood` and `posterior_predictive`.
    """
    source, rng = fit.bayes if isinstance(fit, Compared) else fit, generator(random_state)
    view = _view(source)
    if isinstance(source, BayesianMixtureBase):
        source = source.complete_idata(random_state=rng)
    observed, simulated, log_likelihood = _tables(
        source, "observed_data", "posterior_predictive", "log_likelihood"
    )
    simulated, log_likelihood = xr.align(simulated, log_likelihood)
    weights, shapes = arviz_compat.loo_weights(_by_draw(log_likelihood))
    if doubtful := int((shapes > _RELIABLE_SHAPE).sum()):
        warn(
            f"{count_of(doubtful, 'row')} of {len(shapes):,} cannot be left out reliably (Pareto k above "
            f"{_RELIABLE_SHAPE}), and may look better predicted than is so. az.loo(idata, pointwise=True) names them.",
            ConvergenceWarning,
        )
    names, _, cells, drawn = _columns(view, observed, _by_draw(simulated), columns)
    axes = _panels(ax, len(names))
    for each, name, column, tables in zip(axes, names, cells.T, np.moveaxis(drawn, 2, 0), strict=True):
        # A simulated value on a grid may differ from the recorded one in its last digits.
        tied = abs(tables - column) <= 1e-9 * np.nanstd(column)
        probabilities = (weights * np.where(tied, rng.random(len(column)), tables < column)).sum(axis=0)
        _departure_from_uniform(each, probabilities[~np.isnan(column)], rng)
        label(each, f"LOO-PIT of {name}", "ECDF − uniform", width=36)
    _legend(axes, [("observed", key(**_OBSERVED)), ("95% of calibrated lines", Patch(**_BAND))])
    return axes


def _groups(idata: Any) -> dict[str, xr.Dataset]:
    if not arviz_compat.is_inference_data(idata):
        raise TypeError(f"This plot needs a Bayesian mixture or its ArviZ data, not {type(idata).__name__}.")
    return arviz_compat.groups_of(idata)


def _tables(idata: Any, *names: str) -> list[xr.DataArray]:
    """The mixture's variable in each group. Inside a named PyMC model it has a prefix."""
    groups, found = _groups(idata), []
    for name in names:
        variables = [
            each for each in groups.get(name, xr.Dataset()).variables if str(each).split("::")[-1] == "X"
        ]
        if not variables:
            raise ValueError(
                f"The ArviZ data have no X in {name}. Pass the fit or its complete_idata(), or have PyMC add that group."
            )
        table = groups[name][variables[0]].reset_coords(drop=True)
        if "column" in table.dims:
            # A PyMC model's table ends with the codes of its categorical columns.
            n_coded = groups["constant_data"][f"{variables[0]}_sizes"].size
            table = table.isel(column=slice(-n_coded)).rename(column="feature")
        found.append(table)
    return found


def _by_draw(values: xr.DataArray, most: int | None = None) -> Floats:
    """(draws, rows) or (draws, rows, columns)."""
    array = values.transpose("chain", "draw", "row", ...).to_numpy()
    array = array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])
    return array if most is None else array[evenly_spaced(len(array), most)]


def _view(source: Any) -> View | None:
    """ArviZ data have none, and are drawn in the columns that they hold."""
    fitted = isinstance(source, BayesianMixtureBase) and source.__sklearn_is_fitted__()
    return view_of(source, most=0) if fitted else None


def _columns(
    view: View | None, observed: xr.DataArray, tables: Floats, columns: Any
) -> tuple[list[str], list[bool], Floats, Floats]:
    """The names of the columns to draw, which are logged, and their observed and simulated cells after any logs."""
    if view is not None:
        positions, kept = view.positions(columns, _MOST_COLUMNS, limit=False), result_of(view.fit).kept
        cells = view.logs(kept.values[kept.fitted][:, positions], positions)
        names = [view.columns[at] for at in positions]
        return names, view.logged[positions].tolist(), cells, view.in_columns(tables, positions)
    names = [str(name) for name in observed["feature"].values]
    need_numeric(names)
    filled = np.flatnonzero(observed.notnull().any("row")).tolist()
    positions = filled[:_MOST_COLUMNS] if columns is None else positions_of(names, columns)
    cells = observed.transpose("row", "feature").to_numpy()[:, positions]
    return [names[at] for at in positions], [False] * len(positions), cells, tables[..., positions]


def _panels(ax: Targets, count: int) -> np.ndarray:
    return canvas.panels(ax, count, min(count, 4), (3.2, 2.7))


def _legend(axes: np.ndarray, entries: Entries) -> None:
    canvas.add_legend(axes[min(len(axes), 4) - 1], entries, outside=True)


def _densities(ax: Axes, column: Floats, tables: Floats, group: str, logged: bool) -> None:
    tail = 0.03 if group == "prior" else 0.001
    ends = [column.min(), column.max(), *np.quantile(tables, [tail, 1 - tail], method="nearest")]
    span = np.ptp(ends) or 1.0
    # Narrower than for one Gaussian, so that modes show, but no narrower than the step of a rounded column.
    step = np.median(np.diff(np.unique(column))) if np.ptp(column) else 0.0
    width = max(0.6 * column.std() * len(column) ** -0.2, 0.5 * step, span / 150)
    edges = np.linspace(min(ends) - 3 * width, max(ends) + 3 * width, marks.CURVE_POINTS + 1)
    counts = np.array([np.histogram(each, edges)[0] for each in (column, *tables)], dtype=float)
    grid, size = (edges[1:] + edges[:-1]) / 2, edges[1] - edges[0]
    heights = ndimage.gaussian_filter1d(counts, width / size, mode="nearest") / (size * len(column))
    if logged:
        grid, edges = np.exp(grid), np.exp(edges)
        canvas.log_scale(ax.xaxis, edges[0], edges[-1])
    ax.fill_between(grid, *np.quantile(heights[1:], [0.05, 0.95], axis=0), **_BAND)
    ax.plot(grid, heights[1:][evenly_spaced(len(tables), _CURVES)].T, **_CURVE)
    ax.plot(grid, heights[0], **_OBSERVED)
    ax.set(xlim=(edges[0], edges[-1]), ylim=(0, min(1.05 * heights.max(), 1.6 * heights[0].max())), yticks=[])


def _departure_from_uniform(ax: Axes, probabilities: Floats, rng: np.random.Generator) -> None:
    n, grid = len(probabilities), np.linspace(0, 1, 101)
    counts, law = rng.multinomial(n, np.diff(grid), 500).cumsum(axis=1), stats.binom(n, grid[1:])
    # The pointwise level at which 5% of uniform samples leave the band somewhere.
    level = np.quantile(np.minimum(law.cdf(counts), law.sf(counts - 1)).min(axis=1), 0.05)
    ax.fill_between(grid, *(np.append(0, law.ppf(tail)) / n - grid for tail in (level, 1 - level)), **_BAND)
    ax.plot(
        grid, np.searchsorted(np.sort(probabilities.clip(1e-12, 1)), grid, "right") / n - grid, **_OBSERVED
    )
    ax.set_xlim(0, 1)
