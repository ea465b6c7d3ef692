"""The evidence of a model, from replicates that know nothing of one another."""

import math
from dataclasses import replace

import numpy as np

from bayesmix.core.arrays import Bools, diagonal
from bayesmix.core.cells import Cells
from bayesmix.core.covariance_types import SPHERICAL
from bayesmix.core.limits import check_stored
from bayesmix.core.run import Run
from bayesmix.sampling.gibbs.starts import starting_partition
from bayesmix.sampling.smc.bridge import MOST_COMPONENTS, bridged_evidence
from bayesmix.sampling.smc.filter import (
    TOO_NOISY,
    Island,
    advance,
    filtered_evidence,
    in_balanced_order,
    new_island,
)
from bayesmix.sampling.smc.moves import for_each, model_for, run_chains, schedule_for, sweep_seconds
from bayesmix.sampling.smc.particles import Particles, blank, take, trimmed, typical_width
from bayesmix.sampling.smc.partition_prior import check_named
from bayesmix.spec.plan import plan
from bayesmix.spec.specification import Specification

# Twelve give the standard error to about a fifth.
_N_REPLICATES = 12
# Chains start from a fitted partition, and need little burn-in.
_TUNING_SHARE = 0.2
# Fewer ties cannot outweigh what the other clusters say about the scale.
_FEWEST_TIES = 10


def _chain(spec: Specification, number: int, n_draws: int, thin: int, rng: np.random.Generator) -> Particles:
    """Draws of the Gibbs sampler as particles, from a start of its own."""
    points, prior = spec.with_rows(np.nan_to_num(spec.X), spec.labels), spec.prior.finite()
    model, n_tuning = model_for(spec, spec.n_identified), int(_TUNING_SHARE * n_draws)
    labels = starting_partition(spec, points.X, number, rng)
    start, schedule = blank(model, 1, spec.most_components, len(labels)), schedule_for(spec, thin)
    start.labels[:], start.scales[:], start.shrinkages[:] = labels, prior.scale[0], prior.shrinkage[0]
    for slot in np.unique(labels) if start.means.size else ():
        start.means[0, slot] = points.X[labels == slot].mean(axis=0)
    starts = np.append(0, np.full(n_tuning + n_draws - 1, -1))
    # A first draw on points gives the statistics from which the other cells are completed.
    run_chains(points, model, start, starts[:1], schedule, start, rng)
    draws = blank(model, len(starts), spec.most_components, 0)
    run_chains(spec, model, start, starts, schedule, draws, rng)
    return take(trimmed(draws), np.arange(n_tuning, len(starts)))


def _on_ties(spec: Specification, particles: Particles) -> Bools:
    """Which particles have a cluster whose rows all agree in some column.

    Where the prior's scale is unknown, such a cluster draws it to zero, and its likelihood has no bound. A sampler
    that gets there never leaves, so these partitions are set aside, as EM sets aside its singular solutions.
    """
    if spec.prior.scale_dof is None or spec.covariance_type.shared:
        return np.zeros(len(particles.counts), dtype=bool)
    flat = diagonal(particles.scatters) == 0
    collapsed = flat.all(axis=-1) if spec.covariance_type.form == SPHERICAL else flat.any(axis=-1)
    return (collapsed & (particles.counts >= _FEWEST_TIES)).any(axis=1)


def _clear_of_ties(spec: Specification, chains: list[Particles]) -> tuple[list[Particles], bool]:
    """The draws that do not sit on tied values, from the chains that have mostly such draws; and whether 1% do.

    Two chains hardly give a standard error, so where no more are clear, all stay.
    """
    clear = [~_on_ties(spec, chain) for chain in chains]
    kept = [
        take(chain, np.flatnonzero(own)) for chain, own in zip(chains, clear, strict=True) if own.mean() > 0.5
    ]
    return kept if len(kept) > 2 else chains, bool(np.mean(clear) < 0.99)


