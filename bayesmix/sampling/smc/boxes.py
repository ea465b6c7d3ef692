"""A Gaussian row whose cells are exact, in an interval or empty: weighted draws of it, and exact ones.

The cells are drawn in turn, each given those before it (the simulator of Geweke, Hajivassiliou and Keane), and each
about a shifted mean that allows for those after it (the minimax tilting of Botev 2017). A draw's weight is an
unbiased estimate of the row's likelihood. The weight has a bound, so rejection makes the draw exact.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.compiled import by_reference, lean_kernel, step
from bayesmix.core.truncated import LOG_TWO_PI
from bayesmix.sampling.linalg import cholesky, draw_between, draw_index, forward_solve, log_mass

# Newton's method stops at a step that changes the variance of a log weight by less than this, which takes 1 to 10.
_TOLERANCE, _MOST_STEPS = 0.05, 50
# A few proposals are enough, unless the covariance is all but singular across cells of very unequal widths.
MOST_TRIES = 100_000


@by_reference
class RowBox(NamedTuple):
    """One row under one Gaussian. All but `ends` are by cell in `order`, and the row is mean + root·white."""

    order: Ints  # the columns: exact ones, bounded intervals, half-lines and empty ones
    ends: Ints  # (2,): where the exact ones end, and where the half-lines do
    low: Floats
    high: Floats
    mean: Floats
    root: Floats  # (d, d)
    white: Floats
    tilts: Floats  # the mean of each white value before truncation
    pulls: Floats  # the slope of each cell's log probability in that mean
    variances: Floats  # of the white values, after truncation
    system: Floats  # (d, d) of scratch


def new_box(d: int) -> RowBox:
    vectors = {name: np.zeros(d) for name in ("low", "high", "mean", "white", "tilts", "pulls", "variances")}
    matrices = {name: np.zeros((d, d)) for name in ("root", "system")}
    return RowBox(np.zeros(d, dtype=np.intp), np.zeros(2, dtype=np.intp), **vectors, **matrices)


@step
def set_cells(box: RowBox, low: Floats, high: Floats) -> None:
    """The ends are as in `Cells`."""
    place = 0
    for kind in range(4):
        for column in range(len(low)):
            below, above = low[column], high[column]
            if kind == int(below < above) + int(below == -math.inf) + int(above == math.inf):
                box.order[place], box.low[place], box.high[place] = column, below, above
                place += 1
        if kind % 2 == 0:
            box.ends[kind // 2] = place


@step
def set_gaussian(box: RowBox, mean: Floats, covariance: Floats, full: bool) -> None:
    """Only the lower half of the covariance is read, or unless it is `full` the diagonal."""
    for i in range(len(mean)):
        box.mean[i] = mean[box.order[i]]
        for j in range(i + 1):
            row, column = max(box.order[i], box.order[j]), min(box.order[i], box.order[j])
            box.root[i, j] = covariance[row, column] if full or i == j else 0.0
    cholesky(box.root, full, box.root)


@step
def white_ends(box: RowBox, cell: int) -> tuple[float, float]:
    """Of a cell's white value, given those before it."""
    centre = box.mean[cell]
    for j in range(cell):
        centre += box.root[cell, j] * box.white[j]
    return (box.low[cell] - centre) / box.root[cell, cell], (box.high[cell] - centre) / box.root[cell, cell]


@step
def _moments(low: float, high: float) -> tuple[float, float]:
    """Of a standard Gaussian within an interval. The variance is kept within the bounds that it must have."""
    log_total, mean, variance = log_mass(low, high) + LOG_TWO_PI / 2, 0.0, 1.0
    for end, sign in ((low, 1.0), (high, -1.0)):
        if abs(end) < math.inf:
            height = sign * math.exp(-(end**2) / 2 - log_total)
            mean, variance = mean + height, variance + end * height
    most = min(1 - 1e-9, (high - low) ** 2 / 12, 1 / max(low, -high, 1.0) ** 2)
    return min(max(mean, low), high), min(max(variance - mean**2, 0.0), most)


@step
def _tilt_for(box: RowBox, cell: int) -> float:
    """The slope of the later cells' log probabilities in this one's white value."""
    total = 0.0
    for later in range(cell + 1, box.ends[1]):
        total += box.root[later, cell] / box.root[later, later] * box.pulls[later]
    return total


@step
def _linearise(box: RowBox, is_first: bool) -> None:
    """Write Newton's equations for the pulls at the saddle point to `system`, and their right side to `pulls`."""
    first, root = box.ends[0], box.root
    for i in range(first, box.ends[1]):
        low, high = white_ends(box, i)
        mean, variance = _moments(low - box.tilts[i], high - box.tilts[i])
        box.white[i] = mean if is_first else box.white[i]
        box.pulls[i], box.variances[i] = mean / (1 - variance) + box.tilts[i], variance
        for j in range(first, i + 1):
            box.pulls[i] += root[i, j] / root[i, i] * box.white[j] if j < i else 0.0
            total = 0.0
            for k in range(first, j + 1):
                total += root[i, k] * root[j, k]
            box.system[i - first, j - first] = total / (root[i, i] * root[j, j])
        box.system[i - first, i - first] += variance / (1 - variance)


