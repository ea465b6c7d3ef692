"""Each pair of jumps alone, with the likelihood switched off, must leave the prior on K as it is."""

import numpy as np
import pytest

import bayesmix as bm
from bayesmix.core.scaling import Scaling
from bayesmix.data.sample import prepare
from bayesmix.sampling.rjmcmc import jumps, sampler, within
from bayesmix.sampling.rjmcmc.within import LOG_WEIGHT, MEAN, VARIANCE
from bayesmix.spec.resolver import specify

ROWS = np.array([[-1.0], [0.2], [0.9]])
MASSES = {1: 0.1, 2: 0.4, 3: 0.2, 4: 0.3}
PRIORS = {
    "conjugate": bm.ConjugatePrior(0.3, 0.7, 5.0, 2.0, concentration=0.6),
    "hierarchical": bm.HierarchicalPrior(shrinkage_shape=3.0, shrinkage_rate=4.0, concentration=2.5),
    "independent": bm.IndependentPrior(0.0, 1.5, 6.0, 3.0, scale_dof=4.0),
}


def without_likelihood(prior, code, masses=MASSES, **moves):
    spec = specify(prepare(ROWS, given_prior=True), "auto", code, prior, n_components_prior=masses)
    model = sampler.model_of(spec, spec.prior, Scaling(np.zeros(1), np.ones(1)))
    model = model._replace(power=0.0, **moves)
    state = sampler.start(model, spec.prior, spec.log_count_prior, model.fewest)
    return model, state, model.fewest, np.random.default_rng(0)


def worst_z(batch_shares, masses=MASSES):
    """The largest departure from the prior, in standard errors of the batch means."""
    shares = batch_shares[:, list(masses)]
    errors = shares.std(axis=0, ddof=1) / np.sqrt(len(shares))
    return np.abs((shares.mean(axis=0) - list(masses.values())) / errors).max()


@pytest.mark.parametrize("moves", [{"births": False}, {"splits": False}], ids=["split", "birth"])
@pytest.mark.parametrize("code", ["V", "E"])
@pytest.mark.parametrize("prior", PRIORS)
def test_each_move_alone_returns_the_prior(prior, code, moves):
    chain = without_likelihood(PRIORS[prior], code, **moves)
    chain, record = sampler.JumpChains.advance(chain, 60, 2000, False)
    assert np.count_nonzero(chain[1].jumps[:, 0]) == 2
    shares = record.component_visits / 2000
    assert worst_z(shares) < 4
    assert np.abs(shares.mean(axis=0)[1:] - list(MASSES.values())).max() < 0.02


@pytest.mark.parametrize("moves", [{"births": False}, {"splits": False}], ids=["split", "birth"])
def test_a_prior_with_gaps_is_returned(moves):
    masses = {2: 0.5, 3: 0.2, 6: 0.3}
    chain = without_likelihood(PRIORS["independent"], "V", masses, **moves)
    chain, _ = sampler.JumpChains.advance(chain, 50, 100, True)
    _, record = sampler.JumpChains.advance(chain, 60, 2000, False)
    assert not record.component_visits[:, [0, 1, 4, 5]].any()
    assert worst_z(record.component_visits / 2000, masses) < 4


def interpreted_shares(module, grow, shrink):
    """Run a pair of moves as plain Python, which sees a patched formula as compiled code would not."""
    model, state, k, rng = without_likelihood(PRIORS["independent"], "V")
    visits = np.zeros((20, 5))
    for batch in visits:
        for _ in range(400):
            within.update_within(model, state, k, rng)
            move = grow if rng.random() < module.chance_of_growing(model, k) else shrink
            k = move(model, state, k, rng)
            batch[k] += 1
    return visits / 400


def test_the_check_fails_a_wrong_split_jacobian(monkeypatch):
    moves = (jumps, jumps.split, jumps.combine)
    assert worst_z(interpreted_shares(*moves)) < 4
    right = jumps.log_split_ratio

    def without_the_weight(model, state, coarse, fine, k, j, last, cut):
        return right(model, state, coarse, fine, k, j, last, cut) - coarse[j, LOG_WEIGHT]

    monkeypatch.setattr(jumps, "log_split_ratio", without_the_weight)
    assert worst_z(interpreted_shares(*moves)) > 6


def test_the_check_fails_the_birth_jacobian_as_first_printed(monkeypatch):
    moves = (jumps, jumps.birth, jumps.death)
    assert worst_z(interpreted_shares(*moves)) < 4
    right = jumps.log_birth_ratio
    monkeypatch.setattr(jumps, "log_birth_ratio", lambda *given: right(*given) + given[-1])
    assert worst_z(interpreted_shares(*moves)) > 6


@pytest.mark.parametrize("shared", [False, True])
def test_combining_undoes_a_split_and_the_jacobian_matches_finite_differences(shared):
    def tables(point):
        coarse = np.array([[np.log(0.6), -4.0, point[2]], [np.log(point[0]), point[1], point[2]]])
        fine = np.zeros((3, 3))
        jumps.refine(shared, coarse, 2, 1, tuple(point[3:]), fine)
        return coarse, fine

    def image(point):
        pair = tables(point)[1][1:]
        return np.concatenate([np.exp(pair[:, LOG_WEIGHT]), pair[:, MEAN], pair[:, VARIANCE]])

    point, free = np.array([0.4, 1.3, 2.2, 0.3, 0.6, 0.8]), 5 if shared else 6
    coarse, fine = tables(point)
    slopes = np.array([(image(point + step) - image(point - step)) / 2e-6 for step in 1e-6 * np.eye(6)])
    assert jumps.log_jacobian(shared, coarse, fine, 1, tuple(point[3:])) == pytest.approx(
        np.linalg.slogdet(slopes[:free, :free])[1], abs=1e-6
    )
    again = np.zeros_like(coarse)
    cut = jumps.coarsen(shared, fine, 2, 1, again)
    np.testing.assert_allclose(again, coarse)
    np.testing.assert_allclose(cut[: free - 3], point[3:free])
