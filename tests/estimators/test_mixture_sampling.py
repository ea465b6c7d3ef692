"""Chains that go on until they settle, the verdict on each part, and a range of K that holds the posterior."""

import re

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from bayesmix.estimators.base import result_of
from tests.reference import load

GALAXY = load("galaxy")[0]
# Under this prior K ranges widely and the Gibbs sampler changes it slowly, but its sweeps are cheap.
SLOW = {
    "prior": bm.IndependentPrior.richardson_green(GALAXY),
    "n_components_prior": "uniform",
    "sampler": "gibbs",
    "draws": 200,
    "tune": 100,
    "random_state": 0,
}
# Under an independent prior there is no split, and so wide a one never proposes a cluster.
NO_SPLITS = {
    "n_components": range(1, 4),
    "prior": bm.IndependentPrior(np.zeros(5), 1e6, 7.0, 1.0),
    "draws": 300,
    "thin": 2,
    "random_state": 0,
}


def grid(count, size, d=2):
    """Clusters twelve standard deviations apart, and each row's."""
    labels = np.arange(count).repeat(size)
    X = np.random.default_rng(0).normal(size=(len(labels), d))
    X[:, :2] += 12.0 * np.column_stack(np.divmod(labels, 6))
    return X, labels


@pytest.fixture(scope="module")
def cut_short():
    with pytest.warns(
        bm.ConvergenceWarning, match="You can quote the density.*but not.* number of components"
    ):
        return bm.BayesMixture(max_sweeps=6000, **SLOW).fit(GALAXY)


def test_a_run_doubles_within_its_budget_and_keeps_its_size(cut_short):
    assert 3000 < cut_short.diagnostics_.sweeps <= 6000
    assert result_of(cut_short).posterior.draws.log_likelihood.shape == (4, 200)


def test_the_parts_are_judged_apart_and_saved(cut_short, tmp_path):
    bm.save(cut_short, tmp_path / "fit.nc")
    for fit in (cut_short, bm.load(tmp_path / "fit.nc")):
        assert not fit.converged_ and fit.diagnostics_.sweeps == cut_short.diagnostics_.sweeps
        assert fit.diagnostics_.can_quote("density") and not fit.diagnostics_.can_quote("n_components")
        assert fit.diagnostics_.can_quote("groups") == fit.groups().converged
        assert "You can quote the density" in str(fit.diagnostics_) and "settled only in part" in str(
            fit.summary()
        )
    with pytest.raises(ValueError, match="must be one of 'density'"):
        cut_short.diagnostics_.can_quote("K")


@pytest.mark.filterwarnings("error::bayesmix.ConvergenceWarning")
def test_the_advice_works(cut_short):
    (problem,) = cut_short.diagnostics_.problems
    budget = int(re.search(r"max_sweeps=(\d+)", problem)[1])
    fit = bm.BayesMixture(max_sweeps=budget, **SLOW).fit(GALAXY)
    assert fit.converged_ and all(fit.diagnostics_.settled.values()) and fit.diagnostics_.sweeps <= budget


@pytest.mark.filterwarnings("ignore::bayesmix.ConvergenceWarning")
def test_the_seed_fixes_the_draws_of_a_continued_run(cut_short):
    again = bm.BayesMixture(max_sweeps=6000, n_jobs=2, **SLOW).fit(GALAXY)
    first, second = (result_of(fit).posterior.draws.means for fit in (cut_short, again))
    np.testing.assert_array_equal(first, second)


def test_a_given_thin_fixes_the_length():
    with pytest.warns(
        bm.ConvergenceWarning, match=r"Try thin=\d+, which is \d+ times as long: about \d+ seconds"
    ):
        assert bm.BayesMixture(thin=2, **SLOW).fit(GALAXY).diagnostics_.sweeps == 600


def test_compare_does_not_run_on_for_k_alone(cut_short):
    result = bm.compare(GALAXY, covariance_type="V", max_sweeps=10**6, **SLOW)
    diagnosis = result.bayes.diagnostics_
    assert diagnosis.can_quote("groups") and diagnosis.can_quote("density") and not diagnosis.converged
    assert [note.routine for note in result.notes if note.topic == "mixing"] == [True]


@pytest.mark.filterwarnings("ignore:The best number of components")  # three, which is the true count
def test_chains_that_disagree_on_the_groups_are_pooled():
    # With no split, and too little tuning for a restart, the chain that starts from one cluster stays there.
    with pytest.warns(bm.ConvergenceWarning, match="The chains disagree"), pytest.warns(bm.DataWarning):
        result = bm.compare(grid(3, 60, d=5)[0], covariance_type="VVV", tune=5, **NO_SPLITS)
    assert not result.groups.converged and result.groups.posterior[1] == pytest.approx(0.25, abs=0.05)


