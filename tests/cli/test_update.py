import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from bayesmix.estimators.base import result_of
from tests.storage.make_version_1 import NEW_ROWS

BRIEF = {"draws": 30, "tune": 20, "chains": 2, "thin": 1, "random_state": 0}


@pytest.mark.parametrize("kind", ["RecursiveMixture", "DecisionDirected"])
def test_a_stream_equals_one_that_never_stopped(run, table, more, kind, short_chains):
    options = {"n_particles": 40} if kind == "RecursiveMixture" else {}
    bm.save(fit := getattr(bm, kind)(2, random_state=0, **options).fit(table, labels=table["kind"]), "fit.nc")
    found = run("update fit.nc more.csv --label kind --json").json
    fit.partial_fit(more, labels=more["kind"])
    assert (found["n_rows"], found["n_rows_added"], found["means"]) == (80, 20, fit.means_.tolist())
    np.testing.assert_array_equal(bm.load("fit.nc").means_, fit.means_)
    assert "Leave out --draws" in run("update fit.nc more.csv --draws 5").error
    more.assign(sd=0.1).to_csv("more.csv", index=False)
    assert "Leave out --errors" in run("update fit.nc more.csv --errors a=sd").error


def test_a_bayesian_mixture_equals_a_fit_of_all_the_rows_under_its_prior(run, table, more, short_chains):
    labels = [*table["kind"][:4], *[None] * 56]
    bm.save(fit := bm.BayesMixture(2, **BRIEF).fit(table, labels=labels), "fit.nc")
    before = Path("fit.nc").read_bytes()
    assert run("update fit.nc more.csv --save next.nc --output out.csv").code == 0
    whole = bm.BayesMixture(2, prior=fit.prior_, **BRIEF).fit(
        pd.concat([table, more]), labels=labels + [None] * 20
    )
    np.testing.assert_allclose(bm.load("next.nc").means_, whole.means_)
    assert pd.read_csv("out.csv")["predicted_class"].tolist() == more["kind"].tolist()
    assert Path("fit.nc").read_bytes() == before


def test_a_comparison_keeps_its_prior_settings_and_screening(run, compare, table, more):
    table.loc[0, "a"] = 1e6
    table.to_csv("table.csv", index=False)
    compare("table.csv --save fit.nc")
    first = bm.load("fit.nc").bayes
    for n_rows, batch in ((70, more[:10]), (80, more[10:])):
        batch.to_csv("more.csv", index=False)
        found = run("update fit.nc more.csv --json").json
        assert (found["n_rows"], found["bayes"]["n_clusters"], found["bic"]["n_components"]) == (n_rows, 2, 2)
    last = bm.load("fit.nc").bayes
    np.testing.assert_array_equal(last.prior_.scale_mean, first.prior_.scale_mean)
    assert (last.get_params(), last.left_out_) == (first.get_params() | {"random_state": 0}, first.left_out_)
    assert last.outliers_.tolist() == [0] and last.means_.max() < 20


def test_later_tables_are_read_as_the_first_was(run, compare, table, more):
    for frame, name in ((table, "table.csv"), (more, "more.csv")):
        frame["n"], frame["sd"], frame["c"] = 1 + frame.index % 3, 0.2, np.exp(frame["b"].to_numpy()[::-1])
        frame.loc[2, "b"] = 77
        frame.to_csv(name, index=False)
    compare("table.csv --na 77 --weights n --errors a=sd --log-columns c --save fit.nc")
    assert run("update fit.nc more.csv").code == 0
    fit, both = bm.load("fit.nc").bayes, pd.concat([table, more])
    kept = result_of(fit).kept
    assert (fit.columns_, fit.log_columns_) == (["a", "b", "c"], ["c"])
    assert np.argwhere(np.isnan(kept.values)).tolist() == [[2, 1], [62, 1]]
    np.testing.assert_array_equal(kept.counts, both["n"])
    np.testing.assert_allclose(kept.errors, [[0.04, 0, 0]] * 80)
    more.drop(columns="n").to_csv("more.csv", index=False)
    assert "no column 'n' for --weights (or give none)" in run("update fit.nc more.csv").error
    assert run("update fit.nc more.csv --weights none").code == 0
    assert bm.load("fit.nc").bayes.table_flags_["weights"] == "n"


@pytest.mark.parametrize("kind", ["comparison", "decisions"])
def test_no_ruined_fit_is_saved_over_a_good_one(run, compare, table, more, kind):
    if kind == "comparison":
        compare("table.csv --save fit.nc")
    else:
        bm.save(bm.DecisionDirected(2, random_state=0).fit(table), "fit.nc")
    before = Path("fit.nc").read_bytes()
    more.assign(b=1000 * more["b"]).to_csv("grams.csv", index=False)
    assert "Check the units" in run("update fit.nc grams.csv").error and Path("fit.nc").read_bytes() == before
    assert run("update fit.nc grams.csv --save other.nc").code == 0
    more.loc[[0, 1], "a"] = -999
    more.to_csv("coded.csv", index=False)
    outcome, fit = run("update fit.nc coded.csv"), bm.load("fit.nc")
    assert outcome.code == 0 and "Warning" in outcome.err
    np.testing.assert_allclose(np.sort(getattr(fit, "bayes", fit).means_[:, 0]), [0, 10], atol=0.7)


@pytest.mark.parametrize("name", ["1/comparison", "1/comparison_untidy", "2/comparison_untidy"])
def test_a_comparison_saved_by_a_release_is_updated_as_it_was_fitted(run, name):
    first = bm.load(shutil.copy(Path(__file__).parents[1] / "storage" / f"version_{name}.nc", "fit.nc"))
    (NEW_ROWS + 0.05).to_csv("more.csv", index=False)
    assert run("update fit.nc more.csv --json").json["n_rows"] == 44
    last = bm.load("fit.nc")
    assert not result_of(last.bayes).schema.column_map and not result_of(last.em).schema.column_map
    assert last.bayes.get_params().keys() == first.bayes.get_params().keys() and last.options == first.options
    assert (last.bayes.log_columns, last.bayes.reduce, last.bayes.draws) == (None, None, first.bayes.draws)
    assert last.bayes.prior_ == first.bayes.prior_


def test_rows_that_were_added_before_are_pointed_out(run, table, more, short_chains):
    bm.save(bm.BayesMixture(2, **BRIEF).fit(table), "fit.nc")
    assert "already holds" not in run("update fit.nc more.csv").err
    assert "already holds" in run("update fit.nc more.csv").err


def test_a_failure_leaves_the_saved_fit(run, table, more, monkeypatch):
    def fill_the_disk(*args):
        raise OSError(28, "No space left on device")

    bm.save(bm.DecisionDirected(2, random_state=0).fit(table), "fit.nc")
    before = Path("fit.nc").read_bytes()
    assert "no column 'a'" in run("update fit.nc faithful").error
    assert "overwrite an input" in run("update fit.nc more.csv --output fit.nc").error
    monkeypatch.setattr("pathlib.Path.write_bytes", fill_the_disk)
    assert "No space left" in run("update fit.nc more.csv").error
    assert Path("fit.nc").read_bytes() == before


def test_a_fit_that_cannot_go_on_says_which_can(run, table):
    bm.save(bm.EMMixture(2, "VVV").fit(table), "fit.nc")
    assert "RecursiveMixture" in run("update fit.nc table.csv").error
