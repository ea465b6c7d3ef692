"""How `RecursiveMixture` reads a batch: which rows it can learn from, and which component each label means."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.exceptions import DataWarning, warn
from bayesmix.core.summary import count_of, listing
from bayesmix.data.labels import UNLABELLED, encode_labels, in_class_order
from bayesmix.data.rounding import spread_over_cells
from bayesmix.data.table import as_table

# Fewer rows give no usable spread for the default prior.
_FEWEST_FIRST_ROWS = 5
# Fewer rows do not show the slope of a histogram.
_FEWEST_ROWS_TO_SPREAD = 100


@dataclass(frozen=True)
class Batch:
    """Rows as they were given, the positions of those to learn from, and those as the engine is to see them."""

    values: Floats
    index: pd.Index
    fitted: Ints
    training: Floats


def check_first_batch(X: Any, columns: Any) -> None:
    """Refuse a first batch that is too small to set the default prior."""
    values = as_table(X, columns).values
    n_rows, least = int((~np.isnan(values).all(axis=1)).sum()), max(_FEWEST_FIRST_ROWS, values.shape[1] + 2)
    if n_rows < least:
        raise ValueError(
            f"The first batch has {count_of(n_rows, 'row')} ({count_of(n_rows, 'sample')}), which is too few to set "
            f"the default prior: that takes at least {least}, and better several times more. Start with a larger "
            "batch, or pass prior=."
        )


def complete_part(batch: Batch) -> Batch:
    """Set aside, with a warning, the rows that have an empty cell."""
    gappy = np.isnan(batch.training).any(axis=1)
    if gappy.any():
        warn(
            f"RecursiveMixture cannot learn from rows with missing cells, and left out "
            f"{count_of(int(gappy.sum()), 'row')}: row {listing(batch.index[batch.fitted[gappy]])}. It labels them all the "
            "same. BayesMixture learns from such rows.",
            DataWarning,
        )
    return Batch(batch.values, batch.index, batch.fitted[~gappy], batch.training[~gappy])


def spread(values: Floats, steps: list[float], rng: np.random.Generator) -> Floats:
    """Rounded columns spread over their cells; evenly, if the rows are too few to show the histogram's slope."""
    if len(values) < _FEWEST_ROWS_TO_SPREAD:
        return values + rng.uniform(-0.5, 0.5, values.shape) * steps
    return np.column_stack(
        [
            spread_over_cells(column, step, rng) if step else column
            for column, step in zip(values.T, steps, strict=True)
        ]
    )


def components_of(
    labels: Any, batch: Batch, classes: np.ndarray, most: int, *, symmetric: bool
) -> tuple[np.ndarray, Ints]:
    """The classes so far, and each row's known component. New classes take the next components in sorted order.

    That will not do for a model that is not `symmetric`. There whole numbers below `most` are read as
    components, and other classes must not arrive after one that they sort before.
    """
    if labels is None:
        return classes, np.full(len(batch.values), UNLABELLED)
    seen, codes = encode_labels([labels] if np.isscalar(labels) else labels, len(batch.values))
    # A class whose only rows were set aside names no component.
    known = classes.tolist()
    useful = np.array([label in known for label in seen.tolist()], dtype=bool)
    useful |= np.isin(np.arange(len(seen)), codes[batch.fitted])
    seen, codes = (
        seen[useful],
        np.append(np.where(useful, np.cumsum(useful) - 1, UNLABELLED), UNLABELLED)[codes],
    )
    new = [label for label in seen.tolist() if label not in known]
    if new and not known and not symmetric and set(new) <= set(range(most)):
        known, new = list(range(most)), []
    if len({isinstance(label, str) for label in known + new}) > 1:
        raise ValueError(
            f"labels has {new[0]!r}, but the classes so far are {listing(known)}. Use text or numbers, not both."
        )
    if len(known) + len(new) > most:
        raise ValueError(
            f"labels has {listing(map(repr, new))}, and each class needs a component, but n_components allows only "
            f"{most}" + (f" and they stand for {listing(known)}." if known else ". Raise it.")
        )
    if new and known and not symmetric and new[0] < max(known):
        raise ValueError(
            f"The components differ in prior or weight, so classes take them in sorted order, but {new[0]!r} came "
            f"after {max(known)!r}. Put a row of each class in the first batch, or name them in the prior's classes."
        )
    return in_class_order(seen, codes, (*known, *new))
