import _thread
import signal
import threading

import arviz as az
import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

import bayesmix as bm
from bayesmix.core import arviz_compat
from bayesmix.sampling.gibbs.sampler import GibbsChains
from tests.reference import EXACT, load, two_groups

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning:bayesmix")
B, GROUP = two_groups()
QUICK = {"draws": 250, "tune": 100, "thin": 2, "random_state": 0}
# For a test whose run is too short for the count and the covariance type to settle.
short_run = pytest.mark.filterwarnings("ignore::bayesmix.ConvergenceWarning")
EXACT_CASES = [(case, code) for case in EXACT for code in case["answers"]]
EXACT_IDS = [f"d{len(case['new_row'])}-{code}" for case, code in EXACT_CASES]


def quick(*arguments, **options):
    return bm.BayesMixture(*arguments, **QUICK | options)


@pytest.fixture(scope="module")
def faithful():
    return bm.BayesMixture(2, random_state=0).fit(load("faithful")[0])


@pytest.fixture(scope="module")
def eruptions():
    return quick(thin=None).fit(load("faithful")[0][["eruptions"]])


@pytest.mark.filterwarnings("ignore::bayesmix.BayesmixWarning")
@pytest.mark.parametrize("n_components", [2, (1, 2, 3)])
def test_it_follows_scikit_learn(n_components):
    check_estimator(
        bm.BayesMixture(n_components, draws=7, tune=5, chains=1, thin=1, random_state=0),
        expected_failed_checks={
            "check_fit1d": "A 1-D array is read as one feature.",
            "check_sample_weight_equivalence_on_dense_data": "It shuffles the rows, which changes the random draws.",
        },
        on_skip=None,
    )


@pytest.mark.parametrize(("case", "code"), EXACT_CASES, ids=EXACT_IDS)
def test_it_matches_the_exact_sums(case, code):
    answers, options = case["answers"][code], {"prior": bm.ConjugatePrior(**case["prior"]), "random_state": 0}
    with pytest.warns(bm.DataWarning, match="largest number of components allowed, 4"):
        fit = bm.BayesMixture(range(1, 5), code, n_components_prior="uniform", **options).fit(case["X"])
    np.testing.assert_allclose(fit.n_components_posterior_, answers["n_components_posterior"], atol=0.02)
    averaged = np.log(np.exp(answers["log_predictive"]) @ answers["n_components_posterior"])
    assert fit.score_samples([case["new_row"]])[0] == pytest.approx(averaged, abs=0.02)
    for count in (1, 3):
        fixed = bm.BayesMixture(count, code, **options).fit(case["X"])
        assert fixed.score([case["new_row"]]) == pytest.approx(answers["log_predictive"][count - 1], abs=0.02)


@short_run
def test_the_stated_monte_carlo_error_is_the_real_one():
    X = B[:40, 0]
    tables = [quick(random_state=seed, thin=1).fit(X).n_clusters_table_.loc[2] for seed in range(20)]
    tables = pd.DataFrame(tables)
    # The standard deviation of 20 values is itself good to about 16%.
    assert 0.5 < tables["probability"].std() / tables["mc_error"].mean() < 2


@pytest.mark.parametrize(("name", "count"), [("penguins_complete", 3), ("faithful", 2)])
def test_the_defaults_converge(name, count):
    fit = bm.BayesMixture(count, random_state=0).fit(load(name)[0])
    posterior = arviz_compat.group_of(fit.idata_, "posterior")
    for variable in ("weights", "means", "covariances"):
        assert arviz_compat.rhat(posterior[variable].to_numpy()).max() <= 1.01
        assert arviz_compat.ess(posterior[variable].to_numpy()).min() >= 400
    assert fit.converged_ and (np.diff(fit.means_[:, 0]) > 0).all()


