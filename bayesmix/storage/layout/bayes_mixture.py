"""`BayesMixture`, and the posterior that a classifier has too."""

from bayesmix.core.cells import Cells
from bayesmix.core.covariance_types import CovarianceType
from bayesmix.core.draws import Draws
from bayesmix.estimators.bayes_mixture import BayesMixture, BayesResult
from bayesmix.posterior.diagnostics import Diagnosis
from bayesmix.posterior.result import Posterior
from bayesmix.spec.priors.base import DIMS
from bayesmix.spec.structures import Structure
from bayesmix.storage.estimator import Estimator
from bayesmix.storage.fields import Array, Arrays, Converted, Fields, Items, Notes, Relabelled, Value
from bayesmix.storage.layout.shared import EVERY_RESULT, KEPT, LEVELS, MATRIX, PRIOR, categories, mixtures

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
RESULT = Fields(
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

SAVED = {BayesMixture: Estimator(BayesMixture, RESULT), Diagnosis: DIAGNOSIS}
