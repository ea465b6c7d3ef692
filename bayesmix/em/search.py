"""The search over K and covariance type.

1. At each K, every type runs a few steps from an agglomeration and from k-means++.
2. Splits of the best fit with one component fewer join them, and each type climbs to a maximum.
3. The cells near the top are challenged by many more starts, until the leaders have all been.
4. The leaders are converged to the full tolerance, and a winner on a plateau is tried from its two ends.

Within a round the values of K are independent, and run through joblib.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.covariance_types import SPHERICAL
from bayesmix.em.batch import FORMS, TYPES, Fits, Starts, Status, join, take
from bayesmix.em.criteria import bic_and_icl
from bayesmix.em.loop import PATIENCE, Stopping, climb
from bayesmix.em.racing import NESTS, best_of, entries, heat, nested_leaders, settle
from bayesmix.em.task import Task

# These follow any change of a column's units, so their help does not cost a richer type that property.
_HELPERS = np.array([[kind.code for kind in TYPES].index(code) for code in ("EEI", "VVI", "EEE")])
_HEAT_STEPS = 6
_CHALLENGE_STEPS = 9
_CHALLENGED = 3  # cells at the top of the table
_MOST_CHALLENGES = 4
_LOOSER = 1e4  # the tolerance of a cell that is out of contention, against the user's
_FEWER_STEPS = 40

Cells = dict[int, Fits]  # for each K, the best fit of each type
Picked = dict[int, Ints]  # for each K, some types


class Outcome(NamedTuple):
    cells: Cells
    polished: set[tuple[int, int]]  # the (K, type) that were run to the full tolerance


class Search:
    """One search of the `wanted` cells. `advance` is told each share of the work as it is done."""

    def __init__(
        self,
        task: Task,
        wanted: Picked,
        tol: float,
        max_iter: int,
        seed: int,
        n_jobs: int | None = None,
        advance: Callable[[float], None] = lambda share: None,
    ) -> None:
        self.task, self.wanted, self.seed, self.n_jobs, self.advance = task, wanted, seed, n_jobs, advance
        self.tight = Stopping(tol, PATIENCE, max_iter)
        self.loose = Stopping(tol * _LOOSER, 1, max_iter, max(max_iter // _FEWER_STEPS, 12))
        self.cells: Cells = {}
        self._stepping_stones: Cells = {}
        self._collapses = {count: np.zeros(len(TYPES), dtype=int) for count in wanted}
        self._polished: dict[tuple[int, int], float] = {}

    def run(self, *, thorough: bool = True) -> Outcome:
        self._explore()
        challenged: set[tuple[int, int]] = set()
        for turn in range(_MOST_CHALLENGES if thorough else 0):
            leaders = [cell for cell in self._leaders(3 * self._margin)[:_CHALLENGED] if cell[0] > 1]
            if not (fresh := set(leaders or self._empty_cells()) - challenged):
                break
            challenged |= fresh
            self._challenge(_by_count(fresh), turn)
        self.advance(0.2)
        self._polish_leaders()
        if thorough:
            self._cross_ridge()
            self._polish_leaders()
        self.advance(0.1)
        cells = {count: self._finished(count) for count in self.wanted}
        return Outcome(cells, set(filter(self._is_polished, self._polished)))

    @property
    def _margin(self) -> float:
        """How far below the best BIC a loosely converged cell could still win."""
        return 3 + 10 * self.loose.tol * self.task.rows.total_weight

    def _each(
        self, job: Callable[..., Fits], arguments: Mapping[int, tuple[Any, ...]], share: float = 0
    ) -> Cells:
        parallel = Parallel(self.n_jobs) if self.task.in_memory else Parallel(backend="sequential")
        calls = (delayed(job)(self.task, count, *rest) for count, rest in self._counted(arguments, share))
        return dict(zip(arguments, parallel(calls), strict=True))

    def _counted(self, arguments: Mapping[int, Any], share: float) -> Iterable[tuple[int, Any]]:
        for count, rest in arguments.items():
            yield count, rest
            self.advance(share * count / sum(arguments))

    def _explore(self) -> None:
        kinds = {count: self._with_helpers(each) for count, each in self.wanted.items()}
        ladder = {count - 1: each for count, each in kinds.items() if count > 1} | kinds
        self.task.starter.prepare(max(ladder))
        opening = {count: (each, self.loose, self.seed) for count, each in ladder.items()}
        opened = self._each(_open, opening, 0.1)
        self._stepping_stones = {count: best_of(opened[count]) for count in ladder.keys() - kinds.keys()}
        growing = {count: (opened[count], opened.get(count - 1), self.loose) for count in kinds}
        self.cells = self._each(_grow, growing, 0.6)

    def _with_helpers(self, kinds: Ints) -> Ints:
        """Simpler types often find the partition that a richer one misses."""
        if self.task.subsampled or any(each.groups for each in self.task.objectives.values()):
            return kinds
        return np.union1d(kinds, _HELPERS[NESTS[kinds[:, None], _HELPERS].any(axis=0)])

    def _challenge(self, picked: Picked, turn: int) -> None:
        known = self._stepping_stones | self.cells
        n_random = 2 if len(self.wanted) > 2 else 8
        stopping = self.loose._replace(tol=self.loose.tol / 10, max_steps=2 * (self.loose.max_steps or 0))
        arguments = {
            count: (
                kinds,
                [known.get(count + step) for step in (-1, 0, 1)],
                stopping,
                n_random,
                [self.seed, turn],
            )
            for count, kinds in picked.items()
        }
        self.cells |= self._each(_challenge, arguments)

    def _polish_leaders(self) -> None:
        while rough := [cell for cell in self._leaders(self._margin) if not self._is_polished(cell)]:
            self._polish(_by_count(rough))

    def _cross_ridge(self) -> None:
        """Short runs cannot rank the maxima on a plateau, so the winner's lopsided rivals run to the end."""
        for count, kind in self._leaders(0)[:1]:
            winner, objective = _of_kinds(self.cells[count], kind), self.task.objective(count)
            if shares := self.task.starter.lopsided(take(winner.parameters, 0), objective):
                starts = entries(
                    objective, self.task.starter.moments(shares, objective), [winner.kinds] * len(shares)
                )
                rivals = climb(self.task.target(count), starts, self.tight)
                # Another way up to the same maximum is no reason to change.
                better = (
                    rivals.objective > winner.objective + self.loose.tol * self.task.rows.total_weight / 1e3
                )
                self.cells[count] = best_of(self.cells[count], take(rivals, better))

    def _polish(self, picked: Picked) -> None:
        """A loose fit may have been on its way to a collapse, and the richer types must keep up with a sound one."""
        self.cells |= self._each(
            _polish, {count: (kinds, self.cells[count], self.tight) for count, kinds in picked.items()}
        )
        for count, kinds in picked.items():
            fits = _of_kinds(self.cells[count], kinds)
            self._polished |= {
                (count, kind): value for kind, value in zip(fits.kinds.tolist(), fits.objective, strict=True)
            }
            self._collapses[count][fits.kinds[~fits.sound]] += 1
        self.cells |= self._each(
            _repair, {count: (self.cells[count], self.loose, self._collapses[count]) for count in picked}
        )

    def _is_polished(self, cell: tuple[int, int]) -> bool:
        return bool(self._polished.get(cell) == _of_kinds(self.cells[cell[0]], cell[1]).objective[0])

    def _leaders(self, margin: float) -> list[tuple[int, int]]:
        """The best cell by BIC, the best by ICL, and then the rest within `margin` of the best BIC."""
        cells, scores = [], []
        for count, kinds in self.wanted.items():
            fits = _of_kinds(self.cells[count], kinds)
            fits = take(fits, fits.sound)
            cells += [(count, kind) for kind in fits.kinds.tolist()]
            scores.append(bic_and_icl(self.task, fits))
        if not cells:
            return []
        bic, icl = np.concatenate(scores, axis=1)
        order = np.argsort(-bic, kind="stable")[: (bic >= bic.max() - margin).sum()]
        return list(dict.fromkeys(cells[at] for at in (order[0], icl.argmax(), *order[1:])))

    def _empty_cells(self) -> list[tuple[int, int]]:
        """If no cell has a fit, those of the smallest K."""
        count = min(self.wanted)
        return (
            [] if count == 1 or self._leaders(0) else [(count, kind) for kind in self.wanted[count].tolist()]
        )

    def _finished(self, count: int) -> Fits:
        fits = _of_kinds(self.cells[count], self.wanted[count])
        trailing = fits.sound & (nested_leaders(fits, self.task.objective(count)) >= 0)
        return fits._replace(status=np.where(trailing, Status.BELOW_NESTED, fits.status))


