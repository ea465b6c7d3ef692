"""The evidence from posterior particles, by bridge sampling (Meng & Wong 1996).

The bridge joins the posterior to a proposal that is known in full: a mixture of the conditional posteriors given
some of the sampled partitions, in every labelling of their components (Frühwirth-Schnatter 2004
and 2019). Both ends are symmetric, so it does not matter which labellings the sampler has visited.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import optimize, special

from bayesmix.core.arrays import Floats, log_sum_exp, slices
from bayesmix.core.compiled import lean_kernel, step
from bayesmix.core.mixture import Mixtures
from bayesmix.core.run import Run
from bayesmix.sampling.smc.densities import coefficients, conditionals, draw_mixtures, log_prior, statistics
from bayesmix.sampling.smc.moves import for_each
from bayesmix.sampling.smc.particles import (
    Particles,
    effective_size,
    joined,
    packed,
    resampled,
    take,
    with_width,
    without_labels,
)
from bayesmix.sampling.smc.partition_prior import count_given_clusters
from bayesmix.spec.specification import Specification

# The sum over labellings costs K·2^K.
MOST_COMPONENTS = 12
# So many terms at a time stay in the cache.
_BLOCK_NUMBERS = 2**17
# A partition whose best conceivable labelling is this many nats below the sum so far is skipped.
_NEGLIGIBLE = 16.0
# Below this effective share, importance weights understate their own variance.
_LEAST_EVEN_SHARE = 0.05


@step
def _peak(terms: Floats, draw: int, row: int, partition: int) -> float:
    peak = -math.inf
    for column in range(terms.shape[3]):
        value = terms[draw, row, partition, column]
        peak = value if value > peak else peak
    return peak


@step
def _scaled_permanent(terms: Floats, draw: int, partition: int, matrix: Floats, sums: Floats) -> float:
    """With each row over its largest entry. `sums[columns]` matches that set of columns with the first rows."""
    size = len(matrix)
    for row in range(size):
        peak = _peak(terms, draw, row, partition)
        for column in range(size):
            gap = terms[draw, row, partition, column] - peak
            matrix[row, column] = math.exp(gap) if gap > -200 else 0.0
    for columns in range(len(sums)):
        sums[columns] = 0.0
    sums[0] = 1.0
    for columns in range(len(sums) - 1):
        if sums[columns] == 0:
            continue
        row = 0
        for column in range(size):
            row += columns >> column & 1
        for column in range(size):
            if not columns >> column & 1:
                sums[columns | 1 << column] += sums[columns] * matrix[row, column]
    return sums[-1]


@lean_kernel
def log_sum_of_permanents(terms: Floats, bounds: Floats, matrix: Floats, sums: Floats, out: Floats) -> None:
    """For each draw, log Σ over partitions and permutations π of exp Σₖ terms[draw, k, partition, π(k)].

    `bounds` (partitions,), `matrix` (K, K) and `sums` (2^K,) are scratch.
    """
    for draw in range(len(terms)):
        best = 0
        for partition in range(len(bounds)):
            bounds[partition] = 0.0
            for row in range(len(matrix)):
                bounds[partition] += _peak(terms, draw, row, partition)
            best = partition if bounds[partition] > bounds[best] else best
        total, floor = 0.0, -math.inf
        for turn in range(len(bounds)):
            partition = (best + turn) % len(bounds)
            gap = bounds[partition] - bounds[best]
            if gap > floor:
                total += math.exp(gap) * _scaled_permanent(terms, draw, partition, matrix, sums)
                floor = math.log(total) - _NEGLIGIBLE
        out[draw] = bounds[best] + math.log(total)


def _log_likelihood(spec: Specification, mixtures: Mixtures) -> Floats:
    total = np.zeros(len(mixtures.weights))
    barred = ~spec.labelled.allowed(np.arange(spec.most_components)).T
    for rows, terms in mixtures.log_terms(spec.observed):
        terms[:, barred[:, rows]] = -np.inf
        total += log_sum_exp(terms, 1).sum(axis=1)
    return total


def _log_proposal(spec: Specification, partitions: Floats, mixtures: Mixtures) -> Floats:
    """`partitions` holds the `coefficients` of its terms."""
    features, codes = statistics(spec, mixtures), spec.exchangeable(spec.labels)
    (n_terms, count, width), result = partitions.shape, np.empty(len(features))
    scratch = np.zeros(n_terms), np.zeros((count, count)), np.zeros(2**count)
    for part in slices(len(features), _BLOCK_NUMBERS // (n_terms * count**2)):
        terms = features[part].reshape(-1, width) @ partitions.reshape(-1, width).T
        terms = terms.reshape(-1, count, n_terms, count)
        if codes.any():
            terms += np.where(codes[:, None, None] == codes, 0.0, -np.inf)
        log_sum_of_permanents(terms, *scratch, result[part])
    return result - np.log(n_terms) - special.gammaln(np.bincount(codes) + 1).sum()


def _log_ratios(
    spec: Specification, own: Particles, others: Sequence[Particles], n_draws: int, rng: np.random.Generator
) -> Floats:
    """log(likelihood × prior / the proposal's density) at draws from the posterior and the proposal, (2, n_draws).

    The proposal comes from the other populations, or it would be too high at this one's draws.
    """
    # Each component past the seventh doubles the cost of a term.
    n_terms = 256 >> max(0, spec.most_components - 7)
    partitions = resampled(joined(others), n_terms, rng)
    fixed = coefficients(spec, conditionals(spec, partitions))
    ends = (
        draw_mixtures(spec, resampled(source, n_draws, rng), rng, exact=source is own)
        for source in (own, partitions)
    )
    ratios = [
        _log_likelihood(spec, end) + log_prior(spec, end) - _log_proposal(spec, fixed, end) for end in ends
    ]
    # One draw of no density must leave the root finder a finite bracket.
    middle = np.median(ratios[1])
    return np.clip(ratios, middle + np.log(np.finfo(float).tiny), middle + np.log(np.finfo(float).max))


def solve(ratios: Floats) -> tuple[float, float]:
    """The log evidence by the optimal bridge, and its variance if all draws were independent (Bennett 1976)."""
    posterior, proposal = ratios

    def imbalance(value: float) -> float:
        sides = special.log_expit([value - posterior, proposal - value])
        return float(np.subtract(*log_sum_exp(sides, 1)))

    value = optimize.brentq(imbalance, ratios.min() - 1, ratios.max() + 1, xtol=1e-9)
    overlap = (special.expit(ratios - value) * special.expit(value - ratios)).sum()
    return float(value), max(1 / max(float(overlap), 1e-4) - 2 / len(posterior), 0.0)


def _importance_sampled(ratios: Floats) -> tuple[float, float]:
    """The same as `solve`, from the proposal's end alone. The variance is infinite unless the weights are even."""
    worth, n_draws = float(effective_size(ratios[1])), ratios.shape[1]
    variance = 1 / worth - 1 / n_draws if worth > _LEAST_EVEN_SHARE * n_draws else np.inf
    return float(log_sum_exp(ratios[1], 0) - np.log(n_draws)), variance


def _jackknifed(
    method: Callable[[Floats], tuple[float, float]], ratios: Floats, shares: Floats
) -> tuple[float, float]:
    """The log evidence over all K, and its error: by the jackknife over populations, or theory if that says more.

    `shares` has each population's posterior probability of the K that was bridged, over its prior probability.
    """
    value, variance = method(np.hstack(list(ratios)))
    without = [
        method(np.hstack([*ratios[:left], *ratios[left + 1 :]]))[0] - np.log(np.delete(shares, left).mean())
        for left in range(len(ratios))
    ]
    return value - math.log(shares.mean()), math.sqrt(max((len(ratios) - 1) * np.var(without), variance))


def bridged_evidence(
    spec: Specification,
    populations: Sequence[Particles],
    n_named: int,
    n_draws: int,
    rng: np.random.Generator,
    run: Run,
) -> tuple[float, float]:
    """The log evidence and its error, from `n_draws` of each population at the most probable K.

    The error is infinite if no K that can be bridged suits every population.
    """
    table = count_given_clusters(spec, len(spec.labels), n_named)
    chances = [
        special.softmax(p.log_weights)[:, None] * table[(p.counts > 0).sum(axis=1)] for p in populations
    ]
    shares = np.array([chance.sum(axis=0) for chance in chances])[:, : MOST_COMPONENTS + 1]
    count, kept = int(shares.min(axis=0).argmax()), []
    if shares[:, count].min() < 0.01:
        return math.nan, math.inf
    for particles, chance in zip(populations, chances, strict=True):
        possible = np.flatnonzero(chance[:, count])
        particles = take(without_labels(particles), possible)
        particles = with_width(particles, count) if spec.fixed else packed(particles, count)
        kept.append(particles._replace(log_weights=np.log(chance[possible, count] / chance[:, count].sum())))
    known = spec.with_count(count)
    tasks = [(known, own, [each for each in kept if each is not own], n_draws) for own in kept]
    ratios = np.array(for_each(_log_ratios, tasks, rng, run, "Bridging"))
    shares = shares[:, count] / np.exp(spec.log_count_prior[count])
    bridged, weighted = (_jackknifed(method, ratios, shares) for method in (solve, _importance_sampled))
    # The bridge needs the sampler to have each mode in its due proportion, and importance sampling only that the
    # proposal covers it. But that cannot see what the proposal misses, so it must win by a wide margin.
    return weighted if 3 * weighted[1] < bridged[1] else bridged
