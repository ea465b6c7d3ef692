"""A rough fit, for a model's sampler to start from and to measure its coordinates against.

EM shares the rows among the components, and the fit is the conjugate posterior given those shares. Components with
equal `owners` have one covariance.
"""

from dataclasses import replace

import numpy as np
from scipy import optimize, special

from bayesmix.core.arrays import Floats, Ints, outer
from bayesmix.core.cells import with_categories
from bayesmix.core.covariance_types import CovarianceType
from bayesmix.core.mixture import Mixtures
from bayesmix.em.cases import Cases
from bayesmix.em.fitting import fit_cases
from bayesmix.em.maximisation import Objective
from bayesmix.em.search import Options
from bayesmix.spec.gaussian import SufficientStats, covariance_at_mean_precision, update, wishart_dof
from bayesmix.spec.parameters import PriorParameters

# A start need only lie within the posterior, so EM is not run to convergence.
_ROUGH = Options(1e-4, 30, thorough=False)
# An unknown scale starts at the whole table's, and takes a few updates to reach the clusters'.
_HYPERPARAMETER_STEPS = 5


def _as_conjugate(prior: PriorParameters) -> PriorParameters:
    """Finite, and in place of an independent prior the conjugate one that is about as wide."""
    finite = prior.finite()
    if prior.mean_covariance is None:
        return finite
    spread = np.trace(np.linalg.solve(prior.mean_covariance, finite.scale), axis1=1, axis2=2)
    return replace(finite, shrinkage=spread / finite.dof / prior.mean.shape[1], mean_covariance=None)


def _log_joint(cases: Cases, mixture: Mixtures) -> Floats:
    log_joint = mixture.log_joint(with_categories(cases.X, cases.categories))
    return log_joint if cases.allowed is None else np.where(cases.allowed, log_joint, -np.inf)


def shared_by_em(
    cases: Cases, prior: PriorParameters, covariance_type: CovarianceType, weights: Floats | None = None
) -> tuple[Floats, Floats]:
    """The rows with their empty cells filled, and their memberships (n, K).

    The clusters of any start are first matched to the prior, the labels and the known `weights`.
    """
    conjugate, count = _as_conjugate(prior), len(prior.dof)
    shares = prior.concentration / prior.concentration.sum() if weights is None else weights
    spreads = covariance_at_mean_precision(conjugate, covariance_type.form)
    spreads = spreads * (1 + 1 / conjugate.shrinkage)[:, None, None]
    mixture = Mixtures(shares[None], prior.mean[None], spreads[None])
    if cases.start is not None:
        scores = cases.start.T @ _log_joint(cases, mixture).clip(-1 / np.finfo(np.float32).eps)
        cases = cases._replace(
            start=cases.start[:, optimize.linear_sum_assignment(scores.T, maximize=True)[1]]
        )
    # The mode under an unknown scale is nearer to the maximum likelihood than to that under the scale's prior mean.
    priors = [None] * (prior.scale_dof is not None and not prior.differs_by_component)
    priors += [replace(conjugate, concentration=prior.concentration + 1)]  # type: ignore[list-item]
    is_open = len(cases.X) > count > 1 and (cases.allowed is None or cases.allowed.sum(axis=1).max() > 1)
    for each in priors if is_open else ():
        objective = Objective(each, weights, masked=cases.allowed is not None)
        if found := fit_cases(cases, {count: objective}, [covariance_type], _ROUGH).estimates:
            mixture = found[count, covariance_type.code].mixtures
            break
    return mixture.impute(cases.X)[0], special.softmax(_log_joint(cases, mixture), axis=1)


def scale_dof(prior: PriorParameters, form: int, owners: Ints) -> float:
    """The degrees of freedom of an unknown scale, given the covariances."""
    dof = wishart_dof(prior.dof[np.unique(owners, return_index=True)[1]], form, prior.mean.shape[1])
    return float((prior.scale_dof or 0) + dof.sum())


def given_components(
    prior: PriorParameters, fit: PriorParameters, form: int, owners: Ints
) -> PriorParameters:
    """The prior, with an unknown scale and shrinkage at their means given the fit's components."""
    found, precisions = _as_conjugate(prior), np.linalg.inv(covariance_at_mean_precision(fit, form))
    if prior.scale_dof is not None:
        distinct = precisions[np.unique(owners, return_index=True)[1]]
        rate = prior.scale_dof * np.linalg.inv(prior.scale[0]) + distinct.sum(axis=0)
        scale = scale_dof(prior, form, owners) * np.linalg.inv(rate)
        found = replace(found, scale=np.broadcast_to((scale + scale.T) / 2, prior.scale.shape))
    if prior.shrinkage_shape is not None:
        offsets = fit.mean - prior.mean
        rate = prior.shrinkage_shape / prior.shrinkage + (outer(offsets) * precisions).sum() / 2
        found = replace(found, shrinkage=(prior.shrinkage_shape + offsets.size / 2) / rate)
    return found


def posterior_given(
    X: Floats, memberships: Floats, prior: PriorParameters, covariance_type: CovarianceType, owners: Ints
) -> PriorParameters:
    """The conjugate posterior given complete rows and their memberships, with pinned means exactly in place."""
    stats, given = SufficientStats.weighted(X, memberships), _as_conjugate(prior)
    for _ in range(_HYPERPARAMETER_STEPS):
        fit = update(given, covariance_type, stats, owners)
        given = given_components(prior, fit, covariance_type.form, owners)
    return replace(fit, mean=np.where(prior.pinned_means[:, None], prior.mean, fit.mean))
