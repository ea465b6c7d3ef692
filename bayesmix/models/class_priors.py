"""The `prior=` of a discriminant model, as groups of classes that are a priori independent of one another."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesmix.core.arrays import Ints
from bayesmix.data.labelled import Labelled
from bayesmix.spec.class_priors import completed, dealt_to_components, of_each_class, within_moments
from bayesmix.spec.priors import PriorParameters

_BY_COMPONENT = ("mean", "shrinkage", "dof", "scale", "concentration", "mean_covariance")


@dataclass(frozen=True)
class Group:
    """The positions of some components, and their prior."""

    components: Ints
    prior: PriorParameters


def prior_groups(prior: Any, rows: Labelled, sizes: list[int], form: int) -> list[Group]:
    """One group, unless classes have priors of different families or hyperparameters of their own.

    Priors are completed as `MixtureDiscriminant` does. Classes that a mapping leaves out share the default.
    """
    given = dealt_to_components(of_each_class(prior, rows.classes), [[size] for size in sizes])
    moments, class_of = within_moments(rows), np.repeat(np.arange(len(sizes)), sizes)
    priors = [
        completed(each, moments, form, None).parameters(size, rows.X.shape[1])
        for each, size in zip(given, sizes, strict=True)
    ]
    learned = any(each.scale_dof is not None or each.shrinkage_shape is not None for each in priors)
    apart = isinstance(prior, Mapping) and (
        learned or len({each.mean_covariance is None for each in priors}) > 1
    )
    families = np.array(
        [code if apart and each is not None else len(sizes) for code, each in enumerate(given)]
    )
    return [
        Group(np.flatnonzero(members[class_of]), _joined([priors[code] for code in np.flatnonzero(members)]))
        for members in np.unique(families)[:, None] == families
    ]


def _joined(priors: list[PriorParameters]) -> PriorParameters:
    names = [name for name in _BY_COMPONENT if getattr(priors[0], name) is not None]
    fields: dict[str, Any] = {
        name: np.concatenate([getattr(each, name) for each in priors]) for name in names
    }
    return replace(priors[0], **fields)
