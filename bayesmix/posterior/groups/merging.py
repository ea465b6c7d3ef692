"""The rule: merge each draw's clusters into a tree, and weigh each level of it by how long it lasts.

Two sets of clusters are as far apart as the density dips between them, from the lower peak to their highest pass
(Chazal et al. 2013). In many columns fitted Gaussians never touch, even where the rows do. So the dip is limited by how
seldom a row's nearest neighbours lie in the other set (compare Wolf et al. 2019). The *gap* is that dip in standard
errors: a log density from n rows has one of about 2 / √n. The sets with the smallest gap join first.
"""

from dataclasses import dataclass, replace
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np
from scipy import special
from sklearn.neighbors import NearestNeighbors

from bayesmix.core.arrays import Bools, Floats, Ints, diagonal, evenly_spaced
from bayesmix.core.cells import Cells
from bayesmix.core.mixture import BLOCK_NUMBERS, Mixtures
from bayesmix.data.recording import Recording
from bayesmix.data.rows import row_keys
from bayesmix.data.schema import Rows, Schema
from bayesmix.posterior.groups.dips import Dips, measure_dips
from bayesmix.posterior.result import Posterior

# docs/groups.md lists these, and docs/study.md the tables that they were chosen on.
# Two sets have no gap if this share of the smaller one's links to near neighbours cross to the other.
MOST_CROSSING = 0.2
LONGEST_LINK = 1.5  # times the longest of the neighbour's own
# Past this, a gap's size says no more: otherwise one distant group would hide all the others.
PLAIN_GAP = 10.0
# Gaussians that tile a shape leave ripples. Gaps under about this much for each dip of the tree say little.
RIPPLE_GAP = 1 / 16
SURE_ROWS = 50  # sets how steeply probability rises with lifetime; chosen to calibrate it
STRAY_GAP = 2.0  # the usual two standard errors
# Gaps are judged on at most so many rows. That bounds the time, and keeps a slight dip slight at any n.
MOST_ROWS = 3000
MOST_DRAWS = 240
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
        The clusters that stand apart, but have too few rows to be a group. They join a neighbour first.
    n_rows : how many rows the gaps were judged on
    """

    mixtures: Mixtures
    gaps: Floats
    partitions: Ints
    strays: Bools
    n_rows: float

    @classmethod
    def of(
        cls, mixtures: Mixtures, sizes: Floats, rows: Rows | None, schema: Schema, n_classes: int = 0
    ) -> Self:
        """`sizes` (S, K) are each component's rows, and the first `n_classes` components are classes.

        `rows` are some or all of the fit's, if it keeps any.
        """
        occupied = (sizes > 0) & (mixtures.weights > 0)
        occupied[:, :n_classes] = mixtures.weights[:, :n_classes] > 0
        occupied[np.arange(len(sizes)), mixtures.weights.argmax(axis=1)] |= ~occupied.any(axis=1)
        counts = occupied.sum(axis=1)
        n_draws, width = len(counts), counts.max()
        draws, order = np.arange(n_draws)[:, None], np.argsort(~occupied, kind="stable")[:, :width]
        packed = replace(mixtures, weights=mixtures.weights * occupied).take((draws, order))
        sizes = sizes[draws, order]
        gaps, strays = np.full((n_draws, width - 1), np.nan), np.zeros((n_draws, width), bool)
        partitions = np.zeros((n_draws, width, width), np.int16)
        recorded, total = _as_recorded(packed, schema), max(sizes[0].sum(), 1.0)
        points, weights = _distinct_points(rows, schema, recorded.take([-1]).pooled())
        # Copies of a row say no more of the shape than the row does.
        n_rows = min(total, len(points) if schema.columns else MOST_ROWS)
        white, white_points = _whitened(recorded, points)
        links = _links(white_points)
        d, levels = points.shape[1], 0 if packed.probabilities is None else packed.probabilities[0, 0].size
        for count in np.unique(counts[counts > 1]):
            alike, dips, homes = np.flatnonzero(counts == count), [], []
            numbers = len(alike) * count * max(count * (d * (d + 40) + levels), 3 * len(points))
            for batch in np.array_split(alike, min(len(alike), 1 + numbers // BLOCK_NUMBERS)):
                some = np.s_[batch, :count]
                # Under the given mixtures, so that any noise component takes its share of each row.
                shares = np.concatenate([each for _, each in recorded.take(some).responsibilities(points)], 2)
                dips.append(measure_dips(white.take(some), sizes[some], white_points, shares * weights))
                homes += list(shares.argmax(axis=1))
            measured = (
                Dips(*map(np.concatenate, zip(*dips, strict=True))),
                _crossings(homes, links, weights, count),
            )
            joined = _join(*measured, sizes[alike, :count], n_rows / total, n_classes)
            gaps[alike, : count - 1], partitions[alike, :count, :count], strays[alike, :count] = joined
        return cls(packed, gaps, partitions, strays, n_rows)

    @property
    def n_clusters(self) -> Ints:
        return (self.mixtures.weights > 0).sum(axis=1)

    def lifetimes(self, ceiling: float = PLAIN_GAP) -> Floats:
        """How long the level of 1, 2, … groups lasts, in log(ripples + gap), (S, K).

        Among many dips one is wide by chance, so the level of one group lasts until a standard error for each.
        """
        gaps = np.where(np.isnan(self.gaps), 0.0, self.gaps)
        n_dips = np.maximum((gaps > 0).sum(axis=1, keepdims=True), 1)
        ends = np.log(RIPPLE_GAP * n_dips + np.minimum(np.hstack([n_dips, gaps, 0 * n_dips]), ceiling))
        return np.maximum(-np.diff(ends), 0.0)

    @property
    def shares(self) -> Floats:
        """Each draw's probability of 0, 1, 2, … groups, (S, K + 1).

        It rises with the level's lifetime, and the more steeply the more rows there are to measure that by.
        """
        odds = self.lifetimes() ** np.log1p(self.n_rows / SURE_ROWS)
        return np.pad(odds / odds.sum(axis=1, keepdims=True), [(0, 0), (1, 0)])


def merge_draws(posterior: Posterior, rows: Rows | None, schema: Schema, n_classes: int = 0) -> Trees:
    """The trees of evenly spaced draws, chain after chain."""
    if posterior not in _TREES:
        draws = posterior.draws
        n_chains, n_draws, width = draws.counts.shape
        # A large fit gets down to a third as many. A cluster's neighbours cost as much as 100 rows for each column.
        cost = draws.n_clusters.mean() * (
            min(draws.counts[0, 0].sum(), MOST_ROWS) + 100 * draws.means.shape[3]
        )
        some = evenly_spaced(
            n_draws, int(MOST_DRAWS / np.sqrt(np.clip(cost / MOST_ROWS, 1, 9)) / n_chains) + 1
        )
        kept = (np.arange(n_chains)[:, None] * n_draws + some).ravel()
        mixtures, sizes = draws.gaussians.take(kept), draws.counts.reshape(-1, width)[kept] * 1.0
        _TREES[posterior] = Trees.of(mixtures, sizes, rows, schema, n_classes)
    return _TREES[posterior]


def _as_recorded(mixtures: Mixtures, schema: Schema) -> Mixtures:
    """With the moments that each component would have among `_distinct_points`.

    The rows say nothing of the density within a step or past a limit, so a valley there would be the prior's.
    """
    means, scales = mixtures.means.copy(), mixtures.scales.copy()
    normal = special.ndtri((np.arange(50) + 0.5) / 50)
    for name, each in () if schema.column_map.projection else schema.recordings.items():
        at = schema.columns.index(name)
        own, spreads = schema.column_map.of_columns([at]), np.sqrt(scales[..., at, at, None]) + 1e-150
        ends = own.logs(np.array([[each.floor], [each.ceiling]]))[:, 0]
        nodes = (means[..., at, None] + spreads * normal).clip(*ends)
        cells = each.record(own.without_logs(nodes[..., None]), schema.ranges.get(name, (0.0,))[0])
        bounds = replace(each, floor=-np.inf, ceiling=np.inf).bounds(cells.clip(each.step) if own else cells)
        low, high = (_open_ended(own.logs(end)[..., 0], each, bool(own)) for end in bounds)
        # Any spread fits a column of two values, so there only the chance of each value counts.
        nodes = _open_ended(own.logs(cells)[..., 0] if _is_binary(each) else nodes, each, bool(own))
        factors = (nodes / spreads).std(axis=-1, keepdims=True) / normal.std()
        means[..., at] = nodes.mean(axis=-1)
        scales[..., at, :] *= factors
        scales[..., :, at] *= factors
        # Spreading the ties adds a twelfth of the squared step, and rounding another unless it is done above.
        added = ((high - low) ** 2).mean(axis=-1) / (12 if _is_binary(each) else 6)
        scales[..., at, at] += added + spreads[..., 0] ** 2 / 1e4
    return replace(mixtures, means=means, scales=scales)


def _is_binary(each: Recording) -> bool:
    return each.is_scale and each.ceiling - each.floor < 1.5 * each.step


def _open_ended(values: Floats, each: Recording, logged: bool) -> Floats:
    """An end of a rating scale stands for all that lies beyond, so it is taken as three steps wide."""
    inner = values.clip(each.floor + each.step / 2, each.ceiling - each.step / 2)
    return values + 2 * (values - inner) * (each.is_scale and not logged)


def _distinct_points(rows: Rows | None, schema: Schema, mixture: Mixtures) -> tuple[Floats, Floats]:
    """Complete points in the model's columns for up to `MOST_ROWS` fitted rows, and how often each counts.

    A rounded value is spread over its interval. What is unknown of a row, because a cell is empty or has an error, is
    drawn from the `mixture`. Without rows, all are drawn.
    """
    rng, projection = np.random.default_rng(0), schema.column_map.projection
    if rows is None or not len(rows.fitted) or not schema.columns:
        size = MOST_ROWS if schema.columns else 1
        return mixture.sample(size, rng), np.ones(size)
    some = subsample(rows)
    # Values also tie by chance on a grid that is too fine for the fit to take as rounded.
    grids = {name: step for name, (low, high, step) in schema.ranges.items() if high - low < step * MOST_ROWS}
    schema = replace(schema, rounding=grids | schema.rounding)
    points, with_tails = schema.points(some.values, to_project=True), schema.points(some.values)
    for name, each in () if projection else schema.recordings.items():
        at = schema.columns.index(name)
        # A pile at a limit stays there, though its rows are no copies of one another.
        piled = points[:, at] + (with_tails[:, at] - points[:, at]) * (1 if each.step else 1e-3)
        if _is_binary(each):  # ties lean towards the neighbouring value, which here would fill the valley
            piled = some.values[:, at] + each.step * (rng.random(len(points)) - 0.5)
        points[:, at] = _open_ended(piled, each, at in schema.column_map.log_floors)
    if some.errors is not None or np.isnan(points).any():
        cells = Cells.of(some.observed(schema))
        points = _completed(cells.values if projection else points, cells.error_covariances, mixture, rng)
    elif projection:
        points = projection.points(points)
    _, firsts, counts = np.unique(row_keys(points), return_index=True, return_counts=True)
    return points[np.sort(firsts)], counts[np.argsort(firsts)] * 1.0


def subsample(rows: Rows, weights: Floats | None = None) -> Rows:
    """Up to `MOST_ROWS` of the fitted rows, repeated in proportion to their weights, by systematic sampling.

    `weights` are those of a whole Dask array, in which the rows' index has their positions.
    """
    rows = rows if weights is None else replace(rows, weights=weights[rows.index])
    shuffled = np.random.default_rng(0).permutation(rows.fitted)
    totals = np.cumsum(np.ones(len(shuffled)) if rows.weights is None else rows.weights[shuffled])
    size = min(max(round(totals[-1]), len(shuffled)), MOST_ROWS)
    chosen = shuffled[np.searchsorted(totals, (np.arange(size) + 0.5) * totals[-1] / size)]
    return replace(rows.take(np.sort(chosen)), weights=None)


def _completed(points: Floats, errors: Floats | None, mixture: Mixtures, rng: np.random.Generator) -> Floats:
    """A draw of each true row given its reading: a simulated row, moved by the regression on the difference."""
    (n_rows, d), seen = points.shape, ~np.isnan(points)[..., None]
    log_joint = replace(mixture, noise_box=None).log_joint(replace(Cells.of(points), errors=errors))
    homes = (log_joint + rng.gumbel(size=log_joint.shape)).argmax(axis=1)
    own, errors = mixture.scales[0, homes], np.zeros((d, d)) if errors is None else errors
    true, noise = (
        axes @ (np.sqrt(variances.clip(0)) * rng.standard_normal((n_rows, d)))[..., None]
        for variances, axes in map(np.linalg.eigh, (own, errors))
    )
    true += mixture.means[0, homes, :, None]
    misses = np.where(seen, points[..., None] - true - noise, 0.0)
    return (true + own @ np.linalg.solve(np.where(seen & seen.mT, own + errors, np.eye(d)), misses))[..., 0]


def _whitened(mixtures: Mixtures, points: Floats) -> tuple[Mixtures, Floats]:
    """Both, in the coordinates in which the average covariance within a cluster is the identity."""
    within = np.average(mixtures.scales, axis=(0, 1), weights=mixtures.weights)
    centre, unit = points.mean(axis=0), np.sqrt(diagonal(within))
    matrix = np.linalg.inv(np.linalg.cholesky(within / np.outer(unit, unit))) / unit
    roots = matrix @ np.linalg.cholesky(mixtures.scales)
    means, scales = (mixtures.means - centre) @ matrix.T, roots @ roots.mT
    # Rounding can take a cluster that lies in a plane past singular.
    scales += 1e-12 * diagonal(scales).sum(axis=-1)[..., None, None] * np.eye(len(unit))
    return replace(mixtures, means=means, scales=scales, noise_box=None), (points - centre) @ matrix.T


def _links(points: Floats) -> Ints:
    """The pairs (2, m) of a point and one of its √n nearest.

    The rows of a small, distant group must look far for so many. So a link is dropped if it is much longer than those
    of the neighbour itself.
    """
    if len(points) < 2 or not points.shape[1]:
        return np.empty((2, 0), np.intp)
    lengths, nearest = NearestNeighbors(n_neighbors=int(np.sqrt(len(points)))).fit(points).kneighbors()
    near = lengths <= LONGEST_LINK * lengths[nearest, -1]
    return np.array([np.nonzero(near)[0], nearest[near]])


def _crossings(homes: list[Ints], links: Ints, weights: Floats, count: int) -> Floats:
    """The links between each two clusters, (S, K, K), from each point's cluster in each draw. Noise has the number K."""
    strengths, width = weights[links].min(axis=0), count + 1
    each = [np.bincount(own[links[0]] * width + own[links[1]], strengths, width**2) for own in homes]
    found = np.array(each, float).reshape(-1, width, width)[:, :count, :count]
    return found + found.mT


