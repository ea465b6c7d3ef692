"""Rows made ready for EM: centred, with a subsample for short runs and a maker of starts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from bayesmix.core.arrays import Floats
from bayesmix.data.blocks import subsample_positions
from bayesmix.em.batch import Moments
from bayesmix.em.cases import MOST_SORTED_ROWS, Cases, bounding_box
from bayesmix.em.expectation import Rows, RowSource
from bayesmix.em.inexact import row_source
from bayesmix.em.loop import Target
from bayesmix.em.maximisation import Objective
from bayesmix.em.spurious import Resolution
from bayesmix.em.starts import LEAST_NOISE, Starter

# Short runs need only rank the starts: 100 rows a feature or one row in 25, within these bounds, do that.
_SUBSAMPLE_ROWS = (2000, 6000)
_INEXACT_SUBSAMPLE_ROWS = (600, 2000)  # each costs up to a hundred times as much
_FINEST = 1e-10  # of a component's standard deviation against its column's; below it few digits are left


@dataclass(frozen=True)
class Training:
    """EM works on rows less `origin`. `start` holds the statistics of the user's partition, if there is one.

    If some rows are intervals or have errors, `points` is the subsample with a plausible point for each row.
    """

    rows: RowSource
    subsample: RowSource
    subsampled: bool
    starter: Starter
    origin: Floats
    resolution: Resolution
    noise_box: Floats | None
    points: RowSource | None = None
    start: Moments | None = None
    objectives: Mapping[int, Objective] = field(default_factory=dict)

    @classmethod
    def of(cls, cases: Cases, *, noise: bool = False, seed: int = 0) -> Self:
        """For rows in memory."""
        merged = cases.distinct()
        everyone = merged.allowed is not None or len(merged.X) <= MOST_SORTED_ROWS
        pool = merged if everyone else merged.take(subsample_positions(len(merged.X)))
        box = bounding_box(cases.X) if noise else None
        training = cls.around(row_source(merged, pool.middle()), pool, box, seed)
        return training if cases.start is None else training.with_start(cases.start_moments)

    @classmethod
    def around(cls, rows: RowSource, pool: Cases, box: Floats | None, seed: int) -> Self:
        """For any `rows` that are centred on the middle of `pool`, a uniform sample of them."""
        if box is not None and not (box[1] > box[0]).all():
            raise ValueError(
                f"noise=True needs a range in every column, but column {np.argmin(box[1] > box[0])} is constant. "
                "Leave it out."
            )
        origin, rng = pool.middle(), np.random.default_rng(seed)
        squares = np.nan_to_num(pool.X - origin) ** 2
        variances = pool.weights @ squares / pool.weights.sum()
        bounds = _SUBSAMPLE_ROWS if pool.cells is None else _INEXACT_SUBSAMPLE_ROWS
        size = int(np.clip(max(100 * len(origin), len(pool.X) // 25), *bounds))
        if subsampled := len(pool.X) > 1.5 * size:
            pool = _coreset(pool, squares @ (1 / np.where(variances > 0, variances, 1)), size, rng)
            pool = pool._replace(weights=pool.weights * (rows.total_weight / pool.weights.sum()))
        subsample = rows if rows.in_memory and not subsampled else row_source(pool, origin)
        points = pool._replace(X=pool.X - origin).as_points()
        shuffled = points.take(rng.permutation(len(pool.X)))
        starter = Starter(*shuffled[:3], rng, noise=box is not None, categories=shuffled.categories)
        resolution = Resolution(
            _FINEST**2 * variances + np.spacing(origin) ** 2,
            max(1.0, rows.n_rows / rows.total_weight),
        )
        return cls(
            rows,
            subsample,
            subsampled,
            starter,
            origin,
            resolution,
            box,
            None if pool.cells is None else Rows(*points[:3], categories=points.categories),
        )

    @property
    def n_features(self) -> int:
        return len(self.origin)

    def only_on(self, rows: RowSource) -> Self:
        """With the subsample, or its points, in place of all rows."""
        resolution = self.subsample_target(1).resolution
        return replace(self, rows=rows, subsample=rows, subsampled=False, resolution=resolution)

    def starter_for(self, cases: Cases, rng: np.random.Generator) -> Starter:
        """For another table like this one, from as many of its rows as a subsample holds."""
        some = cases.take(rng.permutation(len(cases.X))[: _SUBSAMPLE_ROWS[1]])
        points = some._replace(X=some.X - self.origin).as_points()
        return Starter(*points[:3], rng, noise=self.noise_box is not None, categories=points.categories)

    def with_start(self, start_moments: Callable[[Floats, Floats], Moments]) -> Self:
        """The rows that the partition leaves out start as noise."""
        start, total = start_moments(self.origin, self.starter.variances), self.rows.total_weight
        noise = (
            0.0 if self.noise_box is None else max(total - start.gaussians.counts.sum(), LEAST_NOISE * total)
        )
        return replace(self, start=start._replace(noise=np.array([noise])))

    def with_objectives(self, objectives: Mapping[int, Objective]) -> Self:
        """Set what is maximised at each K, given in the user's units."""
        return replace(self, objectives={count: self._centred(each) for count, each in objectives.items()})

    def objective(self, n_components: int) -> Objective:
        """A K that is fitted only to be split has the plain likelihood."""
        return self.objectives.get(n_components) or self._centred(Objective())

    def target(self, n_components: int) -> Target:
        return Target(self.rows, self.objective(n_components), self.resolution)

    def subsample_target(self, n_components: int) -> Target:
        # The subsample favours a small far cluster, by a factor that is not known.
        share = min(1.0, 4 * self.subsample.n_rows / self.rows.n_rows)
        resolution = self.resolution._replace(rows_per_weight=self.resolution.rows_per_weight * share)
        return Target(self.subsample, self.objective(n_components), resolution)

    def _centred(self, objective: Objective) -> Objective:
        prior = objective.prior and replace(objective.prior, mean=objective.prior.mean - self.origin)
        widths = None if self.noise_box is None else np.ptp(self.noise_box, axis=0)
        places = None if self.starter.categories is None else self.starter.categories.places
        return objective._replace(prior=prior, noise_widths=widths, places=places)


def _coreset(pool: Cases, remoteness: Floats, size: int, rng: np.random.Generator) -> Cases:
    """About `size` reweighted rows, with far and labelled ones favoured (Bachem, Lucic & Krause 2018)."""
    mass = pool.weights * (3 / pool.weights.sum() + remoteness / (pool.weights @ remoteness + 1e-300))
    if pool.allowed is not None:
        mass += pool.owned @ (1 / np.maximum(pool.owned.sum(axis=0), 1)) / pool.allowed.shape[1]
    chances = np.minimum(size * mass / mass.sum(), 1.0)
    chosen = np.flatnonzero(np.diff(np.floor(np.cumsum(chances) + rng.random()), prepend=0))
    return pool.take(chosen)._replace(weights=pool.weights[chosen] / chances[chosen])
