"""Rounding, limits, errors and ties, from the table to the answer."""

import warnings
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm

# The chains are very short.
pytestmark = pytest.mark.filterwarnings("ignore::bayesmix.ConvergenceWarning")
SHORT = {"draws": 150, "tune": 150, "chains": 2, "thin": 1, "random_state": 0}
HALVES = np.repeat([0, 1], 200)


def by_em(n_components=range(1, 5), *arguments, **options):
    return bm.EMMixture(n_components, *arguments, random_state=0, **options)


def by_bayes(*arguments, **options):
    return bm.BayesMixture(*arguments, **SHORT, **options)


either = pytest.mark.parametrize("model", [by_em, by_bayes])


def apart(seed=0):
    return np.random.default_rng(seed).standard_normal((400, 2)) + np.outer(HALVES, [6, 0])


def floored():
    return np.maximum(apart(), [-np.inf, -0.7])


def with_errors(rng, n_rows=500):
    errors = rng.choice([0.2, 2.0], (n_rows, 1))
    return rng.normal(0, 0.5, (n_rows, 1)) + errors * rng.standard_normal((n_rows, 1)), errors


def assert_finds(fit, truth, least=0.9):
    assert fit.n_components_ == len(set(truth)) and adjusted_rand_score(truth, fit.labels_) > least


@either
def test_a_floor_is_no_group(model):
    fit = model().fit(floored())
    assert_finds(fit, HALVES)
    assert fit.censoring_ == {"x1": (-0.7, None)}
    assert np.sqrt(fit.covariances_[:, 1, 1]) == pytest.approx(1, abs=0.15)


@either
def test_many_zeros_are_a_group(model):
    with pytest.warns(bm.DataWarning, match="0 in 300 rows"):
        fit = model().fit(np.append(np.zeros(300), np.random.default_rng(0).normal(5, 1, 200)))
    assert fit.weights_ == pytest.approx([0.6, 0.4], abs=0.03)


@either
@pytest.mark.parametrize("correlation", [0, pytest.param(0.5, marks=pytest.mark.slow)])
def test_ratings_near_the_top_of_their_scale_are_one_population(model, correlation):
    covariance = 0.81 * (correlation + (1 - correlation) * np.eye(5))
    X = np.random.default_rng(0).multivariate_normal(np.full(5, 4.2), covariance, 600).round().clip(1, 5)
    fit = model().fit(X)
    assert fit.n_components_ == 1 and fit.means_[0] == pytest.approx(4.2, abs=0.13)


@either
def test_one_component_on_two_codes_reproduces_their_shares(model):
    fit = model(1).fit(np.repeat([1.0, 2.0], [330, 670]))
    assert np.exp(fit.score_samples([1.0, 2.0])) == pytest.approx([0.33, 0.67], abs=0.015)


@either
def test_a_code_for_missing_is_named_and_makes_no_group(model):
    X = apart()
    X[::50, 1] = -999
    with pytest.warns(bm.DataWarning, match="code for missing.*-999"):
        assert_finds(model().fit(X), HALVES)


@either
@pytest.mark.parametrize("copies", [2, pytest.param(3, marks=pytest.mark.slow), 5])
def test_repeated_rows_are_noted_and_make_no_groups(model, copies):
    rows = np.repeat(np.arange(170, 230), copies)
    with pytest.warns(bm.DataWarning, match="Repeated rows"):
        assert_finds(model().fit(apart()[rows]), HALVES[rows])


@either
def test_copies_count_in_the_shares(model):
    rng = np.random.default_rng(0)
    orders = np.append(rng.integers(180, 200, 1800), rng.integers(200, 220, 200))
    with pytest.warns(bm.DataWarning, match="Repeated rows"):
        fit = model().fit(apart()[orders])
    assert fit.weights_ == pytest.approx([0.9, 0.1], abs=0.02)
    assert fit.groups().weights == pytest.approx([0.9, 0.1], abs=0.02)


@pytest.mark.parametrize("n_rows", [100, 1000])
@pytest.mark.parametrize("scale", [np.asarray, np.log])
def test_the_ties_of_a_fine_grid_make_no_clusters(n_rows, scale):
    ages = np.random.default_rng(0).normal(45, 5, n_rows).round()
    fit = by_bayes().fit(scale(ages))
    step = np.diff(scale([45, 46])).item()
    assert np.sqrt(fit.covariances_.min()) > 2 * step and fit.groups().n_groups == 1


