"""Any fit with its rows, in the one form that the plots draw from.

This is the only file of the plots that applies the column map. A `View` has the table's own columns, after any logs:
there components are Gaussian and axes are even. `units` takes a coordinate back to the table's units, to be drawn.
"""

from collections.abc import Sized
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.optimize import linear_sum_assignment
from sklearn.utils.validation import check_is_fitted

from bayesmix.cluster.base import Clusterer, clusterer_schema
from bayesmix.core.arrays import Bools, Floats, Ints, diagonal
from bayesmix.core.mixture import Mixtures
from bayesmix.core.summary import count_of, listing
from bayesmix.data.rows import beyond, find_fences
from bayesmix.data.schema import Rows, Schema
from bayesmix.estimators.base import NOISE, Columns, MixtureBase, result_of
from bayesmix.estimators.classifier.base import DiscriminantBase
from bayesmix.plot.canvas import log_scale
from bayesmix.posterior.groups.result import Groups, clusters_of, densities, is_bayesian, mean_moments

MOST_POINTS = 3000  # more would only hide one another
_OUTLINE_DRAWS = 20  # enough to smooth the seams between clusters
FEW_LEVELS = 20  # rows on a grid of so few values would be drawn on top of one another
_REACH = 3.0  # standard deviations of a component that a grid covers


