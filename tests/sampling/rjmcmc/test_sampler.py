from dataclasses import replace

import numpy as np
import pytest

import bayesmix as bm
from bayesmix.core.run import Run
from bayesmix.data.sample import prepare
from bayesmix.sampling.rjmcmc import sampler
from bayesmix.spec.resolver import specify
from tests.reference import EXACT, RICHARDSON_GREEN, load

TINY = EXACT[0]
SHORT = Run(draws=100, tune=50, chains=2, thin=5)


def sample_rjmcmc(spec, run):
    return sampler.JumpChains(spec, run).first_run().draws()


def problem_of(X, prior=None, kind="V", n_components="auto", counts="uniform", **options):
    sample = prepare(X, given_prior=True)
    return specify(sample, n_components, kind, prior, n_components_prior=counts, **options)


def richardson_green(name, factor=1.0):
    X = load(name)[0] * factor
    return problem_of(X, bm.IndependentPrior.richardson_green(X))


def tiny(kind="VVV", n_components=range(1, 5)):
    return problem_of(TINY["X"], bm.ConjugatePrior(**TINY["prior"]), kind, n_components)


@pytest.mark.parametrize("kind", ["EEE", "VVV"])
def test_exact_posterior_and_predictive(kind):
    answers = TINY["answers"][kind]
    draws = sample_rjmcmc(tiny(kind), Run(draws=2000, thin=30))
    posterior = np.array(answers["n_components_posterior"])
    np.testing.assert_allclose(draws.component_shares.mean(axis=(0, 1))[1:], posterior, atol=0.01)
    predictive = draws.gaussians.log_density(np.array([TINY["new_row"]]))[0]
    assert predictive == pytest.approx(np.log(posterior @ np.exp(answers["log_predictive"])), abs=0.025)


@pytest.mark.parametrize("counts", [[1, 4], [2, 4], [3]])
def test_exact_posterior_on_some_counts(counts):
    draws = sample_rjmcmc(tiny(n_components=counts), Run(thin=30))
    assert set(draws.n_components.ravel()) == set(counts)
    exact = np.array(TINY["answers"]["VVV"]["n_components_posterior"])[np.array(counts) - 1]
    if len(counts) == 1:
        assert draws.component_shares is None
        assert draws.acceptance == {}
    else:
        shares = draws.component_shares.mean(axis=(0, 1))[counts]
        np.testing.assert_allclose(shares, exact / exact.sum(), atol=0.01)


def assert_matches_reference(draws, name):
    reference = RICHARDSON_GREEN[name]
    for shares, key in ((draws.component_shares, "n_components"), (draws.cluster_shares, "n_clusters")):
        np.testing.assert_allclose(shares.mean(axis=(0, 1))[1:16], reference[f"{key}_posterior"], atol=0.015)
    for pair in (("split", "combine"), ("birth", "death")):
        for move in pair:
            assert draws.acceptance[move] == pytest.approx(reference["accept_" + "_".join(pair)], abs=0.005)


@pytest.mark.parametrize("name", ["galaxy", "enzyme"])
def test_the_default_run_matches_richardson_and_green(name):
    assert_matches_reference(sample_rjmcmc(richardson_green(name), Run()), name)


@pytest.mark.slow
@pytest.mark.parametrize(("factor", "seed"), [(10.0, 1), (0.1, 2)])
@pytest.mark.parametrize("name", ["galaxy", "enzyme"])
def test_the_reference_is_met_in_other_units(name, factor, seed):
    assert_matches_reference(sample_rjmcmc(richardson_green(name, factor), Run(seed=seed)), name)


@pytest.mark.parametrize("factor", [10.0, 0.1])
def test_units_change_only_the_units(factor):
    plain, scaled = (sample_rjmcmc(richardson_green("galaxy", by), SHORT) for by in (1.0, factor))
    np.testing.assert_array_equal(scaled.component_shares, plain.component_shares)
    np.testing.assert_allclose(scaled.means, factor * plain.means, rtol=1e-5)
    np.testing.assert_allclose(scaled.covariances, factor**2 * plain.covariances, rtol=1e-5)
    scales = [draws.hyperparameters["scale"] for draws in (scaled, plain)]
    np.testing.assert_allclose(scales[0], factor**2 * scales[1], rtol=1e-5)


