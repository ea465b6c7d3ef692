"""The search over K and covariance type.

1. On points, and a subsample of them if they are many, some types run from k-means++ and
   from splits of the best fit with one component fewer. Every type then starts from the best partitions so far.
2. Each fit is scored on the rows as they were observed, and those that could still lead run on.
3. If K is open, larger values are added while the best is near the largest, or a trial of a larger one beats it.
4. The leaders get many more starts, and the best has its components moved, for as long as that helps.
5. The leaders run to the full tolerance, and the best is restarted with unequal weights.

The plan sets how many types, starts and steps each stage gets. Within a stage the values of K are independent, and
a long search runs them through joblib.
"""

from collections.abc import Callable, Iterator, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed

from bayesmix.core.arguments import whole_number
from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.covariance_types import ALL_TYPES
from bayesmix.em.batch import SHARED, Fits, ParameterBatch, Status, join, take
from bayesmix.em.expectation import PackedRows
from bayesmix.em.loop import PATIENCE, USUAL_STEPS, Stopping, Target, climb, evaluate
from bayesmix.em.multistart import (
    NESTS,
    SHORT_STEPS,
    affordable,
    best_of,
    from_short_runs,
    leaders,
    polish,
    race,
    ranks,
    starts_from,
    without_trailing,
)
from bayesmix.em.training import Training

TOL = 1e-8
MAX_ITER = 1000
# The order in which types get starts of their own. The first three cover the ways in which clusters can differ,
# and follow any change of a column's units.
_STARTING = np.array(
    [ALL_TYPES.index(code) for code in dict.fromkeys(("EEE", "VVI", "VVV", "VEV", *ALL_TYPES))]
)
_LEADERS = 3  # the best by BIC, the best by ICL, and a runner-up
_MOST_COMPARED = 30  # models: as many as a paper's table holds
_LOOSER = 1e3  # than `tol`, until a model is known to lead
# On intervals or errors the maximum may lie at a variance of 0, or far past a limit, which EM nears only as 1 / steps.
_LOOSER_IF_INEXACT = 100
_WIDENING = 1.5  # of the largest K: the cost of a search grows as its square, so each round about doubles it
_BEYOND_BEST = 3  # values of K that must trail the best before the search stops
_WORTH_WORKERS = 5.0  # seconds of work, of which starting the workers takes two

TypesByCount = dict[int, Ints]


class Options(NamedTuple):
    """A search that is not `thorough` gives its leaders no further starts. `advance` is told each share done.

    With `compared`, a short list of models that the plan can pay for are all treated as leaders. Any `n_init` does
    so at any cost.
    """

    tol: float = TOL
    max_iter: int = MAX_ITER
    seed: int = 0
    n_jobs: int | None = None
    thorough: bool = True
    advance: Callable[[float], None] = lambda share: None
    compared: bool = False
    n_init: int = 0

    def stopping(self, inexact: bool) -> Stopping:
        return Stopping(self.tol * (_LOOSER_IF_INEXACT if inexact else 1), PATIENCE, self.max_iter)

    def loose(self, max_steps: int | None = None) -> Stopping:
        return Stopping(self.tol * _LOOSER, 1, self.max_iter, max_steps)


def check_stopping(tol: object, max_iter: object) -> None:
    whole_number(max_iter, "max_iter")
    if not isinstance(tol, Real) or not 0 <= float(tol) < np.inf:
        raise ValueError(f"tol={tol!r} must be a number, 0 or more.")


