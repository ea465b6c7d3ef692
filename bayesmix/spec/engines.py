"""What each engine cannot take, in one table."""

from collections.abc import Callable

import numpy as np

from bayesmix.spec.specification import Specification

# Whether a specification has each feature, and the words that refuse it.
_FEATURES: dict[str, tuple[Callable[[Specification], bool], str]] = {
    "unknown K": (lambda spec: not spec.fixed, "needs one n_components, that is one number"),
    "several types": (lambda spec: len(spec.structures) > 1, "needs one covariance_type"),
    "several features": (lambda spec: spec.n_features > 1, "is for one feature, and the data have more"),
    "empty cells": (lambda spec: bool(np.isnan(spec.X).any()), "cannot take missing cells"),
    "inexact cells": (lambda spec: spec.cells is not None, "cannot take errors= or censoring limits"),
    "errors": (lambda spec: spec.cells is not None and spec.cells.errors is not None, "cannot take errors="),
    "categories": (lambda spec: spec.categories is not None, "cannot take categorical columns"),
    "labels": (lambda spec: spec.marks.labels is not None, "cannot take labels"),
    "start": (lambda spec: spec.marks.start is not None, "cannot take a start"),
    "known weights": (lambda spec: spec.weights is not None, "cannot take known weights"),
    "independent prior": (
        lambda spec: any(prior.mean_covariance is not None for prior in spec.priors),
        "updates in closed form, which an IndependentPrior does not allow",
    ),
    "prior by component": (
        lambda spec: any(prior.differs_by_component for prior in spec.priors),
        "cannot take a prior that differs by component",
    ),
}

# Each engine's name, the features that it refuses, and its advice.
_ENGINES: dict[str, tuple[str, tuple[str, ...], str]] = {
    "gibbs": ("sampler='gibbs'", (), ""),
    "nuts": (
        "sampler='nuts'",
        ("categories", "unknown K", "several types", "empty cells", "inexact cells"),
        "Use sampler='gibbs'.",
    ),
    "rjmcmc": (
        "sampler='rjmcmc'",
        (
            "categories",
            "several features",
            "several types",
            "labels",
            "known weights",
            "prior by component",
            "start",
            "inexact cells",
        ),
        "Use sampler='gibbs'.",
    ),
    "dask": (
        "BayesMixture on a Dask array",
        ("unknown K", "several types", "labels", "start", "inexact cells"),
        "Use EMMixture, which also chooses n_components, or fit rows that are held in memory.",
    ),
    "pymc": (
        "This PyMC model",
        ("unknown K",),
        "For several, use models.unknown_components, or with classes MixtureDiscriminant.",
    ),
    "decision": (
        "DecisionDirected",
        ("independent prior", "unknown K"),
        "Use a ConjugatePrior, such as ConjugatePrior.from_labelled(X, y), and one n_components; or RecursiveMixture.",
    ),
    "evidence": (
        "The evidence",
        ("errors", "categories"),
        "Compare models by loo=True, or by the posterior of K.",
    ),
}


def takes_intervals(sampler: object) -> bool:
    """Whether a `sampler=` is to be given the rounding and the limits that a table shows."""
    return str(sampler).lower() in ("auto", "gibbs")


def refusal(engine: str, spec: Specification) -> str | None:
    """Why an engine cannot take a specification, and what to do instead; None if it can."""
    name, refuses, advice = _ENGINES[engine]
    reasons = (words for present, words in map(_FEATURES.__getitem__, refuses) if present(spec))
    return next((f"{name} {words}. {advice}" for words in reasons), None)


def check_engine(engine: str, spec: Specification) -> None:
    if message := refusal(engine, spec):
        raise ValueError(message)
