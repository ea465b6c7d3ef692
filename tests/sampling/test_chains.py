from dataclasses import replace

import dask.array as da
import joblib
import numpy as np
import pytest

import bayesmix as bm
from bayesmix.core.run import Run
from bayesmix.data.blocks import prepare_blocks
from bayesmix.data.sample import prepare
from bayesmix.sampling.gibbs.distributed import DaskChains
from bayesmix.sampling.gibbs.sampler import GibbsChains
from bayesmix.sampling.rjmcmc.sampler import JumpChains
from bayesmix.spec.resolver import specify

X = bm.datasets.load("faithful").to_numpy()[:60]
RUN = Run(chains=2, thin=3, seed=1)


def gibbs(run=RUN):
    return GibbsChains(specify(prepare(X), "auto", "VVV"), run)


def jumps(run=RUN):
    return JumpChains(specify(prepare(X[:, :1]), "auto", "V"), run)


def on_blocks(run=RUN):
    blocks = prepare_blocks(da.from_array(X, (40, 2)))
    return DaskChains(specify(blocks.sample, 2, "VVV"), blocks, run)


def assert_same(one, other, which=slice(None)):
    """`one` is those draws of `other`, which may need more slots."""
    width = one.weights.shape[2]
    for name in ("weights", "means", "covariances", "counts"):
        np.testing.assert_array_equal(getattr(one, name), getattr(other, name)[:, which, :width])
    np.testing.assert_array_equal(one.log_likelihood, other.log_likelihood[:, which])
    np.testing.assert_array_equal(one.hyperparameters["scale"], other.hyperparameters["scale"][:, which])
    if other.component_shares is not None:
        np.testing.assert_allclose(one.component_shares, other.component_shares[:, which])


@pytest.mark.parametrize("start", [gibbs, jumps, on_blocks])
def test_two_halves_equal_one_whole(start):
    whole, chains = start().sample(7, tuning_sweeps=5).draws(), start().sample(3, tuning_sweeps=5)
    assert_same(chains.draws(), whole, slice(3))
    assert_same(chains.sample(4).draws(), whole)
    assert chains.draws().acceptance == whole.acceptance

    chains.discard(2)
    assert chains.n_draws == 5
    assert_same(chains.draws(), whole, slice(2, None))


@pytest.mark.parametrize("start", [gibbs, jumps, on_blocks])
def test_thinning_afterwards_equals_thinning_from_the_start(start):
    chains = start().sample(5)
    chains.thin_by(2)
    thinned = start()
    thinned.sample(1).discard(1)  # the draw that is left over
    thinned.thin = 6
    assert_same(chains.sample(2).draws(), thinned.sample(4).draws())


def test_processes_that_get_their_arrays_read_only_change_no_draw():
    with joblib.parallel_config("loky", max_nbytes=0):
        apart = gibbs(replace(RUN, n_jobs=2)).sample(2, tuning_sweeps=5).sample(2).draws()
    assert_same(apart, gibbs().sample(4, tuning_sweeps=5).draws())
