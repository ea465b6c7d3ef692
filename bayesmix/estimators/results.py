"""What every fit holds. A fitted estimator is its arguments and one `Result`, from which its attributes follow."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.data.labels import UNLABELLED
from bayesmix.data.sample import Sample, Schema
from bayesmix.spec.specification import Specification


class Screening(NamedTuple):
    """How the table was read: its columns, the positions of gross outliers, and the step of rounded columns."""

    schema: Schema
    outliers: Ints
    rounding: dict[str, float]

    @classmethod
    def of(cls, sample: Sample) -> Self:
        return cls(sample.schema, sample.outliers, sample.rounding)


@dataclass(frozen=True)
class KeptRows:
    """Every input row (n, d), its label's code or `UNLABELLED`, and the positions of those that were fitted."""

    values: Floats
    known: Ints
    fitted: Ints

    @classmethod
    def of(cls, sample: Sample, spec: Specification) -> Self:
        known = np.full(len(sample.values), UNLABELLED) if spec.marks.labels is None else spec.marks.labels
        # A row that was set aside may be the only one of its class.
        known = np.where(np.isin(known, spec.labels), known, UNLABELLED)
        return cls(sample.values.copy(), known, sample.fitted)


@dataclass(frozen=True, eq=False, kw_only=True)
class Result:
    """Plain data, never changed in place. Each estimator extends it, and other packages get it by `result_of`."""

    screening: Screening
    classes: np.ndarray
    notes: tuple[str, ...]
    seed: int

    @property
    def schema(self) -> Schema:
        return self.screening.schema
