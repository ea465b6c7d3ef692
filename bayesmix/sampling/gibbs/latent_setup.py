"""From `Cells` to the arrays that the kernels for latent values read."""

from functools import cache

import numpy as np

from bayesmix.core.arrays import Floats, Ints, diagonal, outer
from bayesmix.core.cells import Cells
from bayesmix.sampling.gibbs.arrays import LatentRows

_LEAST_EIGENVALUE = 1e-12  # of the correlations of a row's errors; below it they are singular


def _roles(cells: Cells) -> Ints:
    """0 for an exact cell, 1 for an interval and 2 for an empty cell."""
    return np.where(cells.exact, 0, np.where(np.isnan(cells.values), 2, 1))


def latent_positions(cells: Cells) -> Ints:
    """The rows with a cell that is not exactly known, sorted so that those with the same such cells are together."""
    roles = _roles(cells)
    rows = np.flatnonzero(~cells.plain | roles.any(axis=1))
    return rows[np.lexsort(roles[rows].T)]


def build_latent_rows(cells: Cells, start: Floats, n_slots: int) -> LatentRows:
    """`start` (m, d) has a first value for every cell."""
    roles, d = _roles(cells), cells.shape[1]
    errors = np.zeros((0, d, d)) if cells.error_covariances is None else cells.error_covariances
    differs = np.ones(len(cells), dtype=bool)
    differs[1:] = (roles[1:] != roles[:-1]).any(axis=1) | bool(len(errors))
    roots, precisions = _roots_and_precisions(errors)
    arrays = {
        "order": np.argsort(roles, axis=1, kind="stable"),
        "n_exact": (roles == 0).sum(axis=1),
        "n_seen": (roles < 2).sum(axis=1),
        "differs": differs,
        "low": cells.low,
        "high": cells.high,
        "measured": np.clip(start, cells.low, cells.high),
        "errors": errors,
        "error_roots": roots,
        "error_precisions": precisions,
        "covariances": np.zeros((n_slots, d, d)),
        "heights": np.zeros(n_slots),
    }
    correlated = np.count_nonzero(errors) > np.count_nonzero(diagonal(errors))
    return LatentRows(
        **{name: np.array(array, order="C") for name, array in arrays.items()}, correlated=bool(correlated)
    )


@cache
def no_latent_rows() -> LatentRows:
    """Of the same types, so that the other moves are compiled once for every table."""
    return build_latent_rows(Cells.of(np.zeros((0, 1))), np.zeros((0, 1)), 0)


def _roots_and_precisions(errors: Floats) -> tuple[Floats, Floats]:
    """Lower roots, and the precisions of the cells that have errors: zero for a row whose errors are singular."""
    deviations, identity = np.sqrt(diagonal(errors)), np.eye(errors.shape[1])
    safe = np.where(deviations > 0, deviations, 1.0)
    correlations = np.where(identity, 1.0, errors / outer(safe))
    least = np.linalg.eigvalsh(correlations)[:, :1, None]
    regular = correlations + np.maximum(_LEAST_EIGENVALUE - least, 0) * identity
    precisions = (
        np.linalg.inv(regular) / outer(safe) * outer(1.0 * (deviations > 0)) * (least > _LEAST_EIGENVALUE)
    )
    return deviations[:, :, None] * np.linalg.cholesky(regular), precisions
