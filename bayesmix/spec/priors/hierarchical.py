"""The default prior, which learns how wide the components are and how far apart."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayesmix.core.arrays import Floats, outer
from bayesmix.core.scaling import robust_moments
from bayesmix.data.sample import Sample, prepare
from bayesmix.spec.priors.base import Prior, checked_matrix, checked_mean, checked_numbers, checked_positive

_SHRINKAGE_SHAPE = 3.0


def _shrinkage_rate(n_features: int) -> float:
    """Up to five features, the largest that keeps 95% of prior predictive cells within 10 standard deviations."""
    return 140 / (min(n_features, 5) + 2)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class HierarchicalPrior(Prior):
    """The conjugate prior with its `scale` and `shrinkage` unknown and shared by all components.

    scale ~ Wishart(scale_dof) with mean `scale_mean`, as in Richardson & Green 1997, and
    shrinkage ~ Gamma(shrinkage_shape, rate shrinkage_rate), as in Escobar & West 1995. Whatever is left as None
    is set from the data, so that the prior follows their units. It does not depend on the number of components.

    Parameters
    ----------
    mean : (d,), default the columns' means
    scale_mean : (d, d), default dof·(C + I)/6 on standardised columns with correlations C
        A typical component then has a third of the data's variance.
    scale_dof : float, default d + 2
    dof : float, default d + 2
    shrinkage_shape : float, default 3, or 1 if `shrinkage_rate` is given
    shrinkage_rate : float, default 140 / (d + 2), and at least 20
        The larger it is, the farther apart clusters are expected to lie, and the more a further one costs.
    concentration : float
        Above 1, it makes a component with almost no rows improbable.
    """

    mean: Any = None
    scale_mean: Any = None
    scale_dof: Any = None
    dof: Any = None
    shrinkage_shape: Any = None
    shrinkage_rate: Any = None
    concentration: Any = 4.0

    def __post_init__(self) -> None:
        self._read_names()
        for name in ("shrinkage_shape", "shrinkage_rate", "scale_dof", "dof"):
            if getattr(self, name) is not None:
                self._set(**{name: checked_positive(getattr(self, name), name, most_axes=0)})
        if self.shrinkage_rate is not None:
            self._set(shrinkage_shape=self.shrinkage_shape or 1.0)
        self._set(concentration=checked_positive(self.concentration, "concentration"))
        if self.scale_mean is not None:
            self._set(scale_mean=checked_numbers(self.scale_mean, "scale_mean"))
        if self.mean is not None:
            self._set(mean=checked_mean(self.mean, self.scale_mean))
        if self.mean is None or self.scale_mean is None:
            return
        d = self.mean.shape[-1]
        self._set(
            scale_mean=checked_matrix(self.scale_mean, "scale_mean", d),
            scale_dof=checked_positive(self.scale_dof or d + 2, "scale_dof", above=d - 1),
            dof=checked_positive(self.dof or d + 2, "dof", above=d - 1),
            shrinkage_shape=self.shrinkage_shape or _SHRINKAGE_SHAPE,
            shrinkage_rate=self.shrinkage_rate or _shrinkage_rate(d),
        )
        if self.scale_mean.ndim > 2:
            raise ValueError("scale_mean is shared by all components, so it must be one matrix.")

    @property
    def is_complete(self) -> bool:
        """Whether nothing is left to be set from data."""
        return self.mean is not None and self.scale_mean is not None

    @classmethod
    def from_data(cls, X: Any, **arguments: Any) -> Self:
        """The prior that a fit of `X` would use, with any of its arguments replaced."""
        return resolve_prior(cls(**arguments), prepare(X))

    def completed(self, centre: Floats, scale_mean: Floats, **rest: Any) -> Self:
        """With these in place of a `mean` and a `scale_mean` that were left open."""
        d = len(centre)
        if self.mean is not None and self.mean.shape[-1] not in (1, d):
            raise ValueError(f"The prior's mean has {self.mean.shape[-1]} features, but the data have {d}.")
        return replace(
            self,
            mean=centre if self.mean is None else self.mean + np.zeros_like(centre),
            scale_mean=scale_mean if self.scale_mean is None else self.scale_mean,
            **rest,
        )

    def _arguments(self) -> dict[str, Any]:
        if not self.is_complete:
            raise ValueError("This prior takes its units from data. Use HierarchicalPrior.from_data(X).")
        return {
            "mean": self.mean,
            "shrinkage": self.shrinkage_shape / self.shrinkage_rate,
            "dof": self.dof,
            "scale": self.scale_mean,
            "concentration": self.concentration,
            "scale_dof": self.scale_dof,
            "shrinkage_shape": self.shrinkage_shape,
        }


def is_given(prior: object) -> bool:
    """Whether a `prior=` argument is fully written out, and so takes nothing from the data."""
    return isinstance(prior, Prior) and getattr(prior, "is_complete", True)


def checked_prior(prior: object) -> Prior:
    prior = HierarchicalPrior() if prior is None else prior
    if not isinstance(prior, Prior):
        raise TypeError(
            f"prior={prior!r} must be None, a HierarchicalPrior, a ConjugatePrior or an IndependentPrior."
        )
    return prior


def resolve_prior(prior: object, sample: Sample) -> Any:
    """The prior that a `prior=` argument stands for, in the sample's columns, and completed from its rows."""
    schema = sample.schema
    prior = checked_prior(prior).matched(schema)
    if not isinstance(prior, HierarchicalPrior) or prior.is_complete:
        return prior
    centre, deviation, correlation = robust_moments(sample.training)
    d = len(centre)
    scale_mean = (prior.dof or d + 2) * (correlation + np.eye(d)) / 6 * outer(deviation)
    return prior.completed(centre, scale_mean, columns=schema.modelled if schema.named and d else None)