def _join(
    dips: Dips, crossings: Floats, sizes: Floats, share: float, n_classes: int
) -> tuple[Floats, Ints, Bools]:
    """`Trees.gaps`, `partitions` and `strays`. Gaps are judged on a `share` of the rows."""
    n_draws, count = sizes.shape
    draws, both = np.arange(n_draws), (np.arange(n_draws)[:, None], dips.pairs.transpose(2, 0, 1))
    classes = np.tile(np.arange(count) < n_classes, (n_draws, 1))
    # Fewer than log n rows are too few for a group.
    small = (sizes < np.log(sizes.sum(axis=1, keepdims=True).clip(1))) & ~classes
    small[draws, sizes.argmax(axis=1)] = False
    passes, bridges = dips.peaks[both].min(axis=0) - dips.depths, small[both].any(axis=0)
    # A set is known by its cluster with the highest peak, which is never a small one if there is another.
    heads, ranks = np.tile(np.arange(count), (n_draws, 1)), dips.peaks - 1e9 * small
    largest, volumes = sizes.copy(), crossings.sum(axis=2)
    gaps, strays, partitions = np.empty((n_draws, count - 1)), np.zeros_like(small), [heads]
    for step in range(count - 1):
        sets = both[0], heads[both]
        crossing = crossings[both[0], *sets[1]] / (volumes[sets].min(axis=0) + 1e-9)
        with np.errstate(divide="ignore"):
            depths = np.minimum(dips.peaks[sets].min(axis=0) - passes, np.log(MOST_CROSSING / crossing))
        each = np.maximum(depths, dips.floors) * np.sqrt(share * largest[sets].min(axis=0)) / 2
        too_few, of_classes = np.logical_or(*small[sets]), np.logical_and(*classes[sets])
        # Small clusters join first, by distance, and link others only if nothing else does. Classes join last.
        stages = np.select([np.equal(*sets[1]), of_classes, too_few, bridges], [4, 3, 0, 2], 1)
        best = draws, np.lexsort([dips.distances, -crossing * ~too_few, each * ~too_few, stages])[:, 0]
        gaps[:, step] = np.where(of_classes[best], np.inf, each[best] * ~too_few[best])
        ends = sets[1][:, *best]
        low, high = np.take_along_axis(ends, ranks[draws, ends].argsort(axis=0), axis=0)
        absorbed = heads == low[:, None]
        strays |= absorbed & (too_few[best] & (each[best] > STRAY_GAP))[:, None]
        for totals in (volumes, classes, crossings, crossings.mT):
            totals[draws, high] += totals[draws, low]
        largest[draws, high] = largest[draws, ends].max(axis=0)
        partitions.append(heads := np.where(absorbed, high[:, None], heads))
    by_level = np.stack(partitions[::-1], axis=1)
    numbers = np.take_along_axis((by_level == np.arange(count)).cumsum(axis=2) - 1, by_level, axis=2)
    return np.maximum.accumulate(gaps, axis=1)[:, ::-1], numbers, strays
