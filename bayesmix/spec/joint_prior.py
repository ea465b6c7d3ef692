"""The whole prior of one mixture: on its covariance structure, its number of components and its parameters.

Its density is that of the unknown numbers alone: a shared covariance counts once, a spherical one as one variance, and
a pinned value not at all.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special, stats

from bayesmix.core.arrays import Bools, Floats, Ints, diagonal
from bayesmix.core.covariance_types import FULL, SPHERICAL, CovarianceType
from bayesmix.core.draws import Draws
from bayesmix.core.scaling import Scaling
from bayesmix.spec.gaussian import draw_parameters, wishart_dof
from bayesmix.spec.parameters import PriorParameters
from bayesmix.spec.specification import Specification
from bayesmix.spec.structures import Structure, types_of
from bayesmix.spec.weights import is_fixed


@dataclass(frozen=True)
class JointPrior:
    """`log_count_prior` and the known `weights` are as in `Specification`."""

    structures: tuple[Structure, ...]
    log_count_prior: Floats
    weights: Floats | None

    @classmethod
    def of(cls, spec: Specification) -> Self:
        structures = spec.structures or (Structure(spec.covariance_type, spec.stated_priors[0], 1.0),)
        return cls(structures, spec.log_count_prior, spec.weights)

    @property
    def _dofs(self) -> Floats:
        return np.array([np.max(each.prior.dof) for each in self.structures])

    def _parameters(self, structure: Structure, width: int) -> PriorParameters:
        return structure.prior.parameters(width, structure.prior.n_features).for_type(
            structure.covariance_type
        )

    def draw_counts(self, n_draws: int, rng: np.random.Generator) -> Ints:
        return rng.choice(len(self.log_count_prior), n_draws, p=np.exp(self.log_count_prior))

    def draw(self, width: int, n_draws: int, rng: np.random.Generator) -> dict[str, Floats]:
        """Mixtures of `width` components. Their first K, with the weights renormalised, are draws given that K."""
        chosen = rng.choice(len(self.structures), n_draws, p=[each.probability for each in self.structures])
        values: dict[str, Floats] = {}
        for number in np.unique(chosen):
            structure, own = self.structures[number], chosen == number
            drawn = draw_parameters(
                self._parameters(structure, width), structure.covariance_type, own.sum(), rng
            )
            for name, value in drawn.items():
                values.setdefault(name, np.empty((n_draws, *value.shape[1:])))[own] = value
        if self.weights is not None:
            values["weights"][:] = self.weights
        return values | ({"dof": self._dofs[chosen]} if len(set(self._dofs)) > 1 else {})

    def log_density(self, draws: Draws, chosen: Ints) -> dict[str, Floats]:
        """Each variable's term, (chains, draws), at the `chosen` draws of each chain."""
        weights = draws.weights[:, chosen]
        fixed, width, units = is_fixed(self.log_count_prior), weights.shape[2], self._units
        used, structures = (weights > 0) | fixed, self._structures_of(draws)[:, chosen]
        values = {name: value[:, chosen] for name, value in draws.hyperparameters.items()}
        values |= {"weights": weights, "means": units.apply(draws.means[:, chosen])}
        values["covariances"] = units.apply_to_covariances(draws.covariances[:, chosen])
        if "scale" in values:
            values["scale"] = units.apply_to_covariances(values["scale"])
        found: dict[str, Floats] = {}
        for number in np.unique(structures):
            structure, own = self.structures[number], structures == number
            prior = self._parameters(structure, width).rescaled(units)
            part = {name: value[own] for name, value in values.items()}
            for name, terms in _log_densities(prior, structure.covariance_type, part, used[own]).items():
                found.setdefault(name, np.empty(own.shape))[own] = terms
        if self.weights is not None:
            del found["weights"]
        if not fixed:
            found["n_components"] = self.log_count_prior[used.sum(axis=2)]
        if len(self.structures) > 1:
            found["covariance_type"] = np.log([each.probability for each in self.structures])[structures]
        return found

    @property
    def _units(self) -> Scaling:
        """The user's, unless the number of parameters varies: the densities' ratios would then depend on them."""
        d = self.structures[0].prior.n_features
        if is_fixed(self.log_count_prior) and len(self.structures) == 1:
            return Scaling(np.zeros(d), np.ones(d))
        prior = self._parameters(self.structures[0], len(self.log_count_prior) - 1).finite()
        units = Scaling(prior.mean[0], np.sqrt(diagonal(prior.scale[0]) / prior.dof[0]))
        spherical = any(each.covariance_type.form == SPHERICAL for each in self.structures)
        return units.common() if spherical else units

    def _structures_of(self, draws: Draws) -> Ints:
        """Each draw's position among the structures, from its type and its `dof`."""
        types = types_of(self.structures)
        own_types = np.array([types.index(each.covariance_type.code) for each in self.structures])
        drawn = draws.sample_stats.get("covariance_type", np.zeros_like(draws.log_likelihood))
        matches = drawn[..., None] == own_types
        if "dof" in draws.hyperparameters:
            matches &= draws.hyperparameters["dof"][..., None] == self._dofs
        return matches.argmax(axis=2)


