"""What `compare` adds on request: the evidence, cross-validation and prior sensitivity."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from bayesmix.analysis.evidence import Evidence, evidence_of
from bayesmix.core import arviz_compat
from bayesmix.core.exceptions import ConvergenceWarning, Note, Report
from bayesmix.core.run import Run
from bayesmix.core.summary import listing
from bayesmix.data.sample import Sample
from bayesmix.estimators.base import fitted_to, result_of
from bayesmix.estimators.bayes_mixture import BayesMixture
from bayesmix.spec.priors import Prior
from bayesmix.spec.resolver import specify

WIDENING = 10.0
_WORST_PARETO_K = 0.7  # Vehtari, Gelman & Gabry 2017


def _evidence(sample: Sample, fit: BayesMixture, count: int, report: Report) -> Evidence:
    run = Run(seed=fit.seed_, n_jobs=fit.n_jobs, progress=fit.progress)
    return evidence_of(sample, specify(sample, count, fit.covariance_type_, fit.prior_), run, report)


def _refit(sample: Sample, fit: BayesMixture, **changes: Any) -> BayesMixture:
    """Its doubts would read as if they were about the main fit, so the caller words its own."""
    return fitted_to(clone(fit).set_params(**changes), sample, lambda note, category: None)


def evidences(sample: Sample, fit: BayesMixture, counts: Iterable[int], report: Report) -> pd.DataFrame:
    found = {count: _evidence(sample, fit, count, report) for count in counts}
    rows = {count: (each.value, each.standard_error) for count, each in found.items()}
    return pd.DataFrame.from_dict(rows, orient="index", columns=["log_evidence", "log_evidence_error"])


def leave_one_out(sample: Sample, fit: BayesMixture, counts: Iterable[int], report: Report) -> pd.DataFrame:
    """PSIS-LOO of a fit with each fixed number of components."""
    rows, doubtful = {}, []
    for count in counts:
        fixed = _refit(sample, fit, n_components=count, n_components_prior=None)
        rows[count] = arviz_compat.loo(fixed.compute_log_likelihood())
        if rows[count][2] > _WORST_PARETO_K or fixed.diagnostics_.stuck:
            doubtful.append(count)
    if doubtful:
        text = (
            f"PSIS-LOO is rough for {listing(doubtful)} components: single rows sway the fit (Pareto k above "
            f"{_WORST_PARETO_K}), or a chain stuck. For a close call, cross-validate BayesMixture.score instead."
        )
        report(Note("rough LOO", text, counts=doubtful), ConvergenceWarning)
    return pd.DataFrame.from_dict(rows, orient="index", columns=["elpd_loo", "elpd_loo_error", "pareto_k"])


def widened(prior: Any, factor: float) -> Prior:
    """The prior with the variance of the means `factor` times as large. Bayes factors depend on that most."""
    if hasattr(prior, "shrinkage_rate"):
        return replace(prior, shrinkage_rate=prior.shrinkage_rate * factor)
    if hasattr(prior, "mean_covariance"):
        return replace(prior, mean_covariance=prior.mean_covariance * factor)
    return replace(prior, shrinkage=prior.shrinkage / factor)


def sensitivity(sample: Sample, fit: BayesMixture, report: Report) -> pd.DataFrame:
    """The posterior of the number of clusters under a wider and a narrower prior, for the most probable type."""
    columns, masses = {}, np.exp(result_of(fit).posterior.log_count_prior)
    same = {
        "covariance_type": fit.covariance_type_,
        "n_components_prior": {count: mass for count, mass in enumerate(masses) if mass},
    }
    for name, factor in (("wider", WIDENING), ("narrower", 1 / WIDENING)):
        other = _refit(sample, fit, prior=widened(fit.prior_, factor), **same)
        columns[f"{name}_prior"] = other.n_clusters_posterior_
        if not other.converged_:
            text = f"Under the {name} prior: {other.diagnostics_.problems[0]}"
            report(Note("sensitivity", text), ConvergenceWarning)
    return pd.DataFrame(columns)
