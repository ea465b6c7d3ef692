"""Where EM starts. A start is a (K, n) array of responsibilities for a modest sample of the rows.

Starts are made on standardised columns, so that they follow any change of a column's units.
"""

from functools import cached_property

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.special import softmax

from bayesmix.cluster.seeding import seeded_partition
from bayesmix.core.arrays import Bools, Floats, Ints, diagonal, evenly_spaced
from bayesmix.em.batch import Moments, ParameterBatch, take
from bayesmix.em.cases import Cases, starting_counts
from bayesmix.em.maximisation import Objective
from bayesmix.em.row_blocks import Block, for_components, log_terms, weigh
from bayesmix.spec.categorical import posterior_mean

LEAST_NOISE = 0.01  # the noise's share at the start, since EM cannot raise a share of 0
LATENT_CLASS_STARTS = 10  # they have many maxima, and no other types to help
_MOST_MOVED = 4  # components, of which each gives a start or two
_JITTER = 1e-4  # in standard deviations: far above rounding error, and far below any structure
_NOISE_NEIGHBOUR = 10  # near enough to be in a row's own cluster, and far enough for a steady distance
# The chance that a row of the smaller of two components is drawn into the other. Below it the likelihood has no ridge.
_OVERLAPPING = 0.2
_TAIL = 0.05  # the smaller share of an unequal cut: past the middle maximum, and still some rows