@pytest.mark.parametrize("kind", ["E", "V"])
def test_draws_are_consistent(kind):
    X = np.random.default_rng(0).normal(size=(600, 1)) + 50 + 4 * (np.arange(600) % 2)[:, None]
    draws = sample_rjmcmc(problem_of(X, kind=kind, counts=None), SHORT)
    np.testing.assert_allclose(draws.weights.sum(axis=-1), 1)
    assert (draws.counts.sum(axis=-1) == 600).all()
    assert not draws.counts[draws.weights == 0].any()
    by_draw = draws.gaussians.log_density_by_draw(X).sum(axis=1)
    np.testing.assert_allclose(draws.log_likelihood.ravel(), by_draw, rtol=1e-9)
    for shares, count in (
        (draws.component_shares, draws.n_components),
        (draws.cluster_shares, draws.n_clusters),
    ):
        np.testing.assert_allclose(shares.sum(axis=-1), 1)
        assert (np.take_along_axis(shares, count[..., None], axis=-1) > 0).all()
    assert draws.hyperparameters["scale"].shape == (2, 100, 1, 1)
    assert draws.hyperparameters["shrinkage"].shape == (2, 100)


@pytest.mark.parametrize(
    "prior",
    [
        bm.ConjugatePrior(20.0, 0.01, 3.0, 4.0, concentration=1e-3),
        bm.ConjugatePrior(20.0, 1e-3, 2e-3, 2e-3),
        bm.ConjugatePrior(20.0, 0.01, np.inf, 1.0),
    ],
    ids=["sparse", "vague", "known variance"],
)
def test_extreme_priors_give_finite_draws(prior):
    draws = sample_rjmcmc(problem_of(load("galaxy")[0], prior), SHORT)
    assert all(np.isfinite(a).all() for a in (draws.weights, draws.means, draws.covariances))
    assert (np.take_along_axis(draws.component_shares, draws.n_components[..., None], axis=-1) > 0).all()


def test_a_seed_gives_the_same_draws_for_any_n_jobs():
    one, two = (sample_rjmcmc(tiny(), replace(SHORT, n_jobs=n_jobs)) for n_jobs in (1, 2))
    np.testing.assert_array_equal(one.means, two.means)
    assert not np.array_equal(one.log_likelihood[0], one.log_likelihood[1])


def test_chains_start_apart():
    spec = richardson_green("galaxy")
    assert sampler.starting_counts(sampler.model_of(spec, spec.prior, spec.standardised().units), 4) == [
        1,
        4,
        7,
        10,
    ]


def test_sweeps_a_draw_fall_as_rows_grow():
    problems = (problem_of(np.random.default_rng(0).normal(size=n)) for n in (80, 2000, 50_000))
    sizes = [sampler.JumpChains(spec, Run()).thin for spec in problems]
    assert sizes[0] > sizes[1] > sizes[2] >= 1


def test_a_chain_stranded_in_a_gap_says_so(monkeypatch):
    monkeypatch.setattr(sampler, "_MOST_SWEEPS_IN_A_GAP", 1000)
    X = load("enzyme")[0]
    spec = problem_of(X, bm.IndependentPrior.richardson_green(X), n_components=[1, 40])
    with pytest.raises(RuntimeError, match="Raise tune"):
        sample_rjmcmc(spec, Run(tune=0, chains=1))


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        (lambda: problem_of(EXACT[1]["X"]), "one feature"),
        (lambda: problem_of(TINY["X"], labels=["a"] + 7 * [None]), "labels"),
        (lambda: problem_of(TINY["X"], weights=[0.3, 0.7]), "known weights"),
        (lambda: problem_of(TINY["X"], bm.ConjugatePrior([[0.0], [3.0]], 1, 3, 1)), "differs by component"),
    ],
)
def test_the_rest_is_refused_with_the_alternative(spec, reason):
    with pytest.raises(ValueError, match=f"{reason}.*sampler='gibbs'"):
        sample_rjmcmc(spec(), SHORT)
