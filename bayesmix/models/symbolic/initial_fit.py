"""A rough fit, for a model's sampler to start from and to measure its coordinates against."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import optimize, special
from scipy.cluster import hierarchy

from bayesmix.core.arrays import Bools, Floats, Ints, evenly_spaced, outer
from bayesmix.core.categories import Categories
from bayesmix.core.covariance_types import CovarianceType
from bayesmix.core.mixture import Mixtures
from bayesmix.core.scaling import Scaling
from bayesmix.spec.categorical import posterior_mean
from bayesmix.spec.gaussian import SufficientStats, covariance_at_mean_precision, update, wishart_dof
from bayesmix.spec.parameters import PriorParameters

# A start need only lie within the posterior, so EM is not run to convergence.
_STEPS = 30
# These come first, so that a scale from the whole table cannot blur the starting partition.
_HYPERPARAMETER_STEPS = 5
# The cost, in nats a row, of matching a cluster to a component that its labels rule out.
_FORBIDDEN = 1e6
# Ward's method takes time and memory in the square of the rows.
_MOST_LINKED_ROWS = 2000


@dataclass(frozen=True)
class Components:
    """Components that learn their hyperparameters together. Those with equal `owners` share a covariance."""

    prior: PriorParameters
    covariance_type: CovarianceType
    owners: Ints

    @classmethod
    def of(cls, prior: PriorParameters, covariance_type: CovarianceType) -> Self:
        """Those of one mixture."""
        return cls(prior, covariance_type, np.arange(len(prior.dof)) * (not covariance_type.shared))

    @property
    def form(self) -> int:
        return self.covariance_type.form

    @property
    def distinct(self) -> Ints:
        """One component for each covariance."""
        return np.unique(self.owners, return_index=True)[1]

    @property
    def scale_dof(self) -> float:
        """The degrees of freedom of an unknown scale, given the covariances."""
        dof = wishart_dof(self.prior.dof[self.distinct], self.form, self.prior.mean.shape[1])
        return float((self.prior.scale_dof or 0) + dof.sum())


@dataclass(frozen=True)
class InitialFit:
    """Central values of the parameters, and how many rows' worth of evidence stands behind each."""

    counts: Floats
    means: Floats
    mean_rows: Floats
    covariances: Floats
    covariance_dof: Floats
    scale: Floats
    shrinkage: Floats
    category_counts: Floats | None = None


def ward_partition(X: Floats, n_clusters: int, categories: Categories | None = None) -> Floats:
    """Memberships (n, n_clusters) by Ward's method on the standardised rows, or on a spread of them if many."""
    memberships, rows = np.zeros((len(X), n_clusters)), evenly_spaced(len(X), _MOST_LINKED_ROWS)
    if len(X) <= n_clusters:
        return np.eye(len(X), n_clusters)
    points = np.nan_to_num(Scaling.of(X).apply(X[rows])) if X.shape[1] else X[rows]
    tree = hierarchy.ward(points if categories is None else np.hstack([points, categories[rows].as_points()]))
    memberships[rows, hierarchy.fcluster(tree, n_clusters, "maxclust") - 1] = 1.0
    return memberships


def _filled(X: Floats, prior: PriorParameters, fit: InitialFit | None) -> Floats:
    """With each empty cell at its expected value under the fit, or before there is one at its column's mean."""
    empty = np.isnan(X)
    if not empty.any():
        return X
    if fit is None:
        return np.where(empty, np.nanmean(np.vstack([X, prior.mean[0]]), axis=0), X)
    shares = fit.counts + prior.concentration
    return Mixtures(shares[None] / shares.sum(), fit.means[None], fit.covariances[None]).impute(X)[0]


