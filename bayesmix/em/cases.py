"""Weighted rows in the user's units, and the summaries of them that EM starts from."""

from typing import NamedTuple, Self

import numpy as np

from bayesmix.core.arrays import Bools, Floats, Ints
from bayesmix.em.batch import Moments
from bayesmix.spec.gaussian import SufficientStats
from bayesmix.spec.specification import Marks

MOST_SORTED_ROWS = 20_000  # beyond it, sorting costs as much as several E-steps


class Cases(NamedTuple):
    """Rows, with NaN for an empty cell."""

    X: Floats
    weights: Floats
    allowed: Bools | None = None  # (n, K), the components that each row may belong to
    start: Floats | Bools | None = None  # (n, K), responsibilities to start from

    @classmethod
    def of(cls, X: Floats, marks: Marks, n_components: int) -> "Cases":
        """The rows of one mixture, without those of weight 0."""
        components, labels = np.arange(n_components), marks.labels
        cases = cls(
            X,
            np.ones(len(X)) if marks.weights is None else marks.weights,
            None if labels is None else (labels[:, None] < 0) | (labels[:, None] == components),
            None if marks.start is None else marks.start[:, None] == components,
        )
        return cases if cases.weights.all() else cases.take(cases.weights > 0)

    @classmethod
    def joined(cls, parts: list[Self]) -> "Cases":
        return cls(*(None if each[0] is None else np.concatenate(each) for each in zip(*parts, strict=True)))  # type: ignore[arg-type]

    def take(self, rows: Ints | Bools) -> "Cases":
        return Cases(*(None if part is None else part[rows] for part in self))  # type: ignore[arg-type]

    @property
    def owned(self) -> Bools:
        """`allowed`, for the rows that have a label."""
        assert self.allowed is not None
        return self.allowed & ~self.allowed.all(axis=1, keepdims=True)

    def middle(self) -> Floats:
        """The mean of each column's measured cells, summed about one of them so that an offset costs no digits."""
        anchor = np.nan_to_num(np.fmin.reduce(self.X, axis=0))
        measured = self.weights @ ~np.isnan(self.X)
        return anchor + self.weights @ np.nan_to_num(self.X - anchor) / np.maximum(measured, 1e-300)

    def distinct(self) -> "Cases":
        """Sorted rows with copies merged, so that neither their order nor how a weight is written steers a search."""
        if len(self.X) > MOST_SORTED_ROWS:
            return self
        keys = np.where(np.isnan(self.X), np.inf, self.X)
        keys = keys if self.allowed is None else np.hstack([keys, self.allowed])
        order = np.lexsort(keys.T)
        firsts = np.flatnonzero(np.append(True, (keys[order[1:]] != keys[order[:-1]]).any(axis=1)))
        return self.take(order[firsts])._replace(weights=np.add.reduceat(self.weights[order], firsts))

    def start_moments(self, origin: Floats, variances: Floats) -> Moments:
        """The statistics of `start`. An empty cell counts as its component's mean, with its column's variance."""
        assert self.start is not None
        count, d = self.start.shape[1], len(origin)
        stats = SufficientStats(np.zeros((1, count)), np.zeros((1, count, d)), np.zeros((1, count, d, d)))
        for k, shares in enumerate(self.start.T):
            if len(rows := np.flatnonzero(shares)):
                members = Cases(self.X[rows] - origin, self.weights[rows] * shares[rows])
                stats.counts[0, k], stats.means[0, k] = members.weights.sum(), members.middle()
                residuals = np.nan_to_num(members.X - stats.means[0, k]) * np.sqrt(members.weights)[:, None]
                stats.scatters[0, k] = residuals.T @ residuals + np.diag(
                    members.weights @ np.isnan(members.X) * variances
                )
        return Moments(stats, np.zeros(1))


def bounding_box(X: Floats) -> Floats:
    return np.array([np.fmin.reduce(X, axis=0), np.fmax.reduce(X, axis=0)])
