"""pandas and xarray objects."""

import re
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pandas.api.extensions import ExtensionArray

from bayesmix.storage.codec import Codec, UnstorableError

_EXTENSION_DTYPE = re.compile(r"U?Int\d+|Float\d+|boolean|string|str|period\[[\w-]+\]|\w+\[pyarrow\]")


def _cells(column: pd.Index | pd.Series) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _extension_dtype(name: str) -> str:
    if not _EXTENSION_DTYPE.fullmatch(name):
        raise UnstorableError(f"a pandas array of dtype {name}")
    return name


def _index(cells: Any, name: Any) -> pd.Index:
    return pd.Index(cells, dtype=cells.dtype, name=name, tupleize_cols=False)


def _series(cells: Any, index: pd.Index | None = None, name: Any = None) -> pd.Series:
    return pd.Series(cells, index, dtype=cells.dtype, name=name)


def _frame_parts(frame: pd.DataFrame) -> list[Any]:
    return [frame.index, frame.columns, frame.attrs, *(_cells(column) for _, column in frame.items())]


def _frame(index: pd.Index, columns: pd.Index, attrs: dict[Any, Any], *cells: Any) -> pd.DataFrame:
    frame = pd.DataFrame(dict(enumerate(map(_series, cells))), pd.RangeIndex(len(index)))
    frame.index, frame.columns, frame.attrs = index, columns, attrs
    return frame


def _timestamp(moment: np.datetime64, zone: Any) -> pd.Timestamp:
    return pd.Timestamp(moment) if zone is None else pd.Timestamp(moment, tz="UTC").tz_convert(zone)


def _variables(named: Any) -> dict[Any, xr.Variable]:
    return {name: array.variable for name, array in named.items()}


# The first match wins, so a subclass comes before its base.
CODECS = (
    Codec("na", type(pd.NA), lambda _: [], lambda: pd.NA),
    Codec("nat", type(pd.NaT), lambda _: [], lambda: pd.NaT),
    Codec("timestamp", pd.Timestamp, lambda moment: [moment.to_datetime64(), moment.tz], _timestamp),
    Codec("duration", pd.Timedelta, lambda span: [span.to_timedelta64()], pd.Timedelta),
    Codec(
        "period", pd.Period, lambda p: [p.ordinal, p.freqstr], lambda n, freq: pd.Period(ordinal=n, freq=freq)
    ),
    Codec("interval", pd.Interval, lambda span: [span.left, span.right, span.closed], pd.Interval),
    Codec(
        "categorical", pd.Categorical, lambda c: [c.codes, c.categories, c.ordered], pd.Categorical.from_codes
    ),
    Codec(
        "intervals",
        pd.arrays.IntervalArray,
        lambda spans: [spans.left, spans.right, spans.closed],
        pd.arrays.IntervalArray.from_arrays,
    ),
    Codec(
        "timestamps",
        pd.arrays.DatetimeArray,
        lambda moments: [moments.to_numpy(f"datetime64[{moments.unit}]"), moments.tz],
        lambda moments, zone: pd.DatetimeIndex(moments, tz="UTC").tz_convert(zone).array,
    ),
    Codec(
        "extension",
        ExtensionArray,
        lambda cells: [_extension_dtype(str(cells.dtype)), *cells.tolist()],
        lambda dtype, *cells: pd.array(list(cells), dtype=_extension_dtype(dtype)),
    ),
    Codec(
        "range_index",
        pd.RangeIndex,
        lambda index: [index.start, index.stop, index.step, index.name],
        lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    ),
    Codec(
        "multi_index",
        pd.MultiIndex,
        lambda index: [list(index.levels), list(index.codes), list(index.names)],
        lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    ),
    Codec("index", pd.Index, lambda index: [_cells(index), index.name], _index),
    Codec("series", pd.Series, lambda series: [_cells(series), series.index, series.name], _series),
    Codec("frame", pd.DataFrame, _frame_parts, _frame),
    Codec("variable", xr.Variable, lambda each: [each.dims, each.to_numpy(), each.attrs], xr.Variable),
    Codec(
        "data_array",
        xr.DataArray,
        lambda array: [array.variable, _variables(array.coords), array.name],
        lambda variable, coords, name: xr.DataArray(variable, coords, name=name, attrs=variable.attrs),
    ),
    Codec(
        "dataset",
        xr.Dataset,
        lambda data: [_variables(data.data_vars), _variables(data.coords), data.attrs],
        xr.Dataset,
    ),
)
