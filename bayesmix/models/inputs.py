"""From a user's table to the rows and coordinates of a model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.core.arrays import Bools, Floats, Ints
from bayesmix.core.exceptions import DataWarning, warn
from bayesmix.data.labels import UNLABELLED
from bayesmix.data.row_labels import row_names
from bayesmix.data.sample import Sample, prepare


def read(X: Any, given_prior: bool, **options: Any) -> Sample:
    """Read a table as the estimators do, so that a model and a fit of the same table see the same rows."""
    sample = prepare(X, given_prior=given_prior, min_rows=1 if given_prior else 2, **options)
    check(sample)
    return sample


def check(sample: Sample) -> None:
    """Refuse missing cells, and pass on what was noticed in reading."""
    require_complete(sample.training, sample.index[sample.fitted], sample.schema.columns)
    for note in sample.notes:
        warn(note, DataWarning)


def require_complete(X: Floats, rows: Sequence[Any] | pd.Index, columns: Sequence[Any]) -> None:
    empty = np.argwhere(np.isnan(X))
    if len(empty):
        raise ValueError(
            f"The PyMC models and sampler='nuts' cannot take missing cells, and row {rows[empty[0, 0]]} has none "
            f"in column {columns[empty[0, 1]]!r}. Drop the incomplete rows, or use BayesMixture with its default "
            "sampler, which integrates them out."
        )


def allowed_by(labels: Ints, owners: Ints) -> Bools:
    """Which components each row may come from, (n, K), given the label that each component answers to."""
    return (labels[:, None] == UNLABELLED) | (labels[:, None] == owners)


def table_coords(index: pd.Index, kept: np.ndarray, columns: Sequence[str]) -> dict[str, Any]:
    """Rows keep their labels where those can serve as a coordinate, and else their positions."""
    rows = kept if row_names(index) is None else index[kept]
    return {"row": list(rows), "feature": list(columns), "feature_bis": list(columns)}


def sample_coords(sample: Sample) -> dict[str, Any]:
    return table_coords(sample.index, sample.fitted, sample.schema.columns)
