"""`Evidence` and `BayesFactor`."""

from bayesmix.analysis.evidence import BayesFactor, Evidence
from bayesmix.storage.fields import PriorGroup, Record, Value


def _evidence(path: str) -> Record:
    return Record(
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
    Evidence: _evidence("evidence"),
    BayesFactor: Record(BayesFactor, ".", first=_evidence("first"), second=_evidence("second")),
}
