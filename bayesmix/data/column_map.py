"""From a table's columns to those that the mixture models, and back. No engine knows of it.

Some columns are replaced by their logs. A wide table may then be reduced to its leading directions, with one Gaussian
for the other directions, so that the model is still a density of the whole row (compare Tipping & Bishop 1999).
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy import linalg

from bayesmix.core.arrays import Bools, Floats, Ints, missing_patterns, outer
from bayesmix.core.cells import Cells, Observed, values_of
from bayesmix.core.mixture import Mixtures


@dataclass(frozen=True, eq=False)
class Projection:
    """A row is `centre + scale * (scores @ axes)`. The mixture models the first `n_directions` scores.

    Attributes
    ----------
    centre, scale : (d,)
    axes : (d, d), orthonormal rows
    variances : (d,)
        Of the scores. Those that the mixture leaves out are independent Gaussians with mean zero.
    """

    centre: Floats
    scale: Floats
    axes: Floats
    variances: Floats
    n_directions: int

    @property
    def loadings(self) -> Floats:
        """(d, d): how far each column moves for a unit of each score."""
        return self.axes * self.scale

    def apply(self, values: Floats, errors: Floats | None = None) -> tuple[Observed, Floats]:
        """The leading scores, and the log density of the rest of each row.

        A row with empty cells or errors says of its scores exactly what a reading with a Gaussian error would.
        """
        count, offsets = self.n_directions, (values - self.centre) / self.scale
        scores = offsets @ self.axes.T
        rest = self.variances[count:]
        log_rest = -(scores[:, count:] ** 2 / rest + np.log(2 * np.pi * rest)).sum(axis=1) / 2
        log_scales = ~np.isnan(values) @ np.log(self.scale)
        scores, inexact = scores[:, :count].copy(), np.isnan(values).any(axis=1) | (errors is not None)
        if not inexact.any():
            return scores, log_rest - log_scales
        blur, covariance = np.zeros((len(values), count, count)), self.axes.T * self.variances @ self.axes
        positions = np.flatnonzero(inexact)
        for members, seen in missing_patterns(values[positions]):
            for rows in [positions[members]] if errors is None else positions[members, None]:
                own = covariance + (0 if errors is None else errors[rows[0]] / outer(self.scale))
                scores[rows], blur[rows], log_rest[rows] = self._readings(
                    offsets[np.ix_(rows, seen)], own[np.ix_(seen, seen)], seen
                )
        return Cells(scores, scores, scores, blur), log_rest - log_scales

    def _readings(self, offsets: Floats, covariance: Floats, seen: Ints) -> tuple[Floats, Floats, Floats]:
        """Readings of the scores, their error covariance, and the log density of `offsets` less that of the readings."""
        spreads, root = np.sqrt(self.variances[: self.n_directions]), np.linalg.cholesky(covariance)
        white = linalg.solve_triangular(root, offsets.T, lower=True)
        links = linalg.solve_triangular(root, self.axes[: self.n_directions, seen].T * spreads, lower=True)
        # Along each of these axes, the cells explain this share of the scores' variance.
        shares, axes = np.linalg.eigh(links.T @ links)
        shares, back = shares.clip(1e-8, 1), axes.T * spreads
        readings = white.T @ links @ axes / shares
        log_ratio = (
            ((readings**2 * shares).sum(axis=1) - (white**2).sum(axis=0)) / 2
            + np.log(spreads / np.sqrt(shares)).sum()
            - np.log(np.diag(root)).sum()
            + (self.n_directions - len(seen)) / 2 * np.log(2 * np.pi)
        )
        return readings @ back, back.T * (1 / shares - 1) @ back, log_ratio

    def points(self, values: Floats) -> Floats:
        """The leading scores, with empty cells at their expected values."""
        return self.expected(self.apply(values)[0])

    def expected(self, scores: Observed) -> Floats:
        """Scores, given any readings of them."""
        if not isinstance(scores, Cells) or scores.errors is None:
            return values_of(scores)
        prior = np.diag(self.variances[: self.n_directions])
        return np.linalg.solve(prior + scores.errors, scores.values[..., None])[..., 0] @ prior

    def log_density(self, scores: Observed) -> Floats:
        """Of the leading scores, under the one Gaussian of the whole table."""
        covariance = np.diag(self.variances[: self.n_directions])
        whole = Mixtures(np.ones((1, 1)), np.zeros((1, 1, self.n_directions)), covariance[None, None])
        return whole.log_density(scores)

    def undo(self, scores: Floats, rng: np.random.Generator) -> Floats:
        """Whole rows (..., d), with the other directions drawn."""
        spreads = np.sqrt(self.variances[self.n_directions :])
        rest = rng.standard_normal((*scores.shape[:-1], len(spreads))) * spreads
        return self.centre + np.concatenate([scores, rest], axis=-1) @ self.loadings

    def marginal(self, mixtures: Mixtures, positions: Sequence[int]) -> Mixtures:
        """Gaussian mixtures of the scores, as mixtures of some columns."""
        leading, rest = np.split(self.loadings[:, positions], [self.n_directions])
        shared, centre = rest.T * self.variances[self.n_directions :] @ rest, self.centre[positions]
        box = mixtures.noise_box
        if box is not None:
            reach = np.ptp(box, axis=0) @ np.abs(leading) / 2 + np.sqrt(3 * np.diag(shared))
            box = centre + box.mean(axis=0) @ leading + np.array([-reach, reach])
        means, scales = centre + mixtures.means @ leading, leading.T @ mixtures.scales @ leading + shared
        return replace(mixtures, means=means, scales=scales, noise_box=box)


@dataclass(frozen=True, eq=False)
class ColumnMap:
    """The default changes nothing.

    Attributes
    ----------
    log_floors : for the position of each logged column, half its least positive value
        A value of zero or less has no log, and stands for anything under that floor.
    projection : of the columns after any logs
    """

    log_floors: dict[int, float] = field(default_factory=dict)
    projection: Projection | None = None

    def __bool__(self) -> bool:
        return bool(self.log_floors) or self.projection is not None

    def logged(self, n_columns: int) -> Bools:
        return np.isin(np.arange(n_columns), list(self.log_floors))

    def labels(self, columns: Sequence[str]) -> tuple[str, ...]:
        """The columns' names after any logs."""
        return tuple(f"log({name})" if at in self.log_floors else name for at, name in enumerate(columns))

    def modelled(self, columns: Sequence[str]) -> tuple[str, ...]:
        """The names of the model's columns."""
        if self.projection is None:
            return self.labels(columns)
        return tuple(f"direction {at + 1}" for at in range(self.projection.n_directions))

    def logs(self, values: Floats) -> Floats:
        """Points (..., d) after any logs."""
        values = values.copy() if self.log_floors else values
        for at, floor in self.log_floors.items():
            values[..., at] = np.log(np.where(values[..., at] <= 0, floor, values[..., at]))
        return values

    def points(self, values: Floats) -> Floats:
        """Points (n, d) in the model's columns."""
        return self.logs(values) if self.projection is None else self.projection.points(self.logs(values))

    def apply(self, rows: Observed, *, as_points: bool = False) -> tuple[Observed, Floats]:
        """The rows in the model's columns, and what each adds to its log density there.

        For an engine that takes no errors, `as_points` puts expected scores in place of readings.
        """
        if not self:
            return rows, np.zeros(len(rows))
        cells, log_jacobian = self._logged_cells(Cells.of(rows))
        if self.projection is None:
            return cells.values if cells.plain.all() else cells, log_jacobian
        # A sum of many rounded cells is as good as continuous, so each counts as a point times its width.
        widths = cells.high - cells.low
        log_widths = np.log(np.where(np.isfinite(widths) & (widths > 0), widths, 1.0)).sum(axis=1)
        scores, log_rest = self.projection.apply(cells.values, cells.error_covariances)
        if as_points and isinstance(readings := scores, Cells):
            scores = self.projection.expected(readings)
            log_rest += self.projection.log_density(readings) - self.projection.log_density(scores)
        return scores, log_jacobian + log_widths + log_rest

    def _logged_cells(self, cells: Cells) -> tuple[Cells, Floats]:
        """With the log Jacobian, which only points have. Errors follow to first order."""
        logged, values = self.logged(cells.shape[1]), self.logs(cells.values)
        with np.errstate(divide="ignore"):
            low = np.where(logged, np.log(cells.low.clip(0)), cells.low)
        high, errors = self.logs(cells.high), cells.errors
        slopes = np.exp(-np.where(logged, np.nan_to_num(values), 0))
        if errors is not None:
            errors = errors * (slopes**2 if errors.ndim == 2 else outer(slopes))
        return Cells(values, low, high, errors), np.log(np.where(low == high, slopes, 1)).sum(axis=1)

    def undo(self, rows: Floats, rng: np.random.Generator) -> Floats:
        """Simulated rows (..., r) of the model, in the table's columns and units."""
        return self.without_logs(rows if self.projection is None else self.projection.undo(rows, rng))

    def without_logs(self, values: Floats) -> Floats:
        logged = self.logged(values.shape[-1])
        with np.errstate(over="ignore"):
            return np.where(logged, np.exp(np.where(logged, values, 0)), values)

    def marginal(self, mixtures: Mixtures, positions: Sequence[int]) -> Mixtures:
        """Mixtures of the model's columns, as mixtures of some of the table's, after any logs."""
        if self.projection is None:
            return mixtures.marginal(positions)
        return self.projection.marginal(mixtures, list(positions))

    def of_columns(self, positions: Sequence[int]) -> Self:
        """The logs alone of some columns, to go with `marginal`."""
        floors = self.log_floors
        return type(self)({new: floors[old] for new, old in enumerate(positions) if old in floors})
