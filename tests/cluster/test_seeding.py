import numpy as np
from sklearn.metrics import adjusted_rand_score

from bayesmix.cluster.seeding import seed_centres, seeded_partition


def test_a_seed_is_drawn_by_weight_times_squared_distance():
    points, rng = np.array([[0.0], [1.0], [2.0]]), np.random.default_rng(0)
    weights = np.array([5.0, 2.0, 1.0])
    seeds = [seed_centres(points, 2, rng, points[:1], weights, trials=1)[1, 0] for _ in range(2000)]
    assert 0 not in seeds and abs(np.mean(np.equal(seeds, 1)) - 1 / 3) < 4 * np.sqrt(2 / 9 / 2000)


def test_clear_clusters_are_found_and_fixed_centres_come_first():
    rng, truth = np.random.default_rng(0), np.arange(300) % 6
    points = 50 * np.eye(6)[truth] + rng.normal(size=(300, 6))
    labels = seeded_partition(points, 6, rng, fixed=50 * np.eye(6)[[4, 2]])
    assert adjusted_rand_score(truth, labels) == 1 and labels[[4, 2]].tolist() == [0, 1]


def test_more_clusters_than_distinct_rows_leaves_some_unused():
    assert set(seeded_partition(np.ones((5, 2)), 3, np.random.default_rng(0))) == {0}