class Starter:
    """Makes starts from centred rows, which should be in random order."""

    def __init__(self, points: Cases, rng: np.random.Generator, *, noise: bool) -> None:
        X, weights, allowed, categories = points.X, points.weights, points.allowed, points.categories
        self._values = np.ascontiguousarray(X.T)
        self._observed = ~np.isnan(self._values)
        self._filled = np.where(self._observed, self._values, 0.0)
        self._weights = weights
        self._allowed = None if allowed is None else allowed.T
        self._scales = np.sqrt(self._filled**2 @ weights / (self._observed @ weights + 1e-300))
        self._scales[self._scales == 0] = 1.0
        # Rounded data have tied distances, and rounding error must not be what breaks the ties.
        self._standard = self._filled.T / self._scales + _JITTER * rng.standard_normal(X.shape)
        self.categories = categories
        if categories is not None:
            marks = categories.as_points()
            self._standard = np.hstack([self._standard, marks + _JITTER * rng.standard_normal(marks.shape)])
        self._dense = self._rows_unlike_noise() if noise else np.arange(len(X))

    def random(
        self, n_components: int, size: int, rng: np.random.Generator, objective: Objective
    ) -> list[Floats]:
        """By k-means++ from any labelled rows' means, on standardised and on sphered rows in turn."""
        starts, weights = [], self._weights[self._dense]
        if self.categories and not len(self._scales) and size > 1:  # k-means misses some of their maxima
            places = self.categories.places
            chances = posterior_mean(rng.random((size - 1, n_components, *places.shape)) * places, places, 0)
            starts = list(softmax(self.categories.log_likelihoods(chances), axis=1))
        for at in range(size - len(starts)):
            points, known = self._sphered if at % 2 else self._standard, None
            if objective.masked and self._allowed is not None:
                owned = (self._allowed & (self._allowed.sum(axis=0) == 1))[:n_components]
                owned = owned[owned.any(axis=1)]
                known = owned @ points / owned.sum(axis=1, keepdims=True)
            labels = seeded_partition(points[self._dense], n_components, rng, known, weights)
            starts.append(self._from_labels(labels, n_components))
        return starts

    @np.errstate(divide="ignore")
    def responsibilities(self, parent: ParameterBatch, objective: Objective) -> Floats:
        """Those of a single fit. An empty cell is put at the mean, which is close enough for a start."""
        batch = take(parent, None)
        block = Block(self._filled, np.ones(len(self._weights)), None, self.categories)
        residuals = (self._filled - batch.means[..., None]) * self._observed
        return weigh(log_terms(residuals, batch), block, batch, objective)[0][0]

    def split(
        self, parent: ParameterBatch, objective: Objective, most: int, *, halos: bool = False
    ) -> list[Floats]:
        """At `most` so many starts that cut one component of a single fit in two, and one from any noise."""
        shares = self.responsibilities(parent, objective)
        values = np.vstack([self._values / self._scales[:, None], self._standard.T[len(self._scales) :]])
        starts = [_cut(shares, *each) for each in _cuts(values, shares * self._weights, halos)[:most]]
        if objective.noise_widths is not None:
            unexplained = np.zeros(shares.shape[1])
            unexplained[self._dense] = np.maximum(1 - shares.sum(axis=0), 0)[self._dense]
            starts.append(np.concatenate([shares, unexplained[None]]))
        return starts

    def moved(self, fit: ParameterBatch, n_components: int, rng: np.random.Generator) -> list[Floats]:
        """Starts without one of the least needed components of a single fit, and with a new one if there is room.

        This is the random swap of Fränti & Kivijärvi (2000). Distances are by the fit's mean covariance, under which
        directions that part no clusters count for little.
        """
        within = np.einsum("k,kij->ij", fit.weights, fit.covariances) / np.outer(self._scales, self._scales)
        spreads, axes = np.linalg.eigh(within)
        whiten = axes / np.sqrt(np.maximum(spreads, 1e-10))
        points, weights = self._standard[self._dense, : len(spreads)] @ whiten, self._weights[self._dense]
        centres = fit.means / self._scales @ whiten
        distances = cdist(points, centres, "sqeuclidean")
        nearest, second = np.partition(distances, 1, axis=1).T[:2]
        needs = np.bincount(distances.argmin(axis=1), weights * (second - nearest), len(centres))
        partitions = (
            seeded_partition(points, n_components, rng, np.delete(centres, moved, axis=0), weights, trials=5)
            for moved in np.repeat(np.argsort(needs)[:_MOST_MOVED], 1 + (n_components == len(centres)))
        )
        return [self._from_labels(labels, n_components) for labels in partitions]

    def unequal(self, fit: ParameterBatch, objective: Objective) -> list[Floats]:
        """Starts that cut the two components that overlap most anew, near each end; none if all are apart.

        Between such a pair the likelihood is a long ridge, and an even cut leads to the maximum in its middle.
        """
        shares = self.responsibilities(fit, objective)
        masses = shares * self._weights
        counts = masses.sum(axis=1) + 1e-300
        overlaps = np.triu(masses @ shares.T / np.minimum.outer(counts, counts), 1)
        if overlaps.max() < _OVERLAPPING:
            return []
        one, other = np.unravel_index(overlaps.argmax(), overlaps.shape)
        direction = (fit.precisions[one] + fit.precisions[other]) @ (fit.means[one] - fit.means[other])
        order = np.argsort(direction @ np.where(self._observed, self._values, fit.means[one, :, None]))
        ranks = np.empty(len(order))
        ranks[order] = np.cumsum((masses[one] + masses[other])[order]) / (counts[one] + counts[other])
        shares[one] += shares[other]
        return [_cut(np.delete(shares, other, axis=0), int(one), ranks > end) for end in (_TAIL, 1 - _TAIL)]

    def moments(self, starts: list[Floats], objective: Objective) -> Moments:
        """Statistics of each start, with one average row added to each component to keep it regular."""
        masses = np.array([self._arranged(shares, objective) for shares in starts]) * self._weights
        counts = masses.sum(axis=2)
        means = masses @ self._filled.T / (masses @ self._observed.T + 1e-300)
        residuals = ((self._filled - each[..., None]) * self._observed for each in means)
        scatters = np.array(
            [each * own[:, None] @ each.mT for own, each in zip(masses, residuals, strict=True)]
        )
        average = scatters.sum(axis=1, keepdims=True) / counts.sum(axis=1)[:, None, None, None]
        average = average * (1 + 0.01 * np.eye(means.shape[2])) + np.diag(1e-20 * self._scales**2)
        total, row = self._weights.sum(), min(1.0, self._weights.mean())
        noise = np.maximum(total - counts.sum(axis=1), LEAST_NOISE * total)
        noise *= objective.noise_widths is not None
        category_counts = self.categories and starting_counts(self.categories, masses)
        return Moments.of(counts + row, means, scatters + row * average, noise, category_counts)

    def _arranged(self, shares: Floats, objective: Objective) -> Floats:
        """Give each cluster the component whose labels, known weight or prior suit it best."""
        if not objective.distinguishes_components:
            return shares
        masses = shares * self._weights
        counts = masses.sum(axis=1, keepdims=True)
        allowed = None
        if objective.masked and self._allowed is not None:
            allowed = for_components(self._allowed, len(shares))
        costs = np.zeros((len(shares), len(shares)))
        if allowed is not None:
            costs += 100 * masses @ ~allowed.T
        if objective.known_weights is not None:
            costs -= counts * np.log(objective.known_weights)
        if objective.prior is not None:
            means = masses @ self._standard[:, : len(self._scales)] / (counts + 1e-300)
            gaps = means[:, None] - objective.prior.mean / self._scales
            costs += (gaps**2).sum(axis=2) * (1 + objective.prior.shrinkage)
        shares = shares[linear_sum_assignment(costs.T)[1]]
        if allowed is None:
            return shares
        barred, moved = ~allowed.all(axis=0), (shares + 1e-9) * allowed
        return np.where(barred, moved / moved.sum(axis=0), shares)

    def _from_labels(self, labels: Ints, n_components: int) -> Floats:
        shares = np.zeros((n_components, len(self._weights)))
        shares[labels, self._dense] = 1.0
        return shares

    @cached_property
    def _sphered(self) -> Floats:
        spreads, axes = np.linalg.eigh(
            (self._standard.T * self._weights) @ self._standard / self._weights.sum()
        )
        return self._standard @ axes / np.sqrt(np.maximum(spreads, 1e-10))

    def _rows_unlike_noise(self) -> Ints:
        """The denser of two classes of nearest-neighbour distance (after Byers & Raftery 1998)."""
        n_rows = len(self._standard)
        if n_rows <= 2 * _NOISE_NEIGHBOUR:
            return np.arange(n_rows)
        distances = KDTree(self._standard).query(self._standard, [_NOISE_NEIGHBOUR + 1])[0][:, 0]
        log_distances = np.log(distances + 1e-9)
        ordered = np.sort(log_distances - log_distances.mean())
        sizes = evenly_spaced(n_rows - 2 * _NOISE_NEIGHBOUR, 200) + _NOISE_NEIGHBOUR
        between = np.cumsum(ordered)[sizes - 1] ** 2 / (sizes * (n_rows - sizes))
        return np.sort(np.argsort(log_distances, kind="stable")[: sizes[between.argmax()]])


