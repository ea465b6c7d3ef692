import numpy as np
import pytest

import bayesmix as bm

pytestmark = pytest.mark.filterwarnings("ignore::bayesmix.ConvergenceWarning")
SHORT = {"draws": 20, "tune": 20, "thin": 1, "chains": 2, "random_state": 0}


def test_a_wide_table_keeps_the_mixtures_that_it_needs():
    rng = np.random.default_rng(0)
    corners, X = rng.integers(2, size=(400, 2)), rng.standard_normal((400, 16))
    X[:, :2] += 6 * corners
    fit = bm.MixtureDiscriminant(covariance_type="EII", **SHORT).fit(X, corners.sum(axis=1) % 2)
    assert fit.n_components_.tolist() == [2, 2]


def test_a_wide_table_drops_mixtures_that_describe_it_but_classify_worse():
    """Both classes have the same clear clusters, which only thin out the rows that tell the classes apart."""
    rng = np.random.default_rng(0)
    y, X = np.arange(480) % 2, rng.standard_normal((480, 16))
    X[:, :8] += 3 * rng.standard_normal((6, 8))[rng.integers(6, size=480)] + 3 * rng.standard_normal((480, 1))
    X[:, 8:] += 0.5 * y[:, None]
    assert bm.MixtureDiscriminant(covariance_type="VVI", **SHORT).fit(X, y).n_components_.tolist() == [1, 1]
    assert bm.MixtureDiscriminant(range(1, 7), "VVI", **SHORT).fit(X, y).n_components_.min() > 1


def test_em_takes_a_wide_table_as_it_is_unless_the_rounding_is_stated():
    y = np.arange(480) % 2
    X = np.random.default_rng(0).standard_normal((480, 16)) + 14 * y[:, None]
    X[:, 0] = X[:, 0].round()
    model = bm.MixtureDiscriminant([1, 2], "EEI", inference="em", random_state=0)
    assert model.fit(X[:, :3], y).rounding_ == {"x0": 1}
    assert model.fit(X, y).rounding_ == {}
    assert model.set_params(rounding={"x0": 1}).fit(X, y).rounding_ == {"x0": 1}
