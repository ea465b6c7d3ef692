"""The moves for intervals and known errors: against integration, and by the joint-distribution test."""

import numpy as np
import pytest
from scipy import stats

import bayesmix as bm
from bayesmix.core.cells import Cells
from bayesmix.core.covariance_types import parse_type
from bayesmix.data.sample import prepare
from bayesmix.sampling import linalg
from bayesmix.sampling.gibbs.setup import build_model, build_rows, new_record, new_state
from bayesmix.sampling.gibbs.sweep import run_sweeps
from bayesmix.sampling.schedule import Schedule
from bayesmix.spec.gaussian import draw_parameters
from bayesmix.spec.resolver import specify

INF, N_ROWS, MOST = np.inf, 6, 3
SCALE = [[2.0, 1.2, 0.5], [1.2, 1.0, 0.4], [0.5, 0.4, 1.0]]
PRIORS = {
    "conjugate": bm.ConjugatePrior([0.5, -0.3, 0], 0.6, 5.5, SCALE, 1.5),
    "hierarchical": bm.HierarchicalPrior(
        mean=[0.5, -0.3, 0], scale_mean=SCALE, scale_dof=5, dof=5, shrinkage_shape=2, shrinkage_rate=4
    ),
    "independent": bm.IndependentPrior([0.5, -0.3, 0], 1.0, 5.5, SCALE),
}
ERRORS = {
    "none": None,
    "by cell": np.resize([0.5, 0.0, 2.0, 1.0], (N_ROWS, 3))[:, :, None] * np.eye(3),
    "correlated": np.resize([SCALE, np.ones((3, 3)), np.zeros((3, 3))], (N_ROWS, 3, 3)),
}
# About 100 z-scores are checked in all; a correct sampler puts one of them past 3.9 once in a hundred seeds.
LIMIT = 3.9


@pytest.mark.parametrize(
    ("low", "high"),
    [(-INF, INF), (-0.5, 0.7), (-INF, 0.2), (0.1, 3), (-INF, -4), (2, 2.1), (40, 41), (1, 1 + 1e-7)],
)
def test_a_truncated_gaussian_has_its_mass_and_its_distribution(low, high):
    rng, law = np.random.default_rng(0), stats.truncnorm(low, high)
    draws = [linalg.draw_between(low, high, rng) for _ in range(2000)]
    assert stats.kstest(draws, law.cdf).pvalue > 1e-3
    log_mass = stats.norm.logpdf(draws[0]) - law.logpdf(draws[0])
    assert linalg.log_mass(low, high) == pytest.approx(log_mass, abs=1e-3)


def recorded(measured, errors):
    """The first column says only which side of 0 it is on, the second is rounded, and the third has a floor."""
    low, high = measured.copy(), measured.copy()
    low[:, 0], high[:, 0] = np.where(measured[:, 0] > 0, 0, -INF), np.where(measured[:, 0] > 0, INF, 0)
    low[:, 1], high[:, 1] = 2 * np.floor(measured[:, 1] / 2), 2 * np.floor(measured[:, 1] / 2) + 2
    low[measured[:, 2] < 0, 2], high[measured[:, 2] < 0, 2] = -INF, 0
    values = measured.copy()
    values[0, 1], low[0, 1], high[0, 1] = np.nan, -INF, INF
    seen = ~np.isnan(values)
    return Cells(values, low, high, None if errors is None else errors * seen[:, :, None] * seen[:, None])


def statistics(true, weights, means, covariances, counts):
    """Of one draw and the true rows, and blind to the order of both."""
    used = weights > 0
    weights, means, covariances, counts = weights[used], means[used], covariances[used], counts[used]
    variances = np.diagonal(covariances, axis1=1, axis2=2)
    return [
        (counts > 0).sum(),
        weights @ counts,
        *counts @ np.tanh(means),
        *counts @ np.log(variances),
        counts @ (covariances[:, 1, 0] / np.sqrt(variances[:, 0] * variances[:, 1])),
        *np.log1p(true**2).sum(axis=0),
        np.tanh(true[:, 0] * true[:, 2]).sum(),
        np.log1p(((true[:, None] - means) ** 2 / variances).sum(axis=2).min(axis=1)).sum(),
    ]


