"""The number of components as a variable, on a product space (Carlin & Chib 1995; Godsill 2001).

The model holds the largest K components, and a discrete variable says which are in use. The others follow their
prior, and any subset of Dirichlet shares is again Dirichlet once renormalised, so each subset of size K is exactly
the K-component model.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from bayesmix.core import arviz_compat
from bayesmix.core.arguments import is_auto
from bayesmix.core.arrays import Bools, Floats
from bayesmix.core.exceptions import ConvergenceWarning, warn
from bayesmix.models.observation import TableModel, fitted_rows, observe_rows, read
from bayesmix.models.symbolic.algebra import Tensor, log_or_minus_infinity, log_sum_exp
from bayesmix.models.symbolic.likelihood import MixtureInputs, parameters_of
from bayesmix.models.symbolic.variables import ComponentVariables, cases_of, proportions
from bayesmix.posterior.diagnostics import LEAST_ESS, WORST_RHAT
from bayesmix.spec.gaussian import wishart_dof
from bayesmix.spec.priors import is_given
from bayesmix.spec.resolver import specify

# Up to here every subset is listed, so that any component can be dropped. Beyond, only the last one can.
_MOST_FOR_SUBSETS = 6
# The start is held as if so few rows stood behind it: see `_loosened`.
_INITIAL_ROWS = 3.0


def unknown_components(
    X: Any,
    n_components: object,
    covariance_type: str = "VVV",
    *,
    prior: Any = None,
    n_components_prior: Any = None,
    columns: Iterable[object] | None = None,
    screen: bool = True,
    rounding: Any = "auto",
    censoring: Any = "auto",
    errors: Any = None,
) -> pm.Model:
    """A mixture whose number of components is unknown. Read p(K | X) from its trace with `n_components_posterior`.

    Parameters
    ----------
    n_components : iterable of int, or "auto" for 1 to 6
    n_components_prior : None, "uniform", a mapping or a frozen SciPy distribution

    The other arguments are those of `mixture`.

    Returns
    -------
    pm.Model
        With `n_components`, and `n_components_probability`, its distribution given the continuous variables.
        `weights` is zero for the components that are not in use.
    """
    options = {"columns": columns, "screen": screen, "rounding": rounding, "censoring": censoring}
    sample = read(X, is_given(prior), errors=errors, **options)
    if is_auto(n_components) and not isinstance(n_components_prior, Mapping):
        n_components = range(1, _MOST_FOR_SUBSETS + 1)
    spec = specify(sample, n_components, covariance_type, prior, n_components_prior=n_components_prior)
    if spec.fixed:
        raise ValueError(
            f"n_components={n_components!r} leaves one candidate. List several, such as range(1, 5), or use "
            "models.mixture."
        )
    counts = np.flatnonzero(np.isfinite(spec.log_count_prior))
    subsets, log_prior = _subsets(counts.tolist(), spec.log_count_prior)
    variables = _loosened(ComponentVariables.of(cases_of(spec), spec.prior, spec.covariance_type))
    rows, schema = fitted_rows(sample), sample.schema
    with TableModel.of(rows, schema, component=range(counts[-1]), count=counts.tolist()) as model:
        shares = proportions("shares", spec.prior.concentration, "component")
        covariances = variables.covariances()
        means = variables.means(covariances)
        subset = pm.Categorical("subset", p=np.exp(log_prior))
        in_use = pt.as_tensor(subsets.astype(float))[subset]
        weights = pm.Deterministic("weights", shares * in_use / (shares * in_use).sum(), dims="component")
        pm.Deterministic("n_components", pt.as_tensor(subsets.sum(axis=1))[subset])
        observed = observe_rows(rows, schema, variables.form, MixtureInputs(weights, means, covariances))
        unweighted = np.ones(counts[-1]), *parameters_of(observed)[1:]
        densities = observed.tag.rows.log_terms(model.rvs_to_values[observed], *unweighted)[1].T
        of_size = subsets.sum(axis=1) == counts[:, None]
        probabilities = (of_size * _subset_probabilities(subsets, log_prior, shares, densities)).sum(axis=1)
        pm.Deterministic("n_components_probability", probabilities, dims="count")
    return model


def _subsets(counts: list[int], log_count_prior: Floats) -> tuple[Bools, Floats]:
    """The sets of components that may be in use, (S, K), and the log prior probability of each."""
    most = counts[-1]
    members = [
        chosen
        for count in counts
        for chosen in combinations(range(most if most <= _MOST_FOR_SUBSETS else count), count)
    ]
    subsets = np.array([np.isin(np.arange(most), chosen) for chosen in members])
    sizes = subsets.sum(axis=1)
    return subsets, log_count_prior[sizes] - np.log(np.bincount(sizes)[sizes])


def _loosened(variables: ComponentVariables) -> ComponentVariables:
    """With the rough fit held loosely, since any of its components may fall back to its prior."""
    fit, prior = variables.fit, variables.prior.finite()
    excess = np.maximum(fit.concentration - prior.concentration - _INITIAL_ROWS, 0)
    dof, (form, d) = fit.dof - excess, (variables.form, fit.mean.shape[1])
    scale = fit.scale * (wishart_dof(dof, form, d) / wishart_dof(fit.dof, form, d))[:, None, None]
    return replace(variables, fit=replace(fit, shrinkage=fit.shrinkage - excess, dof=dof, scale=scale))


def _subset_probabilities(subsets: Bools, log_prior: Floats, shares: Tensor, log_densities: Tensor) -> Tensor:
    used = shares * subsets
    log_weights = log_or_minus_infinity(used / used.sum(axis=1, keepdims=True))
    log_joint = log_prior + log_sum_exp(log_weights[:, :, None] + log_densities, 1).sum(axis=1)
    return pt.exp(log_joint - log_sum_exp(log_joint, 0))


def n_components_posterior(idata: Any) -> pd.Series:
    """p(K | X), indexed by K, from a trace of `unknown_components`. Warns if the chains have not mixed over K.

    It is the mean of `n_components_probability`, which has less Monte Carlo error than counting `n_components`.
    """
    posterior = arviz_compat.group_of(idata, "posterior")
    if "n_components_probability" not in posterior:
        raise ValueError("The trace has no n_components_probability. Sample a model from unknown_components.")
    draws = posterior["n_components_probability"].transpose("chain", "draw", "count")
    counts = draws["count"].to_numpy()
    expected = draws.to_numpy() @ counts
    ess, rhat = float(arviz_compat.ess(expected)), float(arviz_compat.rhat(expected))
    if np.ptp(expected) < 1e-6 or not (ess >= LEAST_ESS and rhat <= WORST_RHAT):
        warn(
            f"The chains have moved little between numbers of components (ESS {ess:.0f}, R-hat {rhat:.2f}), so "
            "p(K | X) is unreliable. Take more draws, or use BayesMixture, whose jumps mix much faster.",
            ConvergenceWarning,
        )
    return pd.Series(draws.mean(("chain", "draw")), pd.Index(counts, name="n_components"), name="probability")
