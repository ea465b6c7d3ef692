"""What every fit holds. A fitted estimator is its arguments and one `Result`, from which its attributes follow."""

from dataclasses import dataclass, replace

import numpy as np

from bayesmix.core.arrays import Ints
from bayesmix.core.exceptions import Note
from bayesmix.data.labels import UNLABELLED
from bayesmix.data.sample import Sample
from bayesmix.data.schema import Rows, Schema
from bayesmix.spec.specification import Specification


@dataclass(frozen=True, eq=False, kw_only=True)
class Result:
    """Plain data, never changed in place. Each estimator extends it, and other packages get it by `result_of`.

    `outliers` has the positions of gross outliers. `kept` is every input row, unless the fit keeps none.
    A fit to a Dask array keeps a `subsample` in its place, for merging clusters into groups.
    """

    schema: Schema
    outliers: Ints
    classes: np.ndarray
    notes: tuple[Note, ...]
    seed: int
    kept: Rows | None = None
    subsample: Rows | None = None


def kept_rows(sample: Sample, spec: Specification) -> Rows:
    """A copy of the rows that no later change to the user's arrays can reach, with their labels and weights."""
    labels, weights = spec.marks.labels, spec.marks.weights
    # A row that was set aside may be the only one of its class.
    known = (
        sample.rows.known if labels is None else np.where(np.isin(labels, spec.labels), labels, UNLABELLED)
    )
    return replace(
        sample.rows,
        values=sample.rows.values.copy(),
        known=known,
        weights=None if weights is None else weights.copy(),
    )
