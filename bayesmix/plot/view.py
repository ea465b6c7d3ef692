"""Any fit with its rows, in the one form that the plots draw from."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from sklearn.utils.validation import check_is_fitted

from bayesmix.cluster.base import Clusterer, clusterer_schema
from bayesmix.core.arrays import Floats, Ints, diagonal
from bayesmix.core.categories import Categories
from bayesmix.core.cells import Cells, Observed, values_of, with_categories
from bayesmix.core.mixture import Mixtures
from bayesmix.core.summary import count_of, listing
from bayesmix.data.categorical import decode, encode
from bayesmix.data.rows import gross_outliers
from bayesmix.data.schema import Schema
from bayesmix.estimators.base import NOISE, Columns, MixtureBase, result_of
from bayesmix.estimators.classifier.base import DiscriminantBase
from bayesmix.posterior.groups.result import Groups, clusters_of, densities

MOST_POINTS = 3000  # more would only hide one another
_OUTLINE_DRAWS = 20  # enough to smooth the seams between clusters


@dataclass(frozen=True)
class View:
    """A cluster's "look" is the number that gives it its colour and marker.

    Attributes
    ----------
    values : (n, d)
        Every row but the gross outliers, which would squeeze the rest into a corner.
    shown : (m,)
        The positions in the input of those that are drawn one by one.
    rows, looks, uncertainty : (m, d), (m,) and (m,)
    names : what the legend calls each look
    weights, means, covariances, owners : each component's parameters, and its look
    note : which rows are not drawn
    densities : for groups, each one's part of the density. The components are then the groups' moments.
    categories : the drawn rows' cells in any categorical columns
    """

    fit: Any
    columns: list[str]
    values: Floats
    shown: Ints
    rows: Floats
    looks: Ints
    uncertainty: Floats
    names: dict[int, str]
    weights: Floats
    means: Floats
    covariances: Floats
    owners: Ints
    note: str
    densities: tuple[Mixtures, ...] = ()
    categories: Categories | None = None

    @property
    def gaussian(self) -> bool:
        """Whether the components are a model's, and not just the moments of a partition."""
        return not isinstance(self.fit, Clusterer)

    def positions(self, columns: Columns, most: int, *, limit: bool = True) -> list[int]:
        """Of the columns asked for, or of the `most` that best tell the clusters apart."""
        if columns is None:
            return telling_columns(self, most)
        found = positions_of(self.columns, columns)
        if limit and len(found) > most:
            raise ValueError(
                f"This plot shows at most {count_of(most, 'column')}, and columns has {len(found)}."
            )
        return found

    def limits(self, position: int, reach: float = 2.4) -> tuple[float, float]:
        """A range that holds the rows, and `reach` standard deviations of each component that is not tiny."""
        sizeable = self.weights >= min(0.02, float(self.weights.max()))
        centres, spreads = (
            self.means[sizeable, position],
            np.sqrt(self.covariances[sizeable, position, position]),
        )
        ends = np.concatenate(
            [self.values[:, position], centres - reach * spreads, centres + reach * spreads]
        )
        low, high = np.nanmin(ends), np.nanmax(ends)
        margin = 0.04 * (high - low) or 0.5
        return float(low - margin), float(high + margin)

    def grid(self, position: int, size: int, reach: float = 2.4) -> Floats:
        """Points across `limits`, with more wherever a component would fall between them."""
        low, high = self.limits(position, reach)
        centres, spreads = self.means[:, position], np.sqrt(self.covariances[:, position, position])
        narrow = np.argsort(spreads)[: min(6, (spreads < 2 * (high - low) / size).sum())]
        extra = centres[narrow, None] + spreads[narrow, None] * np.linspace(-4, 4, size // 5 | 1)
        return np.unique(np.append(np.linspace(low, high, size), extra.clip(low, high)))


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


def telling_columns(view: View, most: int) -> list[int]:
    """Add, one at a time, the column that most lowers the Bhattacharyya bound on confusing two clusters."""
    d = len(view.columns)
    first, second = np.nonzero(view.owners[:, None] < view.owners)
    if d <= most or not len(first):
        return list(range(min(d, most)))
    units = np.sqrt(diagonal(view.covariances).mean(axis=0))

    def overlap(chosen: list[int]) -> float:
        means = view.means[:, chosen] / units[chosen]
        covariances = view.covariances[:, chosen][:, :, chosen] / np.outer(units[chosen], units[chosen])
        gaps, pooled = means[first] - means[second], (covariances[first] + covariances[second]) / 2
        sizes = np.linalg.slogdet(covariances)[1]
        distances = (gaps * np.linalg.solve(pooled, gaps[..., None])[..., 0]).sum(axis=1) / 8
        distances += (np.linalg.slogdet(pooled)[1] - (sizes[first] + sizes[second]) / 2) / 2
        return float(np.logaddexp.reduce(np.log(view.weights[first] * view.weights[second]) / 2 - distances))

    chosen: list[int] = []
    for _ in range(most):
        chosen.append(min((at for at in range(d) if at not in chosen), key=lambda at: overlap([*chosen, at])))
    return sorted(chosen)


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
        return source.bayes.groups() if of_posterior else source.groups  # type: ignore[attr-defined]
    if isinstance(source, Groups):
        return source
    if not isinstance(source, MixtureBase) or not hasattr(source, "groups"):
        raise TypeError(
            f"This plot needs Groups, or a mixture or Comparison that has them, not {type(source).__name__}."
        )
    return source.groups()


def group_names(groups: Groups) -> dict[int, str]:
    classes = dict(enumerate(map(str, clusters_of(groups).classes)))
    names = {at: classes.get(at, f"group {at}") for at in range(groups.n_groups)}
    return names | ({NOISE: "in no group"} if len(groups.strays) else {})


def schema_of(fit: Any) -> Schema:
    if isinstance(fit, Groups):
        return clusters_of(fit).schema
    return clusterer_schema(fit) if isinstance(fit, Clusterer) else result_of(fit).schema


def as_input(fit: Any, rows: Observed) -> pd.DataFrame:
    """Rows in the used columns, as a table like the one that was fitted."""
    schema = schema_of(fit)
    table = pd.DataFrame(values_of(rows), columns=list(schema.columns))
    if isinstance(rows, Cells) and rows.categories is not None:
        table = table.join(decode(rows.categories, schema.levels))
    return table.reindex(columns=list(schema.input_columns))


def view_of(
    source: Any,
    X: Any = None,
    *,
    method: str = "bayes",
    needs_rows: bool = True,
    most: int = MOST_POINTS,
    numeric: bool = True,
) -> View:
    """A plot that is `numeric` has nothing to draw of latent classes."""
    grouped, needs = isinstance(source, Groups), "a fitted mixture, clusterer or Comparison"
    fit = source if grouped else fit_of(source, MixtureBase | Clusterer, needs, method)
    if numeric and not schema_of(fit).columns:
        raise ValueError(
            "This plot needs a numeric column, and the fit has only categorical ones. Use plot.profiles."
        )
    rows = _rows(source, fit, X, needs_rows)
    values, categories = values_of(rows), rows.categories if isinstance(rows, Cells) else None
    near = np.delete(np.arange(len(values)), gross_outliers(values) if len(values) > 2 else [])
    shown = near if len(near) <= most else np.sort(np.random.default_rng(0).choice(near, most, replace=False))
    notes = [f"a random {most:,} of {len(values):,} rows"] if 0 < len(shown) < len(near) else []
    notes += (
        [f"{count_of(len(values) - len(near), 'far outlier')} not drawn"] if len(near) < len(values) else []
    )
    looks, uncertainty = _assignments(fit, rows, shown, own_rows=X is None)
    weights, means, covariances, owners = _components(fit, values)
    view = View(
        fit=fit,
        columns=list(schema_of(fit).columns),
        values=values[near],
        shown=shown,
        rows=values[shown],
        looks=looks,
        uncertainty=uncertainty,
        names=group_names(fit) if grouped else cluster_names(fit),
        weights=weights,
        means=means,
        covariances=covariances,
        owners=owners,
        note="; ".join(notes).capitalize(),
        densities=densities(fit, _OUTLINE_DRAWS) if grouped else (),
        categories=None if categories is None else categories[shown],
    )
    return _in_bayes_colours(view, source) if isinstance(source, Compared) and method == "bic" else view


def _rows(source: Any, fit: Any, X: Any, needed: bool) -> Observed:
    schema, name = schema_of(fit), type(fit).__name__
    if X is not None:
        table = schema.read(X, name)
        return with_categories(table.values, encode(table.categorical, schema.levels))
    rows = _kept_rows(source.bayes if isinstance(source, Compared) else fit)
    if rows is None and (needed or isinstance(fit, Clusterer)):
        raise ValueError(f"This {name} keeps no rows. Pass the rows to draw as X.")
    return np.empty((0, len(schema.columns))) if rows is None else rows


def _kept_rows(fit: Any) -> Observed | None:
    if isinstance(fit, Groups):
        return clusters_of(fit).rows
    kept = None if isinstance(fit, Clusterer) else getattr(result_of(fit), "kept", None)
    return None if kept is None else with_categories(kept.values, kept.categories)


def _assignments(fit: Any, values: Observed, shown: Ints, *, own_rows: bool) -> tuple[Ints, Floats]:
    certain = np.zeros(len(shown))
    if not len(shown):
        return shown, certain
    if isinstance(fit, Clusterer):
        if len(values) != len(fit.labels_):
            raise ValueError(
                f"X has {len(values):,} rows. Pass the {len(fit.labels_):,} that were clustered."
            )
        return fit.labels_[shown], certain
    if isinstance(fit, Groups):
        if own_rows:
            return fit.labels[shown], fit.uncertainty[shown]
        table = as_input(fit, values[shown])
        return fit.predict(table), 1 - fit.predict_proba(table).max(axis=1)
    if own_rows and len(getattr(fit, "uncertainty_", ())) == len(values):
        return fit.labels_[shown], fit.uncertainty_[shown]
    probabilities = fit.predict_proba(as_input(fit, values[shown]))
    best = probabilities.argmax(axis=1)
    if not isinstance(fit, DiscriminantBase):
        return np.where(best == fit.n_components_, NOISE, best), 1 - probabilities.max(axis=1)
    labels = pd.Index(fit.classes_).get_indexer(fit.labels_[shown]) if own_rows else best
    return labels, 1 - probabilities[np.arange(len(shown)), labels]


def _components(fit: Any, values: Floats) -> tuple[Floats, Floats, Floats, Ints]:
    if isinstance(fit, Groups):
        return fit.weights, fit.means, fit.covariances, np.arange(fit.n_groups)
    if isinstance(fit, Clusterer):
        members = pd.DataFrame(values).groupby(fit.labels_)
        largest = np.sort(members.size().nlargest(30).index.to_numpy())
        # The floor gives a cluster of one row, or a constant column, some width.
        variances = members.var(ddof=0).to_numpy() + 1e-4 * np.where(
            np.ptp(values, axis=0), values.var(axis=0), 1
        )
        weights, means = members.size().to_numpy() / len(values), members.mean().to_numpy()
        return (
            weights[largest],
            means[largest],
            variances[largest, :, None] * np.eye(values.shape[1]),
            largest,
        )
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