def largest_z(prior, code, errors, n_replicates, n_sweeps=4):
    rng, counts = np.random.default_rng(0), range(1, MOST + 1)
    spec = specify(prepare(np.eye(3), given_prior=True), counts, code, prior, n_components_prior="uniform")
    model = build_model(spec, N_ROWS)
    schedule = Schedule(n_sweeps) if model.families.independent else Schedule(n_sweeps, 2, 1, 0, 2)
    truth, changes = draw_parameters(spec.prior, parse_type(code, 3), n_replicates, rng), []
    variances, axes = np.linalg.eigh(np.zeros((N_ROWS, 3, 3)) if errors is None else errors)
    for replicate, (means, covariances) in enumerate(zip(truth["means"], truth["covariances"], strict=True)):
        count = rng.integers(1, MOST + 1)
        weights = np.pad(rng.dirichlet(spec.prior.concentration[:count]), (0, MOST - count))
        labels = rng.choice(MOST, N_ROWS, p=weights)
        true = (
            means[labels]
            + (np.linalg.cholesky(covariances)[labels] @ rng.normal(size=(N_ROWS, 3, 1)))[..., 0]
        )
        measured = (
            true + (axes @ (np.sqrt(variances.clip(0)) * rng.normal(size=(N_ROWS, 3)))[..., None])[..., 0]
        )
        rows, order = build_rows(
            measured, np.zeros(N_ROWS), np.full(N_ROWS, MOST), MOST, recorded(measured, errors)
        )
        rows.values[:] = true[order].T
        state, record = new_state(spec, model, rows, labels[order]), new_record(model, 1)
        state.clock[0] = replicate  # so that slots are drawn with the values in any of the sweeps
        state.parameters.means[:] = means
        if "scale" in truth:
            state.parameters.scales[:] = truth["scale"][replicate]
            state.parameters.shrinkages[:] = truth["shrinkage"][replicate]
        run_sweeps(model, rows, state, schedule, n_sweeps, record, rng)
        before = statistics(true, weights, means, covariances, np.bincount(labels, minlength=MOST))
        changes.append(
            np.subtract(
                statistics(rows.values.T, *(part[0] for part in (*record[:3], record.counts))), before
            )
        )
    return np.abs(np.mean(changes, axis=0) / np.std(changes, axis=0).clip(1e-9)).max() * np.sqrt(n_replicates)


@pytest.mark.parametrize(
    ("prior", "code", "errors"),
    [("hierarchical", "VVV", "none"), ("conjugate", "EEE", "by cell"), ("conjugate", "VVI", "correlated")],
)
def test_sweeps_keep_the_joint_distribution(prior, code, errors):
    assert largest_z(PRIORS[prior], code, ERRORS[errors], 600) < LIMIT


@pytest.mark.slow
@pytest.mark.exact
@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize(
    ("prior", "code"),
    [("hierarchical", "VVV"), ("conjugate", "VII"), ("conjugate", "EEI"), ("independent", "EEE")],
)
def test_at_length(prior, code, errors):
    assert largest_z(PRIORS[prior], code, ERRORS[errors], 5000, n_sweeps=20) < LIMIT + 0.2


X = np.array([0.0, 0.0, 0.0, 1.0, 3.0])
SIZES = np.array([0.1, 2.0, 0.0, 1.0, 0.5])


def likelihoods(mean, variance, rounded, errors):
    """Of each row of X, with a floor at 0."""
    law = stats.norm(mean[..., None], np.sqrt(variance[..., None] + errors**2))
    if rounded:
        return law.cdf(X + 0.5) - np.where(X == 0, 0, law.cdf(X - 0.5))
    return np.where(X == 0, law.cdf(0), law.pdf(X))


