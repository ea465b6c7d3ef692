"""The priors on weights, covariances and means, as variables of the current model."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.categories import Categories
from bayesmix.core.covariance_types import FULL, CovarianceType
from bayesmix.em.cases import Cases
from bayesmix.models.symbolic import distributions, initial_fit, transforms
from bayesmix.models.symbolic.algebra import Tensor
from bayesmix.models.symbolic.distributions import Unknowns
from bayesmix.spec.categorical import CONCENTRATION
from bayesmix.spec.gaussian import covariance_at_mean_precision
from bayesmix.spec.parameters import PriorParameters
from bayesmix.spec.specification import Marks, Specification

_MATRIX = ("feature", "feature_bis")


def constant(name: str, value: Floats, dims: tuple[str, ...]) -> Tensor:
    """A known value, which still appears in the trace."""
    return pm.Deterministic(name, pt.as_tensor(value), dims=dims)


def proportions(name: str, concentration: Floats, dim: str, known: Floats | None = None) -> Tensor:
    """Dirichlet proportions, unless they are known or there is only one."""
    if known is None and len(concentration) > 1:
        return pm.Dirichlet(name, concentration, dims=dim)
    return constant(name, np.ones(1) if known is None else known, (dim,))


def cases_of(spec: Specification) -> Cases:
    """The rows of one mixture as EM takes them, with each interval as a point."""
    marks = Marks(labels=spec.labels if spec.n_identified else None, start=spec.start)
    return Cases.of(spec.X, marks, spec.most_components, categories=spec.categories)


@dataclass(frozen=True)
class ComponentVariables:
    """The parameters of components that learn their hyperparameters together.

    Attributes
    ----------
    owners : (K,)
        Components with equal ones share a covariance.
    fit, category_counts : a rough posterior, which places the start and the coordinates of a sampler
    dim, prefix : the components' dimension, and the start of the variables' names
    """

    prior: PriorParameters
    form: int
    owners: Ints
    fit: PriorParameters
    category_counts: Floats | None
    dim: str = "component"
    prefix: str = ""

    @classmethod
    def of(
        cls,
        cases: Cases,
        prior: PriorParameters,
        covariance_type: CovarianceType,
        weights: Floats | None = None,
        owners: Ints | None = None,
    ) -> Self:
        """Near a fit of the `cases`. By default the type says which components share a covariance."""
        owners = np.arange(len(prior.dof)) * (not covariance_type.shared) if owners is None else owners
        X, memberships = initial_fit.shared_by_em(cases, prior, covariance_type, weights)
        fit = initial_fit.posterior_given(X, memberships, prior, covariance_type, owners)
        counts = None if cases.categories is None else cases.categories.counts(memberships.T)
        return cls(prior, covariance_type.form, owners, fit, counts)

    @property
    def _d(self) -> int:
        return int(self.prior.mean.shape[1])

    @property
    def _centres(self) -> Floats:
        return covariance_at_mean_precision(self.fit, self.form)

    @property
    def hyperparameters(self) -> PriorParameters:
        """The prior, with its unknown scale and shrinkage as in the rough fit."""
        return initial_fit.given_components(self.prior, self.fit, self.form, self.owners)

    def covariance_distribution(self) -> distributions.InverseWishart:
        prior = self.prior
        layout = Unknowns.of(prior.scale, prior.pinned_covariances, self.owners)
        return distributions.InverseWishart(self.form, self._d, layout)

    def mean_distribution(self) -> distributions.Normal:
        prior = self.prior
        form = self.form if prior.mean_covariance is None else FULL
        return distributions.Normal(form, self._d, Unknowns.of(prior.mean, prior.pinned_means))

    def weights(self, known: Floats | None) -> Tensor:
        concentration = self.prior.concentration
        if known is not None or len(concentration) == 1:
            return proportions("weights", concentration, self.dim, known)
        return self.weights_under(distributions.Dirichlet((len(concentration),)), [concentration])

    def weights_under(self, distribution: distributions.Distribution, parameters: list[Tensor]) -> Tensor:
        masses = self.fit.concentration
        transform = transforms.LogRatios(masses, (len(masses),))
        return distributions.register(
            "weights", distribution, parameters, masses / masses.sum(), transform, [self.dim]
        )

    def covariances(self) -> Tensor:
        prior = self.prior.finite()
        scale = prior.scale if prior.scale_dof is None else self._scale()
        return self.covariances_under(self.covariance_distribution(), [prior.dof, scale])

    def means(self, covariances: Tensor, mean: Tensor = None) -> Tensor:
        prior = self.prior.finite()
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
        assert self.category_counts is not None
        columns = distributions.Dirichlet(tuple(categories.sizes.tolist()))
        counts = self.category_counts[:, categories.places]
        start, masses = columns.normalised(counts + CONCENTRATION), np.full(counts.shape, CONCENTRATION)
        if max(columns.sizes) == 1:
            return constant(name, start, dims)
        return distributions.register(
            name, columns, [masses], start, transforms.LogRatios(counts + CONCENTRATION, columns.sizes), dims
        )

    def covariances_under(self, distribution: distributions.Distribution, parameters: list[Tensor]) -> Tensor:
        name, dims = f"{self.prefix}covariances", (self.dim, *_MATRIX)
        layout = self.covariance_distribution().layout
        if not len(layout.free):
            return constant(name, layout.known, dims)
        centres = self._centres
        transform = transforms.covariance_transform(centres, self.fit.dof, layout, self.form, inverse=True)
        return distributions.register(name, distribution, parameters, centres, transform, dims)

    def means_under(self, distribution: distributions.Distribution, parameters: list[Tensor]) -> Tensor:
        name, dims, layout = f"{self.prefix}means", (self.dim, "feature"), self.mean_distribution().layout
        if not len(layout.free):
            return constant(name, layout.known, dims)
        fixed = None if self.prior.mean_covariance is None else self._centres
        transform = transforms.Means(self.fit.mean, self.fit.shrinkage, layout, self.form, fixed)
        return distributions.register(name, distribution, parameters, self.fit.mean, transform, dims)

    def _scale(self) -> Tensor:
        prior, form, centre = self.prior, self.form, self.hyperparameters.scale[0]
        dof, lone = (
            initial_fit.scale_dof(prior, form, self.owners),
            Unknowns(np.arange(1), np.zeros(0), np.array(0)),
        )
        return distributions.register(
            f"{self.prefix}scale",
            distributions.Wishart(form, self._d),
            [np.float64(prior.scale_dof), prior.scale[0]],
            centre,
            transforms.covariance_transform(centre[None], np.array([dof]), lone, form, inverse=False),
            _MATRIX,
        )
