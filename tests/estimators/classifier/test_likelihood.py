import numpy as np
import pytest
from scipy import optimize, special, stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis

import bayesmix as bm
from bayesmix.core.covariance_types import ALL_TYPES
from tests.reference import load, two_groups


def by_em(*arguments, **options):
    return bm.MixtureDiscriminant(*arguments, inference="em", random_state=0, **options)


@pytest.mark.parametrize("name", ["iris", "wine", "diabetes"])
@pytest.mark.parametrize("rounded", [False, True])
def test_one_component_is_lda_and_qda(name, rounded):
    X, y = load(name)
    X = (X / X.std() * 4).round().to_numpy() if rounded else X.to_numpy()
    linear = LinearDiscriminantAnalysis(solver="lsqr").fit(X, y)
    np.testing.assert_allclose(by_em(1, "EEE").fit(X, y).predict_proba(X), linear.predict_proba(X), atol=1e-6)
    quadratic = QuadraticDiscriminantAnalysis(tol=1e-12).fit(X, y)
    # Its divisor depends on the version, so set the trace of each covariance to the one under n.
    for scalings, label in zip(quadratic.scalings_, quadratic.classes_, strict=True):
        scalings *= X[y == label].var(axis=0).sum() / scalings.sum()
    np.testing.assert_allclose(
        by_em(1, "VVV").fit(X, y).predict_proba(X), quadratic.predict_proba(X), atol=1e-6
    )


def test_bic_chooses_among_all_the_types():
    X, y = load("iris")
    fit = by_em(1, sharing="all").fit(X, y)
    assert sorted(fit.model_table_["covariance_type"]) == sorted(ALL_TYPES)
    assert (fit.covariance_type_, fit.n_parameters_) == ("VEV", 38)
    assert (
        fit.bic_ == fit.model_table_["bic"].max() == pytest.approx(2 * fit.log_likelihood_ - 38 * np.log(150))
    )


def test_sharing_decides_which_covariances_are_equal():
    X = np.random.default_rng(0).normal(size=(240, 2)) * np.repeat([1, 1, 0.3, 0.3], 60)[:, None]
    X, y = X + np.repeat([[0, 0], [9, 9], [0, 9], [9, 0]], 60, axis=0), np.repeat([0, 1], 120)
    across, within = (by_em(2, "EEE", sharing=how).fit(X, y).covariances_ for how in ("all", "class"))
    np.testing.assert_allclose(across, across[[3, 0, 1, 2]])
    np.testing.assert_allclose(within, within[[1, 0, 3, 2]])
    assert within[0, 0, 0] > 5 * within[2, 0, 0]
    chosen = by_em((1, 2, 3), ("EII", "EEE")).fit(X, y)
    assert (chosen.sharing_, chosen.n_components_.tolist()) == ("class", [2, 2])


@pytest.mark.parametrize("known", [None, [0.2, 0.8]])
def test_unlabelled_rows_and_empty_cells_reach_the_direct_maximum(known):
    X, group = two_groups(n_rows=60)
    X[:, 0] -= 4 * group
    X[::7, 1] = np.nan
    y = np.where(np.arange(60) < 14, group, np.nan)

    def loss(values):
        shares = special.softmax([0, values[6]]) if known is None else known
        cells = stats.norm(values[:4].reshape(2, 2), np.exp(values[4:6])).logpdf(X[:, None])
        terms = np.where(y[:, None] == [1, 0], -np.inf, np.nansum(cells, axis=2) + np.log(shares))
        return -special.logsumexp(terms, axis=1).sum()

    direct, fit = optimize.minimize(loss, [0, 0, 2, 0, 0, 0, 0]), by_em(1, "EEI", class_prior=known).fit(X, y)
    assert fit.log_likelihood_ == pytest.approx(-direct.fun, abs=1e-4)
    np.testing.assert_allclose(fit.means_.ravel(), direct.x[:4], atol=2e-3)
    assert fit.n_parameters_ == 6 + (known is None)


def test_a_prior_gives_the_posterior_mode():
    X, y = two_groups(n_rows=20)
    prior = bm.ConjugatePrior([1, 1], 2.0, 5, 3.0)
    exact, fit = bm.ConjugatePrior.from_labelled(X, y, prior=prior), by_em(1, "VVV", prior=prior).fit(X, y)
    np.testing.assert_allclose(fit.means_, exact.mean)
    np.testing.assert_allclose(fit.covariances_, exact.scale / (exact.dof + 4)[:, None, None])


def test_a_model_that_cannot_be_fitted_says_what_to_try():
    X, y = two_groups(n_rows=20)
    y[0] = 2
    with pytest.raises(ValueError, match="prior='auto'"):
        by_em(1, "VVV").fit(X, y)
    assert np.isfinite(by_em(1, "VVV", prior="auto").fit(X, y).predict_proba(X)).all()
