"""The E-step on one block of rows, which lie along the last axis of every array.

There are two forms. With Φ = [1, x, upper triangle of xxᵀ], the *expanded* form gets every log density from
one matrix product and every sufficient statistic from another. The *centred* form works on the residuals
from each mean. It is slower, but it keeps its digits for a tight cluster far from the origin, does not grow
with d², and integrates out missing cells.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.categories import Categories
from bayesmix.em.batch import Expectation, Moments, Parameters
from bayesmix.em.inversion import invert
from bayesmix.em.maximisation import Objective

_LOG_2PI = float(np.log(2 * np.pi))
CACHE_FLOATS = 2**16  # a working array of this size stays in the processor's cache
LOG_NEGLIGIBLE = -200.0  # exp is several times slower where it underflows
_LOG_NEGLIGIBLE_IF_COARSE = -80.0


class Gaps(NamedTuple):
    """The empty cells of a block in which every row lacks q of them. Rows are sorted by pattern."""

    columns: Ints  # (q, patterns)
    pattern: Ints  # (n,), of each row
    first_rows: Ints  # (patterns,)
    cells: Ints  # (q, n), positions in a flattened (d, n) array
    spreader: csr_array  # (d², q² · patterns): adds each pattern's q × q matrix into a d × d one


class Block(NamedTuple):
    values: Floats  # (d, n), with 0 in an empty cell
    weights: Floats  # (n,)
    log_allowed: Floats | None  # (K, n), 0 or −inf
    gaps: Gaps | None
    categories: Categories | None = None
    coarse: bool = False  # whether seven digits of each responsibility will do, which halves their cost


def find_gaps(missing: np.ndarray) -> Gaps:
    """From a (n, d) mask whose equal rows are adjacent."""
    n_rows, n_features = missing.shape
    is_first = np.append(True, (missing[1:] != missing[:-1]).any(axis=1))
    first_rows, pattern = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    columns = missing[first_rows].nonzero()[1].reshape(len(first_rows), -1).T
    targets = (columns[:, None] * n_features + columns).ravel()
    spreader = csr_array(
        (np.ones(len(targets)), (targets, np.arange(len(targets)))), shape=(n_features**2, len(targets))
    )
    return Gaps(columns, pattern, first_rows, columns[:, pattern] * n_rows + np.arange(n_rows), spreader)


@cache
def _triangle(n_features: int) -> tuple[Ints, Floats, Ints]:
    """Flat positions of the upper triangle, their factors in −xᵀPx / 2, and each cell's row of Φ."""
    rows, columns = np.triu_indices(n_features)
    places = np.empty((n_features, n_features), dtype=np.intp)
    places[rows, columns] = places[columns, rows] = 1 + n_features + np.arange(len(rows))
    return rows * n_features + columns, np.where(rows == columns, -0.5, -1.0), places


