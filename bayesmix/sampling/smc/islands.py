"""Independent populations side by side. How far they disagree is the Monte Carlo error.

Each has its own generator, so that the answer depends on neither `n_jobs` nor the joblib backend.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from joblib import delayed

from bayesmix.core.compiled import announce_compile
from bayesmix.core.runtime import in_parallel, progress_bar, single_threaded_blas
from bayesmix.sampling.smc import bridge
from bayesmix.sampling.smc.filter import Island
from bayesmix.sampling.smc.particles import Particles, is_discrete
from bayesmix.sampling.smc.resampling import log_total, normalised
from bayesmix.sampling.smc.sequence import RowSequence

Result = TypeVar("Result")


class Estimate(NamedTuple):
    """A log evidence."""

    value: float
    standard_error: float


@dataclass(frozen=True)
class Workers:
    n_jobs: int | None = None
    progress: bool | None = False

    def map(
        self, description: str, work: Callable[..., Result], tasks: Iterable[tuple[Any, ...]]
    ) -> list[Result]:
        calls, results = [delayed(work)(*task) for task in tasks], []
        with (
            announce_compile("sequential Monte Carlo"),
            single_threaded_blas(),
            progress_bar(description, len(calls), self.progress) as report,
        ):
            for result in in_parallel(calls, self.n_jobs, "threads"):
                results.append(result)
                report(1)
        return results


def filtered_evidence(islands: Sequence[Island]) -> Estimate:
    """The average of the islands' own estimates, which is unbiased before its log is taken."""
    values, count = np.array([island.log_evidence for island in islands]), len(islands)
    known = np.mean([island.variance for island in islands]) / count
    # Once one island outweighs the rest, their average is no better than that one alone.
    spread = values.var(ddof=1) * (normalised(values) ** 2).sum()
    return Estimate(log_total(values) - np.log(count), float(np.sqrt(max(spread, known))))


def disagreement(islands: Sequence[Island]) -> float:
    """How far islands differ on the size of the largest cluster, the second and so on, in posterior deviations."""
    width = min(island.particles.counts.shape[1] for island in islands)
    moments = []
    for island in islands:
        sizes = -np.sort(-island.particles.counts)[:, :width]
        moments.append(normalised(island.particles.log_weights) @ np.stack([sizes, sizes**2]))
    means, squares = np.stack(moments, axis=1)
    # A difference of less than a row is none.
    variances = np.maximum(squares.mean(axis=0) - means.mean(axis=0) ** 2, 1.0)
    return float(np.sqrt(means.var(axis=0, ddof=1) / variances).max())


def bridged_evidence(
    sequence: RowSequence,
    populations: Sequence[Particles],
    n_named: int,
    n_draws: int,
    rng: np.random.Generator,
    workers: Workers,
) -> Estimate | None:
    """By bridge sampling with `n_draws` from each population, or None if the components are too many."""
    given = bridge.at_one_count(sequence, populations, n_named)
    if given is None:
        return None
    count, kept = given.sequence.spec.most_components, given.populations
    # Each component past the seventh doubles the cost of a term.
    n_terms = 16 if count == 1 and is_discrete(sequence.spec) else 256 >> max(0, count - 7)
    tasks = [
        (
            given.sequence,
            own,
            [*kept[:place], *kept[place + 1 :]],
            n_draws,
            n_terms,
            np.random.default_rng(seed),
        )
        for place, (own, seed) in enumerate(zip(kept, rng.integers(2**63, size=len(kept)), strict=True))
    ]
    return Estimate(*bridge.estimate(given, workers.map("Bridging", bridge.log_ratios, tasks)))
