"""Two-means on the rows of a split, as the launch state of Jain & Neal 2004.

With many columns and few rows, a sequential allocation has dealt most rows before it knows what parts them. Plain
distances see that at once.
"""

from bayesmix.core.arrays import Floats
from bayesmix.core.compiled import step
from bayesmix.sampling.gibbs.arrays import Observations, State

# Clear clusters come apart in a few steps, and a few hundred rows place two centres well enough.
_STEPS, _MOST_ROWS = 5, 256


@step
def _is_nearer_second(values: Floats, row: int, centres: Floats) -> bool:
    excess = 0.0
    for i in range(len(values)):
        excess += (values[i, row] - centres[0, i]) ** 2 - (values[i, row] - centres[1, i]) ** 2
    return excess > 0


@step
def _move_centres(values: Floats, state: State, n_members: int) -> None:
    """Each keeps its old place with the weight of one row, so that neither is ever left with none."""
    centres, sums, n_second = state.scratch.sums, state.posterior.vectors, 0
    for i in range(len(values)):
        sums[0, i], sums[1, i] = centres[0, i], centres[1, i]
    for place in range(n_members):
        row = state.scratch.members[place]
        side = int(_is_nearer_second(values, row, centres))
        n_second += side
        for i in range(len(values)):
            sums[side, i] += values[i, row]
    for i in range(len(values)):
        centres[0, i] = sums[0, i] / (1 + n_members - n_second)
        centres[1, i] = sums[1, i] / (1 + n_second)


@step
def two_means(rows: Observations, state: State, i: int, j: int, a: int, b: int, n_members: int) -> bool:
    """Give each listed row slot `a` or `b` in `scratch.launch`, from centres that start at the anchors `i` and `j`.

    Returns whether the anchors are still apart. That depends on the listed rows, and not on their present slots.
    """
    values, centres = rows.values, state.scratch.sums
    for column in range(len(values)):
        centres[0, column], centres[1, column] = values[column, i], values[column, j]
    for _ in range(_STEPS):
        _move_centres(values, state, min(n_members, _MOST_ROWS))
    if _is_nearer_second(values, i, centres) or not _is_nearer_second(values, j, centres):
        return False
    for place in range(n_members):
        state.scratch.launch[place] = (
            b if _is_nearer_second(values, state.scratch.members[place], centres) else a
        )
    return True
