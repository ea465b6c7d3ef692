import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment
from sklearn.utils.estimator_checks import check_estimator

import bayesmix as bm
from bayesmix.core.arviz_compat import ess
from bayesmix.estimators.base import result_of
from bayesmix.sampling.smc import stream
from bayesmix.spec.parameters import posterior_as_prior
from tests.reference import EXACT, load, separated_clusters, two_groups
from tests.sampling.smc import exact

both_modes = pytest.mark.parametrize("streaming", [False, True])
may_degenerate = pytest.mark.filterwarnings("ignore:The particles have degenerated")
# A stream may rightly doubt its evidence once a cluster comes late.
late_cluster_modes = pytest.mark.parametrize("streaming", [False, pytest.param(True, marks=may_degenerate)])
TINY, PRIOR = np.array(EXACT[1]["X"]), bm.ConjugatePrior(**EXACT[1]["prior"])


def mixture(*arguments, n_particles=200, **options):
    return bm.RecursiveMixture(*arguments, n_particles=n_particles, random_state=0, **options)


def fed(fit, X, n_batches):
    for batch in np.array_split(X, n_batches):
        fit.partial_fit(batch)
    return fit


@both_modes
@pytest.mark.parametrize(("case", "kind"), [(case, kind) for case in EXACT for kind in case["answers"]])
def test_row_by_row_matches_the_sum_over_partitions(case, kind, streaming):
    fit = mixture(4, kind, prior=bm.ConjugatePrior(**case["prior"]), streaming=streaming, n_particles=2000)
    surprise = sum(fit.partial_fit(row).surprise_[0] for row in case["X"][:: -1 if streaming else 1])
    answers = case["answers"][kind]
    assert fit.log_evidence_ == pytest.approx(answers["log_evidence"][3], abs=0.02)
    assert surprise == pytest.approx(-fit.log_evidence_, abs=0.02)
    assert fit.score_samples([case["new_row"]])[0] == pytest.approx(answers["log_predictive"][3], abs=0.02)


@both_modes
def test_the_posterior_of_an_unknown_count(streaming):
    fit = mixture(
        range(1, 5), prior=PRIOR, n_components_prior="uniform", streaming=streaming, n_particles=2000
    )
    truth = EXACT[1]["answers"]["VVV"]["n_components_posterior"]
    np.testing.assert_allclose(fed(fit, TINY, 4).n_components_posterior_, truth, atol=0.02)


@both_modes
@pytest.mark.parametrize("options", [{"n_components": range(1, 5)}, {"weights": [0.2, 0.8]}])
def test_labels_that_arrive_late_give_the_batch_evidence(options, streaming):
    labels = [None, None, 1, None, None, None, 0, 1]
    fit = mixture(prior=PRIOR, streaming=streaming, n_particles=2000, **options)
    for row, label in zip(TINY, labels, strict=True):
        fit.partial_fit(row, labels=[label])
    arguments = {"n_components": "auto"} | options
    batch = bm.log_evidence(TINY, prior=PRIOR, labels=labels, effort=0.2, random_state=0, **arguments)
    assert fit.log_evidence_ == pytest.approx(batch.value, abs=0.01 + 4 * batch.standard_error)
    assert fit.classes_[fit.labels_[-1]] == 1


@late_cluster_modes
def test_a_late_cluster_is_found_and_goes_last(streaming):
    X, group = two_groups(n_rows=160)
    # Few particles open the new cluster at its first row, and a stream cannot repair the rest: it needs the default.
    n_particles = 2000 if streaming else 400
    fit = mixture(prior=bm.HierarchicalPrior.from_data(X), streaming=streaming, n_particles=n_particles)
    assert fed(fit, X[group == 1], 2).n_components_ == 1
    usual = fit.surprise_.mean()
    assert fit.partial_fit(X[group == 0][:40]).surprise_.mean() > usual + 3
    np.testing.assert_allclose(fit.partial_fit(X[group == 0][40:]).means_, [[6, 0], [0, 0]], atol=0.4)
    assert np.isnan(fit.history_["means"][0, 1]).all()
    assert fit.idata_.posterior.sizes["chain"] == 1


