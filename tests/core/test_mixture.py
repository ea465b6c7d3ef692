from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from bayesmix.core import mixture
from bayesmix.core.arrays import outer
from bayesmix.core.mixture import Mixtures

RNG = np.random.default_rng(0)
ROOTS = RNG.normal(size=(2, 3, 3, 5))
GAUSSIANS = Mixtures(
    np.array([[0.2, 0.5, 0.3], [0.6, 0.4, 0.0]]), 2 * RNG.normal(size=(2, 3, 3)), ROOTS @ ROOTS.mT / 5
)
STUDENTS = replace(GAUSSIANS, dof=RNG.uniform(2, 9, (2, 3)))
PRODUCTS = replace(STUDENTS, scales=STUDENTS.scales * np.eye(3), independent=True)
NOISY = replace(
    GAUSSIANS, weights=0.9 * GAUSSIANS.weights, noise_weight=0.1, noise_box=np.outer([-9, 9], [1.0, 2, 3])
)
ALL = pytest.mark.parametrize(
    "stack", [GAUSSIANS, STUDENTS, PRODUCTS, NOISY], ids=["normal", "t", "product", "noise"]
)
X = np.where(RNG.random((40, 3)) < 0.3, np.nan, 2 * RNG.normal(size=(40, 3)))
X[0] = np.nan


def terms_by_scipy(stack, row):
    """wₖ p(x | k) for each draw, with noise last."""
    seen, terms = ~np.isnan(row), stack.weights.copy()
    for at in np.ndindex(terms.shape) if seen.any() else ():
        mean, scale = stack.means[at][seen], stack.scales[at][np.ix_(seen, seen)]
        if stack.dof is None:
            terms[at] *= stats.multivariate_normal.pdf(row[seen], mean, scale)
        elif stack.independent:
            terms[at] *= stats.t.pdf(row[seen], stack.dof[at], mean, np.sqrt(np.diag(scale))).prod()
        else:
            terms[at] *= stats.multivariate_t.pdf(row[seen], mean, scale, stack.dof[at])
    if stack.noise_box is None:
        return terms
    return np.column_stack(
        [terms, np.full(2, stack.noise_weight / np.ptp(stack.noise_box, axis=0)[seen].prod())]
    )


@ALL
def test_densities_match_scipy_with_empty_cells_integrated_out(stack, monkeypatch):
    monkeypatch.setattr(mixture, "BLOCK_NUMBERS", 1)
    rows = np.tile(X, (2, 1))
    terms = np.tile([terms_by_scipy(stack, row) for row in X], (2, 1, 1))
    np.testing.assert_allclose(np.exp(stack.log_joint(rows)), terms.mean(axis=1))
    np.testing.assert_allclose(np.exp(stack.log_density_by_draw(rows)), terms.sum(axis=2).T)
    np.testing.assert_allclose(np.exp(stack.log_density(rows)), terms.sum(axis=2).mean(axis=1))
    for block, shares in stack.responsibilities(rows):
        np.testing.assert_allclose(
            shares.transpose(2, 0, 1), terms[block] / terms[block].sum(axis=2, keepdims=True)
        )


def test_wild_units_change_the_density_only_by_the_jacobian():
    units, rows = np.array([1e-9, 1.0, 1e12]), np.nan_to_num(X)
    scaled = replace(GAUSSIANS, means=(GAUSSIANS.means + 1e4) * units, scales=GAUSSIANS.scales * outer(units))
    np.testing.assert_allclose(
        scaled.log_density((rows + 1e4) * units) + np.log(1e3), GAUSSIANS.log_density(rows)
    )


@ALL
def test_a_far_row_has_a_finite_density_and_shares(stack):
    far = np.full((1, 3), 1e150)
    assert np.isfinite(stack.log_density(far)).all()
    np.testing.assert_allclose(next(stack.responsibilities(far))[1].sum(axis=1), 1)


@ALL
def test_the_cdf_integrates_the_density_and_describes_the_samples(stack):
    marginal, points = stack.marginal([2]).pooled(), np.linspace(-5, 5, 11)
    slopes = (marginal.cdf_by_draw(points + 1e-5) - marginal.cdf_by_draw(points - 1e-5))[0] / 2e-5
    np.testing.assert_allclose(slopes, np.exp(marginal.log_density(points[:, None])), rtol=1e-5)
    rows = stack.sample(2000, np.random.default_rng(1))
    assert stats.kstest(rows[:, 2], lambda x: marginal.cdf_by_draw(x)[0]).pvalue > 1e-3


def test_samples_have_the_components_covariances():
    one = Mixtures(np.ones((1, 1)), GAUSSIANS.means[:1, :1], GAUSSIANS.scales[:1, :1])
    by_draw, labels = GAUSSIANS.sample_by_draw(20_000, np.random.default_rng(2))
    assert stats.binomtest(int((labels[1] == 0).sum()), 20_000, 0.6).pvalue > 1e-3 and labels[1].max() == 1
    for rows in (one.sample(4000, np.random.default_rng(3)), by_draw[0, labels[0] == 0]):
        offsets = rows - one.means[0, 0]
        distances = (offsets * np.linalg.solve(one.scales[0, 0], offsets.T).T).sum(axis=1)
        assert stats.kstest(distances, stats.chi2(3).cdf).pvalue > 1e-3


@pytest.mark.parametrize("stack", [GAUSSIANS, NOISY])
def test_imputation_gives_the_conditional_moments(stack):
    row, grid = np.array([[0.5, np.nan, -1.0]]), np.linspace(-18, 18, 20_001)
    mass = np.exp(stack.log_density(np.where(np.isnan(row), grid[:, None], row)))
    mean = np.average(grid, weights=mass)
    filled, spread = stack.impute(row)
    np.testing.assert_allclose(filled, [[0.5, mean, -1]], rtol=1e-3)
    np.testing.assert_allclose(
        spread, [[0, np.average((grid - mean) ** 2, weights=mass) ** 0.5, 0]], rtol=1e-3
    )
    np.testing.assert_allclose(stack.impute(X)[0][0], np.einsum("sk,skj->j", stack.weights, stack.means) / 2)
