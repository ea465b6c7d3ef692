"""The results of all but `RecursiveMixture`, and the table of what can be saved."""

from bayesmix.analysis.comparison.result import Comparison
from bayesmix.analysis.evidence import BayesFactor, Evidence
from bayesmix.core.cells import Cells
from bayesmix.core.class_mixtures import ClassMixtures
from bayesmix.core.covariance_types import CovarianceType
from bayesmix.core.draws import Draws
from bayesmix.em.decision_monitoring import DecisionHistory, DecisionTotals
from bayesmix.em.fitting import Estimate
from bayesmix.em.table import ModelTable
from bayesmix.estimators.bayes_mixture import BayesMixture, BayesResult
from bayesmix.estimators.classifier.estimator import MixtureDiscriminant
from bayesmix.estimators.classifier.fitted import DiscriminantResult, EstimatedClasses, SampledClasses
from bayesmix.estimators.decision_directed import DecisionDirected, DecisionResult
from bayesmix.estimators.em_mixture import EMMixture, EMResult
from bayesmix.posterior.diagnostics import Diagnosis
from bayesmix.posterior.result import Posterior
from bayesmix.spec.gaussian import SufficientStats
from bayesmix.spec.priors.base import DIMS
from bayesmix.spec.structures import Structure
from bayesmix.storage.arguments import PRIORS
from bayesmix.storage.estimator import Estimator
from bayesmix.storage.fields import (
    Array,
    Arrays,
    ByModel,
    Converted,
    Either,
    Field,
    Fields,
    Items,
    Notes,
    PriorGroup,
    Relabelled,
    Value,
)
from bayesmix.storage.layout.shared import (
    EVERY_RESULT,
    KEPT,
    LEVELS,
    MATRIX,
    MODEL,
    PRIOR,
    categories,
    mixtures,
)

_SCORES = ("log_likelihood", "n_parameters", "bic", "icl")
_ESTIMATES = ByModel(
    Estimate, ".", (*_SCORES, "n_iter", "converged", "polished", "n_starts", "n_starts_at_best")
)
_MODEL_TABLE = Fields(
    ModelTable,
    "/models",
    counts=Value("candidate_counts"),
    covariance_types=Value("candidate_types"),
    estimates=_ESTIMATES,
    reasons=Value(),
    noise_box=Array("corner", "feature"),
    at_mode=Value(),
    n_rows=Value(),
    n_features=Value(),
    total_weight=Value(),
    smoothed=Value(),
)
_EM_RESULT = Fields(
    EMResult,
    **EVERY_RESULT,
    table=_MODEL_TABLE,
    n_components=Value(),
    covariance_type=Value(),
    criterion=Value(),
    data_notes=Notes(),
    kept=KEPT,
    labels=Array("input_row"),
    uncertainty=Array("input_row"),
)

_DRAW = ("chain", "draw")
_DRAWS = Fields(
    Draws,
    "/draws",
    weights=Array(*_DRAW, "component"),
    means=Array(*_DRAW, "component", "feature"),
    covariances=Array(*_DRAW, "component", *MATRIX),
    counts=Array(*_DRAW, "component"),
    log_likelihood=Array(*_DRAW),
    hyperparameters=Arrays(*_DRAW, optional="family", trailing=DIMS),
    component_shares=Array(*_DRAW, "count"),
    cluster_shares=Array(*_DRAW, "count"),
    type_shares=Array(*_DRAW, "type"),
    sample_stats=Arrays(*_DRAW, trailing={}),
    acceptance=Value(),
    probabilities=Array(*_DRAW, "component", *LEVELS),
)
POSTERIOR = Fields(
    Posterior,
    "/relabelling",
    draws=_DRAWS,
    log_count_priors=Items(),
    exchangeable=Array("component"),
    anchors=Array("anchor", "feature"),
    anchor_cells=Fields(
        Cells,
        **dict.fromkeys(("values", "low", "high"), Array("anchor", "feature")),
        categories=categories("anchor"),
    ),
    clusters=Relabelled(),
    estimate=mixtures("/posterior_mean"),
    cluster_classes=Array("cluster"),
    slots=Array("sample", "cluster"),
    predictive=mixtures("/predictive"),
    owners=Array("sample", "component", path="/predictive/clusters"),
)
DIAGNOSIS = Fields(
    Diagnosis,
    "/diagnosis",
    table=Value(),
    switched=Value(),
    stuck=Items(),
    problems=Notes(),
    settled=Value(),
    sweeps=Value(),
    advice=Value(),
)
_BAYES_RESULT = Fields(
    BayesResult,
    **EVERY_RESULT,
    posterior=POSTERIOR,
    diagnosis=DIAGNOSIS,
    prior=PRIOR,
    covariance_type=Value(),
    covariance_types=Items(),
    structures=Converted(
        Value(),
        lambda structures: [[each.covariance_type.code, *each[1:]] for each in structures],
        lambda stored: tuple(Structure(CovarianceType(code), *rest) for code, *rest in stored),
    ),
    sampler=Value(),
    kept=KEPT,
    labels=Array("input_row"),
    uncertainty=Array("input_row"),
)

