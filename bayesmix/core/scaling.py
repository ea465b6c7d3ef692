"""Robust centres and spreads, and the change of units that engines work in."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesmix.core.arrays import Floats, evenly_spaced, outer

_MOST_ROWS = 200_000
_CLIP = 8.0


def robust_spread(X: Floats) -> tuple[Floats, Floats]:
    """Each column's median, and its central 80% range in the units of a Gaussian's standard deviation.

    The range is wider than the quartiles so that it spans unequal groups.
    """
    if not X.shape[1]:
        return np.zeros(0), np.zeros(0)
    rows = X[evenly_spaced(len(X), _MOST_ROWS)] if len(X) > _MOST_ROWS else X
    low, median, high = np.nanquantile(rows, [0.1, 0.5, 0.9], axis=0, method="nearest")
    return median, (high - low) / 2.563


def robust_moments(X: Floats) -> tuple[Floats, Floats, Floats]:
    """Means, standard deviations and correlations, after pulling far rows in. Empty cells are skipped."""
    median, spread = robust_spread(X)
    reach = np.where(spread > 0, _CLIP * spread, np.inf)
    centred = np.clip(X - median, -reach, reach)
    shift = np.nanmean(centred, axis=0)
    centred -= shift
    deviation = np.sqrt(np.nanmean(centred**2, axis=0))
    deviation[deviation == 0] = 1.0
    standard = np.nan_to_num(centred / deviation, copy=False)
    correlation = standard.T @ standard / len(X)
    np.fill_diagonal(correlation, 1.0)
    return median + shift, deviation, correlation


@dataclass(frozen=True)
class Scaling:
    """The map x → (x − centre) / scale."""

    centre: Floats
    scale: Floats

    @classmethod
    def of(cls, X: Floats) -> Self:
        """Standardise `X`."""
        centre, scale, _ = robust_moments(X)
        return cls(centre, scale)

    def common(self) -> "Scaling":
        """With one scale for all columns, under which a spherical type stays spherical."""
        return Scaling(self.centre, np.full_like(self.scale, np.sqrt(np.mean(self.scale**2))))

    def apply(self, points: Floats) -> Floats:
        return (points - self.centre) / self.scale

    def undo(self, points: Floats) -> Floats:
        return points * self.scale + self.centre

    def apply_to_covariances(self, covariances: Floats) -> Floats:
        return covariances / outer(self.scale)

    def undo_covariances(self, covariances: Floats) -> Floats:
        return covariances * outer(self.scale)

    def log_jacobian(self, X: Floats) -> float:
        """What to add to a log density of the scaled rows of `X` to have it in the user's units."""
        return float(-(~np.isnan(X)).sum(axis=0) @ np.log(self.scale))
