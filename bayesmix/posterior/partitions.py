"""Summaries of the posterior over partitions, which need no labels for the components."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy.special import xlogy

from bayesmix.core.arrays import Floats, Ints, log_sum_exp
from bayesmix.core.cells import Observed
from bayesmix.core.mixture import Mixtures
from bayesmix.data.labels import UNLABELLED


def memberships(mixtures: Mixtures, X: Observed, known: Ints) -> Iterator[tuple[Ints, Floats]]:
    """Blocks of (rows, P(component | row) under each draw), in which a labelled row is certain."""
    for rows, shares in mixtures.responsibilities(X):
        labelled = np.flatnonzero(known[rows] != UNLABELLED)
        shares[:, :, labelled] = np.arange(shares.shape[1])[:, None] == known[rows[labelled]]
        yield rows, shares


def pointwise_log_likelihood(mixtures: Mixtures, X: Observed, known: Ints) -> Floats:
    """log p(row | θ), with its label if it has one, (S, n)."""
    result = np.empty((len(mixtures.weights), len(X)))
    for rows, terms in mixtures.log_terms(X):
        result[:, rows] = log_sum_exp(terms, 1)
        labelled = np.flatnonzero(known[rows] != UNLABELLED)
        result[:, rows[labelled]] = terms[:, known[rows[labelled]], labelled]
    return result


def draw_partitions(mixtures: Mixtures, X: Observed, known: Ints, rng: np.random.Generator) -> Ints:
    """One partition for each draw, (S, n)."""
    result = np.empty((len(mixtures.weights), len(X)), dtype=np.uint8)
    for rows, shares in memberships(mixtures, X, known):
        totals = shares.cumsum(axis=1)
        result[:, rows] = (totals <= rng.random(totals[:, :1].shape) * totals[:, -1:]).sum(axis=1)
    return result


def co_clustering(mixtures: Mixtures, X: Observed, known: Ints) -> Floats:
    """The probability that each pair of rows shares a component, (n, n)."""
    result, n_draws = np.zeros((len(X), len(X))), len(mixtures.weights)
    for start in range(0, n_draws, 50):
        some = mixtures.take(slice(start, start + 50))
        stacked = np.empty((some.weights.size, len(X)))
        for rows, shares in memberships(some, X, known):
            stacked[:, rows] = shares.reshape(len(stacked), -1)
        result += stacked.T @ stacked / n_draws
    np.fill_diagonal(result, 1.0)
    return np.minimum(result, 1.0, out=result)


def _x_log_x(counts: np.ndarray) -> Floats:
    return xlogy(counts, counts)


def _rise(counts: np.ndarray) -> Floats:
    return _x_log_x(counts + 1) - _x_log_x(counts)


class _Candidate:
    """A partition, with its contingency table against each sampled one."""

    def __init__(self, labels: Ints, samples: Ints) -> None:
        self.labels, self.samples = np.unique(labels, return_inverse=True)[1], samples
        width, n_clusters = int(samples.max()) + 1, self.labels.max() + 2  # one to open
        cells = [
            np.bincount(sample * np.intp(n_clusters) + self.labels, None, width * n_clusters)
            for sample in samples
        ]
        self.tables = np.reshape(cells, (len(samples), width, n_clusters))
        self.sizes, self.draws = self.tables[0].sum(axis=0), np.arange(len(samples))

    def loss(self) -> float:
        """n times the expected variation of information, less a constant."""
        return float(_x_log_x(self.sizes).sum() - 2 * _x_log_x(self.tables).sum() / len(self.tables))

    def _restless_rows(self) -> Iterator[int]:
        """The rows that would gain by moving, if no other did."""
        joining, leaving = _rise(self.tables), _rise(np.maximum(self.tables - 1, 0))
        sizes, draws = self.sizes.copy(), self.draws[:, None]
        # In as many parts as there are clusters, so that no array is larger than the samples.
        for rows in np.array_split(np.arange(len(self.labels)), len(sizes)):
            cells, homes = self.samples[:, rows], self.labels[rows]
            best = _rise(sizes) - 2 * joining[draws, cells].mean(axis=0)
            best[np.arange(len(homes)), homes] = np.inf
            staying = _rise(sizes[homes] - 1) - 2 * leaving[draws, cells, homes].mean(axis=0)
            yield from rows[best.min(axis=1) < staying - 1e-9].tolist()

    def _count(self, row: int, change: int) -> None:
        self.tables[self.draws, self.samples[:, row], self.labels[row]] += change
        self.sizes[self.labels[row]] += change

    def move_rows(self) -> None:
        for row in self._restless_rows():
            self._count(row, -1)
            costs = _rise(self.sizes) - 2 * _rise(self.tables[self.draws, self.samples[:, row]]).mean(axis=0)
            self.labels[row] = costs.argmin()
            self._count(row, 1)

    def merge_clusters(self) -> None:
        for a, b in combinations(np.flatnonzero(self.sizes), 2):
            sizes, tables = self.sizes[[a, b]], self.tables[:, :, [a, b]]
            shared = (_x_log_x(tables.sum(axis=2)).sum() - _x_log_x(tables).sum()) / len(tables)
            if _x_log_x(sizes.sum()) - _x_log_x(sizes).sum() < 2 * shared - 1e-9:
                self.labels[self.labels == b] = a
                for counts in (self.sizes, self.tables):
                    counts[..., a] += counts[..., b]
                    counts[..., b] = 0

    def improve(self) -> float:
        before, after = np.inf, self.loss()
        while after < before - 1e-9:
            self.move_rows()
            self.merge_clusters()
            before, after = after, self.loss()
        return after


def least_variation_of_information(samples: Ints, start: Ints) -> Ints:
    """The partition with the least expected variation of information (Wade & Ghahramani 2018).

    The search is greedy (Rastelli & Friel 2018), from `start` and from a few of the samples. Clusters are numbered
    from 0 in the order of the `start` clusters that they mostly hold.
    """
    few = samples[:: max(1, len(samples) // (6 if samples.shape[1] <= 2000 else 1))]
    best = min((_Candidate(labels, samples) for labels in (start, *few)), key=_Candidate.improve).labels
    clusters = np.unique(best)
    keys = [(np.bincount(start[best == cluster]).argmax(), -(best == cluster).sum()) for cluster in clusters]
    numbers = np.empty(clusters.max() + 1, dtype=np.intp)
    numbers[clusters[sorted(range(len(keys)), key=keys.__getitem__)]] = np.arange(len(clusters))
    return numbers[best]
