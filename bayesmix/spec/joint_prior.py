"""The whole prior of one mixture: on its covariance structure, its number of components and its parameters."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesmix.core.arrays import Floats, Ints, diagonal
from bayesmix.core.covariance_types import SPHERICAL
from bayesmix.core.draws import Draws
from bayesmix.core.scaling import Scaling
from bayesmix.spec.parameters import PriorParameters
from bayesmix.spec.priors.density import log_densities
from bayesmix.spec.priors.simulation import draw_parameters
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
            for name, terms in log_densities(prior, structure.covariance_type, part, used[own]).items():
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
