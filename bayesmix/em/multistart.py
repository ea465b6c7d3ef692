"""Short runs, then the leaders: the one driver of every search by EM.

`from_short_runs` chooses among the starts of a model (Biernacki, Celeux & Govaert 2003). `race` and `polish` choose
among models. They take a batch of fits and its target under each of any keys, such as K, and spend steps only on
the fits that could still lead, within a budget in the nominal seconds of `spec.plan`.
"""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

import numpy as np

from bayesmix.core.arrays import Bools, Floats, Ints
from bayesmix.em import spurious
from bayesmix.em.batch import TYPES, Fits, Moments, Status, join, take
from bayesmix.em.loop import Stopping, Target, climb, evaluate
from bayesmix.em.maximisation import Objective, maximise, principal_axes

# NESTS[a, b]: every model of type b is also one of type a.
NESTS = np.array([[rich.nests(plain) and rich != plain for plain in TYPES] for rich in TYPES])
SHORT_STEPS = 6  # two accelerated cycles
_STEPS_AHEAD = 60  # a model could still lead if so many more steps like its last would take it there
_MARGIN = 10.0  # of BIC, which a model that has stopped at a loose tolerance may yet gain
SAME_MAXIMUM = 0.02  # of log-likelihood, within which two starts are counted as having met

Key = TypeVar("Key", bound=Hashable)
Targets = Mapping[Key, Target]
ByKey = dict[Key, Fits]
# Calls a function on each tuple of arguments, perhaps in parallel.
Each = Callable[[Callable[..., Fits], Mapping[Any, tuple[Any, ...]]], dict[Any, Fits]]


def in_turn(job: Callable[..., Fits], arguments: Mapping[Key, tuple[Any, ...]]) -> dict[Key, Fits]:
    return {key: job(*each) for key, each in arguments.items()}


def starts_from(target: Target, moments: Moments, types: Ints, passes: int = 2) -> Fits:
    """A fit of each of the `types` from each of the statistics, after one step."""
    repeated = take(moments, np.repeat(np.arange(len(moments.noise)), len(types)))
    tiled = np.tile(types, len(moments.noise))
    with np.errstate(all="ignore"):
        return evaluate(target, tiled, maximise(tiled, repeated, target.objective, None, passes))


def from_short_runs(
    target: Target, starts: Fits, groups: Ints, stopping: Stopping, keep: int = 2
) -> tuple[Fits, Ints]:
    """Run every start for a few steps, and the best of each group until `stopping`. Returns those, and their groups."""
    short = climb(target, starts, stopping._replace(patience=1, max_steps=SHORT_STEPS))
    kept = ranks(short, groups) < keep
    return climb(target.of(kept), take(short, kept), stopping), groups[kept]


def ranks(fits: Fits, groups: Ints) -> Ints:
    """Each fit's place in its group, from 0. Failed fits come last, and level ones keep their order."""
    order = np.lexsort((-fits.heights, groups))
    result = np.empty(fits.size, dtype=int)
    result[order] = np.arange(fits.size) - np.searchsorted(groups[order], groups[order])
    return result


def best_of(*batches: Fits) -> Fits:
    """The best fit of each type, in the order of the types, with the tally of all that type's starts."""
    fits = join(batches)
    winners = np.flatnonzero(ranks(fits, fits.types) == 0)
    best = take(fits, winners[np.argsort(fits.types[winners])])
    rivals = best.types[:, None] == fits.types
    level = rivals & (fits.heights >= best.heights[:, None] - SAME_MAXIMUM)
    return best._replace(tally=np.column_stack([rivals @ fits.tally[:, 0], level @ fits.tally[:, 1]]))


def _continued(target: Target, fits: Fits, which: Bools, stopping: Stopping) -> Fits:
    """`fits`, which has one fit a type, with some of them run further."""
    return best_of(take(fits, ~which), climb(target, take(fits, which), stopping))


def _nested_leaders(fits: Fits, objective: Objective) -> Ints:
    """For each fit, the position of the best one that beats it though nested in it, or −1."""
    # Each type has a prior of its own, so at posterior modes no order is implied.
    if objective.prior is not None or objective.class_types:
        return np.full(fits.size, -1)
    rivals = np.where(NESTS[fits.types[:, None], fits.types], fits.heights, -np.inf)
    rounding = 1e-7 + 1e-13 * np.abs(np.where(fits.sound, fits.objective, 0))
    return np.where(rivals.max(axis=1) > fits.heights + rounding, rivals.argmax(axis=1), -1)


def with_nested(target: Target, fits: Fits) -> Fits:
    """Each type that trails one nested in it takes over that fit, from which it can only climb. It costs no step."""
    donors = _nested_leaders(fits, target.objective)
    if not (trailing := fits.sound & (donors >= 0)).any():
        return fits
    copies = take(fits, donors[trailing])
    copies = copies._replace(
        types=fits.types[trailing],
        parameters=copies.parameters._replace(axes=principal_axes(copies.parameters.covariances)),
        status=np.full(copies.size, Status.UNFINISHED),
        tally=np.ones_like(copies.tally),
        polished=np.zeros(copies.size, dtype=bool),
    )
    return best_of(fits, spurious.screen(copies, target.objective, target.rows_per_weight))


def without_trailing(target: Target, fits: Fits) -> Fits:
    trailing = fits.sound & (_nested_leaders(fits, target.objective) >= 0)
    return fits._replace(status=np.where(trailing, Status.BELOW_NESTED, fits.status))