def test_whole_weights_give_the_very_draws_of_the_repeated_rows():
    X, counts = apart()[150:250].round(1), np.arange(100) % 4
    weighted, repeated = by_bayes().fit(X, sample_weight=counts), by_bayes().fit(X.repeat(counts, axis=0))
    np.testing.assert_array_equal(weighted.means_, repeated.means_)
    np.testing.assert_array_equal(weighted.n_clusters_posterior_, repeated.n_clusters_posterior_)
    np.testing.assert_array_equal(weighted.labels_.repeat(counts), repeated.labels_)
    assert weighted.compute_log_likelihood().log_likelihood.sizes["row"] == counts.sum()


def test_compare_finds_the_year_classes_of_a_length_frequency_table():
    table = bm.read_table(Path(__file__).parents[1] / "data" / "cases" / "length_frequency.csv")
    groups = bm.compare(table, sample_weight="freq", **SHORT).groups
    assert np.ravel(groups.means) == pytest.approx([20, 32, 45], abs=0.6) and len(groups.labels) == len(table)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Repeated rows", "ignore:A cluster sits on tied")
def test_repeated_rows_do_not_break_a_stream_or_an_unscreened_fit():
    rows = np.repeat(np.arange(170, 230), 5)
    stream = bm.RecursiveMixture(random_state=0).fit(apart()[rows])
    assert_finds(stream, HALVES[rows])
    for model in (by_em, by_bayes):
        assert np.isfinite(model(screen=False).fit(apart()[rows]).score(apart()))


@either
def test_a_wide_group_is_fitted_and_not_screened(model):
    wide = np.repeat([0, 1], [460, 40])
    fit = model().fit(np.random.default_rng(0).standard_normal((500, 2)) * (1 + 29 * wide[:, None]))
    assert_finds(fit, wide)
    assert fit.groups().n_groups == 2
    assert not len(fit.outliers_)


@either
@pytest.mark.parametrize("n_rows", [6, 20])
def test_a_column_of_two_distant_values_splits_the_rows(model, n_rows):
    sides = np.arange(n_rows) * 2 // n_rows
    assert_finds(model(2).fit(np.column_stack([2 + 18 * sides, np.resize([1, 3, 5], n_rows)])), sides)


@pytest.mark.parametrize(
    ("code", "peer"), [("EEE", LinearDiscriminantAnalysis()), ("VVV", QuadraticDiscriminantAnalysis())]
)
def test_plain_lda_and_qda_on_whole_numbers_with_a_long_tail_are_scikit_learn_s(code, peer):
    rng = np.random.default_rng(0)
    y = np.arange(600) % 3
    X = (rng.standard_normal((600, 3)) * [0.25, 1, 3] + y[:, None]).round()
    X[:10, 1] = np.arange(18, 38, 2)
    fit = bm.MixtureDiscriminant(1, code, inference="em").fit(X, y)
    assert (fit.predict(X) == peer.fit(X, y).predict(X)).all() and not fit.notes_


@either
def test_known_errors_are_taken_out(model):
    X, errors = with_errors(np.random.default_rng(0))
    assert model().fit(X).n_components_ > 1
    fit = model().fit(X, errors=errors)
    assert fit.n_components_ == 1 and np.sqrt(fit.covariances_.item()) == pytest.approx(0.5, abs=0.07)
    assert fit.score(X, errors=errors) > fit.score(X)


@either
def test_wild_units_change_nothing(model):
    X = np.column_stack([apart(), np.random.default_rng(1).standard_normal(400)]) * [1e8, 1e-7, 1]
    assert_finds(model().fit(X), HALVES)


def test_large_weights_get_a_warning_whose_advice_works():
    weights = np.random.default_rng(0).uniform(800, 1200, 400)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        by_em("auto", "EII").fit(apart(), sample_weight=weights)
    (said,) = (str(each.message) for each in caught)
    assert "Weights are counts" in said and "average 1" in said
    assert_finds(by_em("auto", "EII").fit(apart(), sample_weight=weights / weights.mean()), HALVES)


def test_auto_widens_the_search_past_nine():
    truth = np.arange(600) % 20
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 100, (20, 3))[truth] + rng.standard_normal((600, 3))
    fit = by_em("auto", ["EII", "VVV"]).fit(X)
    assert_finds(fit, truth, 0.99)
    assert fit.bic_table_.index.max() > 20 and not fit.notes_


