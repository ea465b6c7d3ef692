"""A Bayesian mixture problem, stated once for whichever engine is to solve it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesmix.core.arguments import is_auto, known_weights
from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.covariance_types import SPHERICAL, CovarianceType, parse_type
from bayesmix.core.scaling import Scaling
from bayesmix.core.summary import count_of
from bayesmix.data.labels import UNLABELLED, encode_labels, in_class_order
from bayesmix.data.sample import Sample
from bayesmix.spec.priors.base import Prior
from bayesmix.spec.priors.counts import count_log_prior
from bayesmix.spec.priors.hierarchical import resolve_prior
from bayesmix.spec.priors.parameters import PriorParameters


@dataclass(frozen=True)
class Problem:
    """Rows, a model and a prior, in the user's units.

    Attributes
    ----------
    X : (n, d)
        NaN is an empty cell.
    prior : PriorParameters
        For the largest K, already reduced to the type's form.
    log_count_prior : (largest K + 1,)
    labels : (n,)
        The component that each row is known to come from, or `UNLABELLED`.
    weights : (K,) or None
        Known mixing weights.
    """

    X: Floats
    kind: CovarianceType
    prior: PriorParameters
    log_count_prior: Floats
    labels: Ints
    weights: Floats | None = None

    @property
    def most_components(self) -> int:
        return len(self.log_count_prior) - 1

    @property
    def fixed(self) -> bool:
        """Whether K is known."""
        return int(np.isfinite(self.log_count_prior).sum()) == 1

    @property
    def kinds(self) -> Ints:
        """A code for each component, equal for those that neither prior, weights nor labels tell apart."""
        components = np.arange(self.most_components)
        labelled = np.where(np.isin(components, self.labels), components, -1)
        weights = np.zeros(len(components)) if self.weights is None else self.weights
        return np.unique(np.column_stack([self.prior.kinds, labelled, weights]), axis=0, return_inverse=True)[
            1
        ].ravel()

    def scaling(self) -> Scaling:
        """Units in which the rows, or with too few of them the prior, are of order one."""
        roots = np.sqrt(np.diagonal(self.prior.finite().scale[0]) / self.prior.finite().dof[0])
        anchors = self.prior.mean[0] + np.outer([-1.0, 1.0], roots)
        rows = self.X if (~np.isnan(self.X)).sum(axis=0).min() >= 2 else np.vstack([self.X, anchors])
        return Scaling.of(rows, common=self.kind.form == SPHERICAL)


def pose(
    sample: Sample,
    n_components: object,
    covariance_type: object,
    prior: object = None,
    *,
    n_components_prior: Any = None,
    labels: Any = None,
    weights: Any = None,
) -> tuple[Problem, Prior, np.ndarray]:
    """Check a user's arguments against the data: (the problem, the completed prior, the labelled classes)."""
    d = sample.training.shape[1]
    kind = parse_type(covariance_type, d, conjugate=True)
    completed = resolve_prior(prior, sample.training)
    if weights is not None:
        weights = known_weights(weights, n_components)
        n_components = len(weights)
    if completed.n_components is not None and is_auto(n_components):
        n_components = completed.n_components
    log_count_prior = count_log_prior(n_components, n_components_prior)
    most = len(log_count_prior) - 1
    classes, codes = _components_of_labels(labels, len(sample.values), completed)
    if len(classes) > most:
        raise ValueError(
            f"labels has {count_of(len(classes), 'class')}, and each needs a component, but n_components "
            f"allows only {most}. Raise it."
        )
    parameters = completed.parameters(most, d).for_type(kind)
    problem = Problem(sample.training, kind, parameters, log_count_prior, codes[sample.fitted], weights)
    if completed.n_components is not None and not problem.fixed:
        raise ValueError(f"The prior differs by component, so n_components must be fixed, at {most}.")
    return problem, completed, classes


def _components_of_labels(labels: Any, n_rows: int, prior: Prior) -> tuple[np.ndarray, Ints]:
    """Classes take components in sorted order, or in the order of a prior that names them."""
    named = getattr(prior, "classes", None)
    classes, codes = np.arange(0), np.full(n_rows, UNLABELLED)
    if labels is not None:
        classes, codes = encode_labels(labels, n_rows)
    return (classes, codes) if named is None else in_class_order(classes, codes, named)
