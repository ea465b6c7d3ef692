from itertools import permutations

import numpy as np
import pytest
from scipy import special

from bayesmix.data.sample import prepare
from bayesmix.sampling.smc.bridge import log_sum_of_permanents, solve
from bayesmix.sampling.smc.filter import in_balanced_order
from bayesmix.sampling.smc.particles import systematic, without_copies
from bayesmix.spec.resolver import specify


def test_systematic_resampling_is_within_one_copy_of_the_weights():
    weights = np.array([0.0, 0.52, 0.0, 0.31, 0.17, 0.0])
    copies = np.bincount(systematic(weights, 20, np.random.default_rng(0)), minlength=6)
    assert (np.abs(copies - 20 * weights) < 1).all()


def test_thinning_without_copies_is_unbiased():
    rng = np.random.default_rng(0)
    weights, total = 3 * rng.dirichlet(np.full(12, 0.5)), np.zeros(12)
    for _ in range(2000):
        kept, log_weights = without_copies(np.log(weights), 5, rng)
        assert len(set(kept)) == 5
        total[kept] += np.exp(log_weights) / 2000
    np.testing.assert_allclose(total, weights, atol=0.025)


@pytest.mark.parametrize("count", [1, 2, 5])
def test_permanents_equal_the_sum_over_permutations(count):
    terms, out = 10 * np.random.default_rng(0).normal(size=(4, count, 6, count)), np.empty(4)
    log_sum_of_permanents(terms, np.zeros(6), np.zeros((count, count)), np.zeros(2**count), out)
    each = [sum(terms[:, k, :, to] for k, to in enumerate(order)) for order in permutations(range(count))]
    np.testing.assert_allclose(out, special.logsumexp(each, axis=(0, 2)), atol=1e-4)


def test_the_bridge_finds_a_known_constant_within_its_error():
    rng = np.random.default_rng(0)
    ends = rng.normal(1, 1, 4000), rng.normal(0, 1, 4000)
    value, variance = solve(7 + np.array(ends) - 0.5)
    assert abs(value - 7) < 3 * np.sqrt(variance) < 0.05


def test_a_balanced_order_mixes_sorted_rows_and_leads_with_new_classes():
    labels = [{5: 0, 150: 1, 20: 2}.get(row) for row in range(200)]
    spec = specify(prepare(np.arange(200.0), screen=False), 3, "VVV", labels=labels)
    order = in_balanced_order(spec, 1, np.random.default_rng(0)).fitted
    assert sorted(order) == list(range(200))
    assert order[:2].tolist() == [150, 20]
    assert 8 <= (order[:20] < 100).sum() <= 12