def fit_slices(n_fits: int, floats_per_fit: int, room: int = CACHE_FLOATS) -> list[slice]:
    step = max(1, room // floats_per_fit)
    return [slice(start, start + step) for start in range(0, n_fits, step)]


def n_terms(n_features: int) -> int:
    return (n_features + 1) * (n_features + 2) // 2


def expand(values: Floats, room: Floats | None = None) -> Floats:
    """Φ for a (d, n) block, written over the flat array `room` if there is one."""
    n_features, n_rows = values.shape
    size = n_terms(n_features) * n_rows
    terms = (np.empty(size) if room is None else room[:size]).reshape(-1, n_rows)
    terms[0], terms[1 : n_features + 1] = 1.0, values
    start = n_features + 1
    for j in range(n_features):
        np.multiply(values[j], values[j:], out=terms[start : start + n_features - j])
        start += n_features - j
    return terms


def log_heights(parameters: Parameters) -> Floats:
    """log wₖ N(μₖ | μₖ, Σₖ)."""
    return np.log(parameters.weights) - (parameters.log_dets + parameters.means.shape[-1] * _LOG_2PI) / 2


def coefficients(parameters: Parameters) -> Floats:
    """The (B, K, terms) array whose product with Φ is log wₖ N(x | μₖ, Σₖ)."""
    n_fits, n_components, n_features = parameters.means.shape
    cells, factors, _ = _triangle(n_features)
    linear = np.einsum("bkij,bkj->bki", parameters.precisions, parameters.means)
    constant = log_heights(parameters) - np.einsum("bki,bki->bk", linear, parameters.means) / 2
    quadratic = parameters.precisions.reshape(n_fits, n_components, n_features**2)[..., cells] * factors
    return np.concatenate([constant[..., None], linear, quadratic], axis=2)


def expanded_sums(
    block: Block,
    terms: Floats,
    factors: Floats,
    noise: Floats,
    objective: Objective,
    out: Floats,
    categorical: tuple[Floats, Floats] | None = None,
) -> None:
    """Add to each row of `out` a fit's Σ r Φ for every component, then the three totals of `normalise`.

    `terms` and the block's weights may each have a first axis of fits. `categorical` has the probabilities of
    any categories, and their counts so far, which are added to.
    """
    n_fits, n_components, size = factors.shape
    by_product = (n_fits, n_components) if terms.ndim == 3 else (n_fits * n_components,)
    log_joint = (factors.reshape(*by_product, size) @ terms).reshape(n_fits, n_components, -1)
    if block.categories and categorical:
        log_joint += block.categories.log_likelihoods(categorical[0])
    shares, *totals = _normalise_block(log_joint, block, noise, objective)
    if block.categories and categorical:
        categorical[1][...] += block.categories.counts(shares)
    out[:, :-3] += (shares.reshape(*by_product, -1) @ terms.mT).reshape(n_fits, -1)
    out[:, -3:] += np.array(totals).T


def from_expanded_sums(sums: Floats, n_features: int) -> Expectation:
    terms = sums[:, :-3].reshape(len(sums), -1, n_terms(n_features))
    first, second = terms[..., 1 : n_features + 1], terms.take(_triangle(n_features)[2], axis=2)
    return Expectation(Moments.from_sums(terms[..., 0], first, second, sums[:, -3]), sums[:, -2], sums[:, -1])


def centred_expectation(block: Block, parameters: Parameters, objective: Objective) -> Expectation:
    residuals = block.values - parameters.means[..., None]
    heights = log_heights(parameters)[..., None]
    if block.gaps is not None:
        conditionals, log_gap_heights = _complete(residuals, block.gaps, parameters.precisions)
        heights = heights - log_gap_heights
    work = parameters.precisions @ residuals
    log_joint = np.einsum("bkin,bkin->bkn", work, residuals)
    log_joint *= -0.5
    log_joint += heights
    if block.categories is not None and parameters.probabilities is not None:
        log_joint += block.categories.log_likelihoods(parameters.probabilities)
    shares, noise, log_likelihood, log_certainty = _normalise_block(
        log_joint, block, parameters.noise, objective
    )
    second = np.multiply(residuals, shares[:, :, None], out=work) @ residuals.mT
    if block.gaps is not None:
        pattern_counts = np.add.reduceat(shares, block.gaps.first_rows, axis=2)
        hidden = (conditionals * pattern_counts[:, :, None, None]).reshape(parameters.weights.size, -1)
        second += (block.gaps.spreader @ hidden.T).T.reshape(second.shape)
    first = (residuals @ shares[..., None])[..., 0]
    moments = Moments.from_sums(shares.sum(axis=2), first, second, noise, parameters.means)
    category_counts = None if block.categories is None else block.categories.counts(shares)
    return Expectation(moments, log_likelihood, log_certainty).with_categories(category_counts)


def _complete(residuals: Floats, gaps: Gaps, precisions: Floats) -> tuple[Floats, Floats]:
    """Put each component's conditional means in the empty cells of `residuals`.

    A row's observed density is its completed density over the conditional density at its mode. Returns the
    conditional covariances (B, K, q, q, patterns) and the log of that divisor (B, K, n).
    """
    flat = residuals.reshape(*residuals.shape[:2], -1)
    flat[..., gaps.cells] = 0.0
    pulls = (precisions @ residuals).reshape(flat.shape).take(gaps.cells, axis=2)
    columns = gaps.columns.T
    inverses, log_dets = invert(precisions[..., columns[:, :, None], columns[:, None, :]])
    conditionals = np.moveaxis(inverses, 2, -1)
    flat[..., gaps.cells] = -np.einsum("bkijn,bkjn->bkin", conditionals.take(gaps.pattern, axis=4), pulls)
    return conditionals, ((log_dets - len(gaps.columns) * _LOG_2PI) / 2).take(gaps.pattern, axis=2)


def _normalise_block(
    log_joint: Floats, block: Block, noise_weights: Floats, objective: Objective
) -> tuple[Floats, Floats, Floats, Floats]:
    """`normalise`, with each row confined to its allowed components."""
    if objective.masked and block.log_allowed is not None:
        log_joint += block.log_allowed[: log_joint.shape[1]]
    if objective.noise_widths is None:
        return normalise(log_joint, None, block.weights, coarse=block.coarse)
    return normalise(
        log_joint, np.log(noise_weights)[:, None] + _log_noise_density(block, objective), block.weights
    )


def normalise(
    log_joint: Floats, log_noise: Floats | None, weights: Floats, *, coarse: bool = False
) -> tuple[Floats, Floats, Floats, Floats]:
    """Turn (B, K, n) log densities, in place, into responsibilities times row weights.

    Also returns each fit's count of noise, log-likelihood and log certainty.
    """
    peak = log_joint.max(axis=1)
    if log_noise is not None:
        np.maximum(peak, log_noise, out=peak)
    log_joint -= peak[:, None]
    least, precision = (_LOG_NEGLIGIBLE_IF_COARSE, np.float32) if coarse else (LOG_NEGLIGIBLE, np.float64)
    shares = np.exp(np.clip(log_joint, least, 0.0, out=log_joint), out=log_joint, dtype=precision)
    totals = shares.sum(axis=1)
    noise = np.zeros(len(totals))
    if log_noise is not None:
        noise_shares = np.exp(log_noise - peak)
        totals += noise_shares
        noise = np.vecdot(noise_shares / totals, weights)
    shares *= (weights / totals)[:, None]
    log_certainty = -np.vecdot(np.log(totals), weights)
    return shares, noise, np.vecdot(peak, weights) - log_certainty, log_certainty


def _log_noise_density(block: Block, objective: Objective) -> Floats:
    assert objective.noise_widths is not None
    log_widths = np.log(objective.noise_widths)
    log_density = -log_widths.sum()
    if block.gaps is not None:
        log_density = log_density + log_widths[block.gaps.columns].sum(axis=0)[block.gaps.pattern]
    if objective.masked and block.log_allowed is not None:
        log_density = log_density + block.log_allowed.min(axis=0)
    return log_density
