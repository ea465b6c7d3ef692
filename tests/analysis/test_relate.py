import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import bayesmix as bm
from tests.reference import MEANS_OF_OUTCOME, SLOPES, profiles_with_covariate

COLUMNS = list("abcd")


def survey(n_rows=3000, seed=0):
    X, z, y = profiles_with_covariate(n_rows, np.random.default_rng(seed))
    return pd.DataFrame(X, columns=COLUMNS).assign(z=z, y=y)


def distances(found):
    """Of the slopes and the means from the truth, in standard errors."""
    table = pd.concat([found.covariates.query("term == 'z'"), found.outcomes])
    return abs(table["estimate"] - np.append(SLOPES[1:], MEANS_OF_OUTCOME)) / table["standard_error"]


@pytest.fixture(scope="module")
def table():
    return survey()


@pytest.fixture(scope="module")
def fit(table):
    return bm.EMMixture(3, "EEI", columns=COLUMNS, random_state=0).fit(table)


@pytest.mark.parametrize("assignment", ["modal", "proportional"])
def test_the_correction_removes_the_bias(fit, table, assignment):
    options = {"covariates": "z", "outcomes": ["y"], "assignment": assignment, "random_state": 0}
    found = bm.relate(fit, table, n_replicates=30, **options)
    assert distances(found).max() < 3 < 6 < distances(bm.relate(fit, table, corrected=False, **options)).max()
    known = bm.relate(fit, table, n_replicates=0, **options)
    assert (found.outcomes["standard_error"] > known.outcomes["standard_error"]).all()
    assert (found.tests["p_value"] < 1e-6).all() and list(found.tests["df"]) == [2, 2]
    assert found.entropy == pytest.approx(fit.fit_table()["entropy"].item()) and "Log odds" in repr(found)


def test_it_agrees_with_stepmix():
    """StepMix's three steps with modal assignment, on the rows of benchmarks/paper.py."""
    X, z, y = profiles_with_covariate(2000, np.random.default_rng(0))
    found = bm.relate(bm.EMMixture(3, "VVI", random_state=0).fit(X), X, z, y, n_replicates=0)
    assert list(found.outcomes["estimate"]) == pytest.approx([0.1393, 1.017, 1.9973], abs=0.005)
    assert list(found.covariates["estimate"]) == pytest.approx([-0.1417, 0.6964, -0.1902, -1.1087], abs=0.005)


def test_uncorrected_it_is_a_table_and_a_logistic_regression(fit, table):
    found = bm.relate(fit, table, "z", "y", corrected=False, reference=1)
    by_label = table.groupby(fit.labels_)["y"]
    assert list(found.outcomes["estimate"]) == pytest.approx(list(by_label.mean()))
    assert list(found.outcomes["standard_error"]) == pytest.approx(list(by_label.sem()), rel=0.01)
    # In such large units its penalty is nothing.
    slopes = 100 * LogisticRegression(tol=1e-8).fit(100 * table[["z"]], fit.labels_).coef_.ravel()
    assert list(found.covariates.xs("z", level="term")["estimate"]) == pytest.approx(
        (slopes - slopes[1])[::2], abs=1e-3
    )


def test_categories_gaps_and_units(fit, table):
    more = table.assign(kind=np.where(table["z"] > 0, "high", "low"), big=1e6 * table["z"] + 1e9)
    more.loc[:99, "kind"] = None
    found = bm.relate(fit, more, "kind", ["kind", "y"], n_replicates=0)
    assert "No value of kind in 100 rows" in found.notes[0]
    assert list(found.tests["n_rows"]) == [2900, 2900, 3000]
    assert found.covariates.loc[(1, "kind[low]"), "upper"] < 0
    shares = found.outcomes["estimate"].unstack()
    assert list(shares.loc["kind[high]"] + shares.loc["kind[low]"]) == pytest.approx([1, 1, 1])
    small, big = (
        bm.relate(fit, more, name, n_replicates=0).tests["statistic"].item() for name in ("z", "big")
    )
    assert small == pytest.approx(big)


