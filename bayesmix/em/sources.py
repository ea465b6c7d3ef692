"""Where the rows of a fit are held: in memory, or in the blocks of a Dask array.

Either kind can sum a function of its rows. That is all that EM, a start from a partition and a prior from the
data ask of it, so only sufficient statistics leave a worker.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bayesmix.core.arrays import Bools, Floats, Ints, outer
from bayesmix.core.mixture import Mixtures
from bayesmix.core.runtime import single_threaded_blas
from bayesmix.data.blocks import SUBSAMPLE_ROWS, RowBlock, RowBlocks
from bayesmix.data.sample import Sample
from bayesmix.em.assignment import assign
from bayesmix.em.batch import Expectation, Moments, Parameters
from bayesmix.em.expectation import Rows
from bayesmix.em.maximisation import Objective
from bayesmix.em.task import Cases, Task, bounding_box, distinct, middle
from bayesmix.spec.priors.conjugate import ConjugatePrior

_LABELLED_PER_BLOCK = 5
_Result = TypeVar("_Result")


class Marks(NamedTuple):
    """What the user says of each input row."""

    weights: Floats | None
    labels: Ints | None  # its known component, or −1
    start: Ints | None  # its first component, or −1 for noise

    def take(self, rows: Ints) -> "Marks":
        return Marks(*(None if marks is None else marks[rows] for marks in self))  # type: ignore[arg-type]


class InMemory:
    """The training rows of a `Sample`, for mixtures of up to `n_components`."""

    def __init__(self, sample: Sample, marks: Marks, n_components: int) -> None:
        self._sample, self._labels = sample, marks.labels
        self._cases = _checked(_cases(sample.training, marks.take(sample.fitted), n_components))

    def total(self, function: Callable[[Cases], _Result]) -> _Result:
        return function(self._cases)

    def task(self, noise: bool, seed: int) -> Task:
        return Task.of(self._cases, self._sample.grid, noise=noise, seed=seed)

    def assign(self, mixtures: Mixtures) -> tuple[Ints, Floats]:
        return assign(mixtures, self._sample.values, self._labels)


class OnWorkers:
    """The same for a Dask array."""

    def __init__(self, blocks: RowBlocks, marks: Marks, n_components: int) -> None:
        self._blocks, self._labels, self._count = blocks.with_beside(*marks), marks.labels, n_components
        picked = blocks.sample.index.to_numpy()[blocks.sample.fitted]
        self._pool = _checked(_cases(blocks.sample.training, marks.take(picked), n_components))

    def total(self, function: Callable[[Cases], _Result]) -> _Result:
        results = self._blocks.sum(_on_block, function, self._count)
        return reduce(lambda left, right: left + right, results)  # type: ignore[operator]

    def task(self, noise: bool, seed: int) -> Task:
        pool = self._pool
        if self._labels is not None and len(self._labels) > SUBSAMPLE_ROWS:
            # The subsample may have missed every label of a class.
            fields = zip(pool, *self.total(_some_labelled), strict=True)
            pool = Cases(*(None if parts[0] is None else np.concatenate(parts) for parts in fields))  # type: ignore[arg-type]
        pool = distinct(pool)
        n_rows, total_weight = self.total(_size)
        box = bounding_box(np.vstack(self.total(_boxes))) if noise else None
        rows = _RemoteRows(self, middle(pool), int(n_rows), float(total_weight))
        return Task.around(rows, pool, self._blocks.sample.grid, box, seed)

    def assign(self, mixtures: Mixtures) -> tuple[Ints, Floats]:
        """These two come back to the client, so they are held in six bytes a row."""
        parts = self._blocks.collect(partial(_assign_compactly, mixtures))
        labels, uncertainty = (np.concatenate(each) for each in zip(*parts, strict=True))
        if self._labels is not None:
            known = self._labels >= 0
            labels[known], uncertainty[known] = self._labels[known], 0
        return labels, uncertainty


Source = InMemory | OnWorkers


@dataclass(frozen=True)
class _RemoteRows:
    source: OnWorkers
    origin: Floats
    n_rows: int
    total_weight: float

    def expect(self, parameters: Parameters, objective: Objective) -> Expectation:
        return self.source.total(partial(_expect, self.origin, parameters, objective))


def prior_from_data(source: Source, origin: Floats) -> ConjugatePrior:
    """`ConjugatePrior.from_data` for one component, with each row counted by its weight."""
    counts, sums = source.total(partial(_column_sums, origin))
    mean = origin + sums / counts
    divisors = np.sqrt(np.where(counts > 1, counts - 1, counts))
    scale = source.total(partial(_scatter, mean)) / outer(divisors)
    n_rows, n_features = source.total(_size)[0], len(mean)
    # With no more rows than columns the sample covariance is singular.
    return ConjugatePrior(mean, 0.01, n_features + 2, scale if n_rows > n_features else scale.diagonal())


def start_moments(total: Callable[[Callable[[Cases], Any]], Any], task: Task) -> Moments:
    """The statistics of the rows' `start`. `total` sums a function of the rows."""
    moments = reduce(Moments.pooled_with, total(partial(_start_moments, task.origin, task.starter.variances)))
    weight = task.rows.total_weight
    noise = 0.0 if task.noise_box is None else max(weight - moments.counts.sum(), 0.01 * weight)
    return moments._replace(noise=np.array([noise]))


