"""How often the Gibbs sampler makes each move."""

import numpy as np

from bayesmix.sampling.gibbs.arrays import Model, Record
from bayesmix.sampling.schedule import Schedule, seconds_per_sweep
from bayesmix.spec.specification import Specification

# Left to itself the sampler thins small problems, up to about this cost a draw, since sweeps there are cheap.
# A hard problem, which mixes more slowly, has an unknown K or many features.
_SECONDS_PER_DRAW = {"easy": 6e-5, "hard": 1.5e-4}
_MOST_THIN = 10
# With more, a component fits itself to its rows, and only the collapsed scan frees them.
_MANY_FEATURES = 8
# In sweeps. With K fixed, the collapsed moves only have to find another mode now and then.
_RARELY = 20
# A scan costs about twenty allocations. At this period K gets two to three times the effective draws a second as at 1.
_SCAN_PERIOD = 8
# With so many rows, jumps on the partition are dear and seldom taken, and moment jumps do most of their work.
_MANY_ROWS, _MANY_ROWS_A_FEATURE = 500, 50
_MOMENT_PERIOD = 4  # at which they take about half of the time
# Where this share of all chains' sweeps agree on something, its jumps are tried so many times less often.
_AGREED, _SPARING = 0.98, 8


def plan(spec: Specification, model: Model, thin: int | None) -> Schedule:
    """The moves to use, and the sweeps to a draw unless `thin` gives them."""
    (n_rows, d), n_blocks = spec.X.shape, len(spec.widths)
    hard, n_swaps = not spec.fixed or d > _MANY_FEATURES, int(spec.distinguishes_components)
    # Integrating the parameters out gains little once a cluster has many rows for each of them.
    scan_period = min(1 + n_rows // (100 * max(d, 1)), _RARELY)
    if model.families.independent or spec.most_components == n_blocks:
        schedule = Schedule()
    elif spec.fixed:
        schedule = Schedule(1, _RARELY, 3 * n_blocks, n_swaps, scan_period * (1 if hard else _RARELY))
    else:
        schedule = Schedule(1, 1, min(2 + d // 4, 6) * n_blocks, n_swaps, scan_period * _SCAN_PERIOD)
        if spec.categories is None and n_rows >= n_blocks * max(_MANY_ROWS, _MANY_ROWS_A_FEATURE * d):
            schedule = schedule._replace(jump_period=_MOMENT_PERIOD, moment_period=_MOMENT_PERIOD)
    # A jump between structures costs about as much as a sweep of 64 rows for each feature, and a sweep of
    # no rows as much as 5,000 products.
    schedule = schedule._replace(structure_period=min(1 + 64 * d**3 // (n_rows * d * d + 5000), _RARELY // 2))
    affordable = _SECONDS_PER_DRAW["hard" if hard else "easy"] / seconds_per_sweep(spec, n_rows, schedule)
    return schedule._replace(thin=int(thin or np.clip(affordable, 1, _MOST_THIN)))


def spared(schedule: Schedule, watched: Record) -> Schedule:
    """With fewer of the jumps that the `watched` draws of all chains had no use for."""

    def factor(visits: np.ndarray) -> int:
        totals = visits.sum(axis=(0, 1))
        return _SPARING if (totals.max(axis=-1) >= _AGREED * totals.sum(axis=-1)).all() else 1

    of_count = factor(watched.cluster_visits)
    return schedule._replace(
        jump_period=schedule.jump_period * of_count,
        moment_period=schedule.moment_period * of_count,
        scan_period=schedule.scan_period * of_count,
        structure_period=schedule.structure_period * factor(watched.structure_visits),
    )
