"""The one form in which every prior reaches every engine, and a posterior in that form, for further rows."""

from dataclasses import dataclass, replace
from functools import singledispatch
from typing import Any, NamedTuple, Self

import numpy as np

from bayesmix.core.arrays import Bools, Floats, diagonal
from bayesmix.core.covariance_types import DIAGONAL, FULL, CovarianceType
from bayesmix.core.scaling import Scaling
from bayesmix.data.recording import Recordings
from bayesmix.data.schema import Schema
from bayesmix.spec.weights import exchangeable

# A pinned value enters the samplers as a prior worth this many rows. Marginal likelihoods keep five decimals.
STIFFNESS = 1e9
_TRAITS = ("mean", "shrinkage", "dof", "scale", "concentration", "mean_covariance")


@dataclass(frozen=True)
class PriorParameters:
    """A prior for K components in d dimensions.

    w ~ Dirichlet(concentration) and Σₖ ~ InvWishart(dofₖ, scaleₖ). With ν = dof − d + 1, diagonal types have
    σⱼ² ~ InvGamma(ν/2, scaleⱼⱼ/2), and spherical types σ² ~ InvGamma(ν/2, trace(scale)/2d).

    Attributes
    ----------
    mean : (K, d)
    shrinkage : (K,)
        μ ~ N(mean, Σ / shrinkage). Infinity pins the mean. Unused if there is a `mean_covariance`.
    dof : (K,)
        Infinity pins the covariance at `scale`.
    scale : (K, d, d)
    concentration : (K,)
    mean_covariance : (K, d, d) or None
        If given, μ ~ N(mean, mean_covariance), independent of Σ.
    scale_dof : float or None
        If given, all components share one unknown scale, Wishart with these degrees of freedom and mean
        `scale`. For diagonal types each scaleⱼⱼ, and for spherical types trace(scale)/d, is instead Gamma with
        shape `scale_dof`/2 and the mean that `scale` gives it.
    shrinkage_shape : float or None
        If given, all components share one unknown shrinkage, Gamma with this shape and mean `shrinkage`.
    """

    mean: Floats
    shrinkage: Floats
    dof: Floats
    scale: Floats
    concentration: Floats
    mean_covariance: Floats | None = None
    scale_dof: float | None = None
    shrinkage_shape: float | None = None

    @property
    def pinned_means(self) -> Bools:
        return np.isinf(self.shrinkage)

    @property
    def pinned_covariances(self) -> Bools:
        return np.isinf(self.dof)

    @property
    def traits(self) -> list[Floats | None]:
        """The arguments that may differ by component."""
        return [getattr(self, name) for name in _TRAITS]

    @property
    def differs_by_component(self) -> bool:
        return bool(exchangeable(*self.traits).any())

    def parameters(self, n_components: int, n_features: int) -> Self:
        """So that these can stand for a `Prior`."""
        return self

    def take(self, components: slice) -> Self:
        traits = {name: getattr(self, name) for name in _TRAITS}
        return replace(self, **{name: each[components] for name, each in traits.items() if each is not None})

    def followed_by(self, other: Self) -> Self:
        """One conjugate prior for the components of two."""
        pairs = zip(_TRAITS, self.traits, other.traits, strict=True)
        joined: dict[str, Any] = {
            name: np.concatenate([own, theirs])
            for name, own, theirs in pairs
            if own is not None and theirs is not None
        }
        return replace(self, **joined)

    def for_type(self, covariance_type: CovarianceType) -> Self:
        """Check that the prior suits a type, and reduce `scale` to its form: diagonal, or trace/d times I."""
        d = self.mean.shape[1]
        if self.mean_covariance is not None and covariance_type.form != FULL and d > 1:
            raise ValueError(
                f"IndependentPrior covers EEE and VVV, not {covariance_type.code}. Use a ConjugatePrior."
            )
        if covariance_type.shared and not (
            (self.dof == self.dof[0]).all() and (self.scale == self.scale[0]).all()
        ):
            raise ValueError(
                f"{covariance_type.code} has one covariance for all components, so their dof and scale must be the same. "
                f"If the prior is from_labelled, pass it covariance_type={covariance_type.code!r}."
            )
        return replace(self, scale=reduce_to_form(self.scale, covariance_type.form))

    def rescaled(self, scaling: Scaling) -> Self:
        """The same prior in an engine's units."""
        spread = None if self.mean_covariance is None else scaling.apply_to_covariances(self.mean_covariance)
        scale = scaling.apply_to_covariances(self.scale)
        return replace(self, mean=scaling.apply(self.mean), scale=scale, mean_covariance=spread)

    def finite(self) -> Self:
        """With each pinned value written as a very tight prior, so that an engine needs no special case."""
        pinned = self.pinned_covariances
        return replace(
            self,
            shrinkage=np.where(self.pinned_means, STIFFNESS, self.shrinkage),
            dof=np.where(pinned, STIFFNESS, self.dof),
            scale=self.scale * np.where(pinned, STIFFNESS, 1.0)[:, None, None],
        )


def reduce_to_form(matrices: Floats, form: int) -> Floats:
    """The matrices themselves, their diagonals, or their mean variance times the identity."""
    if form == FULL:
        return matrices
    variances = diagonal(matrices) if form == DIAGONAL else diagonal(matrices).mean(axis=-1, keepdims=True)
    return variances[..., None] * np.eye(matrices.shape[-1])


class PosteriorAsPrior(NamedTuple):
    """An equal mixture of conjugate `terms`, and the rest of the fit's model. `weights` are the known ones."""

    terms: list[PriorParameters]
    covariance_type: CovarianceType
    weights: Floats | None
    classes: np.ndarray
    schema: Schema
    unlabelled: Any = "warn"  # the mark of a row with no label
    recordings: Recordings | None = None


@singledispatch
def posterior_as_prior(fit: object, n_terms: int) -> PosteriorAsPrior:
    """With at most `n_terms` terms. An estimator that has a posterior registers its own version."""
    raise TypeError(f"fit must be a BayesMixture or a RecursiveMixture, not {type(fit).__name__}.")
