import numpy as np
import pymc as pm
import pytest
import xarray as xr

import bayesmix as bm
from bayesmix.core import arviz_compat
from tests.models import oracle
from tests.reference import EXACT

X, PRIOR = oracle.rows(), oracle.conjugate(2)


def test_log_density_and_conditional_probabilities_equal_scipy():
    model = bm.models.unknown_components(X, "auto", "VVI", prior=PRIOR, n_components_prior={1: 0.2, 3: 0.8})
    subsets, chances = np.vstack([np.eye(3), np.ones(3)]), np.array([0.2 / 3] * 3 + [0.8])
    at, logp = oracle.evaluate(model, subset=np.array(1))
    weights = subsets * at["shares"] / (subsets @ at["shares"])[:, None]
    joint = np.log(chances) + [oracle.log_rows(X, each, at).sum() for each in weights]
    prior = oracle.log_prior(PRIOR.parameters(3, 2), "VVI", at) + oracle.log_dirichlet(
        at["shares"], [1.5] * 3
    )
    odds = np.exp(joint - joint.max())
    assert logp == pytest.approx(prior + joint[1])
    assert (at["n_components"], at["weights"].tolist()) == (1, [0, 1, 0])
    np.testing.assert_allclose(
        at["n_components_probability"], np.array([odds[:3].sum(), odds[3]]) / odds.sum()
    )


@pytest.mark.parametrize("most", [4, 8])
def test_the_prior_predictive_has_the_prior_on_the_count(most):
    model = bm.models.unknown_components(
        X, range(1, most + 1), "EII", prior=PRIOR, n_components_prior="uniform"
    )
    counts, weights = pm.draw([model["n_components"], model["weights"]], 2000, random_seed=0)
    np.testing.assert_allclose(np.bincount(counts)[1:] / 2000, 1 / most, atol=0.035)
    np.testing.assert_array_equal((weights > 0).sum(axis=1), counts)


def test_chains_that_disagree_on_the_count_get_a_warning():
    draws = np.repeat(np.eye(2)[:, None], 200, axis=1) + np.random.default_rng(0).uniform(
        0, 1e-3, (2, 200, 2)
    )
    posterior = xr.Dataset(
        {"n_components_probability": (("chain", "draw", "count"), draws)}, {"count": [2, 3]}
    )
    with pytest.warns(bm.ConvergenceWarning, match="unreliable"):
        shares = bm.models.n_components_posterior(arviz_compat.inference_data({"posterior": posterior}))
    assert shares.to_dict() == pytest.approx({2: 0.5, 3: 0.5}, abs=0.01)


def test_one_candidate_is_refused():
    with pytest.raises(ValueError, match=r"models\.mixture"):
        bm.models.unknown_components(X, 3)


@pytest.mark.slow
@pytest.mark.exact
@pytest.mark.parametrize("case", EXACT, ids=["d = 1", "d = 2"])
def test_the_posterior_of_the_count_is_exact(case):
    prior = bm.ConjugatePrior(**case["prior"])
    model = bm.models.unknown_components(case["X"], range(1, 5), prior=prior, n_components_prior="uniform")
    idata = pm.sample(1500, tune=500, chains=2, cores=1, model=model, random_seed=0, progressbar=False)
    shares = bm.models.n_components_posterior(idata)
    np.testing.assert_allclose(shares, case["answers"]["VVV"]["n_components_posterior"], atol=0.05)
