"""The `prior=` of a discriminant model, as groups of classes that are a priori independent of one another."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.summary import listing
from bayesmix.priors import PriorParameters, resolve_prior

_BY_COMPONENT = ("mean", "shrinkage", "dof", "scale", "concentration", "mean_covariance")


@dataclass(frozen=True)
class Group:
    """The positions of some components, and their prior."""

    components: Ints
    prior: PriorParameters


def check_keys(mapping: Mapping[Any, Any], classes: list[Any], name: str) -> None:
    for key in mapping:
        if key not in classes:
            raise ValueError(f"{name} has an entry for {key!r}, but the classes are {listing(classes)}.")


def prior_groups(prior: Any, classes: list[Any], class_of: Ints, X: Floats) -> list[Group]:
    """One group, unless classes have priors of different families or hyperparameters of their own.

    Classes that a mapping leaves out share the default prior. `class_of` is the class of each component.
    """
    if not isinstance(prior, Mapping):
        return [_group(prior, classes, np.arange(len(class_of)), class_of, X)]
    check_keys(prior, classes, "prior")
    own = np.array([label in prior for label in classes])
    groups = [
        _group(prior[classes[code]], [classes[code]], np.flatnonzero(class_of == code), class_of, X)
        for code in np.flatnonzero(own)
    ]
    if not own.all():
        return [*groups, _group(None, classes, np.flatnonzero(~own[class_of]), class_of, X)]
    priors = [group.prior for group in groups]
    learned = any(each.scale_dof is not None or each.shrinkage_shape is not None for each in priors)
    if learned or len({each.mean_covariance is None for each in priors}) > 1:
        return groups
    return [Group(np.arange(len(class_of)), _joined(priors))]


def _group(prior: Any, classes: list[Any], components: Ints, class_of: Ints, X: Floats) -> Group:
    """A prior that differs by component describes either all the group's components, or each class's."""
    completed, d = resolve_prior(prior, X), X.shape[1]
    named = getattr(completed, "classes", None)
    if named is not None and len(classes) > 1:
        if sorted(named) != classes:
            raise ValueError(
                f"The prior's classes are {listing(named)}, but those of y are {listing(classes)}."
            )
        order = np.array([named.index(label) for label in classes])[class_of]
        return Group(components, _joined([completed.parameters(len(named), d)], order))
    if completed.n_components == len(components):
        return Group(components, completed.parameters(len(components), d))
    sizes = np.unique(class_of[components], return_counts=True)[1]
    return Group(components, _joined([completed.parameters(int(size), d) for size in sizes]))


def _joined(priors: list[PriorParameters], order: Ints | slice = slice(None)) -> PriorParameters:
    names = [name for name in _BY_COMPONENT if getattr(priors[0], name) is not None]
    fields: dict[str, Any] = {
        name: np.concatenate([getattr(each, name) for each in priors])[order] for name in names
    }
    return replace(priors[0], **fields)
