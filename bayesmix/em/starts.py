"""Where EM starts. A start is a (K, n) array of responsibilities for a modest sample of the rows.

Starts are made on standardised columns, so that they follow any change of a column's units. The exception is
for the spherical types, whose model itself depends on those units.
"""

from functools import cached_property

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree

from bayesmix.cluster.likelihood_merging import cut_at_counts, likelihood_linkage
from bayesmix.core.arrays import Bools, Floats, Ints, evenly_spaced
from bayesmix.em import splits
from bayesmix.em.batch import Moments, Parameters
from bayesmix.em.maximisation import Objective

_MOST_MERGED_ROWS = 500
_JITTER = 1e-4
_LLOYD_STEPS = 4
_NOISE_NEIGHBOUR = 10


class Starter:
    """Makes starts from centred rows, which should be in random order."""

    def __init__(
        self, X: Floats, weights: Floats, allowed: Bools | None, rng: np.random.Generator, *, noise: bool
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
        self._dense = self._rows_unlike_noise() if noise else np.arange(len(X))
        self._tree: Floats | None = None

    @property
    def variances(self) -> Floats:
        return self._scales**2

    def prepare(self, most_components: int) -> None:
        """Agglomerate some rows (Banfield & Raftery 1993), once for every K."""
        if most_components > 1 and len(self._dense) > 1 and self._tree is None:
            self._tree = likelihood_linkage(self._half_sphered[self._dense[:_MOST_MERGED_ROWS]])

    def whole(self) -> Floats:
        return self._from_labels(self._dense, np.zeros(len(self._dense), dtype=int), 1)

    def merged(self, n_components: int) -> Floats:
        """A cut of the agglomeration that `prepare` made."""
        rows = self._dense[:_MOST_MERGED_ROWS]
        if n_components > len(rows) or self._tree is None:
            return self._from_labels(rows, np.arange(len(rows)) % n_components, n_components)
        shares = self._from_labels(rows, cut_at_counts(self._tree, [n_components])[0], n_components)
        shares[:, rows] *= self._weights[self._dense].sum() / self._weights[rows].sum()
        return shares

    def k_means(self, n_components: int, rng: np.random.Generator, units: str, masked: bool) -> Floats:
        """A few steps from k-means++ seeds (Arthur & Vassilvitskii 2007), or from the labelled rows' means.

        `units` is "raw", "standard" or "sphered".
        """
        points = self._sphered if units == "sphered" else self._standard
        points = points * (self._scales / self._scales.max()) if units == "raw" else points
        known = np.empty((0, points.shape[1]))
        if masked and self._allowed is not None:
            owned = (self._allowed & (self._allowed.sum(axis=0) == 1))[:n_components]
            owned = owned[owned.any(axis=1)]
            known = owned @ points / owned.sum(axis=1, keepdims=True)
        points, weights = points[self._dense], self._weights[self._dense]
        centres = _seed_centres(points, weights, known, n_components, rng)
        for _ in range(_LLOYD_STEPS):
            labels = (centres @ points.T - (centres**2).sum(axis=1, keepdims=True) / 2).argmax(axis=0)
            members = (labels == np.arange(n_components)[:, None]) * weights
            sizes = members.sum(axis=1, keepdims=True)
            np.divide(members @ points, sizes, out=centres, where=sizes > 0)
            centres[: len(known)] = known
        return self._from_labels(self._dense, labels, n_components)

    def responsibilities(self, parent: Parameters, objective: Objective) -> Floats:
        """Those of a single fit."""
        return self._normalised(self._log_joint(parent), parent, objective)

    def split(self, parent: Parameters, objective: Objective, *, raw: bool, thorough: bool) -> list[Floats]:
        """Starts with one component more than a single fit."""
        shares = self.responsibilities(parent, objective)
        values = self._values / (self._scales.max() if raw else self._scales[:, None])
        proposals = splits.propose(values, self._weights, shares, thorough=thorough)
        if objective.noise_widths is not None:
            unexplained = np.zeros(shares.shape[1])
            unexplained[self._dense] = np.maximum(1 - shares.sum(axis=0), 0)[self._dense]
            proposals.append(np.concatenate([shares, unexplained[None]]))
        return proposals

    def lopsided(self, fit: Parameters, objective: Objective) -> list[Floats]:
        """Starts with very unequal weights for two components of a single fit that overlap."""
        return splits.lopsided(self._values, self._weights, self.responsibilities(fit, objective), fit)

    def pruned(self, parent: Parameters, objective: Objective) -> list[Floats]:
        """Starts with one component fewer than a single fit: the others take over a small one's rows."""
        log_joint = self._log_joint(parent)
        rests = (np.delete(log_joint, k, axis=0) for k in parent.weights.argsort()[: splits.MOST_CHANGED])
        return [self._normalised(rest, parent, objective) for rest in rests]

    def moments(self, starts: list[Floats], objective: Objective) -> Moments:
        """Statistics of each start, with one average row added to each component to keep it regular."""
        masses = np.array([self._arranged(shares, objective) for shares in starts]) * self._weights
        counts = masses.sum(axis=2)
        means = masses @ self._filled.T / (masses @ self._observed.T + 1e-300)
        scatters = np.empty((*means.shape, means.shape[2]))
        for start in range(len(masses)):
            residuals = (self._filled - means[start, ..., None]) * self._observed
            scatters[start] = (residuals * masses[start, :, None]) @ residuals.mT
        average = scatters.sum(axis=1, keepdims=True) / counts.sum(axis=1)[:, None, None, None]
        average = average * (1 + 0.01 * np.eye(means.shape[2])) + np.diag(1e-20 * self._scales**2)
        total, row = self._weights.sum(), min(1.0, self._weights.mean())
        noise = np.maximum(total - counts.sum(axis=1), 0.01 * total) * (objective.noise_widths is not None)
        return Moments(counts + row, means, scatters + row * average, noise)

    def _arranged(self, shares: Floats, objective: Objective) -> Floats:
        """Give each group the component whose labels, known weight or prior suit it best."""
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
        if objective.penalty is not None:
            means = masses @ self._standard / (counts + 1e-300)
            gaps = means[:, None] - objective.penalty.mean / self._scales
            costs += (gaps**2).sum(axis=2) * (1 + objective.penalty.shrinkage)
        shares = shares[linear_sum_assignment(costs.T)[1]]
        if allowed is None:
            return shares
        barred, moved = ~allowed.all(axis=0), (shares + 1e-9) * allowed
        return np.where(barred, moved / moved.sum(axis=0), shares)

    def _from_labels(self, rows: Ints, labels: Ints, n_components: int) -> Floats:
        shares = np.zeros((n_components, len(self._weights)))
        shares[labels, rows] = 1.0
        return shares

    def _log_joint(self, parent: Parameters) -> Floats:
        """log wₖ N(x | μₖ, Σₖ), with a missing cell put at the mean, which is close enough for a start."""
        residuals = (self._filled - parent.means[..., None]) * self._observed
        distances = np.einsum("kin,kin->kn", parent.precisions @ residuals, residuals)
        log_heights = (
            np.log(parent.weights + 1e-300) - (parent.log_dets + len(self._filled) * np.log(2 * np.pi)) / 2
        )
        return log_heights[:, None] - distances / 2

    @staticmethod
    def _normalised(log_joint: Floats, parent: Parameters, objective: Objective) -> Floats:
        log_noise = -np.inf
        if objective.noise_widths is not None:
            log_noise = np.log(parent.noise + 1e-300) - np.log(objective.noise_widths).sum()
        peak = np.maximum(log_joint.max(axis=0), log_noise)
        shares = np.exp(np.maximum(log_joint - peak, -200.0))
        return shares / (shares.sum(axis=0) + np.exp(log_noise - peak))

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


def _seed_centres(
    points: Floats, weights: Floats, known: Floats, n_components: int, rng: np.random.Generator
) -> Floats:
    """Add centres to the known ones, each a row drawn in proportion to its squared distance from the rest."""
    centres = np.empty((n_components, points.shape[1]))
    nearest = np.ones(len(points))
    for k in range(n_components):
        if k < len(known):
            centres[k] = known[k]
        else:
            cumulative = np.cumsum(nearest * weights)
            centres[k] = points[np.searchsorted(cumulative, rng.random() * cumulative[-1])]
        distances = ((points - centres[k]) ** 2).sum(axis=1)
        nearest = np.minimum(nearest, distances) if k else distances
    return centres