class ModelSearch:
    """One search. `wanted` gives the types to fit at any K, and `fits` holds the best fit of each so far."""

    def __init__(self, training: Training, wanted: Callable[[int], Ints], options: Options) -> None:
        self.training, self.wanted, self.options, self.plan = training, wanted, options, training.plan
        self.fits: dict[int, Fits] = {}
        self.targets: dict[int, Target] = {}
        self._rough: dict[int, Fits] = {}  # on the points, also of types and counts that only supply starts
        self._in_parallel = False

    def run(self, counts: list[int], criterion: int = 0, most: int = 0) -> dict[int, Fits]:
        """Fit `counts`, and any larger K up to `most` that the `criterion` calls for: 0 is BIC and 1 is ICL."""
        options, n_models = self.options, sum(len(self.wanted(count)) for count in counts)
        a_step = sum(self.training.target(count).costs(self.wanted(count), count).sum() for count in counts)
        is_short = n_models <= _MOST_COMPARED and a_step * MAX_ITER <= _LEADERS * self.plan.seconds
        all_lead = bool(options.n_init) or n_models == 1 or (options.compared and is_short)
        # To ask for all the cores is to ask for speed, which workers give only to a long search.
        work = min(self.plan.seconds, a_step * USUAL_STEPS) + a_step * USUAL_STEPS * options.n_init
        wants_workers = (options.n_jobs or 0) >= 0 or work > _WORTH_WORKERS
        self._in_parallel = wants_workers and isinstance(self.training.rows, PackedRows)
        self._add(counts, options.advance)
        while counts := self._wider(counts[-1], criterion, most):
            self._add(counts, lambda share: None)
        if options.thorough:
            self._restart_leaders(None if all_lead else _LEADERS)
            self._move_components()
        options.advance(0.2)
        self._polish(all_lead)
        if options.n_init:
            self._add_random_starts(options.n_init, *self.fits)
        if options.thorough:
            if not self._leaders(1):  # the highest maxima were all spurious, and a lower one may not be
                self._add_random_starts(
                    self.plan.affordable(_MOST_COMPARED * a_step, 2, _MOST_COMPARED), min(self.fits)
                )
            self._restart_with_unequal_weights()
        self._polish(all_lead)
        options.advance(0.1)
        return {count: without_trailing(self.targets[count], fits) for count, fits in self.fits.items()}

    def _each(
        self,
        job: Callable[..., Fits],
        arguments: Mapping[int, tuple[Any, ...]],
        advance: Callable[[float], None] = lambda share: None,
    ) -> dict[int, Fits]:
        """The `arguments` may go to other processes, so they leave out `options`, whose `advance` does not pickle."""

        def calls() -> Iterator[Any]:
            for count, each in arguments.items():
                yield delayed(job)(*each)
                advance(count / sum(arguments))

        is_parallel = self._in_parallel and len(arguments) > 1
        parallel = Parallel(self.options.n_jobs) if is_parallel else Parallel(backend="sequential")
        return dict(zip(arguments, parallel(calls()), strict=True))

    def _add(self, counts: list[int], advance: Callable[[float], None]) -> None:
        """Stages 1 and 2. Each K also needs a rough fit at K − 1 to split."""
        training, options, plan = self.training, self.options, self.plan
        wanted = {count: types for count in counts if len(types := self.wanted(count))}
        # Added values of K get the work that they would have had in one search of them all.
        n_components = sum(wanted) + sum(self.fits)
        a_step = plan.step_seconds(on_points=True) * n_components
        n_types = plan.affordable(4 * SHORT_STEPS * a_step, 3, len(ALL_TYPES), 1 / 8)
        steps = plan.affordable(max(map(len, wanted.values()), default=1) * a_step, 3, USUAL_STEPS, 1 / 4)
        starting = {count: _starting_types(training, types, n_types) for count, types in wanted.items()}
        needed = {count - 1: types for count, types in starting.items() if count - 1 not in (0, *self._rough)}
        short = options.seed, options.loose(SHORT_STEPS)
        first = {count: (training, count, types, *short) for count, types in (needed | starting).items()}
        self._rough |= self._each(_first_starts, first)
        second = {
            count: (training, self._rough[count], self._rough.get(count - 1), types, options.loose(steps))
            for count, types in wanted.items()
        }
        self._rough |= self._each(_every_type, second, lambda share: advance(share / 2))
        self.targets |= {count: training.target(count) for count in wanted}
        self.fits |= self._scored(wanted)
        seconds = plan.seconds / 3 * sum(wanted) / n_components
        self.fits = race(self.targets, self.fits, options.loose(), seconds, self._each)
        advance(0.2)

    def _scored(self, wanted: TypesByCount) -> dict[int, Fits]:
        """On the rows as observed. If the plan cannot pay for all, it takes the best and the cheapest at each K."""
        rough = {count: _of_types(self._rough[count], types) for count, types in wanted.items()}
        if self.training.points is self.training.rows:
            return rough
        costs = {count: self.targets[count].costs(fits.types, count) for count, fits in rough.items()}
        ranking = {}
        for count, fits in rough.items():
            places = np.argsort(np.argsort(-self.targets[count].scores(fits)[0], kind="stable"))
            ranking[count] = (places + (len(rough) > 1)) * costs[count] * (costs[count] > costs[count].min())
        chosen = affordable(ranking, costs, self.plan.seconds)[0]
        return self._each(_on_all_rows, {key: (self.targets[key], rough[key], chosen[key]) for key in rough})

    def _wider(self, last: int, criterion: int, most: int) -> list[int]:
        """The next values of K, if any.

        With too few components for many clear clusters BIC rises by fits and starts, and on a lattice it may peak at
        a few stripes. So beyond the edge, one cheap fit is tried at each of some much larger counts.
        """
        trials = [last]
        while (count := min(int(np.ceil(_WIDENING * trials[-1])), most)) > trials[-1]:
            trials.append(count)
        trials = [count for count in trials[1:] if len(self.wanted(count))]
        if not trials or not self._leaders(1):
            return []
        best = max(self.fits, key=lambda count: self._best_score(count, criterion))
        end = trials[0] if best == last else min(best + _BEYOND_BEST, trials[0])
        if end <= last:
            end = next((count for count in trials if self._trial_beats(count, best, criterion)), last)
        return list(range(last + 1, end + 1))

    def _trial_beats(self, count: int, rival: int, criterion: int) -> bool:
        training, rng = self.training, np.random.default_rng([self.options.seed, 3, count])
        on_points, on_rows = training.points_target(count), training.target(count)
        shares = training.starter.random(count, 2, rng, on_points.objective)
        wanted = self.wanted(count)
        types = np.unique([wanted[0], _STARTING[np.isin(_STARTING, wanted)][0]])
        runs = climb(on_points, _started(training, shares, types, on_points), self.options.loose(SHORT_STEPS))
        trial = _best_by_bic(training, runs)
        to_beat = training.points_target(rival).scores(self._rough[rival])
        if not (on_points.scores(trial)[criterion] > to_beat[criterion].max()).any():
            return False
        found = on_rows.scores(evaluate(on_rows, trial.types, trial.parameters))
        return bool(found[criterion, 0] > self._best_score(rival, criterion))

    def _best_score(self, count: int, criterion: int = 0) -> float:
        return self.targets[count].scores(self.fits[count])[criterion].max()

    def _leaders(self, most: int | None) -> TypesByCount:
        models = sorted(leaders(self.targets, self.fits, most))
        return {count: np.array([index for at, index in models if at == count]) for count, _ in models}

    def _restart_leaders(self, most: int | None) -> None:
        chosen = self._leaders(most) or {min(self.fits): self.fits[min(self.fits)].types}
        a_step = self.plan.step_seconds(on_points=True) * sum(count * len(chosen[count]) for count in chosen)
        n_starts = self.plan.affordable(2 * SHORT_STEPS * a_step, 8, 40, 1 / 4)
        shared, fits = (n_starts, self._restart_limit(chosen), self.options.seed), self._rough | self.fits
        arguments = {
            count: (self.training, fits[count], fits[count - 1], types, *shared)
            for count, types in chosen.items()
            if count > 1
        }
        self.fits |= self._each(_more_starts, arguments)

    def _add_random_starts(self, n_starts: int, *counts: int) -> None:
        shared = n_starts, self.options.seed, self.options.stopping(self.training.inexact)
        arguments = {key: (self.training, self.fits[key], *shared) for key in counts if key > 1}
        self.fits |= self._each(_random_starts, arguments)

    def _restart_limit(self, chosen: TypesByCount) -> Stopping:
        a_step = sum(self.targets[count].costs(types, count).sum() for count, types in chosen.items())
        return self.options.loose(self.plan.affordable(2 * a_step, SHORT_STEPS, 2 * USUAL_STEPS, 1 / 8))

    def _move_components(self) -> None:
        """Move or drop a component of the best fit, in rounds, until that does not help."""
        rng, seconds = np.random.default_rng([self.options.seed, 2]), self.plan.seconds / 2
        while seconds > 0 and self.training.n_features and (best := self._leaders(1)):
            ((count, types),) = best.items()
            fit, limit = _of_types(self.fits[count], types), self._restart_limit(best)
            before = self._best_score(count)
            sizes = [size for size in (count - 1, count) if size > 1 and size in self.fits]
            for size in (size for size in sizes if types[0] in self.fits[size].types):
                shares = self.training.starter.moved(take(fit.parameters, 0), size, rng)
                self.fits[size] = _from_shares(self.training, self.fits[size], shares, types, limit)
                seconds -= len(shares) * 2 * SHORT_STEPS * size * self.plan.step_seconds(on_points=True)
                seconds -= USUAL_STEPS * self.targets[size].costs(types, size)[0]
            if max(map(self._best_score, sizes), default=before) < before + 2:
                break

    def _polish(self, everything: bool) -> None:
        stopping = self.options.stopping(self.training.inexact)
        seconds = np.inf if everything else self.plan.seconds / 2
        self.fits = polish(self.targets, self.fits, stopping, seconds, self._each)

    def _restart_with_unequal_weights(self) -> None:
        """Short runs cannot rank the maxima on a plateau, so these restarts run to the end.

        A fit that `max_iter` has stopped is at no maximum, and gets none.
        """
        for count, types in self._leaders(1).items():
            best, target = _of_types(self.fits[count], types), self.targets[count]
            has_ended = best.status[0] == Status.CONVERGED or best.n_iter[0] < self.options.max_iter
            if has_ended and (
                shares := self.training.starter.unequal(take(best.parameters, 0), target.objective)
            ):
                steps = self.plan.affordable(len(shares) * target.costs(types, count)[0], 1, MAX_ITER, 1 / 2)
                stopping = self.options.stopping(self.training.inexact)._replace(max_steps=steps)
                restarted = climb(target, _started(self.training, shares, types, target), stopping)
                # Another way up to the same maximum is no reason to change.
                better = restarted.objective > best.objective + 10 * stopping.tol * target.rows.total_weight
                self.fits[count] = best_of(self.fits[count], take(restarted, better))


