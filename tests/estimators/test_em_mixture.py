import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

import bayesmix as bm
from bayesmix.data.sample import prepare
from tests.reference import load, two_groups

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
B, GROUP = two_groups()


def fit(X, *arguments, **options):
    given = {name: options.pop(name) for name in ("labels", "start", "sample_weight") if name in options}
    return bm.EMMixture(*arguments, random_state=0, **options).fit(X, **given)


@pytest.fixture(scope="module")
def iris():
    return fit(load("iris")[0])


def test_it_follows_scikit_learn():
    one_feature = "A 1-D array is read as one feature."
    with pytest.warns(bm.BayesmixWarning):
        check_estimator(
            bm.EMMixture((1, 2), ("EII", "VVV"), random_state=0),
            expected_failed_checks={"check_fit1d": one_feature},
            on_skip=None,
        )


def test_it_loads_no_compiler():
    code = "import sys, bayesmix as bm; bm.EMMixture(2, 'V').fit([0, 1, 2, 3, 11, 12, 14, 15.5]); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"numba", "pymc", "arviz", "matplotlib"} & set(loaded.split())


def test_scores_agree_with_the_fitted_density(iris):
    X = load("iris")[0]
    assert iris.log_likelihood_ == pytest.approx(iris.score_samples(X).sum())
    assert iris.bic_ == pytest.approx(2 * iris.log_likelihood_ - iris.n_parameters_ * np.log(150))
    three = iris.select(3)
    assert three.icl_ == pytest.approx(three.bic_ + 2 * np.log(three.predict_proba(X).max(axis=1)).sum())
    np.testing.assert_array_equal(three.labels_, three.predict(X))
    np.testing.assert_allclose(three.uncertainty_, three.uncertainty(X), atol=1e-12)
    assert (np.diff(three.means_[:, 0]) > 0).all()


def test_a_cell_has_a_reason_if_and_only_if_it_is_empty(iris):
    assert iris.bic_table_.shape == (9, 14) and iris.bic_table_.isna().any(axis=None)
    pd.testing.assert_frame_equal(iris.bic_table_.isna(), iris.reasons_ != "")
    pd.testing.assert_frame_equal(iris.bic_table_.isna(), iris.icl_table_.isna())


def test_select_gives_another_cell_and_leaves_the_fit_alone(iris):
    other = iris.select(4, "tied")
    assert (other.n_components_, other.covariance_type_, other.bic_) == (
        4,
        "EEE",
        iris.bic_table_.loc[4, "EEE"],
    )
    assert "looser tolerance" in other.notes_[-1]
    assert (iris.n_components_, iris.labels_.max(), iris.notes_) == (2, 1, [])
    with pytest.raises(ValueError, match="search covered"):
        iris.select(10)


def test_icl_prefers_groups_that_are_apart():
    X = load("faithful")[0]
    by_icl = fit(X, range(1, 5), criterion="ICL")
    assert (by_icl.n_components_, by_icl.icl_) == (2, by_icl.icl_table_.max(axis=None))
    assert by_icl.select(criterion="bic").n_components_ == 3


def test_the_summary_tells_the_whole_story(iris):
    for words in (
        "equal shape",
        "-215.73",
        "26 parameters",
        "BIC -561.73",
        "ICL",
        "higher is better",
        "-0.82",
    ):
        assert words in iris.summary()


def test_it_warns_when_the_best_count_is_the_largest():
    with pytest.warns(bm.BayesmixWarning, match="largest tried"):
        assert "largest tried" in " ".join(fit(B, [1, 2], "EII").summary().split())


def test_it_warns_when_the_steps_run_out():
    with pytest.warns(bm.ConvergenceWarning, match="Raise max_iter"):
        cut_short = fit(B, 4, "EEE", max_iter=5)
    assert not cut_short.converged_ and cut_short.n_iter_ == 5


@pytest.mark.parametrize("options", [{}, {"prior": "auto"}, {"noise": True}])
def test_a_weight_of_two_is_a_repeated_row(options):
    weights = np.random.default_rng(0).integers(3, size=200)
    weighted = fit(B, [1, 2, 3], ["EII", "VVV"], sample_weight=weights, **options)
    repeated = fit(np.repeat(B, weights, axis=0), [1, 2, 3], ["EII", "VVV"], **options)
    pd.testing.assert_frame_equal(weighted.bic_table_, repeated.bic_table_, rtol=1e-10)


