"""The only classes of this package that a file can hold.

A file knows a class by the name on the left, which must never change. The right says where the class lives now,
and follows it when it moves or is renamed. A class is a NamedTuple, a dataclass, or any other whose state is its
`vars`. A field added later needs a default, which older files then get.
"""

import dataclasses
import inspect
from functools import cached_property
from importlib import import_module
from typing import Any

from sklearn.base import BaseEstimator

CLASSES = {
    # Estimators and results
    "BayesFactor": "comparison.evidence.BayesFactor",
    "BayesMixture": "estimators.bayes_mixture.BayesMixture",
    "Comparison": "comparison.result.Comparison",
    "DecisionDirected": "estimators.decision_directed.DecisionDirected",
    "EMMixture": "estimators.em_mixture.EMMixture",
    "Evidence": "comparison.evidence.Evidence",
    "MixtureDiscriminant": "estimators.discriminant.MixtureDiscriminant",
    "RecursiveMixture": "estimators.recursive_mixture.RecursiveMixture",
    # Priors
    "ConjugatePrior": "spec.priors.conjugate.ConjugatePrior",
    "HierarchicalPrior": "spec.priors.hierarchical.HierarchicalPrior",
    "IndependentPrior": "spec.priors.independent.IndependentPrior",
    "PriorParameters": "spec.parameters.PriorParameters",
    "Problem": "spec.specification.Problem",
    # Their parts
    "ClassMixtures": "discriminant.classifier.ClassMixtures",
    "ClassPosterior": "discriminant.posterior.ClassPosterior",
    "CovarianceType": "core.covariance_types.CovarianceType",
    "DecisionHistory": "em.decision_watch.History",
    "DecisionLedger": "em.decision_watch.Ledger",
    "DecisionTally": "em.decision_directed.Tally",
    "DecisionTrainer": "em.decision_directed.Trainer",
    "Diagnosis": "posterior.diagnostics.Diagnosis",
    "Draws": "core.draws.Draws",
    "EMEstimate": "em.fitting.Estimate",
    "EMTable": "em.table.ModelTable",
    "KeptRows": "estimators.bayesian.KeptRows",
    "LabelledRows": "data.labelled.Labelled",
    "Mixtures": "core.mixture.Mixtures",
    "Posterior": "posterior.result.Posterior",
    "RecursiveHistory": "sampling.smc.history.History",
    "RecursiveIsland": "sampling.smc.filter.Island",
    "RecursiveParticles": "sampling.smc.particles.Particles",
    "RecursiveStream": "sampling.smc.stream.Stream",
    "RecursiveTarget": "sampling.smc.target.Target",
    "Sample": "data.sample.Sample",
    "Scaling": "core.scaling.Scaling",
    "Schema": "data.sample.Schema",
}


def name_of(kind: type) -> str | None:
    home = f"{kind.__module__}.{kind.__qualname__}"
    return next((name for name, place in CLASSES.items() if home == f"bayesmix.{place}"), None)


def class_named(name: str) -> Any:
    module, _, attribute = CLASSES[name].rpartition(".")
    return getattr(import_module(f"bayesmix.{module}"), attribute)


def fields_of(value: Any) -> dict[str, Any]:
    """An object's state, less whatever it has only cached."""
    if isinstance(value, tuple):
        return value._asdict()  # type: ignore[attr-defined]
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
    return {
        name: item
        for name, item in value.__getstate__().items()
        if not isinstance(inspect.getattr_static(type(value), name, None), cached_property)
    }


def from_fields(kind: Any, fields: dict[str, Any]) -> Any:
    if issubclass(kind, tuple) or dataclasses.is_dataclass(kind):
        return kind(**fields)
    value = kind.__new__(kind)
    if issubclass(kind, BaseEstimator):
        arguments = inspect.signature(kind).parameters.values()
        vars(value).update({each.name: each.default for each in arguments if each.default is not each.empty})
    vars(value).update(fields)
    return value
