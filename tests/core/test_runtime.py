import numpy as np
import pytest
from joblib import delayed, parallel_config

from bayesmix.core.runtime import in_parallel, progress_bar, resolve_seed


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


@pytest.fixture
def notebook(monkeypatch):
    """The HTML that is sent to a notebook, and whether each piece replaces the last."""
    sent = []
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setattr(
        "IPython.core.display_functions.display",
        lambda bar, update=False, **_: sent.append((bar.data, update)),
    )
    return sent


def test_a_notebook_gets_one_bar_that_is_cleared_and_needs_no_widgets(notebook, monkeypatch, recwarn):
    monkeypatch.setattr("bayesmix.core.runtime._SECONDS_BETWEEN_REDRAWS", -1)
    with progress_bar("<b>", 2, None) as advance:
        advance(1)
        advance(1)
    bar = '&lt;b&gt; <progress value="{}" max="2"></progress>'
    assert notebook == [(bar.format(1), False), (bar.format(2), True), ("", True)]
    assert not recwarn


@pytest.mark.parametrize("show", [None, False, True])
def test_quick_work_in_a_notebook_shows_a_bar_only_if_asked(show, notebook, monkeypatch):
    monkeypatch.setattr("bayesmix.core.runtime._SECONDS_BETWEEN_REDRAWS", np.inf)
    with progress_bar("work", 2, show) as advance:
        advance(2)
    assert len(notebook) == bool(show)


@pytest.mark.parametrize("backend", ["multiprocessing", "threading"])
def test_results_come_in_order_under_any_backend(backend):
    with parallel_config(backend):
        assert list(in_parallel((delayed(abs)(-number) for number in range(5)), 2)) == [0, 1, 2, 3, 4]