def _by_bridge(spec: Specification, effort: float, run: Run) -> tuple[tuple[float, float], bool]:
    """Bridge sampling from Gibbs chains; and whether it met ties."""
    (n_rows, d), rng = spec.X.shape, np.random.default_rng(run.seed)
    n_sweeps = plan(spec).affordable(sweep_seconds(spec, n_rows), 300, 20_000, share=1 / 4)
    n_draws = max(20, int(effort * np.clip(n_sweeps / 4, 150, 1000)))
    thin = int(np.clip(effort * n_sweeps / n_draws, 2, 20))
    check_stored(
        3.0 * _N_REPLICATES * n_draws * typical_width(spec) * d * d,
        f"The draws in {d} dimensions",
        "Lower effort, or use fewer features.",
    )
    tasks = [(spec, number, n_draws, thin) for number in range(_N_REPLICATES)]
    chains, met_ties = _clear_of_ties(spec, for_each(_chain, tasks, rng, run, "Sampling"))
    return bridged_evidence(spec, chains, spec.n_identified, n_draws, rng, run), met_ties


def _pass(spec: Specification, size: int, rng: np.random.Generator) -> tuple[Island, bool]:
    """An island with only its total weight, and whether it ended on ties."""
    spec = in_balanced_order(spec, 0, rng)
    island = advance(new_island(spec, size, rng), spec, 0, len(spec.X), rng)
    total = take(island.particles, np.arange(1))._replace(log_weights=np.array([island.log_evidence]))
    return Island(total, size, variance=island.variance), bool(_on_ties(spec, island.particles).any())


def _by_filter(spec: Specification, effort: float, run: Run) -> tuple[tuple[float, float], bool]:
    """Sequential Monte Carlo over the rows; and whether it met ties."""
    n_rows, d = spec.X.shape
    # A pass moves its particles some dozens of times.
    affordable = plan(spec).affordable(sweep_seconds(spec, n_rows), 100, 2000, share=1 / 64)
    size = 4 * max(5, int(effort * affordable / 4))
    check_stored(
        size * (3.0 * spec.most_components * d * d + n_rows / 2),
        f"{size:,} particles",
        "Lower effort, or use fewer features.",
    )
    tasks, rng = [(spec, size)] * _N_REPLICATES, np.random.default_rng(run.seed)
    islands, met_ties = zip(*for_each(_pass, tasks, rng, run, "Filtering"), strict=True)
    return filtered_evidence(islands), any(met_ties)


def estimate_evidence(
    spec: Specification, method: str, effort: float, run: Run
) -> tuple[str, float, float, bool]:
    """The method that was used, the log evidence, its standard error, and whether the sampler met ties.

    "auto" bridges, filters too if that leaves a large error, and keeps the more precise.
    """
    spec, named = spec.standardised(), np.unique(spec.labels[spec.labels >= 0])
    if len(named) == spec.n_identified:
        # Labels that name the leading components leave the model symmetric.
        spec = replace(spec, classes=np.arange(0))
    check_named(spec, named)
    used, value, error, met_ties = "bridge", math.nan, math.inf, False
    if method != "smc" and np.isfinite(spec.log_count_prior[: MOST_COMPONENTS + 1]).any():
        (value, error), met_ties = _by_bridge(spec, effort, run)
    if method == "bridge" and error == math.inf:
        raise ValueError(
            f"method='bridge' needs chains that agree on at most {MOST_COMPONENTS} components. Use method='smc', or "
            "lower n_components."
        )
    # A smaller error moves 2 log B by less than 1, so filtering as well would not change how it reads.
    if method != "bridge" and not error < TOO_NOISY / 2:
        filtered, filter_met_ties = _by_filter(spec, effort, run)
        used, value, error = (used, value, error) if error <= filtered[1] else ("smc", *filtered)
        met_ties |= filter_met_ties
    return used, value + Cells.of(spec.observed).log_jacobian(spec.units), error, met_ties
