"""A prior under which a component's mean does not depend on its covariance."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from bayesmix.data.sample import measurements
from bayesmix.spec.priors.base import Prior, checked_matrix, checked_mean, checked_positive


@dataclass(frozen=True, eq=False, repr=False)
class IndependentPrior(Prior):
    """μ ~ N(mean, mean_covariance), independent of Σ ~ InvWishart(dof, scale); for EEE and VVV.

    Any of the first five arguments may differ by component, along a leading axis. With one feature,
    σ² ~ InvGamma(dof/2, scale/2).

    Parameters
    ----------
    mean : (d,)
    mean_covariance, scale : (d, d)
        A number or a vector is read as the diagonal.
    dof : float
        Above d − 1.
    concentration : float
    scale_dof : float, optional
        Makes the scale unknown and shared: Wishart with these degrees of freedom and mean `scale`.
    """

    mean: Any
    mean_covariance: Any
    dof: Any
    scale: Any
    concentration: Any = 1.0
    _: KW_ONLY
    scale_dof: float | None = None

    def __post_init__(self) -> None:
        mean = checked_mean(self.mean, max(self.scale, self.mean_covariance, key=np.ndim))
        d = mean.shape[-1]
        self._set(
            mean=mean,
            mean_covariance=checked_matrix(self.mean_covariance, "mean_covariance", d),
            dof=checked_positive(self.dof, "dof", above=d - 1),
            scale=checked_matrix(self.scale, "scale", d),
            concentration=checked_positive(self.concentration, "concentration"),
        )
        if self.scale_dof is not None:
            self._set(scale_dof=checked_positive(self.scale_dof, "scale_dof", above=d - 1, most_axes=0))
        if self.n_components and self.scale_dof is not None and self.scale.ndim > 2:
            raise ValueError(
                "With scale_dof the scale is shared by all components, so it must be one matrix."
            )

    def _arguments(self) -> dict[str, Any]:
        names = ("mean", "mean_covariance", "dof", "scale", "concentration", "scale_dof")
        return {"shrinkage": 1.0, **{name: getattr(self, name) for name in names}}

    @classmethod
    def richardson_green(cls, X: Any) -> Self:
        """The prior of Richardson & Green 1997, from each column's range R.

        Means are N(midrange, R²), precisions Gamma(2, rate β), and β ~ Gamma(0.2, rate 10/R²). With d features
        both Wisharts gain d − 1 degrees of freedom. Their prior on K is `n_components_prior="uniform"`.
        """
        table = measurements(X)
        low, high = np.fmin.reduce(table.values), np.fmax.reduce(table.values)
        if not (high > low).all():
            raise ValueError(f"Column {table.columns[np.argmin(high > low)]!r} has no range. Leave it out.")
        squares, d = np.diag((high - low) ** 2), len(low)
        return cls((low + high) / 2, squares, d + 3, 0.04 * squares, scale_dof=d - 1 + 0.4)