@pytest.mark.parametrize(("rounded", "errors"), [(False, None), (True, None), (False, SIZES), (True, SIZES)])
def test_the_posterior_of_one_or_two_components_agrees_with_integration(rounded, errors):
    # Nodes at even quantiles of the prior.
    quantiles = (np.arange(300) + 0.5) / 300
    variance = np.tile(stats.invgamma(2.5, scale=1.5).ppf(quantiles), (300, 1))
    mean = 0.5 + np.sqrt(variance / 0.5) * stats.norm.ppf(quantiles)[:, None]
    by_row = likelihoods(mean, variance, rounded, 0 * X if errors is None else errors).reshape(-1, len(X))
    subsets = np.indices([2] * len(X)).reshape(len(X), -1).T.astype(bool)
    alone = np.array([by_row[:, subset].prod(axis=1).mean() for subset in subsets])
    two = (
        stats.betabinom(len(X), 1, 1).pmf(subsets.sum(1))
        / stats.binom(len(X), 0.5).pmf(subsets.sum(1))
        / len(subsets)
    ) @ (alone * alone[::-1])
    options = {
        "prior": bm.ConjugatePrior([0.5], 0.5, 5, [[3.0]], 1),
        "draws": 1000,
        "thin": 10,
        "random_state": 0,
    }
    options |= {"rounding": 1 if rounded else None, "censoring": {0: (0, None)}}

    with pytest.warns(bm.DataWarning, match="largest number of components"):
        either = bm.BayesMixture([1, 2], "V", n_components_prior="uniform", **options).fit(X, errors=errors)
    assert either.n_components_posterior_[2] == pytest.approx(two / (two + alone[-1]), abs=0.015)

    one = bm.BayesMixture(1, "V", **options).fit(X, errors=errors)
    draws, shares = one.compute_log_likelihood(), by_row.prod(axis=1) / by_row.prod(axis=1).sum()
    for ours, nodes in (
        (draws.posterior["means"], mean),
        (np.log(draws.posterior["covariances"]), np.log(variance)),
    ):
        # Four standard errors, if the 4,000 draws are worth 2,000.
        assert float(ours.mean()) == pytest.approx(shares @ nodes.ravel(), abs=0.09 * float(ours.std()))
    pointwise = np.log(
        likelihoods(
            *(draws.posterior[name].to_numpy().reshape(4, -1) for name in ("means", "covariances")),
            rounded,
            0 * X if errors is None else errors,
        )
    )
    np.testing.assert_allclose(draws.log_likelihood["X"], pointwise, atol=1e-6)
    np.testing.assert_allclose(draws.sample_stats["total_log_likelihood"], pointwise.sum(axis=2), atol=1e-6)
    np.testing.assert_allclose(one.score_samples(X, errors=errors), np.log(shares @ by_row), atol=0.04)


def coverage(n_sets, n_rows):
    """The share of 90% intervals that hold the truth, for rating items with a ceiling and for noisy values."""
    mean, covariance, hits = np.array([4.2, 3.0]), np.array([[0.8, 0.4], [0.4, 0.6]]), []
    for seed in range(n_sets):
        rng = np.random.default_rng(seed)
        true, errors = (
            rng.multivariate_normal(mean, covariance, n_rows),
            rng.choice([0.2, 1.0], (n_rows, 1)) * [0, 1],
        )
        X = np.column_stack(
            [true[:, 0].round().clip(1, 5), true[:, 1] + errors[:, 1] * rng.normal(size=n_rows)]
        )
        fit = bm.BayesMixture(1, "VVV", draws=150, tune=30, chains=1, thin=3, random_state=seed).fit(
            X, errors=errors
        )
        for name, truth in (("means", mean), ("covariances", covariance)):
            low, high = np.quantile(fit.idata_.posterior[name].to_numpy()[0, :, 0], [0.05, 0.95], axis=0)
            hits += ((low < truth) & (truth < high)).ravel().tolist()
    return np.mean(hits)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesmix.ConvergenceWarning")  # one short chain for each set
def test_credible_intervals_cover_the_truth():
    # Three standard errors, if a set's six intervals are worth three independent ones.
    assert coverage(150, 300) == pytest.approx(0.9, abs=0.043)
