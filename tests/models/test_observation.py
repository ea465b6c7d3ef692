"""Cells that are empty, inexact or categorical, parameters that differ by row, and new rows."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bayesmix as bm
from bayesmix.core import arviz_compat
from bayesmix.core.mixture import Mixtures
from bayesmix.data.sample import prepare
from bayesmix.models.observation import recordings_from
from bayesmix.models.symbolic import algebra
from tests.models import oracle

PRIOR = oracle.conjugate(2)
GAPPY = pd.DataFrame(oracle.rows(), columns=["a", "b"]).mask(np.eye(9, 2, dtype=bool))
MIXED = GAPPY.assign(sex=list("fmfmfmffm"), size=["s", "l", None, "m", "s", "l", "s", "m", "l"])
DEVIATIONS = np.random.default_rng(0).uniform(0.2, 1, (9, 2))
CELLS = {
    "empty": {},
    "errors": {"errors": DEVIATIONS},
    "correlated errors": {"errors": DEVIATIONS[:, :, None] * DEVIATIONS[:, None] * (0.5 + np.eye(2))},
    "censored": {"censoring": {"a": (None, 2.5)}},
    "all at once": {"rounding": {"b": 0.5}, "censoring": {"a": (0, None)}, "errors": DEVIATIONS},
}


def by_row(model):
    """The variables at a random point, with each row's log-likelihood as `rows`."""
    with model:
        pm.Deterministic("rows", pm.logp(model["X"], model["X_data"]))
    return oracle.evaluate(model)[0]


def log_gaussians(X, means, covariances):
    """(n, K), for means (K, d) and covariances (n, K, d, d), over each row's measured cells."""
    return np.array(
        [
            [
                stats.multivariate_normal(m[seen], c[seen][:, seen]).logpdf(x[seen])
                for m, c in zip(means, own, strict=True)
            ]
            for x, seen, own in zip(X, ~np.isnan(X), covariances, strict=True)
        ]
    )


