"""A fit's posterior as the prior for new rows.

Given the allocations and hyperparameters the posterior is conjugate, so the joint posterior is a mixture of
conjugate ones over their draws. The chain rule splits that into p(w) p(Σ | w) p(μ | w, Σ), each a mixture of the
same terms, reweighted by what came before. No dependence between the parameters is lost.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from sklearn.utils.validation import check_is_fitted

from bayesmix.core.arguments import whole_number
from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.covariance_types import parse_type
from bayesmix.core.exceptions import DataWarning, warn
from bayesmix.core.summary import count_of, listing
from bayesmix.data.labels import UNLABELLED, encode_labels, in_class_order
from bayesmix.data.table import Table
from bayesmix.models import laws, likelihood
from bayesmix.models.algebra import Tensor
from bayesmix.models.anchor import refined_anchor
from bayesmix.models.blocks import allowed_by, components_of
from bayesmix.models.inputs import require_complete, table_coords
from bayesmix.models.variables import ComponentVariables, proportions
from bayesmix.spec.priors import PriorParameters

_FIELDS = ("mean", "shrinkage", "dof", "scale", "concentration")


def updated(fit: Any, X_new: Any, *, labels: Any = None, n_terms: int = 200) -> pm.Model:
    """A model of new rows whose prior is the joint posterior of `fit`.

    Parameters
    ----------
    fit : a fitted BayesMixture or RecursiveMixture
        With K unknown, the model is conditional on its `n_components_`.
    X_new : table with the fit's columns and no missing cells
    labels : (n,), optional
        Known classes, among the fit's `classes_`, with None or NaN where unknown.
    n_terms : int
        The most conjugate posteriors that the prior is a mixture of.

    Returns
    -------
    pm.Model
        With `weights`, `means` and `covariances` in the fit's order of components, and the observed `X`.
    """
    if not hasattr(fit, "_conjugate_posteriors"):
        raise TypeError(f"fit must be a BayesMixture or a RecursiveMixture, not {type(fit).__name__}.")
    check_is_fitted(fit)
    table = fit._schema.read(X_new)
    kept = _measured_rows(table)
    X, kind = table.values[kept], parse_type(fit.covariance_type_, len(table.columns), conjugate=True)
    terms = fit._conjugate_posteriors(whole_number(n_terms, "n_terms"))
    probabilities = np.full(len(terms), 1 / len(terms))
    terms = [term.for_type(kind) for term, share in zip(terms, probabilities, strict=True) if share > 0]
    probabilities = np.compress(np.greater(probabilities, 0), probabilities) / np.sum(probabilities)
    known = None if fit.weights is None else np.divide(fit.weights, np.sum(fit.weights))

    parts = components_of(_average(terms, probabilities), kind)
    allowed = allowed_by(
        _components_of_labels(fit, labels, len(table.values))[kept], np.arange(len(parts.owners))
    )
    variables = ComponentVariables(parts, refined_anchor(X, np.zeros(allowed.shape), parts, allowed, known))
    coords = {"component": range(len(parts.owners)), **table_coords(table.index, kept, table.columns)}
    with pm.Model(coords=coords) as model:
        weights, means, covariances = _joint_prior(terms, probabilities, variables, known)
        likelihood.observe(
            "X", X, kind.form, weights if allowed.all() else weights * allowed, means, covariances
        )
    return model


def _components_of_labels(fit: Any, labels: Any, n_rows: int) -> Ints:
    if labels is None:
        return np.full(n_rows, UNLABELLED)
    named = tuple(np.asarray(getattr(fit, "classes_", [])).tolist())
    if not named:
        raise ValueError("labels needs a fit whose components stand for classes. Fit it with labels too.")
    return in_class_order(*encode_labels(labels, n_rows), named)[1]


def _measured_rows(table: Table) -> Ints:
    empty = np.isnan(table.values).all(axis=1)
    if empty.all():
        raise ValueError("X_new has no row with a measurement.")
    require_complete(table.values[~empty], table.index[~empty], table.columns)
    if empty.any():
        rows = f"{count_of(int(empty.sum()), 'row')} with no measurement"
        warn(f"Left out of the model: {rows}, at row {listing(table.index[empty])}.", DataWarning)
    return np.flatnonzero(~empty)


def _average(terms: list[PriorParameters], probabilities: Floats) -> PriorParameters:
    """One conjugate prior in the midst of the terms, with the same values pinned."""
    fields: dict[str, Any] = {
        name: np.average([getattr(term, name) for term in terms], 0, probabilities) for name in _FIELDS
    }
    return replace(terms[0], **fields)


def _joint_prior(
    terms: list[PriorParameters], probabilities: Floats, variables: ComponentVariables, known: Floats | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Add `weights`, `means` and `covariances`."""
    mean, shrinkage, dof, scale, concentration = (
        np.array([getattr(term.finite(), name) for term in terms]) for name in _FIELDS
    )
    log_probabilities = pt.as_tensor(np.log(probabilities))
    if known is None and concentration.shape[1] > 1:
        law, counts = laws.Blend(laws.Dirichlet(), 1), probabilities @ concentration + variables.anchor.counts
        simplex = pm.distributions.transforms.simplex
        weights = laws.register(
            "weights", law, [log_probabilities, concentration], counts / counts.sum(), simplex, ["component"]
        )
        log_probabilities = law.given(weights, log_probabilities, concentration)
    else:
        weights = proportions("weights", concentration[0], "component", known)
    law = laws.Blend(variables.covariance_law(), 2)
    covariances = variables.covariances_under(law, [log_probabilities, dof, scale])
    if not terms[0].pinned_covariances.all():
        log_probabilities = law.given(covariances, log_probabilities, dof, scale)
    law = laws.Blend(variables.mean_law(), 2)
    return weights, variables.means_under(law, [log_probabilities, mean, shrinkage, covariances]), covariances