def _of_types(fits: Fits, types: Ints) -> Fits:
    return take(fits, np.isin(fits.types, types))


def _best_by_bic(training: Training, fits: Fits, most: int = 1) -> Fits:
    """The leading sound fits."""
    order = np.argsort(-training.target(fits.n_components).scores(fits)[0], kind="stable")[:most]
    return take(fits, order[fits.sound[order]])


def _one_by_one(fits: Fits) -> list[ParameterBatch]:
    return [take(fits.parameters, at) for at in range(fits.size)]


def _starting_types(training: Training, types: Ints, most: int) -> Ints:
    """Simpler types often find the partition that a richer one misses, so two take part even if they are not wanted."""
    helpers = _STARTING[:2][NESTS[types[:, None], _STARTING[:2]].any(axis=0) & bool(training.n_features)]
    return np.sort(_STARTING[np.isin(_STARTING, [*types, *helpers])][:most])


def _started(training: Training, shares: list[Floats], types: Ints, target: Target) -> Fits:
    """Each type from each set of responsibilities."""
    return starts_from(target, training.starter.moments(shares, target.objective), types)


def _first_starts(training: Training, count: int, types: Ints, seed: int, stopping: Stopping) -> Fits:
    target, rng = training.points_target(count), np.random.default_rng([seed, count])
    shares = training.starter.random(count, 1 if count == 1 else training.n_starts(2), rng, target.objective)
    return climb(target, _started(training, shares, types, target), stopping)