def test_known_weights_are_kept_and_name_the_components():
    known = fit(B[(GROUP == 0) | (np.arange(200) < 50)], covariance_type="EEE", weights=[0.2, 0.8])
    assert known.weights_.tolist() == [0.2, 0.8] and known.n_parameters_ == 7
    np.testing.assert_allclose(known.means_[:, 0], [6, 0], atol=0.5)


def test_labels_name_the_components_and_leave_room_for_more():
    X = np.vstack([B, B[GROUP == 0] + [0, 8]])
    labels = np.full(300, None)
    labels[:6] = ["west", "east"] * 3
    found = fit(X, covariance_type=["EII", "VVV"], labels=labels)
    assert found.classes_.tolist() == ["east", "west"] and found.bic_table_.index[0] == 2
    assert (found.labels_ == np.append(1 - GROUP, [2] * 100)).mean() > 0.98


def test_a_label_stands_against_the_data():
    labels = GROUP.astype(float)
    labels[0], labels[100:] = 1, np.nan
    found = fit(B, 2, "EEE", labels=labels, start=1 - GROUP)
    assert (found.labels_[0], found.uncertainty_[0], found.predict(B)[0]) == (1, 0, 0)


def test_with_every_label_the_fit_is_each_class_s_own():
    found = fit(B, 2, "VVV", labels=GROUP)
    np.testing.assert_allclose(found.covariances_[1], np.cov(B[GROUP == 1].T, bias=True))


def test_a_pinned_component_stays_put_and_is_not_counted():
    prior = bm.ConjugatePrior([3, 0], 0.01, 4, np.eye(2)).pin(0, [6, 0], np.eye(2), n_components=2)
    found = fit(B, prior=prior)
    np.testing.assert_allclose(found.means_[0], [6, 0], atol=1e-6)
    np.testing.assert_allclose(found.covariances_[0], np.eye(2), atol=1e-6)
    assert found.select(covariance_type="VVV").n_parameters_ == 6
    assert "ties the covariances" in found.reasons_.loc[2, "EEE"]


def test_the_automatic_prior_is_from_data():
    given = fit(B, 2, "VVI", prior=bm.ConjugatePrior.from_data(B, 2))
    assert fit(B, 2, "VVI", prior="auto").bic_ == pytest.approx(given.bic_, rel=1e-10)


def test_a_sparse_prior_on_the_weights_is_pointed_out():
    with pytest.warns(bm.BayesmixWarning, match="no posterior mode"):
        fit(B, 2, "VVV", prior=bm.ConjugatePrior([3, 0], 0.01, 4, np.eye(2), 0.1))


def test_noise_needs_a_box_with_a_volume():
    with pytest.raises(ValueError, match="column 2 is constant"):
        fit(np.column_stack([B, np.ones(200)]), noise=True, screen=False)


def test_a_search_too_large_for_memory_is_refused():
    with pytest.raises(ValueError, match="List fewer n_components"):
        fit(np.random.default_rng(0).normal(size=(200, 100)), range(1, 201))


def test_noise_takes_the_clutter_around_a_minefield():
    rng = np.random.default_rng(0)
    mines = [rng.normal([0, 0], [2, 0.2], (100, 2)), rng.normal([8, 5], [0.2, 2], (100, 2))]
    X = np.vstack([*mines, rng.uniform(-10, 15, (300, 2))])
    found = fit(X, range(1, 5), noise=True)
    assert (
        found.n_components_ == 2 and (found.labels_ == np.repeat([0, 1, -1], [100, 100, 300])).mean() > 0.93
    )
    assert found.noise_weight_ == pytest.approx(1 - found.weights_.sum()) == pytest.approx(0.6, abs=0.05)
    assert found.log_likelihood_ == pytest.approx(found.score_samples(X).sum())
    assert "noise" in found.summary()
    again = fit(X, covariance_type=found.covariance_type_, noise=True, start=found)
    assert again.bic_ == pytest.approx(found.bic_, abs=1e-3)


