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

from bayesmix.core.arguments import whole_number
from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.exceptions import DataWarning, warn
from bayesmix.core.summary import count_of, listing
from bayesmix.data.labels import UNLABELLED, encode_labels, in_class_order, known_labels
from bayesmix.data.table import Table
from bayesmix.models import distributions, likelihood
from bayesmix.models.algebra import Tensor
from bayesmix.models.initial_fit import Components, refined_fit
from bayesmix.models.inputs import allowed_by, require_complete, table_coords
from bayesmix.models.variables import ComponentVariables, proportions
from bayesmix.spec.priors import PriorParameters
from bayesmix.spec.updating import posterior_as_prior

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
    prior = posterior_as_prior(fit, whole_number(n_terms, "n_terms"))
    labels = known_labels(X_new, labels, prior.unlabelled)
    table, terms = prior.schema.read(X_new), [term.for_type(prior.covariance_type) for term in prior.terms]
    kept, components = _measured_rows(table), np.arange(len(terms[0].dof))
    X, parts = table.values[kept], Components.of(_average(terms), prior.covariance_type)
    allowed = allowed_by(_components_of_labels(prior.classes, labels, len(table.values))[kept], components)
    initial = refined_fit(X, np.zeros(allowed.shape), parts, allowed, prior.weights)
    coords = {"component": components.tolist(), **table_coords(table.index, kept, table.columns)}
    with pm.Model(coords=coords) as model:
        weights, means, covariances = _joint_prior(terms, ComponentVariables(parts, initial), prior.weights)
        likelihood.observe(
            "X", X, parts.form, weights if allowed.all() else weights * allowed, means, covariances
        )
    return model


def _components_of_labels(classes: np.ndarray, labels: Any, n_rows: int) -> Ints:
    if labels is None:
        return np.full(n_rows, UNLABELLED)
    if not len(classes):
        raise ValueError("labels needs a fit whose components stand for classes. Fit it with labels too.")
    return in_class_order(*encode_labels(labels, n_rows), tuple(classes.tolist()))[1]


def _measured_rows(table: Table) -> Ints:
    empty = np.isnan(table.values).all(axis=1)
    if empty.all():
        raise ValueError("X_new has no row with a measurement.")
    require_complete(table.values[~empty], table.index[~empty], table.columns)
    if empty.any():
        rows = f"{count_of(int(empty.sum()), 'row')} with no measurement"
        warn(f"Left out of the model: {rows}, at row {listing(table.index[empty])}.", DataWarning)
    return np.flatnonzero(~empty)


def _average(terms: list[PriorParameters]) -> PriorParameters:
    """One conjugate prior in the midst of the terms, with the same values pinned."""
    fields: dict[str, Any] = {
        name: np.mean([getattr(term, name) for term in terms], axis=0) for name in _FIELDS
    }
    return replace(terms[0], **fields)


def _joint_prior(
    terms: list[PriorParameters], variables: ComponentVariables, known: Floats | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Add `weights`, `means` and `covariances`."""
    mean, shrinkage, dof, scale, concentration = (
        np.array([getattr(term.finite(), name) for term in terms]) for name in _FIELDS
    )
    log_probabilities = pt.as_tensor(np.full(len(terms), -np.log(len(terms))))
    if known is None and concentration.shape[1] > 1:
        distribution, counts = (
            distributions.MixtureOf(distributions.Dirichlet(), 1),
            concentration.mean(axis=0) + variables.initial.counts,
        )
        simplex = pm.distributions.transforms.simplex
        weights = distributions.register(
            "weights",
            distribution,
            [log_probabilities, concentration],
            counts / counts.sum(),
            simplex,
            ["component"],
        )
        log_probabilities = distribution.given(weights, log_probabilities, concentration)
    else:
        weights = proportions("weights", concentration[0], "component", known)
    distribution = distributions.MixtureOf(variables.covariance_distribution(), 2)
    covariances = variables.covariances_under(distribution, [log_probabilities, dof, scale])
    if not terms[0].pinned_covariances.all():
        log_probabilities = distribution.given(covariances, log_probabilities, dof, scale)
    distribution = distributions.MixtureOf(variables.mean_distribution(), 2)
    return (
        weights,
        variables.means_under(distribution, [log_probabilities, mean, shrinkage, covariances]),
        covariances,
    )
