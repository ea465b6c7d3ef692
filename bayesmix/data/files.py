"""Tables in files: read as the person who saved them meant, or refused with the option that settles it."""

import os
from collections.abc import Iterable
from numbers import Integral
from pathlib import Path

import pandas as pd

from bayesmix.core.exceptions import DataWarning, warn
from bayesmix.data.file_cells import Grid, resolve_separator, text_grid, workbook_grid
from bayesmix.data.file_layout import count_summary_rows, split_header
from bayesmix.data.file_numbers import GROUPING_MARKS, MISSING, find_decimal, parse_column
from bayesmix.data.file_writing import write_table

__all__ = ["read_table", "write_table"]

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")


def _check_options(decimal: str | None, thousands: str | None, header: bool | None, skip_rows: int) -> None:
    if decimal not in (None, ".", ","):
        raise ValueError(f"The decimal mark {decimal!r} must be '.' or ',' (--decimal, or decimal=).")
    if thousands is not None and (thousands not in GROUPING_MARKS or thousands == decimal):
        raise ValueError(
            f"The thousands mark {thousands!r} must be a comma, a point, a space or an apostrophe, and differ "
            "from the decimal mark (--thousands, or thousands=)."
        )
    if header is not None and not isinstance(header, bool):
        raise TypeError(
            f"header={header!r} must be True, False or None. To start lower down, use skip_rows=."
        )
    if not isinstance(skip_rows, Integral) or skip_rows < 0:
        raise ValueError(f"{skip_rows!r} is not a number of rows to skip (--skip-rows, or skip_rows=).")


def _missing_words(na_values: Iterable[str | float] | str | float) -> frozenset[str]:
    given = [na_values] if isinstance(na_values, str) or not isinstance(na_values, Iterable) else na_values
    return MISSING | {str(word).strip() for word in given}


def _parse(
    names: list[str], body: Grid, decimal: str, thousands: str | None, missing: frozenset[str]
) -> pd.DataFrame:
    return pd.DataFrame(
        {
            name: parse_column(name, cells, body.row_numbers, decimal, thousands, missing)
            for name, cells in zip(names, body.cells.T, strict=True)
        }
    )


def read_table(
    path: str | os.PathLike[str],
    *,
    sep: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip_rows: int = 0,
    sheet: str | int | None = None,
    encoding: str = "utf-8",
    na_values: Iterable[str | float] | str | float = (),
    thousands: str | None = None,
    as_text: bool = False,
) -> pd.DataFrame:
    """Read a CSV, TSV or Excel file.

    The separator, the decimal mark and the header are worked out from the file. Where it could be read in two
    ways, a `ValueError` names the row and the option that settles it.

    Parameters
    ----------
    path : path
        A workbook if it ends in .xlsx or .xlsm, and otherwise delimited text.
    sep : str, optional
        One character, "tab" or "space". By default a comma, a semicolon, a tab or a bar.
    decimal : {".", ","}, optional
    header : bool, optional
        Whether the first row, after `skip_rows`, holds the names. Without one they are x0, x1, ...
    skip_rows : int
        Rows to pass over at the top, empty ones included.
    sheet : str or int, optional
        A sheet's name, or its position from 0. By default the first.
    encoding : str
        Of a text file. A byte-order mark is ignored.
    na_values : str, number or a list of them
        What marks a missing cell, besides an empty one, NA, N/A, NaN and null.
    thousands : {",", ".", " ", "'"}, optional
        The mark that groups digits. It is never guessed.
    as_text : bool
        Give the same rows and columns, with each cell as the text that it was, less the spaces around it.

    Returns
    -------
    DataFrame
        Whole numbers with leading zeros, such as 007, stay text. `attrs` has the "sep" and "decimal" used.
    """
    file, sep, missing = Path(path).expanduser(), resolve_separator(sep), _missing_words(na_values)
    thousands = " " if thousands == "space" else thousands
    _check_options(decimal, thousands, header, skip_rows)
    try:
        if file.suffix.lower() in _WORKBOOKS:
            decimal = decimal or ("," if thousands == "." else None)
            grid = workbook_grid(file, sheet, skip_rows, decimal)
        elif sheet is not None:
            raise ValueError("It is not an Excel workbook, and so has no sheets. Leave out --sheet (sheet=).")
        else:
            grid = text_grid(file, sep, skip_rows, encoding, decimal, thousands)
        names, body = split_header(grid, header, missing)
        decimal = decimal or find_decimal(body, thousands, missing)
        frame = _parse(names, body, decimal, thousands, missing)
    except ValueError as error:
        raise ValueError(f"Cannot read {path}. {error}") from None
    if n_summaries := count_summary_rows(frame, body):
        rows = " and ".join(body.show(row) for row in range(-n_summaries, 0))
        warn(f"Left out {rows} of {file.name}, as a summary of the rows above.", DataWarning)
        body = body.take(slice(-n_summaries))
        frame = _parse(names, body, decimal, thousands, missing)
    if as_text:
        frame = pd.DataFrame(body.cells, columns=names)
    frame.attrs.update(sep=body.sep, decimal=decimal)
    return frame
