"""A user's table as complete rows of numbers, and the changes of units that come before a distance."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import squareform

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.exceptions import DataWarning, Note, warn
from bayesmix.core.summary import listing
from bayesmix.data.labels import encode_partition, warn_if_rows_reordered
from bayesmix.data.sample import measurements
from bayesmix.data.table import Table, as_table

Names = Iterable[object] | None


def require_complete(table: Table) -> Table:
    empty = np.isnan(table.values)
    if empty.any():
        row, column = np.argwhere(empty)[0]
        raise ValueError(
            f"Column {table.columns[column]!r} is empty (NaN) in row {table.index[row]}, and classical clustering "
            "cannot take missing cells. Drop such rows, or use EMMixture or BayesMixture, which take them and can "
            "also impute them."
        )
    return table


def read_rows(X: Any, columns: Names = None, metric: object = None) -> Table:
    """The measurements of `X`, without the text, IDs and known classes that a mixture leaves out too."""
    if isinstance(metric, str) and metric == "precomputed":
        return _read_matrix(X)
    if columns is not None:
        return require_complete(as_table(X, columns))
    notes: list[Note] = []
    table = measurements(X, notes)
    if reasons := [f"{name} ({why})" for name, why in table.left_out.items()]:
        notes.insert(0, Note("left out", f"Left out of the fit: {listing(reasons, 20)}."))
    for note in notes:
        warn(note, DataWarning)
    return require_complete(table)


def _read_matrix(X: Any) -> Table:
    table = require_complete(as_table(squareform(X) if np.ndim(X) == 1 else X))
    matrix = table.values
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"A precomputed matrix must be square, but X has shape {matrix.shape}.")
    tolerance = 1e-6 * max(matrix.max(), -matrix.min())
    for row, values in enumerate(matrix):  # a row at a time, so as not to copy the matrix
        if (uneven := np.abs(values - matrix[:, row]) > tolerance).any():
            raise ValueError(
                f"A precomputed matrix must be symmetric, but rows {row} and {uneven.argmax()} disagree. "
                "Use (X + X.T) / 2."
            )
    return table


def read_partition(X: Any, labels: Any, columns: Names = None, metric: object = None) -> tuple[Table, Ints]:
    """The rows, and their clusters as codes from 0."""
    warn_if_rows_reordered(X, labels=labels)
    table = read_rows(X, columns, metric)
    return table, encode_partition(labels, len(table.values), "labels")


class AffineMap(NamedTuple):
    """The map x → (x − centre) @ axes, where a vector of axes stands for a diagonal matrix."""

    centre: Floats
    axes: Floats

    def apply(self, values: Floats) -> Floats:
        centred = values - self.centre
        return centred * self.axes if self.axes.ndim == 1 else centred @ self.axes

    def then(self, matrix: Floats) -> "AffineMap":
        return AffineMap(self.centre, (np.diag(self.axes) if self.axes.ndim == 1 else self.axes) @ matrix)


def varies(values: Floats) -> np.ndarray:
    """Whether each column differs by more than rounding."""
    return np.ptp(values, axis=0) > 4 * np.spacing(np.abs(values[0]))


def normalizing(values: Floats, method: str | None) -> AffineMap:
    n_rows, n_features = values.shape
    if method is None:
        return AffineMap(np.zeros(n_features), np.ones(n_features))
    if method not in ("standardize", "pca"):
        raise ValueError(f"normalize={method!r} must be None, 'standardize' or 'pca'.")
    standard = AffineMap(values.mean(axis=0), 1 / np.where(varies(values), values.std(axis=0), np.inf))
    if method == "standardize" or not standard.axes.any():
        return standard
    _, lengths, axes = np.linalg.svd(np.linalg.qr(standard.apply(values), mode="r"), full_matrices=False)
    axes *= np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])[:, None]
    kept = lengths > 1e-6 * lengths[0]
    return standard.then(axes[kept].T * np.sqrt(n_rows) / lengths[kept])


def normalize(X: Any, method: str = "standardize", *, columns: Names = None) -> Floats:
    """The rows in units that do not depend on those of the columns.

    Parameters
    ----------
    method : {"standardize", "pca"}
        Give each column mean 0 and variance 1; or go on to the principal components, each with variance 1,
        so that no invertible linear map changes a Euclidean distance. Components with no variance are dropped.
    """
    values = read_rows(X, columns).values
    return normalizing(values, method).apply(values)