@dataclass(frozen=True)
class View:
    """A cluster's "look" is the number that gives it its colour and marker.

    Attributes
    ----------
    rows : every row but the gross outliers, which would squeeze the rest into a corner
    drawn, shown : those that are drawn one by one, and their positions in the input
    looks, uncertainty : of the drawn rows
    names : what the legend calls each look
    weights, means, covariances, owners : each component's parameters after any logs, and its look
    note : which rows are not drawn
    densities : for groups, each one's part of the density, in the model's columns
        The components are then the groups' moments.
    """

    fit: Any
    schema: Schema
    rows: Rows
    drawn: Rows
    shown: Ints
    looks: Ints
    uncertainty: Floats
    names: dict[int, str]
    weights: Floats
    means: Floats
    covariances: Floats
    owners: Ints
    note: str
    densities: tuple[Mixtures, ...] = ()

    @property
    def columns(self) -> list[str]:
        return list(self.schema.columns)

    @property
    def gaussian(self) -> bool:
        """Whether the components are a model's, and not just the moments of a partition."""
        return not isinstance(self.fit, Clusterer)

    @cached_property
    def logged(self) -> Bools:
        return self.schema.column_map.logged(len(self.columns))

    @cached_property
    def values(self) -> Floats:
        """Of `rows`, after any logs."""
        return self.schema.column_map.logs(self.rows.values)

    def logs(self, values: Floats, positions: list[int]) -> Floats:
        """Values of some columns (..., c) as coordinates."""
        return self.schema.column_map.of_columns(positions).logs(values)

    def units(self, coordinates: Any, position: int) -> Floats:
        """Coordinates in one column, in the table's units."""
        column = np.asarray(coordinates, dtype=float)[..., None]
        return self.schema.column_map.of_columns([position]).without_logs(column)[..., 0]

    def marginal(self, mixtures: Mixtures, positions: list[int]) -> Mixtures:
        """Mixtures of the model's columns, as mixtures of some of the view's."""
        return self.schema.column_map.marginal(mixtures, positions)

    def slopes(self, position: int) -> tuple[float, Floats]:
        """The intercept and the slopes (r,) that give a column's mean from the means of the model's columns."""
        r = len(self.schema.modelled)
        basis = Mixtures(np.ones((1, r + 1)), np.eye(r + 1, r)[None], np.zeros((1, 1, r, r)))
        ends = self.marginal(basis, [position]).means[0, :, 0]
        return ends[-1], ends[:-1] - ends[-1]

    def density(self, coordinates: Floats, positions: list[int], prob: float) -> pd.DataFrame:
        """The fit's `density`, but of the logs of any logged columns, so that area on the page is probability."""
        points = self.schema.column_map.of_columns(positions).without_logs(coordinates)
        jacobian = np.exp(coordinates @ self.logged[positions])
        return self.fit.density(points, positions, prob=prob).mul(jacobian, axis=0)

    def levels(self, position: int) -> Floats | None:
        """A column's values after any logs, if it has only a few and each is common."""
        found = np.unique(self.values[:, position])
        found = found[~np.isnan(found)]
        return found if 1 < len(found) <= min(FEW_LEVELS, len(self.values) / 5) else None

    def spots(self, position: int) -> Floats:
        """Where each drawn row goes, in the table's units. A column with `levels` is jittered."""
        column = self.logs(self.drawn.values[:, [position]], [position])[:, 0]
        if (levels := self.levels(position)) is not None:
            gaps = np.pad(np.diff(levels), 1, "edge")
            room = np.interp(column, levels, np.minimum(gaps[1:], gaps[:-1]))
            column = column + room * np.random.default_rng(position).uniform(-0.3, 0.3, len(column))
        return self.units(column, position)

    def positions(self, columns: Columns, most: int, *, limit: bool = True) -> list[int]:
        """Of the columns asked for, or of the `most` that best tell the clusters apart."""
        if columns is None:
            return self._telling_columns(most)
        found = positions_of(self.columns, columns)
        if limit and len(found) > most:
            raise ValueError(f"This plot shows at most {count_of(most, 'column')}, not {len(found)}.")
        return found

    def _telling_columns(self, most: int) -> list[int]:
        """Add, one at a time, the column that most lowers the Bhattacharyya bound on confusing two clusters.

        The distance is a sum over columns, each given those before it, so one Cholesky step scores every candidate.
        """
        (count, d), (first, second) = self.means.shape, np.nonzero(self.owners[:, None] < self.owners)
        if d <= most or not len(first):
            return list(range(min(d, most)))
        # Each component's covariance, and then each pair's average.
        own = np.eye(count)
        blend = np.vstack([own, (own[first] + own[second]) / 2])
        variances, gaps = blend @ diagonal(self.covariances), self.means[first] - self.means[second]
        floor, log_bound = 1e-12 * variances, np.log(self.weights[first] * self.weights[second])[:, None] / 2
        chosen: list[int] = []
        factors: list[Floats] = []
        for _ in range(most):
            logs = np.log(variances)
            ratios = logs[count:] - (logs[first] + logs[second]) / 2
            log_bounds = log_bound - gaps**2 / variances[count:] / 8 - ratios / 2
            totals = np.logaddexp.reduce(log_bounds)
            totals[chosen] = np.inf
            chosen.append(best := int(totals.argmin()))
            spread, log_bound = np.sqrt(variances[:, [best]]), log_bounds[:, [best]]
            links = blend @ self.covariances[:, best] - sum(each * each[:, [best]] for each in factors)
            factors.append(links / spread)
            gaps = gaps - factors[-1][count:] * gaps[:, [best]] / spread[count:]
            variances = np.maximum(variances - factors[-1] ** 2, floor)
        return sorted(chosen)

    def _extent(self, position: int) -> tuple[float, float]:
        """The range of the rows, and of each component that is not tiny."""
        sizeable = self.weights >= min(0.02, float(self.weights.max()))
        centres = self.means[sizeable, position]
        reach = _REACH * np.sqrt(self.covariances[sizeable, position, position])
        ends = np.concatenate([self.values[:, position], centres - reach, centres + reach])
        return np.nanmin(ends), np.nanmax(ends)

    def limits(self, position: int) -> tuple[float, float]:
        """The ends of an axis. Components reach past any floor or ceiling, so many rows alone set them."""
        (low, high), column = self._extent(position), self.values[:, position]
        if len(np.unique(column)) > FEW_LEVELS or self.levels(position) is not None:
            low, high = float(np.nanmin(column)), float(np.nanmax(column))
        levels = self.levels(position)
        margin = max(0.08 * (high - low), 0 if levels is None else np.diff(levels).min() / 2)
        return float(low - margin), float(high + margin)

    def grid(self, position: int, size: int) -> Floats:
        """Coordinates across the axis and the components, with more wherever one would fall between them."""
        ends = [*self._extent(position), *self.limits(position)]
        low, high = min(ends), max(ends)
        centres, spreads = self.means[:, position], np.sqrt(self.covariances[:, position, position])
        narrow = np.argsort(spreads)[: min(6, (spreads < 2 * (high - low) / size).sum())]
        extra = centres[narrow, None] + spreads[narrow, None] * np.linspace(-4, 4, size // 5 | 1)
        return np.unique(np.append(np.linspace(low, high, size), extra.clip(low, high)))

    def zero(self, position: int) -> float:
        """Where a logged column's zeros are drawn, or 0 if it has none."""
        floor = self.schema.column_map.log_floors.get(position, 0)
        return floor if (self.rows.values[:, position] <= 0).any() else 0

    def frame(self, ax: Axes, positions: list[int]) -> None:
        """Set the scale and the limits of the x axis, and with two columns of the y axis."""
        for name, axis, at in zip("xy", (ax.xaxis, ax.yaxis), positions, strict=False):
            low, high = self.units(self.limits(at), at)
            if self.logged[at]:
                log_scale(axis, low, high, self.zero(at))
            else:
                ax.set(**{f"{name}lim": (low, high)})
            if (levels := self.levels(at)) is not None and len(levels) <= FEW_LEVELS / 2:
                axis.set_ticks(self.units(levels, at))

    def axis_names(self, positions: list[int]) -> tuple[str, str]:
        """For the x and y axes of a picture of one or two columns."""
        height = "density of the log" if self.logged[positions[0]] else "density"
        return self.columns[positions[0]], self.columns[positions[1]] if positions[1:] else height

    def caption(self, positions: list[int]) -> str:
        """What a reader of a scatter plot of these columns could not guess."""
        jittered = len(positions) > 1 and any(self.levels(at) is not None for at in positions)
        return "; ".join(filter(None, [self.note, "ties are jittered" * jittered])).capitalize()

    def in_model_columns(self) -> Floats:
        """The drawn rows of groups, with each empty cell at its expected value. A row with no cell stays empty."""
        points = clusters_of(self.fit).estimate.impute(self.schema.column_map.points(self.drawn.values))[0]
        return np.where(np.isnan(self.drawn.values).all(axis=1, keepdims=True), np.nan, points)

    def in_columns(self, tables: Floats, positions: list[int]) -> Floats:
        """Tables (S, n, r) that a fit simulated for ArviZ, in some of the view's columns."""
        if self.schema.column_map.projection is None:
            return tables[..., positions]
        rng, kept = np.random.default_rng(0), result_of(self.fit).kept
        like = kept.take(kept.fitted)
        parts = np.array_split(tables, 1 + len(tables) * like.values.size // 2**21)
        whole = (self.schema.recorded(part, rng, like) for part in parts if len(part))
        return self.logs(np.vstack([each[..., positions] for each in whole]), positions)


def need_numeric(columns: Sized) -> None:
    if not len(columns):
        raise ValueError("This plot needs a numeric column, and the fit has none. Use plot.profiles.")


def positions_of(names: list[str], columns: Any) -> list[int]:
    asked = [columns] if np.isscalar(columns) else list(columns)
    lookup: dict[Any, int] = {key: at for at, name in enumerate(names) for key in (name, at)}
    for column in asked:
        if column not in lookup:
            raise ValueError(f"The fit has no column {column!r}. It used {listing(names, 30)}.")
    found = [lookup[column] for column in asked]
    if not found or len(set(found)) < len(found):
        raise ValueError(f"columns={columns!r} must name at least one column, and none twice.")
    return found


@runtime_checkable
class Compared(Protocol):
    """What the plots read of a `Comparison`, which lies in a higher layer since its report draws them."""

    @property
    def em(self) -> Any: ...

    @property
    def bayes(self) -> Any: ...

    @property
    def table(self) -> pd.DataFrame: ...


def fit_of(source: Any, expected: Any, needs: str, method: str = "bayes") -> Any:
    """The fitted estimator that `source` is or holds, which must be of the `expected` class."""
    if method not in ("bayes", "bic"):
        raise ValueError(f"method={method!r} must be 'bayes' or 'bic'.")
    fit = (source.bayes if method == "bayes" else source.em) if isinstance(source, Compared) else source
    if not isinstance(fit, expected):
        raise TypeError(f"This plot needs {needs}, not {type(source).__name__}.")
    check_is_fitted(fit)
    return fit


def cluster_names(fit: Any) -> dict[int, str]:
    names = dict(enumerate(map(str, getattr(fit, "classes_", ()))))
    if isinstance(fit, DiscriminantBase):
        return names
    count = fit.n_clusters_ if isinstance(fit, Clusterer) else fit.n_components_
    names = {at: names.get(at, f"cluster {at}") for at in range(count)}
    return names | ({NOISE: "noise"} if getattr(fit, "noise_weight_", 0) else {})


def groups_of(source: Any, *, of_posterior: bool = False) -> Groups:
    """The groups that `source` is or has. A comparison has those that it advises, and those of its posterior."""
    if isinstance(source, Compared):
        advised = source.groups  # type: ignore[attr-defined]
        return source.bayes.groups() if of_posterior and not is_bayesian(advised) else advised
    if isinstance(source, Groups):
        return source
    if not isinstance(source, MixtureBase) or not hasattr(source, "groups"):
        raise TypeError(f"This plot needs Groups, or a fit that has them, not {type(source).__name__}.")
    return source.groups()


def group_names(groups: Groups) -> dict[int, str]:
    classes = dict(enumerate(map(str, clusters_of(groups).classes)))
    names = {at: classes.get(at, f"group {at}") for at in range(groups.n_groups)}
    return names | ({NOISE: "in no group"} if len(groups.strays) else {})


def schema_of(fit: Any) -> Schema:
    if isinstance(fit, Groups):
        return clusters_of(fit).schema
    return clusterer_schema(fit) if isinstance(fit, Clusterer) else result_of(fit).schema


def view_of(
    source: Any,
    X: Any = None,
    *,
    method: str = "bayes",
    needs_rows: bool = True,
    most: int = MOST_POINTS,
    numeric: bool = True,
) -> View:
    """A plot that is `numeric` has nothing to draw of latent classes. It draws at `most` so many rows one by one."""
    grouped, needs = isinstance(source, Groups), "a fitted mixture, clusterer or Comparison"
    fit = source if grouped else fit_of(source, MixtureBase | Clusterer, needs, method)
    schema = schema_of(fit)
    if numeric:
        need_numeric(schema.columns)
    rows, own = _rows(source.bayes if isinstance(source, Compared) else fit, X, needs_rows)
    logs = schema.column_map.logs(rows.values)
    far = np.flatnonzero(beyond(logs, find_fences(logs)))
    counted = np.arange(len(rows.values)) if rows.weights is None else np.flatnonzero(rows.weights)
    near = np.setdiff1d(counted, far)
    shown = near if len(near) <= most else np.sort(np.random.default_rng(0).choice(near, most, replace=False))
    notes = [f"a random {most:,} of {len(rows.values):,} rows"] * (0 < len(shown) < len(near))
    notes += [f"{count_of(len(far), 'far outlier')} not drawn"] * (len(far) > 0)
    looks, uncertainty = _assignments(fit, rows, shown, own=own)
    names, parts = (group_names(fit), densities(fit, _OUTLINE_DRAWS)) if grouped else (cluster_names(fit), ())
    of_rows = rows.take(near), rows.take(shown), shown, looks, uncertainty
    view = View(fit, schema, *of_rows, names, *_components(fit, rows.values), "; ".join(notes), parts)
    return _in_bayes_colours(view, source) if isinstance(source, Compared) and method == "bic" else view


def own_rows(fit: Any) -> Rows | None:
    """The rows that a fit keeps, each once. They have `weights` if some count more than others."""
    record: Any = clusters_of(fit) if isinstance(fit, Groups) else result_of(fit)
    if (kept := record.kept) is None:
        return None
    # A row that the fit set aside had no say in it, but is still a row of the table.
    aside = kept.empty | np.isin(np.arange(len(kept.values)), record.outliers)
    counts = np.where(aside & (kept.counts == 0), 1.0, kept.counts)
    return replace(kept, weights=None if (counts == 1).all() else counts)


def _rows(fit: Any, X: Any, needed: bool) -> tuple[Rows, bool]:
    """With whether they are the fit's own, which have its weights and labels."""
    schema, name = schema_of(fit), type(fit).__name__
    kept = None if isinstance(fit, Clusterer) else own_rows(fit)
    if kept and (X is None or np.array_equal(schema.rows(X, notes=[]).records, kept.records, equal_nan=True)):
        return kept, True
    if X is not None:
        return schema.rows(X, None, name), False
    if needed or isinstance(fit, Clusterer):
        raise ValueError(f"This {name} keeps no rows. Pass the rows to draw as X.")
    return Rows(np.empty((0, len(schema.columns)))), False


def _assignments(fit: Any, rows: Rows, shown: Ints, *, own: bool) -> tuple[Ints, Floats]:
    certain, n_rows = np.zeros(len(shown)), len(rows.values)
    if not len(shown):
        return shown, certain
    if isinstance(fit, Clusterer):
        if n_rows != len(fit.labels_):
            raise ValueError(f"X has {n_rows:,} rows. Pass the {len(fit.labels_):,} that were clustered.")
        return fit.labels_[shown], certain
    if own and isinstance(fit, Groups):
        return fit.labels[shown], fit.uncertainty[shown]
    if own and len(getattr(fit, "uncertainty_", ())) == n_rows:
        return fit.labels_[shown], fit.uncertainty_[shown]
    table = schema_of(fit).as_input(rows.take(shown))
    probabilities = fit.predict_proba(table)
    if not isinstance(fit, DiscriminantBase):
        return fit.predict(table), 1 - probabilities.max(axis=1)
    labels = pd.Index(fit.classes_).get_indexer(fit.labels_[shown]) if own else probabilities.argmax(axis=1)
    return labels, 1 - probabilities[np.arange(len(shown)), labels]


def _components(fit: Any, values: Floats) -> tuple[Floats, Floats, Floats, Ints]:
    if isinstance(fit, Groups):
        schema = schema_of(fit)
        moments = schema.column_map.marginal(mean_moments(fit), range(len(schema.columns)))
        return fit.weights, moments.means[0], moments.scales[0], np.arange(fit.n_groups)
    if isinstance(fit, Clusterer):
        members = pd.DataFrame(values).groupby(fit.labels_)
        sizes = members.size().nlargest(30).sort_index()
        # The floor gives a cluster of one row, or a constant column, some width.
        floor = 1e-4 * np.where(np.ptp(values, axis=0), values.var(axis=0), 1)
        means, variances = (
            each.loc[sizes.index].to_numpy() for each in (members.mean(), members.var(ddof=0))
        )
        covariances = (variances + floor)[:, :, None] * np.eye(len(floor))
        return sizes.to_numpy() / len(values), means, covariances, sizes.index.to_numpy()
    if hasattr(fit, "component_classes_"):
        owners = pd.Index(fit.classes_).get_indexer(fit.component_classes_)
        return fit.weights_ * fit.class_prior_[owners], fit.means_, fit.covariances_, owners
    return fit.weights_, fit.means_, fit.covariances_, np.arange(fit.n_components_)


def _in_bayes_colours(view: View, result: Compared) -> View:
    """Each of BIC's clusters takes the look of the posterior's cluster that it overlaps, or else a spare one."""
    count = result.em.n_components_
    shared = np.zeros((count, max(count, result.bayes.n_components_)))
    np.add.at(shared, (result.em.labels_, result.bayes.labels_), 1)
    looks = linear_sum_assignment(shared, maximize=True)[1]
    names = {int(look): f"BIC cluster {at}" for at, look in enumerate(looks)}
    return replace(view, looks=looks[view.looks], owners=looks, names=names)


def projected(view: View, directions: Floats, names: list[str], rows: Floats) -> View:
    """A view of groups along `directions` of the model's columns (r, 2), where the drawn rows are at `rows`."""
    moments = mean_moments(view.fit)
    centre = moments.weights[0] @ moments.means[0]

    def turned(each: Mixtures) -> Mixtures:
        return Mixtures(
            each.weights, (each.means - centre) @ directions, directions.T @ each.scales @ directions
        )

    drawn = Rows((rows - centre) @ directions, weights=view.drawn.weights)
    return replace(
        view,
        schema=Schema(tuple(names), tuple(names), True, {}),
        rows=drawn,
        drawn=drawn,
        means=turned(moments).means[0],
        covariances=turned(moments).scales[0],
        densities=tuple(map(turned, view.densities)),
    )
