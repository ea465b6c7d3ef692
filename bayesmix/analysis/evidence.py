"""The marginal likelihood p(D | M), and Bayes factors."""

import hashlib
import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from bayesmix.core.arguments import is_auto
from bayesmix.core.cells import Cells
from bayesmix.core.exceptions import ConvergenceWarning, DataWarning, Note, Report, warn
from bayesmix.core.run import Run
from bayesmix.core.runtime import Seed, resolve_seed
from bayesmix.core.summary import count_of
from bayesmix.data.labels import known_labels
from bayesmix.data.sample import Sample, prepare
from bayesmix.spec.engines import check_engine
from bayesmix.spec.priors import Prior, is_given
from bayesmix.spec.resolver import specify
from bayesmix.spec.specification import Specification

_METHODS = ("auto", "bridge", "smc")
# Kass & Raftery 1995, section 3.2: the least 2 log B for each reading.
_READINGS = ((10, "very strong"), (6, "strong"), (2, "positive"), (0, "not worth more than a bare mention"))


@dataclass(frozen=True, repr=False)
class Evidence:
    """An estimate of log p(D | M), in the data's own units.

    Attributes
    ----------
    value, standard_error : float
        The estimate and its Monte Carlo error.
    n_components : int, or None if K was summed over
    covariance_type : str
    method : {"bridge", "smc"}
    prior : the prior, with whatever was set from the data
    n_rows : int
    fingerprint : str
        A digest of the rows and labels, whatever their order.
    """

    value: float
    standard_error: float
    n_components: int | None
    covariance_type: str
    method: str
    prior: Prior
    n_rows: int
    fingerprint: str

    @property
    def model(self) -> str:
        count = "K unknown" if self.n_components is None else count_of(self.n_components, "component")
        return f"{self.covariance_type} with {count}"

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        return (
            f"Evidence(log p(D) = {self.value:.3f} ± {self.standard_error:.3f}; {self.model}, "
            f"{count_of(self.n_rows, 'row')})"
        )


@dataclass(frozen=True, repr=False)
class BayesFactor:
    """B = p(D | first) / p(D | second). Its `value` is 2 log B, on the scale of a difference in BIC."""

    first: Evidence
    second: Evidence

    @property
    def value(self) -> float:
        """2 log B. It is positive if the data favour the first model."""
        return 2 * (self.first.value - self.second.value)

    @property
    def standard_error(self) -> float:
        """The Monte Carlo error of 2 log B."""
        return 2 * math.hypot(self.first.standard_error, self.second.standard_error)

    @property
    def favoured(self) -> Evidence:
        return self.first if self.value >= 0 else self.second

    @property
    def reading(self) -> str:
        """How strongly the data speak for `favoured`, in the words of Kass & Raftery 1995."""
        return next(words for least, words in _READINGS if abs(self.value) >= least)

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        other = self.second if self.value >= 0 else self.first
        names = [self.favoured.model, other.model]
        if names[0] == names[1]:
            names = ["the first", "the second"][:: 1 if self.value >= 0 else -1]
        doubt = "; Monte Carlo error could reverse it" if abs(self.value) < 2 * self.standard_error else ""
        return (
            f"BayesFactor(2 log B = {self.value:.2f} ± {self.standard_error:.2f}; the evidence for {names[0]} "
            f"over {names[1]} is {self.reading}{doubt})"
        )


def _fingerprint(sample: Sample, spec: Specification) -> str:
    """Of the rows as they were given, and of which cells count by a probability in place of a density."""
    schema, values = sample.schema, sample.rows.fitted_values
    rows = np.nan_to_num(values, nan=np.inf) + 0.0
    columns = np.argsort(
        [hashlib.sha256(np.sort(column).tobytes()).hexdigest() for column in rows.T], kind="stable"
    )
    table = np.column_stack([rows[:, columns], spec.labels])
    digest = hashlib.sha256(table[np.lexsort(table.T)].tobytes())
    digest.update(repr((table.shape, sorted(schema.rounding.values()))).encode())
    cells = Cells.of(replace(schema.column_map, projection=None).apply(schema.cells(values))[0])
    digest.update(
        (cells.exact == np.isnan(values))[:, columns].sum(axis=0).tobytes() * (not cells.plain.all())
    )
    return digest.hexdigest()[:16]


