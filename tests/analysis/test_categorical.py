"""What a paper reports, for latent classes alone and beside a numeric column."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayesmix as bm

ITEMS = list("abcde")
YES = np.array([0.2, 0.75])


def survey(n_rows=600, seed=0):
    """Two classes. The log odds of the second rise by 1 with z, and its mean of y is 1 higher."""
    rng = np.random.default_rng(seed)
    z = rng.standard_normal(n_rows)
    second = (rng.random(n_rows) < special.expit(z - 0.6)).astype(int)
    X = pd.DataFrame(np.where(rng.random((n_rows, 5)) < YES[second, None], "yes", "no"), columns=ITEMS)
    X.loc[::7, "a"] = None
    X.loc[(X["e"] == "no") & (rng.random(n_rows) < 0.5), "e"] = "never"
    return X.assign(x=second + rng.standard_normal(n_rows), z=z, y=second + rng.standard_normal(n_rows))


@pytest.fixture(scope="module", params=[[], ["x"]], ids=["alone", "mixed"])
def options(request):
    return {"columns": request.param + ITEMS, "categorical": ITEMS, "random_state": 0}


@pytest.fixture(scope="module")
def fit(options):
    return bm.EMMixture([1, 2, 3], "VVV", **options).fit(survey())


def test_the_fit_table_counts_the_probabilities(fit):
    table, numeric = fit.fit_table(), 2 * fit.means_.shape[1]
    assert table["n_parameters"].tolist() == [k * (6 + numeric) + k - 1 for k in (1, 2, 3)]
    entropy = 1 - special.entr(fit.predict_proba(survey())).sum(axis=1).mean() / np.log(2)
    assert fit.n_components_ == 2
    assert table["entropy"].iloc[1] == pytest.approx(entropy)


@pytest.mark.parametrize("method", ["nonparametric", "weighted", "parametric"])
def test_standard_errors_are_those_of_the_information(fit, method):
    """For the first class's P(b = yes), from the rows' scores. 150 replicates give it to 6%."""
    X, tables = survey(), fit.category_probabilities_
    shares = fit.predict_proba(X)
    scores = [shares[:, 0] / fit.weights_[0] - shares[:, 1] / fit.weights_[1]]
    for k in range(2):
        for name in ["b", "a", "c", "d", "e"]:
            (base, rest), *others = tables[name].iloc[k].items()
            cells = X[name].to_numpy(object)
            scores += [shares[:, k] * ((cells == level) / p - (cells == base) / rest) for level, p in others]
        if fit.means_.size:
            gaps = (X["x"] - fit.means_[k, 0]) / np.sqrt(fit.covariances_[k, 0, 0])
            scores += [shares[:, k] * gaps, shares[:, k] * (gaps**2 - 1)]
    expected = np.sqrt(np.linalg.inv(np.array(scores) @ np.array(scores).T).diagonal()[:2])
    table = bm.bootstrap(fit, X, 150, method=method, random_state=0).table
    rows = table.loc[[("weights", 0, ""), ("category_probabilities", 0, "b=yes")]]
    assert rows["estimate"].tolist() == pytest.approx([fit.weights_[0], tables["b"].loc[0, "yes"]])
    assert rows["standard_error"].tolist() == pytest.approx(expected, rel=0.25)


def test_the_ratio_test_finds_two_classes(options):
    found = bm.likelihood_ratio_test(survey(), n_replicates=19, **options)
    assert found.n_components == 2
    # With no second class, the statistic is of the order of the parameters that one would add.
    assert 4 < found.replicates[1].mean() < 20


@pytest.mark.parametrize("bayesian", [False, True])
def test_relate_recovers_the_slope_and_the_difference(options, bayesian):
    X = survey(2000)
    model = bm.BayesMixture(2, "VVV", draws=200, **options) if bayesian else bm.EMMixture(2, "VVV", **options)
    fit = model.fit(X)
    first = int(fit.category_probabilities_["b"]["yes"].argmin())
    found = bm.relate(fit, X, ["z"], ["y"], reference=first, n_replicates=20, random_state=0)
    assert found.tests["n_rows"].tolist() == [2000, 2000]
    for row in (found.covariates.loc[(1 - first, "z")], found.differences.iloc[0]):
        assert abs(row["estimate"]) == pytest.approx(1, abs=3.5 * row["standard_error"])
        assert row["standard_error"] < 0.1


def test_a_relation_to_a_fitted_category_is_circular(fit):
    with pytest.warns(bm.DataWarning, match="fitted to b"):
        bm.relate(fit, survey(), outcomes=["b"], n_replicates=0)
