import numpy as np
import pytest

import bayesmix as bm
from bayesmix.core.covariance_types import DIAGONAL, FULL, SPHERICAL, CovarianceType
from bayesmix.spec.gaussian import SufficientStats, draw_precision_root, given_hyperparameters, update
from bayesmix.spec.parameters import reduce_to_form

X, LABELS = np.random.default_rng(0).normal(size=(30, 2)), np.arange(30) % 3
PRIOR = bm.ConjugatePrior([1.0, 0.0], 2.0, 5.0, [[2.0, 0.5], [0.5, 1.0]]).parameters(4, 2)


def test_memberships_of_one_component_each_are_a_partition():
    weighted, hard = SufficientStats.weighted(X, np.eye(4)[LABELS]), SufficientStats.of(X, LABELS, 4)
    for ours, theirs in zip(weighted, hard, strict=True):
        np.testing.assert_allclose(ours, theirs)


def test_owners_pool_the_scatter_of_their_own_components_only():
    shared, stats = CovarianceType("EEE"), SufficientStats.of(X, LABELS, 4)
    after = update(PRIOR, shared, stats, np.array([0, 0, 1, 1]))
    first_two = update(PRIOR, shared, SufficientStats.of(X[LABELS < 2], LABELS[LABELS < 2], 4))
    np.testing.assert_allclose(after.scale[:2], first_two.scale[:2])
    np.testing.assert_allclose(after.scale[3], update(PRIOR, CovarianceType("VVV"), stats).scale[2])
    assert after.dof.tolist() == [25, 25, 15, 15]


@pytest.mark.parametrize("form", [FULL, DIAGONAL, SPHERICAL])
def test_drawn_precisions_have_the_wishart_mean(form):
    scale, n_draws = reduce_to_form(PRIOR.scale[0], form), 20_000
    roots = draw_precision_root(np.full(n_draws, 5.0), scale, form, np.random.default_rng(0))
    precisions = roots @ roots.mT
    error = precisions.std(axis=0) / np.sqrt(n_draws)
    assert (np.abs(precisions.mean(axis=0) - 5 * np.linalg.inv(scale)) <= 4 * error).all()
    assert not roots[:, 1, 0].any()


def test_a_draw_of_the_hyperparameters_replaces_each_of_them():
    given = given_hyperparameters(PRIOR, 2, {"scale": np.eye(2), "shrinkage": 0.5, "dof": 9.0})
    assert given.dof.tolist() == [9, 9] and given.shrinkage.tolist() == [0.5, 0.5]
    assert (given.scale == np.eye(2)).all()
