import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesmix as bm
from bayesmix.core.categories import Categories
from bayesmix.em.latent_classes import _rank_deficit
from tests.reference import latent_classes

ITEMS = latent_classes(400, missing=0.1)[0]


def fit(X, *arguments, categorical=None, **given):
    return bm.EMMixture(*arguments, categorical=categorical or list(X), random_state=0).fit(X, **given)


@pytest.mark.parametrize(
    ("n_rows", "count", "theirs"),
    # From poLCA 1.6.0.1 (Linzer & Lewis) with na.rm=FALSE: llik, Gsq, Chisq and resid.df.
    [
        (400, 2, (-1750.019, 267.111, 450.911, 266)),
        (400, 3, (-1699.648, 216.031, 271.119, 255)),
        (120, 2, (-502.588, 130.251, 391.080, 99)),
    ],
)
def test_the_fit_statistics_are_polca_s(n_rows, count, theirs):
    table = fit(ITEMS[:n_rows], count).fit_table()
    ours = table[["log_likelihood", "g_squared", "chi_squared", "degrees_of_freedom"]].iloc[0]
    np.testing.assert_allclose(ours, theirs, rtol=1e-3)


def test_with_one_class_the_statistics_are_those_of_independence():
    X = ITEMS[["q2", "q4"]].dropna()
    counts = X.value_counts()
    found = fit(counts.index.to_frame(index=False), 1, sample_weight=counts.to_numpy())
    row, crossed = found.fit_table().iloc[0], pd.crosstab(X["q2"], X["q4"])
    pearson, ratio = (stats.chi2_contingency(crossed, lambda_=power) for power in (1, 0))
    assert (row["chi_squared"], row["g_squared"]) == pytest.approx((pearson.statistic, ratio.statistic))
    assert row["degrees_of_freedom"] == pearson.dof
    assert found.pair_residuals().loc["q2", "q4"] == pytest.approx(pearson.statistic / pearson.dof)


def test_a_pair_that_depends_within_classes_has_the_one_large_residual():
    rng = np.random.default_rng(0)
    X = (
        pd.DataFrame(rng.random((1000, 8)) < rng.choice([0.15, 0.85], (1000, 1)))
        .astype(float)
        .add_prefix("q")
    )
    X["q7"] = X["q7"].where(rng.random(1000) < 0.5, X["q2"])
    residuals = fit(X.mask(rng.random(X.shape) < 0.1), 2).pair_residuals()
    assert residuals.stack().idxmax() == ("q2", "q7") and residuals.loc["q7", "q2"] > 10
    assert (residuals > 4).to_numpy().sum() == 2
    with pytest.raises(ValueError, match="needs a fit with categorical="):
        bm.EMMixture(1).fit(rng.normal(size=20)).pair_residuals()


@pytest.mark.parametrize(
    ("sizes", "count", "deficit"),
    # The third is from Goodman 1974. The fourth and fifth are a matrix of rank 2, and Strassen's 3 × 3 × 3 table.
    [
        ((2, 2, 2), 2, 0),
        ((2, 2, 2, 2), 2, 0),
        ((2, 2, 2, 2), 3, 1),
        ((5, 7), 2, 2),
        ((3, 3, 3), 4, 2),
        ((2,) * 5, 5, 0),
        ((2,) * 7, 16, 0),
        ((2,) * 7, 17, 8),
        ((2, 3, 40) * 30, 12, 0),
        ((4,), 1, 0),
    ],
)
def test_the_rank_of_the_jacobian_is_the_known_one(sizes, count, deficit):
    categories = Categories(np.zeros((0, len(sizes)), dtype=int), np.array(sizes))
    assert _rank_deficit(categories, count, known_weights=False) == deficit


def test_three_classes_on_four_items_get_a_warning_whose_advice_works():
    rng, chances = np.random.default_rng(0), 0.1 + 0.8 * np.array([[0] * 5, [1] * 5, [0, 0, 1, 1, 0]])
    X = pd.DataFrame(rng.random((600, 5)) < chances.repeat(200, axis=0))
    with pytest.warns(bm.DataWarning, match="14 parameters.*only 13"):
        assert "identification" in [note.topic for note in fit(X.iloc[:, :4], 3).notes_]
    with pytest.warns(bm.DataWarning, match="not identified"):
        fit(X.iloc[:100, :4], [1, 2, 3]).select(3)
    assert not fit(X, 3).notes_ and not fit(X.iloc[:, :4], 2).notes_


def test_a_category_seen_once_does_not_overrule_the_numbers():
    group = np.arange(200) % 2
    X = pd.DataFrame({"x": np.random.default_rng(0).normal(10 * group), "kind": ["rare"] + ["usual"] * 199})
    found, new = fit(X, 2, "E", categorical="kind"), pd.DataFrame({"x": [10.0], "kind": ["rare"]})
    assert found.category_probabilities_["kind"].loc[1, "rare"] < 1e-12
    assert found.predict_proba(new)[0, 1] > 0.999 and found.groups().predict(new)[0] == 1
    assert found.score_samples(new)[0] == pytest.approx(np.log(0.5 * stats.norm.pdf(0) / 200), abs=0.2)
    np.testing.assert_array_equal(found.labels_, found.predict(X))
