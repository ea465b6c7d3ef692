"""What every fit holds. A fitted estimator is its arguments and one `Result`, from which its attributes follow."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.categories import Categories
from bayesmix.core.cells import Cells, Observed, numeric_part, with_categories
from bayesmix.data.categorical import encode
from bayesmix.data.labels import UNLABELLED
from bayesmix.data.recording import Recording, observe, stand_ins, without_codes
from bayesmix.data.row_labels import row_coordinate, row_names
from bayesmix.data.sample import Sample, Schema
from bayesmix.spec.specification import Specification

_FEW_AT_LIMITS = 0.05  # of the rows; more may be a cluster, whose place the rows do not show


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

    `errors` and `categories` are as in `Sample`, and `weights` is any `sample_weight`.
    `index` is the table's, if that names its rows otherwise than by position.
    """

    values: Floats
    known: Ints
    fitted: Ints
    errors: Floats | None = None
    weights: Floats | None = None
    categories: Categories | None = None
    index: pd.Index | None = None

    @classmethod
    def of(cls, sample: Sample, spec: Specification) -> Self:
        known = np.full(len(sample.values), UNLABELLED) if spec.marks.labels is None else spec.marks.labels
        # A row that was set aside may be the only one of its class.
        known = np.where(np.isin(known, spec.labels), known, UNLABELLED)
        return cls(
            sample.values.copy(),
            known,
            sample.fitted,
            sample.errors,
            categories=sample.categories,
            index=row_names(sample.index),
        )

    @property
    def coords(self) -> dict[str, Any]:
        """For xarray: the fitted rows' labels, and their positions if those differ."""
        if self.index is None:
            return {"row": self.fitted}
        return {"row": row_coordinate(self.index, self.fitted), "position": self.fitted}

    @property
    def fitted_cells(self) -> dict[str, np.ndarray]:
        """For ArviZ: the fitted rows' numbers, and the codes of any categories."""
        codes = {} if self.categories is None else {"categories": self.categories.codes[self.fitted]}
        return {"X": self.values[self.fitted], **codes}

    def observed(self, screening: Screening) -> Observed:
        return with_categories(screening.observe(self.values, self.errors), self.categories)

    def holds(self, X: Any, screening: Screening) -> bool:
        """Whether `X` is the table that was fitted, in the columns that were used."""
        schema = screening.schema
        table = schema.read(X)
        values = without_codes(table.values, schema.columns, screening.recordings or {})
        given, own = encode(table.categorical, schema.levels), self.categories
        if given is not None and own is not None and not np.array_equal(given.codes, own.codes):
            return False
        return np.array_equal(values, self.values, equal_nan=True)

    def witnesses(self, screening: Screening) -> Floats | None:
        """The fitted rows as points that show the shape of the density, or None if too many cannot."""
        points, cells = self.values[self.fitted], numeric_part(self.observed(screening))
        if not points.shape[1]:
            return None
        if not isinstance(cells, Cells):
            return points
        if self.errors is not None or cells.at_limit.any(axis=1).mean() > _FEW_AT_LIMITS:
            return None
        return stand_ins(points, screening.schema.columns, screening.recordings or {})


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
