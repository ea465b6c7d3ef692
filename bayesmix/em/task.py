"""Everything that a search works on: the rows, a few of them to scout on, and what to maximise at each K."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from bayesmix.core.arrays import Bools, Floats, Ints
from bayesmix.data.blocks import subsample_positions
from bayesmix.em.expectation import Rows, RowSource
from bayesmix.em.loop import Target
from bayesmix.em.maximisation import Objective
from bayesmix.em.spurious import Resolution
from bayesmix.em.starts import Starter

_SCOUT_ROWS = (2000, 6000)
_SCOUT_ROWS_PER_FEATURE = 100
_MOST_SORTED_ROWS = 20_000
_FINEST = 1e-10  # of a component's standard deviation, against its column's


class Cases(NamedTuple):
    """Rows in the user's units, NaN where a cell is empty."""

    X: Floats
    weights: Floats
    allowed: Bools | None = None  # (n, K), the components that each row may belong to
    start: Floats | Bools | None = None  # (n, K), responsibilities to start from

    def take(self, rows: Ints | Bools) -> "Cases":
        return Cases(*(None if part is None else part[rows] for part in self))  # type: ignore[arg-type]

    def counted(self) -> "Cases":
        """Without the rows of weight 0."""
        return self if self.weights.all() else self.take(self.weights > 0)


