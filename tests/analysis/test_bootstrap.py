import pickle

import joblib
import numpy as np
import pytest

import bayesmix as bm
from bayesmix.analysis.bootstrap import Resampler
from bayesmix.core.mixture import Mixtures
from bayesmix.posterior.relabelling import matched_to, permuted

FAITHFUL = bm.datasets.load("faithful")


def two_groups(seed=0, n_rows=300):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((n_rows, 2)) + 8 * (np.arange(n_rows) % 3 == 0)[:, None]


def with_gaps(X):
    X = X.copy()
    X[::5, 0] = np.nan
    return X


@pytest.fixture(scope="module")
def fit():
    return bm.EMMixture(2, "VVV", random_state=0).fit(FAITHFUL)


@pytest.mark.parametrize("method", ["nonparametric", "weighted", "parametric"])
def test_standard_errors_are_those_of_mclust(fit, method):
    """MclustBootstrap of mclust 6.1.3, with 1,999 replicates."""
    found = bm.bootstrap(fit, FAITHFUL, 999, method=method, random_state=0)
    assert found.standard_errors["weights"] == pytest.approx([0.02903, 0.02903], rel=0.15)
    assert found.standard_errors["means"].ravel() == pytest.approx(
        [0.02891, 0.60319, 0.03273, 0.46294], rel=0.15
    )
    table = found.table
    assert ((table["lower"] < table["estimate"]) & (table["estimate"] < table["upper"])).all()
    assert table.loc[("means", 1, "waiting"), "estimate"] == fit.means_[1, 1]
    assert "95% percentile" in repr(pickle.loads(pickle.dumps(found)))


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (np.asarray, {}),
        (with_gaps, {}),
        (np.round, {"rounding": 1}),
        (np.asarray, {"prior": "auto"}),
        (lambda X: X + [0, 1e5] * (X[:, :1] > 4), {"screen": False}),
    ],
)
def test_a_batch_gives_what_each_replicate_gives_alone(change, options):
    X = change(two_groups())
    found = bm.EMMixture(2, "VVV", random_state=0, **options).fit(X)
    resampler, rng = Resampler.of(found, 0, None, False), np.random.default_rng(0)
    tables = resampler.tables("nonparametric", 3, rng)
    batch = resampler.refitter.as_mixtures(resampler.refitter.estimates(tables).parameters)
    for table, means in zip(tables, batch.means, strict=True):
        alone = bm.EMMixture(2, "VVV", **options).fit(X, start=found.labels_, sample_weight=table.weights)
        assert means == pytest.approx(alone.means_, abs=2e-3)


@pytest.mark.parametrize("method", ["nonparametric", "parametric"])
def test_gaps_rounding_and_errors_widen_the_errors_as_they_should(method):
    def error(X, errors=None, **options):
        found = bm.EMMixture(1, "VVI", **options).fit(X, errors=errors)
        return bm.bootstrap(found, X, 200, method=method, random_state=0).standard_errors["means"][0, 0]

    X = np.random.default_rng(0).standard_normal((200, 2))
    half = np.where(np.arange(200)[:, None] % 2 * [1, 0], np.nan, X)
    assert error(half) == pytest.approx(np.nanstd(half[:, 0]) / 10, rel=0.15)
    assert error(2 * np.round(X / 2), rounding=2, censoring=None) == pytest.approx(
        np.std(2 * np.round(X[:, 0] / 2)) / 200**0.5, rel=0.15
    )
    assert error(X, errors=0.8) == pytest.approx(X[:, 0].std() / 200**0.5, rel=0.15)


def test_weights_count_rows_and_known_values_do_not_vary(tmp_path):
    X = two_groups()
    plain, fourfold = (
        bm.EMMixture(2, "EII", random_state=0).fit(X, sample_weight=each) for each in (None, 4)
    )
    bm.save(fourfold, tmp_path / "fit.nc")
    errors = [
        bm.bootstrap(each, X, 1500, random_state=0).standard_errors["means"]
        for each in (plain, bm.load(tmp_path / "fit.nc"))
    ]
    assert errors[0] / errors[1] == pytest.approx(np.full((2, 2), 2), rel=0.15)
    known = bm.EMMixture(2, "EII", weights=[1 / 3, 2 / 3], random_state=0).fit(X)
    found = bm.bootstrap(known, X, 20, random_state=0)
    assert found.standard_errors["weights"].max() < 1e-12 and found.replicates["means"][:, 0].min() > 7


def test_switched_labels_are_matched(fit):
    pivot = Mixtures(fit.weights_[None], fit.means_[None], fit.covariances_[None])
    switched = permuted(pivot.take(np.zeros(2, int)), np.array([[1, 0], [0, 1]]))
    assert (matched_to(pivot, switched, FAITHFUL.to_numpy(), np.zeros(2, int)).means == fit.means_).all()


def test_lost_replicates_are_reported_and_a_prior_keeps_them():
    X = np.vstack(
        [np.random.default_rng(0).standard_normal((60, 2)), [[9, 9], [10, 9.5], [9.2, 11], [11, 11], [10, 8]]]
    )
    with pytest.warns(bm.ConvergenceWarning, match="collapsed or emptied"):
        assert (
            bm.bootstrap(bm.EMMixture(2, "VVV", random_state=0).fit(X), X, 50, random_state=0).n_failed > 10
        )
    assert not bm.bootstrap(bm.EMMixture(2, "VVV", prior="auto").fit(X), X, 50, random_state=0).notes


def test_bad_input(fit):
    with pytest.raises(ValueError, match="not the table"):
        bm.bootstrap(fit, FAITHFUL[:100])
    with pytest.raises(ValueError, match="method="):
        bm.bootstrap(fit, method="jackknife")
    with pytest.raises(TypeError, match="idata_"):
        bm.bootstrap(bm.BayesMixture(), FAITHFUL)
    with pytest.raises(ValueError, match="one type"):
        bm.likelihood_ratio_test(FAITHFUL, 1, "auto")


def test_the_ratio_tests_are_those_of_mclust():
    found = bm.likelihood_ratio_test(FAITHFUL, [1, 2], "EEE", n_replicates=99, random_state=0)
    assert found.statistic == pytest.approx([299.22, 27.72], abs=0.1)
    assert found.p_value == pytest.approx([0.01, 0.01])
    assert found.n_components == 3 and "3 or more" in repr(found)


@pytest.mark.parametrize(("change", "options"), [(with_gaps, {}), (np.round, {"rounding": 1})])
def test_the_tests_stop_at_the_true_count(change, options):
    X = change(two_groups(n_rows=150))
    found = bm.likelihood_ratio_test(X, covariance_type="EEI", n_replicates=19, random_state=0, **options)
    assert found.n_components == 2 and list(found.table.index) == [1, 2]
    # A replicate that lost the gaps or the rounding on one side only would be far from any χ².
    assert 0.5 < np.median(found.replicates[2]) < 10


def test_the_seed_fixes_the_replicates_for_any_n_jobs(fit):
    with joblib.parallel_config("threading"):
        one, two = (bm.bootstrap(fit, n_replicates=600, random_state=1, n_jobs=jobs) for jobs in (1, 2))
    assert (one.replicates["means"] == two.replicates["means"]).all()
