import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import bayesmix as bm
from bayesmix.core import arviz_compat
from benchmarks import discriminant as benchmark
from tests.reference import LABELLED, MCLUST, load, two_groups

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
both = pytest.mark.parametrize("inference", ["bayes", "em"])
B, GROUP = two_groups()
PENGUINS, SPECIES = load("penguins_complete")


def fit(X, y, *arguments, **options):
    return bm.MixtureDiscriminant(*arguments, **{"random_state": 0, "draws": 100} | options).fit(X, y)


@pytest.fixture(scope="module", params=["bayes", "em"])
def penguins(request):
    return fit(PENGUINS, SPECIES, (1, 2), inference=request.param)


# Its tables are tiny or repeat their rows, and these chains are short.
@pytest.mark.filterwarnings("ignore:Repeated rows:bayesmix.DataWarning")
@pytest.mark.filterwarnings("ignore::bayesmix.ConvergenceWarning")
@both
def test_it_follows_scikit_learn(inference):
    model = bm.MixtureDiscriminant((1, 2), "EEI", inference=inference, draws=10, tune=10, chains=2, thin=1)
    failures = {"check_fit1d": "A 1-D array is one feature."}
    if inference == "bayes":
        failures["check_sample_weight_equivalence_on_dense_data"] = (
            "It shuffles the rows, and so changes the draws."
        )
    check_estimator(model, expected_failed_checks=failures, on_skip=None)
    assert (
        cross_val_score(
            make_pipeline(StandardScaler(), model.set_params(random_state=0)), B, GROUP, cv=2
        ).min()
        > 0.97
    )


def test_em_loads_no_compiler():
    code = "import sys, bayesmix as bm; bm.MixtureDiscriminant(inference='em').fit([0, 1, 2.5, 7, 8, 9.5], [0] * 3 + [1] * 3); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"numba", "pymc", "arviz", "matplotlib"} & set(loaded.split())


def test_a_30_kg_penguin_is_novel_and_few_real_ones_are(penguins):
    giant = PENGUINS.tail(1).assign(body_mass_g=30_000)
    table = penguins.classify(giant)
    assert table["novel"].item() and table["novelty"].item() > 20 and table.index.equals(giant.index)
    assert penguins.is_novel(PENGUINS).mean() < 0.01


def test_novelty_is_calibrated_with_empty_cells_too():
    model = fit(*two_groups(1, 4000), 1, "EEE")
    new = two_groups(2, 2000)[0]
    new[::3, 1] = np.nan
    assert stats.kstest(10 ** -model.novelty_score(new), "uniform").statistic < 0.045


def test_everything_stays_finite_far_from_the_data(penguins):
    far = np.outer([1e3, -1e9, 1e149], [1, -1, 1, 1])
    np.testing.assert_allclose(penguins.predict_proba(far).sum(axis=1), 1)
    assert np.isfinite(penguins.novelty_score(far)).all() and penguins.is_novel(far).all()


def test_class_priors_can_change_at_prediction_time(penguins):
    new = {"Adelie": 0.1, "Chinstrap": 0.9}
    expected = penguins.predict_proba(PENGUINS) / penguins.class_prior_ * [0.1, 0.9, 0]
    changed = penguins.predict_proba(PENGUINS, class_prior=new)
    np.testing.assert_allclose(changed, expected / expected.sum(axis=1, keepdims=True), atol=1e-12)
    np.testing.assert_allclose(penguins.predict_proba([[np.nan] * 4])[0], penguins.class_prior_)
    with pytest.raises(ValueError, match="class_prior"):
        penguins.predict(PENGUINS, class_prior=[1.2, -0.1, -0.1])


@both
def test_known_class_priors_and_costs(inference):
    cost = pd.DataFrame([[0, 20], [1, 0]], [1, 0], [1, 0])
    model = fit(B[:, 1] + GROUP, GROUP, 1, "E", inference=inference, class_prior={1: 0.2, 0: 0.8}, cost=cost)
    grid = np.linspace(-4, 4, 50)
    np.testing.assert_allclose(model.class_prior_, [0.8, 0.2])
    np.testing.assert_array_equal(model.predict(grid), model.predict_proba(grid)[:, 1] > 1 / 21)
    np.testing.assert_array_equal(
        model.predict(grid, cost=1 - np.eye(2)), model.predict_proba(grid)[:, 1] > 0.5
    )


