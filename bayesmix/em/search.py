"""The search over K and covariance type.

1. At each K, every type runs a few steps from an agglomeration and from k-means++.
2. Splits of the best fit with one component fewer join them, and each type climbs to a maximum.
3. The leading models get many more starts. With many columns, the best also has its components moved in turn.
4. The leaders run to the full tolerance, and the best is restarted with unequal weights.

Two things keep a large search short. With many columns, a type that is far behind at one K starts at the next
only from the best partition of the others. With many rows, the first two stages see only a subsample. In both
cases a model goes on only while it could still lead.

Where the user is to compare the models, every one counts as a leader, and may get `n_init` starts that all run to
the end.

On intervals or errors a step is costly unless the covariances are diagonal. There the first two stages run
twice: for every type on points that stand in for the rows, and for two diagonal types on the rows themselves.

Within a stage the values of K are independent, and a long search runs them through joblib.
"""

from collections.abc import Callable, Iterator, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed

from bayesmix.core.arguments import whole_number
from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.covariance_types import ALL_TYPES, FULL
from bayesmix.em.batch import FORMS, SHARED, TYPES, Fits, Parameters, Starts, Status, join, take
from bayesmix.em.criteria import bic_and_icl
from bayesmix.em.expectation import RowSource
from bayesmix.em.loop import PATIENCE, Stopping, climb
from bayesmix.em.multistart import (
    NESTS,
    best_of,
    nested_leaders,
    restart_trailing,
    run_to_convergence,
    short_em,
    starts_from,
)
from bayesmix.em.training import Training

TOL = 1e-8
MAX_ITER = 1000
_MANY_COMPONENTS = 15
# Simpler types often find the partition that a richer one misses. These follow any change of a column's units,
# so their help does not cost the richer type that property.
_HELPERS = np.array([[each.code for each in TYPES].index(code) for code in ("EEI", "VVI", "EEE")])
_DIAGONAL = _HELPERS[:2]
_SHORT_STEPS = 6  # two accelerated cycles; ranking the many starts of a leader takes a third
_MOST_COMPARED = 30  # models: as many as a paper's table holds
_MOST_COMPARED_ROWS = 5000
_STARTS_AT_ONCE = 10
LATENT_CLASS_STARTS = 10  # they have many maxima, and no other types to help
_LEADERS = 3  # the best by BIC, the best by ICL, and a runner-up
# A model that is out of contention needs its BIC only to within a few points.
_LOOSER, _FEWER_STEPS = 1e4, 40
# On inexact or many rows, models run in ever longer rounds. One stays in while ten more such rounds could make it lead.
_ROUNDS, _ROUNDS_AHEAD = (1, 3, 6, 12, 24), 10
# Their maximum may lie at a variance of 0, or at a mean far past a limit, which EM nears only as 1 / steps.
_LOOSER_IF_INEXACT = 100
_NO_STEP = Stopping(0, 1, max_iter=1)  # only the E-step of a start
# With so many times the subsample's rows, a step on all of them costs more than a whole run on the subsample.
_MANY_SUBSAMPLES = 3
# From so many features, and rows times their square, it is arithmetic that takes the time, and not calls.
_WIDE, _COSTLY_STEP = 8, 100_000
_COUNTS_AT_ONCE = 2
_MOST_SWAP_ROUNDS, _SWAPS_A_ROUND = 6, 8  # with more components than swaps, one round may well miss
_WORTH_WORKERS = 1e9  # of `_work`: about five seconds, of which starting the workers takes two
_REACH = 0.25  # of BIC a row
# One type for each way in which clusters can differ. Among them they find the partitions for the rest.
_SCOUTS = np.array([ALL_TYPES.index(code) for code in ("VVI", "EEE", "VVV")])

TypesByCount = dict[int, Ints]


class Options(NamedTuple):
    """A search that is not `thorough` gives its leaders no further starts. `advance` is told each share done.

    With `compared`, a short search on few rows treats every model as a leader. Any `n_init` does so too.
    """

    tol: float = TOL
    max_iter: int = MAX_ITER
    seed: int = 0
    n_jobs: int | None = None
    thorough: bool = True
    advance: Callable[[float], None] = lambda share: None
    compared: bool = False
    n_init: int = 0

    def stopping(self, training: Training) -> Stopping:
        return Stopping(
            self.tol * (1 if training.points is None else _LOOSER_IF_INEXACT), PATIENCE, self.max_iter
        )


