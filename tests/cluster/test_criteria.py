import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from bayesmix import DataWarning, cluster

RNG = np.random.default_rng(0)
LABELS = np.arange(40) % 4
X = RNG.normal(size=(40, 3)) + 2 * RNG.normal(size=(4, 3))[LABELS]
INVARIANTS = [cluster.between_within, cluster.within_total, cluster.determinant_ratio]


def test_total_scatter_is_within_plus_between():
    within, between, total = cluster.scatter_matrices(X, LABELS)
    np.testing.assert_allclose(total, 39 * np.cov(X.T))
    np.testing.assert_allclose(within, sum(9 * np.cov(X[k == LABELS].T) for k in range(4)))
    np.testing.assert_allclose(within + between, total)


def test_the_trace_and_the_minimum_variance_are_the_squared_error():
    expected = cluster.scatter_matrices(X, LABELS).within.trace()
    for criterion in (cluster.squared_error, cluster.trace, cluster.minimum_variance):
        assert criterion(X, LABELS) == pytest.approx(expected)
    assert cluster.minimum_variance(X, LABELS, metric=lambda a, b: (a - b) @ (a - b)) == pytest.approx(
        expected
    )
    assert cluster.minimum_variance(cdist(X, X) ** 2, LABELS, metric="precomputed") == pytest.approx(expected)


def test_similarities_agree_however_they_are_given():
    cosines = 1 - cdist(X, X, "cosine")
    expected = sum(10 * cosines[k::4, k::4].mean() for k in range(4)) / 2
    assert cluster.mean_similarity(X, LABELS) == pytest.approx(expected)
    assert cluster.mean_similarity(cosines, LABELS, similarity="precomputed") == pytest.approx(expected)
    assert cluster.mean_similarity(X, LABELS, similarity=np.dot) == pytest.approx(
        cluster.mean_similarity(X @ X.T, LABELS, similarity="precomputed")
    )


def test_the_eigenvalue_forms():
    scatter = cluster.scatter_matrices(X, LABELS)
    values = scatter.eigenvalues
    assert values.sum() == pytest.approx(np.linalg.solve(scatter.within, scatter.between).trace())
    expected = [values.sum(), (1 / (1 + values)).sum(), (1 / (1 + values)).prod()]
    assert [criterion(X, LABELS) for criterion in INVARIANTS] == pytest.approx(expected)
    assert cluster.determinant(X, LABELS) == pytest.approx(np.linalg.det(scatter.within))


@pytest.mark.parametrize("seed", range(5))
def test_invariance_under_any_invertible_linear_map(seed):
    matrix = np.random.default_rng(seed).normal(size=(3, 3)) * [1e-6, 1, 1e9]
    moved = (X + 100) @ matrix
    for criterion in INVARIANTS:
        assert criterion(moved, LABELS) == pytest.approx(criterion(X, LABELS))
    factor = np.linalg.det(matrix) ** 2
    assert cluster.determinant(moved, LABELS) == pytest.approx(factor * cluster.determinant(X, LABELS))


@pytest.mark.parametrize("criterion", cluster.CRITERIA.values(), ids=list(cluster.CRITERIA))
def test_each_criterion_knows_which_way_is_better(criterion):
    assert (criterion(X, LABELS) > criterion(X, np.sort(LABELS))) == criterion.higher_is_better
    assert f"{criterion.better} is better" in criterion.__doc__.lower()


@pytest.mark.parametrize(
    ("extra", "n_rows", "cause"),
    [
        (0.1, 40, r"'extra' \(it is constant"),
        (X[:, 0] - X[:, 1], 40, "collinear with a, b"),
        (LABELS / 3, 40, "'extra' is constant within every cluster"),
        (LABELS + X[:, 0], 40, "a combination of the columns"),
        (X[:, 0] ** 2, 7, "at least 8 rows"),
    ],
)
def test_a_singular_scatter_names_its_cause(extra, n_rows, cause):
    frame, labels = pd.DataFrame(X, columns=list("abc")).assign(extra=extra)[:n_rows], LABELS[:n_rows]
    for criterion in (cluster.determinant, cluster.between_within, cluster.determinant_ratio):
        with pytest.raises(ValueError, match=f"S_W is singular.*{cause}"):
            criterion(frame, labels)
    with pytest.raises(ValueError, match="S_W is singular"):
        _ = cluster.scatter_matrices(frame, labels).eigenvalues
    with pytest.warns(DataWarning, match=cause):
        table = cluster.criteria_table(frame, labels)
    assert np.isnan(table.value["determinant"]) and table.value["trace"] > 0