@both_modes
def test_the_spread_shrinks_as_one_over_root_n(streaming):
    X = two_groups(n_rows=1600)[0]
    fit = mixture(2, streaming=streaming)
    spreads = [fit.partial_fit(part).history_["means_sd"][-1].mean() for part in np.split(X, [100, 400])]
    np.testing.assert_allclose(np.divide(spreads[:2], spreads[1:]), 2, rtol=0.2)


def test_a_prior_from_labelled_rows_dominates_and_then_fades():
    old, group = two_groups(seed=1, n_rows=100)
    X, prior = two_groups(n_rows=2000)[0] + [0, 1], bm.ConjugatePrior.from_labelled(old, group)
    fit = mixture(prior=prior, n_particles=100)
    assert np.abs(fit.partial_fit(X[:4]).means_ - prior.mean).max() < 0.15
    np.testing.assert_allclose(fit.partial_fit(X[4:]).means_, [[0, 1], [6, 1]], atol=0.15)


def test_overlapping_classes_are_not_pushed_apart():
    rng, classes = np.random.default_rng(0), np.arange(2060) % 2
    x = (rng.normal(size=2060) + 1.5 * classes)[:, None]
    prior = bm.ConjugatePrior.from_labelled(x[:60], classes[:60], covariance_type="EEE")
    recursive = fed(mixture(2, "EEE", prior=prior), x[60:], 4)
    with pytest.warns(bm.BayesmixWarning, match="classes overlap"):
        decided = fed(bm.DecisionDirected(2, "EEE", prior=prior), x[60:], 4)
    assert abs(np.ptp(recursive.means_) - 1.5) < 0.3 < np.ptp(decided.means_) - 1.5
    assert decided.covariances_.max() < 0.7 < recursive.covariances_.min()


