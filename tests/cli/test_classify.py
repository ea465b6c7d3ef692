import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from bayesmix.estimators.classifier.scores import cross_validate

LDA = "--inference em -k 1 --covariance-type EEE --seed 0"


def test_the_scores_are_cross_validated(run):
    found = run(f"classify iris --label label --json {LDA}").json
    iris, lda = bm.datasets.load("iris"), bm.MixtureDiscriminant(1, "EEE", inference="em")
    expected = cross_validate(lda, iris.drop(columns="label"), iris["label"], random_state=0)
    assert found["cross_validation"]["log_loss"] == pytest.approx(expected.log_loss)
    assert found["cross_validation"]["confusion"] == expected.confusion.to_numpy().tolist()
    assert f"log loss {expected.log_loss:.4f}" in run(f"classify iris --label label {LDA}").out


def test_new_rows_are_classified_and_strange_ones_flagged(run, table, more):
    more.loc[2, "b"] = 40
    more.to_csv("more.csv", index=False)
    brief = "-k 1 --covariance-type VVV --draws 20 --tune 10 --chains 2 --folds 2 --seed 0"
    outcome = run(
        f"classify table.csv --label kind --predict more.csv --json -o out.xlsx --save fit.nc {brief}"
    )
    found, written = pd.DataFrame(outcome.json["predictions"]), pd.read_excel("out.xlsx")
    assert found["predicted_class"].drop(2).tolist() == more["kind"].drop(2).tolist()
    assert found["row"][found["novel"]].tolist() == [4] and "unlike every class: row 4." in outcome.err
    np.testing.assert_allclose(written[["p_far", "p_near"]], bm.load("fit.nc").predict_proba(more), atol=1e-9)


def test_numbered_classes_with_gaps_stay_whole_numbers_and_are_no_feature(run, table):
    codes = (table["kind"] == "far").astype("Int64")
    table.assign(kind=codes.mask(table.index >= 10)).to_csv("table.csv", index=False)
    flags = f"--folds 0 --class-prior 0=0.4,1=0.6 -o out.csv --save fit.nc --json {LDA}"
    found = run(f"classify table.csv --label kind {flags}").json
    assert (found["classes"], found["columns"], found["cross_validation"]) == ([0, 1], ["a", "b"], None)
    assert pd.read_csv("out.csv", dtype=str)["predicted_class"].tolist() == list(map(str, codes))
    np.testing.assert_allclose(bm.load("fit.nc").class_prior_, [0.4, 0.6])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--label species", "Its columns are 'a', 'b', 'kind'"),
        ("--label kind --columns a,kind", "cannot be among --columns"),
        ("--label kind --folds 1", "--folds"),
        ("--label kind --class-prior far=-1,near=2", "positive numbers that sum to 1"),
        ("--label kind --class-prior even", "--class-prior 'even'"),
        ("--label kind --predict faithful", "no column 'a'"),
        ("--label kind --predict more.csv -o more.csv", "overwrite an input"),
    ],
)
def test_mistakes_are_named(run, table, more, words, cause):
    assert cause in run(f"classify table.csv {LDA} {words}").error


def test_minus_one_is_a_class_until_it_is_said_to_mean_no_label(run, table):
    table.assign(kind=np.where(table.index < 20, table.index % 2, -1)).to_csv("few.csv", index=False)
    words = "classify few.csv --label kind --inference em -k 1 --covariance-type EEE --json"
    assert run(words).err.count("--unlabelled -1, or --unlabelled none") == 1
    for mark, classes in (("-1", [0, 1]), ("none", [-1, 0, 1])):
        outcome = run(f"{words} --unlabelled {mark}")
        assert outcome.json["classes"] == classes and "unlabelled" not in outcome.err


def test_nothing_is_said_twice_on_one_screen(run, table):
    table.loc[3, ["a", "b"]], table.loc[5, "a"] = np.nan, 1e6
    table.assign(note="text").to_csv("table.csv", index=False)
    _, out, err = run(f"classify table.csv --label kind --predict table.csv {LDA}")
    assert [(out + err).count(phrase) for phrase in ("Left out", "with no measurement", "outlier")] == [
        1,
        1,
        1,
    ]


def test_weights_count_as_repeated_rows(run, table):
    table.assign(n=(counts := np.where(table["kind"] == "far", 3, 1))).to_csv("table.csv", index=False)
    assert run(f"classify table.csv --label kind --weights n --save fit.nc --json {LDA}").json["columns"] == [
        "a",
        "b",
    ]
    rows = table.loc[table.index.repeat(counts)]
    expected = bm.MixtureDiscriminant(1, "EEE", inference="em", screen=False).fit(
        rows[["a", "b"]], rows["kind"]
    )
    np.testing.assert_allclose(bm.load("fit.nc").class_prior_, expected.class_prior_)
    assert expected.class_prior_[0] == pytest.approx(0.75, abs=0.01)
