"""Known classes and starting partitions, as integer codes."""

from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from bayesmix.core.arrays import Ints
from bayesmix.core.exceptions import DataWarning, warn
from bayesmix.core.summary import listing

UNLABELLED = -1


def warn_if_rows_reordered(X: Any, **per_row: Any) -> None:
    """Arguments with an entry for each row are matched by position. Warn of one whose index says otherwise."""
    indexed = pd.DataFrame | pd.Series
    for name, values in per_row.items():
        if not (isinstance(X, indexed) and isinstance(values, indexed)) or len(values) != len(X):
            continue
        if not values.index.equals(X.index) and set(values.index) == set(X.index):
            warn(
                f"The index of {name} ({listing(values.index[:3])}, ...) is that of X ({listing(X.index[:3])}, ...) "
                f"in another order, but rows are matched by position. To match them by index, pass "
                f"{name}.loc[X.index]; if the positions are right, pass {name}.to_numpy().",
                DataWarning,
            )


def known_labels(X: Any, labels: Any, unlabelled: Any, name: str = "labels") -> Any:
    """A user's labels for the rows of `X`, with None wherever they have the mark `unlabelled`.

    Under "warn" there is no such mark, but −1, which is scikit-learn's, gets a warning.
    """
    warn_if_rows_reordered(X, **{name: labels})
    if labels is None or unlabelled is None:
        return labels
    if not np.isscalar(unlabelled):
        raise ValueError(f"unlabelled={unlabelled!r} must be one label, such as -1, or None.")
    mark = -1 if unlabelled == "warn" else unlabelled
    values = _as_objects(labels)
    # NumPy turns −1 into text when it stands among class names.
    marked = pd.Series(values.ravel(), dtype=object).isin([mark, str(mark)]).to_numpy().reshape(values.shape)
    if not marked.any():
        return labels
    if unlabelled == "warn":
        warn(
            "The label -1 was taken as a class. If it marks rows with no label, as in scikit-learn, use "
            "unlabelled=-1; if it is a class, unlabelled=None ends this warning.",
            DataWarning,
        )
        return labels
    return np.where(marked, np.array(None), values)[()]


def _as_objects(labels: Any) -> np.ndarray:
    series = nw.from_native(labels, pass_through=True, allow_series=True)
    # Through a list, since NumPy would make floats of whole numbers that have gaps.
    values = np.asarray(series.to_list() if isinstance(series, nw.Series) else labels, dtype=object)
    return (
        np.where(np.ma.getmaskarray(labels), np.array(None), values)
        if np.ma.isMaskedArray(labels)
        else values
    )


def encode_labels(labels: Any, n_rows: int, name: str = "labels") -> tuple[np.ndarray, Ints]:
    """The sorted classes, and each row's position among them; `UNLABELLED` for None or NaN."""
    values = _as_objects(labels)
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"{name} has shape {values.shape}, but X has {n_rows} rows. Give one label a row.")
    values = values.ravel()
    known = ~pd.isna(values)
    codes = np.full(n_rows, UNLABELLED)
    try:
        classes, codes[known] = np.unique(values[known], return_inverse=True)
    except TypeError as error:
        raise ValueError(
            f"{name} mixes text and numbers. Use one or the other, with None for a row with no label."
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
