import numpy as np
import pytest

from bayesmix.data.sample import prepare
from bayesmix.spec.priors import HierarchicalPrior, is_given, resolve_prior
from tests.reference import two_groups

X, _ = two_groups()


def test_the_default_follows_the_datas_units():
    rows = X * [1e-6, 1e9] + [1e-3, 0]
    prior = HierarchicalPrior.from_data(rows)
    np.testing.assert_allclose(prior.mean, rows.mean(axis=0))
    covariance = np.cov(rows.T, ddof=0)
    np.testing.assert_allclose(prior.scale_mean, prior.dof * (covariance + covariance * np.eye(2)) / 6)
    assert (prior.dof, prior.scale_dof) == (4, 4) and prior == resolve_prior(None, prepare(rows))


def test_a_far_row_does_not_move_it():
    assert HierarchicalPrior.from_data(np.vstack([X, [1e6, 0]])) == HierarchicalPrior.from_data(X)


def test_only_the_gaps_are_filled_from_data():
    partial = HierarchicalPrior(mean=0, dof=9)
    prior = resolve_prior(partial, prepare(X))
    assert prior.mean.tolist() == [0, 0] and prior.dof == 9 and is_given(prior) and not is_given(partial)


def test_what_does_not_suit_the_data_is_explained():
    with pytest.raises(TypeError, match="must be None"):
        resolve_prior("default", prepare(X))
    with pytest.raises(ValueError, match="mean has 3 features, but the data have 2"):
        resolve_prior(HierarchicalPrior(mean=[0, 0, 0]), prepare(X))