_EVERY_CLASS_MODEL: dict[str, Field] = {
    "covariance_types": Items(),
    "sharing": Value(),
    "prior": PRIOR,
    "table": Value(),
}
_ESTIMATED_CLASSES = Fields(
    EstimatedClasses,
    "/estimated_classes",
    **_EVERY_CLASS_MODEL,
    predictive=Fields(ClassMixtures, "/predictive", mixtures=mixtures("."), class_of=Array("component")),
    log_likelihood=Value(),
    n_parameters=Value(),
    bic=Value(),
    n_iter=Value(),
    converged=Value(),
)
_SAMPLED_CLASSES = Fields(
    SampledClasses,
    "/sampled_classes",
    **_EVERY_CLASS_MODEL,
    posterior=POSTERIOR,
    families=Items(),
    diagnosis=DIAGNOSIS,
    monte_carlo_error=Value(),
)
_DISCRIMINANT_RESULT = Fields(
    DiscriminantResult,
    **EVERY_RESULT,
    model=Either(_ESTIMATED_CLASSES, _SAMPLED_CLASSES),
    kept=KEPT,
    labels=Array("input_row"),
    powers=Array("row_or_feature"),
)


def _statistics(path: str) -> Fields:
    return Fields(
        SufficientStats,
        path,
        counts=Array("component"),
        means=Array("component", "feature"),
        scatters=Array("component", *MATRIX),
    )


_TOTALS = Fields(
    DecisionTotals,
    "/stream",
    version=Value(),  # only in earlier files
    n_decided=Value(),
    expected_errors=Value(),
    won=Array("component"),
    expected_since_win=Array("component"),
)
_HISTORY = Fields(
    DecisionHistory,
    "/history",
    n=Array("step"),
    counts=Array("step", "component"),
    weights=Array("step", "component"),
    means=Array("step", "component", "feature"),
    covariances=Array("step", "component", *MATRIX),
    drift=Array("step", "component"),
)
_DECISION_RESULT = Fields(
    DecisionResult,
    totals=_TOTALS,
    **EVERY_RESULT,
    spec=MODEL,
    stats=_statistics("/stream/statistics"),
    baseline=_statistics("/stream/baseline"),
    history=_HISTORY,
    n_rows=Value(),
    labels=Array("latest_row"),
    accepted=Array("latest_row"),
    n_iter=Value(),
    converged=Value(),
    data_notes=Notes(),
    alarms=Value(),
)

# The Bayesian fit lies at the root, where ArviZ looks for it.
_COMPARISON = Fields(
    Comparison,
    "comparison",
    table=Value(),
    models=Value(),
    em=Estimator(EMMixture, _EM_RESULT, "/em"),
    bayes=Estimator(BayesMixture, _BAYES_RESULT, "/."),
    types=Value(),
    seconds=Value(),
    notes=Notes(),
    index=Value(),
    options=Value(),
)


def _evidence(path: str) -> Fields:
    return Fields(
        Evidence,
        path,
        value=Value(),
        standard_error=Value(),
        n_components=Value(),
        covariance_type=Value(),
        method=Value(),
        prior=PriorGroup("fitted_prior"),
        n_rows=Value(),
        fingerprint=Value(),
    )


SAVED: dict[type, Field] = {
    EMMixture: Estimator(EMMixture, _EM_RESULT),
    BayesMixture: Estimator(BayesMixture, _BAYES_RESULT),
    MixtureDiscriminant: Estimator(MixtureDiscriminant, _DISCRIMINANT_RESULT),
    DecisionDirected: Estimator(DecisionDirected, _DECISION_RESULT),
    Comparison: _COMPARISON,
    Diagnosis: DIAGNOSIS,
    Evidence: _evidence("evidence"),
    BayesFactor: Fields(BayesFactor, ".", first=_evidence("first"), second=_evidence("second")),
    **dict.fromkeys(PRIORS.values(), PRIOR),
}