def test_more_sweeps_are_not_spent_on_too_few_draws():
    with pytest.warns(bm.ConvergenceWarning, match="Raise draws to 100"):
        fit = bm.BayesMixture(**SLOW | {"draws": 20, "tune": 20}).fit(GALAXY)
    assert fit.diagnostics_.sweeps <= 400


def test_an_easy_problem_stops_after_its_first_run():
    fit = bm.BayesMixture(2, max_sweeps=10**6, draws=200, tune=100, random_state=0).fit(grid(2, 50)[0])
    assert fit.converged_ and fit.diagnostics_.sweeps <= 3000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"max_sweeps": 1000, "draws": 1000, "tune": 500}, "less than the 1,500 sweeps"),
        ({"max_sweeps": 9000, "thin": 2}, "Leave out one of them"),
        ({"max_sweeps": 0.5}, "max_sweeps"),
    ],
)
def test_a_budget_that_cannot_hold_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        bm.BayesMixture(**arguments).fit(GALAXY)


@pytest.mark.filterwarnings("ignore:The largest number of components")  # three, which is the true count
class TestChainsThatCannotSplit:
    X, labels = grid(3, 60, d=5)

    def test_a_wrong_start_is_checked_by_chains_that_start_elsewhere(self):
        with pytest.warns(bm.ConvergenceWarning, match="Stuck in a worse mode"):
            fit = bm.BayesMixture(**NO_SPLITS).fit(self.X, start=self.labels > 0)
        assert 0 in fit.diagnostics_.stuck and fit.n_clusters_posterior_[3] > 0.2

    def test_a_single_chain_does_not_claim_convergence(self):
        with pytest.warns(bm.ConvergenceWarning, match="one chain may keep the count.*Raise chains"):
            assert not bm.BayesMixture(chains=1, **NO_SPLITS).fit(self.X).converged_

    def test_one_that_is_far_worse_starts_again(self):
        fit = bm.BayesMixture(**NO_SPLITS).fit(self.X)
        assert fit.converged_ and adjusted_rand_score(fit.labels_, self.labels) == 1


@pytest.mark.filterwarnings(
    "ignore::bayesmix.BayesmixWarning"
)  # such tables deserve many, and the runs are short
@pytest.mark.parametrize("seed", range(6))
def test_ties_few_levels_and_near_collinear_columns_get_an_answer(seed):
    rng = np.random.default_rng(seed)
    n_rows, d = rng.integers(30, 150), rng.integers(2, 5)
    X = rng.normal(size=(n_rows, d)) + 4 * rng.integers(2, size=(n_rows, 1))
    faults = [
        lambda x: x.round(),
        lambda x: np.digitize(x, np.quantile(x, [0.3, 0.8])),
        lambda x: np.where(rng.random(n_rows) < 0.6, 0.0, x),
        lambda x: np.log1p(abs(x).round()),
        lambda x: (X[:, 0] + 2 * X[:, 1]).round(rng.integers(1, 7)),
        lambda x: np.where(X[:, 0] > 2, X[:, 0], x),
    ]
    extra = [faults[(seed + step) % len(faults)](X[:, step % d]) for step in range(3)]
    table = np.column_stack([X[:, :2], *extra])
    result = bm.compare(table, range(1, 5), draws=25, tune=40, thin=2, chains=2, random_state=seed)
    assert np.isfinite(result.bayes.score(table)) and np.isfinite(result.em.bic_)
    assert len(result.groups.labels) == n_rows and result.groups.posterior.sum() == pytest.approx(1)


@pytest.mark.filterwarnings("ignore::bayesmix.ConvergenceWarning")  # the run is short
def test_auto_makes_room_for_more_than_thirty_clusters():
    X, labels = grid(34, 15)
    fit = bm.BayesMixture(covariance_type="EEI", draws=100, tune=200, chains=3, thin=2, random_state=0).fit(X)
    assert fit.n_components_posterior_.index.max() == 60 and adjusted_rand_score(fit.labels_, labels) > 0.99
    assert not any("largest number of components" in note for note in fit.notes_)


@pytest.mark.slow
@pytest.mark.parametrize("count", [20, 40])
def test_compare_counts_many_clear_clusters(count):
    result = bm.compare(grid(count, 40)[0], random_state=0)
    assert result.em.n_components_ == result.n_clusters == result.groups.n_groups == count
    assert result.groups.converged and all(note.routine for note in result.notes)