def log_evidence(
    X: Any,
    n_components: Any,
    covariance_type: str = "VVV",
    *,
    prior: Prior | None = None,
    n_components_prior: Any = None,
    labels: Any = None,
    unlabelled: Any = "warn",
    weights: Any = None,
    sample_weight: Any = None,
    method: str = "auto",
    effort: float = 1.0,
    columns: Any = None,
    screen: bool = True,
    rounding: Any = "auto",
    censoring: Any = "auto",
    log_columns: Any = None,
    reduce: Any = None,
    random_state: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Evidence:
    """The log marginal likelihood of a Gaussian mixture, with its Monte Carlo error.

    Parameters
    ----------
    X : array or table of shape (n, d)
        Empty cells are integrated out, and a rounded or censored one counts by the probability of its interval.
    n_components : int, iterable of int or "auto"
        K, which counts empty components too. Several are averaged over `n_components_prior`.
    covariance_type, prior, n_components_prior, weights, unlabelled : as for `BayesMixture`
    labels : array of shape (n,), optional
        The known class of some rows. The result is then the probability of the rows and these labels together.
    sample_weight : as for `BayesMixture.fit`
    method : {"auto", "bridge", "smc"}
        "bridge" is bridge sampling over all label permutations (Frühwirth-Schnatter 2004), for up to 12
        components. "smc" is sequential Monte Carlo with rejuvenation (Chopin 2002). "auto"
        bridges, and if that leaves a large error also filters, and keeps the more precise.
    effort : float
        Multiplies the number of draws or particles. Four times the effort halves the error.
    columns, screen, rounding, censoring, log_columns, reduce : as for `BayesMixture`
        The evidence is of the table's own columns, so that with logs can be compared to that without.
    random_state, n_jobs, progress : as for `BayesMixture`
    """
    if method not in _METHODS:
        raise ValueError(f"method={method!r} must be 'auto', 'bridge' or 'smc'.")
    if not isinstance(effort, Real) or not 0 < effort < math.inf:
        raise ValueError(f"effort={effort!r} must be a positive number.")
    given = is_given(prior)
    reading = {"columns": columns, "screen": screen, "rounding": rounding, "censoring": censoring}
    for name, value in (("log_columns", log_columns), ("reduce", reduce)):
        reading[name] = None if prior is not None and is_auto(value) else value
    # Evidences under different counts are to be compared, so every copy of a row counts under all of them.
    reading |= {"sample_weight": sample_weight, "fixed_count": True}
    sample = prepare(X, intervals=True, given_prior=given, min_rows=1 if given else 2, **reading)
    spec = specify(
        sample,
        n_components,
        covariance_type,
        prior,
        n_components_prior=n_components_prior,
        labels=known_labels(X, labels, unlabelled),
        weights=weights,
    )
    for note in sample.notes:
        warn(note, DataWarning)
    run = Run(seed=resolve_seed(random_state), n_jobs=n_jobs, progress=progress)
    return evidence_of(sample, spec, run, warn, method, float(effort))


def evidence_of(
    sample: Sample, spec: Specification, run: Run, report: Report, method: str = "auto", effort: float = 1.0
) -> Evidence:
    """`log_evidence`, once the table has been read. Of `run`, only the seed, jobs and progress bar count."""
    from bayesmix.sampling.smc.evidence import estimate_evidence
    from bayesmix.sampling.smc.filter import TOO_NOISY

    X, cells, log_changes = sample.for_evidence()
    spec = replace(spec, X=X, cells=cells)
    check_engine("evidence", spec)
    used, value, error, met_ties = estimate_evidence(spec, method, effort, run)
    if met_ties:
        text = (
            "Ties: the sampler met clusters whose rows all share one value in a column. Their likelihood has no "
            "bound, so the evidence may be far too high. If the column is rounded, give its step with rounding=."
        )
        report(Note("tied partitions", text), DataWarning)
    count = spec.most_components if spec.fixed else None
    evidence = Evidence(
        value + float(log_changes.sum()),
        error,
        count,
        spec.covariance_type.code,
        used,
        spec.stated_priors[0],
        len(spec.X),
        _fingerprint(sample, spec),
    )
    if not error <= TOO_NOISY:
        text = (
            f"The log evidence of {evidence.model} is too noisy to use: its standard error is {error:.2g}, and an "
            "estimate that rough is often further off still. Raise effort, or use fewer components or columns."
        )
        report(Note("noisy evidence", text), ConvergenceWarning)
    return evidence


def bayes_factor(evidence_1: Evidence, evidence_2: Evidence) -> BayesFactor:
    """Compare two results of `log_evidence` for the same data. A positive 2 log B favours the first."""
    for name, evidence in (("evidence_1", evidence_1), ("evidence_2", evidence_2)):
        if not isinstance(evidence, Evidence):
            raise TypeError(f"{name} must be a result of log_evidence, not a {type(evidence).__name__}.")
    if evidence_1.fingerprint != evidence_2.fingerprint:
        raise ValueError(
            f"These evidences are of different data ({evidence_1.n_rows:,} and {evidence_2.n_rows:,} rows), so their "
            "ratio means nothing. Give both the same rows, columns, units and labels; if only one has a prior, "
            "pass screen=False so that neither sets anything aside."
        )
    return BayesFactor(evidence_1, evidence_2)
