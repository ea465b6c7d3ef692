"""`DecisionDirected`."""

from bayesmix.em.decision_monitoring import DecisionHistory, DecisionTotals
from bayesmix.estimators.decision_directed import DecisionDirected, DecisionResult
from bayesmix.spec.gaussian import SufficientStats
from bayesmix.storage.estimator import Estimator
from bayesmix.storage.fields import Array, Fields, Notes, Value
from bayesmix.storage.layout.shared import EVERY_RESULT, MATRIX, MODEL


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
RESULT = Fields(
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

SAVED = {DecisionDirected: Estimator(DecisionDirected, RESULT)}