@dataclass(frozen=True)
class Task:
    """EM works on rows less `origin`. Starts race on `scout`, which is `subsampled` if they are many."""

    rows: RowSource
    scout: RowSource
    subsampled: bool
    starter: Starter
    origin: Floats
    resolution: Resolution
    noise_box: Floats | None
    n_classes: int  # components that labels are known for
    objectives: Mapping[int, Objective] = field(default_factory=dict)

    @classmethod
    def of(cls, cases: Cases, grid: Floats | float = 0.0, *, noise: bool = False, seed: int = 0) -> Self:
        """The task for rows in memory. `grid` is the step that each column is rounded to, or 0."""
        box = bounding_box(cases.X) if noise else None
        cases = distinct(cases)
        everyone = cases.allowed is not None or len(cases.X) <= _MOST_SORTED_ROWS
        pool = cases if everyone else cases.take(subsample_positions(len(cases.X)))
        return cls.around(Rows(*cases[:3], middle(pool)), pool, grid, box, seed)

    @classmethod
    def around(
        cls, rows: RowSource, pool: Cases, grid: Floats | float, box: Floats | None, seed: int
    ) -> Self:
        """The task for any `rows` that are centred on the `middle` of `pool`, a uniform sample of them."""
        if box is not None and not (box[1] > box[0]).all():
            raise ValueError(
                f"noise=True needs a range in every column, but column {np.argmin(box[1] > box[0])} is constant. "
                "Leave it out."
            )
        origin, rng = middle(pool), np.random.default_rng(seed)
        pool = pool._replace(X=pool.X - origin)
        squares = np.nan_to_num(pool.X) ** 2
        variances = pool.weights @ squares / pool.weights.sum()
        size = int(np.clip(max(_SCOUT_ROWS_PER_FEATURE * len(origin), len(pool.X) // 25), *_SCOUT_ROWS))
        n_classes, subsampled = 0, len(pool.X) > 1.5 * size
        if pool.allowed is not None:
            owners = np.flatnonzero(pool.allowed[~pool.allowed.all(axis=1)].any(axis=0))
            n_classes = int(owners.max(initial=-1)) + 1
        if subsampled:
            pool = _coreset(pool, squares @ (1 / np.where(variances > 0, variances, 1)), size, rng)
            pool = pool._replace(weights=pool.weights * (rows.total_weight / pool.weights.sum()))
        scout = rows if isinstance(rows, Rows) and not subsampled else Rows(*pool[:3])
        starter = Starter(*pool.take(rng.permutation(len(pool.X)))[:3], rng, noise=box is not None)
        resolution = Resolution(
            _FINEST**2 * variances + np.spacing(origin) ** 2,
            np.broadcast_to(np.square(grid) / 12, origin.shape),
            max(1.0, rows.n_rows / rows.total_weight),
        )
        return cls(rows, scout, subsampled, starter, origin, resolution, box, n_classes)

    @property
    def n_features(self) -> int:
        return len(self.origin)

    @property
    def in_memory(self) -> bool:
        return isinstance(self.rows, Rows)

    def with_objectives(self, objectives: Mapping[int, Objective]) -> Self:
        """Set what is maximised at each K, given in the user's units."""
        return replace(self, objectives={count: self._centred(each) for count, each in objectives.items()})

    def objective(self, n_components: int) -> Objective:
        """A K that is only a stepping stone to the next has the plain likelihood."""
        return self.objectives.get(n_components) or self._centred(Objective())

    def identities(self, n_components: int) -> Ints:
        """A code for each component, equal for those that neither labels, weights nor prior tell apart."""
        objective = self.objective(n_components)
        if not objective.distinguishes_components:
            return np.zeros(n_components, dtype=int)
        traits = [
            np.minimum(np.arange(n_components), self.n_classes),
            objective.known_weights,
            *(objective.penalty or ()),
        ]
        rows = np.hstack([trait.reshape(n_components, -1) for trait in traits if trait is not None])
        return np.unique(rows, axis=0, return_inverse=True)[1].ravel()

    def target(self, n_components: int) -> Target:
        return Target(self.rows, self.objective(n_components), self.resolution)

    def scout_target(self, n_components: int) -> Target:
        # A small far group is over-represented among the scouts, by a factor that is not known.
        share = min(1.0, 4 * self.scout.n_rows / self.rows.n_rows)
        resolution = self.resolution._replace(rows_per_weight=self.resolution.rows_per_weight * share)
        return Target(self.scout, self.objective(n_components), resolution)

    def _centred(self, objective: Objective) -> Objective:
        penalty = objective.penalty and objective.penalty._replace(mean=objective.penalty.mean - self.origin)
        widths = None if self.noise_box is None else np.ptp(self.noise_box, axis=0)
        return objective._replace(penalty=penalty, noise_widths=widths)


def middle(cases: Cases) -> Floats:
    """The mean of each column's measured cells, summed about one of them so that an offset costs no digits."""
    anchor = np.nan_to_num(np.fmin.reduce(cases.X, axis=0))
    measured = cases.weights @ ~np.isnan(cases.X)
    return anchor + cases.weights @ np.nan_to_num(cases.X - anchor) / np.maximum(measured, 1e-300)


def bounding_box(X: Floats) -> Floats:
    return np.array([np.fmin.reduce(X, axis=0), np.fmax.reduce(X, axis=0)])


def distinct(cases: Cases) -> Cases:
    """Sorted rows with copies merged, so that neither their order nor how a weight is written steers a search."""
    if len(cases.X) > _MOST_SORTED_ROWS:
        return cases
    keys = np.where(np.isnan(cases.X), np.inf, cases.X)
    keys = keys if cases.allowed is None else np.hstack([keys, cases.allowed])
    order = np.lexsort(keys.T)
    firsts = np.flatnonzero(np.append(True, (keys[order[1:]] != keys[order[:-1]]).any(axis=1)))
    return cases.take(order[firsts])._replace(weights=np.add.reduceat(cases.weights[order], firsts))


def _coreset(pool: Cases, remoteness: Floats, size: int, rng: np.random.Generator) -> Cases:
    """About `size` reweighted rows, with far and labelled ones favoured (Bachem, Lucic & Krause 2018)."""
    masses = [
        3 * pool.weights / pool.weights.sum(),
        pool.weights * remoteness / (pool.weights @ remoteness + 1e-300),
    ]
    if pool.allowed is not None:
        owned = pool.allowed & ~pool.allowed.all(axis=1, keepdims=True)
        masses.append(owned @ (1 / np.maximum(owned.sum(axis=0), 1)) / owned.shape[1])
    mass = np.sum(masses, axis=0)
    chances = np.minimum(size * mass / mass.sum(), 1.0)
    chosen = np.flatnonzero(np.diff(np.floor(np.cumsum(chances) + rng.random()), prepend=0))
    return pool.take(chosen)._replace(weights=pool.weights[chosen] / chances[chosen])