def _every_type(
    training: Training, runs: Fits, smaller: Fits | None, types: Ints, stopping: Stopping
) -> Fits:
    """The best fit of each type on the points, from short `runs`, from splits, and from the best of their partitions."""
    target = training.points_target(runs.n_components)
    for parent in _one_by_one(_best_by_bic(training, smaller)) if smaller else ():
        shares = training.starter.split(parent, target.objective, 2)
        splits = _started(training, shares, np.unique(runs.types), target)
        runs = join([runs, climb(target, splits, stopping._replace(max_steps=SHORT_STEPS))])
    best = best_of(runs._replace(tally=0 * runs.tally))
    donors = _best_by_bic(training, best, _LEADERS)
    starts = [take(runs, ranks(runs, runs.types) < training.n_starts(1))]
    if donors.size:
        shared = starts_from(target, donors.moments, types)
        starts.append(take(shared, ranks(shared, shared.types) == 0))
    elif len(others := np.setdiff1d(types, runs.types)):
        shares = training.starter.random(runs.n_components, 1, np.random.default_rng(0), target.objective)
        starts.append(_started(training, shares, others, target))
    return best_of(climb(target, join(starts), stopping))


def _on_all_rows(target: Target, rough: Fits, chosen: Any) -> Fits:
    """A component that is too small among the points may be sound on all rows."""
    some, others = take(rough, chosen), take(rough, ~chosen)
    scored = evaluate(target, some.types, some.parameters)._replace(tally=some.tally)
    return best_of(scored, others._replace(status=np.where(others.sound, Status.NOT_SCORED, others.status)))