def test_summary_and_saving(penguins, tmp_path):
    text = penguins.summary()
    assert all(
        word in text for word in ("Chinstrap", "predicted", "error", "log loss", "Brier", "training rows")
    )
    assert "On 9 labelled rows" in penguins.summary(PENGUINS[:9], SPECIES[:9])
    assert penguins.means_.shape == (penguins.n_components_.sum(), 4) == (len(penguins.component_classes_), 4)
    assert penguins.weights_.sum() == pytest.approx(3)
    bm.save(penguins, tmp_path / "fit.nc")
    loaded = bm.load(tmp_path / "fit.nc")
    assert loaded.summary() == text
    pd.testing.assert_frame_equal(loaded.classify(PENGUINS[::20]), penguins.classify(PENGUINS[::20]))


def test_each_class_finds_its_own_number_of_components():
    X = np.random.default_rng(0).normal(size=(200, 2)) + np.repeat(
        [[-7, 0], [7, 0], [0, 0], [0, 0]], 50, axis=0
    )
    model = fit(
        pd.DataFrame(X, columns=["u", "v"]), np.repeat(["ends", "middle"], 100), covariance_type="VVV"
    )
    assert model.n_components_.to_dict() == {"ends": 2, "middle": 1} and model.converged_
    np.testing.assert_allclose(model.means_[:, 0], [-7, 7, 0], atol=0.4)
    posterior = arviz_compat.group_of(model.idata_, "posterior")
    assert posterior["means"].sel(component="ends:1", feature="u").shape == (4, 100)
    assert posterior["n_clusters"].sel({"class": "ends"}).min() == 2
    assert model.diagnostics_["r_hat"].max() < 1.1 and np.isfinite(
        arviz_compat.loo(model.compute_log_likelihood())[0]
    )


@pytest.mark.parametrize("code", ["EII", "VVV"])
def test_the_true_type_or_one_as_good_is_chosen(code):
    X, y = two_groups(3, 300)
    X = np.column_stack([X, np.random.default_rng(1).normal(size=(300, 8))])
    if code == "VVV":
        X[:, 1] += 2 * X[:, 2] * (2 * y - 1)
    assert fit(X, y, 1).covariance_type_ in {"EII": ("EII", "VII", "EEI"), "VVV": ("VVV",)}[code]


@pytest.mark.filterwarnings("ignore::bayesmix.ConvergenceWarning")  # 100 draws, though independent
def test_intervals_cover_at_their_rate():
    prior, rng, covered = bm.ConjugatePrior(0, 1.0, 6, 5.0), np.random.default_rng(0), []
    truth = prior.sample(2, "V", draws=120, random_state=0)
    for means, variances in zip(
        truth["means"].values[..., 0], truth["covariances"].values[..., 0, 0], strict=True
    ):
        y, spreads = np.arange(12) % 2, np.sqrt(variances)
        model = fit(
            rng.normal(means[y], spreads[y]), y, 1, "V", prior=prior, class_prior="uniform", chains=1, tune=1
        )
        lower, upper = model.predict_interval([0.5], 0.7)
        densities = stats.norm(means, spreads).pdf(0.5)
        covered.append(lower[0, 0] < densities[0] / densities.sum() < upper[0, 0])
    assert np.mean(covered) == pytest.approx(0.7, abs=3.5 * np.sqrt(0.21 / 120))


def test_a_small_class_borrows_its_shape_from_the_others():
    X = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.95], [0.95, 1]], 201)
    y = np.append(GROUP, 2)
    covariance = fit(X + 4 * y[:, None] * [1, -1], y, 1, "VVV", draws=500).covariances_[2]
    assert covariance[0, 1] / np.sqrt(np.diag(covariance).prod()) > 0.8


def test_a_class_can_have_a_prior_of_its_own():
    pinned = bm.ConjugatePrior([5.5, 0.5], np.inf, 4, 1.0)
    model = fit(B, GROUP, 1, prior={1: pinned})
    np.testing.assert_allclose(model.means_[1], [5.5, 0.5], atol=1e-4)
    assert model.prior_[1] is pinned and isinstance(model.prior_[0], bm.HierarchicalPrior)
    assert arviz_compat.group_of(model.idata_, "posterior")["shrinkage"].dims == ("chain", "draw", "class")


@pytest.mark.parametrize(
    "prior",
    [
        bm.IndependentPrior([3, 0], 25.0, 4, 1.0),
        bm.HierarchicalPrior(dof=30),
        bm.ConjugatePrior.from_labelled(*two_groups(5, 20)),
        bm.ConjugatePrior([[0, 0], [6, 0]], 1, 4, 1.0),
    ],
)
def test_every_kind_of_prior_works(prior):
    assert fit(B, GROUP, 1, prior=prior).score(B, GROUP) > 0.99


