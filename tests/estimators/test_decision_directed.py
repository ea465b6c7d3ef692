import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

import bayesmix as bm
from bayesmix.core.covariance_types import CONJUGATE_TYPES
from bayesmix.spec.gaussian import SufficientStats
from tests.reference import load, two_groups

# These classes do overlap, or start far from where they end.
lenient = pytest.mark.filterwarnings("ignore:.*(classes overlap|has drifted):bayesmix.BayesmixWarning")
MODES = ["batch", "online"]


def few_labels(group, n_labelled=6):
    return [*np.array(["a", "b"])[group[:n_labelled]].tolist(), *[None] * (len(group) - n_labelled)]


def trained_prior(kind="VVV"):
    X, group = two_groups(seed=9, n_rows=100)
    return bm.ConjugatePrior.from_labelled(X, np.array(["a", "b"])[group], kind)


def overlapping(n_rows):
    """Unit Gaussians at ±1, and a prior centred on that truth."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=n_rows) + rng.choice([-1.0, 1.0], n_rows)
    return X, bm.ConjugatePrior([[-1.0], [1.0]], 20, 20, [[20.0]], 20)


@pytest.mark.parametrize("mode", MODES)
def test_overlap_pushes_the_means_apart_and_shrinks_the_variances(mode):
    X, prior = overlapping(5000)
    with pytest.warns(bm.BayesmixWarning, match="overlap"):
        fit = bm.DecisionDirected(2, "E", prior=prior, mode=mode, weights=[0.5, 0.5]).fit(X)
    # Each class ends up as one half of the folded mixture. The tolerances are four standard errors.
    mean, variance = stats.foldnorm(1.0).stats()
    assert mean > 1.15
    assert variance < 0.65
    assert np.ptp(fit.means_) / 2 == pytest.approx(mean, abs=0.045)
    assert fit.covariances_[0, 0, 0] == pytest.approx(variance, abs=0.055)
    np.testing.assert_array_equal(fit.weights_, [0.5, 0.5])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", CONJUGATE_TYPES)
def test_right_decisions_give_the_supervised_posterior(kind, mode):
    X, group = two_groups()
    X[:, 0] += 10 * group
    before = bm.ConjugatePrior([[0.0, 0.0], [16.0, 0.0]], 2.0, 6.0, [[5.0, 1.0], [1.0, 4.0]])
    fit = bm.DecisionDirected(covariance_type=kind, prior=before, mode=mode).fit(X[:70]).partial_fit(X[70:])
    after = bm.ConjugatePrior.from_labelled(X, group, kind, prior=before)
    dof = after.dof - (kind not in ("EEE", "VVV"))
    np.testing.assert_allclose(fit.means_, after.mean)
    np.testing.assert_allclose(fit.covariances_, after.scale / dof[:, None, None])
    np.testing.assert_allclose(fit.weights_, after.concentration / after.concentration.sum())
    assert fit.n_samples_seen_ == 200
    np.testing.assert_array_equal(fit.labels_, group[70:])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("units", [1.0, [1e-6, 1e9]])
def test_a_few_labels_are_enough_in_any_units(mode, units):
    X, group = two_groups()
    fit = bm.DecisionDirected(mode=mode).fit((X + 1e4) * units, labels=few_labels(group))
    assert fit.classes_.tolist() == ["a", "b"]
    assert (fit.labels_ == group).mean() > 0.98
    np.testing.assert_allclose(fit.means_ / units - 1e4, [[0, 0], [6, 0]], atol=0.3)


def test_online_is_the_same_row_by_row():
    X, _ = two_groups(n_rows=40)
    whole = bm.DecisionDirected(prior=trained_prior(), mode="online").fit(X)
    stream = bm.DecisionDirected(prior=trained_prior(), mode="online").partial_fit(X[0])
    for row in X[1:]:
        expected = stream.predict([row])
        assert stream.partial_fit(row).labels_ == expected
    np.testing.assert_array_equal(stream.covariances_, whole.covariances_)
    assert stream.history_.equals(whole.history_)


@lenient
@pytest.mark.parametrize("mode", MODES)
def test_threshold_leaves_out_doubtful_rows(mode):
    X, prior = overlapping(400)
    fit = bm.DecisionDirected(prior=prior, threshold=0.95, mode=mode).fit(X)
    assert 0 < fit.accepted_.sum() == fit.counts_.sum() < 400
    assert np.abs(X[~fit.accepted_]).mean() < np.abs(X[fit.accepted_]).mean() / 2
    if mode == "batch":
        np.testing.assert_array_equal(fit.accepted_, fit.predict_proba(X).max(axis=1) >= 0.95)


def test_a_threshold_that_nothing_reaches_is_reported():
    X, prior = overlapping(100)
    with pytest.warns(bm.BayesmixWarning, match="nothing was learned"):
        bm.DecisionDirected(prior=prior, threshold=1 - 1e-9).fit(X)


def test_drift_is_warned_of_once_and_kept_in_the_notes():
    X, _ = two_groups()
    fit = bm.DecisionDirected(prior=trained_prior()).fit(X)
    X[1::2, 1] += 3
    with pytest.warns(bm.BayesmixWarning, match="class 'b' has drifted"):
        fit.partial_fit(X)
    fit.partial_fit(X)
    (note,) = fit.notes_
    assert note.topic == "drift 1"
    assert "600 decisions" in note
    assert "drifted" in fit.summary()
    assert fit.drift_[0] < 0.5 < fit.drift_[1] == fit.history_.drift[-1, 1]


@pytest.mark.parametrize("earlier_rows", [0, 200])
def test_a_class_that_empties_is_reported(earlier_rows):
    X, group = two_groups()
    fit = bm.DecisionDirected(prior=trained_prior())
    if earlier_rows:
        fit.fit(X)
    with pytest.warns(bm.BayesmixWarning, match="class 'b' has emptied"):
        fit.partial_fit(X[(group == 0) & (X[:, 0] < 2.5)])
    assert "emptied" in fit.summary()
    assert np.isfinite(fit.score(X))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_an_interrupted_or_failed_update_changes_nothing(monkeypatch, mode, method):
    X, _ = two_groups()
    fit = bm.DecisionDirected(prior=trained_prior(), mode=mode).fit(X)
    before, update = pickle.dumps(vars(fit)), getattr(fit, method)
    with pytest.raises(ValueError, match="'c'"):
        update(X, labels=["c"] * 200)
    with pytest.raises(bm.BayesmixWarning):
        update(X + np.array([0, 5]))
    calls, plus = iter(range(2)), SufficientStats.pooled_with

    def interrupted(self, other):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return plus(self, other)

    monkeypatch.setattr(SufficientStats, "pooled_with", interrupted)
    with pytest.raises(KeyboardInterrupt):
        update(X)
    assert pickle.dumps(vars(fit)) == before


def test_history_is_labelled_and_stays_short():
    X, group = two_groups(n_rows=1300)
    frame = pd.DataFrame(X, columns=["u", "v"])
    fit = bm.DecisionDirected(mode="online").fit(frame[:50], labels=few_labels(group[:50], 10))
    for begin in range(50, 1300, 50):
        fit.partial_fit(frame[["v", "u"]][begin : begin + 50])
    history = fit.partial_fit(frame.iloc[0], labels="a").history_
    assert history.means.dims == ("step", "component", "feature")
    assert history.sizes["step"] <= 1000
    assert history.n[[0, -1]].values.tolist() == [10, 1301]
    assert (np.diff(history.n) > 0).all()
    np.testing.assert_array_equal(history.means.sel(feature="u")[-1], fit.means_[:, 0])


@lenient
def test_start_is_matched_to_the_labels():
    X, species = load("iris")
    labels = np.where(np.arange(150) % 50 == 0, species, None)
    fit = bm.DecisionDirected().fit(X, labels=labels, start=2 - np.arange(150) // 50)
    assert (fit.classes_[fit.labels_] == species).mean() > 0.95


def test_with_nothing_else_k_means_starts_it_and_known_weights_find_their_groups():
    X, group = two_groups(n_rows=400)
    kept = (group == 1) | (np.arange(400) < 100)
    for weights in ([0.2, 0.8], [0.8, 0.2]):
        fit = bm.DecisionDirected(weights=weights, random_state=0).fit(X[kept])
        assert adjusted_rand_score(group[kept], fit.labels_) > 0.9
        np.testing.assert_allclose(fit.counts_ / 250, weights, atol=0.02)


def test_labels_are_component_numbers_under_an_unnamed_prior():
    prior = bm.ConjugatePrior([[0.0], [6.0]], 1.0, 3.0, 3.0)
    assert bm.DecisionDirected(prior=prior).fit([[1.0]], labels=[1]).counts_.tolist() == [0, 1]


def test_pinned_values_stay():
    fit = bm.DecisionDirected(prior=trained_prior().pin(0, [0.1, 0.0], np.eye(2))).fit(two_groups()[0])
    np.testing.assert_allclose(fit.means_[0], [0.1, 0.0], atol=1e-6)
    np.testing.assert_allclose(fit.covariances_[0], np.eye(2), atol=1e-6)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("row", "reason"), [([6.0, np.nan], "empty cell"), ([1e6, 0.0], "outlier")])
def test_a_bad_row_is_labelled_but_not_learned_from(row, reason, mode):
    fit = bm.DecisionDirected(prior=trained_prior(), mode=mode).fit(two_groups()[0])
    means = fit.means_
    with pytest.warns(bm.DataWarning, match=reason):
        fit.partial_fit([row])
    assert fit.labels_ == fit.predict([row])
    assert not fit.accepted_.any()
    np.testing.assert_array_equal(fit.means_, means)


@lenient
def test_max_iter():
    X, _ = overlapping(500)
    prior = bm.ConjugatePrior([[1.0], [2.0]], 1.0, 3.0, 3.0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        once, twice = (bm.DecisionDirected(prior=prior, max_iter=n).fit(X) for n in (1, 2))
    assert sum("max_iter" in str(each.message) for each in caught) == 1
    np.testing.assert_array_equal(once.labels_, X > 1.5)
    assert (twice.n_iter_, twice.converged_) == (2, False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": "auto"}, "needs a classifier to start from"),
        ({"mode": "stream"}, "mode="),
        ({"threshold": 1.5}, "threshold="),
        ({"threshold": "high"}, "threshold="),
        ({"max_drift": -1}, "max_drift="),
        ({"covariance_type": "VEV"}, "no conjugate prior"),
        ({"weights": [0.5, 0.6]}, "sum to 1"),
        ({"prior": bm.IndependentPrior([0, 0], 1, 3, 1)}, "Use a ConjugatePrior"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        bm.DecisionDirected(**{"n_components": 2, **options}).fit(two_groups()[0])


def test_log_columns_give_the_fit_to_the_logs_in_the_rows_own_units():
    X, group = two_groups()
    sizes = np.column_stack([np.exp(X[:, 0] / 3), X[:, 1]])
    logged, plain = (
        bm.DecisionDirected(log_columns=names)
        .fit(rows[:100], labels=few_labels(group[:100]))
        .partial_fit(rows[100:])
        for names, rows in ((["x0"], sizes), (None, X / [3, 1]))
    )
    np.testing.assert_allclose(logged.means_, plain.means_)
    np.testing.assert_allclose(logged.score_samples(sizes), plain.score_samples(X / [3, 1]) - X[:, 0] / 3)
    assert "mean log(x0)" in logged.summary() and logged.history_.feature[0] == "log(x0)"


def test_follows_scikit_learn():
    one_feature = "A 1-D array is one feature."
    with pytest.warns(bm.BayesmixWarning):  # its tables have no classes to find
        check_estimator(
            bm.DecisionDirected(2), expected_failed_checks={"check_fit1d": one_feature}, on_skip=None
        )
