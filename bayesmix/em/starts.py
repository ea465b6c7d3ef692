"""Where EM starts. A start is a (K, n) array of responsibilities for a modest sample of the rows.

Starts are made on standardised columns, so that they follow any change of a column's units.
"""

from functools import cached_property

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from bayesmix.cluster.likelihood_merging import cut_at_counts, likelihood_linkage
from bayesmix.cluster.seeding import seeded_partition
from bayesmix.core.arrays import Bools, Floats, Ints, evenly_spaced, log_sum_exp
from bayesmix.core.categories import Categories
from bayesmix.em import splits
from bayesmix.em.batch import Moments, Parameters
from bayesmix.em.cases import starting_counts
from bayesmix.em.maximisation import Objective
from bayesmix.em.row_blocks import LOG_NEGLIGIBLE, log_heights
from bayesmix.spec.gaussian import SufficientStats

LEAST_NOISE = 0.01  # the noise's share at the start, since EM cannot raise a share of 0
_MOST_MERGED_ROWS = 500  # the agglomeration costs their square, and more give no better start
_MANY_FEATURES = 16  # from which it costs more than the climb that follows, and takes half as many
_FEW_CELLS = 5000  # below it, calls cost more than arithmetic
_MOST_MOVED = 4
_JITTER = 1e-4  # in standard deviations: far above rounding error, and far below any structure
_NOISE_NEIGHBOUR = 10  # near enough to be in a row's own cluster, and far enough for a steady distance


