import numpy as np
import pytest

from bayesmix.core.draws import Draws
from bayesmix.core.mixture import Mixtures
from bayesmix.posterior.diagnostics import count_shortfall, diagnose
from bayesmix.posterior.relabelling import cluster_shares, permuted, pool, relabel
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


def posterior_with_k_unknown(seed, order=slice(None), factor=1.0):
    """Draws of three clusters, some with a fourth that is a part of the first, in slots at random."""
    rng, three = np.random.default_rng(seed), scattered(200, seed)
    four = permuted(three, np.tile([0, 1, 2, 0], (200, 1)))
    four.weights[:, 3] *= rng.uniform(0.1, 0.4, 200) * (rng.random(200) < 0.3)
    four.weights[:, 0] -= four.weights[:, 3]
    four.means[:, 3] += 0.5
    weights, means, scales = (
        part.reshape(2, 100, *part.shape[1:])[:, :, order] for part in (four.weights, four.means, four.scales)
    )
    draws = Draws(
        weights, factor * means, factor**2 * scales, (150 * weights).astype(int), rng.random((2, 100))
    )
    return Posterior.of(draws, [count_log_prior(range(1, 5))], np.zeros(4, int), [factor * ROWS], len(ROWS))


@pytest.mark.parametrize("seed", range(3))
class TestWithKUnknown:
    def test_the_order_of_the_slots_and_the_units_change_nothing(self, seed):
        plain, other = posterior_with_k_unknown(seed), posterior_with_k_unknown(seed, [3, 1, 0, 2], 1e-5)
        assert plain.n_clusters == 3
        np.testing.assert_allclose(other.clusters.means, 1e-5 * plain.clusters.means)
        np.testing.assert_allclose(
            other.classifier().assign(1e-5 * ROWS), plain.classifier().assign(ROWS), atol=1e-9
        )

    def test_the_clusters_keep_each_draws_mean_and_variance(self, seed):
        posterior = posterior_with_k_unknown(seed)
        before, after = (
            pool(each, np.ones((*each.weights.shape, 1)))
            for each in (posterior.draws.gaussians, posterior.clusters)
        )
        np.testing.assert_allclose(after.means, before.means)
        np.testing.assert_allclose(after.scales, before.scales)

    def test_the_classifiers_parts_sum_to_the_predictive_density(self, seed):
        posterior = posterior_with_k_unknown(seed)
        total = np.exp(posterior.classifier().log_joint(ROWS)).sum(axis=1)
        np.testing.assert_allclose(np.log(total), posterior.predictive.log_density(ROWS))


@pytest.mark.parametrize("stickiness", [0.0, 0.9])
def test_the_shortfall_of_a_count_is_that_of_a_markov_chain(stickiness):
    flips = np.random.default_rng(0).random((4, 2000)) < (1 - stickiness) / 2
    variance = 0.25 * (1 + stickiness) / (1 - stickiness) / flips.size
    # An ESS of 400 is itself good to about 15%.
    assert count_shortfall(np.eye(3)[1 + flips.cumsum(axis=1) % 2]) == pytest.approx(
        variance / 0.05**2, rel=0.45
    )


def test_chains_that_each_keep_to_another_count_have_not_settled():
    assert 10 < count_shortfall(np.eye(6)[np.repeat([[2], [2], [2], [5]], 100, axis=1)]) < 100


def test_too_few_draws_are_no_proof():
    assert "too few" in diagnosis_of(scattered(12)).problems[0]
