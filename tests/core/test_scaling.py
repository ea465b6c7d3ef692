import numpy as np
import pytest

from bayesmix.core.scaling import Scaling, robust_moments, robust_spread

X = np.random.default_rng(0).multivariate_normal([5, -3], [[4, 1], [1, 1]], 2000)


def test_clean_rows_give_the_ordinary_moments():
    for found, expected in zip(
        robust_moments(X), (X.mean(axis=0), X.std(axis=0), np.corrcoef(X.T)), strict=True
    ):
        np.testing.assert_allclose(found, expected)
    np.testing.assert_allclose(robust_spread(X)[1], [2, 1], rtol=0.08)


def test_a_far_row_and_empty_cells_hardly_matter():
    dirty = np.vstack([X, [1e12, np.nan], [np.nan, -1e9]])
    for found, expected in zip(robust_moments(dirty), robust_moments(X), strict=True):
        np.testing.assert_allclose(found, expected, rtol=0.04)


@pytest.mark.parametrize("constant", [0.0, 0.1, 1e9])
def test_a_constant_column_keeps_its_units(constant):
    scaling = Scaling.of(np.full((30, 1), constant))
    assert scaling.scale == 1 and scaling.centre == constant


def test_scaling_follows_the_units_and_undoes_itself():
    rows = X * [1e-6, 1e9]
    scaling = Scaling.of(rows)
    np.testing.assert_allclose(scaling.apply(rows), Scaling.of(X).apply(X), atol=1e-12)
    np.testing.assert_allclose(scaling.undo(scaling.apply(rows)), rows)
    standard = scaling.apply_to_covariances(np.cov(rows.T, ddof=0))
    np.testing.assert_allclose(standard, np.corrcoef(X.T))
    np.testing.assert_allclose(scaling.undo_covariances(standard), np.cov(rows.T, ddof=0))
    assert np.ptp(Scaling.of(rows).common().scale) == 0


def test_the_jacobian_counts_measured_cells():
    scaling = Scaling(np.zeros(2), np.array([2.0, 5.0]))
    assert scaling.log_jacobian(np.array([[1, 1], [1, np.nan]])) == pytest.approx(-np.log(20))
