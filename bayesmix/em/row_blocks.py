"""The E-step on blocks of rows, which lie along the last axis of every array.

Each form gives `weigh` the log densities, and turns the responsibilities that come back into sufficient statistics.

- *Expanded*, for complete rows. With Φ = [1, x, x², the other products], one matrix product gives every log density
  and another every statistic.
- *Centred*, on the residuals from each mean. It is slower, but keeps its digits for a tight cluster far from the
  origin, does not grow with d², and integrates out empty cells.
- *Latent*, for intervals and known errors. The true row is one more latent variable, whose moments come from
  `core.latent` (McLachlan & Jones 1988; Lee & Scott 2012; Bovy, Hogg & Roweis 2011).
"""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from bayesmix.core.arrays import Bools, Floats, Ints, slices
from bayesmix.core.categories import Categories
from bayesmix.core.cells import Cells
from bayesmix.core.latent import inverse_and_log_det, latent_rows
from bayesmix.core.truncated import LOG_TWO_PI
from bayesmix.em.batch import Moments, ParameterBatch, join, take
from bayesmix.em.maximisation import Objective
from bayesmix.spec.gaussian import SufficientStats

CACHE_FLOATS = 2**16  # a working array of this size stays in the processor's cache
_LOG_NEGLIGIBLE = -80.0  # exp is several times slower where it underflows, as below this in single precision


class Gaps(NamedTuple):
    """The empty cells of a block in which every row lacks q of them. Rows are sorted by pattern."""

    columns: Ints  # (q, patterns)
    pattern: Ints  # (n,), of each row
    first_rows: Ints  # (patterns,)
    cells: Ints  # (q, n), positions in a flattened (d, n) array
    spreader: csr_array  # (d², q² · patterns): adds each pattern's q × q matrix into a d × d one


class Block(NamedTuple):
    """Rows that one form can take together. For replicates, `values` and `weights` have a first axis of tables."""

    values: Floats  # (d, n), with 0 in an empty cell
    weights: Floats  # (n,)
    log_allowed: Floats | None = None  # (K, n), 0 or −inf
    categories: Categories | None = None
    gaps: Gaps | None = None
    cells: Cells | None = None  # of inexact rows, which then all have the same allowed components

    def of_tables(self, tables: Ints | None, fits: slice) -> "Block":
        """With the table of each of some fits, if they have their own."""
        if tables is None:
            return self
        return self._replace(values=_of(self.values, tables[fits]), weights=self.weights[tables[fits]])


def _of(stack: Floats, tables: Ints) -> Floats:
    """A stack of length 1 holds what all the tables share."""
    return stack[0] if len(stack) == 1 else stack[tables]


def for_components(allowed: np.ndarray, n_components: int) -> np.ndarray:
    """The first rows of a (K, n) array. Any further components are like its last, which no label names."""
    return allowed.take(np.arange(n_components), axis=0, mode="clip")


def weigh(
    log_joint: Floats, block: Block, parameters: ParameterBatch, objective: Objective, fits: slice = np.s_[:]
) -> tuple[Floats, Floats]:
    """Turn the numeric columns' log wₖ p(x | k), (B, K, n), in place into responsibilities times row weights.

    Also returns each fit's totals: the count of noise, the log-likelihood, the log certainty, and the counts of any
    categories.
    """
    if block.categories is not None and parameters.probabilities is not None:
        log_joint += block.categories.log_likelihoods(parameters.probabilities[fits])
    if objective.masked and block.log_allowed is not None:
        log_joint += for_components(block.log_allowed, log_joint.shape[1])
    peak, log_noise = log_joint.max(axis=1), None
    if objective.noise_widths is not None:
        log_noise = np.log(parameters.noise[fits, None]) + _log_noise_density(block, objective)
        np.maximum(peak, log_noise, out=peak)
    log_joint -= peak[:, None]
    # For replicates seven digits of each responsibility will do, which halves their cost.
    precision = np.float32 if block.weights.ndim > 1 else np.float64
    shares = np.exp(log_joint.clip(_LOG_NEGLIGIBLE, 0.0, out=log_joint), out=log_joint, dtype=precision)
    sums, noise = shares.sum(axis=1), np.zeros(len(shares))
    if log_noise is not None:
        noise_shares = np.exp(log_noise - peak)
        sums += noise_shares
        noise = np.vecdot(noise_shares / sums, block.weights)
    shares *= (block.weights / sums)[:, None]
    log_certainty = -np.vecdot(np.log(sums), block.weights)
    totals = np.array([noise, np.vecdot(peak, block.weights) - log_certainty, log_certainty]).T
    if block.categories is not None:
        totals = np.hstack([totals, block.categories.counts(shares).reshape(len(totals), -1)])
    return shares, totals


