"""How long to sample. Every engine that samples takes it."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Run:
    """How long to sample, and how.

    `thin` is the sweeps to a draw. None leaves it to the sampler, which may then go on until the chains settle, for up
    to `max_sweeps` each.
    """

    draws: int = 1000
    tune: int = 500
    chains: int = 4
    thin: int | None = None
    seed: int = 0
    n_jobs: int | None = None
    progress: bool | None = False
    max_sweeps: int | None = None

    def __post_init__(self) -> None:
        if self.max_sweeps is not None and self.thin is not None:
            raise ValueError(
                f"thin={self.thin} fixes the length of the run, so max_sweeps={self.max_sweeps} can have no effect. "
                "Leave out one of them."
            )
        if self.max_sweeps is not None and self.max_sweeps < self.tune + self.draws:
            raise ValueError(
                f"max_sweeps={self.max_sweeps} is less than the {self.tune + self.draws:,} sweeps that tune and draws "
                "need. Raise max_sweeps."
            )

    def generators(self) -> list[np.random.Generator]:
        return np.random.default_rng(self.seed).spawn(self.chains)
