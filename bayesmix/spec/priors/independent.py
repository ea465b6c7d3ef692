"""A prior under which a component's mean does not depend on its covariance."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from bayesmix.data.sample import measurements
from bayesmix.spec.priors.base import (
    Prior,
    by_name,
    checked_matrix,
    checked_mean,
    checked_numbers,
    checked_positive,
)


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
        self._read_names()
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
    def from_beliefs(
        cls, mean: Any, give_or_take: Any, width: Any, *, worth: float = 5.0, concentration: Any = 1.0
    ) -> Self:
        """Clusters' means lie at `mean`, give or take so much, and a cluster is about `width` wide.

        Parameters
        ----------
        mean, give_or_take, width : dict or Series by column, or numbers in the table's order
            The last two are standard deviations: of a cluster's mean about `mean`, and of the rows within a
            cluster. A DataFrame, or a dict of lists, has a row for each component.
        worth : float
            How many rows the belief in `width` is worth. At 5, nine clusters in ten are from 0.6 to 1.5 times as
            wide. Whatever it is, a cluster's expected variance is `width` squared.
        """
        beliefs = {"mean": mean, "give_or_take": give_or_take, "width": width}
        columns, unnamed = None, []
        for (name, value), field in zip(beliefs.items(), ("mean", "mean_covariance", "scale"), strict=True):
            numbers, names = by_name(value, name, columns, matrix=False)
            beliefs[name], columns = checked_numbers(numbers, name), names or columns
            unnamed += [field] * (names is None and np.ndim(numbers) > 0)
        for name in ("give_or_take", "width"):
            if not (np.isfinite(beliefs[name]) & (beliefs[name] > 0)).all():
                raise ValueError(f"{name} must be a positive standard deviation for each column.")
        d = max(np.atleast_1d(each).shape[-1] for each in beliefs.values())
        if any(each.shape[-1:] not in ((), (d,)) for each in beliefs.values()):
            raise ValueError("mean, give_or_take and width must be for the same columns.")
        spread, scale = (
            np.atleast_1d(beliefs[name])[..., None] ** 2 * np.eye(d) for name in list(beliefs)[1:]
        )
        rows = checked_positive(worth, "worth", most_axes=0)
        naming: dict[str, Any] = {"columns": columns, "unnamed": unnamed if columns else ()}
        return cls(beliefs["mean"], spread, d + 1 + rows, rows * scale, concentration, **naming)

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
        columns = table.columns if table.named else None
        return cls((low + high) / 2, squares, d + 3, 0.04 * squares, scale_dof=d - 1 + 0.4, columns=columns)
