from types import SimpleNamespace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special

import bayesmix as bm
from bayesmix.core import arviz_compat
from bayesmix.core.covariance_types import CovarianceType
from bayesmix.data.sample import prepare
from bayesmix.spec.parameters import PosteriorAsPrior, posterior_as_prior
from tests.models import oracle
from tests.reference import load

X = pd.DataFrame(oracle.rows(), columns=["a", "b"])
TERMS = [
    bm.ConjugatePrior([[0, 0], [3, 3]], [2, 3], 6, 4 * np.eye(2), [2, 9]),
    bm.ConjugatePrior([[0.5, -1], [3, 4]], [4, 1], 8, oracle.scale_matrix(2), [6, 3]),
]


class KnownPosterior(SimpleNamespace):
    """Stands for a fit whose posterior is 0.3 of one conjugate term and 0.7 of another."""

    def __init__(self, terms, code="VVV", weights=None):
        super().__init__(terms=terms, code=code, weights=weights and np.array(weights))


@posterior_as_prior.register
def _(fit: KnownPosterior, n_terms):
    first, second = (term.parameters(2, 2) for term in fit.terms)
    terms = [first] * 3 + [second] * 7
    return PosteriorAsPrior(terms, CovarianceType(fit.code), fit.weights, np.arange(0), prepare(X).schema)


@pytest.mark.parametrize(
    ("terms", "code", "weights"),
    [
        (TERMS, "VVV", None),
        (TERMS, "EII", [0.4, 0.6]),
        ([term.pin(1, [3, 3], np.eye(2)) for term in TERMS], "VVV", None),
    ],
)
def test_the_prior_is_the_joint_posterior(terms, code, weights):
    at, logp = oracle.evaluate(bm.models.updated(KnownPosterior(terms, code, weights), X[["b", "a"]]))
    each = [
        oracle.log_prior(term.parameters(2, 2), code, at)
        + (0 if weights else oracle.log_dirichlet(at["weights"], term.concentration))
        for term in terms
    ]
    expected = special.logsumexp(each, b=[0.3, 0.7]) + oracle.log_rows(X, weights or at["weights"], at).sum()
    assert logp == pytest.approx(expected)


def test_prior_draws_keep_the_dependence_between_parameters():
    model = bm.models.updated(KnownPosterior(TERMS, "VVI"), X)
    weights, means = pm.draw([model["weights"], model["means"]], 1000, random_seed=0)
    product = weights[:, 0] * means[:, 0, 1]
    oracle.assert_centred(product[None], 0.3 * 0 + 0.7 * (6 / 9) * -1)


def test_labels_name_the_classes_of_the_fit():
    fit = bm.BayesMixture(2, prior=TERMS[0], random_state=0)
    fit.fit(X, labels=["x", "y"] * 4 + ["x"])
    at, logp = oracle.evaluate(bm.models.updated(fit, X[:2], labels=["y", None], n_terms=3))
    after = bm.ConjugatePrior.from_labelled(X, ["x", "y"] * 4 + ["x"], prior=TERMS[0]).parameters(2, 2)
    prior = oracle.log_prior(after, "VVV", at) + oracle.log_dirichlet(at["weights"], after.concentration)
    assert logp == pytest.approx(prior + oracle.log_rows(X[:2], at["weights"] * [[0, 1], [1, 1]], at).sum())


def test_bad_input():
    with pytest.raises(TypeError, match="BayesMixture or a RecursiveMixture"):
        bm.models.updated(SimpleNamespace(), X)
    with pytest.raises(ValueError, match="no row with a measurement"):
        bm.models.updated(KnownPosterior(TERMS), X * np.nan)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", ["BayesMixture", "RecursiveMixture"])
def test_nuts_agrees_with_a_batch_fit_of_all_rows(estimator):
    geyser = load("faithful")[0]
    options = {"prior": bm.HierarchicalPrior.from_data(geyser), "rounding": None, "random_state": 0}
    first, batch = (
        getattr(bm, estimator)(2, "VVV", **options).fit(geyser[:136]),
        bm.BayesMixture(2, "VVV", **options).fit(geyser),
    )
    model = bm.models.updated(first, geyser[136:])
    idata = pm.sample(700, tune=400, chains=2, cores=1, model=model, random_seed=0, progressbar=False)
    ours, theirs = arviz_compat.group_of(idata, "posterior"), arviz_compat.group_of(batch.idata_, "posterior")
    for name in ("weights", "means", "covariances"):
        oracle.assert_agree(ours[name].values, theirs[name].values)
