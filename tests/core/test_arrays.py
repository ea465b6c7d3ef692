import numpy as np
from scipy import special

from bayesmix.core.arrays import evenly_spaced, log_sum_exp, missing_patterns


def test_log_sum_exp_is_scipys():
    values = np.array([[1e4, 1e4 - 1], [-np.inf, -np.inf], [-np.inf, -1e4]])
    np.testing.assert_allclose(log_sum_exp(values, 1), special.logsumexp(values, axis=1))


def test_missing_patterns_cover_each_row_once():
    X = np.where(np.random.default_rng(0).random((50, 3)) < 0.4, np.nan, 1.0)
    patterns = missing_patterns(X)
    assert sorted(np.concatenate([rows for rows, _ in patterns])) == list(range(50))
    for rows, seen in patterns:
        assert (~np.isnan(X[rows]) == np.isin(range(3), seen)).all()


def test_evenly_spaced_never_repeats():
    assert evenly_spaced(3, 10).tolist() == [0, 1, 2] and evenly_spaced(11, 3).tolist() == [0, 5, 10]