@short_run
def test_a_change_of_units_changes_nothing():
    X = load("faithful")[0].to_numpy()
    plain, scaled = (
        quick(draws=1000).fit(X),
        quick(draws=1000, random_state=1).fit(X * [1e-6, 1e9] + [1, -1e12]),
    )
    one, other = plain.n_clusters_table_, scaled.n_clusters_table_
    errors = np.hypot(one["mc_error"], other["mc_error"])
    assert ((one["probability"] - other["probability"]).abs() <= 4 * errors + 0.002).all()
    assert scaled.score(X * [1e-6, 1e9] + [1, -1e12]) + np.log(1e3) == pytest.approx(
        plain.score(X), abs=0.005
    )


@pytest.mark.filterwarnings("ignore::bayesmix.ConvergenceWarning")
def test_chains_from_one_cluster_and_from_ten_meet_on_wine():
    X, cultivars = load("wine")
    starts = np.zeros(len(X)), bm.cluster.Agglomerative(10, linkage="ward").fit(X / X.std())
    # Means so far apart beforehand favour few clusters, which leaves one clear mode to meet in.
    prior = bm.HierarchicalPrior(shrinkage_rate=14_000)
    model = bm.BayesMixture(covariance_type="VVV", prior=prior, chains=2, draws=500, random_state=0)
    few, many = (clone(model).fit(X, start=start) for start in starts)
    assert (few.n_clusters_posterior_ - many.n_clusters_posterior_).abs().sum() / 2 < 0.1
    assert adjusted_rand_score(few.labels_, many.labels_) > 0.95
    assert adjusted_rand_score(few.labels_, cultivars) > 0.85


@short_run
def test_whole_weights_give_the_draws_of_the_repeated_rows():
    weights = np.random.default_rng(0).integers(3, size=len(B))
    weighted, repeated = (
        quick(draws=20).fit(B, sample_weight=weights),
        quick(draws=20).fit(B.repeat(weights, axis=0)),
    )
    np.testing.assert_allclose(weighted._posterior.draws.means, repeated._posterior.draws.means)


def test_bayes_and_maximum_likelihood_meet_as_rows_grow():
    gaps = []
    for n_rows in (50, 5000):
        X = two_groups(n_rows=n_rows)[0]
        em, bayes = bm.EMMixture(2, "VVV").fit(X), quick(2, "VVV").fit(X)
        gaps.append(
            np.abs(em.covariances_ - bayes.covariances_).max() + np.abs(em.means_ - bayes.means_).max()
        )
    assert gaps[1] < min(gaps[0] / 5, 0.01)


@short_run
def test_a_seed_gives_the_same_draws_for_any_n_jobs():
    alone = quick(draws=50).fit(B)
    threads = quick(draws=50, n_jobs=2).fit(B)
    with joblib.parallel_config("loky", max_nbytes=100):
        processes = quick(draws=50, n_jobs=2).fit(B)
    for other in (threads, processes):
        assert arviz_compat.group_of(other.idata_, "posterior").equals(
            arviz_compat.group_of(alone.idata_, "posterior")
        )


@short_run
def test_an_interrupt_ends_the_run_and_keeps_the_earlier_fit(monkeypatch, request):
    # A shell's background job starts with the signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    fit = quick(2).fit(B)
    means, advance, rounds = fit.means_.copy(), GibbsChains.advance, []

    def interrupting(*arguments):
        rounds.append(arguments[1])
        if len(rounds) == 3:
            threading.Thread(target=_thread.interrupt_main).start()
        return advance(*arguments)

    monkeypatch.setattr(GibbsChains, "advance", staticmethod(interrupting))
    with pytest.raises(KeyboardInterrupt):
        fit.set_params(tune=10**7).fit(B + 1)
    assert len(rounds) <= 4
    np.testing.assert_array_equal(fit.means_, means)


