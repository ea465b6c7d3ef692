"""The evidence of a model, from replicates that know nothing of one another."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesmix.core.limits import check_stored
from bayesmix.sampling.gibbs.setup import new_record
from bayesmix.sampling.gibbs.starts import starting_partition
from bayesmix.sampling.schedule import seconds_per_sweep
from bayesmix.sampling.smc.bridge import MOST_COMPONENTS
from bayesmix.sampling.smc.filter import (
    USUAL_MOVES,
    Island,
    advance,
    new_island,
    schedule_for,
    sweep_from,
)
from bayesmix.sampling.smc.islands import Estimate, Workers, bridged_evidence, filtered_evidence
from bayesmix.sampling.smc.ordering import balanced_order
from bayesmix.sampling.smc.particles import Particles, blank, take, trimmed, typical_width
from bayesmix.sampling.smc.partition_prior import check_named
from bayesmix.sampling.smc.sequence import RowSequence, model_of
from bayesmix.sampling.smc.ties import NOTE, on_ties
from bayesmix.spec.engines import check_engine, refusal
from bayesmix.spec.specification import Specification

# Twelve give the standard error to about a fifth, and fewer than three hardly give one.
_N_REPLICATES, _FEWEST_REPLICATES = 12, 3
# Budgets by the cost formula, for a chain and for one move of a population: a default evidence takes seconds.
_SECONDS_PER_CHAIN, _SECONDS_PER_MOVE = 0.25, 0.015
# Chains start from a fitted partition, and need little burn-in.
_TUNING_SHARE = 0.2
# This error moves 2 log B by less than 1, so filtering as well would not change how it reads.
_GOOD_ENOUGH = 0.25


class EvidenceRun(NamedTuple):
    """The method that was used, its estimate, and sentences for the user on what it met in the data."""

    method: str
    value: float
    standard_error: float
    notes: tuple[str, ...]


def _sequence_of(spec: Specification) -> RowSequence:
    named, model = np.unique(spec.labels[spec.labels >= 0]), model_of(spec)
    if len(named) == spec.n_identified:
        # Labels that name the leading components leave the model symmetric.
        model = replace(model, classes=np.arange(0))
    check_named(model, named)
    return RowSequence(model, model.units.apply(spec.X).T.copy(), spec.labels)


def _chain(
    spec: Specification, sequence: RowSequence, number: int, n_draws: int, thin: int, rng: np.random.Generator
) -> Particles:
    """Draws of the Gibbs sampler as particles, from a start of its own."""
    X, prior = sequence.values.T, sequence.spec.prior.finite()
    order = np.argsort(np.isnan(X).any(axis=1), kind="stable")
    model, n_tuning = sequence.model(spec.n_identified), int(_TUNING_SHARE * n_draws)
    labels = starting_partition(spec.standardised(), np.nan_to_num(X), number, rng)
    start = blank(model, 1, 1, len(X))
    start.labels[:], start.scales[:], start.shrinkages[:] = labels[order], prior.scale[0], prior.shrinkage[0]
    for slot in np.unique(labels) if start.means.size else ():
        start.means[0, slot] = np.nan_to_num(X[labels == slot]).mean(axis=0)
    draws = blank(model, n_tuning + n_draws, spec.most_components, 0)
    starts = np.append(0, np.full(n_tuning + n_draws - 1, -1))
    schedule = schedule_for(sequence, len(X), thin)
    sweep_from(sequence.reordered(order), model, start, starts, schedule, (draws, new_record(model, 0)), rng)
    return take(trimmed(draws), np.arange(n_tuning, len(starts)))


def _clear_of_ties(spec: Specification, chains: list[Particles]) -> tuple[list[Particles], bool]:
    """The draws that do not sit on tied values, from the chains that have mostly such draws; and whether 1% do."""
    clear = [~on_ties(spec, chain) for chain in chains]
    kept = [
        take(chain, np.flatnonzero(own)) for chain, own in zip(chains, clear, strict=True) if own.mean() > 0.5
    ]
    return kept if len(kept) >= _FEWEST_REPLICATES else chains, bool(np.mean(clear) < 0.99)


def _by_bridge(
    spec: Specification, effort: float, seed: int, workers: Workers
) -> tuple[Estimate | None, bool]:
    """Bridge sampling from Gibbs chains, or None if the components are too many; and whether it met ties."""
    sequence, (n_rows, d), rng = _sequence_of(spec), spec.X.shape, np.random.default_rng(seed)
    n_sweeps = _SECONDS_PER_CHAIN / seconds_per_sweep(spec, n_rows, USUAL_MOVES)
    n_draws = max(20, int(effort * np.clip(n_sweeps / 4, 150, 1000)))
    thin = int(np.clip(effort * n_sweeps / n_draws, 2, 20))
    check_stored(
        3.0 * _N_REPLICATES * n_draws * typical_width(spec) * d * d,
        f"The draws in {d} dimensions",
        "Lower effort, or use fewer features.",
    )
    tasks = [
        (spec, sequence, number, n_draws, thin, own) for number, own in enumerate(rng.spawn(_N_REPLICATES))
    ]
    chains, met_ties = _clear_of_ties(spec, workers.map("Sampling", _chain, tasks))
    return bridged_evidence(sequence, chains, spec.n_identified, n_draws, rng, workers), met_ties


def _pass(sequence: RowSequence, size: int, rng: np.random.Generator) -> Island:
    sequence = sequence.reordered(balanced_order(sequence.values, sequence.labels, 0, rng))
    island = advance(new_island(sequence, size, rng), sequence, len(sequence.labels), rng)
    total = take(island.particles, np.arange(1))._replace(log_weights=np.array([island.log_evidence]))
    return Island(total, size, variance=island.variance, met_ties=island.met_ties)


def _by_filter(spec: Specification, effort: float, seed: int, workers: Workers) -> tuple[Estimate, bool]:
    """Sequential Monte Carlo over the rows, which must be complete; and whether it met ties."""
    sequence, (n_rows, d) = _sequence_of(spec), spec.X.shape
    size = 4 * max(
        5,
        int(
            effort
            * np.clip(_SECONDS_PER_MOVE / seconds_per_sweep(sequence.spec, n_rows, USUAL_MOVES), 100, 2000)
            / 4
        ),
    )
    check_stored(
        size * (3.0 * sequence.spec.most_components * d * d + n_rows / 2),
        f"{size:,} particles",
        "Lower effort, or use fewer features.",
    )
    tasks = [(sequence, size, rng) for rng in np.random.default_rng(seed).spawn(_N_REPLICATES)]
    islands = workers.map("Filtering", _pass, tasks)
    return filtered_evidence(islands), any(island.met_ties for island in islands)


def estimate_evidence(
    spec: Specification, method: str, effort: float, seed: int, workers: Workers
) -> EvidenceRun:
    """By "bridge" or "smc". "auto" bridges, filters too if that leaves a large error, and keeps the more precise."""
    if method == "smc":
        check_engine("smc", spec)
    found, met_ties = {}, False
    if method != "smc" and np.isfinite(spec.log_count_prior[: MOST_COMPONENTS + 1]).any():
        bridged, met_ties = _by_bridge(spec, effort, seed, workers)
        if bridged is not None:
            found["bridge"] = bridged
    precise = bool(found) and found["bridge"].standard_error < _GOOD_ENOUGH
    if method != "bridge" and not precise and not refusal("smc", spec):
        found["smc"], filter_met_ties = _by_filter(spec, effort, seed, workers)
        met_ties |= filter_met_ties
    if not found:
        raise ValueError(
            f"method='bridge' needs chains that agree on at most {MOST_COMPONENTS} components, and method='smc' "
            "needs rows with no empty cell. Use the one that applies, lower n_components, or drop the incomplete rows."
        )
    used, (value, error) = min(found.items(), key=lambda item: item[1].standard_error)
    log_jacobian = spec.standardised().units.log_jacobian(spec.X)
    return EvidenceRun(used, float(value + log_jacobian), float(error), (NOTE,) if met_ties else ())
