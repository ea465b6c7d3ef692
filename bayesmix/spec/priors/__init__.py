"""Priors on a mixture's weights, means and covariances, and on its number of components."""

from bayesmix.spec.parameters import PriorParameters
from bayesmix.spec.priors.base import Prior
from bayesmix.spec.priors.conjugate import ConjugatePrior
from bayesmix.spec.priors.hierarchical import HierarchicalPrior, is_given, resolve_prior
from bayesmix.spec.priors.independent import IndependentPrior
from bayesmix.spec.weights import count_log_prior

__all__ = [
    "ConjugatePrior",
    "HierarchicalPrior",
    "IndependentPrior",
    "Prior",
    "PriorParameters",
    "count_log_prior",
    "is_given",
    "resolve_prior",
]