class TestKnownThings:
    def test_pinned_components_and_known_weights_stay_as_given(self):
        prior = bm.ConjugatePrior([3, 0], 0.01, 4, 1.0).pin(0, [6, 0], np.eye(2), n_components=2)
        fit = quick(prior=prior, weights=[0.4, 0.6]).fit(B)
        np.testing.assert_array_equal(fit.means_[0], [6, 0])
        np.testing.assert_allclose(fit.covariances_[0], np.eye(2))
        np.testing.assert_allclose(fit.weights_, [0.4, 0.6])
        assert (fit.labels_ == 1 - GROUP).mean() > 0.98 and fit.converged_

    def test_a_learned_prior_keeps_its_classes_in_order(self):
        prior = bm.ConjugatePrior.from_labelled(B[:20], np.where(GROUP[:20], "a", "b"))
        fit = quick(prior=prior).fit(B[20:])
        assert fit.classes_.tolist() == ["a", "b"] and fit.means_[0, 0] > 5 > 1 > fit.means_[1, 0]

    @pytest.mark.parametrize("n_components", [3, "auto"])
    @short_run
    def test_labels_name_the_first_components(self, n_components):
        X = np.vstack([B, B[GROUP == 0] + [0, 9]])
        labels = np.full(len(X), None)
        labels[[1, 3, -1, -2]] = ["right", "right", "up", "up"]
        fit = quick(n_components).fit(X, labels=labels)
        np.testing.assert_allclose(fit.means_, [[6, 0], [0, 9], [0, 0]], atol=0.4)
        assert fit.labels_[[1, -1]].tolist() == [0, 1] and fit.uncertainty_[1] == 0
        assert "right" in fit.summary()

    @pytest.mark.parametrize("code", ["EEE", "VVV"])
    def test_the_independent_prior(self, code):
        fit = quick(2, code, prior=bm.IndependentPrior([3, 0], 100.0, 4, 1.0)).fit(B)
        np.testing.assert_allclose(fit.means_, [B[k == GROUP].mean(axis=0) for k in (0, 1)], atol=0.05)


class TestReading:
    @short_run
    def test_arviz_takes_the_draws(self, faithful):
        table = az.summary(faithful.idata_)
        assert "means[1, waiting]" in table.index and "covariances[0, eruptions, waiting]" in table.index
        az.plot_trace(faithful.idata_, var_names=["weights"])
        one = quick(1).fit(load("faithful")[0])
        ranking = az.compare({"one": one.compute_log_likelihood(), "two": faithful.compute_log_likelihood()})
        assert ranking.index[0] == "two"
        # Of a table without ties, which the sampler would see spread over their step.
        untied = quick(2).fit(B).compute_log_likelihood()
        pointwise = arviz_compat.group_of(untied, "log_likelihood")["X"]
        totals = arviz_compat.group_of(untied, "sample_stats")["total_log_likelihood"]
        np.testing.assert_allclose(pointwise.sum("row"), totals, rtol=1e-8)

    def test_predictive_checks(self, faithful):
        faithful.sample_prior_predictive(draws=50)
        idata = faithful.sample_posterior_predictive(50)
        simulated, observed = (
            arviz_compat.group_of(idata, name)["X"] for name in ("posterior_predictive", "observed_data")
        )
        assert (
            simulated.shape == (4, 50, 272, 2)
            and arviz_compat.group_of(idata, "prior_predictive")["X"].shape[1] == 50
        )
        above = (simulated.std("row") > observed.std("row")).mean(["chain", "draw"])
        assert ((above > 0.1) & (above < 0.9)).all()

    def test_with_k_unknown_no_draw_is_nan(self, eruptions):
        posterior = arviz_compat.group_of(eruptions.idata_, "posterior")
        assert all(np.isfinite(values).all() for values in posterior.values())
        np.testing.assert_allclose(posterior["weights"].sum("component"), 1)
        assert (posterior["n_clusters"] <= posterior["n_components"]).all()
        assert eruptions.n_clusters_posterior_.idxmax() == eruptions.n_components_ == len(eruptions.weights_)

    def test_draws_given_a_count(self, eruptions):
        count = eruptions.n_components_
        given = arviz_compat.group_of(eruptions.conditional(count), "posterior")
        np.testing.assert_allclose(given["means"].mean(["chain", "draw"]), eruptions.means_)
        assert (
            arviz_compat.group_of(eruptions.conditional(n_components=count + 1), "posterior").sizes[
                "component"
            ]
            == count + 1
        )
        with pytest.raises(ValueError, match="No draw has 1 clusters"):
            eruptions.conditional(1)

    def test_the_density_integrates_to_one_inside_its_band(self, eruptions):
        grid = np.linspace(-15, 22, 4001)
        table = eruptions.density(grid)
        assert integrate.trapezoid(table["density"], grid) == pytest.approx(1, abs=1e-3)
        body = table[(grid > 1.8) & (grid < 5)]
        assert ((body["lower"] < body["density"]) & (body["density"] < body["upper"])).all()
        np.testing.assert_allclose(eruptions.cdf(eruptions.quantile([0.1, 0.7])), [0.1, 0.7], atol=1e-8)

    def test_the_classifier_is_the_closed_form_when_every_row_is_labelled(self):
        X, y, prior = B[:8], GROUP[:8], bm.ConjugatePrior([3, 0], 0.1, 4, 1.0)
        fit, after = (
            quick(2, prior=prior).fit(X, labels=y),
            bm.ConjugatePrior.from_labelled(X, y, prior=prior),
        )
        new, dof = np.array([[2.5, 0.0], [4.0, 3.0], [-3.0, 9.0]]), after.dof - 1
        widening = (1 + 1 / after.shrinkage) / dof
        joint = [
            after.concentration[k]
            * stats.multivariate_t(after.mean[k], after.scale[k] * widening[k], dof[k]).pdf(new)
            for k in (0, 1)
        ]
        np.testing.assert_allclose(fit.predict_proba(new).T, joint / np.sum(joint, axis=0), atol=1e-9)
        assert (
            fit.predict_proba(new, plug_in=True).max(axis=1).mean()
            > fit.predict_proba(new).max(axis=1).mean()
        )

    def test_partitions(self, faithful):
        assert adjusted_rand_score(faithful.partition(), faithful.labels_) > 0.98
        together, same = faithful.co_clustering(), faithful.labels_[:, None] == faithful.labels_
        assert together[same].mean() > 0.99 and together[~same].mean() < 0.01
        np.testing.assert_array_equal(faithful.labels_, faithful.predict(load("faithful")[0]))


