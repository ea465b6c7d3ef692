import tracemalloc

import numpy as np
import pytest
from joblib import parallel_config
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist
from sklearn.metrics import adjusted_rand_score

from bayesmix import DataWarning, cluster
from bayesmix.cluster import Agglomerative, LindeBuzoGray, SpanningTree

NOISE = np.random.default_rng(0).normal(size=(60, 3))
GROUP = np.repeat([0, 1, 2], [30, 20, 10])
GROUPS = NOISE + 20 * np.eye(3)[GROUP]


@pytest.mark.parametrize(
    ("ours", "scipys"),
    {
        "nearest": "single",
        "farthest": "complete",
        "average": "average",
        "mean": "centroid",
        "ward": "ward",
    }.items(),
)
def test_linkages_and_threshold_cuts_are_scipys(ours, scipys):
    fit = Agglomerative(2, linkage=ours).fit(NOISE)
    np.testing.assert_allclose(fit.linkage_, hierarchy.linkage(NOISE, scipys))
    assert len(set(fit.labels_)) == fit.n_clusters_ == 2
    for height in fit.linkage_[::3, 2]:
        expected = hierarchy.fcluster(fit.linkage_, height, "distance")
        assert adjusted_rand_score(fit.cut(threshold=height), expected) == 1


def test_merging_by_likelihood_ignores_the_units_of_each_column():
    units = np.geomspace(1e-3, 1e3, NOISE.shape[1])
    plain, rescaled = (Agglomerative(linkage="likelihood").fit(X) for X in (NOISE, NOISE * units))
    np.testing.assert_allclose(rescaled.linkage_, plain.linkage_, rtol=1e-7)


@pytest.mark.parametrize("linkage", ["nearest", "farthest", "average", "mean", "ward", "likelihood"])
def test_gaps_tell_natural_groups_from_forced_ones(linkage):
    natural, forced = (Agglomerative(linkage=linkage).fit(X) for X in (GROUPS, NOISE))
    np.testing.assert_array_equal(natural.cut(3), GROUP)
    assert natural.gaps_[3] > 10 * natural.gaps_.loc[4:].max()
    assert forced.gaps_[3] < 10 * forced.gaps_.loc[4:].max()
    assert natural.n_clusters_ == natural.gaps_.idxmax()


def test_a_gap_is_the_range_of_heights_with_that_many_clusters():
    fit = SpanningTree(threshold=2).fit(np.array([0.0, 1, 3, 10]))
    assert fit.gaps_.to_dict() == {2: 5, 3: 1} and fit.labels_.tolist() == [0, 0, 0, 1]
    assert fit.edges_.tolist() == [[0, 1], [1, 2], [2, 3]] and fit.edge_lengths_.tolist() == [1, 2, 7]


def test_merging_in_a_worker_gives_the_same_hierarchy(monkeypatch):
    monkeypatch.setattr("bayesmix.cluster.hierarchy._IN_PROCESS_ROWS", 0)
    with parallel_config("threading"):
        np.testing.assert_allclose(Agglomerative().fit(NOISE).linkage_, hierarchy.linkage(NOISE, "ward"))


def test_a_cut_between_equal_heights_warns():
    with pytest.warns(DataWarning, match="equal height"):
        SpanningTree(3).fit(np.arange(8.0))


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "cosine", "sqeuclidean"])
def test_cutting_the_spanning_tree_is_single_linkage(metric):
    tree, expected = SpanningTree(metric=metric).fit(NOISE), hierarchy.linkage(NOISE, "single", metric)
    np.testing.assert_allclose(tree.linkage_, expected)
    np.testing.assert_allclose(cdist(NOISE, NOISE, metric)[tuple(tree.edges_.T)], tree.edge_lengths_)
    for count in (2, 5, 30):
        assert adjusted_rand_score(tree.cut(count), hierarchy.fcluster(expected, count, "maxclust")) == 1


@pytest.mark.parametrize(
    "kind", [SpanningTree, lambda **options: Agglomerative(linkage="average", **options)]
)
def test_every_way_to_give_a_measure_agrees(kind):
    expected = kind(metric="minkowski", p=1).fit(NOISE).linkage_
    np.testing.assert_allclose(kind(metric=lambda a, b: abs(a - b).sum()).fit(NOISE).linkage_, expected)
    np.testing.assert_allclose(kind(metric="precomputed").fit(pdist(NOISE, "cityblock")).linkage_, expected)


def test_duplicate_rows_stay_in_the_tree():
    tree = SpanningTree(5).fit(np.tile(NOISE[:5], (4, 1)))
    assert len(tree.edges_) == 19 and (tree.edge_lengths_ == 0).sum() == 15
    np.testing.assert_array_equal(tree.labels_, np.arange(20) % 5)


def test_the_tree_takes_linear_memory():
    X = np.random.default_rng(0).normal(size=(3000, 2))
    SpanningTree(2).fit(X[:10])
    tracemalloc.start()
    SpanningTree(2).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * len(X)


@pytest.mark.parametrize(
    ("options", "n_rows", "message"),
    [
        ({"linkage": "nearest"}, 20_001, "20,000 rows.*SpanningTree"),
        ({"linkage": "likelihood"}, 20_001, "20,000 rows.*LindeBuzoGray"),
        ({"linkage": "median"}, 5, "must be nearest"),
        ({"metric": "manhattan"}, 5, "needs metric='euclidean'"),
        ({"n_clusters": 2, "threshold": 1}, 5, "not both"),
        ({"threshold": -1}, 5, "0 or more"),
    ],
)
def test_refusals_name_the_way_out(options, n_rows, message):
    with pytest.raises(ValueError, match=message):
        Agglomerative(**options).fit(np.ones(n_rows))


@pytest.mark.parametrize("n_clusters", [1, 2, 3, 7, 60])
def test_splitting_reaches_any_count(n_clusters):
    fit = LindeBuzoGray(n_clusters).fit(NOISE)
    assert len(set(fit.labels_)) == n_clusters and (np.diff(fit.squared_errors_) < 0).all()
    assert fit.squared_errors_[n_clusters] == pytest.approx(cluster.squared_error(NOISE, fit))
    np.testing.assert_array_equal(fit.predict(NOISE), fit.labels_)
    assert hierarchy.is_valid_linkage(fit.linkage_) and hierarchy.is_monotonic(fit.linkage_)


def test_splitting_finds_unequal_groups_and_their_gap():
    np.testing.assert_array_equal(LindeBuzoGray(3).fit_predict(GROUPS), GROUP)
    fit = LindeBuzoGray(6).fit(GROUPS)
    assert fit.gaps_.idxmax() == 3
    assert adjusted_rand_score(hierarchy.fcluster(fit.linkage_, 3, "maxclust"), GROUP) == 1
    ward = hierarchy.linkage(GROUPS, "ward")
    np.testing.assert_allclose(fit.linkage_[-2:, 2:], ward[-2:, 2:])