@both
def test_a_few_labels_settle_what_unlabelled_rows_cannot(inference):
    """Four clumps on a square can be paired into two classes in three ways, which fit the rows alike."""
    corner = np.arange(160) % 4
    X = np.random.default_rng(0).normal(size=(160, 2)) + 8 * np.column_stack([corner // 2, corner % 2])
    for pairing in ([0, 0, 1, 1], [0, 1, 0, 1], [0, 1, 1, 0]):
        truth = np.array(pairing)[corner]
        y = np.where(np.arange(160) < 8, truth, np.nan)
        assert (fit(X, y, 2, "EII", inference=inference).labels_ == truth).mean() > 0.99


@pytest.mark.parametrize("mixture", [bm.EMMixture, bm.BayesMixture])
def test_a_mixture_finds_a_group_that_no_label_names(mixture):
    group = np.arange(150) % 3
    X = np.random.default_rng(0).normal(size=(150, 2)) + 8 * np.eye(3)[group, :2]
    labels = np.where(np.arange(150) < 12, np.array(["b", "a", None])[group], None)
    model = mixture(range(2, 6), "EII", random_state=0).fit(X, labels=labels)
    assert model.classes_.tolist() == ["a", "b"]
    np.testing.assert_array_equal(model.labels_, np.array([1, 0, 2])[group])


@both
def test_an_empty_cell_in_every_row(inference):
    X = np.column_stack([B, B[:, 0] + np.random.default_rng(0).normal(size=200)])
    X[np.arange(200), np.arange(200) % 3] = np.nan
    assert fit(X, GROUP, (1, 2), ("EEI", "EEE"), inference=inference).score(X, GROUP) > 0.97


@both
def test_more_features_than_rows_and_a_class_of_one(inference):
    rng, y = np.random.default_rng(0), np.array([0] * 6 + [1] * 6 + [2])
    X, new = (rng.normal(size=(13, 30)) + 3 * y[:, None] for _ in range(2))
    assert fit(X, y, inference=inference, draws=None).score(new, y) == 1


@pytest.mark.parametrize(
    "y",
    [
        np.array(["no", "yes"])[GROUP],
        GROUP * 7 - 1,
        GROUP == 1,
        pd.Categorical.from_codes(GROUP, ["z", "a", "unused"]),
        pd.Series([None, *GROUP[1:]], dtype="Int64"),
        pd.Series([None, *np.array(["no", "yes"])[GROUP[1:]]], dtype="string"),
    ],
)
def test_kinds_of_label(y):
    model = fit(B, y, 1, "EEE", unlabelled=None)
    assert model.predict(B[1:5]).tolist() == list(y[1:5]) and model.score(B, y) > 0.99
    assert model.evaluate(B, y).error < 0.01


@pytest.mark.filterwarnings("ignore:Repeated rows:bayesmix.DataWarning")
@both
def test_whole_weights_are_repeated_rows(inference):
    X, y = two_groups(n_rows=40)
    X[:, 0] -= 3 * y
    y, counts = np.where(np.arange(40) < 30, y, np.nan), np.random.default_rng(0).integers(4, size=40)
    model = bm.MixtureDiscriminant(1, inference=inference, random_state=0)
    expected = model.fit(X.repeat(counts, axis=0), y.repeat(counts)).predict_proba(X)
    np.testing.assert_allclose(model.fit(X, y, sample_weight=counts).predict_proba(X), expected, atol=1e-12)


def test_fractional_weights_need_em():
    weights = np.random.default_rng(0).uniform(0.2, 1, 200) * (1 + GROUP)
    model = bm.MixtureDiscriminant(1, inference="em").fit(B, GROUP, sample_weight=weights)
    np.testing.assert_allclose(model.class_prior_, np.bincount(GROUP, weights) / weights.sum())
    np.testing.assert_allclose(model.means_[1], np.average(B, axis=0, weights=weights * GROUP))
    with pytest.raises(ValueError, match="whole number"):
        bm.MixtureDiscriminant().fit(B, GROUP, sample_weight=weights)


@both
def test_a_fit_of_logs_is_the_fit_of_the_logged_table(inference):
    X = pd.DataFrame(B - [4, 0] * GROUP[:, None], columns=["u", "v"])
    raw = X.assign(u=np.exp(X["u"]))
    logged = fit(raw, GROUP, 1, "VVV", inference=inference, log_columns=["u"])
    plain = fit(X, GROUP, 1, "VVV", inference=inference)
    np.testing.assert_allclose(logged.predict_proba(raw), plain.predict_proba(X), atol=1e-6)
    np.testing.assert_allclose(logged.score_samples(raw), plain.score_samples(X) - X["u"], atol=1e-6)


def test_a_reduced_fit_predicts_and_saves_in_the_columns_of_the_table(tmp_path):
    X = np.random.default_rng(0).normal(size=(200, 20)) + 2 * GROUP[:, None]
    bm.save(bm.MixtureDiscriminant(1, reduce=3, random_state=0).fit(X, GROUP), tmp_path / "fit.nc")
    model = bm.load(tmp_path / "fit.nc")
    X[0, :3] = np.nan
    assert model.n_directions_ == 3 and model.score(X, GROUP) == 1 and "calibrated" in model.summary()
    np.testing.assert_allclose(model.means_[1], 2, atol=0.5)


def test_a_first_code_at_predict_is_an_empty_cell(penguins):
    coded, empty = (PENGUINS[::30].assign(bill_depth_mm=value) for value in (-999, np.nan))
    with pytest.warns(bm.DataWarning, match="999"):
        np.testing.assert_array_equal(penguins.predict_proba(coded), penguins.predict_proba(empty))


def test_units_and_n_jobs_change_nothing():
    X = B - [4, 0] * GROUP[:, None]
    options = {"n_components": (1, 2), "covariance_type": ("EEE", "VVV")}
    plain = fit(X, GROUP, **options).predict_proba(X)
    np.testing.assert_array_equal(fit(X, GROUP, n_jobs=2, **options).predict_proba(X), plain)
    moved = (X + 50) * [1e-6, 1e9]
    np.testing.assert_allclose(fit(moved, GROUP, **options).predict_proba(moved), plain, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class_prior": [1.1, -0.1]}, "class_prior"),
        ({"class_prior": {"c": 1}}, "entry for 'c'"),
        ({"class_concentration": 0}, "class_concentration"),
        ({"cost": [[0, 1]]}, "cost"),
        ({"inference": "nuts"}, "inference"),
        ({"calibrate": "yes"}, "calibrate"),
        ({"max_unlabelled": -1}, "max_unlabelled"),
        ({"sharing": "some"}, "sharing"),
        ({"n_components": 0}, "n_components"),
        ({"covariance_type": "VEV"}, "no conjugate prior"),
        ({"prior": bm.HierarchicalPrior(), "inference": "em"}, "need inference='bayes'"),
        (
            {"prior": {0: bm.ConjugatePrior([0, 0], 1, 4, 1)}, "covariance_type": "EEE"},
            "must share its prior",
        ),
    ],
)
def test_a_bad_argument_is_named_and_the_last_fit_survives(options, message):
    model = fit(B, GROUP, 1, "EEE", inference="em")
    before = model.predict_proba(B)
    with pytest.raises(ValueError, match=message):
        model.set_params(**{"inference": "bayes"} | options).fit(B, GROUP)
    np.testing.assert_array_equal(model.predict_proba(B), before)


@pytest.mark.slow
def test_it_beats_mclust_on_the_labelled_sets():
    scores = [
        bm.cross_validate(bm.MixtureDiscriminant(), X, y, folds=np.arange(len(y)) % 5, random_state=0)
        for X, y in map(load, LABELLED)
    ]
    error, log_loss = np.mean([(each.error, each.log_loss) for each in scores], axis=0)
    best = {
        of: min(np.mean([MCLUST[name][peer][of] for name in LABELLED]) for peer in ("edda", "mclustda"))
        for of in ("error", "log_loss")
    }
    assert log_loss < best["log_loss"] and error <= best["error"] + 0.005


@pytest.mark.slow
def test_waveforms():
    assert np.mean([benchmark.waveform_error(seed) for seed in range(10)]) <= 0.17


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The chains disagree:bayesmix.ConvergenceWarning")  # in a few of the fits
@pytest.mark.parametrize("name", ["iris", "penguins_complete"])
def test_unlabelled_rows_help_three_labels_a_class(name):
    scores = pd.DataFrame([benchmark.with_few_labels(*load(name), 3, seed) for seed in range(20)]).mean()
    assert scores["error"] < scores["error without them"]
    assert scores["log loss less that without them"] < 0.1