class Starter:
    """Makes starts from centred rows, which should be in random order."""

    def __init__(
        self,
        X: Floats,
        weights: Floats,
        allowed: Bools | None,
        rng: np.random.Generator,
        *,
        noise: bool,
        categories: Categories | None = None,
    ) -> None:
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
        self._merged_rows = self._dense[: _MOST_MERGED_ROWS // (1 if X.shape[1] < _MANY_FEATURES else 2)]
        self._tree: Floats | None = None

    @property
    def variances(self) -> Floats:
        return self._scales**2

    def prepare(self, most_components: int) -> None:
        """Agglomerate some rows (Banfield & Raftery 1993), once for every K. Categories alone do not repay it."""
        if most_components > 1 and len(self._scales) and len(self._dense) > 1 and self._tree is None:
            self._tree = likelihood_linkage(self._half_sphered[self._merged_rows])

    def whole(self) -> Floats:
        return self._from_labels(self._dense, np.zeros(len(self._dense), dtype=int), 1)

    def merged(self, n_components: int) -> Floats:
        """A cut of the agglomeration that `prepare` made."""
        rows = self._merged_rows
        if n_components > len(rows) or self._tree is None:
            return self._from_labels(rows, np.arange(len(rows)) % n_components, n_components)
        shares = self._from_labels(rows, cut_at_counts(self._tree, [n_components])[0], n_components)
        shares[:, rows] *= self._weights[self._dense].sum() / self._weights[rows].sum()
        return shares

    def k_means(
        self, n_components: int, rng: np.random.Generator, objective: Objective, *, sphered: bool = False
    ) -> Floats:
        """A few steps from k-means++ seeds, or from the labelled rows' means."""
        points, known = self._sphered if sphered else self._standard, None
        if objective.masked and self._allowed is not None:
            owned = (self._allowed & (self._allowed.sum(axis=0) == 1))[:n_components]
            owned = owned[owned.any(axis=1)]
            known = owned @ points / owned.sum(axis=1, keepdims=True)
        labels = seeded_partition(points[self._dense], n_components, rng, known, self._weights[self._dense])
        return self._from_labels(self._dense, labels, n_components)

    def responsibilities(self, parent: Parameters, objective: Objective) -> Floats:
        """Those of a single fit."""
        # A missing cell is put at the mean, which is close enough for a start.
        residuals = (self._filled - parent.means[..., None]) * self._observed
        distances = np.einsum("kin,kin->kn", parent.precisions @ residuals, residuals)
        with np.errstate(divide="ignore"):
            log_joint = log_heights(parent)[:, None] - distances / 2
            if self.categories is not None and parent.probabilities is not None:
                log_joint += self.categories.log_likelihoods(parent.probabilities)
            log_noise = (
                -np.inf
                if objective.noise_widths is None
                else np.log(parent.noise) - np.log(objective.noise_widths).sum()
            )
        return np.exp(
            np.maximum(log_joint - np.logaddexp(log_sum_exp(log_joint, 0), log_noise), LOG_NEGLIGIBLE)
        )

    def split(
        self, parent: Parameters, objective: Objective, *, thorough: bool, halos: bool = True
    ) -> list[Floats]:
        """Starts with one component more than a single fit."""
        shares = self.responsibilities(parent, objective)
        values = np.vstack([self._values / self._scales[:, None], self._standard.T[len(self._scales) :]])
        proposals = splits.propose(values, self._weights, shares, thorough=thorough, halos=halos)
        if objective.noise_widths is not None:
            unexplained = np.zeros(shares.shape[1])
            unexplained[self._dense] = np.maximum(1 - shares.sum(axis=0), 0)[self._dense]
            proposals.append(np.concatenate([shares, unexplained[None]]))
        return proposals

    def swapped(self, fit: Parameters, rng: np.random.Generator) -> list[Floats]:
        """Starts in which one of the least needed components of a single fit has moved (Fränti & Kivijärvi 2000).

        Distances are by the fit's mean covariance, under which directions that part no clusters count for little.
        """
        within = np.einsum("k,kij->ij", fit.weights, fit.covariances) / np.outer(self._scales, self._scales)
        spreads, axes = np.linalg.eigh(within)
        whiten, count = axes / np.sqrt(np.maximum(spreads, 1e-10)), len(fit.weights)
        points, weights = self._standard[self._dense, : len(spreads)] @ whiten, self._weights[self._dense]
        centres = fit.means / self._scales @ whiten
        distances = cdist(points, centres, "sqeuclidean")
        nearest, second = np.partition(distances, 1, axis=1).T[:2]
        needs = np.bincount(distances.argmin(axis=1), weights * (second - nearest), count)
        partitions = (
            seeded_partition(points, count, rng, np.delete(centres, moved, axis=0), weights, trials=5)
            for moved in np.repeat(np.argsort(needs)[:_MOST_MOVED], 2)
        )
        return [self._from_labels(self._dense, labels, count) for labels in partitions]

    def unequal(self, fit: Parameters, objective: Objective) -> list[Floats]:
        """Starts with very unequal weights for two components of a single fit that overlap."""
        return splits.unequal(self._values, self._weights, self.responsibilities(fit, objective), fit)

    def moments(self, starts: list[Floats], objective: Objective) -> Moments:
        """Statistics of each start, with one average row added to each component to keep it regular."""
        masses = np.array([self._arranged(shares, objective) for shares in starts]) * self._weights
        counts = masses.sum(axis=2)
        means = masses @ self._filled.T / (masses @ self._observed.T + 1e-300)
        scatters = np.empty((*means.shape, means.shape[2]))
        for start in range(len(masses)):
            # Splits of one fit have most of their components in common.
            new = (masses[start] != masses[start - 1]).any(axis=1) | (start == 0)
            scatters[start] = scatters[start - 1]
            scatters[start, new] = self._scatters(masses[start, new], means[start, new])
        average = scatters.sum(axis=1, keepdims=True) / counts.sum(axis=1)[:, None, None, None]
        average = average * (1 + 0.01 * np.eye(means.shape[2])) + np.diag(1e-20 * self._scales**2)
        total, row = self._weights.sum(), min(1.0, self._weights.mean())
        noise = np.maximum(total - counts.sum(axis=1), LEAST_NOISE * total) * (
            objective.noise_widths is not None
        )
        return Moments(
            SufficientStats(counts + row, means, scatters + row * average),
            noise,
            starting_counts(self.categories, masses),
        )

    def _scatters(self, masses: Floats, means: Floats) -> Floats:
        if self._filled.size < _FEW_CELLS or np.count_nonzero(masses) > masses.shape[1]:
            residuals = (self._filled - means[..., None]) * self._observed
            return (residuals * masses[:, None]) @ residuals.mT
        # In a partition, each component needs only its own rows.
        scatters = np.empty((*means.shape, means.shape[1]))
        for k, rows in enumerate(masses > 0):
            residuals = (self._filled[:, rows] - means[k, :, None]) * self._observed[:, rows]
            scatters[k] = (residuals * masses[k, rows]) @ residuals.T
        return scatters

    def _arranged(self, shares: Floats, objective: Objective) -> Floats:
        """Give each cluster the component whose labels, known weight or prior suit it best."""
        if not objective.distinguishes_components:
            return shares
        masses = shares * self._weights
        counts = masses.sum(axis=1, keepdims=True)
        allowed = self._allowed[: len(shares)] if objective.masked and self._allowed is not None else None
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

    def _from_labels(self, rows: Ints, labels: Ints, n_components: int) -> Floats:
        shares = np.zeros((n_components, len(self._weights)))
        shares[labels, rows] = 1.0
        return shares

    @cached_property
    def _principal(self) -> tuple[Floats, Floats]:
        """Principal components of the standardised rows, and their variances."""
        spreads, axes = np.linalg.eigh(
            (self._standard.T * self._weights) @ self._standard / self._weights.sum()
        )
        return self._standard @ axes, np.maximum(spreads, 1e-10)

    @cached_property
    def _sphered(self) -> Floats:
        return self._principal[0] / np.sqrt(self._principal[1])

    @cached_property
    def _half_sphered(self) -> Floats:
        """The scaled SVD transformation of Scrucca & Raftery (2015)."""
        return self._principal[0] / self._principal[1] ** 0.25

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