def _log_noise_density(block: Block, objective: Objective) -> Floats:
    """A row that is barred from any component cannot be noise either."""
    assert objective.noise_widths is not None
    log_widths = np.log(objective.noise_widths)
    log_density = (
        -log_widths.sum() if block.cells is None else block.cells.log_uniform(objective.noise_widths)
    )
    if block.gaps is not None:
        log_density = log_density + log_widths[block.gaps.columns].sum(axis=0)[block.gaps.pattern]
    if objective.masked and block.log_allowed is not None:
        log_density = log_density + block.log_allowed.min(axis=0)
    return log_density


def _from_sums(
    counts: Floats,
    first: Floats,
    second: Floats,
    totals: Floats,
    parameters: ParameterBatch,
    about: Floats | float,
) -> Moments:
    """From Σ r, Σ r x and Σ r xxᵀ, where x is measured from `about`, and the totals of `weigh`."""
    means, probabilities = first / np.maximum(counts, 1e-300)[..., None], parameters.probabilities
    scatters = second - first[..., :, None] * means[..., None, :]
    category_counts = None if probabilities is None else totals[:, 3:].reshape(probabilities.shape)
    stats = SufficientStats(counts, about + means, scatters)
    return Moments(stats, totals[:, 0], category_counts, totals[:, 1], totals[:, 2])


def _no_totals(parameters: ParameterBatch) -> Floats:
    n_counts = 0 if parameters.probabilities is None else parameters.probabilities[0].size
    return np.zeros((len(parameters.weights), 3 + n_counts))


def _log_heights(parameters: ParameterBatch) -> Floats:
    """log wₖ N(μₖ | μₖ, Σₖ)."""
    return np.log(parameters.weights) - (parameters.log_dets + parameters.means.shape[-1] * LOG_TWO_PI) / 2


@cache
def _products(n_features: int, diagonal: bool) -> tuple[Ints, Ints]:
    """The two columns of each product in Φ, by their distance from the diagonal."""
    rows, columns = np.triu_indices(n_features)
    order = np.argsort(columns - rows, kind="stable")[: n_features if diagonal else None]
    return rows[order], columns[order]


def n_terms(n_features: int, diagonal: bool = False) -> int:
    return 1 + n_features + len(_products(n_features, diagonal)[0])


def expand(values: Floats, diagonal: bool = False, room: Floats | None = None) -> Floats:
    """Φ for values (..., d, n), written over the flat array `room` if there is one."""
    *tables, d, n_rows = values.shape
    shape = (*tables, n_terms(d, diagonal), n_rows)
    terms = np.empty(shape) if room is None else room[: shape[0] * n_rows].reshape(shape)
    terms[..., 0, :], terms[..., 1 : d + 1, :], start = 1.0, values, d + 1
    for lag in range(min(d, 1) if diagonal else d):
        np.multiply(
            values[..., : d - lag, :], values[..., lag:, :], out=terms[..., start : start + d - lag, :]
        )
        start += d - lag
    return terms


