import numpy as np
import pytest

from bayesmix.core.draws import Draws
from bayesmix.core.mixture import Mixtures
from bayesmix.posterior.diagnostics import diagnose
from bayesmix.posterior.pooling import cluster_shares, pool
from bayesmix.posterior.relabelling import permuted, relabel
from bayesmix.posterior.result import Posterior
from bayesmix.spec.priors import count_log_prior

RNG = np.random.default_rng(0)
MEANS, VARIANCES = np.array([[-5.0], [0.0], [0.3]]), np.array([1.0, 0.05, 6.0])
ROWS = (MEANS[:, 0] + np.sqrt(VARIANCES) * RNG.normal(size=(50, 3))).reshape(-1, 1)


def scattered(n_draws, seed=0):
    """Draws in which the last two components differ by their variance, and overlap in their means."""
    rng = np.random.default_rng(seed)
    variances = VARIANCES * np.exp(rng.normal(0, 0.1, (n_draws, 3)))
    means = MEANS + rng.normal(size=(n_draws, 3, 1)) * np.sqrt(VARIANCES / 50)[:, None]
    return Mixtures(rng.dirichlet([50] * 3, n_draws), means, variances[..., None, None])


def shuffled(mixtures):
    orders = np.random.default_rng(1).permuted(np.tile(np.arange(3), (len(mixtures.weights), 1)), axis=1)
    return permuted(mixtures, orders)


def test_it_undoes_switching_that_sorting_by_the_mean_cannot():
    truth = scattered(500)
    mixed = shuffled(truth)
    assert (truth.means[:, 1] > truth.means[:, 2]).mean() > 0.1
    orders = relabel(mixed, np.arange(500.0), ROWS, np.zeros(3, int))
    np.testing.assert_array_equal(permuted(mixed, orders).scales, truth.scales)


def test_identified_components_keep_their_places():
    orders = relabel(shuffled(scattered(100)), np.zeros(100), ROWS, np.array([0, 1, 0]))
    assert (orders[:, 1] == 1).all() and set(orders[:, 0]) == {0, 2}


def test_an_earlier_order_is_kept():
    truth = scattered(100)
    previous = permuted(truth.take(slice(1)), np.array([[2, 0, 1]]))
    assert (relabel(truth, np.zeros(100), ROWS, np.zeros(3, int), previous) == [2, 0, 1]).all()


def test_pooling_keeps_each_draws_mass_and_moments():
    reference = Mixtures(np.array([[0.5, 0.5]]), np.array([[[-3.0], [3.0]]]), np.ones((1, 2, 1, 1)))
    weights = np.array([[0.2, 0.5, 0.3], [0.0, 1.0, 0.0]])
    means = np.array([[2.0, -3.0, 4.0], [9.0, 0.0, 9.0]])[..., None]
    draws = Mixtures(weights, means, np.ones((2, 3, 1, 1)))
    pooled = pool(draws, cluster_shares(draws, reference, np.linspace(-5, 5, 40)[:, None], np.zeros(3, int)))
    np.testing.assert_allclose(pooled.weights, 0.5)
    np.testing.assert_allclose(pooled.means[..., 0], [[-3, 3.2], [0, 0]], atol=1e-12)
    np.testing.assert_allclose(pooled.scales[0, :, 0, 0], [1, 1 + 0.4 * 1.2**2 + 0.6 * 0.8**2])


def diagnosis_of(mixtures):
    parts = [
        part.reshape(4, -1, *part.shape[1:]) for part in (mixtures.weights, mixtures.means, mixtures.scales)
    ]
    log_likelihood = mixtures.log_density_by_draw(ROWS).sum(axis=1).reshape(4, -1)
    draws = Draws(*parts, np.full(parts[0].shape, 50), log_likelihood)
    return diagnose(Posterior.of(draws, [count_log_prior(3)], np.zeros(3, int), [ROWS], len(ROWS)), ["x"])


@pytest.mark.parametrize("switching", [False, True])
def test_switching_is_called_harmless(switching):
    diagnosis = diagnosis_of(shuffled(scattered(1000)) if switching else scattered(1000))
    assert diagnosis.converged and not diagnosis.stuck and diagnosis.switched == switching
    assert ("harmless" in str(diagnosis)) == switching


def test_a_chain_in_a_worse_mode_is_named():
    mixtures = scattered(1000)
    mixtures.means[500:750, 1] = -5
    diagnosis = diagnosis_of(shuffled(mixtures))
    assert diagnosis.stuck == (2,) and not diagnosis.converged
    assert "chain 2" in diagnosis.problems[0] and "not label switching" in diagnosis.problems[0]


def test_too_few_draws_are_no_proof():
    assert "too few" in diagnosis_of(scattered(12)).problems[0]