def _from_shares(
    training: Training, fits: Fits, shares: list[Floats], types: Ints, stopping: Stopping
) -> Fits:
    """`fits`, or better ones that these starts lead to."""
    on_points, on_rows = training.points_target(fits.n_components), training.target(fits.n_components)
    starts = _started(training, shares, types, on_points)
    found = from_short_runs(on_points, starts, starts.types, stopping, training.n_starts(2))[0]
    if training.points is training.rows:
        return best_of(fits, found)
    # All the rows are spent only on a maximum that beats the one in hand by a point's worth of log-likelihood.
    found, own = best_of(found), _of_types(fits, types)
    own = climb(on_points, evaluate(on_points, own.types, own.parameters), stopping)
    found = take(found, found.heights > own.heights + on_rows.rows.n_rows / on_points.rows.n_rows)
    return (
        best_of(fits, climb(on_rows, evaluate(on_rows, found.types, found.parameters), stopping))
        if found.size
        else fits
    )


def _more_starts(
    training: Training, fits: Fits, smaller: Fits, types: Ints, n_starts: int, stopping: Stopping, seed: int
) -> Fits:
    """From the best other types at this K, from many splits of the best fit at K − 1, and from k-means++."""
    starter, count = training.starter, fits.n_components
    objective, rng = training.target(count).objective, np.random.default_rng([seed, 0, count])
    donors = _one_by_one(_best_by_bic(training, fits, _LEADERS))
    shares = [starter.responsibilities(each, objective) for each in donors]
    for parent in _one_by_one(_best_by_bic(training, smaller)):
        shares += starter.split(parent, objective, 3 * n_starts // 4, halos=not SHARED[types].all())
    shares += starter.random(count, n_starts // 4, rng, objective)
    return _from_shares(training, fits, shares, types, stopping)


def _random_starts(training: Training, fits: Fits, n_starts: int, seed: int, stopping: Stopping) -> Fits:
    """Every start runs to the end on all rows, so that the tally says how hard the maximum is to find."""
    starter, count = training.starter, fits.n_components
    target, rng = training.target(count), np.random.default_rng([seed, 1, count])
    for first in range(0, n_starts, _MOST_COMPARED):
        shares = starter.random(count, min(_MOST_COMPARED, n_starts - first), rng, target.objective)
        starts = _started(training, shares, fits.types, target)
        fits = best_of(fits, climb(target, starts, stopping))
    return fits
