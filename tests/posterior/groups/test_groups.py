"""`fit.groups()` on each estimator."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import special
from scipy.cluster import hierarchy
from sklearn.datasets import make_moons
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from bayesmix.core.mixture import Mixtures
from bayesmix.estimators.base import result_of
from bayesmix.posterior.groups.merging import Trees

# The chains are far too short for the many clusters of these groups to settle.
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


def test_curved_groups_with_a_third_column_that_is_mostly_empty():
    (X, truth), rng = make_moons(500, noise=0.06, random_state=0), np.random.default_rng(0)
    X = np.column_stack([X, np.where(rng.random(500) < 0.55, np.nan, rng.normal(size=500))])
    groups = bm.BayesMixture(**SHORT).fit(X).groups()
    assert groups.n_groups == 2 and adjusted_rand_score(truth, groups.labels) > 0.98


@pytest.mark.parametrize(
    ("read", "options"),
    [
        (np.asarray, {"sample_weight": np.full(600, 1.001)}),
        (np.asarray, {"errors": 0.02}),
        (lambda X: X.round(1), {}),
        (lambda X: da.from_array(X, (300, 2)), {}),
    ],
    ids=["weights", "errors", "rounded", "dask"],
)
def test_curved_groups_however_the_rows_are_given(read, options):
    X, truth = make_moons(600, noise=0.06, random_state=0)
    groups = bm.EMMixture(8, "VVV", random_state=0).fit(read(X), **options).groups()
    assert groups.n_groups == 2 and adjusted_rand_score(truth, groups.labels) > 0.95


@pytest.mark.parametrize("n_columns", [1, 2])
@pytest.mark.parametrize("estimator", [bm.EMMixture(4, "VVV", random_state=0), bm.BayesMixture(**SHORT)])
def test_one_gaussian_cut_to_ratings_is_one_group(estimator, n_columns):
    latent = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 800)[:, :n_columns]
    assert estimator.fit(np.digitize(latent, [-0.6, 0, 0.6]) + 1).groups().n_groups == 1


@pytest.mark.parametrize("spread", [0.1, 1.0])
def test_two_classes_on_yes_or_no_columns_are_two_whatever_their_latent_spread(spread):
    """Only each class's chance of a yes can be seen, and any spread can give it."""
    rng, chances = np.random.default_rng(0), np.array([0.15, 0.8])
    X = (rng.random((600, 6)) < chances[np.arange(600) % 2, None]) * 1
    result = result_of(bm.EMMixture(2, "EII", random_state=0).fit(X))
    means = np.tile(0.5 + spread * special.ndtri(chances)[:, None], (1, 1, 6))
    latent = Mixtures(np.full((1, 2), 0.5), means, np.tile(spread**2 * np.eye(6), (1, 2, 1, 1)))
    assert Trees.of(latent, 600 * latent.weights, result.kept, result.schema).shares[0, 2] > 0.9


def test_unrelated_columns_change_nothing_and_have_no_importance():
    (X, truth), rng = blobs([[0, 0], [6, 0], [0, 6]]), np.random.default_rng(1)
    unrelated = {
        "code": rng.integers(1, 10, 300),
        "rating": rng.integers(1, 5, 300),
        "paid": rng.lognormal(size=300),
    }
    table, estimator = (
        pd.DataFrame(X, columns=["a", "b"]).assign(**unrelated),
        bm.BayesMixture(log_columns="auto", **SHORT),
    )
    groups = estimator.fit(table).groups()
    assert groups.n_groups == 3 and adjusted_rand_score(truth, groups.labels) > 0.95
    assert groups.importance[list(unrelated)].max() < 0.05 < 0.3 < groups.importance[["a", "b"]].min()
    assert "differ most in a, b" in groups.summary() or "differ most in b, a" in groups.summary()
    assert estimator.fit(table[truth == 0]).groups().n_groups == 1


def test_importance_is_the_share_of_the_distance_and_copies_of_a_column_share_it():
    rng, truth = np.random.default_rng(0), np.arange(4000) % 2
    X = pd.DataFrame(rng.normal(size=(4000, 3)) + np.outer(truth, [8, 4, 0]), columns=["a", "b", "c"])
    fit = bm.EMMixture(2, "EEE", random_state=0).fit
    # Squared distances of 64, 16 and 0, each measured to about 3%.
    assert fit(X).groups().importance.tolist() == pytest.approx([0.8, 0.2, 0], abs=0.03)
    twins = fit(X.assign(b=X.a + rng.normal(0, 0.1, 4000))).groups().importance
    assert twins.tolist() == pytest.approx([0.5, 0.5, 0], abs=0.03)


def test_each_split_names_the_columns_that_make_it():
    X = pd.DataFrame(blobs([[0, 0], [6, 0], [0, 30], [6, 30]])[0], columns=["near", "far"])
    assert bm.EMMixture(4, "EII", random_state=0).fit(X).groups().splits == (("near",), ("near",), ("far",))