def _fit_given(
    X: Floats, memberships: Floats, parts: Components, last: InitialFit | None = None
) -> InitialFit:
    """The centre of the posterior given memberships (n, K), and the `last` fit's hyperparameters."""
    prior, finite = parts.prior, parts.prior.finite()
    scale, shrinkage = (finite.scale, finite.shrinkage) if last is None else (last.scale, last.shrinkage)
    if prior.mean_covariance is not None:
        # The conjugate prior that is about as wide.
        spread = np.trace(np.linalg.solve(prior.mean_covariance, scale), axis1=1, axis2=2)
        shrinkage = spread / prior.dof / X.shape[1]
    stats = SufficientStats.weighted(_filled(X, prior, last), memberships)
    after = update(
        replace(finite, scale=scale, shrinkage=shrinkage), parts.covariance_type, stats, parts.owners
    )
    means = np.where(prior.pinned_means[:, None], prior.mean, after.mean)
    covariances = covariance_at_mean_precision(after, parts.form)
    dof = finite.dof + (parts.owners[:, None] == parts.owners) @ stats.counts
    fit = InitialFit(stats.counts, means, after.shrinkage, covariances, dof, scale, shrinkage)
    return _with_hyperparameters(fit, parts)


def _with_hyperparameters(fit: InitialFit, parts: Components) -> InitialFit:
    """Set an unknown scale and shrinkage to their means given the fit's components."""
    prior, precisions = parts.prior, np.linalg.inv(fit.covariances)
    if prior.scale_dof is not None:
        rate = prior.scale_dof * np.linalg.inv(prior.scale[0]) + precisions[parts.distinct].sum(axis=0)
        scale = parts.scale_dof * np.linalg.inv(rate)
        fit = replace(fit, scale=np.broadcast_to((scale + scale.T) / 2, prior.scale.shape))
    if prior.shrinkage_shape is not None:
        offsets = fit.means - prior.mean
        rate = prior.shrinkage_shape / prior.shrinkage + (outer(offsets) * precisions).sum() / 2
        fit = replace(fit, shrinkage=(prior.shrinkage_shape + offsets.size / 2) / rate)
    return fit


def _log_joint(X: Floats, weights: Floats, means: Floats, covariances: Floats) -> Floats:
    return Mixtures(weights[None] / weights.sum(), means[None], covariances[None]).log_joint(X)


def _matched(
    X: Floats, clusters: Floats, parts: Components, allowed: Bools, weights: Floats | None
) -> Floats:
    """Memberships in `clusters`, reordered to suit the labels, the known weights and a prior that differs by component."""
    labelled = allowed & (allowed.sum(axis=1, keepdims=True) == 1)
    known = _fit_given(X, labelled.astype(float), parts)
    predictive = known.covariances * (1 + 1 / known.mean_rows)[:, None, None]
    shares = parts.prior.concentration if weights is None else weights
    scores = clusters.T @ (_log_joint(X, shares, known.means, predictive) - _FORBIDDEN * ~allowed)
    cluster, component = optimize.linear_sum_assignment(scores, maximize=True)
    return np.where(
        labelled.any(axis=1, keepdims=True), labelled, clusters[:, cluster[np.argsort(component)]]
    )


def fit_from_clusters(
    X: Floats,
    clusters: Floats,
    parts: Components,
    allowed: Bools,
    weights: Floats | None = None,
    categories: Categories | None = None,
) -> InitialFit:
    """`refined_fit`, from memberships in clusters that may come in any order."""
    return refined_fit(X, _matched(X, clusters, parts, allowed, weights), parts, allowed, weights, categories)


def refined_fit(
    X: Floats,
    memberships: Floats,
    parts: Components,
    allowed: Bools,
    weights: Floats | None = None,
    categories: Categories | None = None,
) -> InitialFit:
    """Alternate between the fit and the memberships, as EM does, within each row's `allowed` components."""
    fit = None
    for _ in range(_HYPERPARAMETER_STEPS):
        fit = _fit_given(X, memberships, parts, fit)
    for _ in range(_STEPS):
        fit = _fit_given(X, memberships, parts, fit)
        shares = fit.counts + parts.prior.concentration if weights is None else weights
        log_joint = _log_joint(X, shares, fit.means, fit.covariances)
        if categories is not None:
            probabilities = posterior_mean(categories.counts(memberships.T), categories.places)
            log_joint += categories.log_likelihoods(probabilities).T
        memberships = special.softmax(np.where(allowed, log_joint, -np.inf), axis=1)
    counts = None if categories is None else categories.counts(memberships.T)
    return replace(_fit_given(X, memberships, parts, fit), category_counts=counts)
