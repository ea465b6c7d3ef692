"""The marginal likelihood p(D | M), and Bayes factors."""

import hashlib
import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from bayesmix.core.exceptions import ConvergenceWarning, DataWarning, Report, warn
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
_TOO_NOISY = 0.5  # two such errors span one step of the scale below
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
    """Of the rows as they were given: how rounded ones are spread depends on their order."""
    rows = np.nan_to_num(sample.rows.values[sample.rows.fitted], nan=np.inf) + 0.0
    columns = np.argsort(
        [hashlib.sha256(np.sort(column).tobytes()).hexdigest() for column in rows.T], kind="stable"
    )
    table = np.column_stack([rows[:, columns], spec.labels])
    digest = hashlib.sha256(table[np.lexsort(table.T)].tobytes())
    digest.update(repr((table.shape, sorted(sample.schema.rounding.values()))).encode())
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
    method: str = "auto",
    effort: float = 1.0,
    columns: Any = None,
    screen: bool = True,
    rounding: Any = "auto",
    random_state: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Evidence:
    """The log marginal likelihood of a Gaussian mixture, with its Monte Carlo error.

    Parameters
    ----------
    X : array or table of shape (n, d)
        Empty cells are integrated out.
    n_components : int, iterable of int or "auto"
        K, which counts empty components too. Several are averaged over `n_components_prior`.
    covariance_type, prior, n_components_prior, weights, unlabelled : as for `BayesMixture`
    labels : array of shape (n,), optional
        The known class of some rows. The result is then the probability of the rows and these labels together.
    method : {"auto", "bridge", "smc"}
        "bridge" is bridge sampling over all label permutations (Frühwirth-Schnatter 2004), for up to 12
        components. "smc" is sequential Monte Carlo with rejuvenation (Chopin 2002), for complete rows. "auto"
        bridges, and if that leaves a large error also filters, and keeps the more precise.
    effort : float
        Multiplies the number of draws or particles. Four times the effort halves the error.
    columns, screen, rounding, random_state, n_jobs, progress : as for `BayesMixture`
    """
    if method not in _METHODS:
        raise ValueError(f"method={method!r} must be 'auto', 'bridge' or 'smc'.")
    if not isinstance(effort, Real) or not 0 < effort < math.inf:
        raise ValueError(f"effort={effort!r} must be a positive number.")
    given = is_given(prior)
    sample = prepare(
        X, columns=columns, screen=screen, rounding=rounding, given_prior=given, min_rows=1 if given else 2
    )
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
    from bayesmix.sampling.smc.islands import Workers

    check_engine("evidence", spec)
    if spec.cells is not None:
        report(
            "The evidence takes points, not intervals: it is that of the table with each rounded or censored value "
            "spread over its interval. So it can differ from what the posterior of K implies.",
            DataWarning,
        )
    used, value, error, notes = estimate_evidence(
        replace(spec, cells=None), method, effort, run.seed, Workers(run.n_jobs, run.progress)
    )
    for note in notes:
        report(note, DataWarning)
    count = spec.most_components if spec.fixed else None
    evidence = Evidence(
        value,
        error,
        count,
        spec.covariance_type.code,
        used,
        spec.stated_priors[0],
        len(spec.X),
        _fingerprint(sample, spec),
    )
    if not error <= _TOO_NOISY:
        report(
            f"The log evidence of {evidence.model} is too noisy to use: its standard error is {error:.2g}, and an "
            "estimate that rough is often further off still. Raise effort, or use fewer components or columns.",
            ConvergenceWarning,
        )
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