def _by_count(cells: Iterable[tuple[int, int]]) -> Picked:
    ordered = sorted(cells)
    return {count: np.array([kind for at, kind in ordered if at == count]) for count, _ in ordered}


def _of_kinds(fits: Fits, kinds: Ints | int) -> Fits:
    return take(fits, np.isin(fits.kinds, kinds))


def _best_by_bic(task: Task, fits: Fits | None, most: int = 1) -> list[Starts]:
    """The leading sound fits, one by one."""
    if fits is None:
        return []
    order = np.argsort(-np.where(fits.sound, bic_and_icl(task, fits)[0], -np.inf), kind="stable")
    return [take(Starts(fits.kinds, fits.parameters), at) for at in order[:most] if fits.sound[at]]


def _heat(task: Task, count: int, starts: list[tuple[Floats, Ints]], steps: int, stopping: Stopping) -> Fits:
    """Race each pair of responsibilities and the types that start from them."""
    shares, kinds = zip(*(start for start in starts if len(start[1])), strict=True)
    moments = task.starter.moments(list(shares), task.objective(count))
    return heat(task, moments, kinds, steps * (2 if task.subsampled else 1), stopping)


def _open(task: Task, count: int, kinds: Ints, stopping: Stopping, seed: int) -> Fits:
    starter, rng, masked = task.starter, np.random.default_rng([seed, count]), task.objective(count).masked
    if count == 1:
        return _heat(task, count, [(starter.whole(), kinds)], _HEAT_STEPS, stopping)
    spherical = (FORMS[kinds] == SPHERICAL) & (task.n_features > 1)
    starts = [
        (starter.merged(count), kinds),
        (starter.k_means(count, rng, "standard", masked), kinds[~spherical]),
    ]
    if spherical.any():
        starts.append((starter.k_means(count, rng, "raw", masked), kinds[spherical]))
    return _heat(task, count, starts, _HEAT_STEPS, stopping)


