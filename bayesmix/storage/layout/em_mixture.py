"""`EMMixture`."""

from bayesmix.em.fitting import Estimate
from bayesmix.em.table import ModelTable
from bayesmix.estimators.em_mixture import EMMixture, EMResult
from bayesmix.storage.estimator import Estimator
from bayesmix.storage.fields import Array, ByModel, Fields, Notes, Value
from bayesmix.storage.layout.shared import EVERY_RESULT, KEPT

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
RESULT = Fields(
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

SAVED = {EMMixture: Estimator(EMMixture, RESULT)}
