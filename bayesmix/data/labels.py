"""Known classes and starting partitions, as integer codes."""

from typing import Any

import numpy as np
import pandas as pd

from bayesmix.core.arrays import Ints
from bayesmix.core.summary import listing

UNLABELLED = -1


def encode_labels(labels: Any, n_rows: int, name: str = "labels") -> tuple[np.ndarray, Ints]:
    """The sorted classes, and each row's position among them; `UNLABELLED` for None or NaN."""
    values = np.asarray(labels, dtype=object)
    if np.ma.isMaskedArray(labels):
        values = np.where(np.ma.getmaskarray(labels), np.array(None), values)
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"{name} has shape {values.shape}, but X has {n_rows} rows. Give one label a row.")
    values = values.ravel()
    known = ~pd.isna(values)
    codes = np.full(n_rows, UNLABELLED)
    try:
        classes, codes[known] = np.unique(values[known], return_inverse=True)
    except TypeError as error:
        raise ValueError(
            f"{name} mixes text and numbers. Use one kind, with None for a row with no label."
        ) from error
    dtype = getattr(labels, "dtype", None)
    if isinstance(dtype, np.dtype):
        return classes.astype(dtype), codes
    return (classes if len(classes) and isinstance(classes[0], str) else np.array(classes.tolist())), codes


def in_class_order(
    classes: np.ndarray, codes: Ints, named: tuple[Any, ...], name: str = "labels"
) -> tuple[np.ndarray, Ints]:
    """The result of `encode_labels`, recoded to the classes that a prior has `named`."""
    strangers = [label for label in classes.tolist() if label not in named]
    if strangers:
        raise ValueError(f"{name} has {strangers[0]!r}, but the prior's classes are {listing(named)}.")
    return np.array(named), np.array([*map(named.index, classes.tolist()), UNLABELLED])[codes]


def encode_partition(start: Any, n_rows: int, name: str = "start") -> Ints:
    """Codes from 0 for an array of labels, or for any fitted clusterer's `labels_`."""
    if hasattr(start, "fit") and not hasattr(start, "labels_"):
        raise ValueError(
            f"{name} is a {type(start).__name__} with no labels_. Fit it to the same rows first."
        )
    codes = encode_labels(getattr(start, "labels_", start), n_rows, name)[1]
    if (codes == UNLABELLED).any():
        raise ValueError(f"{name} has no label for row {np.argmax(codes == UNLABELLED)}. Give every row one.")
    return codes