def _cuts(values: Floats, masses: Floats, halos: bool) -> list[tuple[int, Bools]]:
    """Components and the side of a cut that each row is on, the most promising first. `values` is (d, n).

    Wide components are cut across their long axis, and those that are least Gaussian along their most bimodal
    direction, which finds two thin, parallel clusters. With `halos` wide ones are also cut into a core and a halo,
    which equal covariances cannot keep apart.
    """
    counts, observed = masses.sum(axis=1) + 1e-300, ~np.isnan(values)
    masses, filled = masses / counts[:, None], np.where(observed, values, 0.0)
    residuals = (filled - (masses @ filled.T / (masses @ observed.T + 1e-300))[..., None]) * observed
    covariances = (residuals * masses[:, None]) @ residuals.mT
    spreads, axes = np.linalg.eigh(covariances)
    floor = 1e-12 * spreads[:, -1:] + 1e-100
    whitened = (axes / np.sqrt(np.maximum(spreads, floor))[:, None]).mT @ residuals
    radii = np.einsum("kin,kin->kn", whitened, whitened)
    columns = residuals / np.sqrt(np.maximum(diagonal(covariances), floor))[..., None]
    projections = np.concatenate([whitened, columns], axis=1)

    squares = projections * projections
    skewness = ((squares * projections) @ masses[..., None])[..., 0]
    kurtosis = ((squares * squares) @ masses[..., None])[..., 0]
    # Kurtosis − skewness² is 3 for a Gaussian, and falls to 1 for two points, whatever their weights.
    unimodality = np.where(kurtosis > 0.5, np.maximum(kurtosis - skewness**2, 1.0), 1e6)
    components, best = np.arange(len(masses)), unimodality.argmin(axis=1)
    bimodal_sides = projections[components, best] > skewness[components, best, None] / 2
    long_sides = whitened[:, -1] > 0
    widest = np.argsort(-counts * spreads[:, -1], kind="stable").tolist()
    least_gaussian = np.argsort(np.sqrt(counts) * np.log(unimodality[components, best] / 3), kind="stable")
    cuts = []
    for wide, bimodal in zip(widest, least_gaussian.tolist(), strict=True):
        cuts += [(wide, long_sides[wide]), (bimodal, bimodal_sides[bimodal])]
        cuts += [(wide, radii[wide] > len(values))] * halos
    return cuts


def _cut(shares: Floats, component: int, side: Bools) -> Floats:
    # An eigenvector's sign is arbitrary, and must not decide which half keeps the component's place.
    result = np.concatenate([shares, shares[component, None] * (side != side[shares[component].argmax()])])
    result[component] -= result[-1]
    return result