def test_empty_cells_give_the_maximum_of_the_observed_likelihood():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(150, 3)) @ [[1, 0.5, 0], [0, 1, 0.5], [0, 0, 1]] + 3 * GROUP[:150, None]
    X[np.arange(150), rng.integers(3, size=150)] = np.nan
    X[::10, 0], X[::10, 1], X[::10, 2] = rng.normal(size=15), np.nan, np.nan
    patterns = [
        (seen, X[(~np.isnan(X) == seen).all(axis=1)][:, seen]) for seen in np.unique(~np.isnan(X), axis=0)
    ]

    def deviance(free):
        root = np.zeros((3, 3))
        root[np.tril_indices(3)] = free[7:]
        total, shares = 0.0, special.expit([free[0], -free[0]])
        for seen, rows in patterns:
            spread = (root @ root.T)[np.ix_(seen, seen)]
            densities = [
                stats.multivariate_normal.pdf(rows, mean[seen], spread) for mean in free[1:7].reshape(2, 3)
            ]
            total -= np.log(shares @ densities).sum()
        return total

    direct = optimize.minimize(deviance, [0, 0, 0, 0, 3, 3, 3, 1, 0, 1, 0, 0, 1])
    found = fit(X, 2, "EEE", tol=1e-12)
    assert found.log_likelihood_ == pytest.approx(-direct.fun, abs=1e-5)
    np.testing.assert_allclose(found.means_.ravel(), direct.x[1:7], atol=1e-3)


def with_a_gap_in_every_row():
    X = B.copy()
    X[np.arange(200), (np.arange(200) % 10 < 8).astype(int)] = np.nan
    return X


@pytest.mark.filterwarnings("ignore::bayesmix.DataWarning")
@pytest.mark.parametrize(
    "X",
    [
        with_a_gap_in_every_row(),
        B.round(),
        np.vstack([B, np.tile(B[0], (30, 1))]),
        np.vstack([B, [1e6, 1e6]]),
        B * [1e-6, 1e9],
        (B + 1e4).astype(np.float32),
        np.column_stack([B, np.ones(200), B.sum(axis=1)]),
    ],
    ids=["gaps", "rounded", "ties", "outlier", "units", "float32", "redundant"],
)
def test_two_groups_survive_the_faults_of_real_data(X):
    found, telling = fit(X), ~np.isnan(X[:200, 0])
    assert found.n_components_ == 2 and len(found.labels_) == len(X)
    assert adjusted_rand_score(GROUP[telling], found.labels_[:200][telling]) > 0.95


def test_ten_rows_of_thirty_columns_are_one_group():
    with pytest.warns(bm.DataWarning, match="cannot support"):
        found = fit(np.random.default_rng(0).normal(size=(10, 30)))
    assert found.n_components_ == 1 and "too few rows" in found.reasons_.loc[2, "EII"]


def test_a_prepared_sample_and_any_number_of_jobs_give_the_same_table():
    alone = fit(B, range(1, 4), ["VII", "EEE"])
    with joblib.parallel_config(backend="threading"):
        shared = fit(prepare(B), range(1, 4), ["VII", "EEE"], n_jobs=2)
    pd.testing.assert_frame_equal(alone.bic_table_, shared.bic_table_, check_exact=True)


def test_a_failed_fit_says_what_to_do_and_loses_nothing():
    model = fit(B, 2, "VVV")
    means = model.means_
    with pytest.raises(ValueError, match=r"too few rows.*prior='auto'"):
        model.fit(B[:5])
    assert np.array_equal(model.means_, means) and len(model.labels_) == 200
    assert fit(B[:5], 2, "VVV", prior="auto").converged_


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "aic"}, "criterion='aic'"),
        ({"tol": -1}, "tol=-1"),
        ({"max_iter": 0}, "max_iter=0"),
        ({"noise": 0.1}, "noise=0.1"),
        ({"prior": bm.HierarchicalPrior()}, "BayesMixture"),
        ({"n_components": 3, "start": GROUP}, "start has 2 groups"),
        ({"n_components": 1, "labels": GROUP}, "labels has 2 classes"),
        ({"n_components": 10**6}, "past the limit"),
        ({"sample_weight": -GROUP}, "in row 1"),
        ({"sample_weight": np.zeros(200)}, "zero for every row"),
        ({"sample_weight": np.ones(3)}, "200 rows"),
    ],
)
def test_a_bad_argument_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        fit(B, **options)
