"""The parts that results share, the results of all but `RecursiveMixture`, and the table of what can be saved."""

import pandas as pd

from bayesmix.analysis.comparison.result import Comparison
from bayesmix.analysis.evidence import BayesFactor, Evidence
from bayesmix.core.categories import Categories
from bayesmix.core.cells import Cells
from bayesmix.core.class_mixtures import ClassMixtures
from bayesmix.core.covariance_types import CovarianceType
from bayesmix.core.draws import Draws
from bayesmix.core.mixture import PARAMETER_DIMS, Mixtures
from bayesmix.core.scaling import Scaling
from bayesmix.data.column_map import ColumnMap, Projection
from bayesmix.data.recording import Recording
from bayesmix.data.schema import Rows, Schema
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
from bayesmix.spec.specification import Marks, Specification
from bayesmix.spec.structures import Structure
from bayesmix.storage.arguments import PRIORS, UnstorableError, to_json
from bayesmix.storage.estimator import Estimator
from bayesmix.storage.fields import (
    ABSENT,
    MATRIX,
    Array,
    Arrays,
    ByModel,
    ByName,
    Constant,
    Converted,
    Either,
    Field,
    Fields,
    Items,
    Notes,
    Only,
    PriorGroup,
    Relabelled,
    Value,
)

LEVELS = ("categorical", "level")


def categories(rows: str) -> Fields:
    return Fields(Categories, codes=Array(rows, "categorical"), sizes=Array("categorical"))


def mixtures(path: str) -> Fields:
    return Fields(
        Mixtures,
        path,
        **{name: Array("sample", "component", *dims) for name, dims in PARAMETER_DIMS.items()},
        noise_box=Array("corner", "feature"),
    )


def _storable_index(index: pd.Index) -> pd.Index:
    """Labels of a type that no file can hold are written as text."""
    if index.equals(pd.RangeIndex(len(index))):
        return ABSENT
    try:
        to_json(index)
    except UnstorableError:
        return index.map(str)
    return index


_RECORDING = Fields(
    Recording,
    piles=Items(),
    codes=Items(),
    levels=Items(),
)
_PROJECTION = Fields(
    Projection,
    centre=Array("column"),
    scale=Array("column"),
    axes=Array("axis", "column"),
    variances=Array("axis"),
)
_SCHEMA = Fields(
    Schema,
    "/schema",
    input_columns=Items(),
    columns=Items(),
    left_out=Value(),
    levels=Value(),
    rounding=Value(),
    recordings=ByName(_RECORDING),
    column_map=Fields(ColumnMap, log_floors=Value(), projection=_PROJECTION),
    ranges=Value(),
    fences=Value(),
)
EVERY_RESULT: dict[str, Field] = {
    "schema": _SCHEMA,
    "outliers": Array("outlier", path="/schema/outliers"),
    "classes": Value(),
    "notes": Notes(),
    "subsample": Fields(
        Rows,
        "/subsample",
        values=Array("sampled_row", "feature", path="X"),
        known=Array("sampled_row", path="labels"),
        fitted=Array("sampled_row"),
        index=Converted(Array("sampled_row"), pd.Index.to_numpy, pd.Index),
    ),
}
PRIOR = PriorGroup("/fitted_prior")
KEPT = Fields(
    Rows,
    "/rows",
    values=Array("input_row", "feature", path="X"),
    known=Array("input_row", path="labels"),
    fitted=Array("fitted_row"),
    errors=Array("input_row", *MATRIX),
    categories=categories("input_row"),
    weights=Array("input_row"),
    copies=Array("input_row"),
    index=Converted(Value(), _storable_index, lambda index: index),
)

# A stream's specification, which has no rows.
MODEL = Fields(
    Specification,
    "/stream/model",
    X=Array("no_row", "feature"),
    fitted=Array("no_row"),
    marks=Constant(Marks()),
    covariance_types=Only(Fields(CovarianceType, ".", code=Value("covariance_type"))),
    stated_priors=Only(PRIOR),
    log_count_priors=Only(Array("count", path="log_count_prior")),
    classes=Value(),
    weights=Array("component"),
    scaling=Fields(Scaling, ".", centre=Array("feature"), scale=Array("feature")),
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
)
_EM_RESULT = Fields(
    EMResult,
    **EVERY_RESULT,
    table=_MODEL_TABLE,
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
    hyperparameters=Arrays(_DRAW, optional="family", trailing=DIMS),
    component_shares=Array(*_DRAW, "count"),
    cluster_shares=Array(*_DRAW, "count"),
    type_shares=Array(*_DRAW, "type"),
    sample_stats=Arrays(_DRAW, trailing={}),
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
    stuck=Items(),
    problems=Notes(),
    settled=Value(),
)
_BAYES_RESULT = Fields(
    BayesResult,
    **EVERY_RESULT,
    posterior=POSTERIOR,
    diagnosis=DIAGNOSIS,
    prior=PRIOR,
    covariance_types=Items(),
    structures=Converted(
        Value(),
        lambda structures: [[each.covariance_type.code, *each[1:]] for each in structures],
        lambda stored: tuple(Structure(CovarianceType(code), *rest) for code, *rest in stored),
    ),
    kept=KEPT,
    labels=Array("input_row"),
    uncertainty=Array("input_row"),
)

_EVERY_CLASS_MODEL: dict[str, Field] = {
    "covariance_types": Items(),
    "prior": PRIOR,
    "table": Value(),
}
_ESTIMATED_CLASSES = Fields(
    EstimatedClasses,
    "/estimated_classes",
    **_EVERY_CLASS_MODEL,
    predictive=Fields(ClassMixtures, "/predictive", mixtures=mixtures("."), class_of=Array("component")),
)
_SAMPLED_CLASSES = Fields(
    SampledClasses,
    "/sampled_classes",
    **_EVERY_CLASS_MODEL,
    posterior=POSTERIOR,
    families=Items(),
    diagnosis=DIAGNOSIS,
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
    labels=Array("latest_row"),
    accepted=Array("latest_row"),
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
        prior=PriorGroup("fitted_prior"),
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
