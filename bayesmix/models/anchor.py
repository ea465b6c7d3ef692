"""A rough fit, for a model's sampler to start from and to measure its coordinates against."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special
from scipy.cluster import hierarchy

from bayesmix.core.arrays import Bools, Floats, Ints, evenly_spaced, outer
from bayesmix.core.covariance_types import FULL
from bayesmix.core.mixture import Mixtures
from bayesmix.core.scaling import Scaling
from bayesmix.spec.parameters import PriorParameters, reduce_to_form

_STEPS = 30
# The cost, in nats a row, of matching a group to a component that its labels rule out.
_FORBIDDEN = 1e6
_HYPERPARAMETER_STEPS = 5
_MOST_LINKED_ROWS = 2000


@dataclass(frozen=True)
class Components:
    """A prior, with the form of the covariances and the owner of each component's covariance."""

    prior: PriorParameters
    form: int
    owners: Ints

    @property
    def distinct(self) -> Ints:
        """One component for each covariance."""
        return np.unique(self.owners, return_index=True)[1]


@dataclass(frozen=True)
class Anchor:
    """Central values of the parameters, and how many rows' worth of evidence stands behind each."""

    counts: Floats
    means: Floats
    mean_rows: Floats
    covariances: Floats
    covariance_dof: Floats
    scale: Floats
    shrinkage: Floats


def ward_partition(X: Floats, n_groups: int) -> Floats:
    """Memberships (n, n_groups) by Ward's method on the standardised rows, or on a spread of them if many."""
    memberships, rows = np.zeros((len(X), n_groups)), evenly_spaced(len(X), _MOST_LINKED_ROWS)
    if len(X) <= n_groups:
        return np.eye(len(X), n_groups)
    tree = hierarchy.ward(Scaling.of(X).apply(X[rows]))
    memberships[rows, hierarchy.fcluster(tree, n_groups, "maxclust") - 1] = 1.0
    return memberships


def conditional_anchor(
    X: Floats, memberships: Floats, parts: Components, last: Anchor | None = None
) -> Anchor:
    """The centre of the posterior given memberships (n, K), and the `last` anchor's hyperparameters."""
    prior, finite = parts.prior, parts.prior.finite()
    scale, shrinkage = (finite.scale, finite.shrinkage) if last is None else (last.scale, last.shrinkage)
    if prior.mean_covariance is not None:
        spread = np.trace(np.linalg.solve(prior.mean_covariance, scale), axis1=1, axis2=2)
        shrinkage = spread / prior.dof / X.shape[1]
    counts = memberships.sum(axis=0)
    mean_rows = counts + shrinkage
    means = prior.mean + (memberships.T @ X - counts[:, None] * prior.mean) / mean_rows[:, None]
    means[prior.pinned_means] = prior.mean[prior.pinned_means]
    scatters = np.array(
        [(X - mean).T * share @ (X - mean) for mean, share in zip(means, memberships.T, strict=True)]
    )
    if prior.mean_covariance is None:
        scatters += shrinkage[:, None, None] * outer(means - prior.mean)
    together = parts.owners[:, None] == parts.owners
    dof = finite.dof + together @ counts
    pooled = reduce_to_form(np.tensordot(together, scatters, 1), parts.form)
    covariances = (scale + pooled) / dof[:, None, None]
    return _with_hyperparameters(Anchor(counts, means, mean_rows, covariances, dof, scale, shrinkage), parts)


def _with_hyperparameters(anchor: Anchor, parts: Components) -> Anchor:
    """Set an unknown scale and shrinkage to their means given the anchor's components."""
    prior, precisions = parts.prior, np.linalg.inv(anchor.covariances)
    if prior.scale_dof is not None:
        rate = prior.scale_dof * np.linalg.inv(prior.scale[0]) + precisions[parts.distinct].sum(axis=0)
        scale = scale_dof(parts) * np.linalg.inv(rate)
        anchor = replace(anchor, scale=np.broadcast_to((scale + scale.T) / 2, prior.scale.shape))
    if prior.shrinkage_shape is not None:
        offsets = anchor.means - prior.mean
        rate = prior.shrinkage_shape / prior.shrinkage + (outer(offsets) * precisions).sum() / 2
        anchor = replace(anchor, shrinkage=(prior.shrinkage_shape + offsets.size / 2) / rate)
    return anchor


def scale_dof(parts: Components) -> float:
    """The degrees of freedom of an unknown scale, given the covariances."""
    prior = parts.prior
    lost = 0 if parts.form == FULL else prior.mean.shape[1] - 1
    return float((prior.scale_dof or 0) + (prior.dof[parts.distinct] - lost).sum())


def _log_joint(X: Floats, weights: Floats, means: Floats, covariances: Floats) -> Floats:
    return Mixtures(weights[None] / weights.sum(), means[None], covariances[None]).log_joint(X)


def matched(X: Floats, groups: Floats, parts: Components, allowed: Bools, weights: Floats | None) -> Floats:
    """Memberships in `groups`, reordered to suit the labels, the known weights and a prior that differs by component."""
    labelled = allowed & (allowed.sum(axis=1, keepdims=True) == 1)
    known = conditional_anchor(X, labelled.astype(float), parts)
    predictive = known.covariances * (1 + 1 / known.mean_rows)[:, None, None]
    shares = parts.prior.concentration if weights is None else weights
    fit = groups.T @ (_log_joint(X, shares, known.means, predictive) - _FORBIDDEN * ~allowed)
    group, component = optimize.linear_sum_assignment(fit, maximize=True)
    return np.where(labelled.any(axis=1, keepdims=True), labelled, groups[:, group[np.argsort(component)]])


def refined_anchor(
    X: Floats, memberships: Floats, parts: Components, allowed: Bools, weights: Floats | None = None
) -> Anchor:
    """Alternate between the anchor and the memberships, as EM does, within each row's `allowed` components."""
    anchor = None
    for _ in range(_HYPERPARAMETER_STEPS):
        anchor = conditional_anchor(X, memberships, parts, anchor)
    for _ in range(_STEPS):
        anchor = conditional_anchor(X, memberships, parts, anchor)
        shares = anchor.counts + parts.prior.concentration if weights is None else weights
        log_joint = _log_joint(X, shares, anchor.means, anchor.covariances)
        memberships = special.softmax(np.where(allowed, log_joint, -np.inf), axis=1)
    return conditional_anchor(X, memberships, parts, anchor)
