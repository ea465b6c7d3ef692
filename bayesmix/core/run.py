"""How long to sample. Every engine that samples takes it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bayesmix.core.arguments import whole_number

# Effective draws that give a probability to about 0.05 (Vehtari et al. 2021 ask for 400 to quote tails).
LEAST_ESS = 100
FEWEST_DRAWS = 8  # to judge a chain by: ArviZ needs four in each half


@dataclass(frozen=True)
class Run:
    """How long to sample, and how.

    `thin` is the sweeps to a draw. None leaves it to the sampler, which may then go on until the chains settle, for up
    to `max_sweeps` each. `planned` names those of `draws`, `tune` and `chains` that the user left open. A `Plan` lowers
    them from their defaults where sweeps are dear.
    """

    draws: int = 1000
    tune: int = 500
    chains: int = 4
    thin: int | None = None
    seed: int = 0
    n_jobs: int | None = None
    progress: bool | None = False
    max_sweeps: int | None = None
    planned: frozenset[str] = frozenset()

    @classmethod
    def of(cls, seed: int, n_jobs: int | None, progress: bool | None, **lengths: Any) -> Self:
        """From a user's `draws`, `tune`, `chains`, `thin` and `max_sweeps`, any of which may be None."""
        given: dict[str, Any] = {
            name: whole_number(value, name, 0 if name == "tune" else 1)
            for name, value in lengths.items()
            if value is not None
        }
        planned = frozenset({"draws", "tune", "chains"} - given.keys())
        return cls(seed=seed, n_jobs=n_jobs, progress=progress, planned=planned, **given)

    def __post_init__(self) -> None:
        if self.max_sweeps is not None and self.thin is not None:
            raise ValueError(
                f"thin={self.thin} fixes the length of the run, so max_sweeps={self.max_sweeps} can have no effect. "
                "Leave out one of them."
            )
        needed = sum(1 if name in self.planned else getattr(self, name) for name in ("tune", "draws"))
        if self.max_sweeps is not None and self.max_sweeps < needed:
            raise ValueError(
                f"max_sweeps={self.max_sweeps} is less than the {needed:,} sweeps that tune and draws "
                "need. Raise max_sweeps."
            )

    def generators(self) -> list[np.random.Generator]:
        return np.random.default_rng(self.seed).spawn(self.chains)
