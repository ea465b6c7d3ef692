import pandas as pd

import bayesmix as bm


def test_a_comparison_is_saved_predicts_and_learns_a_new_category(run, compare, table, more):
    found = compare("table.csv --categorical kind --save fit.nc --json").json
    assert found["categories"] == {"kind": ["far", "near"]}
    assert found["groups"]["category_probabilities"]["kind"][0][1] > 0.9
    more.loc[0, "kind"], more.loc[1, ["a", "b"]] = "other", None
    more.to_csv("more.csv", index=False)
    said = run("predict fit.nc more.csv --output out.csv").err
    assert "has not seen" in said and "no measurement" not in said
    assert pd.read_csv("out.csv")["cluster"].tolist() == [0, 1] * 10
    assert run("update fit.nc more.csv").code == 0
    assert bm.load("fit.nc").bayes.categories_ == {"kind": ["far", "near", "other"]}


def test_a_classifier_takes_a_file_of_words_but_not_its_label_as_one(run, table):
    table.assign(side=table["kind"]).drop(columns=["a", "b"]).to_csv("table.csv", index=False)
    words = "classify table.csv --label kind --inference em -k 1 --categorical"
    assert run(f"{words} side --json").json["cross_validation"]["error"] == 0
    assert "cannot be among --categorical" in run(f"{words} kind").error
