"""The evidence from posterior particles, by bridge sampling (Meng & Wong 1996).

The bridge joins the posterior to a proposal that is known in full: a mixture of the conditional posteriors given
some of the sampled partitions, in every labelling of their components (Frühwirth-Schnatter 2004
and 2019). Both ends are symmetric, so it does not matter which labellings the sampler has visited.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from bayesmix.core.arrays import Floats, log_sum_exp
from bayesmix.core.mixture import Mixtures
from bayesmix.data.labels import UNLABELLED
from bayesmix.sampling.smc.densities import (
    Points,
    coefficients,
    conditionals,
    draw_points,
    log_prior,
    statistics,
)
from bayesmix.sampling.smc.particles import Particles, joined, packed, take, with_width, without_labels
from bayesmix.sampling.smc.partition_prior import count_given_clusters
from bayesmix.sampling.smc.permanents import log_sum_of_permanents
from bayesmix.sampling.smc.resampling import effective_size, log_total, normalised, systematic
from bayesmix.sampling.smc.sequence import RowSequence

# The sum over labellings costs K·2^K.
MOST_COMPONENTS = 12
# So many terms at a time stay in the cache.
_BLOCK_NUMBERS = 2**17
# Log ratios are clipped, so that one draw of no density leaves the root finder a finite bracket.
_FARTHEST = 1e6
# Below this effective share, importance weights understate their own variance.
_LEAST_EVEN_SHARE = 0.05


class LogRatios(NamedTuple):
    """log(likelihood × prior / the proposal's density) at equally many draws from each end of the bridge."""

    posterior: Floats
    proposal: Floats


def _log_likelihood(sequence: RowSequence, points: Points) -> Floats:
    count, total = sequence.spec.most_components, np.zeros(len(points.weights))
    inverses = np.linalg.inv(points.roots)
    covariances = np.broadcast_to(inverses.mT @ inverses, (len(total), count, *inverses.shape[2:]))
    barred = (sequence.labels != UNLABELLED) & (sequence.labels != np.arange(count)[:, None])
    for rows, terms in Mixtures(points.weights, points.means, covariances).log_terms(sequence.values.T):
        terms[:, barred[:, rows]] = -np.inf
        total += log_sum_exp(terms, 1).sum(axis=1)
    return total


def _log_proposal(sequence: RowSequence, partitions: Floats, points: Points) -> Floats:
    """`partitions` holds the `coefficients` of its terms."""
    features, codes = statistics(sequence.spec, points), sequence.spec.exchangeable(sequence.labels)
    (n_terms, count, width), result = partitions.shape, np.empty(len(features))
    scratch = np.zeros(n_terms), np.zeros((count, count)), np.zeros(2**count)
    step = max(1, _BLOCK_NUMBERS // (n_terms * count**2))
    for first in range(0, len(features), step):
        part = slice(first, first + step)
        terms = (features[part].reshape(-1, width) @ partitions.reshape(-1, width).T).reshape(
            -1, count, n_terms, count
        )
        if codes.any():
            terms += np.where(codes[:, None, None] == codes, 0.0, -np.inf)
        log_sum_of_permanents(terms, *scratch, result[part])
    return result - np.log(n_terms) - special.gammaln(np.bincount(codes) + 1).sum()


def _resampled(particles: Particles, count: int, rng: np.random.Generator) -> Particles:
    return take(particles, systematic(normalised(particles.log_weights), count, rng))


def log_ratios(
    sequence: RowSequence,
    own: Particles,
    others: Sequence[Particles],
    n_draws: int,
    n_terms: int,
    rng: np.random.Generator,
) -> LogRatios:
    """Bridge from one population, with K known. The proposal comes from the others, or it would flatter its draws."""
    spec, partitions = sequence.spec, _resampled(joined(others), n_terms, rng)
    fixed = coefficients(spec, conditionals(spec, partitions))
    ends = (
        draw_points(spec, _resampled(own, n_draws, rng), rng, exact=True),
        draw_points(
            spec,
            _resampled(partitions._replace(log_weights=np.zeros(n_terms)), n_draws, rng),
            rng,
            exact=False,
        ),
    )
    both = (
        _log_likelihood(sequence, p) + log_prior(spec, p) - _log_proposal(sequence, fixed, p) for p in ends
    )
    return LogRatios(*(np.clip(ratio, -_FARTHEST, _FARTHEST) for ratio in both))


def solve(replicates: Sequence[LogRatios]) -> tuple[float, float]:
    """The log evidence by the optimal bridge, and its variance if all draws were independent (Bennett 1976)."""
    posterior, proposal = map(np.concatenate, zip(*replicates, strict=True))

    def imbalance(value: float) -> float:
        sides = special.log_expit([value - posterior, proposal - value])
        return float(np.subtract(*log_sum_exp(sides, 1)))

    both = np.concatenate([posterior, proposal])
    value = optimize.brentq(imbalance, both.min() - 1, both.max() + 1, xtol=1e-9)
    overlap = (special.expit(both - value) * special.expit(value - both)).sum()
    return float(value), max(1 / max(float(overlap), 1e-4) - 2 / len(posterior), 0.0)


class AtOneCount(NamedTuple):
    """Populations reweighted to one K. The log evidence over all K is that at this one, plus `offsets`."""

    sequence: RowSequence
    populations: list[Particles]
    offsets: Floats


def at_one_count(sequence: RowSequence, populations: Sequence[Particles], n_named: int) -> AtOneCount | None:
    """Condition on the most probable K, or return None if no K that can be bridged suits every population."""
    spec, table = sequence.spec, count_given_clusters(sequence.spec, len(sequence.labels), n_named)
    chances = [normalised(p.log_weights)[:, None] * table[(p.counts > 0).sum(axis=1)] for p in populations]
    shares = np.array([chance.sum(axis=0) for chance in chances])[:, : MOST_COMPONENTS + 1]
    count = int(shares.min(axis=0).argmax())
    if shares[:, count].min() < 0.01:
        return None
    kept = []
    for particles, chance in zip(populations, chances, strict=True):
        possible = np.flatnonzero(chance[:, count])
        particles = take(without_labels(particles), possible)
        particles = with_width(particles, count) if spec.fixed else packed(particles, count)
        kept.append(particles._replace(log_weights=np.log(chance[possible, count] / chance[:, count].sum())))
    offsets = spec.log_count_prior[count] - np.log(shares[:, count])
    return AtOneCount(replace(sequence, spec=spec.with_count(count)), kept, offsets)


def _importance_sampled(replicates: Sequence[LogRatios]) -> tuple[float, float]:
    """The same as `solve`, from the proposal's end alone. The variance is infinite unless the weights are even."""
    ratios = np.concatenate([each.proposal for each in replicates])
    worth = float(effective_size(ratios))
    variance = 1 / worth - 1 / len(ratios) if worth > _LEAST_EVEN_SHARE * len(ratios) else np.inf
    return log_total(ratios) - float(np.log(len(ratios))), variance


def _jackknifed(
    method: Callable[[Sequence[LogRatios]], tuple[float, float]],
    given: AtOneCount,
    replicates: Sequence[LogRatios],
) -> tuple[float, float]:
    shares, n_replicates = np.exp(-given.offsets), len(replicates)
    value, variance = method(replicates)
    without = [
        method([*replicates[:left], *replicates[left + 1 :]])[0] - np.log(np.delete(shares, left).mean())
        for left in range(n_replicates)
    ]
    return value - float(np.log(shares.mean())), float(
        np.sqrt(max((n_replicates - 1) * np.var(without), variance))
    )


def estimate(given: AtOneCount, replicates: Sequence[LogRatios]) -> tuple[float, float]:
    """The log evidence and its standard error, by the jackknife over populations, or theory if that says more.

    The bridge needs the sampler to have each mode in its due proportion. Importance sampling needs only that the
    proposal covers it, and so does better when chains cross between modes slowly.
    """
    bridged, weighted = (_jackknifed(method, given, replicates) for method in (solve, _importance_sampled))
    # Importance sampling cannot see what the proposal misses, so it must win by a wide margin.
    return weighted if 3 * weighted[1] < bridged[1] else bridged
