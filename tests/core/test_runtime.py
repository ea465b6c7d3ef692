import numpy as np
import pytest

from bayesmix.core.runtime import progress_bar, resolve_seed


@pytest.mark.parametrize("make", [int, np.int32, np.random.default_rng, np.random.RandomState])
def test_every_kind_of_seed_repeats(make):
    assert resolve_seed(make(5)) == resolve_seed(make(5)) != resolve_seed(make(6))


@pytest.mark.parametrize("seed", [-1, 1.5, "1", True])
def test_a_bad_seed_is_named(seed):
    with pytest.raises(ValueError, match="random_state"):
        resolve_seed(seed)


@pytest.mark.parametrize("show", [None, False, True])
def test_progress_goes_to_standard_error_and_only_if_asked(show, capsys, monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    with progress_bar("[bold] work", 2, show) as advance:
        advance(2)
    printed = capsys.readouterr()
    assert printed.out == "" and ("[bold] work" in printed.err) == bool(show)
