"""The fitted model of a classifier: an estimate, or a posterior."""

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.class_mixtures import ClassMixtures
from bayesmix.data.schema import Rows
from bayesmix.em import latent_classes
from bayesmix.estimators.results import Result
from bayesmix.posterior.diagnostics import Diagnosis
from bayesmix.posterior.result import Posterior


@dataclass(frozen=True, eq=False, kw_only=True)
class _ChosenModel:
    """Each class's type, the prior (None, one for all, or a dict by class), and the `table` of candidates."""

    covariance_types: tuple[str, ...]
    sharing: str
    prior: Any
    table: pd.DataFrame


@dataclass(frozen=True, eq=False, kw_only=True)
class EstimatedClasses(_ChosenModel):
    predictive: ClassMixtures
    log_likelihood: float
    n_parameters: int
    bic: float
    n_iter: int
    converged: bool

    @property
    def estimate(self) -> ClassMixtures:
        return self.predictive


@dataclass(frozen=True, eq=False, kw_only=True)
class SampledClasses(_ChosenModel):
    """`families` is as in `Specification`. `monte_carlo_error` is that of the class probabilities."""

    posterior: Posterior
    families: tuple[int, ...]
    diagnosis: Diagnosis
    monte_carlo_error: float

    @property
    def predictive(self) -> ClassMixtures:
        return ClassMixtures(self.posterior.predictive, self.posterior.class_of)

    @property
    def estimate(self) -> ClassMixtures:
        """Posterior means at each class's most probable number of clusters."""
        return ClassMixtures(self.posterior.estimate, self.posterior.cluster_classes)

    @property
    def n_iter(self) -> int:
        return self.posterior.draws.log_likelihood.shape[1]

    @property
    def converged(self) -> bool:
        """Whether the class probabilities can be quoted."""
        return self.diagnosis.can_quote("probabilities")

    def some_draws(self, most: int, *, occupied: bool = False) -> ClassMixtures:
        return ClassMixtures(self.posterior.some_draws(most, occupied=occupied), self.posterior.class_of)


@dataclass(frozen=True, eq=False, kw_only=True)
class DiscriminantResult(Result):
    """`labels` has each input row's class code: its own, or the predicted one. `powers` are as in `ClassMixtures`."""

    model: EstimatedClasses | SampledClasses
    kept: Rows
    labels: Ints
    powers: Floats | None = None

    @property
    def classifier(self) -> ClassMixtures:
        """For new rows."""
        mixtures = self.model.predictive.mixtures
        if isinstance(self.model, EstimatedClasses):
            mixtures = latent_classes.predictive(mixtures, self.kept.counts.sum())
        return replace(self.model.predictive, mixtures=mixtures, powers=self.powers)
