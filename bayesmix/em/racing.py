"""From many starts to one maximum a type, at one K.

Every start runs a few steps and the best go on (Biernacki, Celeux & Govaert 2003). A type that fails calls up
its next start, and one that trails a type nested in it takes over that type's fit, from which it can only climb.
"""

from collections.abc import Sequence

import numpy as np

from bayesmix.core.arrays import Bools, Floats, Ints
from bayesmix.em.batch import TYPES, Fits, Moments, Starts, Status, join, take
from bayesmix.em.covariances import principal_axes
from bayesmix.em.loop import Stopping, begin, climb
from bayesmix.em.maximisation import Objective, maximise
from bayesmix.em.task import Task

# NESTS[a, b]: every model of type b is also one of type a.
NESTS = np.array([[rich.nests(plain) and rich != plain for plain in TYPES] for rich in TYPES])
_LEG_STEPS = 12
_MANY_ROWS = 100_000  # a step on all of them costs more than a whole heat, so only its winner goes on
_MOST_FAILURES = 3
_SLACK = 1e-7  # of log-likelihood, within which two fits are level


def entries(objective: Objective, moments: Moments, kinds: Sequence[Ints], passes: int = 2) -> Starts:
    """A start for each of `kinds[i]` from the i-th statistics."""
    flat = np.concatenate(kinds)
    repeated = take(moments, np.repeat(np.arange(len(kinds)), [len(each) for each in kinds]))
    with np.errstate(all="ignore"):
        return Starts(flat, maximise(flat, repeated, objective, None, passes))


def heat(task: Task, moments: Moments, kinds: Sequence[Ints], steps: int, stopping: Stopping) -> Fits:
    """Run starts for a few steps on the scouting rows."""
    target = task.scout_target(moments.counts.shape[1])
    return climb(target, entries(target.objective, moments, kinds), stopping._replace(max_steps=steps))


def places(fits: Fits) -> Ints:
    """Each fit's place among those of its type, from 0. Failed fits come last, and level ones keep their order."""
    order = np.lexsort((-_scores(fits), fits.kinds))
    result = np.empty(fits.size, dtype=int)
    result[order] = np.arange(fits.size) - np.searchsorted(fits.kinds[order], fits.kinds[order])
    return result


def best_of(*batches: Fits) -> Fits:
    """The best fit of each type, in the order of the types."""
    fits = join(batches)
    winners = np.flatnonzero(places(fits) == 0)
    return take(fits, winners[np.argsort(fits.kinds[winners])])


def settle(
    task: Task,
    pool: Fits,
    stopping: Stopping,
    finished: Fits | None = None,
    width: int = 1,
    retired: Bools | bool = False,
) -> Fits:
    """The best maximum of each type, from the `width` best of each in `pool` and from those `finished` already.

    `pool` comes from heats. A fit runs on all rows until it stops, or for about `stopping.max_steps`.
    The `retired` types get no new start.
    """
    target, place = task.target(pool.n_components), places(pool)
    finished = take(pool, slice(0)) if finished is None else finished
    # A type whose every start failed on the scouts may still be sound on all rows.
    usable = pool.sound | (task.subsampled & (pool.status >= Status.EMPTY) & (place == 0))
    hopeless = take(pool, (place == 0) & ~usable)
    width = 1 if task.rows.n_rows > _MANY_ROWS else width
    called = np.full(len(TYPES), width)
    failures = np.where(retired, _MOST_FAILURES, np.zeros(len(TYPES), dtype=int))
    running = _promoted(task, take(pool, usable & (place < width)))
    budget = min(stopping.max_steps or stopping.max_iter, stopping.max_iter)
    while True:
        if running.size:
            running = climb(target, running, stopping._replace(max_steps=min(_LEG_STEPS, budget)))
        done = (running.status != Status.UNFINISHED) | (running.n_iter >= budget)
        failures += np.bincount(running.kinds[~running.sound], minlength=len(TYPES))
        finished, running = join([finished, take(running, done)]), take(running, ~done)
        standings = best_of(finished, running, hopeless)
        keen = failures[standings.kinds] < _MOST_FAILURES
        vacant = standings.kinds[keen & ~standings.sound]
        reserves = take(pool, usable & np.isin(pool.kinds, vacant) & (place == called[pool.kinds]))
        called[reserves.kinds] += 1
        donors = nested_leaders(standings, target.objective)
        trailing = keen & (donors >= 0) & ~np.isin(standings.kinds, reserves.kinds)
        batches = [running, _promoted(task, reserves)]
        if trailing.any():
            batches.append(
                begin(target, _handed_over(take(standings, donors[trailing]), standings.kinds[trailing]))
            )
        running = join(batches)
        if not running.size:
            return standings


def nested_leaders(standings: Fits, objective: Objective) -> Ints:
    """For each fit, the position of the best one that beats it though nested in it, or −1."""
    scores = _scores(standings)
    # Each type has a prior of its own, so at posterior modes no order is implied.
    if objective.penalty is not None or objective.groups:
        return np.full(standings.size, -1)
    rivals = np.where(NESTS[standings.kinds[:, None], standings.kinds], scores, -np.inf)
    slack = _SLACK + 1e-13 * np.abs(np.where(standings.sound, scores, 0))
    return np.where(rivals.max(axis=1) > scores + slack, rivals.argmax(axis=1), -1)


def _scores(fits: Fits) -> Floats:
    return np.where(fits.sound, fits.objective, -np.inf)


def _promoted(task: Task, fits: Fits) -> Fits:
    """Fits to the scouts, as fits to all rows."""
    if not task.subsampled or not fits.size:
        return fits
    return begin(task.target(fits.n_components), Starts(fits.kinds, fits.parameters))


def _handed_over(donors: Fits, kinds: Ints) -> Starts:
    return Starts(kinds, donors.parameters._replace(axes=principal_axes(donors.parameters.covariances)))
