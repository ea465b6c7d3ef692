"""The priors on weights, covariances and means, as variables of the current model."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmix.core.arrays import Floats
from bayesmix.core.categories import Categories
from bayesmix.core.covariance_types import FULL
from bayesmix.models.symbolic import distributions, transforms
from bayesmix.models.symbolic.algebra import Tensor
from bayesmix.models.symbolic.categorical import Columns
from bayesmix.models.symbolic.initial_fit import Components, InitialFit
from bayesmix.models.symbolic.layout import Layout
from bayesmix.spec.categorical import CONCENTRATION

_MATRIX = ("feature", "feature_bis")


def constant(name: str, value: Floats, dims: tuple[str, ...]) -> Tensor:
    """A known value, which still appears in the trace."""
    return pm.Deterministic(name, pt.as_tensor(value), dims=dims)


def proportions(name: str, concentration: Floats, dim: str, known: Floats | None = None) -> Tensor:
    """Dirichlet proportions, unless they are known or there is only one."""
    if known is None and len(concentration) > 1:
        return pm.Dirichlet(name, concentration, dims=dim)
    return constant(name, np.ones(1) if known is None else known, (dim,))


@dataclass(frozen=True)
class ComponentVariables:
    """The covariances and means of some components, along the dimension `dim`. Names start with `prefix`."""

    parts: Components
    initial: InitialFit
    dim: str = "component"
    prefix: str = ""

    @property
    def _d(self) -> int:
        return int(self.initial.means.shape[1])

    def covariance_distribution(self) -> distributions.InverseWishart:
        prior = self.parts.prior
        layout = Layout.of(prior.scale, prior.pinned_covariances, self.parts.owners)
        return distributions.InverseWishart(self.parts.form, self._d, layout)

    def mean_distribution(self) -> distributions.Normal:
        prior = self.parts.prior
        form = self.parts.form if prior.mean_covariance is None else FULL
        return distributions.Normal(form, self._d, Layout.of(prior.mean, prior.pinned_means))

    def weights(self, known: Floats | None) -> Tensor:
        concentration = self.parts.prior.concentration
        if known is not None or len(concentration) == 1:
            return proportions("weights", concentration, self.dim, known)
        return self.weights_under(distributions.Dirichlet(), [concentration])

    def weights_under(self, distribution: distributions.Distribution, parameters: list[Tensor]) -> Tensor:
        masses = self.parts.prior.concentration + self.initial.counts
        transform = transforms.LogRatios(masses, (len(masses),))
        return distributions.register(
            "weights", distribution, parameters, masses / masses.sum(), transform, [self.dim]
        )

    def covariances(self) -> Tensor:
        prior = self.parts.prior.finite()
        scale = prior.scale if prior.scale_dof is None else self._scale()
        return self.covariances_under(self.covariance_distribution(), [prior.dof, scale])

    def means(self, covariances: Tensor, mean: Tensor = None) -> Tensor:
        prior = self.parts.prior.finite()
        shrinkage = prior.shrinkage
        if prior.shrinkage_shape is not None:
            rate = prior.shrinkage_shape / shrinkage[0]
            shrinkage = pm.Gamma(f"{self.prefix}shrinkage", alpha=prior.shrinkage_shape, beta=rate)
        spread = covariances if prior.mean_covariance is None else prior.mean_covariance
        return self.means_under(
            self.mean_distribution(), [prior.mean if mean is None else mean, shrinkage, spread]
        )

    def category_probabilities(self, categories: Categories) -> Tensor:
        name, dims = f"{self.prefix}category_probabilities", (self.dim, "category")
        assert self.initial.category_counts is not None
        columns = Columns(tuple(categories.sizes.tolist()))
        counts = self.initial.category_counts[:, categories.places]
        start, masses = columns.normalised(counts + CONCENTRATION), np.full(counts.shape, CONCENTRATION)
        if max(columns.sizes) == 1:
            return constant(name, start, dims)
        return distributions.register(
            name, columns, [masses], start, transforms.LogRatios(counts + CONCENTRATION, columns.sizes), dims
        )

    def covariances_under(self, distribution: distributions.Distribution, parameters: list[Tensor]) -> Tensor:
        name, dims, layout = (
            f"{self.prefix}covariances",
            (self.dim, *_MATRIX),
            self.covariance_distribution().layout,
        )
        if not len(layout.free):
            return constant(name, layout.known, dims)
        centres = self.initial.covariances
        transform = transforms.covariance_transform(
            centres, self.initial.covariance_dof, layout, self.parts.form
        )
        return distributions.register(name, distribution, parameters, centres, transform, dims)

    def means_under(self, distribution: distributions.Distribution, parameters: list[Tensor]) -> Tensor:
        name, dims, layout = f"{self.prefix}means", (self.dim, "feature"), self.mean_distribution().layout
        if not len(layout.free):
            return constant(name, layout.known, dims)
        initial = self.initial
        fixed = None if self.parts.prior.mean_covariance is None else initial.covariances
        transform = transforms.Means(initial.means, initial.mean_rows, layout, self.parts.form, fixed)
        return distributions.register(name, distribution, parameters, initial.means, transform, dims)

    def _scale(self) -> Tensor:
        prior, form, centre = self.parts.prior, self.parts.form, self.initial.scale[0]
        return distributions.register(
            f"{self.prefix}scale",
            distributions.Wishart(form, self._d),
            [np.float64(prior.scale_dof), prior.scale[0]],
            centre,
            transforms.Scale(centre, self.parts.scale_dof, form),
            _MATRIX,
        )
