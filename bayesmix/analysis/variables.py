"""Covariates and outcomes as numbers."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from bayesmix.core.arrays import Floats
from bayesmix.core.summary import listing
from bayesmix.data.labels import warn_if_rows_reordered
from bayesmix.data.table import as_frame

_MOST_LEVELS = 50


class Variable(NamedTuple):
    """A numeric column, or an indicator of each of the `levels` of another. A row without a value has NaN."""

    name: str
    values: Floats
    levels: tuple[str, ...] = ()

    @property
    def terms(self) -> list[str]:
        return [f"{self.name}[{level}]" for level in self.levels] or [self.name]

    def on(self, rows: np.ndarray) -> "Variable":
        """Without the levels that these rows lack."""
        values = self.values[rows]
        if not len(values) or not np.ptp(values, axis=0).any():
            raise ValueError(
                f"{self.name} does not vary among the {len(values):,} rows that can be used. Leave it out."
            )
        present = values.any(axis=0)
        return Variable(
            self.name, values[:, present], tuple(np.array(self.levels)[present]) if self.levels else ()
        )


def read_variables(given: Any, X: Any, argument: str) -> list[Variable]:
    """From names of columns of `X`, or from a column or table with a row for each of its rows."""
    if given is None:
        return []
    table = as_frame(X)[0]
    names = [given] if isinstance(given, str) else given
    listed = isinstance(names, list | tuple | pd.Index) and all(isinstance(name, str) for name in names)
    if listed and (len(names) != len(table) or set(names) <= set(table.columns)):
        if unknown := [name for name in names if name not in table.columns]:
            raise ValueError(
                f"{argument} names {unknown[0]!r}, but the columns of X are {listing(table.columns, 30)}. Give one of "
                "those, or the values themselves."
            )
        frame = table[list(dict.fromkeys(names))]
    else:
        warn_if_rows_reordered(X, **{argument: given})
        frame, named = as_frame(pd.Series(given) if listed else given)
        if len(frame) != len(table):
            raise ValueError(
                f"{argument} has {len(frame):,} rows, but X has {len(table):,}. Give it one for each."
            )
        if not named:
            frame = frame.set_axis([f"{argument[:-1]}{at}" for at in range(frame.shape[1])], axis=1)
    return [_variable(name, frame[name].infer_objects()) for name in frame.columns]


def _variable(name: str, column: pd.Series) -> Variable:
    if types.is_object_dtype(column) and types.infer_dtype(column) in (
        "integer",
        "floating",
        "mixed-integer-float",
    ):
        column = pd.to_numeric(column)
    if types.is_numeric_dtype(column):
        values = column.to_numpy(float, na_value=np.nan)
        if np.isinf(values).any():
            raise ValueError(
                f"{name} is infinite in row {column.index[np.isinf(values)][0]}. Make the cell empty."
            )
        return Variable(name, values[:, None])
    coded = pd.Categorical(column).remove_unused_categories()
    if not 0 < len(coded.categories) <= _MOST_LEVELS:
        raise ValueError(
            f"{name} is not numeric and has {len(coded.categories):,} different values. Make it a number, or give it "
            f"2 to {_MOST_LEVELS} categories."
        )
    codes = coded.codes[:, None]
    indicators = np.where(codes < 0, np.nan, codes == np.arange(len(coded.categories)))
    return Variable(name, indicators, tuple(map(str, coded.categories)))