def expanded(
    blocks: Iterable[tuple[Block, Floats]],
    parameters: ParameterBatch,
    objective: Objective,
    tables: Ints | None,
) -> Moments:
    """For blocks, each with its Φ."""
    _, n_components, d = parameters.means.shape
    rows, columns = _products(d, objective.diagonal)
    linear = np.einsum("bkij,bkj->bki", parameters.precisions, parameters.means)
    constant = _log_heights(parameters) - np.vecdot(linear, parameters.means) / 2
    quadratic = parameters.precisions[..., rows, columns] * np.where(rows == columns, -0.5, -1.0)
    factors = np.concatenate([constant[..., None], linear, quadratic], axis=2)
    sums, totals = np.zeros_like(factors), _no_totals(parameters)
    for block, stack in blocks:
        size, n_rows = stack.shape[-2:]
        # Reading a large Φ once for many fits matters more than keeping their densities in cache.
        for fits in slices(len(factors), max(CACHE_FLOATS, size * n_rows) // (n_components * n_rows)):
            terms = stack if tables is None else _of(stack, tables[fits])
            flat = factors[fits].reshape(*terms.shape[:-2], -1, size)
            height = flat.shape[-2]
            # BLAS multiplies four rows at a time, and is a quarter slower for three left over than for a fourth.
            log_joint = (
                np.concatenate([flat, flat[..., :1, :]], axis=-2) if height % 4 == 3 else flat
            ) @ terms
            own = log_joint[..., :height, :].reshape(-1, n_components, n_rows), block.of_tables(tables, fits)
            totals[fits] += weigh(*own, parameters, objective, fits)[1]
            sums[fits] += (log_joint @ terms.mT)[..., :height, :].reshape(-1, n_components, size)
    first = sums[..., 1 : d + 1]
    # Products that Φ leaves out get no scatter.
    second = first[..., None] * (first / np.maximum(sums[..., :1], 1e-300))[..., None, :]
    second[..., rows, columns] = second[..., columns, rows] = sums[..., d + 1 :]
    return _from_sums(sums[..., 0], first, second, totals, parameters, 0.0)


def centred(block: Block, parameters: ParameterBatch, objective: Objective, tables: Ints | None) -> Moments:
    n_fits, n_components, d = parameters.means.shape
    batches = slices(n_fits, CACHE_FLOATS // max(n_components * d * block.weights.shape[-1], 1))
    return join(
        [_centred(block.of_tables(tables, fits), take(parameters, fits), objective) for fits in batches]
    )


def _centred(block: Block, parameters: ParameterBatch, objective: Objective) -> Moments:
    residuals = block.values[..., None, :, :] - parameters.means[..., None]
    log_gap_heights: Floats | float = 0.0
    if block.gaps is not None:
        conditionals, log_gap_heights = _complete(residuals, block.gaps, parameters.precisions)
    shares, totals = weigh(log_terms(residuals, parameters) - log_gap_heights, block, parameters, objective)
    second = (residuals * shares[:, :, None]) @ residuals.mT
    if block.gaps is not None:
        pattern_counts = np.add.reduceat(shares, block.gaps.first_rows, axis=2)
        hidden = (conditionals * pattern_counts[:, :, None, None]).reshape(parameters.weights.size, -1)
        second += (block.gaps.spreader @ hidden.T).T.reshape(second.shape)
    first = (residuals @ shares[..., None])[..., 0]
    return _from_sums(shares.sum(axis=2), first, second, totals, parameters, parameters.means)


def log_terms(residuals: Floats, parameters: ParameterBatch) -> Floats:
    """log wₖ N(x | μₖ, Σₖ), from the residuals (B, K, d, n)."""
    distances = np.einsum("bkin,bkin->bkn", parameters.precisions @ residuals, residuals)
    return _log_heights(parameters)[..., None] - distances / 2


def find_gaps(missing: Bools) -> Gaps:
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


def _complete(residuals: Floats, gaps: Gaps, precisions: Floats) -> tuple[Floats, Floats]:
    """Put each component's conditional means in the empty cells of `residuals`.

    A row's observed density is its completed density over the conditional density at its mode. Returns the
    conditional covariances (B, K, q, q, patterns) and the log of that divisor (B, K, n).
    """
    flat = residuals.reshape(*residuals.shape[:2], -1)
    flat[..., gaps.cells] = 0.0
    pulls = (precisions @ residuals).reshape(flat.shape).take(gaps.cells, axis=2)
    columns = gaps.columns.T
    inverses, log_dets = inverse_and_log_det(precisions[..., columns[:, :, None], columns[:, None, :]])
    conditionals = np.moveaxis(inverses, 2, -1)
    flat[..., gaps.cells] = -np.einsum("bkijn,bkjn->bkin", conditionals.take(gaps.pattern, axis=4), pulls)
    return conditionals, ((log_dets - len(gaps.columns) * LOG_TWO_PI) / 2).take(gaps.pattern, axis=2)


def latent(block: Block, parameters: ParameterBatch, objective: Objective) -> Moments:
    """Labelled rows are worked out only under the components that they allow."""
    assert block.cells is not None
    n_fits, n_components, d = parameters.means.shape
    members: Ints = np.arange(n_components)
    log_allowed = block.log_allowed[:, :1] if objective.masked and block.log_allowed is not None else None
    if log_allowed is not None:
        members = np.flatnonzero(for_components(log_allowed, n_components) == 0)
    means, covariances = parameters.means[:, members], parameters.covariances[:, members]
    log_weights, totals = np.log(parameters.weights[:, members, None]), _no_totals(parameters)
    counts, first, second = map(np.zeros_like, (parameters.weights, parameters.means, parameters.covariances))
    for rows, true_rows in latent_rows(block.cells, means.reshape(-1, d), covariances.reshape(-1, d, d)):
        log_joint = np.full((n_fits, n_components, len(rows)), -np.inf)
        log_joint[:, members] = true_rows.log_density.reshape(n_fits, len(members), -1) + log_weights
        cells = block.cells[rows]
        some = Block(cells.values.T, block.weights[rows], log_allowed, cells.categories, cells=cells)
        shares, own_totals = weigh(log_joint, some, parameters, objective)
        offsets, products = true_rows.moments(shares[:, members].reshape(-1, len(rows)))
        totals += own_totals
        counts += shares.sum(axis=2)
        first[:, members] += offsets.reshape(means.shape)
        second[:, members] += products.reshape(covariances.shape)
    return _from_sums(counts, first, second, totals, parameters, parameters.means)