def _log_wishart(matrices: Floats, dof: Floats, rate: Floats, form: int, *, inverse: bool) -> Floats:
    """Of matrices that are Wishart(dof, rate⁻¹), or whose inverses are. Other forms are products over the diagonal."""
    if form != FULL:
        width = 1 if form == SPHERICAL else None
        matrices, rate = (diagonal(each)[..., :width, None, None] for each in (matrices, rate))
        return _log_wishart(matrices, dof[..., None], rate, FULL, inverse=inverse).sum(axis=-1)
    d, log_det = matrices.shape[-1], np.linalg.slogdet(matrices)[1]
    trace = (rate * (np.linalg.inv(matrices) if inverse else matrices)).sum(axis=(-2, -1))
    power = (-dof if inverse else dof) - d - 1
    kernel = dof * np.linalg.slogdet(rate / 2)[1] + power * log_det - trace
    return kernel / 2 - special.multigammaln(dof / 2, d)


def _log_normal(offsets: Floats, covariances: Floats) -> Floats:
    distances = (offsets * np.linalg.solve(covariances, offsets[..., None])[..., 0]).sum(axis=-1)
    return -(distances + np.linalg.slogdet(2 * np.pi * covariances)[1]) / 2


def _log_densities(
    prior: PriorParameters, covariance_type: CovarianceType, values: Mapping[str, Floats], used: Bools
) -> dict[str, Floats]:
    """For S draws as `draw_parameters` gives them, each variable's term (S,). Only `used` (S, K) components count."""
    form, finite, d = covariance_type.form, prior.finite(), prior.mean.shape[1]
    scale, shrinkage, found = finite.scale, finite.shrinkage, {}
    masses, weights = prior.concentration, np.maximum(values["weights"], np.finfo(float).tiny)
    terms = (masses - 1) * np.log(weights) - special.gammaln(masses)
    found["weights"] = terms.sum(axis=1, where=used) + special.gammaln(used @ masses)
    if not d:
        return found
    if prior.scale_dof is not None:
        rate, scale = prior.scale_dof * np.linalg.inv(scale[0]), values["scale"][:, None]
        found["scale"] = _log_wishart(scale[:, 0], np.array(prior.scale_dof), rate, form, inverse=False)
    if (shape := prior.shrinkage_shape) is not None:
        found["shrinkage"] = stats.gamma.logpdf(values["shrinkage"], shape, scale=shrinkage[0] / shape)
        shrinkage = values["shrinkage"][:, None]
    covariances, counted = values["covariances"], used & ~prior.pinned_covariances
    if covariance_type.shared:
        counted &= counted.cumsum(axis=1) == 1
    terms = _log_wishart(covariances, wishart_dof(finite.dof, form, d), scale, form, inverse=True)
    found["covariances"] = terms.sum(axis=1, where=counted)
    spread = (
        covariances / shrinkage[..., None, None] if prior.mean_covariance is None else prior.mean_covariance
    )
    found["means"] = _log_normal(values["means"] - prior.mean, spread).sum(
        axis=1, where=used & ~prior.pinned_means
    )
    return found
