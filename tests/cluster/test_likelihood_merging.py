import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest
from scipy.cluster import hierarchy
from sklearn.metrics import adjusted_rand_score

from bayesmix.cluster import Agglomerative
from bayesmix.cluster.likelihood_merging import likelihood_linkage


def term(rows, ridge, covariance_type):
    n, d = rows.shape
    scatter = (rows - rows.mean(axis=0)).T @ (rows - rows.mean(axis=0))
    if covariance_type == "VII":
        return n * d * np.log((np.trace(scatter) + ridge) / n)
    return n * np.linalg.slogdet((scatter + ridge * np.eye(d)) / n)[1]


def merged_by_definition(X, covariance_type):
    ridge = X.var(axis=0).mean()

    def cost(pair, values=X):
        a, b = (clusters[node] for node in pair)
        both, first, second = (term(values[rows], ridge, covariance_type) for rows in (a + b, a, b))
        return both - first - second

    clusters = {row: [row] for row in range(len(X))}
    for node in range(len(X), 2 * len(X) - 1):
        a, b = min(combinations(clusters, 2), key=cost)
        yield a, b, cost((a, b)) - cost((a, b), np.zeros_like(X))
        clusters[node] = clusters.pop(a) + clusters.pop(b)


@pytest.mark.parametrize("covariance_type", ["VVV", "VII"])
@pytest.mark.parametrize("n_features", [1, 2, 5, 30])
def test_each_merge_is_the_best_of_all_pairs(covariance_type, n_features):
    rng = np.random.default_rng(n_features)
    X = rng.normal(size=(24, n_features)) + 3 * rng.normal(size=(6, n_features)).repeat(4, axis=0)
    expected = np.array(list(merged_by_definition(X, covariance_type)))
    linkage = likelihood_linkage(X, covariance_type)
    np.testing.assert_array_equal(linkage[:, :2], expected[:, :2])
    np.testing.assert_allclose(linkage[:, 2], np.maximum.accumulate(expected[:, 2]), atol=1e-9)


def test_the_dendrogram_is_not_flat_within_groups():
    X = np.random.default_rng(0).normal(size=(24, 4)) + 6 * np.eye(4)[:3].repeat(8, axis=0)
    heights = likelihood_linkage(X)[:, 2]
    assert np.median(heights) > 0.01 * heights[-1]


def test_a_rotation_a_shift_and_a_common_unit_change_nothing():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 3))
    moved = 1e-170 * (X @ np.linalg.qr(rng.normal(size=(3, 3)))[0] + 100)
    np.testing.assert_allclose(likelihood_linkage(moved), likelihood_linkage(X), rtol=1e-7)


@pytest.mark.parametrize("X", [np.ones((9, 2)), np.eye(3).repeat(5, axis=0), np.arange(4.0).reshape(2, 2)])
def test_ties_give_a_valid_hierarchy(X):
    linkage = likelihood_linkage(X)
    assert hierarchy.is_valid_linkage(linkage) and hierarchy.is_monotonic(linkage)
    tree = Agglomerative(linkage="likelihood").fit(X)
    assert [len(set(tree.cut(count))) for count in (1, len(X))] == [1, len(X)]


def test_cuts_agree_with_scipy():
    tree = Agglomerative(linkage="single").fit(np.random.default_rng(0).normal(size=(70, 2)))
    for count in range(1, 70):
        assert adjusted_rand_score(tree.cut(count), hierarchy.fcluster(tree.linkage_, count, "maxclust")) == 1
        assert list(dict.fromkeys(tree.cut(count))) == list(range(count))


def test_importing_loads_no_numba():
    code = "import sys, bayesmix.cluster.likelihood_merging; from bayesmix.cluster import *; "
    subprocess.run([sys.executable, "-c", code + "assert 'numba' not in sys.modules"], check=True)
