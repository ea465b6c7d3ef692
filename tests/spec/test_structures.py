import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from bayesmix.estimators.base import result_of
from bayesmix.spec.priors import count_log_prior
from bayesmix.spec.structures import default_structures
from tests.reference import separated_clusters, two_groups

pytestmark = pytest.mark.filterwarnings("ignore::bayesmix.ConvergenceWarning")
SHORT = {"draws": 100, "tune": 200, "thin": 1, "random_state": 0}
X, _ = two_groups()


@pytest.mark.parametrize("d", [1, 2, 5])
def test_prior_predictive_cells_lie_near_the_data(d):
    rows = np.random.default_rng(0).normal(size=(200, d))
    prior = bm.HierarchicalPrior.from_data(rows)
    models = [
        (prior, "VVV"),
        *((each.prior, each.covariance_type.code) for each in default_structures(prior)),
    ]
    for own, code in models:
        cells = own.sample(1, code, draws=20_000, n_rows=1, random_state=0)["X"].to_numpy()
        assert (np.abs(cells - rows.mean(axis=0)) < 10 * rows.std(axis=0)).mean() > 0.95


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("count", [1, 3])
def test_clear_clusters_in_many_columns_are_counted(count, mapped):
    rows, labels = separated_clusters(150, 20, count, np.random.default_rng(0), mapped)
    fit = bm.BayesMixture(**SHORT).fit(rows)
    assert fit.n_components_ == count and adjusted_rand_score(fit.labels_, labels) > 0.98
    assert fit.covariance_type_.endswith("I") != mapped


def test_the_default_does_not_depend_on_the_columns_units():
    plain, scaled = (bm.BayesMixture(**SHORT).fit(rows) for rows in (X, X * [2.0**20, 2.0**-9]))
    np.testing.assert_allclose(plain.covariance_type_posterior_, scaled.covariance_type_posterior_, atol=1e-6)
    np.testing.assert_allclose(plain.n_clusters_posterior_, scaled.n_clusters_posterior_, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "types", "count_prior"),
    [
        ({}, ["EEI", "VVI", "EEE", "VVV"], "poisson"),
        ({"n_components_prior": "uniform"}, ["EEI", "VVI", "EEE", "VVV"], "uniform"),
        ({"covariance_type": "tied"}, ["EEE"], "geometric"),
        ({"covariance_type": ["VVV", "EII"]}, ["EII", "VVV"], "geometric"),
        ({"prior": bm.HierarchicalPrior(shrinkage_rate=50)}, ["VVV"], "geometric"),
    ],
)
def test_only_what_is_left_open_adapts(options, types, count_prior):
    fit = bm.BayesMixture(**SHORT | {"draws": 10, "tune": 10} | options).fit(X)
    assert fit.covariance_type_posterior_.index.tolist() == types
    assert fit.covariance_type_posterior_.sum() == pytest.approx(1)
    np.testing.assert_allclose(result_of(fit).posterior.log_count_prior, count_log_prior("auto", count_prior))


def test_a_given_rate_keeps_an_exponential_prior_on_the_shrinkage():
    assert bm.HierarchicalPrior.from_data(X, shrinkage_rate=50).shrinkage_shape == 1
