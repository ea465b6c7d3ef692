"""`Comparison`, `Evidence` and `BayesFactor`."""

from bayesmix.analysis.comparison.result import Comparison
from bayesmix.analysis.evidence import BayesFactor, Evidence
from bayesmix.estimators.bayes_mixture import BayesMixture
from bayesmix.estimators.em_mixture import EMMixture
from bayesmix.storage.estimator import Estimator
from bayesmix.storage.fields import Fields, Notes, PriorGroup, Value
from bayesmix.storage.layout import bayes_mixture, em_mixture

# The Bayesian fit lies at the root, where ArviZ looks for it.
_COMPARISON = Fields(
    Comparison,
    "comparison",
    table=Value(),
    models=Value(),
    em=Estimator(EMMixture, em_mixture.RESULT, "/em"),
    bayes=Estimator(BayesMixture, bayes_mixture.RESULT, "/."),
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


SAVED = {
    Comparison: _COMPARISON,
    Evidence: _evidence("evidence"),
    BayesFactor: Fields(BayesFactor, ".", first=_evidence("first"), second=_evidence("second")),
}
