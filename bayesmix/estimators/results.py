"""What every fit holds. A fitted estimator is its arguments and one `Result`, from which its attributes follow."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.cells import Observed
from bayesmix.data.labels import UNLABELLED
from bayesmix.data.recording import Recording, observe
from bayesmix.data.sample import Sample, Schema
from bayesmix.spec.specification import Specification


class Screening(NamedTuple):
    """How the table was read: its columns, the positions of gross outliers, and the step of rounded columns.

    `recordings` is as in `Sample`. A fit without them took every cell as exact, and reads new rows so too.
    """

    schema: Schema
    outliers: Ints
    rounding: dict[str, float]
    recordings: dict[str, Recording] | None = None

    @classmethod
    def of(cls, sample: Sample) -> Self:
        return cls(sample.schema, sample.outliers, sample.rounding, sample.recordings or None)

    def observe(self, values: Floats, errors: Floats | None = None) -> Observed:
        """Rows in the used columns, read as the fitted rows were."""
        return observe(values, self.schema.columns, self.recordings or {}, errors)


@dataclass(frozen=True)
class KeptRows:
    """Every input row (n, d), its label's code or `UNLABELLED`, and the positions of those that were fitted.

    `errors` is as in `Sample`.
    """

    values: Floats
    known: Ints
    fitted: Ints
    errors: Floats | None = None

    @classmethod
    def of(cls, sample: Sample, spec: Specification) -> Self:
        known = np.full(len(sample.values), UNLABELLED) if spec.marks.labels is None else spec.marks.labels
        # A row that was set aside may be the only one of its class.
        known = np.where(np.isin(known, spec.labels), known, UNLABELLED)
        return cls(sample.values.copy(), known, sample.fitted, sample.errors)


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
