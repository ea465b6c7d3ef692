"""Priors on a mixture's weights, means and covariances, and on its number of components."""

from bayesmix.priors.base import Prior
from bayesmix.priors.conjugate import ConjugatePrior
from bayesmix.priors.counts import count_log_prior
from bayesmix.priors.hierarchical import HierarchicalPrior, is_given, resolve_prior
from bayesmix.priors.independent import IndependentPrior
from bayesmix.priors.parameters import PriorParameters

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
