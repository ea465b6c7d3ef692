"""Rows made ready for EM: centred, with points to search on and a maker of starts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayesmix.core.arrays import Floats
from bayesmix.data.blocks import SUBSAMPLE_ROWS, subsample_positions
from bayesmix.em.batch import Moments
from bayesmix.em.cases import MOST_SORTED_ROWS, Cases, bounding_box
from bayesmix.em.expectation import PackedRows, RowSource
from bayesmix.em.loop import Target
from bayesmix.em.maximisation import Objective
from bayesmix.em.spurious import FEW_DIGITS
from bayesmix.em.starts import LATENT_CLASS_STARTS, LEAST_NOISE, Starter
from bayesmix.spec.plan import Plan, plan_for_rows

ObjectiveOf = Callable[[int], Objective]  # what is maximised at each K, in the user's units


@dataclass(frozen=True)
class Training:
    """EM works on rows less `origin`.

    Attributes
    ----------
    rows : as they were observed
    points : what starts are compared on
        A plausible point for each row, or for each of a weighted subsample. Few exact rows are their own points.
    start : the statistics of the user's partition, if there is one
    """

    rows: RowSource
    points: RowSource
    starter: Starter
    plan: Plan
    origin: Floats
    variances: Floats
    noise_box: Floats | None
    inexact: bool
    objective_of: ObjectiveOf
    start: Moments | None = None
    diagonal: bool = False  # as in `Objective`

    @classmethod
    def of(cls, cases: Cases, objective_of: ObjectiveOf, *, noise: bool = False, seed: int = 0) -> Self:
        """For rows in memory."""
        merged = cases.distinct()
        everyone = merged.allowed is not None or len(merged.X) <= MOST_SORTED_ROWS
        pool = merged if everyone else merged.take(subsample_positions(len(merged.X), SUBSAMPLE_ROWS))
        box = bounding_box(cases.X) if noise else None
        training = cls.around(PackedRows(merged, pool.middle()), pool, objective_of, box, seed)
        return training if cases.start is None else training.with_start(cases.start_moments)

    @classmethod
    def around(
        cls, rows: RowSource, pool: Cases, objective_of: ObjectiveOf, box: Floats | None, seed: int
    ) -> Self:
        """For any `rows` that are centred on the middle of `pool`, a uniform sample of them."""
        if box is not None and not (box[1] > box[0]).all():
            raise ValueError(
                f"noise=True needs a range in every column, but column {np.argmin(box[1] > box[0])} is constant. "
                "Leave it out."
            )
        origin, rng = pool.middle(), np.random.default_rng(seed)
        squares = np.fmax((pool.X - origin) ** 2, 0)
        variances = pool.weights @ squares / pool.weights.sum()
        plan = _plan(pool, rows.n_rows)
        if subsampled := len(pool.X) > plan.search_rows:
            remoteness = squares @ (1 / np.where(variances > 0, variances, 1))
            pool = _coreset(pool, remoteness, plan.search_rows, rng)
            pool = pool._replace(weights=pool.weights * (rows.total_weight / pool.weights.sum()))
        some, inexact = pool._replace(X=pool.X - origin).as_points(), pool.cells is not None
        are_points = isinstance(rows, PackedRows) and not (subsampled or inexact)
        points = rows if are_points else PackedRows(some, 0 * origin)
        starter = Starter(some.take(rng.permutation(len(some.X))), rng, noise=box is not None)
        return cls(rows, points, starter, plan, origin, variances, box, inexact, objective_of)

    @property
    def n_features(self) -> int:
        return len(self.origin)

    def n_starts(self, usual: int) -> int:
        """How many starts a model gets, or keeps after short runs, which rank the maxima of latent classes poorly."""
        return usual if self.n_features else LATENT_CLASS_STARTS

    def starter_for(self, cases: Cases, rng: np.random.Generator) -> Starter:
        """For another table like this one, from as many of its rows as a subsample holds."""
        some = cases.take(rng.permutation(len(cases.X))[: self.plan.search_rows])
        points = some._replace(X=some.X - self.origin).as_points()
        return Starter(points, rng, noise=self.noise_box is not None)

    def with_start(self, start_moments: Callable[[Floats, Floats], Moments]) -> Self:
        """The rows that the partition leaves out start as noise."""
        start, total = start_moments(self.origin, self.variances), self.rows.total_weight
        noise = max(total - start.gaussians.counts.sum(), LEAST_NOISE * total) * (self.noise_box is not None)
        return replace(self, start=start._replace(noise=np.array([noise])))

    def target(self, n_components: int) -> Target:
        objective, categories = self.objective_of(n_components), self.starter.categories
        centred = objective._replace(
            prior=objective.prior and replace(objective.prior, mean=objective.prior.mean - self.origin),
            noise_widths=None if self.noise_box is None else np.ptp(self.noise_box, axis=0),
            diagonal=self.diagonal and not objective.class_types,
            places=None if categories is None else categories.places,
        )
        least_variances = FEW_DIGITS**2 * self.variances + np.spacing(self.origin) ** 2
        rows_per_weight = max(1.0, self.rows.n_rows / self.rows.total_weight)
        return Target(self.rows, centred, self.plan, least_variances, rows_per_weight)

    def points_target(self, n_components: int) -> Target:
        target = self.target(n_components)
        # The subsample favours a small far cluster, by a factor that is not known.
        share = min(1.0, 4 * self.points.n_rows / self.rows.n_rows)
        return target._replace(rows=self.points, rows_per_weight=target.rows_per_weight * share)


def _plan(pool: Cases, n_rows: int) -> Plan:
    """Copies of an inexact row, or of a row of categories, are worked out once."""
    if pool.cells is None:
        return plan_for_rows(pool.X, None, pool.categories, n_rows if pool.X.shape[1] else len(pool.X))
    n_packed = max(len(pool.X), round(n_rows * len(pool.X) / pool.n_informative))
    plan = plan_for_rows(pool.X, pool.cells, pool.categories, n_packed)
    return replace(plan, inexact_seconds=plan.inexact_seconds * len(pool.cells.distinct[0]) / len(pool.X))


def _coreset(pool: Cases, remoteness: Floats, size: int, rng: np.random.Generator) -> Cases:
    """About `size` reweighted rows, with far and labelled ones favoured (Bachem, Lucic & Krause 2018)."""
    mass = pool.weights * (3 / pool.weights.sum() + remoteness / (pool.weights @ remoteness + 1e-300))
    if pool.allowed is not None:
        mass += pool.owned @ (1 / np.maximum(pool.owned.sum(axis=0), 1)) / pool.allowed.shape[1]
    chances = np.minimum(size * mass / mass.sum(), 1.0)
    chosen = np.flatnonzero(np.diff(np.floor(np.cumsum(chances) + rng.random()), prepend=0))
    return pool.take(chosen)._replace(weights=pool.weights[chosen] / chances[chosen])
