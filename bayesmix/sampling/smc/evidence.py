"""The evidence of a problem, from replicates that know nothing of one another."""

import numpy as np

from bayesmix.core.exceptions import DataWarning, warn
from bayesmix.core.limits import check_stored
from bayesmix.sampling.gibbs.setup import new_record
from bayesmix.sampling.gibbs.starts import starting_partition
from bayesmix.sampling.smc.bridge import MOST_COMPONENTS
from bayesmix.sampling.smc.filter import (
    Island,
    advance,
    new_island,
    schedule_for,
    seconds_per_sweep,
    sweep_from,
)
from bayesmix.sampling.smc.islands import Estimate, Workers, bridged_evidence, filtered_evidence
from bayesmix.sampling.smc.ordering import balanced_order
from bayesmix.sampling.smc.particles import Particles, blank, take, trimmed
from bayesmix.sampling.smc.target import Course, Target
from bayesmix.sampling.smc.ties import NOTE, on_ties
from bayesmix.spec.specification import Specification

_N_REPLICATES, _FEWEST_REPLICATES = 12, 3
_SECONDS_PER_CHAIN = 0.25
_SECONDS_PER_MOVE = 0.015
_TUNING_SHARE = 0.2
_GOOD_ENOUGH = 0.25


def _course(spec: Specification) -> Course:
    named = np.unique(spec.labels[spec.labels >= 0])
    target = Target.of(spec, named=len(named) != spec.labels.max() + 1)
    target.check_classes(named)
    return Course(target, target.scaling.apply(spec.X).T.copy(), spec.labels)


def _in_user_units(estimate: Estimate, course: Course, spec: Specification) -> Estimate:
    return estimate._replace(value=estimate.value + course.target.scaling.log_jacobian(spec.X))


def _chain(
    spec: Specification, course: Course, number: int, n_draws: int, thin: int, rng: np.random.Generator
) -> Particles:
    """Draws of the Gibbs sampler as particles, from a start of its own."""
    target, X, order = (
        course.target,
        course.values.T,
        np.argsort(np.isnan(spec.X).any(axis=1), kind="stable"),
    )
    prior, model, n_tuning = (
        target.prior.finite(),
        course.model(spec.labels.max() + 1),
        int(_TUNING_SHARE * n_draws),
    )
    labels = starting_partition(spec.standardised(), np.nan_to_num(X), number, rng)
    start = blank(model, 1, 1, len(X))
    start.labels[:], start.scales[:], start.shrinkages[:] = labels[order], prior.scale[0], prior.shrinkage[0]
    for slot in np.unique(labels) if start.means.size else ():
        start.means[0, slot] = np.nan_to_num(X[labels == slot]).mean(axis=0)
    draws = blank(model, n_tuning + n_draws, target.n_slots, 0)
    starts = np.append(0, np.full(n_tuning + n_draws - 1, -1))
    schedule = schedule_for(course, len(X), thin)
    sweep_from(course.reordered(order), model, start, starts, schedule, (draws, new_record(model, 0)), rng)
    return take(trimmed(draws), np.arange(n_tuning, len(starts)))


def _clear_of_ties(target: Target, chains: list[Particles]) -> list[Particles]:
    """The draws that do not sit on tied values, from the chains that have mostly such draws."""
    clear = [~on_ties(target, chain) for chain in chains]
    if np.mean(clear) < 0.99:
        warn(NOTE, DataWarning)
    kept = [
        take(chain, np.flatnonzero(own)) for chain, own in zip(chains, clear, strict=True) if own.mean() > 0.5
    ]
    return kept if len(kept) >= _FEWEST_REPLICATES else chains


def by_bridge(spec: Specification, effort: float, seed: int, workers: Workers) -> Estimate | None:
    """Bridge sampling from chains of the Gibbs sampler, or None if the components are too many for it."""
    course, (n_rows, d), rng = _course(spec), spec.X.shape, np.random.default_rng(seed)
    n_sweeps = _SECONDS_PER_CHAIN / seconds_per_sweep(course.target, n_rows)
    n_draws = max(20, int(effort * np.clip(n_sweeps / 4, 150, 1000)))
    thin = int(np.clip(effort * n_sweeps / n_draws, 2, 20))
    width = min(course.target.n_slots, 10) if course.target.varies else course.target.n_slots
    check_stored(
        3.0 * _N_REPLICATES * n_draws * width * d * d,
        f"The draws in {d} dimensions",
        "Lower effort, or use fewer features.",
    )
    tasks = [
        (spec, course, number, n_draws, thin, own) for number, own in enumerate(rng.spawn(_N_REPLICATES))
    ]
    chains = _clear_of_ties(course.target, workers.map("Sampling", _chain, tasks))
    estimate = bridged_evidence(course, chains, spec.labels.max() + 1, n_draws, rng, workers)
    return None if estimate is None else _in_user_units(estimate, course, spec)


def _pass(course: Course, size: int, rng: np.random.Generator) -> Island:
    course = course.reordered(balanced_order(course.values, course.classes, 0, rng))
    island = advance(new_island(course, size, rng), course, len(course.classes), rng)
    total = take(island.particles, np.arange(1))._replace(log_weights=np.array([island.log_evidence]))
    return Island(total, size, variance=island.variance, met_ties=island.met_ties)


def by_filter(spec: Specification, effort: float, seed: int, workers: Workers) -> Estimate:
    """Sequential Monte Carlo over the rows, which must be complete."""
    course, (n_rows, d) = _course(spec), spec.X.shape
    size = 4 * max(
        5, int(effort * np.clip(_SECONDS_PER_MOVE / seconds_per_sweep(course.target, n_rows), 100, 2000) / 4)
    )
    check_stored(
        size * (3.0 * course.target.n_slots * d * d + n_rows / 2),
        f"{size:,} particles",
        "Lower effort, or use fewer features.",
    )
    tasks = [(course, size, rng) for rng in np.random.default_rng(seed).spawn(_N_REPLICATES)]
    islands = workers.map("Filtering", _pass, tasks)
    if any(island.met_ties for island in islands):
        warn(NOTE, DataWarning)
    return _in_user_units(filtered_evidence(islands), course, spec)


def estimate_evidence(
    spec: Specification, method: str, effort: float, seed: int, workers: Workers
) -> tuple[str, Estimate]:
    """The method that was used, and its estimate."""
    complete, found = not np.isnan(spec.X).any(), {}
    bridgeable = np.isfinite(spec.log_count_prior[: MOST_COMPONENTS + 1]).any()
    if method != "smc" and bridgeable and (bridged := by_bridge(spec, effort, seed, workers)):
        found["bridge"] = bridged
    if method != "bridge" and complete and not (found and found["bridge"].standard_error < _GOOD_ENOUGH):
        found["smc"] = by_filter(spec, effort, seed, workers)
    if not found:
        raise ValueError(
            f"method='bridge' needs chains that agree on at most {MOST_COMPONENTS} components, and method='smc' "
            "needs rows with no empty cell. Use the one that applies, lower n_components, or drop the incomplete rows."
        )
    return min(found.items(), key=lambda item: item[1].standard_error)
