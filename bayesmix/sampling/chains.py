"""Run chains side by side, in short rounds.

A round returns to Python, which is what lets a progress bar move and Ctrl-C work. Each chain carries its own
generator through the rounds, so the draws depend on neither `n_jobs` nor the joblib backend.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

from joblib import Parallel, delayed

from bayesmix.core.compiled import announce_compile
from bayesmix.core.runtime import progress_bar
from bayesmix.sampling.run import Run

Chain = TypeVar("Chain")
Record = TypeVar("Record")

_ROUND_SECONDS = 0.4


def run_chains(
    advance: Callable[[Chain, int, bool], tuple[Chain, Record]],
    chains: Sequence[Chain],
    run: Run,
    seconds_per_draw: float,
    name: str,
) -> list[list[Record]]:
    """Tune and then sample, and return each chain's records of the sampling rounds.

    `advance(chain, n_draws, tuning)` returns the moved chain and its record. `seconds_per_draw` is a rough cost,
    which sizes the rounds.
    """
    # Compiling in the main thread keeps it to one notice, and open to Ctrl-C.
    with announce_compile(name):
        advance(chains[0], 0, False)
    step = max(1, int(_ROUND_SECONDS / seconds_per_draw))
    records: list[list[Record]] = [[] for _ in chains]
    with (
        progress_bar("Sampling", run.tune + run.draws, run.progress) as report,
        Parallel(run.n_jobs, prefer="threads") as parallel,
    ):
        for total, tuning in ((run.tune, True), (run.draws, False)):
            for done in range(0, total, step):
                size = min(step, total - done)
                chains, latest = zip(
                    *parallel(delayed(advance)(chain, size, tuning) for chain in chains), strict=True
                )
                if not tuning:
                    for history, record in zip(records, latest, strict=True):
                        history.append(record)
                report(size)
    return records
