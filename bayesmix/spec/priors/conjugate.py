"""The normal–inverse-Wishart prior."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bayesmix.core.arguments import whole_number
from bayesmix.core.arrays import Floats
from bayesmix.core.covariance_types import parse_type
from bayesmix.data.labels import UNLABELLED, encode_labels, in_class_order, known_labels
from bayesmix.data.sample import measurements
from bayesmix.spec.gaussian import after_partition
from bayesmix.spec.priors.base import Prior, by_name, checked_matrix, checked_mean, checked_positive


@dataclass(frozen=True, eq=False, repr=False)
class ConjugatePrior(Prior):
    """Σ ~ InvWishart(dof, scale), μ | Σ ~ N(mean, Σ / shrinkage) and w ~ Dirichlet(concentration).

    With ν = dof − d + 1, diagonal types have σⱼ² ~ InvGamma(ν/2, scaleⱼⱼ/2), and spherical types
    σ² ~ InvGamma(ν/2, trace(scale)/2d). E types draw one covariance for all components. Any argument may
    differ by component, along a leading axis.

    Parameters
    ----------
    mean : (d,)
    shrinkage : float
        How many rows the prior mean is worth. Infinity pins the mean.
    dof : float
        Above d − 1. Infinity pins the covariance at `scale`.
    scale : (d, d)
        A number or a vector is read as the diagonal.
    concentration : float
    classes : tuple, optional
        The class that each component stands for. `from_labelled` sets it.
    """

    mean: Any
    shrinkage: Any
    dof: Any
    scale: Any
    concentration: Any = 1.0
    _: KW_ONLY
    classes: tuple[Any, ...] | None = None

    def __post_init__(self) -> None:
        self._read_names()
        mean = checked_mean(self.mean, self.scale)
        d = mean.shape[-1]
        self._set(
            mean=mean,
            shrinkage=checked_positive(self.shrinkage, "shrinkage", pinnable=True),
            dof=checked_positive(self.dof, "dof", above=d - 1, pinnable=True),
            scale=checked_matrix(self.scale, "scale", d),
            concentration=checked_positive(self.concentration, "concentration"),
            classes=None if self.classes is None else tuple(self.classes),
        )
        n_components = self.n_components
        if self.classes is not None and len(self.classes) != n_components:
            raise ValueError("classes must name each component of a prior that differs by component.")

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("mean", "shrinkage", "dof", "scale", "concentration")}

    @classmethod
    def from_data(cls, X: Any, n_components: int = 1) -> Self:
        """The prior of Fraley & Raftery 2007: the sample mean, 0.01, d + 2, and the covariance over K^(2/d)."""
        table = measurements(X)
        if (~np.isnan(table.values)).sum(axis=0).min() < 2:
            raise ValueError("from_data needs at least two values in each column.")
        prior = fraley_raftery(*mean_and_covariance(table.values), whole_number(n_components, "n_components"))
        return cls(**prior._arguments(), columns=table.columns if table.named else None)

    @classmethod
    def from_labelled(
        cls,
        X: Any,
        y: ArrayLike,
        covariance_type: str = "VVV",
        *,
        prior: "ConjugatePrior | None" = None,
        unlabelled: Any = "warn",
    ) -> Self:
        """The posterior after a labelled sample, with one component a class, in sorted order.

        Parameters
        ----------
        covariance_type : str
            The type that the result will be used with, since it decides what is pooled.
        prior : ConjugatePrior, optional
            What was believed before the sample; by default `from_data`. If it names its classes, they are kept.
        unlabelled : as for `EMMixture`
        """
        table = measurements(X)
        values, columns = table.values, table.columns if table.named else getattr(prior, "columns", None)
        if prior is not None and prior.columns and columns:
            prior = prior.in_order(prior.columns, columns)
        classes, codes = encode_labels(known_labels(X, y, unlabelled, "y"), len(values), "y")
        unusable = (codes == UNLABELLED) | np.isnan(values).any(axis=1)
        if unusable.any():
            raise ValueError(
                f"from_labelled needs a label and every cell in each row, but row {unusable.argmax()} lacks one. "
                "Leave such rows out, or pass them to a mixture's fit with labels=."
            )
        if prior is not None and prior.classes is not None:
            classes, codes = in_class_order(classes, codes, prior.classes, "y")
        d = values.shape[1]
        parsed = parse_type(covariance_type, d, conjugate=True)
        before = (prior or cls.from_data(values, len(classes))).parameters(len(classes), d).for_type(parsed)
        after = after_partition(before, parsed, values, codes)
        return cls(
            after.mean,
            after.shrinkage,
            after.dof,
            after.scale,
            after.concentration,
            classes=tuple(classes.tolist()),
            columns=columns,
        )

    def pin(
        self, component: int, mean: Any = None, covariance: Any = None, *, n_components: int | None = None
    ) -> Self:
        """A copy in which one component's mean, covariance or both are known.

        `n_components` is needed unless the prior already differs by component.
        """
        count = whole_number(self.n_components if n_components is None else n_components, "n_components")
        if whole_number(component, "component", 0) >= count or (mean is None and covariance is None):
            raise ValueError(
                f"pin needs a component from 0 to {count - 1}, and its mean, its covariance or both."
            )
        each = self.parameters(count, self.n_features)
        mean, covariance = self._as_own(mean, "mean"), self._as_own(covariance, "scale")
        if mean is not None:
            if np.ndim(mean) and np.size(mean) != self.n_features:
                raise ValueError(
                    f"The mean to pin has length {np.size(mean)}, but the prior is for {self.n_features} features."
                )
            each.mean[component], each.shrinkage[component] = checked_mean(mean, each.scale), np.inf
        if covariance is not None:
            each.scale[component], each.dof[component] = (
                checked_matrix(covariance, "covariance", self.n_features),
                np.inf,
            )
        return replace(self, mean=each.mean, shrinkage=each.shrinkage, dof=each.dof, scale=each.scale)

    def _as_own(self, value: Any, name: str) -> Any:
        """A value to pin, in the order of the argument that it goes into."""
        numbers, names = by_name(value, name, self.columns, matrix=name != "mean")
        if names is not None and (self.columns is None or name in self.unnamed):
            raise ValueError(
                f"The value to pin names its columns, but the prior's {name} does not. Name both, or neither."
            )
        return numbers


def fraley_raftery(mean: Floats, covariance: Floats, n_components: int = 1) -> ConjugatePrior:
    """The weak prior of Fraley & Raftery 2007, under which K components share the volume of `covariance`."""
    return ConjugatePrior(mean, 0.01, len(mean) + 2, covariance / n_components ** (2 / max(len(mean), 1)))


def mean_and_covariance(X: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """Of the measured cells, with each row counted `weights` times."""
    weights = np.ones(len(X)) if weights is None else weights
    counts, anchor = weights @ ~np.isnan(X), np.fmin.reduce(X, axis=0)
    mean = anchor + weights @ np.nan_to_num(X - anchor) / counts
    centred = np.nan_to_num(X - mean) * np.sqrt(weights[:, None] / np.where(counts > 1, counts - 1, counts))
    return mean, centred.T @ centred
