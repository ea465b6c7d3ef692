"""Bayesian Gaussian mixtures on PyMC and ArviZ, beside a fast EM and BIC baseline."""

from importlib import import_module
from typing import Any

from bayesmix._version import __version__

# Everything loads on first use, so that `import bayesmix` pays for none of PyMC, ArviZ, Numba and matplotlib.
_SUBMODULES = ("cluster", "datasets", "models", "plot")
_HOMES = {
    "BayesmixWarning": "core.exceptions",
    "ConvergenceWarning": "core.exceptions",
    "DataWarning": "core.exceptions",
    "read_table": "data.files",
    "write_table": "data.file_writing",
    "ConjugatePrior": "spec.priors",
    "HierarchicalPrior": "spec.priors",
    "IndependentPrior": "spec.priors",
    "EMMixture": "estimators.em_mixture",
    "BayesMixture": "estimators.bayes_mixture",
    "RecursiveMixture": "estimators.recursive_mixture",
    "Groups": "posterior.groups.result",
    "DecisionDirected": "estimators.decision_directed",
    "MixtureDiscriminant": "estimators.classifier.estimator",
    "cross_validate": "estimators.classifier.scores",
    "Bootstrap": "analysis.bootstrap",
    "bootstrap": "analysis.bootstrap",
    "LikelihoodRatioTest": "analysis.ratio_test",
    "likelihood_ratio_test": "analysis.ratio_test",
    "Relation": "analysis.relation",
    "relate": "analysis.relation",
    "Evidence": "analysis.evidence",
    "BayesFactor": "analysis.evidence",
    "log_evidence": "analysis.evidence",
    "bayes_factor": "analysis.evidence",
    "Comparison": "analysis.comparison.result",
    "compare": "analysis.comparison.job",
    "save": "storage",
    "load": "storage",
}

__all__ = ["__version__", *_SUBMODULES, *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"bayesmix.{name}")
    if name in _HOMES:
        return getattr(import_module(f"bayesmix.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'bayesmix' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
