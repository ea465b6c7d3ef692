import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from bayesmix import cluster

X = np.random.default_rng(0).normal(size=(15, 3))


@pytest.mark.parametrize("p", [0.5, 1, 2, 3.5, 20, np.inf])
def test_minkowski_of_any_order(p):
    expected = np.linalg.norm(X[:, None] - X, p, axis=-1)
    np.testing.assert_allclose(cluster.dissimilarities(X, "minkowski", p=p), expected)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_high_order_neither_overflows_nor_vanishes(unit):
    found = cluster.dissimilarities(unit * X, "minkowski", p=1000)
    np.testing.assert_allclose(found, unit * cdist(X, X, "chebyshev"), rtol=2e-3)


def test_cosine_functions_and_precomputed_matrices():
    np.testing.assert_allclose(cluster.cosine_similarity(X), 1 - cdist(X, X, "cosine"))
    expected = cdist(X, X, "cityblock")
    np.testing.assert_allclose(cluster.dissimilarities(X, lambda a, b: abs(a - b).sum()), expected)
    for given in (expected, pdist(X, "cityblock")):
        np.testing.assert_allclose(cluster.dissimilarities(given, "precomputed"), expected)


def test_normalising_removes_units_and_linear_maps():
    matrix = np.random.default_rng(1).normal(size=(3, 3))
    for method, moved in [("standardize", X * [1e-6, 1, 1e9] + 3), ("pca", X @ matrix + 3)]:
        np.testing.assert_allclose(
            cluster.dissimilarities(moved, normalize=method),
            cluster.dissimilarities(X, normalize=method),
            1e-6,
        )


def test_principal_components_are_white_and_drop_redundant_columns():
    components = cluster.normalize(np.column_stack([X, X.sum(axis=1), np.full(15, 0.1)]), "pca")
    np.testing.assert_allclose(components.T @ components / 15, np.eye(3), atol=1e-12)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (np.vstack([X, np.zeros(3)]), {"metric": "cosine"}, "Row 15 is a zero vector"),
        (X, {"metric": "minkowski", "p": 0}, "above 0"),
        (X, {"p": 3}, "goes with metric='minkowski'"),
        (X, {"metric": "taxi"}, "one of euclidean"),
        (X, {"metric": lambda a, b: np.nan}, "gave nan"),
        (X, {"normalize": "unit"}, "'standardize' or 'pca'"),
        (X, {"metric": "precomputed"}, "square"),
        (np.triu(cdist(X, X)), {"metric": "precomputed"}, "symmetric"),
        (np.exp(-cdist(X, X)), {"metric": "precomputed"}, "similarities"),
        (np.zeros(20_001), {}, "limited to 20,000 rows"),
    ],
)
def test_bad_input_names_its_cause(rows, options, message):
    with pytest.raises(ValueError, match=message):
        cluster.dissimilarities(rows, **options)
