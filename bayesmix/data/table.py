"""Anything table-like in, float64 columns with names out. An empty cell is NaN."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from pandas.api import types
from scipy import sparse

from bayesmix.core.arrays import Floats
from bayesmix.core.exceptions import DataWarning, Note, warn
from bayesmix.core.summary import listing
from bayesmix.data.categorical import categorical_names
from bayesmix.data.file_cells import NUMBER_LIKE
from bayesmix.data.files import distinct_names, read_table

_LARGEST = 1e150  # past this, sums of squares overflow
NOT_CHOSEN = "it was not chosen"
CATEGORY_LIKE = _TEXT, _BOOLEAN, _CATEGORICAL = (
    "it holds text",
    "it holds true and false",
    "it is categorical",
)


@dataclass(frozen=True)
class Table:
    """The numeric columns of an input.

    Attributes
    ----------
    values : (n, d) float64
        May share memory with the input, so it is never written to.
    columns : names of the numeric columns; x0, x1, ... where the input had none
    index : the input's row labels
    input_columns : names of all the input's columns
    named : whether the input had column names
    left_out : why each other column is not numeric
    categorical : the columns that the user names as categorical, as they are
    frame : the whole input
    """

    values: Floats
    columns: tuple[str, ...]
    index: pd.Index
    input_columns: tuple[str, ...]
    named: bool
    left_out: dict[str, str]
    categorical: pd.DataFrame = field(default_factory=pd.DataFrame)
    frame: pd.DataFrame = field(default_factory=pd.DataFrame)

    def without(self, reasons: Mapping[str, str]) -> "Table":
        """Less some numeric columns, each of which is left out for a reason."""
        kept = [at for at, name in enumerate(self.columns) if name not in reasons]
        values = self.values[:, kept] if reasons else self.values
        names = tuple(self.columns[at] for at in kept)
        return replace(self, values=values, columns=names, left_out={**self.left_out, **reasons})

    def emptied(self, codes: Mapping[str, Sequence[float]]) -> "Table":
        """With NaN in place of each column's codes for a missing value."""
        values = self.values.copy() if any(codes.values()) else self.values
        for name in filter(codes.get, self.columns):
            column = values[:, self.columns.index(name)]
            column[np.isin(column, codes[name])] = np.nan
        return replace(self, values=values)

    def by_name(self) -> dict[str, Floats]:
        return dict(zip(self.columns, self.values.T, strict=True))


def as_frame(X: Any) -> tuple[pd.DataFrame, bool]:
    """`X` as a DataFrame whose column names are strings, and whether it had names."""
    if isinstance(X, str | os.PathLike):
        X = read_table(X)
    library = type(X).__module__.partition(".")[0]
    if sparse.issparse(X):
        raise TypeError(
            "A sparse matrix is not supported: Gaussian mixtures need dense data. Use X.toarray()."
        )
    if library == "dask":
        raise TypeError(
            "A Dask collection is taken only by the fit of EMMixture, or of BayesMixture with n_components fixed, "
            "and must be an array. Here, pass X.compute() or a slice of it."
        )
    if library == "xarray":
        X = _from_xarray(X)
    elif isinstance(X, dict) or (isinstance(X, np.ndarray) and X.dtype.names):
        X = pd.DataFrame(X)
    elif not isinstance(X, pd.DataFrame | pd.Series | np.ndarray):
        X = _from_other_library(X)
    if isinstance(X, pd.Series):
        X = X.to_frame()
    if not isinstance(X, pd.DataFrame):
        X = pd.DataFrame(_as_matrix(X), copy=False)
    named = list(X.columns) != list(range(X.shape[1]))
    names = [str(name) if named else f"x{name}" for name in X.columns]
    if len(set(names)) < len(names):
        numeric = Counter(compress(names, map(types.is_numeric_dtype, X.dtypes)))
        if repeated := [name for name, count in numeric.items() if count > 1]:
            raise ValueError(f"More than one column is named {listing(map(repr, repeated))}. Rename them.")
        names = distinct_names(names)
    return X.set_axis(names, axis=1), named


def _from_other_library(X: Any) -> Any:
    """A frame or series of Polars, PyArrow and the like as a pandas frame; anything else as it is."""
    found = nw.from_native(X, pass_through=True, allow_series=True)
    if found is X and hasattr(X, "__arrow_c_stream__"):
        found = nw.from_arrow(X, backend="pyarrow")
    if isinstance(found, nw.LazyFrame):
        raise TypeError(f"A {type(X).__name__} holds no rows yet. Pass X.collect(), or its rows as a frame.")
    if isinstance(found, nw.Series):
        return pd.DataFrame({found.name or 0: _column(found)})
    if isinstance(found, nw.DataFrame):
        return pd.DataFrame({column.name: _column(column) for column in found.iter_columns()})
    return X


