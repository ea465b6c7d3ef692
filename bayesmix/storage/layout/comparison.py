"""`Comparison`."""

from bayesmix.analysis.comparison.result import Comparison
from bayesmix.estimators.bayes_mixture import BayesMixture
from bayesmix.estimators.em_mixture import EMMixture
from bayesmix.storage.estimator import Estimator
from bayesmix.storage.fields import Notes, Record, Value
from bayesmix.storage.layout import bayes_mixture, em_mixture

# The Bayesian fit lies at the root, where ArviZ looks for it.
_COMPARISON = Record(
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
SAVED = {Comparison: _COMPARISON}
