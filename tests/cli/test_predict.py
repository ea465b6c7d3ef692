from io import StringIO

import numpy as np
import pandas as pd
import pytest

import bayesmix as bm

FITS = {
    "em": lambda X, y: bm.EMMixture(2, "VVV").fit(X),
    "noise": lambda X, y: bm.EMMixture(2, "VVV", noise=True).fit(X),
    "array": lambda X, y: bm.EMMixture(2, "VVV").fit(X.to_numpy()),
    "bayes": lambda X, y: bm.BayesMixture(2, draws=20, tune=20, chains=1).fit(X, labels=y),
    "recursive": lambda X, y: bm.RecursiveMixture(2, n_particles=40).fit(X),
    "decisions": lambda X, y: bm.DecisionDirected().fit(X, labels=y),
    "classifier": lambda X, y: bm.MixtureDiscriminant(1, "EEE", inference="em").fit(X, y),
}


@pytest.mark.parametrize("kind", FITS)
def test_every_kind_of_fit_predicts_as_in_python(run, table, kind, short_chains):
    X = table[["a", "b"]]
    X.to_csv("rows.csv", index=False)
    bm.save(fit := FITS[kind](X, table["kind"]), "fit.nc")
    found = pd.read_csv(StringIO(run("predict fit.nc rows.csv").out))
    np.testing.assert_allclose(found.filter(regex="^p_"), fit.predict_proba(X), atol=1e-9)
    assert found.iloc[:, 2].tolist() == fit.predict(X).tolist()
    if kind in ("bayes", "decisions", "classifier"):
        assert found["predicted_class"].tolist() == table["kind"].tolist()


def test_a_comparison_matches_columns_by_name_or_without_a_header_by_position(run, compare, table, more):
    compare("table.csv --save fit.nc")
    result, found = bm.load("fit.nc"), pd.DataFrame(run("predict fit.nc more.csv --json").json["predictions"])
    assert found["row"].tolist() == list(range(2, 22))
    assert found["cluster"].tolist() == result.bayes.predict(more).tolist()
    assert found["bic_cluster"].tolist() == result.em.predict(more).tolist()
    more[["a", "b"]].to_csv("bare.csv", header=False, index=False)
    assert run("predict fit.nc bare.csv -o out.tsv").out.split() == ["cluster", "rows", "0", "10", "1", "10"]
    assert pd.read_csv("out.tsv", sep="\t")["cluster"].tolist() == found["cluster"].tolist()


def test_doubtful_answers_are_pointed_out(run, table, more, short_chains):
    bm.save(bm.BayesMixture(2, draws=3, tune=0, random_state=0).fit(table), "fit.nc")
    more.loc[1, ["a", "b"]] = np.nan
    more.to_csv("more.csv", index=False)
    warnings = run("predict fit.nc more.csv").err
    assert "had not converged" in warnings and "no measurement: row 3." in warnings


def test_wrong_files_are_refused(run, table):
    bm.save(bm.EMMixture(2, "VVV").fit(table), "fit.nc")
    assert "not a fit saved by bayesmix" in run("predict table.csv fit.nc").error
    assert "absent.nc" in run("predict absent.nc table.csv").error
    assert "no column 'a', 'b'" in run("predict fit.nc faithful").error
    assert "overwrite an input" in run("predict fit.nc table.csv -o fit.nc").error
