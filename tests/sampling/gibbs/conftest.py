import pytest

from bayesmix.core.compiled import move
from bayesmix.sampling.gibbs import sweep
from bayesmix.sampling.gibbs.jumps import try_jump
from bayesmix.sampling.gibbs.statistics import update_stats


@move
def launched_jump(model, rows, state, rng):
    if try_jump(model, rows, state, True, rng):
        update_stats(model, rows, state, rng)


@pytest.fixture
def only_launched_jumps(monkeypatch):
    monkeypatch.setattr(sweep, "jump", launched_jump)
