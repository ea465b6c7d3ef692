import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from bayesmix.data.column_choice import log_floors
from bayesmix.estimators.base import result_of

BRIEF = {"draws": 60, "tune": 100, "chains": 2, "random_state": 0}


def skewed(n=300):
    rng, group = np.random.default_rng(0), np.arange(n) % 2
    columns = {"spend": np.exp(rng.normal(3 * group, 0.7)), "height": rng.normal(10 + 4 * group)}
    return pd.DataFrame(columns), group


def wide(n=240, d=20):
    rng, group = np.random.default_rng(1), np.arange(n) % 3
    X = rng.normal(size=(n, d)) + 2 * rng.normal(size=(3, d))[group]
    return pd.DataFrame(X * 10.0 ** rng.integers(-2, 3, d)).add_prefix("c"), group


@pytest.mark.parametrize("n", [200, 20_000])
@pytest.mark.parametrize("unit", [1, 1e-6])
def test_logs_are_chosen_for_skewed_columns_and_not_for_gaussian_groups(n, unit):
    rng = np.random.default_rng(0)
    columns = {
        "lognormal": rng.lognormal(0, 1, n),
        "counts with zeros": np.round(rng.lognormal(1, 1.3, n)),
        "with empty cells": np.where(rng.random(n) < 0.3, np.nan, rng.lognormal(0, 1, n)),
        "gaussian": rng.normal(50, 5, n),
        "skewed by a small group": rng.normal(10 + 8 * (rng.random(n) < 0.15)),
        "negative": rng.lognormal(0, 1, n) - 1,
        "yes or no": rng.random(n) < 0.2,
        "rating": rng.choice(5, n, p=[0.5, 0.25, 0.12, 0.08, 0.05]) + 1,
    }
    assert list(log_floors(np.column_stack(list(columns.values())) * unit, list(columns), "auto")) == [
        0,
        1,
        2,
    ]


@pytest.mark.parametrize(("names", "words"), [(["weight"], "not a fitted numeric"), ("height", "negative")])
def test_a_column_that_cannot_be_logged_is_refused(names, words):
    with pytest.raises(ValueError, match=words):
        bm.EMMixture(1, log_columns=names).fit(skewed()[0].eval("height = height - 11"))


def test_a_fit_of_logs_is_the_fit_of_the_logged_table_in_the_tables_units():
    X = skewed()[0]
    logs = X.assign(spend=np.log(X.spend))
    fit = bm.EMMixture(2, "VVV", log_columns="auto", random_state=0).fit(X)
    plain = bm.EMMixture(2, "VVV", random_state=0).fit(logs)
    assert fit.log_columns_ == ["spend"] and "mean log(spend)" in str(fit.summary())
    np.testing.assert_allclose(fit.means_, plain.means_, atol=1e-6)
    np.testing.assert_allclose(fit.score_samples(X), plain.score_samples(logs) - logs.spend, atol=1e-5)
    assert fit.log_likelihood_ == pytest.approx(fit.score_samples(X).sum())
    assert fit.bic_ > bm.EMMixture(2, "VVV", random_state=0).fit(X).bic_
    grid = np.geomspace(1e-3, 1e4, 4000)
    assert integrate.trapezoid(fit.density(grid, "spend").density, grid) == pytest.approx(1, abs=1e-3)
    assert fit.cdf(fit.quantile([0.2, 0.9], "spend"), "spend") == pytest.approx([0.2, 0.9])
    assert fit.cdf(0, "spend") == 0 == fit.density([-1.0], "spend").density[0]
    assert stats.ks_2samp(fit.sample(2000)[0].spend, X.spend).pvalue > 0.001
    assert fit.predict(pd.DataFrame({"spend": [0.0, -1.0], "height": 10.0})).tolist() == [0, 0]


def test_an_imputed_cell_is_the_mean_in_the_tables_units():
    fit = bm.EMMixture(2, "VVV", log_columns=["spend"], random_state=0).fit(skewed()[0])
    grid = np.geomspace(1e-3, 1e4, 4000)
    heights = fit.density(pd.DataFrame({"spend": grid, "height": 12.0})).density
    mean, square = (
        integrate.trapezoid(heights * grid**k, grid) / integrate.trapezoid(heights, grid) for k in (1, 2)
    )
    filled, spread = fit.impute(pd.DataFrame({"spend": [np.nan], "height": 12.0}), return_std=True)
    assert (filled.spend[0], spread.spend[0]) == pytest.approx((mean, np.sqrt(square - mean**2)), rel=1e-3)
    assert (filled.height[0], spread.height[0]) == (12, 0)