def _column(column: "nw.Series[Any]") -> Any:
    # Not by `to_pandas`, for which Polars needs PyArrow.
    if column.dtype in (nw.Categorical, nw.Enum):
        return pd.Categorical(column.to_list())
    if column.dtype.is_nested():
        return pd.Series(column.to_list(), dtype=object)
    return pd.array(column.to_list(), dtype="boolean") if column.dtype == nw.Boolean else column.to_numpy()


def _from_xarray(X: Any) -> Any:
    if hasattr(X, "data_vars"):
        return X.to_dataframe()[list(X.data_vars)]
    return X.to_pandas() if X.ndim in (1, 2) else X.to_numpy()


def _as_matrix(X: Any) -> np.ndarray:
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(object if X.dtype.kind in "OUSc" else float), np.nan)
    try:
        matrix = np.asarray(X)
    except ValueError as error:
        raise ValueError(
            "The rows of X differ in length. Give each a value, or NaN, in every column."
        ) from error
    if matrix.ndim not in (1, 2):
        raise ValueError(
            f"X has {matrix.ndim} dimensions. Pass a table: a row a case and a column a feature."
        )
    return matrix[:, None] if matrix.ndim == 1 else matrix


def _numbers(column: pd.Series, *, required: bool) -> Floats | str:
    """A column's numbers, or the reason that it has none."""
    if types.is_complex_dtype(column):
        raise ValueError(f"Complex data not supported, in column {column.name!r}. Pass its two parts apart.")
    if types.is_bool_dtype(column) and not required:
        return _BOOLEAN
    if types.is_numeric_dtype(column):
        return column.to_numpy(dtype=float, na_value=np.nan)
    if column.dtype.type is pd.CategoricalDtype.type and not required:  # an Arrow dictionary too
        return _CATEGORICAL
    if types.infer_dtype(column).startswith(("date", "time", "period", "interval")):
        return "it holds dates or times"
    if not required and all(isinstance(cell, bytes) or types.is_list_like(cell) for cell in column.dropna()):
        return "it holds bytes, lists or records" if column.notna().any() else np.full(len(column), np.nan)
    return _numbers_from_text(column, required=required)


