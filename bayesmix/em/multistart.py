"""From many starts to one maximum a type, at one K.

Every start runs a few steps and the best go on (Biernacki, Celeux & Govaert 2003). A type that ends below one
nested in it restarts from that type's fit, from which it can only climb.
"""

from collections.abc import Sequence

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.em.batch import TYPES, Fits, Moments, Starts, Status, join, take
from bayesmix.em.covariances import principal_axes
from bayesmix.em.loop import Stopping, Target, climb
from bayesmix.em.maximisation import Objective, maximise
from bayesmix.em.training import Training

# NESTS[a, b]: every model of type b is also one of type a.
NESTS = np.array([[rich.nests(plain) and rich != plain for plain in TYPES] for rich in TYPES])
_LONGEST_NESTING = 5  # steps from EII to VVV
_MANY_ROWS = 100_000  # a step on all of them costs more than all the short runs, so only their winner goes on
_LATENT_CLASS_RUNS = 8  # their maxima lie on the boundary, and short runs rank them poorly
_SLACK = 1e-7  # of log-likelihood, within which two fits are level
_SAME_MAXIMUM = 0.02  # of log-likelihood, within which two starts are counted as having met


def starts_from(objective: Objective, moments: Moments, types: Sequence[Ints], passes: int = 2) -> Starts:
    """A start for each of `types[i]` from the i-th statistics."""
    flat = np.concatenate(types)
    repeated = take(moments, np.repeat(np.arange(len(types)), [len(each) for each in types]))
    with np.errstate(all="ignore"):
        return Starts(flat, maximise(flat, repeated, objective, None, passes))


def short_em(training: Training, shares: list[Floats], types: Ints, steps: int, stopping: Stopping) -> Fits:
    """Run each type from each set of responsibilities for a few steps, on the subsample, where more are cheap."""
    target = training.subsample_target(len(shares[0]))
    starts = starts_from(
        target.objective, training.starter.moments(shares, target.objective), [types] * len(shares)
    )
    return climb(
        target,
        starts,
        stopping._replace(max_steps=steps * (2 if training.subsampled and not training.points else 1)),
    )


def best_of(*batches: Fits) -> Fits:
    """The best fit of each type, in the order of the types, with the tally of all that type's starts."""
    fits = join(batches)
    winners = np.flatnonzero(_ranks(fits) == 0)
    best = take(fits, winners[np.argsort(fits.types[winners])])
    rivals = best.types[:, None] == fits.types
    level = rivals & (_scores(fits) >= _scores(best)[:, None] - _SAME_MAXIMUM)
    return best._replace(tally=np.column_stack([rivals @ fits.tally[:, 0], level @ fits.tally[:, 1]]))


def run_to_convergence(training: Training, short_runs: Fits, stopping: Stopping, *earlier: Fits) -> Fits:
    """The best maximum of each type: from its two best short runs, continued on all rows, or an `earlier` one."""
    target, ranks = training.target(short_runs.n_components), _ranks(short_runs)
    # A component that is too small in the subsample may still be sound on all rows.
    usable = short_runs.sound | (training.subsampled & (short_runs.status >= Status.EMPTY) & (ranks == 0))
    batches = [*earlier, take(short_runs, (ranks == 0) & ~usable)]
    most = 2 if training.n_features or training.subsampled else _LATENT_CLASS_RUNS
    chosen = take(short_runs, usable & (ranks < (1 if training.rows.n_rows > _MANY_ROWS else most)))
    if chosen.size:
        starts = Starts(chosen.types, chosen.parameters) if training.subsampled else chosen
        batches.append(climb(target, starts, stopping))
    return restart_trailing(target, best_of(*batches), stopping)


def restart_trailing(target: Target, fits: Fits, stopping: Stopping, *, revive: bool = True) -> Fits:
    """Restart each type from the best fit that beats it though nested in it.

    `fits` has one fit a type. Those that have failed are restarted only to `revive` them.
    """
    failed = ~(fits.sound | revive)
    for _ in range(_LONGEST_NESTING):
        donors = nested_leaders(fits, target.objective)
        if not (trailing := (donors >= 0) & ~failed).any():
            break
        parameters = take(fits.parameters, donors[trailing])
        starts = Starts(
            fits.types[trailing], parameters._replace(axes=principal_axes(parameters.covariances))
        )
        restarted = climb(target, starts, stopping)
        failed[trailing], fits = ~restarted.sound, best_of(fits, restarted)
    return fits


def nested_leaders(fits: Fits, objective: Objective) -> Ints:
    """For each fit, the position of the best one that beats it though nested in it, or −1."""
    # Each type has a prior of its own, so at posterior modes no order is implied.
    if objective.prior is not None or objective.class_types:
        return np.full(fits.size, -1)
    scores = _scores(fits)
    rivals = np.where(NESTS[fits.types[:, None], fits.types], scores, -np.inf)
    slack = _SLACK + 1e-13 * np.abs(np.where(fits.sound, scores, 0))
    return np.where(rivals.max(axis=1) > scores + slack, rivals.argmax(axis=1), -1)


def _ranks(fits: Fits) -> Ints:
    """Each fit's place among those of its type, from 0. Failed fits come last, and level ones keep their order."""
    order = np.lexsort((-_scores(fits), fits.types))
    result = np.empty(fits.size, dtype=int)
    result[order] = np.arange(fits.size) - np.searchsorted(fits.types[order], fits.types[order])
    return result


def _scores(fits: Fits) -> Floats:
    return np.where(fits.sound, fits.objective, -np.inf)
