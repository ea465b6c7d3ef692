import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import bayesmix as bm
from bayesmix.core import arviz_compat
from tests.models import oracle
from tests.models.oracle import TYPES, conjugate, hierarchical, independent

BY_COMPONENT = bm.ConjugatePrior([[0, 0], [3, 3], [1, 5]], [0.5, 1, 2], [4, 5, 6], np.eye(2), [1, 2, 3])
PINNED = BY_COMPONENT.pin(0, mean=[0.5, 0.2]).pin(1, covariance=oracle.scale_matrix(2))
CASES = {
    **{f"hierarchical {code}": (hierarchical(3), code, 2) for code in TYPES},
    "conjugate, K = d": (conjugate(2), "VVV", 2),
    "conjugate EEI": (conjugate(2), "EEI", 3),
    "K = 1": (conjugate(2), "VVV", 1),
    "d = 1": (hierarchical(1), "VVV", 2),
    "K = d = 1": (conjugate(1), "EEE", 1),
    "independent": (independent(2), "EEE", 2),
    "independent, d = 1": (independent(1, 0.4), "VVV", 3),
    "independent, unknown scale": (independent(2, 2.5), "VVV", 2),
    "pinned": (PINNED, "VVV", 3),
    "pinned VII": (PINNED, "VII", 3),
}


@pytest.mark.parametrize("case", CASES)
def test_log_density_equals_scipy(case):
    prior, code, count = CASES[case]
    X, parameters = oracle.rows(d=prior.n_features), prior.parameters(count, prior.n_features)
    at, logp = oracle.evaluate(bm.models.mixture(X, count, code, prior=prior))
    expected = oracle.log_prior(parameters, code, at) + oracle.log_dirichlet(
        at["weights"], parameters.concentration
    )
    assert logp == pytest.approx(expected + oracle.log_rows(X, at["weights"], at).sum(), abs=1e-8)


def test_labels_and_known_weights():
    X, labels, weights = oracle.rows(), ["b", None, "a", None, None, "b", None, None, None], [0.2, 0.3, 0.5]
    model = bm.models.mixture(X, 3, prior=conjugate(2), labels=labels, weights=weights)
    at, logp = oracle.evaluate(model)
    allowed = np.array([{"a": [1, 0, 0], "b": [0, 1, 0], None: [1, 1, 1]}[label] for label in labels])
    expected = oracle.log_prior(conjugate(2).parameters(3, 2), "VVV", at)
    assert at["weights"] == pytest.approx(weights)
    assert logp == pytest.approx(expected + oracle.log_rows(X, allowed * weights, at).sum())


@pytest.mark.parametrize(
    "case", ["hierarchical VVV", "hierarchical EII", "hierarchical VVI", "pinned", "independent, d = 1"]
)
def test_prior_predictive_matches_the_prior(case):
    prior, code, count = CASES[case]
    model = bm.models.mixture(oracle.rows(4, prior.n_features), count, code, prior=prior)
    idata = pm.sample_prior_predictive(1500, model=model, random_seed=0)
    drawn = xr.merge([arviz_compat.group_of(idata, group) for group in ("prior", "prior_predictive")])
    expected = prior.sample(count, code, draws=6000, n_rows=4, random_state=1).drop_vars("labels")
    assert set(drawn) == set(expected)
    for name in expected:
        ours, theirs = (np.round(a, 12) for a in (drawn[name].values[0], expected[name].values))
        assert stats.ks_2samp(ours, theirs, method="asymp").pvalue.min() > 1e-4, name