def _grow(task: Task, count: int, opened: Fits, smaller: Fits | None, stopping: Stopping) -> Fits:
    kinds, starts = np.unique(opened.kinds), []
    for parent in _best_by_bic(task, smaller):
        splits = task.starter.split(parent.parameters, task.objective(count), raw=False, thorough=False)
        starts += [(shares, kinds) for shares in splits]
    if starts:
        opened = join([opened, _heat(task, count, starts, _HEAT_STEPS, stopping)])
    return settle(task, opened, stopping, width=2)


def _challenge(
    task: Task,
    count: int,
    kinds: Ints,
    neighbours: list[Fits | None],
    stopping: Stopping,
    n_random: int,
    seed: list[int],
) -> Fits:
    starter, objective, rng = task.starter, task.objective(count), np.random.default_rng([*seed, count])
    smaller, level, larger = neighbours
    raw = bool((FORMS[kinds] == SPHERICAL).all())
    shares = [starter.responsibilities(fit.parameters, objective) for fit in _best_by_bic(task, level, 4)]
    for parent in _best_by_bic(task, smaller):
        shares += starter.split(parent.parameters, objective, raw=raw, thorough=True)
    for parent in _best_by_bic(task, larger):
        shares += starter.pruned(parent.parameters, objective)
    for units in ("raw" if raw else "standard", "sphered") * (n_random // 2):
        shares.append(starter.k_means(count, rng, units, objective.masked))
    pool = _heat(task, count, [(each, kinds) for each in shares], _CHALLENGE_STEPS, stopping)
    return settle(task, pool, stopping, level, width=2)


def _polish(task: Task, count: int, kinds: Ints, cells: Fits, stopping: Stopping) -> Fits:
    polished = climb(task.target(count), _of_kinds(cells, kinds), stopping)
    return best_of(take(cells, ~np.isin(cells.kinds, kinds)), polished)


def _repair(task: Task, count: int, cells: Fits, stopping: Stopping, collapses: Ints) -> Fits:
    # A type that had no fit before has had its chances.
    spent = np.isin(np.arange(len(TYPES)), cells.kinds[~cells.sound]) & (collapses == 0)
    return settle(task, take(cells, slice(0)), stopping, cells, retired=spent | (collapses > 1))
