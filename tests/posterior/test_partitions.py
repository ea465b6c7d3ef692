from itertools import product

import numpy as np
import pytest
from scipy.stats import entropy
from sklearn.metrics import mutual_info_score

from bayesmix.core.mixture import Mixtures
from bayesmix.posterior.partitions import co_clustering, draw_partitions, least_variation_of_information

PARTITIONS = [
    np.array(z)
    for z in product(range(6), repeat=6)
    if all(k <= max(z[:i], default=-1) + 1 for i, k in enumerate(z))
]


def expected_variation(labels, samples):
    def variation(other):
        joint = np.unique(labels * 10 + other, return_counts=True)[1]
        return 2 * entropy(joint) - entropy(np.bincount(labels)) - entropy(np.bincount(other))

    return np.mean([variation(sample) for sample in samples])


def test_the_reference_is_the_variation_of_information():
    one, other = PARTITIONS[40], PARTITIONS[90]
    entropies = entropy(np.bincount(one)) + entropy(np.bincount(other))
    assert expected_variation(one, [other]) == pytest.approx(entropies - 2 * mutual_info_score(one, other))


@pytest.mark.parametrize("seed", range(3))
def test_the_search_reaches_the_best_of_all_partitions(seed):
    rng = np.random.default_rng(seed)
    samples = np.where(rng.random((8, 6)) < 0.25, rng.integers(3, size=(8, 6)), rng.integers(3, size=6))
    found = least_variation_of_information(samples, np.zeros(6, int))
    best = min(expected_variation(labels, samples) for labels in PARTITIONS)
    assert expected_variation(found, samples) == pytest.approx(best)


def test_co_clustering_is_how_often_sampled_partitions_agree():
    rng, X, known = (
        np.random.default_rng(0),
        np.array([[-2.0], [0.0], [0.5], [3.0]]),
        np.array([-1, 1, -1, -1]),
    )
    mixtures = Mixtures(
        rng.dirichlet([2, 2], 4000), rng.normal([[-1], [1]], size=(4000, 2, 1)), np.ones((4000, 2, 1, 1))
    )
    samples = draw_partitions(mixtures, X, known, rng)
    assert (samples[:, 1] == 1).all()
    shares = (samples[:, :, None] == samples[:, None]).mean(axis=0)
    np.testing.assert_allclose(co_clustering(mixtures, X, known), shares, atol=4 * 0.5 / np.sqrt(4000))