def with_holes():
    X = B.copy()
    X[np.arange(len(X)), (np.random.default_rng(1).random(len(X)) < 0.7).astype(int)] = np.nan
    return X


@pytest.mark.parametrize(
    ("X", "note"),
    [
        (B.round(), "coarse grid"),
        (np.vstack([B, np.tile(B[0], (30, 1))]), "Ties"),
        (np.vstack([B, [1e6, 0]]), "outlier"),
        (B * [1e-6, 1e9], None),
        (B.astype("float32") + np.float32(1e4), None),
        (np.column_stack([B, np.ones(200)]), "constant"),
        (np.column_stack([B, B @ [1, 2]]), "collinear"),
        (with_holes(), None),
        (np.ma.masked_invalid(with_holes()), None),
    ],
    ids=["rounded", "ties", "outlier", "units", "float32", "constant", "collinear", "holes", "masked"],
)
@pytest.mark.filterwarnings("ignore::bayesmix.BayesmixWarning")
def test_ordinary_faults_leave_two_groups(X, note):
    fit = quick().fit(X)
    measured = ~np.isnan(np.ma.filled(X, np.nan)[:200, 0])
    assert fit.n_components_ == 2 and len(fit.labels_) == len(X)
    assert (fit.labels_[:200] == GROUP)[measured].mean() > 0.98
    assert note is None or note in fit.summary()
    np.testing.assert_array_equal(fit.predict(X), fit.labels_)


@short_run
def test_imputed_cells_come_with_an_honest_spread():
    rng = np.random.default_rng(0)
    whole = B @ [[1, 0.8], [0, 0.6]]
    holes = np.column_stack([np.zeros(200, bool), rng.random(200) < 0.5])
    X = np.where(holes, np.nan, whole)
    filled, spread = quick(2).fit(X).impute(X, return_std=True)
    assert 0.75 < ((filled - whole)[holes] / spread[holes]).std() < 1.25


