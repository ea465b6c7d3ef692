import pickle

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from sklearn.utils.estimator_checks import check_estimator

import bayesmix as bm
from bayesmix.sampling.smc import stream
from bayesmix.spec.updating import posterior_as_prior
from tests.reference import EXACT, load, two_groups

pytestmark = pytest.mark.filterwarnings("ignore::bayesmix.DataWarning")
both_modes = pytest.mark.parametrize("streaming", [False, True])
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


@both_modes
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
    X = two_groups(n_rows=90)[0]
    fit = fed(mixture(streaming=streaming), X[:60], 2)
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
def test_awkward_rows(streaming):
    X = two_groups(n_rows=60)[0]
    fit = mixture(streaming=streaming).fit(X)
    with pytest.warns(bm.DataWarning, match="cannot learn from rows with missing cells"):
        fit.partial_fit([[np.nan, 1.0], [0.0, 0.0]])
    assert fit.n_samples_seen_ == 61 and np.isnan(fit.surprise_[0])
    fit.partial_fit([1e6, -1e6])
    assert fit.surprise_[0] > 30 and np.isfinite(fit.score(X)) and "62 rows" in fit.summary()


@pytest.mark.slow
@pytest.mark.parametrize("order", ["shuffled", "sorted"])
@pytest.mark.parametrize(("name", "count"), [("faithful", 2), ("iris", 3)])
def test_ten_batches_match_a_batch_fit(name, count, order):
    X = load(name)[0].to_numpy()
    keys = X[:, 0] > 3 if name == "faithful" else np.arange(len(X))
    keys = np.random.default_rng(0).random(len(X)) if order == "shuffled" else keys
    prior = bm.HierarchicalPrior.from_data(X)
    fit = fed(mixture(count, prior=prior, n_particles=2000), X[np.argsort(keys, kind="stable")], 10)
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
    expected = {"check_fit1d": "A flat array is one feature."}
    check_estimator(mixture(2, n_particles=8, streaming=streaming), expected_failed_checks=expected)


def test_reading_the_posterior_adds_nothing_to_a_pickle():
    fit = mixture(2, streaming=True).fit(two_groups(n_rows=60)[0])
    size, means = len(pickle.dumps(fit)), fit.means_
    assert len(pickle.dumps(fit)) < 1.02 * size
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).means_, means)
