import joblib
import numpy as np
import pytest
from scipy import optimize, special, stats
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from bayesmix.core.covariance_types import CovarianceType
from tests.reference import MCLUST, load, two_groups

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def fit(X, *arguments, **options):
    return bm.EMMixture(*arguments, random_state=0, **options).fit(X)


@pytest.mark.parametrize("name", MCLUST)
def test_the_default_search_is_as_good_as_mclust_s(name):
    X, theirs = load(name)[0], MCLUST[name]
    ours = fit(X)
    assert ours.bic_ > theirs["bic"] - 0.5 and ours.converged_
    assert np.bincount(ours.labels_).min() > X.shape[1] + 1
    assert np.linalg.eigvalsh(ours.covariances_ / np.outer(X.std(), X.std())).min() > 1e-3
    assert (
        ours.select(theirs["n_components"], theirs["covariance_type"]).n_parameters_ == theirs["n_parameters"]
    )
    for count, row in ours.bic_table_.iterrows():
        heights = {code: ours.select(count, code).log_likelihood_ for code in row.dropna().index}
        for rich in heights:
            nested = [heights[code] for code in heights if CovarianceType(rich).nests(CovarianceType(code))]
            assert heights[rich] > max(nested) - 1e-6


@pytest.mark.parametrize(("factor", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_common_units_and_an_offset_change_no_partition(factor, offset):
    X = load("iris")[0]
    for count in (3, 5):
        np.testing.assert_array_equal(fit(X * factor + offset, count).labels_, fit(X, count).labels_)


@pytest.mark.parametrize("code", ["EEI", "VVI", "EEE", "VVV"])
def test_units_by_column_change_no_partition(code):
    X = load("iris")[0]
    np.testing.assert_array_equal(fit(X * [1e-9, 1, 1e3, 1e9], 4, code).labels_, fit(X, 4, code).labels_)


def test_float32_is_computed_in_float64():
    X = (two_groups()[0] + 1e4).astype(np.float32)
    np.testing.assert_array_equal(fit(X, 2, "VVV").covariances_, fit(X.astype(float), 2, "VVV").covariances_)


def test_the_order_of_the_rows_does_not_matter():
    X = load("diabetes")[0]
    assert fit(X, 5, "VEV").bic_ == fit(X[::-1], 5, "VEV").bic_


@pytest.mark.parametrize("code", ["EEE", "VVV"])
def test_two_long_thin_parallel_groups_are_found(code):
    group = np.arange(300) % 2
    X = np.random.default_rng(0).normal(size=(300, 2)) * [10, 0.2] + np.outer(group, [0, 2])
    assert adjusted_rand_score(group, fit(X @ [[0.8, 0.6], [-0.6, 0.8]], 2, code).labels_) == 1


@pytest.mark.parametrize("seed", range(3))
def test_it_does_not_stop_on_a_plateau(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=10_000) + 2 * (rng.random(10_000) < 0.1)

    def deviance(free):
        densities = stats.norm.pdf(x, free[1:3, None], np.exp(free[3:, None]))
        return -np.log(special.expit([free[0], -free[0]]) @ densities).sum()

    from_the_truth = optimize.minimize(deviance, [2.2, 0, 2, 0, 0])
    assert fit(x, 2, "V").log_likelihood_ > -from_the_truth.fun - 0.01


def test_a_fit_that_max_iter_stopped_is_not_restarted_with_unequal_weights(monkeypatch):
    restarts = []
    monkeypatch.setattr("bayesmix.em.starts.Starter.unequal", lambda *given: restarts.append(given))
    x = np.random.default_rng(0).normal(size=500) + np.arange(500) % 2 * 2
    with pytest.warns(bm.ConvergenceWarning, match="Raise max_iter"):
        bm.EMMixture(2, "V", tol=0, max_iter=7, random_state=0).fit(x)
    assert not restarts
    bm.EMMixture(2, "V", random_state=0).fit(x)
    assert len(restarts) == 1


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_the_search_runs_on_a_backend_that_uses_plain_pickle():
    X = np.random.default_rng(0).normal(size=(100, 2)) + np.arange(100)[:, None] % 2 * 5
    model = bm.EMMixture([1, 2, 3], "EII", n_init=1, random_state=0)
    alone = model.fit(X).bic_table_
    with joblib.parallel_config(backend="multiprocessing"):
        assert model.set_params(n_jobs=2, progress=True).fit(X).bic_table_.equals(alone)


def test_a_small_far_group_is_found_among_many_rows():
    rare = np.arange(30_000) < 20
    X = np.random.default_rng(0).normal(size=(30_000, 3)) + 8 * rare[:, None]
    np.testing.assert_array_equal(fit(X, [1, 2, 3], "VVV").labels_, rare)


@pytest.mark.filterwarnings("ignore::bayesmix.DataWarning")
@pytest.mark.parametrize("seed", range(2))
def test_a_collapse_on_ties_is_rejected(seed):
    X = two_groups(seed)[0]
    found = fit(np.vstack([X, np.tile(X[0], (30, 1))]), screen=False, rounding=None)
    assert np.linalg.eigvalsh(found.covariances_).min() > 0.01 and found.converged_


def test_a_collapse_on_a_grid_that_is_taken_as_exact_is_pointed_out():
    X = two_groups()[0].round()
    with pytest.warns(bm.DataWarning, match="sits on tied values"):
        fit(X, range(1, 10), rounding=None)
    assert fit(X, range(1, 5), rounding=1).n_components_ == 2


def test_a_collapse_on_a_few_close_rows_is_rejected_but_a_tight_group_is_not():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    assert fit(np.append(x, 0.3 + 1e-3 * rng.normal(size=3)), [1, 2, 3], "V").n_components_ == 1
    assert fit(np.append(x, 0.3 + 1e-3 * rng.normal(size=40)), [1, 2, 3], "V").n_components_ == 2


def test_in_a_wide_table_clusters_that_differ_only_in_covariance_are_found():
    rng = np.random.default_rng(0)
    roots = np.eye(12) + rng.standard_normal((3, 12, 12)) / 4
    X = np.vstack([rng.standard_normal((400, 12)) @ root for root in roots])
    fit = bm.EMMixture(range(1, 7), random_state=0).fit(X)
    assert fit.n_components_ == 3
    assert fit.bic_table_.notna().all(axis=None)
    alone = bm.EMMixture(3, fit.covariance_type_, n_init=3, random_state=0).fit(X)
    assert fit.bic_ == pytest.approx(alone.bic_, abs=0.1)


def test_among_many_rows_the_search_reaches_the_maximum_on_all_of_them():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((15_000, 2)) + np.array([[0, 0], [5, 0], [5, 2]])[rng.integers(3, size=15_000)]
    fit = bm.EMMixture(range(1, 6), ["EII", "VVV"], random_state=0).fit(X)
    assert (fit.n_components_, fit.covariance_type_) == (3, "EII")
    assert fit.bic_ == pytest.approx(bm.EMMixture(3, "EII", random_state=0).fit(X).bic_, abs=0.1)


def test_all_cores_start_no_workers_for_a_short_search(monkeypatch):
    monkeypatch.setattr("joblib._parallel_backends.LokyBackend.configure", None)
    assert bm.EMMixture([1, 2, 3], "VVV", n_jobs=-1).fit(bm.datasets.load("faithful")).n_components_ == 2


@pytest.mark.parametrize(("shape", "n_each", "gap"), [((5, 6), 20, 7), ((3, 10), 15, 10)])
def test_thirty_clusters_on_a_lattice_are_not_stripes(shape, n_each, gap):
    centres = gap * np.indices(shape).reshape(2, -1).T.repeat(n_each, axis=0)
    found = fit(centres + np.random.default_rng(0).normal(size=centres.shape), "auto", ["EII", "EEI", "VVV"])
    assert found.n_components_ == 30
    assert adjusted_rand_score(np.arange(30).repeat(n_each), found.labels_) > 0.98


@pytest.mark.parametrize("seed", [1, 4, 5])
def test_a_model_whose_highest_maxima_are_spurious_gets_a_sound_one(seed):
    found = fit(np.random.default_rng(seed).normal(size=(200, 2)), 4, "VVV")
    assert found.weights_.min() * 200 > 3.5 and np.isfinite(found.bic_)


@pytest.mark.filterwarnings(
    "ignore::bayesmix.DataWarning"
)  # of ties and copies, which these tables are made of
@pytest.mark.parametrize("seed", range(6))
def test_ties_few_levels_and_nearly_collinear_columns_give_a_sound_fit(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rng.integers(15, 80), 3)) * 10.0 ** rng.integers(-1, 2, 3)
    X = np.column_stack(
        [X.round(seed % 2), rng.integers(2, size=len(X)), (X @ rng.normal(size=3)).round(2 * seed)]
    )
    found = fit(X, "auto", ["VEI", "EEE", "VVE", "VVV"], screen=bool(seed % 3), max_iter=30, tol=1e-4)
    assert np.isfinite(found.score_samples(X)).all() and np.isfinite(found.sample(5)[0]).all()


def test_the_ties_of_one_population_are_no_clusters():
    assert fit(np.random.default_rng(0).normal(45, 5, 1000).round()).n_components_ == 1
