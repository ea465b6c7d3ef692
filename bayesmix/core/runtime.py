"""Seeds, progress bars and threads, the same way everywhere."""

import html
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from numbers import Integral
from threading import Lock
from typing import Any

import numpy as np
from joblib.parallel import Parallel, get_active_backend
from threadpoolctl import ThreadpoolController

Seed = int | np.random.Generator | np.random.RandomState | None
_SECONDS_BETWEEN_REDRAWS = 0.3


def resolve_seed(random_state: Seed) -> int:
    """One integer that reproduces a run, whatever kind of `random_state` was given."""
    if isinstance(random_state, Integral) and not isinstance(random_state, bool) and random_state >= 0:
        return int(random_state)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31 - 1))
    raise ValueError(
        f"random_state={random_state!r} must be None, a non-negative integer or a NumPy generator."
    )


def generator(random_state: Seed) -> np.random.Generator:
    return np.random.default_rng(resolve_seed(random_state))


@contextmanager
def _notebook_bar(description: str, total: float, keep: bool) -> Iterator[Callable[[float], None]]:
    """Plain HTML, since rich's bar needs ipywidgets. Work that is soon done shows none, unless `keep`."""
    from IPython.display import HTML, DisplayHandle

    handle, lock = DisplayHandle(), Lock()
    done, shown, drawn_at = 0.0, False, time.monotonic()

    def draw() -> None:
        nonlocal shown, drawn_at
        bar = HTML(f'{html.escape(description)} <progress value="{done:g}" max="{total:g}"></progress>')
        (handle.update if shown else handle.display)(bar)
        shown, drawn_at = True, time.monotonic()

    def advance(amount: float) -> None:
        nonlocal done
        with lock:
            done += amount
            if time.monotonic() - drawn_at > _SECONDS_BETWEEN_REDRAWS:
                draw()

    try:
        yield advance
    finally:
        if keep:
            draw()
        elif shown:
            handle.update(HTML(""))


@contextmanager
def progress_bar(description: str, total: float, show: bool | None) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances a bar. `show=None` means only in a terminal or notebook."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter if show is None else show):
        yield lambda amount: None
        return
    if console.is_jupyter:
        with _notebook_bar(description, total, keep=bool(show)) as advance:
            yield advance
        return
    from rich.markup import escape

    with Progress(console=console, transient=show is None, redirect_stdout=False) as progress:
        task = progress.add_task(escape(description), total=total)
        yield lambda amount: progress.advance(task, amount)


def in_parallel(calls: Iterable[Any], n_jobs: int | None, prefer: str | None = None) -> Iterator[Any]:
    """The results of joblib's `delayed` calls in order, each as soon as the backend can give it."""
    one_by_one = get_active_backend(prefer)[0].supports_return_generator
    return iter(Parallel(n_jobs, prefer=prefer, return_as="generator" if one_by_one else "list")(calls))


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def single_threaded_blas() -> Any:
    """A context in which BLAS uses one thread: faster on small matrices, and the same sums for any `n_jobs`."""
    return _thread_pools().limit(limits=1, user_api="blas")