def shortfalls(targets: Targets[Key], fits: ByKey[Key]) -> dict[Key, Floats]:
    """How far each fit is behind the best of all, by BIC and by ICL: (2, B) for each key."""
    scores = {key: targets[key].scores(each) for key, each in fits.items()}
    best = np.hstack(list(scores.values())).max(axis=1, keepdims=True)
    return {key: np.where(np.isfinite(best), best, 0) - each for key, each in scores.items()}


def affordable(
    ranking: Mapping[Key, Floats], costs: Mapping[Key, Floats], seconds: float
) -> tuple[dict[Key, Bools], float]:
    """The fits of lowest finite `ranking` that the seconds pay for, with any of 0 for certain, and their cost."""
    places, prices = (np.concatenate([each[key] for key in ranking]) for each in (ranking, costs))
    order, chosen = np.argsort(places, kind="stable"), places <= 0
    chosen[order] |= (np.cumsum(prices[order]) <= seconds) & np.isfinite(places[order])
    parts = np.split(chosen, np.cumsum([len(each) for each in ranking.values()])[:-1])
    return {key: part for key, part in zip(ranking, parts, strict=True) if part.any()}, prices[chosen].sum()


def race(
    targets: Targets[Key], fits: ByKey[Key], stopping: Stopping, seconds: float, each: Each = in_turn
) -> ByKey[Key]:
    """Continue the fits that could still lead, in ever longer rounds, each of which may spend half of what is left.

    Those that would catch up at the least cost come first.
    """
    costs, steps = _costs(targets, fits), 1
    while 2 * steps < _STEPS_AHEAD:
        ranking = {}
        for key, by_criterion in shortfalls(targets, fits).items():
            behind = by_criterion.min(axis=0)
            steps_needed = np.maximum(behind - _MARGIN, 1e-9 * behind) / (2 * fits[key].gain + 1e-300)
            hopeful = (fits[key].status == Status.UNFINISHED) & (steps_needed < _STEPS_AHEAD)
            ranking[key] = np.where(hopeful, steps_needed * costs[key], np.inf)
        chosen, cost = affordable(ranking, costs, seconds / 2 / steps)
        limit = stopping._replace(max_steps=steps)
        fits = fits | each(_continued, {key: (targets[key], fits[key], chosen[key], limit) for key in chosen})
        seconds, steps = seconds - cost * steps, max(2 * steps, SHORT_STEPS // 2)
    return fits


def polish(
    targets: Targets[Key], fits: ByKey[Key], stopping: Stopping, seconds: float, each: Each = in_turn
) -> ByKey[Key]:
    """Run the best fits by BIC and by ICL, and those near the best BIC, to the full tolerance; with no limit, all.

    One may collapse or overtake a richer type on its way, and then others lead. A fit on which the seconds run out
    is left not `polished`.
    """
    costs, margin = _costs(targets, fits), _MARGIN if np.isfinite(seconds) else np.inf
    fits = {key: with_nested(targets[key], batch) for key, batch in fits.items()}
    # Near a singular covariance, rounding can take a fit downhill from a nested type's, which it would take over again.
    last_starts = {key: np.full(batch.size, -np.inf) for key, batch in fits.items()}
    while True:  # each turn polishes a fit, or is the last
        ranking = {}
        for key, (by_bic, by_icl) in shortfalls(targets, fits).items():
            due = fits[key].sound & ~fits[key].polished & ((by_bic <= margin) | (by_icl == 0))
            due &= fits[key].heights > last_starts[key]
            ranking[key] = np.where(due, np.minimum(by_bic, by_icl), np.inf)
        chosen, cost = affordable(ranking, costs, seconds / _STEPS_AHEAD)
        if not chosen or seconds <= 0:
            return fits
        limit = stopping._replace(max_steps=int(np.clip(seconds / cost, 1, stopping.max_iter)))
        done = each(_continued, {key: (targets[key], fits[key], chosen[key], limit) for key in chosen})
        for key, batch in done.items():
            seconds -= costs[key] @ np.maximum(batch.n_iter - fits[key].n_iter, chosen[key])
            ended = chosen[key] & ((batch.status != Status.UNFINISHED) | (batch.n_iter >= stopping.max_iter))
            last_starts[key][ended] = fits[key].heights[ended]
            fits[key] = with_nested(targets[key], batch._replace(polished=batch.polished | ended))


def _costs(targets: Targets[Key], fits: ByKey[Key]) -> dict[Key, Floats]:
    return {key: targets[key].costs(batch.types, batch.n_components) for key, batch in fits.items()}


def leaders(targets: Targets[Key], fits: ByKey[Key], most: int | None) -> list[tuple[Key, int]]:
    """The key and type of the best sound fit by BIC, the best by ICL, and then any that are near the best BIC."""
    models = [(key, index) for key, each in fits.items() for index in each.types.tolist()]
    by_bic, by_icl = np.hstack(list(shortfalls(targets, fits).values()))
    order = np.argsort(by_bic, kind="stable")
    near = order[: None if most is None else np.count_nonzero(by_bic <= 3 * _MARGIN)]
    ranked = dict.fromkeys([order[0], by_icl.argmin(), *near])
    return [models[at] for at in ranked if np.isfinite(by_bic[at])][:most]
