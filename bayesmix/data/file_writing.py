"""Writing a table so that a spreadsheet takes none of its text for a formula."""

import datetime
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.core.atomic import atomic_path
from bayesmix.data.file_cells import NUMBER_LIKE, resolve_separator

_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LENGTH = 1_048_576, 16_384, 32_767
_OTHER_FORMATS = (".xls", ".xlsm", ".xlsb", ".ods", ".parquet", ".json", ".nc", ".html", ".gz", ".zip")


def _starts_a_formula(text: str) -> bool:
    return text.lstrip().startswith(("=", "+", "-", "@"))


def _delimited_cell(value: Any, decimal: str) -> Any:
    if isinstance(value, float | np.floating):  # pandas applies `decimal` only to whole columns of floats
        return "" if math.isnan(value) else str(value).replace(".", decimal)
    if not isinstance(value, str):
        return value
    text = value.replace("\r\n", "\n").replace("\r", "\n")  # a bare CR would go unquoted, and start a row
    return "'" + text if _starts_a_formula(text) and not NUMBER_LIKE.fullmatch(text) else text


def _write_delimited(frame: pd.DataFrame, path: Path, sep: str, decimal: str) -> None:
    safe = frame.copy()
    for position, (_, column) in enumerate(frame.items()):
        if column.dtype.kind == "O":
            cells = [_delimited_cell(value, decimal) for value in column]
            safe.isetitem(position, np.array(cells, dtype=object))
    names = [_delimited_cell(str(name), decimal) for name in frame.columns]
    safe.to_csv(path, sep=sep, decimal=decimal, header=names, index=False, encoding="utf-8", compression=None)


def _sheet_value(value: Any) -> Any:
    """What a cell can hold of a value: nothing, a number, a time with no zone, or text."""
    if pd.isna(value) is True:
        return None
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, int):
        return value if abs(value) < 10**15 else str(value)  # a spreadsheet keeps 15 digits
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, datetime.date) and getattr(value, "tzinfo", None) is None:
        return value
    return str(value)


def _write_workbook(frame: pd.DataFrame, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    if len(frame) >= _SHEET_ROWS or frame.shape[1] > _SHEET_COLUMNS:
        raise ValueError(
            f"A sheet holds {_SHEET_ROWS - 1:,} rows of {_SHEET_COLUMNS:,} columns, and this table has "
            f"{len(frame):,} of {frame.shape[1]:,}. Write a .csv file instead."
        )
    workbook = Workbook()
    sheet = workbook.active
    for column, (name, values) in enumerate(frame.items(), start=1):
        for row, value in enumerate(map(_sheet_value, [str(name), *values]), start=1):
            if isinstance(value, str) and (len(value) > _CELL_LENGTH or ILLEGAL_CHARACTERS_RE.search(value)):
                raise ValueError(
                    f"Row {row} of column {name!r} has a control character or over {_CELL_LENGTH:,} "
                    "characters, which a sheet cannot hold. Write a .csv file instead."
                )
            cell = sheet.cell(row, column, value)
            if isinstance(value, str):
                cell.data_type = "s"
                if _starts_a_formula(value):
                    cell.quotePrefix = True  # so that it stays text when someone edits the cell
    workbook.save(path)


def write_table(
    frame: pd.DataFrame, path: str | os.PathLike[str], *, sep: str | None = None, decimal: str = "."
) -> None:
    """Write a table's columns, without its index, as CSV, TSV or .xlsx. The write is atomic.

    Text that begins with =, +, - or @ and is not a number stays text in a spreadsheet: a workbook marks the
    cell as text, and a delimited file puts an apostrophe before it.

    Parameters
    ----------
    frame : DataFrame
    path : path
        .xlsx gives a workbook, .tsv and .tab give tabs, and other names give commas, in UTF-8.
    sep : str, optional
        Another separator for a delimited file.
    decimal : {".", ","}
        The decimal mark of a delimited file.
    """
    suffix = Path(path).suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise ValueError(f"Cannot write a table as {suffix}. End the name in .csv, .tsv or .xlsx.")
    if decimal not in (".", ","):
        raise ValueError(f"decimal={decimal!r} must be '.' or ','.")
    sep = resolve_separator(sep) or ("\t" if suffix in (".tsv", ".tab") else ",")
    with atomic_path(path) as temporary:
        if suffix == ".xlsx":
            _write_workbook(frame, temporary)
        else:
            _write_delimited(frame, temporary, sep, decimal)
