"""The covariance structures that a posterior averages over: how simple the covariances are, and how alike."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from bayesmix.core.arguments import is_auto
from bayesmix.core.covariance_types import ALL_TYPES, FULL, CovarianceType, parse_types
from bayesmix.spec.gaussian import wishart_dof
from bayesmix.spec.priors import HierarchicalPrior, Prior

# The spherical types are left out, since their answer would depend on the columns' units.
DEFAULT_TYPES = ("VVV", "EEE", "VVI", "EEI")
# With covariances tied more tightly than by a `HierarchicalPrior` alone, the means can spread further for the same
# prior predictive width, and each further cluster costs more. Chosen on the study: see docs/priors.md.
_LOOSEST = 8.0
_SHRINKAGE: dict[str, Any] = {"shrinkage_shape": 2.0, "shrinkage_rate": 40.0}


class Structure(NamedTuple):
    """A covariance type, the prior that goes with it, and its own prior probability."""

    covariance_type: CovarianceType
    prior: Any
    probability: float


def types_of(structures: Sequence[Structure]) -> list[str]:
    """Their types' codes, without repeats and from the simplest."""
    types = {each.covariance_type for each in structures}
    return [each.code for each in sorted(types, key=lambda each: ALL_TYPES.index(each.letters))]


def dof_ladder(n_features: int, loosest: float = 2.0) -> list[float]:
    """Values of `dof` that tie varying covariances loosely, and tightly, to the scale that they share."""
    return [n_features + loosest, 3.0 * n_features + 15]


def default_structures(prior: HierarchicalPrior) -> tuple[Structure, ...]:
    """For a fit with no type or prior given. Types are equally likely, and a typical cluster as wide under each."""
    d, structures = prior.n_features, []
    types = parse_types(DEFAULT_TYPES, d)
    for each in types:
        ladder = dof_ladder(d, _LOOSEST)[: 2 if each.code in ("V", "VVV") else 1]
        for dof in ladder:
            scale_mean = prior.scale_mean * wishart_dof(dof, each.form, d) / prior.dof
            own = replace(prior, dof=dof, scale_mean=scale_mean, **_SHRINKAGE)
            structures.append(Structure(each, own, 1 / len(types) / len(ladder)))
    return tuple(structures)


def listed_structures(covariance_type: Any, prior: Prior) -> tuple[Structure, ...]:
    """The user's types, equally likely and under one prior. "auto" is those that the prior suits."""
    types = parse_types(covariance_type, prior.n_features, conjugate=True)
    if is_auto(covariance_type):
        types = [each for each in types if _suits(prior, each)]
    # Chains start under the first. From the most flexible they can reach the others.
    types.sort(key=lambda each: (each.form != FULL, each.shared))
    return tuple(Structure(each, prior, 1 / len(types)) for each in types)


def _suits(prior: Prior, covariance_type: CovarianceType) -> bool:
    try:
        prior.parameters(prior.n_components or 1, prior.n_features).for_type(covariance_type)
    except ValueError:
        return False
    return True
