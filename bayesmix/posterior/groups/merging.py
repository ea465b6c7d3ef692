"""The rule: merge each draw's clusters into a tree, and cut it at the level that lasts longest.

Clusters join across their highest passes first, and each join is charged to the side with the lower peak, as in
Chazal et al. 2013, so that a thin bridge or a shared halo does not hide the valley between two groups. The *gap*
of a join is the dip from that peak, in standard errors: a log density from n rows has one of about 2 / √n.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np

from bayesmix.core.arrays import Bools, Floats, Ints, evenly_spaced
from bayesmix.core.draws import Draws
from bayesmix.core.mixture import Mixtures
from bayesmix.posterior.groups.categories import category_depths
from bayesmix.posterior.groups.dips import Dips, measure_dips
from bayesmix.posterior.result import Posterior

# The rule's two constants, chosen on the sets that docs/study.md names.
# Past this, a gap is plain and its size says no more: otherwise one distant group would hide all the others.
PLAIN_GAP = 8.0
# Gaussians that tile a shape leave ripples. Gaps under about this much for each dip of the tree say little.
RIPPLE_GAP = 1 / 8

# Gaps are judged on at most so many rows. That bounds the time, and keeps a slight dip slight at any n.
MOST_ROWS = 3000
# 400 draws give a probability to 0.025. Large fits get half as many, since a draw costs rows × clusters.
_MOST_DRAWS, _FEWEST_DRAWS, _WORK = 400, 200, 4e6
_BATCH_NUMBERS = 2**19
_STRAY_GAP = 2.0  # the usual two standard errors
_NO_DIP = 5e-4  # far above the tiebreaks between pairs that have none
# A fit's trees are worked out once, and held here so that the fit itself stays plain data.
_TREES: "WeakKeyDictionary[Posterior, Trees]" = WeakKeyDictionary()


@dataclass(frozen=True)
class Trees:
    """The merges of S mixtures, whose clusters fill the first of K places.

    Attributes
    ----------
    mixtures : Mixtures
    gaps : (S, K − 1)
        Widest first, and NaN past a mixture's last. A gap between classes is infinite.
    partitions : (S, K, K)
        `partitions[s, k − 1]` numbers each cluster's group from 0, when there are k groups.
    strays : (S, K)
        The clusters that stand apart, but have too few rows to be a group. They ride with a neighbour.
    """

    mixtures: Mixtures
    gaps: Floats
    partitions: Ints
    strays: Bools

    @classmethod
    def of(cls, mixtures: Mixtures, sizes: Floats, rows: Floats | None, n_classes: int = 0) -> Self:
        """`sizes` (S, K) are each component's rows, and the first `n_classes` components are classes."""
        occupied = (sizes > 0) & (mixtures.weights > 0)
        occupied[:, :n_classes] = mixtures.weights[:, :n_classes] > 0
        occupied[np.arange(len(sizes)), mixtures.weights.argmax(axis=1)] |= ~occupied.any(axis=1)
        counts = occupied.sum(axis=1)
        n_draws, width = len(counts), counts.max()
        draws, order = np.arange(n_draws)[:, None], np.argsort(~occupied, kind="stable")[:, :width]
        packed = replace(mixtures, weights=mixtures.weights * occupied).take((draws, order))
        gaps = np.full((n_draws, width - 1), np.nan)
        partitions = np.zeros((n_draws, width, width), np.int16)
        strays = np.zeros((n_draws, width), bool)
        rows, share = _witnesses(rows, sizes[0].sum())
        for count in np.unique(counts[counts > 1]):
            for batch in _batches(np.flatnonzero(counts == count), count, packed, rows):
                some, own_sizes = (
                    packed.take(np.s_[batch, :count]),
                    sizes[batch[:, None], order[batch, :count]],
                )
                dips = measure_dips(some, rows)
                if some.probabilities is not None:
                    apart = category_depths(some, dips.pairs, own_sizes)
                    dips = dips._replace(depths=np.maximum(dips.depths, apart))
                joins = _join(dips, own_sizes, share, n_classes)
                gaps[batch, : count - 1], partitions[batch, :count, :count] = _levels(joins)
                strays[batch, :count] = joins.strays
        return cls(packed, gaps, partitions, strays)

    @property
    def n_clusters(self) -> Ints:
        return (self.mixtures.weights > 0).sum(axis=1)

    def lifetimes(self, ceiling: float = PLAIN_GAP) -> Floats:
        """How long the level of 1, 2, … groups lasts, in log(ripples + gap), (S, K).

        Among many dips one is wide by chance, so the level of one group lasts until a standard error for each.
        """
        gaps = np.where(np.isnan(self.gaps), 0.0, self.gaps)
        n_dips = np.maximum((gaps > _NO_DIP).sum(axis=1, keepdims=True), 1)
        ends = np.log(RIPPLE_GAP * n_dips + np.minimum(np.hstack([n_dips, gaps, 0 * n_dips]), ceiling))
        return np.maximum(-np.diff(ends), 0.0)

    @property
    def n_groups(self) -> Ints:
        return self.lifetimes().argmax(axis=1) + 1


def merge_draws(posterior: Posterior, rows: Floats | None, n_classes: int = 0) -> Trees:
    """The trees of evenly spaced draws, chain after chain. `rows` are those that were fitted, if any are kept."""
    if posterior not in _TREES:
        _TREES[posterior] = _trees_of(posterior.draws, rows, n_classes)
    return _TREES[posterior]