@pytest.mark.parametrize("code", ["VVI", "VVV"])
@pytest.mark.parametrize("errors", [None, 0.3])
def test_the_log_likelihood_is_the_sum_of_the_rows_scores(code, errors):
    X = np.column_stack([floored(), apart(1)[:, 1].round()])
    X[::9, 0] = np.nan
    fit = by_em(2, code).fit(X, errors=errors)
    assert fit.log_likelihood_ == pytest.approx(fit.score_samples(X, errors=errors).sum(), abs=1e-6)


def test_em_reaches_the_maximum_of_the_censored_likelihood():
    x = np.clip(np.random.default_rng(0).normal(1, 2, 200), 0, 3)

    def cost(parameters):
        law, inside = stats.norm(parameters[0], np.exp(parameters[1])), x[(x > 0) & (x < 3)]
        return -law.logpdf(inside).sum() - (x == 0).sum() * law.logcdf(0) - (x == 3).sum() * law.logsf(3)

    best, fit = optimize.minimize(cost, [1, 0]), by_em(1, censoring={"x0": (0, 3)}).fit(x)
    assert fit.log_likelihood_ == pytest.approx(-best.fun, abs=1e-4)
    assert [fit.means_.item(), np.log(fit.covariances_.item()) / 2] == pytest.approx(best.x, abs=2e-3)


@pytest.mark.parametrize("options", [{"inference": "em"}, SHORT])
def test_a_classifier_takes_limits_and_errors(options, tmp_path):
    rng = np.random.default_rng(0)
    noisy, errors = with_errors(rng, 400)
    X, errors = np.column_stack([floored(), noisy]), errors * [0, 0, 1]
    model = bm.MixtureDiscriminant(1, "EEI", censoring={"x1": (-0.7, None)}, **options)
    fit = model.fit(X, HALVES, errors=errors)
    assert np.sqrt(fit.covariances_[0].diagonal()) == pytest.approx([1, 1, 0.5], abs=0.1)
    bm.save(fit, tmp_path / "fit.nc")
    again = bm.load(tmp_path / "fit.nc")
    assert again.predict_proba(X, errors=errors) == pytest.approx(fit.predict_proba(X, errors=errors))
    assert str(again.summary()) == str(fit.summary())
    assert bm.cross_validate(model, X, HALVES, folds=2, errors=errors, random_state=0).error < 0.02


def test_compare_gives_both_fits_the_limits_and_the_errors():
    found = bm.compare(floored(), range(1, 5), **SHORT)
    assert found.groups.n_groups == 2 and found.em.censoring_ == found.bayes.censoring_ == {
        "x1": (-0.7, None)
    }
    X, errors = with_errors(np.random.default_rng(0))
    found = bm.compare(X, range(1, 5), errors=errors, **SHORT)
    assert found.em.n_components_ == found.bayes.n_components_ == found.groups.n_groups == 1


def awkward_tables():
    """Each with its groups, and any arguments of `compare`."""
    rng, coded, rows = np.random.default_rng(0), apart(), np.repeat(np.arange(170, 230), 5)
    coded[::50, 1] = -999
    wide, (noisy, errors) = np.repeat([0, 1], [460, 40]), with_errors(rng)
    return {
        "floor": (floored(), HALVES, {}),
        "zeros": (np.append(np.zeros(300), rng.normal(5, 1, 200)), np.repeat([0, 1], [300, 200]), {}),
        "ratings": (rng.normal(4.2, 0.9, (600, 5)).round().clip(1, 5), np.zeros(600), {}),
        "code": (coded, HALVES, {}),
        "copies": (apart()[rows], HALVES[rows], {}),
        "log counts": (
            np.log(np.append(rng.geometric(0.5, 500), rng.poisson(128, 300))),
            np.arange(800) >= 500,
            {},
        ),
        "wide": (rng.standard_normal((500, 2)) * (1 + 29 * wide[:, None]), wide, {}),
        "six rows": ([[x, y] for x in (2, 20) for y in (1, 3, 5)], np.repeat([0, 1], 3), {"n_components": 2}),
        "errors": (noisy, np.zeros(500), {"errors": errors}),
        "units": (np.column_stack([apart(), rng.standard_normal(400)]) * [1e8, 1e-7, 1], HALVES, {}),
    }


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Many rows have one", "ignore:Perhaps a code", "ignore:Repeated rows")
@pytest.mark.parametrize("name", awkward_tables())
def test_compare_finds_the_groups_with_its_defaults(name):
    X, truth, options = awkward_tables()[name]
    found = bm.compare(X, random_state=0, **options)
    assert_finds(found.em, truth)
    assert_finds(found.bayes, truth)
    assert found.groups.n_groups == len(set(truth)) and adjusted_rand_score(truth, found.groups.labels) > 0.9
