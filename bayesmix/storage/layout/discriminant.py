"""`MixtureDiscriminant`."""

from bayesmix.core.class_mixtures import ClassMixtures
from bayesmix.estimators.classifier.estimator import MixtureDiscriminant
from bayesmix.estimators.classifier.fitted import DiscriminantResult, EstimatedClasses, SampledClasses
from bayesmix.storage.estimator import Estimator
from bayesmix.storage.fields import Array, Either, Field, Fields, Items, Value
from bayesmix.storage.layout.bayes_mixture import DIAGNOSIS, POSTERIOR
from bayesmix.storage.layout.shared import EVERY_RESULT, KEPT, PRIOR, mixtures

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
RESULT = Fields(
    DiscriminantResult,
    **EVERY_RESULT,
    model=Either(_ESTIMATED_CLASSES, _SAMPLED_CLASSES),
    kept=KEPT,
    labels=Array("input_row"),
    powers=Array("row_or_feature"),
)

SAVED = {MixtureDiscriminant: Estimator(MixtureDiscriminant, RESULT)}