def group_counts(posterior: Posterior, rows: Floats | None, n_classes: int = 0) -> Ints:
    """The number of groups in evenly spaced draws, (chains, draws), as `Groups` reports it."""
    return merge_draws(posterior, rows, n_classes).n_groups.reshape(len(posterior.draws.counts), -1)


def _trees_of(draws: Draws, rows: Floats | None, n_classes: int) -> Trees:
    n_chains, n_draws, width = draws.counts.shape
    cost = min(draws.counts[0, 0].sum(), MOST_ROWS) * draws.n_clusters.mean()
    most = int(np.clip(_WORK / max(cost, 1), _FEWEST_DRAWS, _MOST_DRAWS))
    kept = (np.arange(n_chains)[:, None] * n_draws + evenly_spaced(n_draws, -(-most // n_chains))).ravel()
    return Trees.of(draws.gaussians.take(kept), draws.counts.reshape(-1, width)[kept] * 1.0, rows, n_classes)


def _witnesses(rows: Floats | None, n_rows: float) -> tuple[Floats | None, float]:
    """The rows to check dips against, and the share of all rows that gaps are judged on."""
    complete = None if rows is None else np.flatnonzero(~np.isnan(rows).any(axis=1))
    # Filling empty cells with their means would fill the valleys too.
    if rows is None or complete is None or 2 * len(complete) < len(rows):
        return None, MOST_ROWS / max(n_rows, MOST_ROWS)
    if len(complete) > MOST_ROWS:
        complete = np.random.default_rng(0).choice(complete, MOST_ROWS, replace=False)
    return rows[complete], len(complete) / len(rows)


def _batches(draws: Ints, count: int, mixtures: Mixtures, rows: Floats | None) -> list[Ints]:
    d = mixtures.means.shape[2]
    levels = 0 if mixtures.probabilities is None else mixtures.probabilities[0, 0].size
    numbers = count * max(count * (d * (d + 40) + levels), 0 if rows is None else 3 * len(rows))
    return np.array_split(draws, min(len(draws), -(-len(draws) * numbers // _BATCH_NUMBERS)))


class _Joins(NamedTuple):
    """The edges (S, K − 1, 2) of each tree, their gaps, and the strays (S, K)."""

    pairs: Ints
    gaps: Floats
    strays: Bools


def _join(dips: Dips, sizes: Floats, share: float, n_classes: int) -> _Joins:
    n_draws, count = sizes.shape
    draws, first, second = np.arange(n_draws), dips.pairs[..., 0], dips.pairs[..., 1]
    column = draws[:, None]
    classes = np.tile(np.arange(count) < n_classes, (n_draws, 1))
    # Fewer than log n rows are too few for a group.
    small = (sizes < np.log(sizes.sum(axis=1, keepdims=True).clip(1))) & ~classes
    small[draws, sizes.argmax(axis=1)] = False
    passes = np.minimum(dips.peaks[column, first], dips.peaks[column, second]) - dips.depths
    # Among pairs with no dip the nearer join first, and are parted last.
    tiebreaks = 1e-6 * np.log1p(dips.distances)
    order = np.where(small[column, first] | small[column, second], -1e9, 0.0) + passes - tiebreaks

    # Each cluster points to the highest peak of its set, which is never a small cluster's if there is another.
    modes, ranks = np.tile(np.arange(count), (n_draws, 1)), np.where(small, -1e9, 0.0) + dips.peaks
    pairs, gaps = np.empty((n_draws, count - 1, 2), np.intp), np.empty((n_draws, count - 1))
    strays = np.zeros_like(small)
    for step in range(count - 1):
        best = np.where(modes[column, first] == modes[column, second], -np.inf, order).argmax(axis=1)
        pairs[:, step] = dips.pairs[draws, best]
        one, other = modes[column, pairs[:, step]].T
        low = np.where(ranks[draws, one] < ranks[draws, other], one, other)
        high, absorbed = one + other - low, modes == low[:, None]
        depth = np.minimum(dips.peaks[draws, low], dips.peaks[draws, high]) - passes[draws, best]
        largest = [(sizes * (modes == mode[:, None])).max(axis=1) for mode in (low, high)]
        gap = np.maximum(depth, 0.0) * np.sqrt(share * np.minimum(*largest)) / 2
        too_few = small[draws, low]
        strays |= absorbed & (too_few & (gap > _STRAY_GAP))[:, None]
        gap = np.where(too_few, 0.0, gap + tiebreaks[draws, best])
        gaps[:, step] = np.where(classes[draws, low] & classes[draws, high], np.inf, gap)
        classes[draws, high] |= classes[draws, low]
        modes = np.where(absorbed, high[:, None], modes)
    return _Joins(pairs, gaps, strays)


def _levels(joins: _Joins) -> tuple[Floats, Ints]:
    """The gaps, widest first, and the partition at each level, from closing the narrowest gaps first."""
    n_draws, count = joins.strays.shape
    draws, order = np.arange(n_draws), np.argsort(joins.gaps, axis=1, kind="stable")
    partitions = np.empty((n_draws, count, count), np.intp)
    partitions[:, -1] = np.arange(count)
    for level, edge in zip(range(count - 1, 0, -1), order.T, strict=True):
        finer = partitions[:, level]
        kept, gone = np.sort(finer[draws[:, None], joins.pairs[draws, edge]]).T[..., None]
        partitions[:, level - 1] = np.where(finer == gone, kept, finer - (finer > gone))
    return np.take_along_axis(joins.gaps, order[:, ::-1], axis=1), partitions