@step
def _newton_step(box: RowBox) -> float:
    """Solve those equations, move `white` and `tilts` to match, and return the size of the step."""
    first, last = box.ends[0], box.ends[1]
    root, size = box.system[: last - first], 0.0
    cholesky(root, True, root)
    forward_solve(root, box.pulls[first:last])
    for i in range(last - 1, first - 1, -1):
        for later in range(i + 1, last):
            box.pulls[i] -= root[later - first, i - first] * box.pulls[later]
        box.pulls[i] /= root[i - first, i - first]
        tilt = _tilt_for(box, i)
        moved = tilt + box.pulls[i] - box.white[i]
        size += box.variances[i] * (tilt - box.tilts[i]) ** 2
        for later in range(i + 1, last):
            size += box.variances[later] * (box.root[later, i] / box.root[later, later] * moved) ** 2
        box.tilts[i], box.white[i] = tilt, tilt + box.pulls[i]
    return size


@step
def tilt(box: RowBox, full: bool) -> None:
    """Find the tilts that make the weights most even. Independent cells and a lone interval need none."""
    for i in range(len(box.white)):
        box.tilts[i] = 0.0
        box.white[i] = white_ends(box, i)[0] if i < box.ends[0] else 0.0
    for done in range(_MOST_STEPS if full and box.ends[1] > box.ends[0] + 1 else 0):
        _linearise(box, done == 0)
        if _newton_step(box) < _TOLERANCE:
            break


@step
def _log_factor(box: RowBox, cell: int, low: float, high: float) -> float:
    """A cell's part of the log weight, given its `white_ends` and its white value."""
    white, shift = box.white[cell], box.tilts[cell]
    if cell < box.ends[0]:
        return -(white**2) / 2 - math.log(box.root[cell, cell]) - LOG_TWO_PI / 2
    return shift * (shift / 2 - white) + log_mass(low - shift, high - shift)


@step
def propose(box: RowBox, rng: np.random.Generator) -> float:
    """After `tilt`, draw the white values and return their log weight."""
    total = 0.0
    for i in range(len(box.white)):
        low, high = white_ends(box, i)
        shift = box.tilts[i]
        box.white[i] = low if i < box.ends[0] else shift + draw_between(low - shift, high - shift, rng)
        total += _log_factor(box, i, low, high) if i < box.ends[1] else 0.0
    return total


@step
def log_bound(box: RowBox, full: bool) -> float:
    """Tilt, and return the greatest log weight that `propose` can then give.

    The log weight is concave in the white values. The tilts are set to make it flat at the present ones, so the
    bound holds however far those are from the saddle point.
    """
    tilt(box, full)
    total = 0.0
    for i in range(box.ends[1] - 1, -1, -1):
        low, high = white_ends(box, i)
        if i >= box.ends[0]:
            box.tilts[i] = _tilt_for(box, i)
            box.pulls[i] = _moments(low - box.tilts[i], high - box.tilts[i])[0]
        total += _log_factor(box, i, low, high)
    return total


@step
def is_rejected(box: RowBox, bound: float, rng: np.random.Generator) -> bool:
    """Propose. A draw that is not rejected is exact."""
    return propose(box, rng) - bound < -rng.standard_exponential()


@step
def write_row(box: RowBox, out: Floats) -> None:
    for i in range(len(out)):
        value = box.mean[i]
        for j in range(i + 1):
            value += box.root[i, j] * box.white[j]
        out[box.order[i]] = min(max(value, box.low[i]), box.high[i])


@lean_kernel
def draw_rows(
    box: RowBox,
    ends: tuple[Floats, Floats],
    means: Floats,
    covariances: Floats,
    odds: Floats,
    out: tuple[Ints, Floats],
    rng: np.random.Generator,
) -> bool:
    """An exact draw of each row's component and cells, into `out` (n,) and (n, d). False if some row had none.

    `means` (n, K, d) and `covariances` (n, K, d, d) may differ by row. `odds` (n, K) comes with the log of each
    component's prior odds, and is overwritten.
    """
    for row in range(len(odds)):
        set_cells(box, ends[0][row], ends[1][row])
        own, peak = odds[row], -math.inf
        for k in range(len(own)):
            set_gaussian(box, means[row, k], covariances[row, k], True)
            own[k] += log_bound(box, True)
            peak = max(peak, own[k])
        for k in range(len(own)):
            own[k] = math.exp(own[k] - peak)
        for _ in range(MOST_TRIES):
            k = out[0][row] = draw_index(own, rng)
            set_gaussian(box, means[row, k], covariances[row, k], True)
            if not is_rejected(box, log_bound(box, True), rng):
                break
        else:
            return False
        write_row(box, out[1][row])
    return True
