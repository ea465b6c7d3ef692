import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special

import bayesmix as bm
from tests.models import oracle

X = oracle.rows()


def row_densities(model, at_seed=0):
    with model:
        pm.Deterministic("rows", pm.logp(model["X"], X))
    return oracle.evaluate(model, at_seed)[0]


def test_one_lkj_covariance_replaces_the_inverse_wishart():
    blocks = bm.models.Blocks(X, 3, prior=oracle.conjugate(2))
    with pm.Model() as model:
        root, _, _ = pm.LKJCholeskyCov(
            "root", n=2, eta=2, sd_dist=pm.Exponential.dist(1), store_in_trace=False
        )
        covariance = pm.Deterministic("covariance", root @ root.T)
        blocks.observe(blocks.weights(), blocks.means(covariance), covariance)
    at = row_densities(model)
    at["covariances"] = [at["covariance"]] * 3
    np.testing.assert_allclose(at["rows"], oracle.log_rows(X, at["weights"], at))


def test_weights_and_means_may_differ_by_row_inside_a_named_model():
    blocks, dose = bm.models.Blocks(X, 2, prior=oracle.conjugate(2)), np.linspace(-1, 1, len(X))
    with pm.Model() as model:
        slope = pm.Normal("slope")
        with pm.Model("inner"):
            covariances = blocks.covariances()
            means = blocks.means(covariances) + slope * dose[:, None, None]
        blocks.observe(pt.exp(slope * np.outer(dose, [0, 1])), means, covariances)
    at = row_densities(model)
    weights = special.softmax(at["slope"] * np.outer(dose, [0, 1]), axis=1)
    inner = {name: at[f"inner::{name}"] for name in ("means", "covariances")}
    np.testing.assert_allclose(at["rows"], oracle.log_rows(X - at["slope"] * dose[:, None], weights, inner))
    assert pm.draw(model["X"], random_seed=0).shape == X.shape


def test_do_fixes_a_variable():
    model = pm.do(bm.models.mixture(X, 2, prior=oracle.conjugate(2)), {"weights": np.array([0.1, 0.9])})
    at, logp = oracle.evaluate(model)
    prior = oracle.log_prior(oracle.conjugate(2).parameters(2, 2), "VVV", at)
    assert logp == pytest.approx(prior + oracle.log_rows(X, [0.1, 0.9], at).sum())


def test_wrong_shapes_are_named():
    blocks = bm.models.Blocks(X, 3)
    with pm.Model(), pytest.raises(ValueError, match=r"means has shape \(2, 3\)"):
        blocks.observe(np.ones(3), np.zeros((2, 3)), np.eye(2))
    with pm.Model(coords={"component": range(5)}), pytest.raises(ValueError, match="'component' has 5"):
        blocks.weights()