@pytest.mark.parametrize("options", [{}, {"log_columns": ["spend"]}, {"reduce": 2}])
def test_means_are_those_of_the_recorded_values(options):
    rng, spends = np.random.default_rng(0), np.arange(600) % 2
    member, visits = (rng.random(600) < 0.05 + 0.9 * spends) * 1, rng.poisson(0.56 + 8 * spends)
    X = pd.DataFrame({"spend": spends * rng.gamma(9, 30, 600), "member": member, "visits": visits})
    groups = bm.EMMixture(2, "VVI", random_state=0, **options).fit(X).groups()
    found = groups.means[np.argsort(groups.means[:, 0])]
    assert found == pytest.approx(X.groupby(spends).mean().to_numpy(), rel=0.02, abs=0.02)


@pytest.mark.parametrize("estimator", [bm.EMMixture(4, random_state=0), bm.BayesMixture(**SHORT)])
def test_a_pair_of_near_duplicate_items_makes_no_groups(estimator):
    rng, truth = np.random.default_rng(0), np.arange(800) % 2
    items = rng.random((800, 6)) < (0.15 + 0.7 * truth)[:, None]
    items[:, 5] = items[:, 4] ^ (rng.random(800) < 0.03)
    X = pd.DataFrame(np.where(items, "yes", "no"), columns=list("abcdef"))
    fit = estimator.set_params(categorical=list(X)).fit(X)
    assert fit.n_components_ > 2 == fit.groups().n_groups


@pytest.mark.parametrize("estimator", [bm.EMMixture(8, "VVI", random_state=0), bm.BayesMixture(**SHORT)])
def test_a_tight_clump_in_a_flat_field_is_a_group(estimator):
    rng = np.random.default_rng(0)
    field = rng.random((1000, 4))
    groups = estimator.fit(np.vstack([field, rng.normal(0.5, field.std() / 5, (50, 4))])).groups()
    assert groups.n_groups == 2 and adjusted_rand_score(np.arange(1050) < 1000, groups.labels) > 0.7


def test_thirty_clusters_on_a_lattice_are_thirty_groups():
    X, truth = blobs(6 * np.array(list(np.ndindex(5, 6))), 30)
    groups = bm.EMMixture(30, "EII", random_state=0).fit(X, start=truth).groups()
    assert groups.n_groups == 30


def test_skewed_groups_in_sixty_columns():
    rng, truth = np.random.default_rng(0), np.arange(450) % 3
    X = (rng.gamma(2, size=(450, 6)) + 12 * np.eye(6)[truth]) @ rng.normal(size=(6, 60)) + rng.normal(
        size=(450, 60)
    )
    fit = bm.BayesMixture(reduce="auto", **SHORT).fit(X)
    assert fit.n_components_ > 3 == fit.groups().n_groups
    assert adjusted_rand_score(truth, fit.groups().labels) > 0.95 and "mean x" in fit.groups().summary()


def test_one_gaussian_is_one_group():
    groups = bm.EMMixture(range(1, 3), "VVV", random_state=0).fit(blobs([[0, 0]])[0]).groups()
    assert groups.tree.shape == (0, 4) and groups.weights.tolist() == [1] and not groups.labels.any()
    assert "1 group." in groups.summary()


@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_plain_gaussian_groups_are_sure(count):
    groups = (
        bm.BayesMixture(**SHORT).fit(blobs([[7 * at, 0] for at in range(count)], 150 // count)[0]).groups()
    )
    assert groups.posterior[count] > 0.9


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
    assert groups.predict(X[-4:]).tolist() == [-1] * 4


def test_a_fit_to_a_dask_array_keeps_rows_to_merge_by_and_its_outliers(tmp_path):
    X = np.vstack([make_moons(600, noise=0.06, random_state=0)[0], [1e4, 0]])
    with pytest.warns(bm.DataWarning, match="outlier"):
        fit = bm.EMMixture(8, "VVV", random_state=0).fit(da.from_array(X, (301, 2)))
    bm.save(fit, tmp_path / "fit.nc")
    groups = bm.load(tmp_path / "fit.nc").groups()
    pd.testing.assert_series_equal(groups.posterior, fit.groups().posterior)
    assert groups.labels[-1] == groups.predict(X[-1:])[0] == -1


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


def test_ties_on_a_fine_grid_count_as_rows():
    x = np.random.default_rng(0).normal(np.repeat([50, 70], 1000), 6)
    exact, tied = (bm.EMMixture(2, "EII", random_state=0).fit(each).groups() for each in (x, x.round()))
    assert tied.tree[0, 2] == pytest.approx(exact.tree[0, 2], rel=0.2)


def test_units_and_empty_cells_change_nothing(fits):
    X = skewed()[0] * [1e-6, 1e6] + 3
    X[::7, 0] = np.nan
    groups = bm.EMMixture(5, "VVV", random_state=0).fit(X).groups()
    assert adjusted_rand_score(groups.labels, fits["one model"].groups().labels) > 0.98
