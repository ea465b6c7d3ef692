"""Every way in for labels, starts and weights reads them alike."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import cross_val_score

import bayesmix as bm

TRUTH = pd.Series(np.arange(60) % 2)
X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)) + np.outer(TRUTH, [10, 0]), columns=["a", "b"])
FEW = TRUTH.where(TRUTH.index < 20, -1)
SHUFFLED = TRUTH.sample(frac=1, random_state=0)


def classifier(**options):
    return bm.MixtureDiscriminant(1, "EEE", inference="em", **options)


FITS = {
    "em": lambda y, **options: bm.EMMixture([2, 3], "EII", **options).fit(X, labels=y),
    "bayes": lambda y, **options: bm.BayesMixture(3, "EII", random_state=0, **options).fit(X, labels=y),
    "recursive": lambda y, **options: bm.RecursiveMixture(3, **options).partial_fit(X, labels=y),
    "decisions": lambda y, **options: bm.DecisionDirected(**options).partial_fit(X, labels=y),
    "classifier": lambda y, **options: classifier(**options).fit(X, y),
    "folds": lambda y, **options: bm.cross_validate(classifier(**options), X, y),
    "score": lambda y, **options: classifier(**options).fit(X, TRUTH).score(X, y),
    "evaluate": lambda y, **options: classifier(**options).fit(X, TRUTH).evaluate(X, y),
    "prior": lambda y, **options: bm.ConjugatePrior.from_labelled(X, y, **options),
}


@pytest.mark.parametrize("name", FITS)
def test_doubtful_labels_are_pointed_out_before_any_work(name):
    with pytest.raises(bm.DataWarning, match="unlabelled=-1"):
        FITS[name](FEW)
    with pytest.raises(bm.DataWarning, match=r"index of (y|labels) .* in another order"):
        FITS[name](SHUFFLED)


@pytest.mark.parametrize(
    "name", ["em", "bayes", pytest.param("recursive", marks=pytest.mark.slow), "decisions", "classifier"]
)
def test_each_warning_is_raised_once_and_kept(name):
    with pytest.warns(bm.DataWarning) as caught:
        fit = FITS[name](FEW.loc[SHUFFLED.index])
    assert [str(each.message) for each in caught] == [note for note in fit.notes_ if not note.routine]
    assert {"row order", "minus one"} <= {note.topic for note in fit.notes_}


@pytest.mark.parametrize("name", ["em", "decisions", "classifier"])
def test_a_stated_mark_is_the_same_as_no_label(name):
    marked = FITS[name](FEW.to_numpy(), unlabelled=-1, random_state=0)
    assert marked.classes_.tolist() == [0, 1]
    np.testing.assert_array_equal(marked.means_, FITS[name](FEW.replace(-1, np.nan), random_state=0).means_)


def test_minus_one_can_be_a_class():
    assert classifier(unlabelled=None).fit(X, 2 * TRUTH - 1).classes_.tolist() == [-1, 1]


@pytest.mark.parametrize("dtype", [object, str])
def test_minus_one_among_class_names(dtype):
    y = np.array([["near", "far", -1][label] for label in FEW], dtype=dtype)
    assert classifier(unlabelled=-1).fit(X, y).classes_.tolist() == ["far", "near"]


def test_scores_count_only_labelled_rows():
    model = classifier(unlabelled=-1)
    assert cross_val_score(model, X, FEW, cv=3, error_score="raise").tolist() == [1, 1, 1]
    for scores in (bm.cross_validate(model, X, FEW, random_state=0), model.fit(X, FEW).evaluate(X, FEW)):
        assert (scores.n_rows, scores.error) == (20, 0)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("start", lambda values: bm.EMMixture(2, "EII").fit(X, start=values)),
        ("start", lambda values: bm.DecisionDirected().fit(X, start=values)),
        ("labels", lambda values: bm.cluster.scatter_matrices(X, values)),
    ],
)
def test_an_index_in_another_order_is_named_and_the_advice_works(name, call):
    with pytest.raises(bm.DataWarning, match=rf"pass {name}\.loc\[X\.index\]"):
        call(SHUFFLED)
    call(SHUFFLED.loc[X.index])
    call(TRUTH.set_axis(TRUTH.index + 100))  # another index altogether says nothing about the order
