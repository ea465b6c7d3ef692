"""`fit.groups()` on each estimator."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.cluster import hierarchy
from sklearn.datasets import make_moons
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm

pytestmark = pytest.mark.filterwarnings("ignore::bayesmix.ConvergenceWarning")
SHORT = {"draws": 100, "tune": 100, "chains": 2, "thin": 2, "random_state": 0}


def skewed(n_rows=300):
    """Two groups, each of which needs several Gaussians."""
    truth = np.repeat([0, 1], n_rows)
    return np.random.default_rng(0).gamma(2, size=(2 * n_rows, 2)) + 14 * truth[:, None], truth


def blobs(centres, n_rows=100):
    truth = np.repeat(np.arange(len(centres)), n_rows)
    return np.array(centres, float)[truth] + np.random.default_rng(0).normal(size=(len(truth), 2)), truth


@pytest.fixture(scope="module")
def fits():
    X = pd.DataFrame(skewed()[0], columns=["a", "b"])
    mixed = X.sample(frac=1, random_state=0)
    return {
        "em": bm.EMMixture(range(1, 7), "VVV", random_state=0).fit(X),
        "one model": bm.EMMixture(5, "VVV", random_state=0).fit(X),
        "bayes": bm.BayesMixture(**SHORT).fit(X),
        "fixed": bm.BayesMixture(5, **SHORT).fit(X),
        "recursive": bm.RecursiveMixture(4, n_particles=100, random_state=0).fit(X),
        "stream": bm.RecursiveMixture(4, n_particles=100, streaming=True, random_state=0).fit(mixed),
    }


@pytest.mark.parametrize("name", ["em", "one model", "bayes", "fixed", "recursive", "stream"])
def test_two_skewed_groups_are_two(fits, name):
    fit, (X, truth) = fits[name], skewed()
    groups = fit.groups()
    assert fit.n_components_ > 2 == groups.n_groups == groups.posterior.idxmax()
    assert groups.posterior.sum() == pytest.approx(1)
    assert adjusted_rand_score(truth, groups.predict(X)) > 0.98
    assert groups.weights == pytest.approx([0.5, 0.5], abs=0.03)
    assert np.sort(groups.means[:, 0]) == pytest.approx([2, 16], abs=0.4)
    assert groups.uncertainty.mean() < 0.01 < fit.uncertainty_.mean()
    assert (groups.labels == groups.cluster_groups[fit.labels_]).mean() > 0.99
    assert hierarchy.is_valid_linkage(groups.tree) and hierarchy.is_monotonic(groups.tree)
    assert adjusted_rand_score(hierarchy.fcluster(groups.tree, 2, "maxclust"), groups.cluster_groups) == 1
    assert f"take {fit.n_components_} Gaussians to describe" in groups.summary()


@pytest.mark.parametrize("name", ["em", "bayes", "recursive"])
def test_predictions_repeat_the_labels_and_read_columns_by_name(fits, name):
    groups, X = fits[name].groups(), pd.DataFrame(skewed()[0], columns=["a", "b"])
    probabilities = groups.predict_proba(X[["b", "a"]])
    np.testing.assert_array_equal(groups.predict(X), groups.labels)
    np.testing.assert_allclose(1 - probabilities.max(axis=1), groups.uncertainty, atol=1e-12)
    assert groups.predict_proba([[np.nan, np.nan]])[0] == pytest.approx(groups.weights, abs=0.02)


@pytest.mark.parametrize("name", ["em", "bayes", "stream"])
def test_a_copy_of_the_fit_has_the_same_groups(fits, name):
    before, after = fits[name].groups(), pickle.loads(pickle.dumps(fits[name])).groups()
    pd.testing.assert_series_equal(before.posterior, after.posterior)
    np.testing.assert_array_equal(before.uncertainty, after.uncertainty)


@pytest.mark.parametrize("name", ["em", "fixed"])
def test_a_known_count_cuts_the_tree(fits, name):
    fit = fits[name]
    assert not fit.groups(n_groups=1).labels.any()
    assert len(np.unique(fit.groups(n_groups=3).labels)) == 3
    assert "The data alone suggest 2" in fit.groups(n_groups=3).summary()
    np.testing.assert_array_equal(fit.groups(n_groups=fit.n_components_).labels, fit.labels_)
    with pytest.raises(ValueError, match="n_components=12 or more"):
        fit.groups(n_groups=12)
    with pytest.raises(ValueError, match="n_groups"):
        fit.groups(n_groups=0)


def test_an_unfitted_estimator_has_no_groups():
    with pytest.raises(NotFittedError):
        bm.BayesMixture().groups()


def test_curved_groups():
    X, truth = make_moons(500, noise=0.06, random_state=0)
    groups = bm.BayesMixture(**SHORT).fit(X).groups()
    assert groups.n_groups == 2 and adjusted_rand_score(truth, groups.labels) > 0.98


def test_one_gaussian_is_one_group():
    groups = bm.EMMixture(range(1, 3), "VVV", random_state=0).fit(blobs([[0, 0]])[0]).groups()
    assert groups.tree.shape == (0, 4) and groups.weights.tolist() == [1] and not groups.labels.any()
    assert "1 group." in groups.summary()


def test_a_doubtful_count_has_a_spread_posterior_and_its_errors():
    groups = bm.BayesMixture(2, **SHORT).fit(blobs([[0, 0], [2.5, 0]], 60)[0]).groups()
    assert 0.05 < groups.posterior[2] < 0.95
    assert list(groups.table) == ["probability", "mc_error", "r_hat", "ess_bulk"]
    assert (groups.table["mc_error"] > 0).all() and groups.r_hat < 1.2 and groups.ess > 10


def test_two_natural_levels_are_both_named():
    X, truth = blobs([[0, 0], [6, 0], [60, 0], [66, 0]])
    fit = bm.EMMixture(4, "EII", random_state=0).fit(X)
    assert (fit.groups().n_groups, fit.groups().alternatives) == (4, (2,))
    assert "n_groups=2" in fit.groups().summary()
    assert adjusted_rand_score(truth // 2, fit.groups(n_groups=2).labels) == 1


@pytest.mark.parametrize("estimator", [bm.EMMixture(2, "EII"), bm.BayesMixture(**SHORT)])
def test_labelled_classes_are_never_merged(estimator):
    X, truth = blobs([[0, 0], [1, 0]])
    labels = np.where(np.arange(200) % 2, np.array(["x", "y"], object)[truth], None)
    fit = estimator.fit(X, labels=labels)
    groups = fit.groups()
    assert groups.n_groups == 2 and groups.posterior[1] == 0
    np.testing.assert_array_equal(groups.labels[1::2], truth[1::2])
    assert not groups.uncertainty[1::2].any()
    with pytest.raises(ValueError, match="labelled classes"):
        fit.groups(n_groups=1)


@pytest.mark.parametrize("estimator", [bm.EMMixture(3, "EII", random_state=0), bm.BayesMixture(**SHORT)])
def test_strays_are_reported_and_not_counted(estimator):
    X = np.vstack([blobs([[0, 0], [7, 0]], 200)[0], [[20, 14], [20.5, 14.5], [19.5, 15], [1e4, 0]]])
    with pytest.warns(bm.DataWarning):
        groups = estimator.fit(X).groups()
    assert groups.n_groups == 2 and groups.strays.tolist() == [400, 401, 402, 403]
    assert "4 stray rows" in groups.summary()
    assert groups.predict([[20, 14]]).tolist() == [-1]


def test_noise_is_in_no_group():
    X = np.vstack([blobs([[0, 0], [8, 0]])[0], np.random.default_rng(1).uniform(-15, 20, (30, 2))])
    fit = bm.EMMixture(2, "EII", noise=True, random_state=0).fit(X)
    np.testing.assert_array_equal(fit.groups().labels, fit.labels_)
    assert fit.groups().predict_proba(X).shape == (230, 2)


def test_a_table_of_frequencies_keeps_its_valley():
    values = np.linspace(-3, 8, 45)
    counts = np.round(100 * (np.exp(-(values**2) / 2) + np.exp(-((values - 5) ** 2) / 2)))
    fit = bm.EMMixture(2, "EII", rounding=None, random_state=0).fit(values, sample_weight=counts)
    assert fit.groups().n_groups == 2


def test_units_and_empty_cells_change_nothing(fits):
    X = skewed()[0] * [1e-6, 1e6] + 3
    X[::7, 0] = np.nan
    groups = bm.EMMixture(5, "VVV", random_state=0).fit(X).groups()
    assert adjusted_rand_score(groups.labels, fits["one model"].groups().labels) > 0.98
