"""The cases that each jump is there for."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from bayesmix.core.run import Run
from bayesmix.data.sample import prepare
from bayesmix.sampling.gibbs.arrays import MOMENT_SPLIT, SPLIT
from bayesmix.sampling.gibbs.sampler import GibbsChains
from bayesmix.sampling.gibbs.starts import far_worse
from bayesmix.spec.resolver import specify


@pytest.mark.parametrize("d", [20, 50])
def test_every_chain_finds_clear_clusters_in_many_columns(d):
    rng, labels = np.random.default_rng(d), np.arange(5 * d) % 3
    X = (rng.normal(size=(5 * d, d)) + 10 * np.eye(d)[labels]) @ rng.normal(size=(d, d))
    spec = specify(prepare(X, screen=False), "auto", "EEE")
    chains = GibbsChains(spec, Run(draws=1, tune=100, chains=2, thin=1)).first_run()
    assert all(adjusted_rand_score(chain.state.labels, labels) > 0.95 for chain in chains.chains)


@pytest.mark.parametrize("spread", ["gaussian", "uniform"])
def test_a_tight_clump_within_a_wide_cluster_is_found(spread):
    rng = np.random.default_rng(1)
    wide = rng.normal(size=(1000, 4)) if spread == "gaussian" else rng.uniform(-1.7, 1.7, (1000, 4))
    spec = specify(
        prepare(np.vstack([wide, rng.normal(0.3, 0.15, (50, 4))])), "auto", None, inference="averaging"
    )
    for chain in GibbsChains(spec, Run(draws=1, tune=200, thin=1)).first_run().chains:
        home = chain.state.labels == np.bincount(chain.state.labels[1000:]).argmax()
        assert home[1000:].mean() > 0.8 and home[:1000].mean() < 0.05


@pytest.mark.parametrize("code", ["E", "V"])
def test_moment_jumps_change_k_where_clusters_overlap_and_rows_are_many(code):
    rng = np.random.default_rng(0)
    spec = specify(prepare(rng.normal(size=(5000, 1)) + 3 * rng.integers(2, size=(5000, 1))), "auto", code)
    chains = GibbsChains(spec, Run(draws=500, tune=200, chains=2, thin=1)).first_run()
    accepted = sum(chain.state.jumps[:, 1] for chain in chains.chains)
    assert accepted[MOMENT_SPLIT] > 5 * max(accepted[SPLIT], 1)


@pytest.mark.parametrize("code", ["E", "V"])
def test_on_many_rows_they_agree_with_the_reversible_jump(code):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 1)) + 3 * rng.integers(2, size=(600, 1))
    gibbs, other = (
        bm.BayesMixture("auto", code, sampler=sampler, thin=thin, draws=500, tune=100, random_state=0).fit(X)
        for sampler, thin in (("gibbs", 4), ("rjmcmc", 20))
    )
    tables = gibbs.n_components_table_.loc[2:4], other.n_components_table_.loc[2:4]
    errors = np.hypot(*(table["mc_error"] for table in tables))
    assert "moment split" in gibbs.acceptance_ and errors.max() < 0.04
    assert ((tables[0]["probability"] - tables[1]["probability"]).abs() < 4 * errors).all()


def test_a_simpler_mode_is_not_called_worse_for_fitting_less_closely():
    # With p parameters the log-likelihood is its peak less half a chi-square.
    rng, parameters, peaks = (
        np.random.default_rng(0),
        np.array([60, 20, 20, 60]),
        np.array([0, -70, -400, -70]),
    )
    log_likelihood = peaks[:, None] - rng.chisquare(parameters[:, None], (4, 2000)) / 2
    assert far_worse(log_likelihood, 1000).tolist() == [2, 3]
