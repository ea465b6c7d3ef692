"""Conjugate updating: the posterior once every row's component is known."""

from dataclasses import replace

import numpy as np

from bayesmix.core.arrays import Floats, Ints, outer
from bayesmix.core.covariance_types import SPHERICAL, CovarianceType
from bayesmix.spec.priors.parameters import PriorParameters, reduce_to_form


def given_hyperparameters(prior: PriorParameters, count: int, values: dict[str, Floats]) -> PriorParameters:
    """The first `count` components' prior, with its unknown `scale` and `shrinkage` set to `values`."""
    return PriorParameters(
        prior.mean[:count],
        np.broadcast_to(values.get("shrinkage", prior.shrinkage[:count]), count).copy(),
        prior.dof[:count],
        np.broadcast_to(values.get("scale", prior.scale[:count]), prior.scale[:count].shape).copy(),
        prior.concentration[:count],
    )


def after_partition(prior: PriorParameters, kind: CovarianceType, X: Floats, labels: Ints) -> PriorParameters:
    """A conjugate prior's posterior once each row's component is known."""
    counts = np.bincount(labels, minlength=len(prior.dof))
    centres, scatters = prior.mean.copy(), np.zeros_like(prior.scale)
    for component in np.flatnonzero(counts):
        rows = X[labels == component]
        centres[component] = rows.mean(axis=0)
        scatters[component] = (rows - centres[component]).T @ (rows - centres[component])
    pull, offsets = counts / (counts + prior.shrinkage), centres - prior.mean
    scatters += (counts * (1 - pull))[:, None, None] * outer(offsets)
    # Each row holds d looks at a spherical variance.
    looks = X.shape[1] if kind.form == SPHERICAL else 1
    gained_dof, gained_scale = looks * counts, looks * reduce_to_form(scatters, kind.form)
    if kind.shared:
        gained_dof, gained_scale = gained_dof.sum(), gained_scale.sum(axis=0)
    return replace(
        prior,
        mean=prior.mean + pull[:, None] * offsets,
        shrinkage=prior.shrinkage + counts,
        dof=prior.dof + gained_dof,
        scale=prior.scale + gained_scale * ~prior.pinned_covariances[:, None, None],
        concentration=prior.concentration + counts,
    )
