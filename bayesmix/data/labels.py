"""Known classes and starting partitions, as integer codes."""

import warnings
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from sklearn.exceptions import DataConversionWarning

from bayesmix.core.arrays import Bools, Floats, Ints
from bayesmix.core.exceptions import Note, record
from bayesmix.core.summary import count_of, listing

UNLABELLED = -1


def warn_if_rows_reordered(X: Any, notes: list[Note] | None = None, **per_row: Any) -> None:
    """Labels and starts are matched to the rows by position. `record` a note of any whose index says otherwise."""
    indexed = pd.DataFrame | pd.Series
    for name, values in per_row.items():
        if not (isinstance(X, indexed) and isinstance(values, indexed)) or len(values) != len(X):
            continue
        if not values.index.equals(X.index) and set(values.index) == set(X.index):
            text = (
                f"The index of {name} ({listing(values.index[:3])}, ...) is that of X ({listing(X.index[:3])}, ...) "
                f"in another order, but rows are matched by position. To match them by index, pass "
                f"{name}.loc[X.index]; if the positions are right, pass {name}.to_numpy()."
            )
            record(Note("row order", text, argument=name), notes)


def known_labels(
    X: Any, labels: Any, unlabelled: Any, name: str = "labels", notes: list[Note] | None = None
) -> Any:
    """A user's labels for the rows of `X`, with None wherever they have the mark `unlabelled`.

    Under "warn" there is no such mark, but −1, which is scikit-learn's, gets a note.
    """
    warn_if_rows_reordered(X, notes, **{name: labels})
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
        text = (
            "The label -1 was taken as a class. If it marks rows with no label, as in scikit-learn, use "
            "unlabelled=-1; if it is a class, unlabelled=None ends this warning."
        )
        record(Note("minus one", text), notes)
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
    values = labels if type(labels) is np.ndarray and labels.dtype.kind in "iu" else _as_objects(labels)
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"{name} has shape {values.shape}, but X has {n_rows} rows. Give one label a row.")
    values = values.ravel()
    known = ~pd.isna(values)
    codes = np.full(n_rows, UNLABELLED)
    which, distinct = pd.factorize(values[known])
    try:
        classes, places = np.unique(distinct, return_inverse=True)
        codes[known] = places[which]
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


@dataclass(frozen=True)
class Labelled:
    """Rows (n, d) with NaN for an empty cell, and each one's position in `classes` or `UNLABELLED`."""

    X: Floats
    codes: Ints
    classes: list[Any]

    def take(self, rows: Ints | Bools) -> "Labelled":
        return Labelled(self.X[rows], self.codes[rows], self.classes)

    @property
    def sizes(self) -> Ints:
        """The labelled rows of each class."""
        return np.bincount(self.codes[self.codes != UNLABELLED], minlength=len(self.classes))

    @property
    def semi_supervised(self) -> bool:
        return bool((self.codes == UNLABELLED).any())

    def allowed(self, class_of: Ints) -> Bools:
        """The components that each row may come from, given each component's class."""
        return (self.codes[:, None] == class_of) | (self.codes[:, None] == UNLABELLED)

    def residuals(self) -> Floats:
        """The labelled rows, less the mean of their class."""
        known = self.take(self.codes != UNLABELLED)
        return known.X - class_means(known.X, known.codes)[known.codes]


def class_means(X: Floats, groups: Ints) -> Floats:
    """The mean of each group's measured cells in each column, or 0 if it has none."""
    sums, counts = (
        np.reshape(
            [np.bincount(groups, column) for column in cells.T], (X.shape[1], groups.max(initial=-1) + 1)
        ).T
        for cells in (np.nan_to_num(X), ~np.isnan(X))
    )
    return sums / np.maximum(counts, 1)


def read_classes(y: Any, n_rows: int) -> tuple[np.ndarray, Ints]:
    """The sorted classes, and each row's position among them."""
    if y is None:
        raise ValueError("A classifier requires y to be passed, but the target y is None. Give the classes.")
    y = y if isinstance(y, list | tuple) or hasattr(y, "shape") else np.asarray(y)
    if getattr(getattr(y, "dtype", None), "kind", "") == "c":
        raise ValueError("Complex data not supported. Classes are text or whole numbers.")
    classes, codes = encode_labels(y, n_rows, "y")
    if np.ndim(y) == 2:
        message = "A column-vector y was passed when a 1d array was expected. Its one column was used."
        warnings.warn(message, DataConversionWarning, stacklevel=4)
    if classes.dtype == object and len(classes) and not isinstance(classes[0], str):
        classes = np.array(classes.tolist())
    if classes.dtype.kind == "f" and len(odd := classes[np.isinf(classes) | (classes != classes.round())]):
        raise ValueError(
            f"Unknown label type: y holds {odd[0]}, so it looks continuous. Classes are text or whole numbers, "
            "with None or NaN for a row with no label."
        )
    if len(classes) < 2:
        raise ValueError(
            f"y names {count_of(len(classes), 'class')}, and a classifier needs 2 or more. Label a row of each, "
            "or fit BayesMixture with labels=."
        )
    return classes, codes