def test_a_reduced_fit_is_a_gaussian_mixture_of_the_whole_row():
    X, group = wide()
    fit = bm.EMMixture(3, "VVV", reduce=3, random_state=0).fit(X)
    assert (
        fit.n_directions_ == 3
        and fit.means_.shape == (3, 20)
        and adjusted_rand_score(group, fit.labels_) == 1
    )
    rows, scale = X.to_numpy()[:4].copy(), X.std().to_numpy()
    rows[1, :5], rows[2, 2:], errors = np.nan, np.nan, np.outer([0, 0, 0, 0.5], scale)
    for given in (None, errors):
        for row, error, found in zip(
            rows, errors * (given is not None), fit.score_samples(rows, errors=given), strict=True
        ):
            seen = ~np.isnan(row)
            covariances = ((fit.covariances_ + np.diag(error**2)) / np.outer(scale, scale))[:, seen][
                :, :, seen
            ]
            parts = zip((fit.means_ / scale)[:, seen], covariances, strict=True)
            density = fit.weights_ @ [
                stats.multivariate_normal(*each).pdf((row / scale)[seen]) for each in parts
            ]
            assert found == pytest.approx(np.log(density / scale[seen].prod()), abs=1e-4)
    assert fit.log_likelihood_ == pytest.approx(fit.score_samples(X).sum())
    assert list(fit.sample(5)[0]) == list(X) and np.isfinite(fit.impute(rows)).all()


def test_groups_that_show_in_one_of_many_columns_survive_reduction():
    rng, group = np.random.default_rng(0), np.arange(400) % 2
    X = rng.normal(size=(400, 60))
    X[:, 7] += 7 * group
    fit = bm.EMMixture(2, "EEE", reduce="auto", random_state=0).fit(X)
    assert fit.n_directions_ < 60 and adjusted_rand_score(group, fit.labels_) > 0.9


def test_directions_of_size_do_not_crowd_out_the_groups():
    rng, group = np.random.default_rng(0), np.arange(300) % 2
    X = 20 * rng.normal(size=(300, 2)) @ rng.normal(size=(2, 30)) + np.outer(group, rng.normal(size=30))
    fit = bm.EMMixture(2, "VVI", reduce="auto", random_state=0).fit(X + rng.normal(0, 0.3, X.shape))
    assert adjusted_rand_score(group, fit.labels_) == 1


def test_a_reduced_fit_is_trained_on_the_scores_that_it_labels():
    X = wide()[0]
    X = X.clip(lower=X.quantile(0.4), axis=1)
    result = result_of(bm.EMMixture(1, "VVV", reduce=3).fit(X))
    trained, labelled = result.kept.points(result.schema), result.kept.observed(result.schema)
    assert result.schema.recordings
    np.testing.assert_allclose(trained, labelled, atol=1e-6)


def test_auto_leaves_narrow_tables_and_those_with_a_prior_or_errors():
    X, auto = skewed()[0], {"log_columns": "auto", "reduce": "auto", "random_state": 0}
    assert bm.EMMixture(2, "VVV", **auto).fit(X).n_directions_ is None
    assert not bm.EMMixture(2, "VVV", **auto).fit(X, errors=0.01).log_columns_
    for table in (X, wide()[0]):
        fit = bm.EMMixture(2, "EEI", prior=bm.ConjugatePrior.from_data(table, 2), **auto).fit(table)
        assert not fit.log_columns_ and fit.n_directions_ is None


@pytest.mark.filterwarnings("ignore::bayesmix.ConvergenceWarning")
@pytest.mark.parametrize(("table", "first"), [(skewed, "log(spend)"), (wide, "direction 1")])
def test_a_comparison_keeps_its_map_in_a_file(table, first, tmp_path):
    X, group = table()
    result = bm.compare(X, range(1, 5), **BRIEF)
    assert adjusted_rand_score(group, result.groups.labels) > 0.9
    assert result.bayes.idata_.posterior.feature[0] == first
    assert "posterior_predictive" in result.bayes.complete_idata(10)
    bm.save(result, tmp_path / "fit.nc")
    loaded = bm.load(tmp_path / "fit.nc")
    np.testing.assert_array_equal(loaded.groups.predict(X), result.groups.predict(X))
    for name in ("em", "bayes"):
        np.testing.assert_allclose(
            getattr(loaded, name).score_samples(X), getattr(result, name).score_samples(X)
        )