@short_run
def test_noise_in_more_columns_than_rows_is_not_many_groups():
    with pytest.warns(bm.DataWarning, match="cannot support a search"):
        fit = quick().fit(np.random.default_rng(0).normal(size=(10, 30)))
    assert fit.n_components_ == 1


def test_a_cluster_on_tied_values_is_pointed_out():
    X = np.concatenate([B[:, 0].round(2), np.full(40, 12.0)])
    with (
        pytest.warns(bm.DataWarning, match="sits on tied values"),
        pytest.warns(match="Many rows have one value"),
    ):
        quick(3, screen=False, rounding=None).fit(X)


@pytest.mark.filterwarnings("ignore::bayesmix.BayesmixWarning")
def test_a_cluster_on_one_grid_value_lies_within_its_interval():
    X = np.concatenate([B[:, 0].round(1), np.full(40, 12.0)])
    fit = quick(3, rounding=0.1, censoring=None).fit(X)
    assert not any("sits on tied values" in note for note in fit.notes_)
    assert fit.weights_[2] == pytest.approx(40 / 240, abs=0.02) and 0 < fit.covariances_[2, 0, 0] < 0.1**2


def test_spare_components_are_pointed_out():
    with pytest.warns(bm.DataWarning, match="holds no rows"):
        quick(6, prior=bm.HierarchicalPrior(concentration=0.01)).fit(B)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": "hmc"}, "sampler='hmc'"),
        ({"draws": 0}, "draws=0"),
        ({"covariance_type": "VEV"}, "no conjugate prior"),
        ({"n_components": 1000}, "limit of 200"),
        ({"draws": 10**9}, "GiB"),
        ({"sampler": "rjmcmc"}, "one feature"),
        ({"sampler": "nuts"}, "one number"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        bm.BayesMixture(**options).fit(B)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesmix.BayesmixWarning")
@pytest.mark.parametrize("missing", [0.0, 0.2])
def test_intervals_cover_over_data_sets_drawn_from_the_prior(missing):
    prior = bm.HierarchicalPrior(mean=[0, 0], scale_mean=np.eye(2), shrinkage_shape=3, shrinkage_rate=30)
    truth, rng, point, covered = (
        prior.sample(2, draws=200, n_rows=40, random_state=0),
        np.random.default_rng(0),
        0.5,
        [],
    )

    def functionals(draws):
        weights, means = draws["weights"], draws["means"]
        below = stats.norm.cdf((point - means[..., 0]) / np.sqrt(draws["covariances"][..., 0, 0]))
        parts = [weights.max("component"), means[..., 1].min("component"), (weights * below).sum("component")]
        return np.array([*parts, draws["covariances"][..., 0, 1].max("component"), draws["shrinkage"]])

    for number in range(200):
        X = truth["X"][number].to_numpy().copy()
        X[np.arange(40), rng.integers(2, size=40)] += np.where(rng.random(40) < 2 * missing, np.nan, 0)
        fit = quick(2, prior=prior, screen=False, random_state=number, chains=2, thin=5).fit(X)
        low, high = np.quantile(
            functionals(arviz_compat.group_of(fit.idata_, "posterior")), [0.05, 0.95], axis=(1, 2)
        )
        actual = functionals(truth.isel(draw=number))
        covered.append((low <= actual) & (actual <= high))
    assert np.abs(np.mean(covered, axis=0) - 0.9).max() < 3 * np.sqrt(0.9 * 0.1 / 200)


@pytest.mark.filterwarnings("ignore::bayesmix.ConvergenceWarning")  # the chains are short
def test_a_stated_prior_and_count_get_the_posterior_of_the_numbers_as_given():
    X = bm.datasets.load("iris").iloc[:, :4]
    options = {"prior": bm.HierarchicalPrior.from_data(X), "draws": 20, "tune": 20, "random_state": 0}
    found, exact = (bm.BayesMixture(2, "VVV", rounding=how, **options).fit(X) for how in ("auto", None))
    np.testing.assert_array_equal(found.means_, exact.means_)
