"""Categorical columns, from the table to the answer, its pictures and its file."""

import json

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import adjusted_rand_score
from sklearn.naive_bayes import CategoricalNB

import bayesmix as bm
from tests.reference import latent_classes
from tests.storage.sameness import assert_same

# The chains here are too short to settle.
pytestmark = pytest.mark.filterwarnings("ignore:(.*chains|The draws of):bayesmix.ConvergenceWarning")
SHORT = {"draws": 150, "tune": 100, "chains": 2, "thin": 1, "random_state": 0}
WORDS = ["sex", "colour"]
COLOURS = np.array(["<b>", "$\\grey$", "red"])
ITEMS, _ = latent_classes(400, missing=0.1)
# From poLCA 1.6.0.1 (Linzer & Lewis) on ITEMS, the best of 30 starts, by `python -m benchmarks.categorical polca`.
POLCA = {2: (-1750.0186, 21), 3: (-1699.6477, 32), 4: (-1692.0297, 43)}


def mixed(n_rows=300):
    rng, truth = np.random.default_rng(0), np.arange(n_rows) % 2
    table = pd.DataFrame(
        {
            "a": rng.normal(5 * truth),
            "sex": np.where(rng.random(n_rows) < 0.2 + 0.6 * truth, "f", "m"),
            "b": rng.normal(size=n_rows),
            "colour": COLOURS[rng.binomial(2, 0.2 + 0.6 * truth)],
        }
    )
    table.loc[::17, "sex"], table.loc[::23, "a"] = None, np.nan
    return table, truth


MIXED, TRUTH = mixed()


def by_em(*arguments, **options):
    return bm.EMMixture(*arguments, random_state=0, **options)


@pytest.fixture(scope="module")
def both():
    return bm.compare(MIXED, range(1, 6), categorical=WORDS, **SHORT)


@pytest.fixture(scope="module")
def classes():
    return bm.compare(ITEMS, range(1, 8), categorical=list(ITEMS), **SHORT)


@pytest.fixture(params=["both", "classes"])
def found(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("count", POLCA)
def test_latent_classes_are_polca_s(count):
    # The rows have three classes, so a fourth has many nearly equal maxima, and about one start in 20 finds the best.
    fit = by_em(count, categorical=list(ITEMS), n_init=100 * (count > 3)).fit(ITEMS)
    assert (fit.log_likelihood_, fit.n_parameters_) == pytest.approx(POLCA[count], abs=0.01)
    joint = fit.weights_ * np.prod(
        [table.T.reindex(ITEMS[name]).fillna(1) for name, table in fit.category_probabilities_.items()],
        axis=0,
    )
    assert np.log(joint.sum(axis=1)).sum() == pytest.approx(fit.log_likelihood_)
    # Predictions give each category half a row in each class that has none, which costs about a half each.
    n_unseen = (np.hstack(list(fit.category_probabilities_.values())).T * 400 * fit.weights_ < 0.5).sum()
    assert -1e-6 < fit.log_likelihood_ - fit.score_samples(ITEMS).sum() < 1e-6 + n_unseen / 2


def test_a_mixed_fit_is_a_fixed_point_of_the_textbook_em_step():
    X = MIXED.dropna(subset="a")
    fit = by_em(2, "VVV", categorical=WORDS).fit(X)
    laws = map(stats.multivariate_normal, fit.means_, fit.covariances_)
    joint = fit.weights_ * np.column_stack([law.pdf(X[["a", "b"]]) for law in laws])
    for name, table in fit.category_probabilities_.items():
        joint *= table.T.reindex(X[name]).fillna(1).to_numpy()
    assert (np.log(joint.sum(axis=1)).sum(), 1 + 2 * (5 + 1 + 2)) == pytest.approx(
        (fit.log_likelihood_, fit.n_parameters_)
    )
    shares = pd.DataFrame(joint / joint.sum(axis=1, keepdims=True), X.index)
    for name, table in fit.category_probabilities_.items():
        counts = shares.groupby(X[name]).sum()
        np.testing.assert_allclose(table.T, counts / counts.sum(), atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"rounding": {"b": 0.001}}, {"prior": "auto"}])
def test_every_kind_of_e_step_gives_the_same_probabilities(both, options):
    fit = by_em(2, both.em.covariance_type_, categorical=WORDS, **options).fit(MIXED)
    for name, table in fit.category_probabilities_.items():
        slack = 0.02 if "prior" in options else 1e-3
        np.testing.assert_allclose(table, both.em.category_probabilities_[name], atol=slack)


