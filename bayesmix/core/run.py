"""How long to sample. Every engine that samples takes it."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Run:
    """How long to sample, and how. `thin` is the sweeps to a draw; None leaves it to the sampler."""

    draws: int = 1000
    tune: int = 500
    chains: int = 4
    thin: int | None = None
    seed: int = 0
    n_jobs: int | None = None
    progress: bool | None = False

    def generators(self) -> list[np.random.Generator]:
        return np.random.default_rng(self.seed).spawn(self.chains)
