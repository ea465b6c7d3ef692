"""Known measurement errors, as users give them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.core.arrays import Bools, Floats, diagonal, outer
from bayesmix.core.summary import listing

_FORMS = "a standard deviation for each cell, for each column or for them all, or a covariance for each row"


def read_errors(
    errors: Any, values: Floats, index: pd.Index, columns: Sequence[str], input_columns: Sequence[str]
) -> Floats | None:
    """Each cell's error variance (n, d) or each row's covariance (n, d, d), in the `columns` that `values` has."""
    if errors is None:
        return None
    if isinstance(errors, dict) or (isinstance(errors, pd.Series) and errors.index.isin(input_columns).all()):
        errors = _by_name(dict(errors), len(values), columns, input_columns)
    elif isinstance(errors, pd.DataFrame) and errors.columns.astype(str).isin(input_columns).any():
        errors = _by_name(dict(errors.items()), len(values), columns, input_columns)
    given = _in_used_columns(_as_array(errors), len(values), columns, input_columns)
    # The error of an empty cell plays no part, and is often empty too.
    empty = np.isnan(values)
    given = np.where(empty if given.ndim == 2 else empty[:, :, None] | empty[:, None, :], 0.0, given)
    sizes = given if given.ndim == 2 else diagonal(given)
    if len(bad := np.argwhere(~(np.isfinite(sizes) & (sizes >= 0)))):
        row, column = bad[0]
        raise ValueError(
            f"errors is {sizes[row, column]} in row {index[row]}, column {columns[column]!r}. It must be finite, "
            "and 0 or more."
        )
    return given**2 if given.ndim == 2 else _checked_covariances(given, index)


def errors_of_rows(errors: Any, chosen: Bools) -> Any:
    """The user's `errors` for some of the rows. Those that are given by column hold for any."""
    if isinstance(errors, dict):
        return {name: errors_of_rows(sizes, chosen) for name, sizes in errors.items()}
    if isinstance(errors, str) or np.shape(errors)[:1] != chosen.shape:
        return errors
    return errors[chosen] if isinstance(errors, pd.DataFrame) else np.asarray(errors)[chosen]


def _as_array(errors: Any) -> Floats:
    try:
        return np.asarray(errors, dtype=float)
    except (TypeError, ValueError):
        raise ValueError(f"errors must hold numbers: {_FORMS}.") from None


def _by_name(
    given: dict[Any, Any], n_rows: int, columns: Sequence[str], input_columns: Sequence[str]
) -> Floats:
    """A column that is not named has no error."""
    table = np.zeros((n_rows, len(columns)))
    for name, sizes in ((str(name), sizes) for name, sizes in given.items()):
        if name not in input_columns:
            raise ValueError(f"errors names {name!r}, but the columns of X are {listing(input_columns)}.")
        if name in columns:
            if np.shape(sizes) not in ((), (n_rows,)):
                raise ValueError(f"errors has {len(sizes)} values for {name!r}, but X has {n_rows} rows.")
            table[:, columns.index(name)] = _as_array(sizes)
    return table


def _in_used_columns(
    given: Floats, n_rows: int, columns: Sequence[str], input_columns: Sequence[str]
) -> Floats:
    if given.ndim == 0 or (len(columns) == 1 and given.shape == (n_rows,)):
        return np.broadcast_to(given.reshape(-1, 1), (n_rows, len(columns)))
    if len(columns) == len(input_columns) and tuple(columns) != tuple(input_columns):
        raise ValueError(
            f"errors has no column names, and could be in the order of X ({listing(input_columns)}) or in that of "
            f"columns= ({listing(columns)}). Give it by name, or put the columns of X in the same order."
        )
    for names in (input_columns, columns):
        width, used = len(names), np.array([names.index(name) for name in columns])
        if given.shape in ((width,), (n_rows, width)):
            return np.broadcast_to(given, (n_rows, width))[:, used]
        if given.shape == (n_rows, width, width):
            return given[:, used[:, None], used]
    d = len(columns)
    raise ValueError(
        f"errors has shape {given.shape}, but X has {n_rows} rows in the columns {listing(columns)}. Give {_FORMS}: "
        f"shape {(n_rows, d)}, {(d,)}, () or {(n_rows, d, d)}."
    )


def _checked_covariances(covariances: Floats, index: pd.Index) -> Floats:
    deviations = np.sqrt(diagonal(covariances))
    deviations = np.where(deviations > 0, deviations, 1.0)
    correlations = np.nan_to_num(covariances / outer(deviations), nan=2.0).clip(-2, 2)
    # Single precision, or a catalogue's printed digits, may leave a singular one this far from valid.
    asymmetry = abs(correlations - correlations.mT).max(axis=(1, 2))
    bad = np.maximum(asymmetry, -np.linalg.eigvalsh(correlations)[:, 0]) > 1e-6
    if bad.any():
        raise ValueError(
            f"errors in row {index[bad.argmax()]} is no covariance: it must be finite, symmetric and positive "
            "semi-definite."
        )
    return (covariances + covariances.mT) / 2
