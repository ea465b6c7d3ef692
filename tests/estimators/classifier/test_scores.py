import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import bayesmix as bm
from tests.reference import load

X, Y = load("iris")
LDA = bm.MixtureDiscriminant(1, "EEE", inference="em")


def test_scores_are_those_of_scikit_learn():
    folds = np.arange(150) % 5
    scores = bm.cross_validate(LDA, X, Y, folds=folds)
    held_out = cross_val_predict(LDA, X, Y, cv=PredefinedSplit(folds), method="predict_proba")
    predicted = np.unique(Y)[held_out.argmax(axis=1)]
    np.testing.assert_allclose(scores.probabilities, held_out)
    np.testing.assert_array_equal(scores.confusion, metrics.confusion_matrix(Y, predicted))
    assert scores.error == scores.cost == np.mean(predicted != Y)
    assert scores.log_loss == pytest.approx(metrics.log_loss(Y, held_out))
    assert scores.brier == pytest.approx(((held_out - pd.get_dummies(Y).to_numpy()) ** 2).sum() / 150)


def test_unlabelled_rows_and_a_lone_row_are_fitted_but_not_scored():
    y = Y.copy()
    y[::10], y[1] = None, "lone"
    with pytest.warns(bm.DataWarning, match="lone"):
        scores = bm.cross_validate(LDA, X.to_numpy(), y, folds=3, random_state=0)
    assert scores.n_rows == 134 and scores.confusion.shape == (4, 4)


def test_the_answer_does_not_depend_on_n_jobs():
    from joblib import parallel_config

    model = bm.MixtureDiscriminant(1, "VVV", draws=30)
    with parallel_config("threading"):
        one, two = (bm.cross_validate(model, X, Y, folds=2, random_state=0, n_jobs=n) for n in (1, 2))
    pd.testing.assert_frame_equal(one.probabilities, two.probabilities)


@pytest.mark.parametrize("folds", [1, 2.5, [0, 1]])
def test_bad_folds(folds):
    with pytest.raises(ValueError, match="folds"):
        bm.cross_validate(LDA, X, Y, folds=folds)


def test_weights_may_be_a_column_and_count_in_the_fits_and_the_scores():
    folds, counts = np.arange(150) % 3, np.random.default_rng(0).integers(1, 4, size=150)
    weighted = bm.cross_validate(LDA, X.assign(n=counts), Y, folds=folds, sample_weight="n")
    repeated = bm.cross_validate(
        LDA, X.loc[X.index.repeat(counts)], Y.repeat(counts), folds=folds.repeat(counts)
    )
    assert weighted.log_loss == pytest.approx(repeated.log_loss)
    np.testing.assert_array_equal(weighted.confusion, repeated.confusion)
