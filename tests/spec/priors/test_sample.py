import numpy as np
import pytest
from scipy import stats

from bayesmix import ConjugatePrior, HierarchicalPrior, IndependentPrior
from bayesmix.core.covariance_types import CONJUGATE_TYPES
from tests.reference import load

SCALE = np.array([[2, 0.9], [0.9, 1]])


def follows(values, distribution):
    return stats.kstest(np.asarray(values), distribution.cdf).pvalue > 1e-4


@pytest.mark.parametrize("code", CONJUGATE_TYPES)
def test_conjugate_draws_follow_the_definition(code):
    draws = ConjugatePrior([1, -1], 0.5, 4.5, SCALE, 2).sample(3, code, draws=4000, n_rows=1, random_state=0)
    covariances, means = draws.covariances.to_numpy(), draws.means.to_numpy()
    for j, scale in enumerate([1.5, 1.5] if code.endswith("II") else [2, 1]):
        assert follows(covariances[:, 2, j, j], stats.invgamma(3.5 / 2, scale=scale / 2))
    white = np.linalg.solve(np.linalg.cholesky(covariances[:, 2] / 0.5), (means[:, 2] - [1, -1])[..., None])
    assert follows(white.ravel(), stats.norm()) and follows(draws.weights[:, 0], stats.beta(2, 4))
    assert follows(draws.X[:, 0, 1], stats.t(3.5, -1, np.sqrt(3 * scale / 3.5)))
    assert (covariances[:, 0] == covariances[:, 1]).all() == code.startswith("E")
    if code.endswith("I"):
        assert not covariances[..., 0, 1].any()
    else:
        assert follows(covariances[:, 0].sum(axis=(1, 2)), stats.invgamma(3.5 / 2, scale=SCALE.sum() / 2))


@pytest.mark.parametrize(("code", "mean"), [("VVV", 2), ("VVI", 2), ("VII", 1.5)])
def test_hierarchical_draws_follow_the_definition(code, mean):
    draws = HierarchicalPrior(mean=0, scale_mean=SCALE, scale_dof=3, dof=4, shrinkage_rate=10).sample(
        2, code, draws=4000, random_state=0
    )
    assert follows(draws.scale[:, 0, 0], stats.gamma(1.5, scale=mean / 1.5))
    assert follows(draws.shrinkage, stats.expon(scale=0.1))
    variances = draws.covariances[:, 1, 0, 0]
    assert follows(draws.scale[:, 0, 0] / variances, stats.chi2(3))
    assert follows(draws.means[:, 1, 0] * np.sqrt(draws.shrinkage / variances), stats.norm())


def test_richardson_and_greens_prior():
    draws = IndependentPrior.richardson_green([2.0, 5, 12]).sample(2, draws=4000, random_state=0)
    beta = draws.scale[:, 0, 0] / 2
    assert follows(draws.means[:, 0, 0], stats.norm(7, 10)) and follows(beta, stats.gamma(0.2, scale=10))
    assert follows(beta / draws.covariances[:, 1, 0, 0], stats.gamma(2))


@pytest.mark.parametrize(
    "prior", [IndependentPrior.richardson_green(load("iris")[0]), ConjugatePrior(0, 1, 1.2, SCALE)]
)
def test_vague_priors_can_draw_although_some_matrices_are_nearly_singular(prior):
    draws = prior.sample(2, draws=5000, n_rows=1, random_state=0)
    assert all(np.isfinite(values).all() for values in draws.values())


def test_a_seed_repeats_the_draws():
    prior = ConjugatePrior(0, 1, 4, SCALE)
    assert prior.sample(2, draws=3, n_rows=4, random_state=1).equals(
        prior.sample(2, draws=3, n_rows=4, random_state=1)
    )