def test_a_table_of_frequencies_equals_its_rows():
    X = ITEMS.dropna()
    counts = X.value_counts()
    fit = by_em(2, categorical=list(X)).fit(
        counts.index.to_frame(index=False), sample_weight=counts.to_numpy()
    )
    assert fit.bic_ == pytest.approx(by_em(2, categorical=list(X)).fit(X).bic_, abs=1e-3) and not fit.notes_


def test_both_methods_find_the_groups_and_their_probabilities(both):
    assert both.groups.n_groups == 2 and adjusted_rand_score(TRUTH, both.groups.labels) > 0.9
    shares = pd.crosstab(TRUTH, MIXED["colour"], normalize="index")
    for tables in (
        both.em.category_probabilities_,
        both.bayes.category_probabilities_,
        both.groups.category_probabilities,
    ):
        np.testing.assert_allclose(tables["colour"], shares, atol=0.03)
    assert both.bayes.columns_ == ["a", "b"] and both.bayes.categories_["sex"] == ["f", "m"]


def test_categories_part_groups_that_no_number_does():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((300, 6)) < 0.1 + 0.8 * TRUTH[:, None]).assign(x=rng.normal(size=300))
    groups = bm.BayesMixture(categorical=range(6), **SHORT).fit(X).groups()
    assert groups.n_groups == 2 and adjusted_rand_score(TRUTH, groups.labels) > 0.9


@pytest.mark.filterwarnings("ignore::bayesmix.DataWarning")
def test_idle_categories_do_not_part_the_clusters_of_a_skewed_group():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(4, size=(800, 3))).assign(x=rng.gamma(3, size=800))
    fit = bm.BayesMixture(categorical=range(3), **SHORT).fit(X)
    assert fit.n_components_ > 1 and fit.groups().n_groups == 1


def test_a_column_of_even_shares_gets_a_warning_and_no_groups_unless_it_tells_something():
    rng, model = np.random.default_rng(0), bm.BayesMixture(categorical="month", **SHORT)
    truth = np.arange(1000) % 2
    X = pd.DataFrame({"x": rng.normal(6 * truth), "month": rng.integers(12, size=1000)})
    with pytest.warns(bm.DataWarning, match="month seems unrelated"):
        groups = model.fit(X).groups()
    assert groups.n_groups == 2 and adjusted_rand_score(truth, groups.labels) > 0.9
    assert not any(
        "unrelated" in note for note in model.fit(X.assign(month=X["month"] % 6 + 6 * truth)).notes_
    )


def test_several_types_are_compared_without_an_evidence():
    found = bm.compare(MIXED, range(1, 6), ["EII", "VVV"], categorical=WORDS, **SHORT)
    assert found.types["probability"].idxmax() == "EII" and found.groups.n_groups == 2


@pytest.mark.parametrize("options", [{"inference": "em", "prior": "auto"}, SHORT])
def test_one_component_a_class_is_naive_bayes(options):
    X, y = latent_classes(300)
    fit = bm.MixtureDiscriminant(
        1, categorical=list(X), class_prior="uniform", calibrate=False, **options
    ).fit(X, y)
    theirs = CategoricalNB(fit_prior=False).fit(X - 1, y).predict_proba(X - 1)
    assert abs(fit.predict_proba(X) - theirs).mean() < (1e-9 if "prior" in options else 0.005)
    assert not fit.classify(X)["novel"].any() and "q2=3" in fit.summary()


@pytest.mark.parametrize("options", [{"inference": "em"}, SHORT])
def test_a_classifier_uses_the_categories_of_a_row_with_no_numbers(options, tmp_path):
    fit = bm.MixtureDiscriminant(1, "VVV", categorical=WORDS, **options).fit(MIXED, TRUTH)
    rows = pd.DataFrame({"a": np.nan, "b": np.nan, "sex": ["m", "f"], "colour": COLOURS[[0, 2]]})
    assert (fit.predict_proba(rows).diagonal() > 0.9).all()
    bm.save(fit, tmp_path / "fit.nc")
    assert_same(bm.load(tmp_path / "fit.nc").classify(MIXED), fit.classify(MIXED))


def test_an_unseen_category_counts_as_missing(both):
    for fit in (both.em, both.bayes, both.groups):
        with pytest.warns(
            bm.DataWarning, match="colour has a category that the fit has not seen, in 3 rows: 'mauve'"
        ):
            unseen = fit.predict_proba(MIXED[:3].assign(colour="mauve"))
        np.testing.assert_array_equal(unseen, fit.predict_proba(MIXED[:3].assign(colour=None)))


