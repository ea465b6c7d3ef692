"""Which columns to fit on a log scale, and which directions of a wide table to keep."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy import special

from bayesmix.core.arguments import is_auto, whole_number
from bayesmix.core.arrays import Floats
from bayesmix.core.summary import listing
from bayesmix.data.column_map import Projection

# A column is judged by mixtures of up to so many Gaussians, fitted to its histogram by so many steps of EM.
_MOST_GAUSSIANS, _N_ITERATIONS = 4, 60
# More rows than this would let a slight misfit of those few Gaussians decide.
_MOST_JUDGED_ROWS = 1000
# The groups of a narrow table can lie along a minor axis, so it is left whole.
_WIDEST_UNREDUCED = 15
_MOST_DIRECTIONS, _SHARE_KEPT = 10, 0.9


def log_floors(values: Floats, names: Sequence[str], log_columns: Any) -> dict[int, float]:
    """`ColumnMap.log_floors` for the argument `log_columns`."""
    if log_columns is None or log_columns is False:
        return {}
    columns = [column[~np.isnan(column)] for column in values.T]
    if is_auto(log_columns):
        chosen = [at for at, column in enumerate(columns) if _logs_fit_better(column)]
    else:
        chosen = _named(columns, list(names), log_columns)
    return {at: float(columns[at][columns[at] > 0].min() / 2) for at in chosen}


def _named(columns: list[Floats], names: list[str], log_columns: Any) -> list[int]:
    several = isinstance(log_columns, Iterable) and not isinstance(log_columns, str)
    chosen = set()
    for name in log_columns if several else [log_columns]:
        found = [each for each in (str(name), f"x{name}") if each in names]
        if not found:
            raise ValueError(
                f"log_columns names {name!r}, which is not a fitted numeric column. Give 'auto', None, or some of "
                f"{listing(names, 30)}."
            )
        column = columns[at := names.index(found[0])]
        if (column < 0).any() or not column.any():
            raise ValueError(
                f"Column {found[0]!r} has no log, since it holds {'negative values' if column.any() else 'no positive value'}. "
                "Leave it out of log_columns, or shift it."
            )
        chosen.add(at)
    return sorted(chosen)


def _logs_fit_better(column: Floats) -> bool:
    """Whether mixtures of the logs have the higher BIC (Scrucca 2019).

    The choice counts as a parameter, and as two where the logs save no Gaussian, since they then bend the groups for
    little gain. Both scales are fitted to one histogram with open ends. The probability of a bin includes the
    Jacobian, and needs no special case for zeros, counts or limits.
    """
    levels, counts = np.unique(column, return_counts=True)
    n_parameters, n_rows = 3 * np.arange(1, _MOST_GAUSSIANS + 1) - 1, min(len(column), _MOST_JUDGED_ROWS)
    # These mixtures can fit a short scale exactly, whatever its spacing.
    if len(levels) <= n_parameters[-1] or levels[0] < 0:
        return False
    # The bins are finer in the tails, where skewness shows.
    marks = special.ndtr(np.linspace(-3, 3, n_parameters[-1] + int(np.sqrt(n_rows)))) * len(column)
    cuts = np.unique(np.searchsorted(counts.cumsum(), marks).clip(max=len(levels) - 2))
    edges = (levels[cuts] + levels[cuts + 1]) / 2
    if len(edges) < 3:
        return False
    shares = np.add.reduceat(counts, np.append(0, cuts + 1)) / len(column)
    fits = _binned_fits(np.array([edges, np.log(edges)]), shares)
    plain, logged = 2 * n_rows * fits / np.log(n_rows) - n_parameters
    return bool(logged.max() - plain.max() > (1 if logged.argmax() < plain.argmax() else 2))


def _binned_fits(edges: Floats, shares: Floats) -> Floats:
    """The log-likelihood a row of 1, 2, ... Gaussians, for each set of inner bin `edges` (McLachlan & Jones 1988).

    Each count starts once from equal shares of the rows, and once from equal shares of the range.
    """
    edges = (edges - edges[:, :1]) / np.ptp(edges, axis=1, keepdims=True)
    counts, places = np.arange(1.0, _MOST_GAUSSIANS + 1)[:, None], np.arange(_MOST_GAUSSIANS)
    levels = (places + 0.5) / counts
    starts = [[np.interp(levels, shares.cumsum()[:-1], each), levels.clip(max=1)] for each in edges]
    # The axes are the scale, the start, the count, the component and the bin.
    means, edges = np.array(starts)[..., None], edges[:, None, None, None, :]
    weights, spreads = ((places < counts) / counts)[..., None], 0.25 / counts[..., None]
    padding = [(0, 0)] * 4 + [(1, 1)]
    for _ in range(_N_ITERATIONS):
        z = (edges - means) / spreads
        height = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
        mass = np.diff(np.pad(special.ndtr(z), padding, constant_values=(0, 1)))
        fitted = (weights * mass).sum(axis=-2, keepdims=True) + 1e-12
        pull = weights * shares / fitted
        weights = (pull * mass).sum(axis=-1, keepdims=True)
        first, second = (
            (np.diff(pull) * each).sum(axis=-1, keepdims=True) / (weights + 1e-300)
            for each in (height, z * height)
        )
        means, spreads = means + spreads * first, spreads * np.sqrt((1 + second - first**2).clip(0.01))
        spreads = spreads.clip(1e-9)
    return (np.log(fitted[..., 0, :]) @ shares).max(axis=1)


def projection(points: Floats, reduce: Any) -> Projection | None:
    """The principal axes of the scaled columns, for the argument `reduce`; None if all columns stay."""
    n_rows, d = points.shape
    if reduce is None or reduce is False or (is_auto(reduce) and d <= _WIDEST_UNREDUCED):
        return None
    if not is_auto(reduce) and whole_number(reduce, "reduce") >= d:
        return None
    centre, seen = np.nanmean(points, axis=0), ~np.isnan(points)
    scale = np.array([_scale(column[known]) for column, known in zip(points.T, seen.T, strict=True)])
    offsets = np.nan_to_num((points - centre) / scale)
    # Each pair of columns is judged on the rows that have both.
    variances, axes = np.linalg.eigh(offsets.T @ offsets / np.maximum(seen.T.astype(float) @ seen, 1))
    variances, axes = variances[::-1].clip(1e-9), axes.T[::-1]
    enough = int(np.searchsorted(variances.cumsum(), _SHARE_KEPT * variances.sum())) + 1
    # A few directions of size or brightness can hold nearly all the variance, and none of the groups.
    enough = min(max(enough, _MOST_DIRECTIONS // 2), _MOST_DIRECTIONS, n_rows - 1)
    count = enough if is_auto(reduce) else int(reduce)
    # The smallest variances of a sample are too small, and are zero with fewer rows than columns.
    rest = variances[count:]
    variances[count:] = (n_rows * rest + len(rest) * rest.mean()) / (n_rows + len(rest))
    signs = np.sign(axes[np.arange(d), np.abs(axes).argmax(axis=1)])
    return Projection(centre, scale, axes * signs[:, None], variances, count)


def _scale(column: Floats) -> float:
    """The standard deviation, or less if the column falls into two parts more cleanly than a Gaussian does.

    Groups that show in one column alone would otherwise look like any other unit of variance, and be left out.
    """
    if not np.ptp(column):
        return 1.0
    ordered, sizes = np.sort(column - column.mean()) / column.std(), np.arange(1, len(column))
    between = ordered.cumsum()[:-1] ** 2 / (sizes * (len(column) - sizes))
    trimmed = len(column) // 20
    within = 1 - between[trimmed : len(between) - trimmed].max()
    return float(column.std() * np.sqrt(np.clip(within / (1 - 2 / np.pi), 0.1, 1)))