@pytest.mark.filterwarnings("ignore::bayesmix.ConvergenceWarning")  # the chains are very short
def test_bayesian_fits_with_empty_cells_and_rounding():
    table = survey(1500)
    table[COLUMNS] = table[COLUMNS].round().mask(np.random.default_rng(0).random((1500, 4)) < 0.05)
    options = {"columns": COLUMNS, "rounding": 1, "censoring": None, "random_state": 0}
    bayes = bm.BayesMixture(3, "EEI", draws=100, tune=100, chains=2, thin=1, **options).fit(table)
    for source in (bayes, bayes.groups(3), bm.EMMixture(3, "EEI", **options).fit(table)):
        assert distances(bm.relate(source, table, "z", "y", n_replicates=10, random_state=0)).max() < 3.5


def test_a_group_has_the_weighted_mean_of_its_clusters(fit, table):
    groups, clusters = fit.groups(2), bm.relate(fit, table, outcomes="y", n_replicates=0).outcomes["estimate"]
    found = bm.relate(groups, table, outcomes="y", n_replicates=20, random_state=0).outcomes
    sums, sizes = (
        np.bincount(groups.cluster_groups, each) for each in (fit.weights_ * clusters, fit.weights_)
    )
    assert found.index.names == ["outcome", "group"]
    assert (abs(found["estimate"] - sums / sizes) < 2 * found["standard_error"]).all()


def test_a_code_in_an_outcome_is_no_value(fit, table):
    coded = table.assign(y=table["y"].mask(table.index < 30, -999))
    with pytest.warns(bm.DataWarning, match="code for missing: column y"):
        found = bm.relate(fit, coded, outcomes="y", n_replicates=0)
    wanted = bm.relate(fit, coded.replace(-999, np.nan), outcomes="y", n_replicates=0)
    pd.testing.assert_frame_equal(found.outcomes, wanted.outcomes)


def test_weights_and_errors_stay_with_their_rows_in_any_order(table):
    some, rng = table.head(300), np.random.default_rng(0)
    by_row = {"sample_weight": 0.5 + (some["y"] > 1), "errors": {"a": pd.Series(rng.uniform(0, 2, 300))}}
    fit = bm.EMMixture(3, "EEI", columns=COLUMNS, random_state=0).fit(some, **by_row)

    def means(X, **options):
        return (
            bm.relate(fit, X, outcomes=some["y"], n_replicates=0, **options).outcomes["estimate"].to_numpy()
        )

    assert means(some.sort_values("z")) == pytest.approx(means(some))
    half = some[some["z"] > 0]
    assert means(half) == pytest.approx(means(half, **by_row))
    assert abs(means(half) - means(half, sample_weight=1)).max() > 0.1
    with pytest.raises(ValueError, match="index does not say which they are"):
        means(some.sort_values("z", ignore_index=True))


def test_every_row_of_a_subject_counts_but_not_as_a_fresh_case(table):
    once = table.head(200)
    thrice = pd.concat([once] * 3, ignore_index=True).assign(visit=np.repeat([-1.0, 0, 1], 200))
    model = bm.EMMixture([2, 3], "EEI", columns=COLUMNS, random_state=0)
    wanted = bm.relate(model.fit(once), once, outcomes="y", n_replicates=0).outcomes
    with pytest.warns(bm.DataWarning, match="Repeated rows"):
        model.fit(thrice)
    found = bm.relate(model, thrice, outcomes=thrice["y"] + thrice["visit"], n_replicates=0)
    assert found.tests["n_rows"].item() == 600
    assert found.outcomes.to_numpy() == pytest.approx(wanted.to_numpy(), abs=0.01)


def test_doubts(fit, table):
    with pytest.warns(bm.DataWarning, match="circular"):
        bm.relate(fit, table, outcomes="a", n_replicates=0)
    with pytest.warns(bm.DataWarning, match="no finite estimate"):
        found = bm.relate(fit, table, fit.labels_ == 0, n_replicates=0)
    assert found.covariates["standard_error"].isna().all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Give covariates="),
        ({"covariates": "age"}, "names 'age'"),
        ({"outcomes": [1.0, 2.0]}, "has 2 rows"),
        ({"outcomes": np.ones(3000)}, "does not vary"),
        ({"covariates": np.arange(3000.0)[:, None] * [1, 2]}, "covariate1 follows"),
        ({"outcomes": "y", "reference": 3}, "0 to 2"),
    ],
)
def test_bad_input(fit, table, arguments, message):
    with pytest.raises(ValueError, match=message):
        bm.relate(fit, table, n_replicates=0, **arguments)