@pytest.mark.parametrize("kind", ["Int64", "category", "string", object])
def test_categories_are_matched_however_they_are_stored(classes, kind):
    stored = ITEMS.astype("Int64").astype(kind)
    np.testing.assert_array_equal(classes.em.predict_proba(stored), classes.em.predict_proba(ITEMS))


def test_text_is_left_out_unless_it_is_named_and_the_note_says_how():
    fit = by_em(2, "EII").fit(MIXED)
    assert not fit.category_probabilities_ and "categorical=['sex', 'colour']" in fit.notes_[0]
    (note,) = bm.DecisionDirected(2, random_state=0).fit(MIXED.dropna()).notes_
    assert "colour" in note and "categorical=" not in note


@pytest.mark.parametrize("model", [by_em(2), bm.BayesMixture(**SHORT)])
def test_too_few_columns_for_latent_classes_get_a_warning(model):
    with pytest.warns(bm.DataWarning, match="can determine only 5"):
        model.set_params(categorical=WORDS).fit(MIXED[WORDS])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (bm.BayesMixture(2, sampler="nuts", categorical=WORDS), "cannot take categorical"),
        (bm.BayesMixture(sampler="rjmcmc", categorical=WORDS), "cannot take categorical"),
        (by_em(noise=True, categorical=WORDS), "cannot go with categorical"),
        (by_em(categorical=["size"]), "names 'size', but the columns"),
        (by_em(categorical=["b"]), "300 categories in 300 rows"),
    ],
)
def test_what_cannot_be_fitted_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(MIXED)


def test_what_would_ignore_the_categories_refuses_them(both, classes):
    with pytest.raises(ValueError, match="evidence cannot take categorical"):
        bm.compare(MIXED, categorical=WORDS, evidence=True)
    with pytest.raises(ValueError, match=r"Dask array cannot take categorical="):
        by_em(2, categorical=[0]).fit(pytest.importorskip("dask.array").ones((9, 2)))
    for plot in (bm.plot.clusters, bm.plot.predictive_check):
        with pytest.raises(ValueError, match="needs a numeric column"):
            plot(classes)


def test_simulated_rows_have_the_fitted_shares(both):
    rows = both.em.sample(4000, random_state=0)[0]
    assert list(rows) == list(MIXED)
    shares = rows.loc[rows["a"] > 2.5, "colour"].value_counts(normalize=True).sort_index()
    np.testing.assert_allclose(shares, both.em.category_probabilities_["colour"].loc[1], atol=0.04)


def test_arviz_gets_the_probabilities_and_tables_of_categories(found):
    import arviz as az

    fit = found.bayes
    name, table = list(fit.category_probabilities_.items())[-1]
    drawn = fit.conditional(fit.n_components_).posterior["category_probabilities"].mean(["chain", "draw"])
    np.testing.assert_allclose(drawn.sel(category=[f"{name}={each}" for each in table]), table, atol=0.01)
    assert any("category_probabilities" in row for row in az.summary(fit.idata_, kind="stats").index)
    idata = fit.complete_idata(50, random_state=0)
    observed, before, after = (
        idata[group][name] for group in ("observed_data", "prior_predictive", "posterior_predictive")
    )
    assert float((after == 0).mean()) == pytest.approx(float((observed == 0).mean()), abs=0.02)
    assert float((before == 0).mean()) == pytest.approx(1 / table.shape[1], abs=0.08)


def test_a_saved_fit_is_the_same(found, tmp_path):
    bm.save(found, tmp_path / "fit.nc")
    again, X = bm.load(tmp_path / "fit.nc"), MIXED if found.em.columns_ else ITEMS
    assert str(again.summary()) == str(found.summary())
    assert json.dumps(again.to_dict()) == json.dumps(found.to_dict())
    for ours, theirs in ((again.em, found.em), (again.bayes, found.bayes)):
        assert_same(ours.category_probabilities_, theirs.category_probabilities_)
        assert_same(ours.predict_proba(X), theirs.predict_proba(X))
        assert "The probability of each category" in ours.summary()


def test_the_profile_plot_shows_each_probability(both):
    means, categories = bm.plot.profiles(both.em)
    assert [each.get_text() for each in means.get_yticklabels()] == ["a", "b"]
    tables = both.em.category_probabilities_
    expected = np.column_stack([tables["sex"]["m"], tables["colour"]])
    np.testing.assert_allclose([line.get_xdata() for line in categories.lines], expected)
    plt.close("all")


def test_the_report_has_the_categories_as_text(found, tmp_path):
    found.to_html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "The probability of each category" in page and "=<b>" not in page
    assert ("colour=&lt;b&gt;" in page) == ("Gaussians" in page) == bool(found.em.columns_)