def _numbers_from_text(column: pd.Series, *, required: bool) -> Floats | str:
    text = column.astype("string").str.strip()
    present = ~text.fillna("").str.lower().isin(["", "nan"]).to_numpy(dtype=bool)
    numbers = pd.to_numeric(text, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    stray = np.flatnonzero(present & np.isnan(numbers))
    if not required and text.str.fullmatch(r"0\d+").any() and not text.str.contains(".", regex=False).any():
        return "it holds codes with leading zeros"
    if not len(stray):
        return numbers
    cell = column.iloc[stray[0]]
    where = f"Column {column.name!r} has {cell!r} in row {column.index[stray[0]]}"
    bare = [re.sub("[%$€£]", "", word).strip() for word in text.iloc[stray]]
    if np.mean([bool(NUMBER_LIKE.fullmatch(word)) for word in bare]) > 0.5:
        raise ValueError(
            f"{where}: numbers written as text. Convert the column, name its decimal or thousands mark when "
            "reading (--decimal, --thousands), or choose other columns."
        )
    if not required and len(stray) > present.sum() / 2:
        with_unit = re.fullmatch(r"-?[\d.,]+ ?[^\d\s]+", bare[0])
        return f"it holds text, such as {cell!r}" if with_unit else _TEXT
    if isinstance(cell, dict | list | set):
        raise TypeError(f"{where}. Each cell of the argument must be a string or a number.")
    raise ValueError(
        f"{where}, which is not a number. Correct it, empty the cell if the value is missing "
        "(--na on the command line), or choose other columns."
    )


def _check_finite(values: Floats, columns: list[str], index: pd.Index) -> None:
    if values.size and max(np.fmax.reduce(values, axis=None), -np.fmin.reduce(values, axis=None)) > _LARGEST:
        row, column = np.argwhere(np.abs(values) > _LARGEST)[0]
        what = "infinity" if np.isinf(values[row, column]) else "too large to square"
        raise ValueError(
            f"Column {columns[column]!r} has {values[row, column]} in row {index[row]}, which is {what}. "
            "Correct it, or make it NaN if the value is missing."
        )


def as_table(X: Any, columns: Iterable[object] | None = None, categorical: Any = None) -> Table:
    """Read an array (1-D is one feature), a pandas, Polars or PyArrow frame, or an xarray array.

    Columns that hold no numbers are left out with a reason, unless `columns` asks for them by name, or they are
    `categorical`.
    """
    frame, named = as_frame(X)
    if not len(frame):
        raise ValueError(f"X has no rows (shape={frame.shape}). Check the file or the filter that made it.")
    if not frame.shape[1]:
        raise ValueError(f"X has 0 feature(s) (shape={frame.shape}) while a minimum of 1 is required.")
    coded = categorical_names(categorical, frame.columns)
    wanted = list(frame.columns) if columns is None else _chosen(frame, columns, required=not coded)
    left_out = {name: NOT_CHOSEN for name in frame.columns if name not in wanted + coded}
    wanted = [name for name in wanted if name not in coded]
    if wanted == list(frame.columns) and (frame.dtypes == np.float64).all():
        values = frame.to_numpy()
    else:
        read = {name: _numbers(frame[name], required=columns is not None or not named) for name in wanted}
        reasons = {name: reason for name, reason in read.items() if isinstance(reason, str)}
        wanted = [name for name in wanted if name not in reasons]
        if not (wanted or coded) or (reasons and columns is not None):
            why = listing(f"{name!r}: {reason}" for name, reason in reasons.items())
            offer = "" if categorical is None else ", or name them in categorical="
            raise ValueError(
                f"X lacks the numeric columns that a fit needs ({why}). Convert them to numbers{offer}."
            )
        left_out |= reasons
        values = np.column_stack([np.empty((len(frame), 0)), *(read[name] for name in wanted)])
    _check_finite(values, wanted, frame.index)
    return Table(
        values,
        tuple(wanted),
        frame.index,
        tuple(frame.columns),
        named,
        left_out,
        frame[coded] if coded else pd.DataFrame(),
        frame,
    )


def for_rows(given: Any, X: Any, frame: pd.DataFrame, argument: str) -> Any:
    """Weights or errors in the order of the rows of `X`, which was read as `frame`.

    A name stands for that column, and a dict is treated value by value. Where both are pandas objects the index
    decides. One that is only 0, 1, 2 ..., and lacks some labels of `X`, says nothing.
    """
    if isinstance(given, dict):
        return {key: for_rows(each, X, frame, argument) for key, each in given.items()}
    if isinstance(given, str):
        if given not in frame.columns:
            raise ValueError(
                f"{argument} must hold numbers or name a column, and X has no column {given!r}. Its columns are "
                f"{listing(frame.columns, 30)}."
            )
        return frame[given]
    indexed = pd.DataFrame | pd.Series
    if not (isinstance(X, indexed) and isinstance(given, indexed)) or given.index.equals(X.index):
        return given
    if given.index.is_unique and X.index.isin(given.index).all():
        return given.reindex(X.index)
    by_column = argument == "errors" and given.index.astype(str).isin(frame.columns).all()
    if by_column or given.index.equals(pd.RangeIndex(len(given))):
        return given
    raise ValueError(
        f"The index of {argument} ({listing(given.index[:3])}, ...) cannot be matched to that of X "
        f"({listing(X.index[:3])}, ...). Give them the same index; or if the rows are in the same order, pass "
        f"{argument}.to_numpy()."
    )


def _chosen(frame: pd.DataFrame, columns: Iterable[object], *, required: bool) -> list[str]:
    wanted = [columns] if isinstance(columns, str) else list(dict.fromkeys(map(str, columns)))
    absent = [name for name in wanted if name not in frame.columns]
    if absent or (required and not wanted):
        raise ValueError(
            f"X has no column {listing(map(repr, absent))}. Its columns are {listing(map(repr, frame.columns), 30)}."
        )
    return wanted


def warn_if_columns_reordered(X: Any, given: Iterable[str], expected: Iterable[str]) -> None:
    """For columns matched by position: 0, 1, 2 count as no names, but 2, 1, 0 shows that they were moved."""
    numbers, fitted = ([name.removeprefix("x") for name in names] for names in (given, expected))
    if hasattr(X, "columns") and numbers != fitted and sorted(numbers) == sorted(fitted):
        text = (
            f"X has the columns {listing(numbers)}, but the fit was given them as {listing(fitted)}. Numbered "
            "columns are matched by position, so put them in the fit's order, or give them names."
        )
        warn(Note("column order", text), DataWarning)


def as_rows(X: Any, n_features: int) -> Any:
    """A flat `X` is one row if there are several features, and otherwise a column."""
    if np.isscalar(X) and not isinstance(X, str):
        return [[X]]
    flat = np.ndim(X[0]) == 0 if isinstance(X, list | tuple) and len(X) else getattr(X, "ndim", None) == 1
    if n_features == 1 or not flat:
        return X
    return X.to_frame().T.infer_objects() if isinstance(X, pd.Series) else [X]
