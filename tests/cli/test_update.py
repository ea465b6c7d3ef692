from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesmix as bm

pytestmark = pytest.mark.filterwarnings("ignore::bayesmix.BayesmixWarning")
BRIEF = {"draws": 30, "tune": 20, "chains": 2, "thin": 1, "random_state": 0}


@pytest.mark.parametrize("kind", ["RecursiveMixture", "DecisionDirected"])
def test_a_stream_equals_one_that_never_stopped(run, table, more, kind):
    options = {"n_particles": 40} if kind == "RecursiveMixture" else {}
    bm.save(fit := getattr(bm, kind)(2, random_state=0, **options).fit(table, labels=table["kind"]), "fit.nc")
    found = run("update fit.nc more.csv --label kind --json").json
    fit.partial_fit(more, labels=more["kind"])
    assert (found["n_rows"], found["n_rows_added"], found["means"]) == (80, 20, fit.means_.tolist())
    np.testing.assert_array_equal(bm.load("fit.nc").means_, fit.means_)
    assert "Leave out --draws" in run("update fit.nc more.csv --draws 5").error


def test_a_bayesian_mixture_equals_a_fit_of_all_the_rows_under_its_prior(run, table, more):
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


def test_rows_that_were_added_before_are_pointed_out(run, table, more):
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