def test_streaming_state_does_not_grow():
    X, fit = two_groups(n_rows=6000)[0], mixture(2, streaming=True)
    sizes = [len(pickle.dumps(fed(fit, part, len(part) // 500))) for part in np.split(X, [1000])]
    assert sizes[1] < 1.1 * sizes[0]
    assert not fit.degenerate_
    with pytest.raises(ValueError, match="keeps no rows"):
        fit.partition()


def test_streaming_warns_when_its_particles_degenerate():
    X = np.random.default_rng(0).normal(size=(2000, 2))
    with pytest.warns(bm.ConvergenceWarning, match="degenerated"):
        assert fed(mixture(4, streaming=True, n_particles=20), X, 20).degenerate_


@both_modes
def test_a_saved_stream_continues_as_if_it_had_never_stopped(streaming, tmp_path):
    X = two_groups(n_rows=90)[0].clip(-1)
    X[::7, 1] = np.nan
    fit = fed(mixture(streaming=streaming, censoring={"x0": (-1, None), "x1": (-1, None)}), X[:60], 2)
    assert fit.idata_ is fit.idata_
    bm.save(fit, tmp_path / "fit.nc")
    loaded = bm.load(tmp_path / "fit.nc").set_params(n_jobs=2).partial_fit(X[60:])
    assert loaded.log_evidence_ == fit.partial_fit(X[60:]).log_evidence_
    np.testing.assert_array_equal(loaded.means_, fit.means_)
    assert loaded.history_.identical(fit.history_)


@both_modes
def test_a_failed_update_changes_nothing(streaming, monkeypatch):
    X = two_groups(n_rows=90)[0]
    fit = mixture(2, streaming=streaming).fit(X[:60])
    before, advance = pickle.dumps(fit), stream.advance

    def interrupted(*arguments):
        advance(*arguments)
        raise KeyboardInterrupt

    with pytest.raises(ValueError, match="allows only 2"):
        fit.partial_fit(X[60:63], labels=["a", "b", "c"])
    monkeypatch.setattr(stream, "advance", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit.partial_fit(X[60:])
    assert pickle.dumps(fit) == before


@both_modes
@pytest.mark.parametrize("kind", ["EII", "VVI", "VVV"])
def test_the_conjugate_terms_average_to_the_posterior(kind, streaming):
    fit = fed(mixture("auto", kind, streaming=streaming), two_groups()[0] * [10, 8] + 5, 2)
    terms = posterior_as_prior(fit, 50).terms
    np.testing.assert_allclose(np.mean([term.mean for term in terms], 0), fit.means_, atol=0.5)
    covariances = [term.scale / (term.dof - 3)[:, None, None] for term in terms]
    np.testing.assert_allclose(np.mean(covariances, 0), fit.covariances_, rtol=0.05, atol=3)


def test_the_default_prior_is_fixed_by_a_large_enough_first_batch():
    X = two_groups(n_rows=60)[0]
    with pytest.raises(ValueError, match=r"first batch has 3 rows.*prior="):
        mixture().partial_fit(X[:3])
    assert fed(mixture(2), X, 2).prior_ == bm.HierarchicalPrior.from_data(X[:30])


@both_modes
@pytest.mark.parametrize("code", ["VVV", "VVI"])
@pytest.mark.parametrize("case", ["gappy", "limited"])
def test_empty_and_censored_cells_match_the_exact_sum(case, code, streaming):
    X, limits = (exact.GAPPY, None) if case == "gappy" else (exact.LIMITED, exact.LIMITS)
    fit = mixture(2, code, prior=exact.PRIOR, censoring=limits, streaming=streaming, n_particles=4000)
    surprise = sum(fit.partial_fit(rows).surprise_.sum() for rows in np.split(X, [2, 5]))
    log_evidence, means = exact.exact(case, code)
    assert fit.n_samples_seen_ == 6 and np.isfinite(surprise)
    assert abs(fit.log_evidence_ - log_evidence) < 4 * fit.log_evidence_error_ < 0.25
    drawn = fit.idata_.posterior["means"].to_numpy().sum(axis=2)
    assert (
        abs(drawn.mean(axis=(0, 1)) - means) < 4 * drawn.std(axis=(0, 1)) / np.sqrt(ess(drawn, "mean"))
    ).all()


@both_modes
def test_a_group_that_often_lacks_a_value_is_counted_in_full(streaming):
    X, group = two_groups(n_rows=200)
    X[(group == 1) & (np.arange(200) % 5 > 0), 1] = np.nan
    fit = fed(mixture(2, streaming=streaming), X, 4)
    assert fit.n_samples_seen_ == 200
    np.testing.assert_allclose(fit.weights_, 0.5, atol=0.03)


@both_modes
def test_rounding_and_a_floor_are_read_as_in_a_batch_fit(streaming):
    true = two_groups(n_rows=400)[0]
    X = np.column_stack([true[:, 0].round(), true[:, 1].clip(0)])
    fit, batch = (
        fed(mixture(2, streaming=streaming, n_particles=400), X, 2),
        bm.BayesMixture(2, "VVV", random_state=0),
    )
    batch.set_params(prior=fit.prior_).fit(X)
    assert (
        (fit.rounding_, fit.censoring_)
        == (batch.rounding_, batch.censoring_)
        == ({"x0": 1}, {"x1": (0, None)})
    )
    spread = batch.idata_.posterior["means"].std(("chain", "draw")).to_numpy()
    # A stream of 400 particles holds about a tenth as many independent draws.
    assert (abs(np.sort(fit.means_, axis=0) - np.sort(batch.means_, axis=0)) < 4 * spread / np.sqrt(40)).all()


@late_cluster_modes
def test_an_inferred_limit_goes_when_later_rows_pass_it(streaming):
    x = np.random.default_rng(0).normal(size=(120, 1))
    x[:40], x[40:] = x[:40].clip(None, 0.5), x[40:] + np.resize([0, 3], (80, 1))
    inferred, stated = (
        mixture(2, streaming=streaming, censoring=each) for each in ("auto", {"x0": (None, 0.5)})
    )
    assert inferred.fit(x[:40]).censoring_ == stated.fit(x[:40]).censoring_ == {"x0": (None, 0.5)}
    assert inferred.partial_fit(x[40:]).censoring_ == {} != stated.partial_fit(x[40:42]).censoring_
    assert (inferred.n_samples_seen_, inferred.history_.sizes["n"]) == (120, 2)
    if not streaming:
        # The rows of the first batch now stand for a narrow interval at 0.5, and not for a half-line.
        assert result_of(inferred).stream.cells.at_limit.sum() == 0
    assert inferred.predict([[3.0]]) != inferred.predict([[-1.0]])


def test_a_cluster_on_tied_values_warns_and_rounding_mends_it():
    x = np.random.default_rng(0).normal(size=(120, 1))
    x[40::3] = 4.0
    with pytest.warns(bm.BayesmixWarning) as caught:
        fed(mixture(2, n_particles=80), x, 3)
    assert any(getattr(each.message.args[0], "topic", "") == "ties" for each in caught)
    assert fed(mixture(2, rounding=0.1), x, 3).covariances_.min() > 1e-6


@both_modes
def test_whole_weights_give_the_posterior_of_the_repeated_rows(streaming):
    X, weights = two_groups(n_rows=60)[0].round(), np.arange(60) % 4
    weighted, repeated = (mixture(2, streaming=streaming, n_particles=80) for _ in range(2))
    for rows in np.split(np.arange(60), [40]):
        weighted.partial_fit(X[rows], sample_weight=weights[rows])
        repeated.partial_fit(X[rows].repeat(weights[rows], axis=0))
    assert (weighted.n_samples_seen_, weighted.log_evidence_) == (90, repeated.log_evidence_)
    np.testing.assert_array_equal(weighted.means_, repeated.means_)
    assert len(weighted.labels_) == (20 if streaming else 60) and np.isnan(weighted.surprise_[::4]).all()


def test_weights_give_the_evidence_of_the_repeated_rows():
    fit = mixture(4, prior=PRIOR, rounding=None, n_particles=2000).fit(TINY[:4], sample_weight=[2, 0, 1, 3])
    repeated = bm.log_evidence(
        TINY[[0, 0, 2, 3, 3, 3]], 4, prior=PRIOR, screen=False, rounding=None, effort=0.1, random_state=0
    )
    assert fit.log_evidence_ == pytest.approx(repeated.value, abs=1e-3 + 4 * repeated.standard_error)


def test_a_short_table_of_frequencies_can_be_the_first_batch():
    table = pd.DataFrame({"score": [1, 2, 3, 4], "n": [5, 15, 15, 5]})
    fit = mixture(1, n_particles=40).fit(table, sample_weight="n").partial_fit(table, sample_weight="n")
    assert (fit.columns_, fit.n_samples_seen_) == (["score"], 80)
    assert fit.means_.item() == pytest.approx(2.5, abs=0.1)


def test_fractional_weights_are_refused_with_what_takes_them():
    X = two_groups(n_rows=40)[0]
    for fit in (mixture(2), mixture(2).fit(X)):
        with pytest.raises(ValueError, match=r"whole number of times.*EMMixture"):
            fit.partial_fit(X, sample_weight=np.full(40, 0.5))


@both_modes
def test_a_code_for_missing_in_a_later_batch_is_an_empty_cell(streaming):
    X = two_groups(n_rows=120)[0] + 50
    fit, coded = mixture(streaming=streaming).fit(X[:60]), X[60:].copy()
    coded[[3, 8], 0] = -999
    twin = pickle.loads(pickle.dumps(fit)).partial_fit(np.where(coded == -999, np.nan, coded))
    with pytest.warns(bm.DataWarning, match="-999"):
        fit.partial_fit(coded)
    np.testing.assert_array_equal(fit.means_, twin.means_)
    np.testing.assert_allclose(np.sort(fit.means_[:, 0]), [50, 56], atol=0.4)
    assert any("-999" in note for note in fit.notes_)


@may_degenerate  # few particles expect so far a row
@both_modes
def test_far_rows_are_set_aside_until_they_make_a_group(streaming):
    X = two_groups(n_rows=60)[0]
    fit = mixture(streaming=streaming, n_particles=400).fit(X)
    for row in X[:4] + 1000:
        with pytest.warns(bm.DataWarning, match="outlier"):
            fit.partial_fit(row)
    assert (fit.n_samples_seen_, len(fit.notes_), len(fit.outliers_)) == (60, 1, 1 if streaming else 4)
    fit.partial_fit(X[4] + 1000)
    assert fit.surprise_[0] > 15 and np.isfinite(fit.score(X)) and "61 rows" in fit.summary()
    assert np.isnan(fit.partial_fit([np.nan, np.nan]).surprise_[0]) and fit.n_samples_seen_ == 61


@both_modes
def test_logs_give_the_fit_of_the_logs_in_the_tables_units(streaming):
    logs = pd.DataFrame(two_groups(n_rows=60)[0], columns=["a", "b"])
    table = logs.assign(a=np.exp(logs["a"]))
    mapped, plain = mixture(2, streaming=streaming, log_columns=["a"]), mixture(2, streaming=streaming)
    for rows in (slice(40), slice(40, None)):
        mapped.partial_fit(table[rows]), plain.partial_fit(logs[rows])
    assert mapped.log_columns_ == ["a"] and mapped.history_["feature"].values.tolist() == ["log(a)", "b"]
    assert mapped.log_evidence_ == pytest.approx(plain.log_evidence_ - logs["a"].sum())
    np.testing.assert_allclose(mapped.surprise_, plain.surprise_ + logs["a"][40:])
    np.testing.assert_allclose(mapped.means_, plain.means_)
    assert np.isfinite(mapped.partial_fit([[0.0, 1.0], [np.nan, 0.0]]).surprise_).all()


def test_the_directions_of_the_first_batch_serve_for_later_ones(tmp_path):
    X, group = separated_clusters(150, 12, 2, np.random.default_rng(0), gap=12)
    X[100::3, 4] = np.nan
    fit = mixture(2, reduce=2).fit(X[:100])
    bm.save(fit, tmp_path / "fit.nc")
    expected, before = fit.score_samples(X[100:]), fit.log_evidence_
    fit = bm.load(tmp_path / "fit.nc").partial_fit(X[100:])
    assert (
        fit.n_directions_ == 2
        and fit.means_.shape == (2, 12)
        and len(set(zip(fit.labels_, group, strict=True))) == 2
    )
    # The surprise is read from 200 particles, and the score from 200 draws.
    np.testing.assert_allclose(-fit.surprise_, expected, rtol=0.03)
    assert fit.log_evidence_ - before == pytest.approx(expected.sum(), abs=5)


@pytest.mark.slow
@pytest.mark.parametrize("order", ["shuffled", "sorted"])
@pytest.mark.parametrize(("name", "count"), [("faithful", 2), ("iris", 3)])
def test_ten_batches_match_a_batch_fit(name, count, order):
    X = load(name)[0].to_numpy()
    keys = X[:, 0] > 3 if name == "faithful" else np.arange(len(X))
    keys = np.random.default_rng(0).random(len(X)) if order == "shuffled" else keys
    prior = bm.HierarchicalPrior.from_data(X)
    fit = fed(
        mixture(count, prior=prior, n_particles=2000, rounding=None), X[np.argsort(keys, kind="stable")], 10
    )
    # Iris has a second mode of 1% that widens the posterior, and only a long run weighs it well.
    batch = bm.BayesMixture(count, "VVV", prior=prior, draws=20_000, random_state=0).fit(X)
    ours, theirs = (
        f.idata_.posterior["means"].to_numpy().reshape(-1, count, X.shape[1]) for f in (fit, batch)
    )
    ours = ours[:, linear_sum_assignment(((batch.means_[:, None] - fit.means_) ** 2).sum(axis=-1))[1]]
    assert (np.abs(ours.mean(axis=0) - theirs.mean(axis=0)) < 0.2 * theirs.std(axis=0)).all()
    np.testing.assert_allclose(ours.std(axis=0), theirs.std(axis=0), rtol=0.15)
    assert fit.log_evidence_ == pytest.approx(
        bm.log_evidence(X, count, effort=0.3, random_state=0).value, abs=0.3
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@both_modes
def test_scikit_learn_conventions(streaming):
    expected = {
        "check_fit1d": "A flat array is one feature.",
        "check_sample_weight_equivalence_on_dense_data": "Its 27 rows cannot set a prior in 30 columns.",
    }
    check_estimator(mixture(2, n_particles=8, streaming=streaming), expected_failed_checks=expected)


def test_reading_the_posterior_adds_nothing_to_a_pickle():
    fit = mixture(2, streaming=True).fit(two_groups(n_rows=60)[0])
    size, means = len(pickle.dumps(fit)), fit.means_
    assert len(pickle.dumps(fit)) < 1.02 * size
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).means_, means)
