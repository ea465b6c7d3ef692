from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from tests.reference import two_groups

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
B, GROUP = two_groups()


@pytest.fixture(params=["bayes", "em"])
def model(request):
    return bm.MixtureDiscriminant((1, 2), ("EEI", "VVV"), inference=request.param, draws=50, random_state=0)


@pytest.mark.parametrize(("size", "distance"), [(1, 1e3), (3, 1e6), (30, 1e9)])
def test_a_rare_distant_class_is_no_outlier_and_costs_no_column(model, size, distance):
    X, y = np.vstack([B, B[:size] * [0.3, 1] + distance]), np.append(GROUP, [2] * size)
    fit = model.fit(X, y)
    assert not len(fit.outliers_) and not fit.left_out_
    assert fit.score(X, y) > 0.99 and (fit.predict(X[-size:]) == 2).all()
    assert not fit.is_novel(X[-size:]).any()


def test_an_unlabelled_row_beside_a_distant_class_is_kept(model):
    X = np.vstack([B, B[:2] + 1e4, [[0, -1e6]]])
    with pytest.warns(bm.DataWarning, match="1 outlier.*row 202"):
        fit = model.fit(X, [*GROUP, 2, None, None])
    assert fit.labels_[201] == 2


@pytest.mark.parametrize("label", [0, None])
def test_a_slip_is_set_aside(model, label):
    with pytest.warns(bm.DataWarning, match="1 outlier.*row 200"):
        fit = model.fit(np.vstack([B, [[1e6, 0]]]), [*GROUP, label])
    assert fit.score(B, GROUP) > 0.99 and fit.is_novel([[1e6, 0]])[0]


def test_redundant_columns_are_named_and_predict_matches_by_name(model):
    frame = pd.DataFrame({"id": range(200), "a": B[:, 0], "b": B[:, 1], "sum": B.sum(axis=1), "one": 1.0})
    fit = model.fit(frame, GROUP)
    assert fit.notes_[0].values["columns"] == ["id", "one", "sum"]
    assert fit.columns_ == ["a", "b"]
    np.testing.assert_array_equal(fit.predict_proba(frame[frame.columns[::-1]]), fit.predict_proba(frame))


# Such a class may lie anywhere past the end of the scale, so its mean wanders.
@pytest.mark.filterwarnings("ignore:The chains disagree about class_means")
@pytest.mark.parametrize("varies_in_one", [False, True])
def test_a_column_that_is_constant_within_a_class_still_separates(model, varies_in_one):
    X = np.column_stack([B[:, 1], GROUP * (B[:, 0] if varies_in_one else 1)])
    with pytest.warns(bm.DataWarning, match="one value") if varies_in_one else nullcontext():
        fit = model.fit(X, GROUP)
    assert fit.score(X, GROUP) == 1 and not fit.left_out_


def test_a_class_that_lies_in_a_plane(model):
    X = np.column_stack([B, np.where(GROUP, B.sum(axis=1), B[::-1, 1])])
    assert model.fit(X, GROUP).score(X, GROUP) > 0.99


def test_copies_of_a_row_and_rounding_make_no_components(model):
    with pytest.warns(bm.DataWarning, match="Ties: 31"):
        fit = model.fit(np.vstack([B, np.tile(B[0], (30, 1))]), [*GROUP, *[0] * 30])
    assert fit.n_components_.tolist() == [1, 1]
    assert model.fit(B.round(), GROUP).n_components_.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (GROUP[1:], "200 rows"),
        (B[:, 0], "continuous"),
        (["a"] * 100 + [None] * 100, "1 class"),
        (["a", 1] * 100, "mixes text and numbers"),
    ],
)
def test_bad_labels(y, message):
    with pytest.raises(ValueError, match=message):
        bm.MixtureDiscriminant().fit(B, y)


def test_a_class_with_no_measurement_is_named():
    with pytest.raises(ValueError, match="class 2 has a measurement"):
        bm.MixtureDiscriminant().fit(np.vstack([B, [[np.nan] * 2]]), [*GROUP, 2])
