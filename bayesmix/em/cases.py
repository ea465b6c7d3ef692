"""Weighted rows in the user's units, and the summaries of them that EM starts from."""

from typing import NamedTuple

import numpy as np

from bayesmix.core.arrays import Bools, Floats, Ints, diagonal
from bayesmix.core.categories import Categories
from bayesmix.core.cells import Cells
from bayesmix.em.batch import Moments
from bayesmix.spec.gaussian import SufficientStats
from bayesmix.spec.specification import Marks

MOST_SORTED_ROWS = 20_000  # beyond it, sorting costs as much as several E-steps
_SMOOTHING = 0.1


class Cases(NamedTuple):
    """Rows, with NaN for an empty cell. Where there are `cells`, `X` is only a plausible point within them."""

    X: Floats
    weights: Floats
    allowed: Bools | None = None  # (n, K), the components that each row may belong to
    start: Floats | Bools | None = None  # (n, K), responsibilities to start from
    cells: Cells | None = None
    categories: Categories | None = None

    @classmethod
    def of(
        cls,
        X: Floats,
        marks: Marks,
        n_components: int,
        cells: Cells | None = None,
        categories: Categories | None = None,
    ) -> "Cases":
        """The rows of one mixture, without those of weight 0."""
        components, labels = np.arange(n_components), marks.labels
        cases = cls(
            X,
            np.ones(len(X)) if marks.weights is None else marks.weights,
            None if labels is None else (labels[:, None] < 0) | (labels[:, None] == components),
            None if marks.start is None else marks.start[:, None] == components,
            cells,
            categories,
        )
        return cases if cases.weights.all() else cases.take(cases.weights > 0)

    def take(self, rows: Ints | Bools) -> "Cases":
        return Cases(*(None if part is None else part[rows] for part in self))  # type: ignore[arg-type]

    @property
    def owned(self) -> Bools:
        """`allowed`, for the rows that have a label."""
        assert self.allowed is not None
        return self.allowed & ~self.allowed.all(axis=1, keepdims=True)

    @property
    def n_informative(self) -> int:
        """The rows that can support a covariance. Copies of a point cannot, but those of an interval or category can."""
        if self.cells is None:
            return len(self.X) if self.X.shape[1] else int(np.maximum(self.weights, 1).sum())
        return int(np.where(self.cells.exact.all(axis=1), 1, np.maximum(self.weights, 1)).sum())

    def middle(self) -> Floats:
        """The mean of each column's measured cells, summed about one of them so that an offset costs no digits."""
        empty = np.isnan(self.X)
        anchor = np.nan_to_num(self.X[empty.argmin(axis=0), np.arange(self.X.shape[1])])
        measured = self.weights @ ~empty if empty.any() else self.weights.sum()
        return anchor + self.weights @ np.where(empty, 0, self.X - anchor) / np.maximum(measured, 1e-300)

    def distinct(self) -> "Cases":
        """Sorted rows with copies merged, so that neither their order nor how a weight is written steers a search."""
        if (len(self.X) > MOST_SORTED_ROWS and self.X.shape[1]) or self.cells is not None:
            return self
        keys = np.where(np.isnan(self.X), np.inf, self.X)
        keys = keys if self.allowed is None else np.hstack([keys, self.allowed])
        keys = keys if self.categories is None else np.hstack([keys, self.categories.codes])
        order = np.lexsort(keys.T)
        firsts = np.flatnonzero(np.append(True, (keys[order[1:]] != keys[order[:-1]]).any(axis=1)))
        return self.take(order[firsts])._replace(weights=np.add.reduceat(self.weights[order], firsts))

    def as_points(self) -> "Cases":
        """Rows with large errors count less, or a component would be spent on their scatter."""
        if self.cells is None or (errors := self.cells.errors) is None:
            return self._replace(cells=None)
        variances = np.nan_to_num(errors if errors.ndim == 2 else diagonal(errors))
        # A cluster is taken to be a tenth as wide as its column.
        widths = variances + np.nanvar(self.X, axis=0) / 100 + 1e-300
        weights = self.weights / (widths / np.median(widths, axis=0)).mean(axis=1)
        return self._replace(weights=weights * (self.weights.sum() / weights.sum()), cells=None)

    def start_moments(self, origin: Floats, variances: Floats) -> Moments:
        """The statistics of `start`. An empty cell counts as its component's mean, with its column's variance."""
        assert self.start is not None
        count, d = self.start.shape[1], len(origin)
        stats = SufficientStats(np.zeros((1, count)), np.zeros((1, count, d)), np.zeros((1, count, d, d)))
        for k, shares in enumerate(self.start.T):
            if len(rows := np.flatnonzero(shares)):
                X, weights = self.X.take(rows, axis=0) - origin, self.weights[rows] * shares[rows]
                stats.counts[0, k], stats.means[0, k] = weights.sum(), Cases(X, weights).middle()
                X -= stats.means[0, k]
                X[empty := np.isnan(X)] = 0.0
                stats.scatters[0, k] = X.T * weights @ X + np.diag(weights @ empty * variances)
        category_counts = self.categories and starting_counts(
            self.categories, self.start.T[None] * self.weights
        )
        return Moments.of(*stats, np.zeros(1), category_counts)


def starting_counts(categories: Categories, masses: Floats) -> Floats:
    """From the rows' masses (B, K, n), drawn towards the average, since EM cannot raise a probability of 0."""
    counts, shares = categories.counts(masses), masses.sum(axis=2) / masses.sum(axis=(1, 2))[:, None]
    average = shares[..., None, None] * counts.sum(axis=1, keepdims=True)
    return (1 - _SMOOTHING) * counts + _SMOOTHING * average


def bounding_box(X: Floats) -> Floats:
    return np.array([np.fmin.reduce(X, axis=0), np.fmax.reduce(X, axis=0)])
