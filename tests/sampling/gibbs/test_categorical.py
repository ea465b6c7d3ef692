"""Categorical columns, alone and beside a numeric one, against a sum over every labelling of six rows."""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from bayesmix.core.arviz_compat import ess
from bayesmix.core.run import Run
from bayesmix.data.sample import prepare
from bayesmix.sampling.gibbs.sampler import GibbsChains, sample_gibbs
from bayesmix.sampling.schedule import Schedule
from bayesmix.spec.resolver import specify

SIZES = {"u": 2, "v": 3, "w": 2}
# The last row is a new one.
TABLE = pd.DataFrame(
    {
        "x": [0.0, 0.5, 2.1, np.nan, -1.0, 1.4, 1.8],
        "u": ["a", "a", "b", "b", "a", "b", "b"],
        "v": ["p", "p", "q", "q", "r", None, "q"],
        "w": [0, 0, 1, 1, 0, 1, 1],
    }
)
MEAN, SHRINKAGE, DOF, SCALE, CONCENTRATION = 1.0, 0.3, 4.0, 3.0, 2.0
PRIOR = bm.ConjugatePrior([MEAN], SHRINKAGE, DOF, [[SCALE]], CONCENTRATION)
SCHEDULES = {
    "jumps": Schedule(5, 1, 4, 0, 0, False),
    "scan": Schedule(3, 0, 0, 0, 1, False),
    "allocation": Schedule(10, 0, 0, 0, 0),
}


def log_dirichlet_multinomial(counts, size, mass):
    gammaln = special.gammaln
    return (
        gammaln(size * mass)
        - gammaln(size * mass + sum(counts))
        + sum(gammaln(mass + counts) - gammaln(mass))
    )


@cache
def log_marginal(rows, numeric):
    part = TABLE.iloc[list(rows)]
    total = sum(
        log_dirichlet_multinomial(part[name].value_counts().to_numpy(), size, 1)
        for name, size in SIZES.items()
    )
    if numeric and len(x := part["x"].dropna()):
        shape = SCALE / DOF * (np.eye(len(x)) + 1 / SHRINKAGE)
        total += stats.multivariate_t(np.full(len(x), MEAN), shape, df=DOF).logpdf(x)
    return total


@cache
def exact(n_rows, numeric, concentration=CONCENTRATION):
    """log p(X | K) for K = 1, 2, 3."""
    evidences = []
    for count in (1, 2, 3):
        logs = [
            log_dirichlet_multinomial(np.bincount(labels), count, concentration)
            + sum(log_marginal(tuple(np.flatnonzero(labels == k)), numeric) for k in set(labels))
            for labels in map(np.array, product(range(count), repeat=n_rows))
        ]
        evidences.append(special.logsumexp(logs))
    return np.array(evidences)


def check(schedule, table, prior, errors=None):
    sample = prepare(table, categorical=list(SIZES), given_prior=True, errors=errors)
    spec = specify(sample, range(1, 4), "VVV", prior, n_components_prior="uniform")
    draws = sample_gibbs(spec, Run(draws=4000, tune=50, chains=2), schedule=schedule)
    numeric, concentration = "x" in table, float(spec.prior.concentration[0])
    evidences = exact(len(table), numeric, concentration)
    # The density of a new row depends on the category probabilities that are drawn.
    new = sample.schema.observe(TABLE[len(table) : len(table) + 1])
    densities = np.exp(special.logsumexp(next(draws.gaussians.log_terms(new))[1], axis=1))
    predictive = special.logsumexp(exact(len(table) + 1, numeric, concentration)) - special.logsumexp(
        evidences
    )
    sampled = np.dstack([draws.n_components[..., None] == [1, 2, 3], densities.reshape(2, -1)])
    standard_errors = sampled.std(axis=(0, 1)) / np.sqrt(ess(sampled, "mean"))
    assert standard_errors.max() < 0.015
    expected = [*special.softmax(evidences), np.exp(predictive)]
    assert (abs(sampled.mean(axis=(0, 1)) - expected) < 4 * standard_errors).all()


@pytest.mark.parametrize("move", SCHEDULES)
def test_each_move_on_latent_classes(move):
    check(SCHEDULES[move], TABLE[:6].drop(columns="x"), None)


@pytest.mark.parametrize("move", SCHEDULES)
def test_each_move_on_mixed_rows_with_empty_cells(move):
    # Only the allocation draws an empty numeric cell afresh.
    check(SCHEDULES[move]._replace(allocates=True), TABLE[:6], PRIOR)


def test_rows_with_errors_are_allocated_by_their_categories_too():
    check(SCHEDULES["allocation"], TABLE[:6], PRIOR, errors=1e-3)


def test_a_fit_with_defaults_has_the_exact_posterior_of_k_and_predictive_density():
    options = {"prior": PRIOR, "n_components_prior": "uniform", "categorical": list(SIZES), "random_state": 0}
    with pytest.warns(bm.DataWarning, match="largest"):
        fit = bm.BayesMixture(range(1, 4), "V", **options).fit(TABLE[:6])
    assert fit.n_components_posterior_.to_numpy() == pytest.approx(special.softmax(exact(6, True)), abs=0.02)
    predictive = special.logsumexp(exact(7, True)) - special.logsumexp(exact(6, True))
    assert fit.score(TABLE[6:]) == pytest.approx(predictive, abs=0.08)


def test_a_pilot_on_some_rows_hands_on_its_category_probabilities():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=10_500)
    X = rng.random((len(truth), 6)) < 0.1 + 0.8 * truth[:, None]
    chains = GibbsChains(specify(prepare(X, categorical=range(6)), 2, "VVV", None), Run(tune=20, chains=2))
    chains._start_from_subsample()
    for chain in chains.chains:
        labels = chain.state.labels
        assert adjusted_rand_score(truth, labels) > 0.9
        assert (chain.state.category_counts[:, :, 1] == [X[labels == k].sum(axis=0) for k in (0, 1)]).all()
