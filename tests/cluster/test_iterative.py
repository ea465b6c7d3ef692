from itertools import product

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from bayesmix import ConvergenceWarning, cluster
from bayesmix.cluster import IterativeOptimizer, iterative
from tests.reference import two_groups

NAMES = ["squared_error", "determinant", "determinant_ratio", "between_within", "within_total"]


def losses(X, partitions, name):
    """A criterion of each partition from its definition, signed so that lower is better."""
    X = X - X.mean(axis=0)
    members = np.eye(partitions.max() + 1)[partitions]
    sums = members.mT @ X
    total, between = X.T @ X, sums.mT @ (sums / members.sum(axis=1)[..., None])
    within = total - between
    return {
        "squared_error": lambda: np.linalg.trace(within),
        "determinant": lambda: np.linalg.det(within),
        "determinant_ratio": lambda: np.linalg.det(within) / np.linalg.det(total),
        "between_within": lambda: -np.linalg.trace(np.linalg.solve(within, between)),
        "within_total": lambda: np.linalg.trace(np.linalg.solve(total, within)),
    }[name]()


def without_empty_clusters(partitions, n_clusters):
    return partitions[np.eye(n_clusters)[partitions].any(axis=1).all(axis=1)]


@pytest.mark.parametrize("algorithm", ["single", "hybrid"])
@pytest.mark.parametrize("name", NAMES)
def test_no_single_move_improves_the_end(name, algorithm):
    X = np.random.default_rng(0).normal(size=(60, 3)) * [1, 2, 3]
    start = np.arange(60) % 4
    fit = IterativeOptimizer(4, criterion=name, algorithm=algorithm).fit(X, start=start)
    moved = np.tile(fit.labels_, (240, 1))
    moved[np.arange(240), np.arange(240) // 4] = np.arange(240) % 4
    first, last = losses(X, np.array([start, fit.labels_]), name)
    assert losses(X, without_empty_clusters(moved, 4), name).min() == pytest.approx(last, rel=1e-9)
    assert [*fit.history_[[0, -1]], fit.criterion_] == pytest.approx(np.abs([first, last, last]))
    assert (np.diff(np.sign(last) * fit.history_) <= 1e-9 * abs(last)).all()


@pytest.mark.parametrize(
    "objective", [iterative.SQUARED_ERROR, iterative.LOG_DETERMINANT, iterative.INVERSE_TRACE]
)
def test_incremental_values_equal_recomputed_ones(objective):
    points, labels = np.random.default_rng(1).normal(size=(200, 4)) / 14, np.arange(200) % 5
    updated = iterative.Partition(points, labels, objective)
    assert sum(updated.sweep(points, labels)[0] for _ in range(3)) > 100
    fresh = iterative.Partition(points, labels, objective)
    for name in {"value", "sizes", "centres", "inverse"} & vars(fresh).keys():
        np.testing.assert_allclose(getattr(updated, name), getattr(fresh, name), rtol=1e-9)


@pytest.mark.parametrize("name", ["squared_error", "determinant", "between_within", "within_total"])
@pytest.mark.parametrize("n_clusters", [2, 3])
def test_restarts_reach_the_enumerated_optimum(name, n_clusters):
    partitions = np.array([(0, *rest) for rest in product(range(n_clusters), repeat=9)])
    partitions = without_empty_clusters(partitions, n_clusters)
    for seed in range(4):
        X = np.random.default_rng(seed).normal(size=(10, 2))
        fit = IterativeOptimizer(n_clusters, criterion=name, random_state=seed).fit(X)
        assert fit.criterion_ == pytest.approx(abs(losses(X, partitions, name).min()))


@pytest.mark.parametrize("n_rows", [30, 300, 5000])
def test_it_improves_on_k_means_and_is_a_fixed_point_of_it(n_rows):
    X = np.random.default_rng(0).normal(size=(n_rows, 5))
    k_means = KMeans(6, n_init=1, random_state=0).fit(X)
    fit = IterativeOptimizer(6).fit(X, start=k_means)
    assert fit.criterion_ <= k_means.inertia_ and fit.converged_
    np.testing.assert_array_equal(fit.predict(X), fit.labels_)


@pytest.mark.parametrize("name", NAMES[1:])
def test_invariant_criteria_give_the_same_partition_after_a_linear_map(name):
    X, _ = two_groups()
    fits = [
        IterativeOptimizer(2, criterion=name, n_init=6, random_state=0).fit(rows)
        for rows in (X, X @ [[1e-3, 50], [2e-3, -900]] + 7)
    ]
    np.testing.assert_array_equal(fits[0].labels_, fits[1].labels_)


def test_the_determinant_finds_long_parallel_groups_that_the_squared_error_cuts_across():
    X, group = two_groups(n_rows=2400)
    X[:, 1] *= 30
    fit = IterativeOptimizer(2, criterion=cluster.determinant, random_state=0).fit(X)
    assert adjusted_rand_score(group, fit.labels_) > 0.95 and (fit.predict(X) == fit.labels_).all()
    assert adjusted_rand_score(group, IterativeOptimizer(2, random_state=0).fit_predict(X)) < 0.05


@pytest.mark.parametrize("name", ["squared_error", "determinant", "between_within"])
def test_a_far_row_does_not_spoil_the_arithmetic(name):
    X = np.vstack([two_groups()[0], [1e6, 1e6]])
    fit = IterativeOptimizer(3, criterion=name, n_init=6, random_state=0).fit(X)
    assert fit.converged_ and (fit.labels_ == fit.labels_[-1]).sum() == 1


@pytest.mark.parametrize("name", ["determinant", "between_within"])
def test_a_search_that_makes_the_scatter_singular_says_why(name):
    X, group = two_groups()
    with pytest.raises(ValueError, match=r"S_W is singular.*'x2' is constant within every cluster"):
        IterativeOptimizer(2, criterion=name, random_state=0).fit(np.column_stack([X, group]))
    with pytest.raises(ValueError, match="collinear with x0"):
        IterativeOptimizer(2, criterion=name).fit(np.column_stack([X, 2 * X[:, 0]]))


def test_a_seed_gives_one_answer_for_any_n_jobs():
    from joblib import parallel_config

    X = np.random.default_rng(0).normal(size=(200, 4))
    serial = IterativeOptimizer(7, n_init=4, random_state=3).fit_predict(X)
    with parallel_config("threading"):
        parallel = IterativeOptimizer(7, n_init=4, random_state=3, n_jobs=2).fit_predict(X)
    np.testing.assert_array_equal(serial, parallel)


def test_stopping_early_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        fit = IterativeOptimizer(4, max_iter=1).fit(two_groups()[0], start=np.arange(200) // 50)
    assert not fit.converged_


@pytest.mark.parametrize(
    ("options", "start", "message"),
    [
        ({"criterion": "volume"}, None, "one of squared_error"),
        ({"algorithm": "batch"}, None, "'single' or 'hybrid'"),
        ({"n_init": 0}, None, "n_init=0"),
        ({"n_clusters": 201}, None, "more than the rows"),
        ({}, np.arange(200) % 3, "start has 3 clusters"),
        ({}, [0, 1], "200 rows"),
        ({}, KMeans(2), "Fit it"),
    ],
)
def test_bad_arguments_are_named(options, start, message):
    with pytest.raises(ValueError, match=message):
        IterativeOptimizer(**options).fit(two_groups()[0], start=start)
