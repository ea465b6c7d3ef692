from itertools import product

import numpy as np
import pytest
from scipy import special, stats

import bayesmix as bm
from tests.reference import EXACT, RICHARDSON_GREEN, load, two_groups
from tests.sampling.smc import exact

CASES = [(case, kind) for case in EXACT for kind in case["answers"]]
X, PRIOR = np.array(EXACT[1]["X"]), bm.ConjugatePrior(**EXACT[1]["prior"])
METHODS = ["bridge", "smc"]


def quick(*arguments, effort=0.1, random_state=0, **options):
    return bm.log_evidence(*arguments, effort=effort, random_state=random_state, **options)


def assert_close(evidence, truth, slack=0.003):
    assert abs(evidence.value - truth) < 4 * evidence.standard_error + slack
    assert evidence.standard_error < 0.15


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("case", "kind"), CASES)
def test_matches_the_sum_over_partitions(case, kind, method):
    evidence = quick(case["X"], 3, kind, prior=bm.ConjugatePrior(**case["prior"]), method=method)
    assert evidence.value == pytest.approx(case["answers"][kind]["log_evidence"][2], abs=0.02)


@pytest.mark.parametrize("method", METHODS)
def test_an_unknown_count_is_averaged_over(method):
    evidence = quick(X, range(1, 5), prior=PRIOR, n_components_prior="uniform", method=method)
    assert_close(evidence, special.logsumexp(EXACT[1]["answers"]["VVV"]["log_evidence"]) - np.log(4))


@pytest.mark.parametrize(
    ("kind", "prior"),
    [
        *((kind, None) for kind in ("EII", "VVI", "VVV")),
        ("EEE", bm.IndependentPrior([1, 1], 4.0, 5, 2.0, scale_dof=4)),
        ("VVV", bm.IndependentPrior([[0, 0], [3, 3]], 2.0, [4, 6], 2.0)),
        ("VII", PRIOR.pin(0, mean=[0, 0], n_components=2).pin(1, covariance=0.7)),
    ],
)
def test_the_two_methods_agree(kind, prior):
    labels = [None, "a", *[None] * 6]
    bridged, filtered = (quick(X, 2, kind, prior=prior, labels=labels, method=m, effort=0.2) for m in METHODS)
    assert_close(filtered, bridged.value, 4 * bridged.standard_error + 0.003)


@pytest.mark.parametrize("method", METHODS)
def test_labels_and_known_weights_against_a_direct_sum(method):
    x, weights, means = np.array([-1.0, 0.3, 2.0, 2.4, 0.9]), np.array([0.3, 0.7]), np.array([0.0, 2.0])
    prior = bm.ConjugatePrior(means[:, None], 0.5, np.inf, [[1.0]])
    terms = []
    for free in product((0, 1), repeat=3):
        z = np.array([0, *free[:2], 1, free[2]])
        covariance = np.eye(5) + 2.0 * (z[:, None] == z)
        terms.append(np.log(weights[z]).sum() + stats.multivariate_normal(means[z], covariance).logpdf(x))
    evidence = quick(x, 2, prior=prior, weights=weights, labels=[0, None, None, 1, None], method=method)
    assert_close(evidence, special.logsumexp(terms))


@pytest.mark.parametrize("method", METHODS)
def test_an_empty_cell_is_integrated_out(method):
    prior, gappy = bm.ConjugatePrior([0, 0], 0.5, np.inf, [[1, 0.5], [0.5, 1]]), X[:4].copy()
    gappy[1, 0] = np.nan
    seen = ~np.isnan(gappy.ravel())
    covariance = np.kron(np.eye(4) + 2, prior.scale)[np.ix_(seen, seen)]
    truth = stats.multivariate_normal(cov=covariance).logpdf(gappy.ravel()[seen])
    assert_close(quick(gappy, 1, prior=prior, method=method), truth)


@pytest.mark.parametrize("method", METHODS)
def test_censored_cells_match_the_exact_sum(method):
    evidence = quick(exact.LIMITED, 2, prior=exact.PRIOR, censoring=exact.LIMITS, method=method)
    assert_close(evidence, exact.exact("limited", "VVV")[0])


