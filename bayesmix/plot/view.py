"""Any fit with its rows, in the one form that the plots draw from."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from sklearn.utils.validation import check_is_fitted

from bayesmix.cluster.base import Clusterer
from bayesmix.core.arrays import Floats, Ints, diagonal
from bayesmix.core.summary import count_of, listing
from bayesmix.data.rows import gross_outliers
from bayesmix.estimators.base import NOISE, Columns, MixtureBase, TableEstimator
from bayesmix.estimators.discriminant_base import DiscriminantBase
from bayesmix.findings.result import Findings

MOST_POINTS = 3000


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
    """

    fit: Any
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

    @property
    def columns(self) -> list[str]:
        return self.fit.columns_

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
        sizeable = self.weights >= min(0.02, self.weights.max())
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


def fit_of(source: Any, kind: Any, needs: str, method: str = "bayes") -> Any:
    """The fitted estimator that `source` is or holds, which must be of this `kind`."""
    if method not in ("bayes", "bic"):
        raise ValueError(f"method={method!r} must be 'bayes' or 'bic'.")
    fit = (source.bayes if method == "bayes" else source.em) if isinstance(source, Findings) else source
    if not isinstance(fit, kind):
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


def as_input(fit: Any, rows: Floats) -> pd.DataFrame:
    """Rows in the used columns, as a table like the one that was fitted."""
    return pd.DataFrame(rows, columns=fit.columns_).reindex(columns=list(fit._schema.input_columns))


def view_of(
    source: Any, X: Any = None, *, method: str = "bayes", needs_rows: bool = True, most: int = MOST_POINTS
) -> View:
    fit = fit_of(source, TableEstimator | Clusterer, "a fitted mixture, clusterer or Comparison", method)
    values = _rows(source, fit, X, needs_rows)
    near = np.delete(np.arange(len(values)), gross_outliers(values) if len(values) > 2 else [])
    shown = near if len(near) <= most else np.sort(np.random.default_rng(0).choice(near, most, replace=False))
    notes = [f"a random {most:,} of {len(values):,} rows"] if 0 < len(shown) < len(near) else []
    notes += (
        [f"{count_of(len(values) - len(near), 'far outlier')} not drawn"] if len(near) < len(values) else []
    )
    looks, uncertainty = _assignments(fit, values, shown, own_rows=X is None)
    weights, means, covariances, owners = _components(fit, values)
    view = View(
        fit, values[near], shown, values[shown], looks, uncertainty, cluster_names(fit),
        weights, means, covariances, owners, "; ".join(notes).capitalize(),
    )  # fmt: skip
    return _in_bayes_colours(view, source) if isinstance(source, Findings) and method == "bic" else view


def _rows(source: Any, fit: Any, X: Any, needed: bool) -> Floats:
    if X is not None:
        return fit._schema.read(X, type(fit).__name__).values
    keeper = source.bayes if isinstance(source, Findings) else fit
    kept = getattr(keeper, "_kept", None)
    rows = getattr(keeper, "_rows", None) if kept is None else kept.values
    if rows is None and (needed or isinstance(fit, Clusterer)):
        raise ValueError(f"This {type(fit).__name__} keeps no rows. Pass the rows to draw as X.")
    return np.empty((0, len(fit.columns_))) if rows is None else rows


def _assignments(fit: Any, values: Floats, shown: Ints, *, own_rows: bool) -> tuple[Ints, Floats]:
    certain = np.zeros(len(shown))
    if not len(shown):
        return shown, certain
    if isinstance(fit, Clusterer):
        if len(values) != len(fit.labels_):
            raise ValueError(
                f"X has {len(values):,} rows. Pass the {len(fit.labels_):,} that were clustered."
            )
        return fit.labels_[shown], certain
    if own_rows and len(getattr(fit, "uncertainty_", ())) == len(values):
        return fit.labels_[shown], fit.uncertainty_[shown]
    probabilities = fit.predict_proba(as_input(fit, values[shown]))
    best = probabilities.argmax(axis=1)
    if isinstance(fit, MixtureBase):
        return fit._label_of(best), 1 - probabilities.max(axis=1)
    labels = pd.Index(fit.classes_).get_indexer(fit.labels_[shown]) if own_rows else best
    return labels, 1 - probabilities[np.arange(len(shown)), labels]


def _components(fit: Any, values: Floats) -> tuple[Floats, Floats, Floats, Ints]:
    if isinstance(fit, Clusterer):
        groups = pd.DataFrame(values).groupby(fit.labels_)
        largest = np.sort(groups.size().nlargest(30).index.to_numpy())
        # The floor gives a cluster of one row, or a constant column, some width.
        variances = groups.var(ddof=0).to_numpy() + 1e-4 * np.where(
            np.ptp(values, axis=0), values.var(axis=0), 1
        )
        weights, means = groups.size().to_numpy() / len(values), groups.mean().to_numpy()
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


def _in_bayes_colours(view: View, result: Findings) -> View:
    """Each of BIC's groups takes the look of the posterior's cluster that it overlaps, or else a spare one."""
    count = result.em.n_components_
    shared = np.zeros((count, max(count, result.bayes.n_components_)))
    np.add.at(shared, (result.em.labels_, result.bayes.labels_), 1)
    looks = linear_sum_assignment(shared, maximize=True)[1]
    names = {int(look): f"BIC group {at}" for at, look in enumerate(looks)}
    return replace(view, looks=looks[view.looks], owners=looks, names=names)
