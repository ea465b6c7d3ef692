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
from bayesmix.core.arrays import Floats
from bayesmix.data.labels import known_labels
from bayesmix.data.sample import prepare_batch
from bayesmix.em.cases import Cases
from bayesmix.em.decision_directed import label_codes
from bayesmix.models.observation import TableModel, fitted_rows, noted, observe_rows
from bayesmix.models.symbolic import distributions
from bayesmix.models.symbolic.algebra import Tensor
from bayesmix.models.symbolic.likelihood import MixtureInputs
from bayesmix.models.symbolic.variables import ComponentVariables
from bayesmix.spec.parameters import posterior_as_prior
from bayesmix.spec.priors import PriorParameters
from bayesmix.spec.specification import Marks

_FIELDS = ("mean", "shrinkage", "dof", "scale", "concentration")


def updated(fit: Any, X_new: Any, *, labels: Any = None, n_terms: int = 200, errors: Any = None) -> pm.Model:
    """A model of new rows whose prior is the joint posterior of `fit`.

    Parameters
    ----------
    fit : a fitted BayesMixture or RecursiveMixture
        With K unknown, the model is conditional on its `n_components_`.
    X_new : table with the fit's columns
        They are taken as rounded and censored as the fit's were.
    labels : (n,), optional
        Known classes, among the fit's `classes_`, with None or NaN where unknown.
    n_terms : int
        The most conjugate posteriors that the prior is a mixture of.
    errors : of the new rows, as in `fit`

    Returns
    -------
    pm.Model
        With `weights`, `means` and `covariances` in the fit's order of components, and the observed `X`.
    """
    prior = posterior_as_prior(fit, whole_number(n_terms, "n_terms"))
    labels = known_labels(X_new, labels, prior.unlabelled)
    sample = noted(prepare_batch(X_new, prior.schema, errors=errors, reader="the model"))
    if not len(fitted := sample.rows.fitted):
        raise ValueError("X_new has no row with a measurement that the fit would use.")
    terms = [term.for_type(prior.covariance_type) for term in prior.terms]
    rows, components = fitted_rows(sample), np.arange(len(terms[0].dof))
    if labels is not None and not len(prior.classes):
        raise ValueError("labels needs a fit whose components stand for classes. Fit it with labels too.")
    known = label_codes(labels, len(sample.rows.values), prior.classes, len(components))[fitted]
    cases = Cases.of(sample.training, Marks(labels=known if known.max() >= 0 else None), len(components))
    variables = ComponentVariables.of(cases, _average(terms), prior.covariance_type, prior.weights)
    with TableModel.of(rows, prior.schema, component=components.tolist()) as model:
        given = MixtureInputs(*_joint_prior(terms, variables, prior.weights), cases.allowed)
        # The old rows tell all components apart.
        observe_rows(rows, prior.schema, variables.form, given, components)
    return model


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
        distribution = distributions.MixtureOf(distributions.Dirichlet(concentration.shape[1:]), 1)
        weights = variables.weights_under(distribution, [log_probabilities, concentration])
        log_probabilities = distribution.given(weights, log_probabilities, concentration)
    else:
        weights = variables.weights(known)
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
