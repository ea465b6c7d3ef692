"""Chains that run side by side, in short rounds, and that can be continued.

A round returns to Python, which is what lets a progress bar move and Ctrl-C work. Each chain carries its own
state and generator through the rounds, so the draws depend on neither `n_jobs`, the joblib backend, nor how the
run is cut into calls.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, Generic, Self, TypeVar

import numpy as np
from joblib import Parallel, delayed

from bayesmix.core.arrays import Ints
from bayesmix.core.compiled import announce_compile
from bayesmix.core.draws import Draws
from bayesmix.core.limits import check_stored
from bayesmix.core.run import Run
from bayesmix.core.runtime import progress_bar
from bayesmix.spec.plan import Plan

Chain = TypeVar("Chain")
# A named tuple of arrays with a row for each draw. A field named *_visits counts the sweeps that led to the draw.
Record = Any
# Takes every chain through (draws, sweeps to a draw, tuning), and returns each one's records.
Advance = Callable[[int, int, bool], list[list[Record]]]

# Short enough for Ctrl-C to feel prompt, and long enough that handing out the work costs nothing.
_ROUND_SECONDS = 0.4
# Of a first run. A Gibbs sampler that needs more goes on.
MOST_THIN = 10


class Chains(ABC, Generic[Chain]):
    """A sampler's chains, and their draws so far. A sampler supplies `_lengths`, `advance` and `draws`.

    Attributes
    ----------
    chains : where each chain is now
    asked, run : the run as it was given, and with what that left open filled in
    plan, seconds_per_sweep : the size of the problem and the cost of a sweep, as last estimated
    records : each chain's records, in order
    thin : sweeps to a draw
    sweeps : made so far by each chain, with those of tuning
    """

    name: str  # for the notice of a compile

    def __init__(self, chains: Sequence[Chain], run: Run, plan: Plan, seconds_per_sweep: float) -> None:
        self.chains = list(chains)
        self.records: list[list[Record]] = [[] for _ in chains]
        self.asked = self.run = run
        self.plan = plan
        self.seconds_per_sweep = seconds_per_sweep
        self.sweeps = 0
        draws, tune, self.thin = self._lengths()
        self.run = replace(run, draws=draws, tune=tune)
        # A draw has about twice the components in use, each with its parameters and those of its predictive density.
        check_stored(
            4.0 * run.chains * draws * plan.count * (plan.n_features + 1) ** 2,
            f"{run.chains} chains of {draws:,} draws in {plan.n_features} dimensions",
            "Lower draws or chains (thin= keeps the run as long), or use fewer features.",
        )

    @abstractmethod
    def _lengths(self) -> tuple[int, int, int]:
        """The `draws`, `tune` and `thin` that the plan gives at the present cost of a sweep."""

    @staticmethod
    @abstractmethod
    def advance(chain: Chain, n_draws: int, thin: int, tuning: bool) -> tuple[Chain, Record]:
        """The chain after `n_draws` × `thin` sweeps, and its record of them. It may run in another process."""

    @abstractmethod
    def draws(self) -> Draws:
        """All that are kept so far, in the user's units."""

    @property
    def n_draws(self) -> int:
        """Kept so far, by each chain."""
        return sum(len(record[0]) for record in self.records[0])

    @property
    def tuning_sweeps(self) -> int:
        return self.run.tune * self.thin

    def first_run(self) -> Self:
        """Tune, and then sample. Tuning shows how many clusters there are, and so what the plan can pay for."""
        self.sample(0, self.tuning_sweeps)
        draws, _, thin = self._lengths()
        if "draws" in self.asked.planned and self.sweeps + draws * thin <= (self.run.max_sweeps or np.inf):
            self.run, self.thin = replace(self.run, draws=draws), thin
        return self.sample(self.run.draws)

    def double(self) -> Self:
        """Go on until the draws span twice the sweeps, and let the earlier half join the tuning.

        The draws stay as many, unless their number was left open and the plan has room for twice that.
        """
        if "draws" in self.asked.planned and 2 * self.run.draws <= self.plan.most_draws(len(self.chains)):
            self.run = replace(self.run, draws=2 * self.run.draws)
        else:
            self.thin_by(2)
        self.discard(self.n_draws - self.run.draws // 4)
        return self.sample(self.run.draws - self.n_draws)

    def sweeps_after(self, doublings: int) -> int:
        """At most, counting those so far."""
        return self.sweeps + -(-self.run.draws * 3 // 4) * self.thin * (2 ** (doublings + 1) - 2)

    def spare_doublings(self, seconds: float) -> int:
        """How many more fit in `max_sweeps`, or if that is left open in so many nominal seconds."""
        budget = self.run.max_sweeps or seconds / (len(self.chains) * self.seconds_per_sweep)
        return next(doublings for doublings in count() if self.sweeps_after(doublings + 1) > budget)

    def sample(self, n_draws: int, tuning_sweeps: int = 0) -> Self:
        """Go on for `n_draws` more draws, after some sweeps that are not kept."""
        # Compiling in the main thread keeps it to one notice, and open to Ctrl-C.
        with announce_compile(self.name):
            self.advance(self.chains[0], 0, 1, False)
        title = "Tuning" if not n_draws else "Sampling further" if self.n_draws else "Sampling"
        total = tuning_sweeps + n_draws * self.thin
        with (
            progress_bar(title, total, self.run.progress) as report,
            Parallel(self.run.n_jobs, prefer="threads") as parallel,
        ):
            advance = partial(self._in_rounds, parallel, report)
            if tuning_sweeps:
                self._tune(advance, tuning_sweeps)
            for history, latest in zip(self.records, advance(n_draws, self.thin, False), strict=True):
                history += latest
        self.sweeps += total
        return self

    def _tune(self, advance: Advance, n_sweeps: int) -> None:
        advance(n_sweeps, 1, True)

    def _in_rounds(
        self, parallel: Parallel, report: Callable[[float], None], n_draws: int, thin: int, tuning: bool
    ) -> list[list[Record]]:
        step = max(1, int(_ROUND_SECONDS / (len(self.chains) * thin * self.seconds_per_sweep)))
        records: list[list[Record]] = [[] for _ in self.chains]
        for done in range(0, n_draws, step):
            size = min(step, n_draws - done)
            for history, record in zip(records, self._round(parallel, size, thin, tuning), strict=True):
                history.append(record)
            report(size * thin)
        return records

    def discard(self, n_draws: int) -> None:
        """Forget each chain's first draws."""
        self._rewrite(lambda name, values: values[n_draws:].copy())

    def thin_by(self, factor: int) -> None:
        """Keep one draw in `factor`, of those so far and of those to come. Any left over are the earliest."""
        left_over = self.n_draws % factor

        def thinned(name: str, values: np.ndarray) -> np.ndarray:
            runs = values[left_over:].reshape(len(values) // factor, factor, *values.shape[1:])
            return runs.sum(axis=1) if name.endswith("_visits") else runs[:, -1].copy()

        self._rewrite(thinned)
        self.thin *= factor

    def _rewrite(self, change: Callable[[str, np.ndarray], np.ndarray]) -> None:
        for history in filter(None, self.records):
            record = concatenated(history)
            history[:] = [record._make(change(name, values) for name, values in record._asdict().items())]

    def _round(self, parallel: Parallel, n_draws: int, thin: int, tuning: bool) -> list[Record]:
        results = parallel(delayed(_in_worker)(self.advance, c, n_draws, thin, tuning) for c in self.chains)
        self.chains = [chain for chain, _ in results]
        return [record for _, record in results]


def _is_writable(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_writable, value))
    return not isinstance(value, np.ndarray) or value.flags.writeable


def _in_worker(advance: Callable[..., Any], chain: Any, *arguments: Any) -> Any:
    # A backend with processes hands over large arrays read-only.
    return advance(chain if _is_writable(chain) else deepcopy(chain), *arguments)


def joined(records: Sequence[Sequence[Record]]) -> Record:
    """Each chain's records as one, with axes (chain, draw, ...), padded with zeros to the widest."""
    first, n_draws = records[0][0], sum(len(part[0]) for part in records[0])
    fields = []
    for position, example in enumerate(first):
        shape = max(part[position].shape[1:] for chain in records for part in chain)
        field = np.zeros((len(records), n_draws, *shape), dtype=example.dtype)
        for whole, chain in zip(field, records, strict=True):
            done = 0
            for values in (part[position] for part in chain):
                whole[(slice(done, done + len(values)), *map(slice, values.shape[1:]))] = values
                done += len(values)
        fields.append(field)
    return first._make(fields)


def concatenated(records: Sequence[Record]) -> Record:
    """One chain's records as one."""
    return records[0]._make(values[0] for values in joined([records]))


def shares(visits: np.ndarray) -> np.ndarray:
    """The share of a draw's sweeps that ended at each count."""
    return visits / visits.sum(axis=-1, keepdims=True)


def acceptance_rates(names: Sequence[str], jumps: Sequence[Ints]) -> dict[str, float]:
    """Over all chains, of each jump that was tried. A chain's `jumps` has a row of (tried, accepted) for each."""
    totals = np.sum(jumps, axis=0).tolist()
    return {name: accepted / tried for name, (tried, accepted) in zip(names, totals, strict=True) if tried}
