"""How often a Gibbs sweep makes each move, and what it then costs.

Every sweep draws the parameters and the partition, each given the other. Each further kind of move is made as often
as takes about the same time again, so that none is left out and none takes over. Costs are nominal, as in a `Plan`.
"""

import math
from typing import NamedTuple

from bayesmix.core.covariance_types import FULL
from bayesmix.spec.plan import plan
from bayesmix.spec.specification import Specification

# With more, a component fits itself to its rows, and only the collapsed scan frees them.
MANY_FEATURES = 8
# In sweeps. With K fixed, the collapsed moves only have to find another mode now and then.
_RARELY = 20
# At this period K gets two to three times the effective draws a second that it gets with a scan in every sweep.
_SCAN_PERIOD = 8
# With so many rows a feature, jumps on the partition are seldom taken where clusters overlap.
_MANY_ROWS = 50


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


def _costs(spec: Specification, n_rows: int, count: float | None) -> dict[str, float]:
    """The seconds that each move takes with `count` components in use, as measured."""
    d, size = spec.n_features, plan(spec)
    count = count or size.count
    products = d * d if spec.covariance_types[0].form == FULL else 2 * d
    products += 0 if spec.categories is None else 8 * len(spec.categories.sizes)
    parameters, allocation = count * (1000 + d * products), count * n_rows * (4 + products / 8)
    # Empty cells are weighed in every slot. Latent values are drawn in one, and weighed in all once in `count` sweeps.
    inexact = 1e9 * n_rows * size.inexact_seconds * (count if spec.cells is None else 1)
    nanoseconds = {
        "gibbs": parameters + allocation + n_rows * products / 3,
        "inexact": inexact,
        "jump": n_rows / len(spec.widths) * (3 + (250 + 2 * products) * len(spec.widths) / count),
        "scan": n_rows * (count / len(spec.widths) + 3) * (60 + products / 2),
        "structure": 20 * count * (1000 + d**3) * (len(spec.structures) > 1),
        "moment": 8 * allocation + 6 * count * parameters,
    }
    return {move: 1e-9 * cost for move, cost in nanoseconds.items()}


def seconds_per_sweep(
    spec: Specification, n_rows: int, schedule: Schedule | None = None, count: float | None = None
) -> float:
    """On one core, with `count` components in use. By default the sweep has no jumps, and the count is typical."""
    costs, schedule = _costs(spec, n_rows, count), schedule or Schedule()
    costs["jump"] *= schedule.n_jumps + schedule.n_swaps
    gibbs = costs.pop("gibbs") + costs.pop("inexact")
    return gibbs + sum(
        cost / (getattr(schedule, f"{move}_period") or math.inf) for move, cost in costs.items()
    )


def schedule_of(spec: Specification, count: float | None = None) -> Schedule:
    """The moves for a model with `count` components in use."""
    (n_rows, d), n_blocks = spec.X.shape, len(spec.widths)
    costs = _costs(spec, max(n_rows, 1), count)

    def period(move: str, share: float = 1.0) -> int:
        return max(1, round(costs[move] / (share * costs["gibbs"])))

    # Other covariance structures are in reach only in a few features, and with K fixed they mix most slowly of all.
    schedule = Schedule(
        structure_period=period("structure", 1 if d > MANY_FEATURES else 10 if spec.fixed else 4)
    )
    if spec.priors[0].mean_covariance is not None or spec.most_components == n_blocks:
        return schedule
    # Integrating the parameters out gains little once a cluster has many rows for each of them.
    scan_period = min(1 + n_rows // (100 * max(d, 1)), _RARELY)
    schedule = schedule._replace(n_swaps=int(spec.distinguishes_components))
    if spec.fixed:
        scan_period *= 1 if d > MANY_FEATURES else _RARELY
        return schedule._replace(jump_period=_RARELY, n_jumps=3 * n_blocks, scan_period=scan_period)
    schedule = schedule._replace(scan_period=scan_period * _SCAN_PERIOD)
    if spec.categories is not None or n_rows < n_blocks * _MANY_ROWS * (d + MANY_FEATURES):
        return schedule._replace(jump_period=1, n_jumps=min(2 + d // 4, 6) * n_blocks)
    return schedule._replace(
        jump_period=period("jump", 0.5),
        n_jumps=min(max(round(costs["gibbs"] / costs["jump"] / 2), 1), _RARELY),
        moment_period=period("moment"),
    )