def assert_gradient(model):
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    point = 0.3 * np.random.default_rng(0).normal(
        size=sum(each.size for each in model.initial_point().values())
    )
    slopes = [
        (function(point + step)[0] - function(point - step)[0]) / 2e-6 for step in 1e-6 * np.eye(len(point))
    ]
    np.testing.assert_allclose(function(point)[1], slopes, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("code", ["VVV", "VVI"])
@pytest.mark.parametrize("case", CELLS)
def test_rows_have_the_likelihood_that_the_estimators_give_them(case, code):
    at = by_row(bm.models.mixture(GAPPY, 2, code, prior=PRIOR, **CELLS[case]))
    rows = prepare(GAPPY, intervals=True, given_prior=True, **CELLS[case]).observed
    mixture = Mixtures(*(at[name][None] for name in ("weights", "means", "covariances")))
    np.testing.assert_allclose(at["rows"], mixture.log_density_by_draw(rows)[0], atol=1e-8)


@pytest.mark.parametrize("case", ["correlated errors", "all at once"])
def test_the_gradient_is_that_of_finite_differences(case):
    options = CELLS[case] | {"prior": oracle.hierarchical(2), "categorical": ["sex", "size"]}
    assert_gradient(bm.models.mixture(MIXED, 2, **options))


def test_covariances_may_differ_by_row():
    blocks, dose = bm.models.Blocks(GAPPY, 2, prior=PRIOR), np.linspace(-1, 1, 9)
    with pm.Model() as model:
        covariances, factors = blocks.covariances(), pt.exp(pm.Normal("slope") * dose)
        blocks.observe(
            blocks.weights(), blocks.means(covariances), covariances * factors[:, None, None, None]
        )
    assert_gradient(model)
    at = by_row(model)
    own = at["covariances"] * np.exp(at["slope"] * dose)[:, None, None, None]
    terms = np.log(at["weights"]) + log_gaussians(blocks.X, at["means"], own)
    np.testing.assert_allclose(at["rows"], special.logsumexp(terms, axis=1))
    np.testing.assert_allclose(at["X_membership"], special.softmax(terms, axis=1), atol=1e-6)


def test_the_kernels_equal_their_graphs():
    """The graphs serve for JAX and for second derivatives."""
    rng, matrices = np.random.default_rng(0), np.array([oracle.scale_matrix(2), 2 * np.eye(2)])
    cases = {
        algebra.from_ratios: [*rng.normal(size=(3, 2, 3)), [3.0, 1, 2]],
        algebra.coloured: [rng.normal(size=(2, 2)), matrices],
        algebra.from_triangles: [rng.normal(size=(2, 3)), np.linalg.cholesky(matrices), [1.0]],
        algebra.mixture_rows: [GAPPY.values, [[0.3, 0.7]], [np.eye(2)], [matrices], matrices[:1], [1.0]],
    }
    for fused, values in cases.items():
        tensors = [pt.as_tensor(np.array(each)) for each in values]
        np.testing.assert_allclose(fused(*tensors)[0].eval(), fused.graph(*tensors)[0].eval())


@pytest.mark.parametrize("columns", [["a", "b"], []])
def test_categorical_columns(columns):
    table, prior = MIXED[[*columns, "sex", "size"]], PRIOR if columns else None
    model = bm.models.mixture(table, 2, prior=prior, categorical=["sex", "size"])
    logp, at = oracle.evaluate(model)[1], by_row(model)
    shares = pd.DataFrame(at["category_probabilities"], columns=model.coords["category"]).assign(none=1.0)
    np.testing.assert_allclose([shares.filter(like=name).sum(axis=1) for name in ("sex", "size")], 1)
    terms = np.log(at["weights"]) + sum(
        np.log(shares[[f"{name}={cell}" if pd.notna(cell) else "none" for cell in table[name]]].values.T)
        for name in ("sex", "size")
    )
    if columns:
        terms += log_gaussians(GAPPY.values, at["means"], [at["covariances"]] * 9)
        gaussians = oracle.log_prior(PRIOR.parameters(2, 2), "VVV", at)
        # A uniform density on three categories is 2.
        expected = gaussians + oracle.log_dirichlet(at["weights"], [1.5, 1.5]) + 2 * np.log(2)
        assert logp == pytest.approx(expected + at["rows"].sum())
    np.testing.assert_allclose(at["rows"], special.logsumexp(terms, axis=1))


def test_simulated_rows_are_recorded_as_the_data_were():
    options = {"rounding": {"b": 0.5}, "censoring": {"a": (None, 10)}, "errors": np.tile([0, 2.0], (9, 1))}
    blocks = bm.models.Blocks(
        MIXED.assign(b=MIXED["b"].round()), 2, prior=PRIOR, categorical=["size"], **options
    )
    with pm.Model():
        shares = np.array([[0.2, 0.3, 0.5], [1, 0, 0]])
        rows = blocks.observe([0.75, 0.25], np.array([[0, 0], [50, 0]]), np.eye(2), shares)
    a, b, size = pm.draw(rows, 400, random_seed=0).reshape(-1, 3).T
    assert a.max() == 10 and (b % 0.5 == 0).all() and (size[a == 10] == 0).all()
    assert (a == 10).mean() == pytest.approx(0.25, abs=0.03) and b.var() == pytest.approx(5, rel=0.1)
    np.testing.assert_allclose(np.bincount(size[a < 10].astype(int)) / (a < 10).sum(), shares[0], atol=0.04)


def test_an_uneven_grid_reaches_simulated_rows_and_the_trace():
    x = np.log(np.repeat([1, 2, 3, 4, 5, 6], [200, 120, 70, 40, 20, 10]))
    model = bm.models.mixture(x, 1, prior=bm.ConjugatePrior(1, np.inf, np.inf, 0.01), censoring=None)
    assert recordings_from(model["X_recording"].get_value()) == [
        prepare(x, intervals=True, censoring=None).schema.recordings["x0"]
    ]
    assert set(np.exp(pm.draw(model["X"], random_seed=0)).round(6).ravel()) <= {2, 3, 4}


@pytest.mark.parametrize(
    "build",
    [
        lambda X: bm.models.mixture(X, 2, prior=PRIOR, labels=[0, 1] + [None] * 7, errors=DEVIATIONS),
        lambda X: bm.models.discriminant(X, [0, 1] * 4 + [None], prior=PRIOR, censoring={"a": (-50, None)}),
        lambda X: bm.models.unknown_components(X, [1, 2], prior=PRIOR),
    ],
)
def test_set_data_reads_a_table_by_its_columns_and_index(build):
    model, new = build(GAPPY), pd.DataFrame({"b": [0.5, np.nan, 4], "a": [1.0, 2, 3]}, list("xyz"))
    pm.set_data({"X": new}, model=model)
    at = by_row(model)
    terms = log_gaussians(new[["a", "b"]].values, at["means"], [at["covariances"]] * 3)
    np.testing.assert_allclose(
        at["rows"], special.logsumexp(terms, b=at.get("X_weights", at["weights"]), axis=1)
    )
    tables = arviz_compat.group_of(pm.sample_prior_predictive(2, model=model), "prior_predictive")
    assert tables["X"].shape == (1, 2, 3, 2) and tables["row"].values.tolist() == list("xyz")


def test_rows_and_covariates_are_set_together_in_any_model():
    blocks = bm.models.Blocks(GAPPY, 2, prior=PRIOR)
    with pm.Model(coords=blocks.coords) as model:
        dose, covariances = pm.Data("dose", np.arange(9.0), dims="row"), blocks.covariances()
        blocks.observe(pt.stack([dose, 8 - dose], axis=1), blocks.means(covariances), covariances)
        pm.set_data({"X_data": GAPPY[:2]}, coords={"row": [0, 1]})
        with pytest.raises(ValueError, match="differ in number"):
            pytensor.function([], model["X_membership"])()
        pm.set_data({"dose": [0.0, 8.0]})
    assert oracle.evaluate(model)[0]["X_membership"].tolist() == [[0, 1], [1, 0]]