def test_predictive_and_log_likelihood_follow_draws_from_any_sampler():
    X = pd.DataFrame(oracle.rows(6), columns=["mass", "length"], index=list("uvwxyz"))
    model = bm.models.mixture(X, 2, prior=conjugate(2), labels=[None, None, None, None, 0, 1])
    at = {
        "weights": np.array([0.25, 0.75]),
        "means": np.array([[-50.0, 0], [50, 5]]),
        "covariances": np.array([np.eye(2), [[4, 1.5], [1.5, 1]]]),
    }
    dims = {name: ("chain", "draw", *model.named_vars_to_dims[name]) for name in at}
    posterior = xr.Dataset(
        {name: (dims[name], np.broadcast_to(value, (1, 500, *value.shape))) for name, value in at.items()},
        {"chain": [0], "draw": range(500)},
    )
    idata = arviz_compat.inference_data({"posterior": posterior})

    new = pm.sample_posterior_predictive(idata, model, random_seed=0, progressbar=False).posterior_predictive[
        "X"
    ]
    assert new["feature"].values.tolist() == ["mass", "length"]
    assert (new.sel(row="y", feature="mass") < 0).all() and (new.sel(row="z", feature="mass") > 0).all()
    free = new.values[0, :, :4].reshape(-1, 2)
    second = free[free[:, 0] > 0]
    assert len(second) / len(free) == pytest.approx(0.75, abs=0.04)
    np.testing.assert_allclose(np.cov(second.T), at["covariances"][1], rtol=0.15)

    pm.compute_log_likelihood(idata, model=model, progressbar=False)
    weights = at["weights"] * np.vstack([np.ones((4, 2)), np.eye(2)])
    np.testing.assert_allclose(idata.log_likelihood["X"][0, 0], oracle.log_rows(X, weights, at))


def test_a_change_of_units_leaves_the_sampled_density_alone():
    X, units = oracle.rows(30), np.array([1e6, 1e-5])
    densities = []
    for data in (X, X * units + [1e7, 0]):
        model = bm.models.mixture(data, 2)
        point = {name: value + 0.3 for name, value in model.initial_point().items()}
        densities.append(model.compile_logp()(point))
    assert densities[1] == pytest.approx(densities[0] - len(X) * np.log(units).sum(), abs=1e-6)


def test_the_start_follows_a_prior_that_differs_by_component():
    X = np.concatenate([np.linspace(-1, 1, 20), np.linspace(9, 11, 20)])
    for centres in ([[0], [10]], [[10], [0]]):
        model = bm.models.mixture(X, 2, prior=bm.ConjugatePrior(centres, 1, 3, 1), start=X > 5)
        np.testing.assert_allclose(oracle.evaluate(model)[0]["means"], centres, atol=0.5)


def test_rows_with_no_measurement_are_left_out():
    X = np.vstack([[np.nan, np.nan], oracle.rows()])
    assert bm.models.mixture(X, 2).coords["row"] == tuple(range(1, 10))


def test_bad_input():
    X = pd.DataFrame(oracle.rows(), columns=["a", "b"])
    with pytest.raises(ValueError, match="unknown_components"):
        bm.models.mixture(X, [1, 2])
    with pytest.raises(ValueError, match="start has 3 groups"):
        bm.models.mixture(X, 2, start=np.arange(9) % 3)


@pytest.mark.slow
def test_the_compiled_predictive_functions_take_the_draws_of_gibbs():
    geyser = bm.datasets.load("faithful")
    fit, model = (
        bm.BayesMixture(2, "VVV", draws=200, random_state=0).fit(geyser),
        bm.models.mixture(geyser, 2),
    )
    posterior = arviz_compat.group_of(fit.idata_, "posterior")
    idata = arviz_compat.inference_data({"posterior": posterior})
    with model:
        before = pm.sample_prior_predictive(1000, random_seed=0).prior["covariances"].values[0]
        after = pm.sample_posterior_predictive(idata, random_seed=0, progressbar=False).posterior_predictive
        pm.compute_log_likelihood(idata, progressbar=False)
    expected = fit.prior_.sample(2, draws=4000, random_state=1)["covariances"].values
    assert stats.ks_2samp(before, expected, method="asymp").pvalue.min() > 1e-4
    assert stats.ks_2samp(after["X"].values[:, :, 0].reshape(-1, 2), fit.sample(4000)[0]).pvalue.min() > 1e-4
    at = {name: posterior[name].values[1, 7] for name in ("weights", "means", "covariances")}
    rows = oracle.log_rows(bm.models.Blocks(geyser, 2).X, at["weights"], at)
    np.testing.assert_allclose(idata.log_likelihood["X"][1, 7], rows)
