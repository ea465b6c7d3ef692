"""The state of B fits with K components in d dimensions. The first axis of every array is the fit."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bayesmix.core.arrays import Bools, Floats, Ints
from bayesmix.core.covariance_types import ALL_TYPES, CovarianceType
from bayesmix.spec.gaussian import SufficientStats

_Batch = TypeVar("_Batch", bound=tuple[Any, ...])

# A fit's type is held as its position here. E and V, for one feature, are EII and VII.
TYPES = tuple(CovarianceType(code) for code in ALL_TYPES)
FORMS = np.array([each.form for each in TYPES])
SHARED = np.array([each.shared for each in TYPES])
VOLUMES, SHAPES, ORIENTATIONS = np.array([list(code) for code in ALL_TYPES]).T


def type_index(covariance_type: CovarianceType) -> int:
    return ALL_TYPES.index(covariance_type.letters)


class Moments(NamedTuple):
    """Expected sufficient statistics, with the scores of the E-step that found them. Those of disjoint rows add up."""

    gaussians: SufficientStats
    noise: Floats  # (B,), the count of the uniform component
    category_counts: Floats | None  # (B, K, c, most), the counts of any categories
    log_likelihood: Floats  # (B,)
    log_certainty: Floats  # (B,), Σ log of each row's largest probability; ICL = BIC + twice this

    @classmethod
    def of(
        cls, counts: Floats, means: Floats, scatters: Floats, noise: Floats, categories: Any = None
    ) -> "Moments":
        """Those of a start, which has no scores."""
        return cls(SufficientStats(counts, means, scatters), noise, categories, 0 * noise, 0 * noise)

    def __add__(self, other: Any) -> "Moments":
        sums = (
            mine if mine is None else mine + theirs for mine, theirs in zip(self[1:], other[1:], strict=True)
        )
        return Moments(self.gaussians.pooled_with(other.gaussians), *sums)  # type: ignore[arg-type]


class ParameterBatch(NamedTuple):
    weights: Floats  # (B, K); with `noise` they sum to 1
    noise: Floats  # (B,)
    means: Floats  # (B, K, d)
    covariances: Floats  # (B, K, d, d)
    precisions: Floats  # (B, K, d, d)
    log_dets: Floats  # (B, K), of the covariances
    axes: Floats  # (B, d, d), the common orientation of EVE and VVE, in columns
    probabilities: Floats | None = None  # (B, K, c, most), of any categories

    def of_components(self, members: slice) -> "ParameterBatch":
        names = ("weights", "means", "covariances", "precisions", "log_dets")
        return self._replace(**{name: getattr(self, name)[:, members] for name in names})


class Status(IntEnum):
    """How a fit stands. From `SINGULAR` on it has failed."""

    UNFINISHED = 0
    CONVERGED = 1
    SINGULAR = 2
    EMPTY = 3
    FEW_ROWS = 4
    CHANCE = 5
    BELOW_NESTED = 6
    NOT_SCORED = 7


class Fits(NamedTuple):
    types: Ints
    parameters: ParameterBatch
    moments: Moments  # under `parameters`
    objective: Floats  # the log-likelihood, plus the log prior if there is one
    n_iter: Ints
    status: Ints
    tally: Ints  # (B, 2): the starts that were compared to choose each fit, and those that reached it
    gain: Floats  # of the objective, in each of the latest steps
    polished: Bools  # whether each has been run to the full tolerance

    @property
    def size(self) -> int:
        return len(self.types)

    @property
    def n_components(self) -> int:
        return self.parameters.weights.shape[1]

    @property
    def sound(self) -> Bools:
        return self.status < Status.SINGULAR

    @property
    def heights(self) -> Floats:
        """The objective, and −inf for a fit that has failed."""
        return np.where(self.sound, self.objective, -np.inf)


def take(batch: _Batch, index: Any) -> _Batch:
    """The fits that a mask, a slice or an array of positions picks."""
    parts: list[Any] = [
        take(part, index) if isinstance(part, tuple) else None if part is None else part[index]
        for part in batch
    ]
    return type(batch)(*parts)


def join(batches: Sequence[_Batch]) -> _Batch:
    if len(batches) == 1:
        return batches[0]
    fields = zip(*batches, strict=True)
    parts: list[Any] = [
        join(f) if isinstance(f[0], tuple) else None if f[0] is None else np.concatenate(f) for f in fields
    ]
    return type(batches[0])(*parts)


def overwrite(batch: _Batch, source: _Batch, where: Bools) -> None:
    """Copy some of the fits in `source` over the same positions of `batch`."""
    for target, part in zip(batch, source, strict=True):
        if isinstance(target, tuple):
            overwrite(target, part, where)
        elif target is not None:
            target[where] = part[where]