def allowed_by(labels: Ints, n_components: int) -> Bools:
    """The mask for each row's known component, or a negative number where it has none."""
    return (labels[:, None] < 0) | (labels[:, None] == np.arange(n_components))


def _cases(X: Floats, marks: Marks, n_components: int) -> Cases:
    return Cases(
        X,
        np.ones(len(X)) if marks.weights is None else marks.weights,
        None if marks.labels is None else allowed_by(marks.labels, n_components),
        None if marks.start is None else marks.start[:, None] == np.arange(n_components),
    ).counted()


def _checked(cases: Cases) -> Cases:
    if not len(cases.X):
        raise ValueError("sample_weight is zero for every row that could be fitted. Give some rows a weight.")
    return cases


def _on_block(block: RowBlock, function: Callable[[Cases], _Result], n_components: int) -> list[_Result]:
    cases = _cases(block.rows, Marks(*block.beside), n_components)
    with np.errstate(all="ignore"), single_threaded_blas():
        return [function(cases)] if len(cases.X) else []


def _expect(origin: Floats, parameters: Parameters, objective: Objective, cases: Cases) -> Expectation:
    return Rows(cases.X, cases.weights, cases.allowed, origin, reused=False).expect(parameters, objective)


def _assign_compactly(mixtures: Mixtures, X: Floats) -> tuple[Ints, Floats]:
    labels, uncertainty = assign(mixtures, X)
    return labels.astype(np.int16), uncertainty.astype(np.float32)


def _size(cases: Cases) -> Floats:
    return np.array([len(cases.X), cases.weights.sum()])


def _some_labelled(cases: Cases) -> list[Cases]:
    assert cases.allowed is not None
    owned = cases.allowed & ~cases.allowed.all(axis=1, keepdims=True)
    return [cases.take(np.flatnonzero(members)[:_LABELLED_PER_BLOCK]) for members in owned.T]


def _boxes(cases: Cases) -> list[Floats]:
    return [bounding_box(cases.X)]


def _column_sums(origin: Floats, cases: Cases) -> Floats:
    return np.array(
        [cases.weights @ ~np.isnan(cases.X), cases.weights @ np.nan_to_num(cases.X - origin, copy=False)]
    )


def _scatter(mean: Floats, cases: Cases) -> Floats:
    residuals = np.nan_to_num(cases.X - mean, copy=False)
    residuals *= np.sqrt(cases.weights)[:, None]
    return residuals.T @ residuals


def _start_moments(origin: Floats, variances: Floats, cases: Cases) -> list[Moments]:
    """An empty cell counts as its group's mean, with its column's variance."""
    assert cases.start is not None
    count, d = cases.start.shape[1], len(origin)
    counts, means, scatters = np.zeros(count), np.zeros((count, d)), np.zeros((count, d, d))
    for k, shares in enumerate(cases.start.T):
        members = np.flatnonzero(shares)
        group = Cases(cases.X[members] - origin, cases.weights[members] * shares[members])
        measured, sums = _column_sums(np.zeros(d), group)
        counts[k], means[k] = group.weights.sum(), sums / np.maximum(measured, 1e-300)
        scatters[k] = _scatter(means[k], group) + np.diag(group.weights @ np.isnan(group.X) * variances)
    return [Moments(counts[None], means[None], scatters[None], np.zeros(1))]
