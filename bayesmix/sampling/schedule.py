"""How often a sweep makes each move, and what it then costs.

The cost is a formula and not a clock, so that a seed gives the same draws on any machine.
"""

from typing import NamedTuple

import numpy as np

from bayesmix.core.cells import Cells
from bayesmix.core.covariance_types import FULL
from bayesmix.spec.specification import Specification
from bayesmix.spec.weights import is_fixed

# Where K is unknown, about this many components are in use.
TYPICAL_COUNT = 5
_SWEEPS_PER_MOMENT_JUMPS = 4  # as measured, from 1 in many columns to 8 in one


class Schedule(NamedTuple):
    """A period is in sweeps, and 0 switches its move off."""

    thin: int = 1  # sweeps to a draw
    jump_period: int = 0
    n_jumps: int = 0  # split, merge, reshuffle or relocation proposals each time
    n_swaps: int = 0
    scan_period: int = 0
    allocates: bool = True  # whether the partition is drawn given the parameters
    structure_period: int = 1  # of the jump between covariance structures, where there are several
    moment_period: int = 0  # of the splits and merges of parameters


def seconds_per_sweep(spec: Specification, n_rows: int, schedule: Schedule | None = None) -> float:
    """Roughly, on one core. With no schedule: of drawing the parameters and the partition, each given the other."""
    d = spec.n_features
    fixed = [is_fixed(log_count_prior) for log_count_prior in spec.log_count_priors]
    counts = np.where(fixed, spec.widths, np.minimum(spec.widths, TYPICAL_COUNT))
    products = d * d if spec.covariance_type.form == FULL else 2 * d
    products += 0 if spec.categories is None else 8 * len(spec.categories.sizes)
    nanoseconds = counts.sum() * (1000 + d * products + n_rows * (4 + products / 8)) + n_rows * products / 3
    if schedule and schedule.moment_period:
        nanoseconds *= 1 + _SWEEPS_PER_MOMENT_JUMPS / schedule.moment_period
    if schedule and schedule.scan_period:
        nanoseconds += n_rows * (counts.mean() + 3) * (20 + products / 2) / schedule.scan_period
    if schedule and schedule.jump_period:
        attempts = (schedule.n_jumps + schedule.n_swaps) / schedule.jump_period
        nanoseconds += attempts * n_rows / len(counts) * (30 + products)
    if spec.cells is not None:
        nanoseconds += n_rows * (counts.mean() + 1) * _latent_nanoseconds(spec.cells, products)
    return float(nanoseconds * 1e-9)


def _latent_nanoseconds(cells: Cells, products: int) -> float:
    """Of weighing an average row in one slot. Errors give each row a covariance of its own to factorise."""
    inexact = ~cells.exact
    if cells.errors is not None:
        return 80 * inexact.mean(axis=0).sum() + 100 + products * cells.shape[1]
    return 80 * inexact.mean(axis=0).sum() + inexact.any(axis=1).mean() * (30 + products)