def check_stopping(tol: object, max_iter: object) -> None:
    whole_number(max_iter, "max_iter")
    if not isinstance(tol, Real) or not 0 <= float(tol) < np.inf:
        raise ValueError(f"tol={tol!r} must be a number, 0 or more.")


class Search:
    """One search of the `wanted` models. `fits` holds the best fit of each type, for each K."""

    def __init__(self, training: Training, wanted: TypesByCount, options: Options) -> None:
        self.training, self.wanted, self.options = training, wanted, options
        self.tight = options.stopping(training)
        self.loose = Stopping(
            options.tol * _LOOSER, 1, options.max_iter, max(options.max_iter // _FEWER_STEPS, 12)
        )
        self.fits: dict[int, Fits] = {}
        self._polished: dict[tuple[int, int], float] = {}
        self._all_lead = bool(options.n_init) or (options.compared and _is_short(training, wanted))
        # To ask for all the cores is to ask for speed, which workers give only to a long search.
        self._in_parallel = training.rows.in_memory and (
            (options.n_jobs or 0) >= 0 or _work(training, wanted, options) > _WORTH_WORKERS
        )
        self._many_rows = (
            training.rows.n_rows > _MANY_SUBSAMPLES * training.subsample.n_rows
            and training.points is None
            and sum(map(len, wanted.values())) > _LEADERS
            and not self._all_lead
        )

    def run(self) -> Iterator[tuple[Fits, list[bool]]]:
        """For each K, the wanted fits and whether each was run to the full tolerance."""
        if self.training.points is not None:
            self._explore_inexact(self.training.points)
            self._continue_contenders()
        elif self._many_rows:
            rough = self._explore(self.training.only_on(self.training.subsample), self.wanted, 0.5)
            self.fits = rough | self._each(
                _on_all_rows, {count: (rough[count],) for count in self.wanted}, share=0.2
            )
            self._continue_contenders()
        else:
            self.fits = self._explore(self.training, self.wanted, 0.7)
        if self.options.thorough:
            self._restart_leaders()
        self.options.advance(0.2)
        self._polish_leaders()
        if self.options.n_init:
            self._add_random_starts()
            self._polish_leaders()
        if self.options.thorough:
            self._restart_with_unequal_weights()
            self._polish_leaders()
        self.options.advance(0.1)
        for count, types in self.wanted.items():
            fits = _of_types(self.fits[count], types)
            trailing = fits.sound & (nested_leaders(fits, self.training.objective(count)) >= 0)
            polished = [self._is_polished(count, index) for index in fits.types.tolist()]
            yield fits._replace(status=np.where(trailing, Status.BELOW_NESTED, fits.status)), polished

    @property
    def _margin(self) -> float:
        """How far below the best BIC a loosely converged model could still win."""
        slack = self.loose.tol * self.training.rows.total_weight
        # On many rows the rounds have shown how much each model still gains.
        return np.inf if self._all_lead else 3 + 10 * (min(slack, 1) if self._many_rows else slack)

    def _each(
        self,
        job: Callable[..., Fits],
        arguments: Mapping[int, tuple[Any, ...]],
        training: Training | None = None,
        share: float = 0,
    ) -> dict[int, Fits]:
        training = training or self.training

        def calls() -> Iterator[Any]:
            for count, rest in arguments.items():
                yield delayed(job)(training, count, *rest)
                self.options.advance(share * count / sum(arguments))

        parallel = Parallel(self.options.n_jobs) if self._in_parallel else Parallel(backend="sequential")
        return dict(zip(arguments, parallel(calls()), strict=True))

    def _explore(self, training: Training, wanted: TypesByCount, share: float) -> dict[int, Fits]:
        types = {count: _with_helpers(training, each) for count, each in wanted.items()}
        training.starter.prepare(max(types))
        if self._all_lead or not is_wide(training.rows.n_rows, training.n_features):
            return self._from_starts(training, types, {}, share)
        counts, total = sorted(types), sum(types)
        fits = self._from_starts(training, {counts[0]: types[counts[0]]}, {}, share * counts[0] / total)
        for at in range(1, len(counts), _COUNTS_AT_ONCE):
            wave = counts[at : at + _COUNTS_AT_ONCE]
            table = _bic_table(training, [fits[count] for count in counts[:at]])
            active = {count: _worth_starting(training, types[count], table) for count in wave}
            fits |= self._from_starts(training, active, fits, share * sum(wave) / total)
            idle = {count: np.setdiff1d(types[count], active[count]) for count in wave}
            best = _bic_table(training, [fits[count] for count in counts if count in fits]).max()
            following = {
                count: (each, fits[count], best, self.loose) for count, each in idle.items() if len(each)
            }
            fits |= self._each(_from_best_partition, following, training)
        return fits

    def _from_starts(
        self, training: Training, types: TypesByCount, done: dict[int, Fits], share: float
    ) -> dict[int, Fits]:
        """Each K also needs a fit at K − 1 to split, which is a rough one unless it is `done`."""
        needed = {
            count - 1: each for count, each in types.items() if count > 1 and count - 1 not in done
        } | types
        starting = {count: (each, self.loose, self.options.seed) for count, each in needed.items()}
        first = self._each(_first_starts, starting, training, share / 7)
        splitting = {count: (first[count], (done | first).get(count - 1), self.loose) for count in types}
        rough = {count: best_of(first[count]) for count in needed.keys() - types.keys()}
        return rough | self._each(_with_splits, splitting, training, share * 6 / 7)

    def _explore_inexact(self, points: RowSource) -> None:
        on_points = self._explore(self.training.only_on(points), self.wanted, 0.3)
        on_rows = self.training.only_on(self.training.subsample)
        diagonal = self._explore(on_rows, dict.fromkeys(self.wanted, _DIAGONAL), 0.4)
        self.fits = diagonal | self._each(
            _better_start, {count: (on_points[count], diagonal[count]) for count in self.wanted}
        )

    def _continue_contenders(self) -> None:
        """Only the models that could still lead pay for many steps."""
        running, waiting = {count: self.fits[count].types for count in self.wanted}, TypesByCount()
        for steps in _ROUNDS:
            stopping, before = self.loose._replace(tol=self.loose.tol / 10, max_steps=steps), self._scores()
            self.fits |= self._each(
                _continue, {count: (types, self.fits[count], stopping) for count, types in running.items()}
            )
            after = self._scores()
            listed = [
                after[count][:, np.isin(self.fits[count].types, types)]
                for count, types in self.wanted.items()
            ]
            needed = np.hstack(listed).max(axis=1, keepdims=True) - self._margin
            with np.errstate(invalid="ignore"):
                hopes = {
                    count: after[count] + _ROUNDS_AHEAD * (after[count] - before[count])[0]
                    for count in running
                }
            staying = waiting | {
                count: self.fits[count].types[(each > needed).any(axis=0)] for count, each in hopes.items()
            }
            if self._many_rows and (leaders := self._leaders(0)) and (larger := leaders[0][0] + 1) in after:
                # One more component may lie on a plateau, where early gains say little. Any more wait for it.
                best = self.fits[larger].types[[after[larger][0].argmax()]]
                staying[larger] = np.union1d(staying.get(larger, best), best)
                waiting = {count: staying.pop(count) for count in list(staying) if count > larger}
            else:
                waiting = {}
            running = {count: types for count, types in staying.items() if len(types)}

    def _scores(self) -> dict[int, Floats]:
        """BIC and ICL, (2, types), for each K. A failed fit has −inf."""
        return {count: _scores(self.training, self.fits[count]) for count in self.wanted}

    def _restart_leaders(self) -> None:
        leaders = self._leaders(3 * self._margin)[: None if self._all_lead else _LEADERS] or [
            (min(self.wanted), index) for index in self.wanted[min(self.wanted)].tolist()
        ]
        n_random = 2 if len(self.wanted) > 2 else 8  # a narrow search has the time
        stopping = self.loose._replace(tol=self.loose.tol / 10, max_steps=2 * (self.loose.max_steps or 0))
        arguments = {
            count: (types, self.fits[count - 1], self.fits[count], stopping, n_random, self.options.seed)
            for count, types in _by_count(leaders).items()
            if count > 1
        }
        self.fits |= self._each(_more_starts, arguments)
        if self.training.points is not None:
            return
        wide = is_wide(self.training.rows.n_rows, self.training.n_features)
        for best, types in _by_count(self._leaders(0)[:1]).items():
            # Among dozens of clusters a start seldom has a component in each, and a spare one makes up for it.
            counts = [best - 1, best] if best > _MANY_COMPONENTS else [best] * wide
            for count in (each for each in counts if each in self.wanted):
                swapping = types, self.fits[count], stopping, self.options.seed
                self.fits[count] = _with_swaps(self.training, count, *swapping)

    def _add_random_starts(self) -> None:
        arguments = {
            count: (types, self.fits[count], self.tight, self.options.n_init, self.options.seed)
            for count, types in self.wanted.items()
            if count > 1
        }
        self.fits |= self._each(_random_starts, arguments)

    def _polish_leaders(self) -> None:
        """A leader may collapse or overtake a richer type on its way, and then others lead."""
        for _ in range(sum(map(len, self.wanted.values()))):
            rough = _by_count(
                [model for model in self._leaders(self._margin) if not self._is_polished(*model)]
            )
            if not rough:
                break
            polishing = {count: (types, self.fits[count], self.tight) for count, types in rough.items()}
            for count, fits in self._each(_run_types, polishing).items():
                for index in rough[count].tolist():
                    self._polished[count, index] = _of_types(fits, index).objective[0]
                # A type that collapsed would only set out for the same collapse again.
                self.fits[count] = restart_trailing(
                    self.training.target(count), fits, self.loose, revive=False
                )

    def _restart_with_unequal_weights(self) -> None:
        """Short runs cannot rank the maxima on a plateau, so these restarts run to the end."""
        for count, index in self._leaders(0)[:1]:
            best, target = _of_types(self.fits[count], index), self.training.target(count)
            if shares := self.training.starter.unequal(take(best.parameters, 0), target.objective):
                moments = self.training.starter.moments(shares, target.objective)
                starts = starts_from(target.objective, moments, [best.types] * len(shares))
                restarted = climb(target, starts, self.tight)
                # Another way up to the same maximum is no reason to change.
                better = restarted.objective > best.objective + 10 * self.tight.tol * target.rows.total_weight
                self.fits[count] = best_of(self.fits[count], take(restarted, better))

    def _is_polished(self, count: int, index: int) -> bool:
        return bool(self._polished.get((count, index)) == _of_types(self.fits[count], index).objective[0])

    def _leaders(self, margin: float) -> list[tuple[int, int]]:
        """The best model by BIC, the best by ICL, and then the rest within `margin` of the best BIC."""
        models, scores = [], []
        for count, types in self.wanted.items():
            fits = _of_types(self.fits[count], types)
            fits = take(fits, fits.sound)
            models += [(count, index) for index in fits.types.tolist()]
            scores.append(bic_and_icl(self.training, fits))
        if not models:
            return []
        bic, icl = np.concatenate(scores, axis=1)
        order = np.argsort(-bic, kind="stable")[: (bic >= bic.max() - margin).sum()]
        return list(dict.fromkeys(models[at] for at in (order[0], icl.argmax(), *order[1:])))


def is_wide(n_rows: int, n_features: int) -> bool:
    return n_features >= _WIDE and n_rows * n_features**2 >= _COSTLY_STEP


def _is_short(training: Training, wanted: TypesByCount) -> bool:
    types = np.concatenate(list(wanted.values()))
    costly = training.points is not None and training.subsampled and (FORMS[types] == FULL).any()
    return len(types) <= _MOST_COMPARED and training.rows.n_rows <= _MOST_COMPARED_ROWS and not costly


def _work(training: Training, wanted: TypesByCount, options: Options) -> float:
    """Roughly the numbers that one step of every model handles."""
    per_row = (training.n_features**2 / 2 + 30) * (1 if training.points is None else 10)
    components = sum(count * len(types) for count, types in wanted.items())
    return training.rows.n_rows * per_row * components * (1 + options.n_init)


def _with_helpers(training: Training, types: Ints) -> Ints:
    if (
        training.subsampled
        or not training.n_features
        or any(each.class_types for each in training.objectives.values())
    ):
        return types
    return np.union1d(types, _HELPERS[NESTS[types[:, None], _HELPERS].any(axis=0)])


def _by_count(models: list[tuple[int, int]]) -> TypesByCount:
    ordered = sorted(models)
    return {count: np.array([index for at, index in ordered if at == count]) for count, _ in ordered}


def _of_types(fits: Fits, types: Ints | int) -> Fits:
    return take(fits, np.isin(fits.types, types))


def _scores(training: Training, fits: Fits) -> Floats:
    return np.where(fits.sound, bic_and_icl(training, fits), -np.inf)


def _best_by_bic(training: Training, fits: Fits, most: int = 1) -> list[Parameters]:
    """The leading sound fits, one by one."""
    order = np.argsort(-_scores(training, fits)[0], kind="stable")
    return [take(fits.parameters, at) for at in order[:most] if fits.sound[at]]


def _bic_table(training: Training, by_count: list[Fits]) -> Floats:
    table = np.full((len(by_count), len(TYPES)), -np.inf)
    for row, fits in zip(table, by_count, strict=True):
        row[fits.types] = _scores(training, fits)[0]
    return table


def _worth_starting(training: Training, types: Ints, table: Floats) -> Ints:
    """By the BIC at each smaller K: the best type at the last, those near the best of all, and the scouts.

    A scout that is far behind retires once its BIC falls with K.
    """
    near = table[-1] >= min(table.max() - _REACH * training.rows.total_weight, table[-1].max())
    scouting = np.isin(np.arange(len(TYPES)), _SCOUTS) & (len(table) < 2 or table[-1] > table[-2])
    worth = (near & (len(table) > 1) | scouting)[types]
    return types[worth] if worth.any() else types


def _from_best_partition(
    training: Training, count: int, types: Ints, fits: Fits, best_bic: float, stopping: Stopping
) -> Fits:
    """`fits`, and `types` from the best of them, for as long as they could come near `best_bic`."""
    target, scores = training.target(count), _scores(training, fits)[0]
    with np.errstate(all="ignore"):
        moments = target.rows.expect(take(fits.parameters, [scores.argmax()]), target.objective).moments
    runs = climb(target, starts_from(target.objective, moments, [types], passes=1), _NO_STEP)
    if not runs.sound.all():
        # That partition may have a cluster too small for these types.
        even = training.starter.k_means(count, np.random.default_rng(count), target.objective)
        moments = training.starter.moments([even], target.objective)
        starts = starts_from(target.objective, moments, [types[~runs.sound]], passes=1)
        runs = best_of(runs, climb(target, starts, _NO_STEP))
    reach = _REACH * training.rows.total_weight
    needed, gains = best_bic - reach, np.full(runs.size, 2 * reach)
    for steps in _ROUNDS:
        before = _scores(training, runs)[0]
        if not (going := before + _ROUNDS_AHEAD * gains > needed).any():
            break
        runs = _run_types(training, count, runs.types[going], runs, stopping._replace(max_steps=steps))
        with np.errstate(invalid="ignore"):
            gains = np.where(runs.status == Status.UNFINISHED, _scores(training, runs)[0] - before, -np.inf)
    return restart_trailing(target, best_of(fits, runs), stopping._replace(max_steps=1), revive=False)


def _on_all_rows(training: Training, count: int, fits: Fits) -> Fits:
    return climb(training.target(count), Starts(fits.types, fits.parameters), _NO_STEP)._replace(
        tally=fits.tally
    )


def _first_starts(training: Training, count: int, types: Ints, stopping: Stopping, seed: int) -> Fits:
    starter, rng = training.starter, np.random.default_rng([seed, count])
    shares = (
        [starter.whole()]
        if count == 1
        else [starter.merged(count), starter.k_means(count, rng, training.objective(count))]
    )
    if count > 1 and not training.n_features:
        shares += [starter.k_means(count, rng, training.objective(count)) for _ in range(LATENT_CLASS_STARTS)]
    return short_em(training, shares, types, _SHORT_STEPS, stopping)


def _with_splits(
    training: Training, count: int, runs: Fits, smaller: Fits | None, stopping: Stopping
) -> Fits:
    for parent in _best_by_bic(training, smaller) if smaller else ():
        shares = training.starter.split(parent, training.objective(count), thorough=False)
        runs = join([runs, short_em(training, shares, np.unique(runs.types), _SHORT_STEPS, stopping)])
    return run_to_convergence(training, runs, stopping)


def _more_starts(
    training: Training,
    count: int,
    types: Ints,
    smaller: Fits,
    fits: Fits,
    stopping: Stopping,
    n_random: int,
    seed: int,
) -> Fits:
    """From the best other types at this K, from many splits of the best fit at K − 1, and from k-means++."""
    starter, objective, rng = (
        training.starter,
        training.objective(count),
        np.random.default_rng([seed, 0, count]),
    )
    shares = [starter.responsibilities(parent, objective) for parent in _best_by_bic(training, fits, 4)]
    # Where the components differ only in place, swaps will do more for a wide table than many splits.
    thorough = not (SHARED[types].all() and is_wide(training.rows.n_rows, training.n_features))
    for parent in _best_by_bic(training, smaller):
        shares += starter.split(parent, objective, thorough=thorough, halos=not SHARED[types].all())
    turns = range(n_random if thorough else 2)
    shares += [starter.k_means(count, rng, objective, sphered=bool(at % 2)) for at in turns]
    return run_to_convergence(
        training, short_em(training, shares, types, _SHORT_STEPS + 3, stopping), stopping, fits
    )


def _with_swaps(
    training: Training, count: int, types: Ints, fits: Fits, stopping: Stopping, seed: int
) -> Fits:
    """Rounds of starts that each move one component of the best fit so far, for as long as they help."""
    rng, failures = np.random.default_rng([seed, 2, count]), 0
    for _ in range(min(count - 1, _MOST_SWAP_ROUNDS)):
        best = _of_types(fits, types)
        shares = training.starter.swapped(take(best.parameters, 0), rng)
        fits = run_to_convergence(
            training, short_em(training, shares, types, _SHORT_STEPS + 3, stopping), stopping, fits
        )
        failures = 0 if _of_types(fits, types).objective[0] > best.objective[0] + 1 else failures + 1
        if failures > count // _SWAPS_A_ROUND:
            break
    return fits


def _random_starts(
    training: Training, count: int, types: Ints, fits: Fits, stopping: Stopping, n_init: int, seed: int
) -> Fits:
    """Every start runs to the end on all rows, so that the tally says how hard the maximum is to find."""
    starter, target, rng = training.starter, training.target(count), np.random.default_rng([seed, 1, count])
    for first in range(0, n_init, _STARTS_AT_ONCE):
        turns = range(first, min(first + _STARTS_AT_ONCE, n_init))
        shares = [starter.k_means(count, rng, target.objective, sphered=bool(at % 2)) for at in turns]
        starts = starts_from(
            target.objective, starter.moments(shares, target.objective), [types] * len(shares)
        )
        fits = best_of(fits, climb(target, starts, stopping))
    return restart_trailing(target, fits, stopping, revive=False)


def _better_start(training: Training, count: int, on_points: Fits, diagonal: Fits) -> Fits:
    """Each type's fit to the points or its M-step from the best diagonal fit, whichever all the rows prefer."""
    target, best = training.target(count), [_scores(training, diagonal)[0].argmax()]
    from_diagonal = starts_from(target.objective, take(diagonal.expectation.moments, best), [on_points.types])
    starts = join([Starts(on_points.types, on_points.parameters), from_diagonal])
    return best_of(climb(target, starts, _NO_STEP))._replace(tally=on_points.tally)


def _continue(training: Training, count: int, types: Ints, fits: Fits, stopping: Stopping) -> Fits:
    continued = _run_types(training, count, types, fits, stopping)
    return restart_trailing(training.target(count), continued, stopping, revive=stopping.max_steps == 1)


def _run_types(training: Training, count: int, types: Ints, fits: Fits, stopping: Stopping) -> Fits:
    continued = climb(training.target(count), _of_types(fits, types), stopping)
    return best_of(take(fits, ~np.isin(fits.types, types)), continued)
