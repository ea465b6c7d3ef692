import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

import bayesmix as bm
from bayesmix.cluster import Agglomerative, IterativeOptimizer, LindeBuzoGray, SpanningTree
from tests.reference import two_groups

KINDS = [IterativeOptimizer, LindeBuzoGray, Agglomerative, SpanningTree]
X, GROUP = two_groups(n_rows=40)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        IterativeOptimizer(n_init=2),
        LindeBuzoGray(),
        Agglomerative(),
        Agglomerative(linkage="likelihood"),
        SpanningTree(),
    ],
    ids=repr,
)
def test_scikit_learn_conventions(estimator):
    assert {result["status"] for result in check_estimator(estimator)} <= {"passed", "skipped"}


@pytest.mark.parametrize("kind", KINDS)
def test_frames_and_one_dimensional_arrays(kind):
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(name="text", id=np.arange(40) * 7, label=GROUP)
    with pytest.warns(bm.DataWarning, match="name.*id.*label"):
        fit = kind(2).fit(frame)
    assert fit.columns_ == ["a", "b"]
    for labels in (fit.labels_, kind(2).fit_predict(X[:, 0]), kind(2, columns=["a"]).fit_predict(frame)):
        np.testing.assert_array_equal(labels, GROUP)


@pytest.mark.parametrize("kind", KINDS)
def test_normalising_undoes_a_change_of_units(kind):
    fits = [kind(2, normalize="standardize").fit(rows) for rows in (X, X * [1e-6, 1e9])]
    np.testing.assert_array_equal(fits[0].labels_, fits[1].labels_)


@pytest.mark.parametrize("kind", KINDS)
def test_missing_cells_are_refused_and_the_last_fit_is_kept(kind):
    fit, holed = kind(2).fit(X), X.copy()
    holed[7, 1] = np.nan
    with pytest.raises(ValueError, match=r"'x1'.*row 7.*cannot take missing cells.*EMMixture"):
        fit.fit(holed)
    np.testing.assert_array_equal(fit.labels_, GROUP)


@pytest.mark.parametrize("kind", KINDS)
def test_too_few_distinct_rows_warn(kind):
    with pytest.warns(bm.DataWarning):
        fit = kind(4).fit(np.tile(X[:2], (20, 1)))
    assert len(set(fit.labels_)) == 4 and getattr(fit, "converged_", True)


@pytest.mark.parametrize("kind", KINDS[:2])
@pytest.mark.parametrize("normalize", [None, "standardize", "pca"])
def test_centres_are_in_the_users_units_and_predict_matches_names(kind, normalize):
    frame = pd.DataFrame(X + 50, columns=["a", "b"])
    fit = kind(2, normalize=normalize).fit(frame)
    np.testing.assert_allclose(fit.cluster_centers_, frame.groupby(fit.labels_).mean())
    np.testing.assert_array_equal(fit.predict(frame[["b", "a"]]), fit.labels_)


@pytest.mark.parametrize("kind", KINDS)
def test_any_result_can_start_a_mixture(kind):
    assert adjusted_rand_score(bm.EMMixture(2, "VVV").fit(X, start=kind(2).fit(X)).labels_, GROUP) == 1