def test_the_evidence_is_of_the_tables_own_columns():
    logs = two_groups(n_rows=40)[0]
    table = np.column_stack([np.exp(logs[:, 0]), logs[:, 1]])
    logged = quick(table, 2, log_columns=["x0"])
    assert logged.value == pytest.approx(quick(logs, 2).value - logs[:, 0].sum())
    assert bm.bayes_factor(logged, quick(table, 2)).reading == "very strong"
    # A zero stands for a half-line of logs, whose probability cannot be set against a density.
    table[0, 0] = 0
    with pytest.raises(ValueError, match="different data"):
        bm.bayes_factor(quick(table, 1, log_columns=["x0"]), quick(table, 1))


def test_the_directions_that_are_left_out_count_as_one_gaussian():
    wide = np.random.default_rng(0).normal(size=(200, 6)) * np.arange(1, 7)
    fitted = stats.multivariate_normal(wide.mean(axis=0), np.cov(wide.T)).logpdf(wide).sum()
    # What is left is the prior's cost of the five parameters of two directions, near (5 / 2) log 200.
    assert 5 < fitted - quick(wide, 1, reduce=2).value < 20


def test_units_shift_the_evidence_and_threads_do_not():
    rows = two_groups(n_rows=30)[0]
    first = quick(rows, 2)
    assert quick(rows, 2, n_jobs=2) == first
    assert_close(quick(rows * 1000 + 5, 2), first.value - 60 * np.log(1000), 4 * first.standard_error)


def test_bayes_factor():
    one, two = quick(X, 1, prior=PRIOR), quick(X[::-1], 2, prior=PRIOR)
    factor, truth = bm.bayes_factor(one, two), EXACT[1]["answers"]["VVV"]["log_evidence"]
    assert factor.value == pytest.approx(2 * (truth[0] - truth[1]), abs=0.05)
    assert factor.favoured is two
    assert factor.reading == "positive" and "2 components over" in repr(factor)
    with pytest.raises(ValueError, match="different data"):
        bm.bayes_factor(one, quick(2 * X, 1, prior=PRIOR))
    with pytest.raises(TypeError, match="evidence_2"):
        bm.bayes_factor(one, -3.0)


def test_a_noisy_estimate_warns():
    with pytest.warns(bm.ConvergenceWarning, match="too noisy"):
        quick(load("wine")[0][::3], 3, method="smc", effort=0.01, rounding=None)


@pytest.mark.parametrize("options", [{"method": "harmonic"}, {"effort": 0}, {"covariance_type": "VEV"}])
def test_bad_arguments_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        quick(X, 2, **options)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "count"), list(product(["galaxy", "enzyme"], [2, 3, 4])))
def test_richardson_green(name, count):
    rows = load(name)[0]
    evidence = quick(rows, count, prior=bm.IndependentPrior.richardson_green(rows), effort=1)
    truth = RICHARDSON_GREEN[name]["log_evidence"][count - 1]
    assert evidence.value == pytest.approx(truth, abs=0.05 if count < 4 else 0.15)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "count"), [("EEE", 2), ("EEE", 3), ("VVV", 2), ("VVV", 3)])
def test_chib(kind, count):
    evidence = quick(load("galaxy")[0], count, kind, prior=bm.IndependentPrior(20, 100, 6, 40), effort=1)
    assert evidence.value == pytest.approx(RICHARDSON_GREEN["galaxy_chib_prior"][kind][str(count)], abs=0.05)


@pytest.mark.slow
def test_the_reported_error_is_the_spread_over_seeds():
    found = [quick(load("faithful")[0], 3, effort=0.15, random_state=seed) for seed in range(20)]
    assert 0.5 < np.mean([e.standard_error for e in found]) / np.std([e.value for e in found], ddof=1) < 2


@pytest.mark.filterwarnings(
    "ignore:The log evidence of V with 2 components is too noisy"
)  # as it has no bound
@pytest.mark.parametrize("method", METHODS)
def test_partitions_on_tied_values_are_reported(method):
    x = np.append(np.random.default_rng(0).normal(size=30), np.full(30, 4.0))
    with pytest.warns(bm.DataWarning) as caught:
        quick(x, 2, method=method, screen=False, rounding=None)
    assert any("may be far too high" in str(each.message) for each in caught)
