"""Writing a table so that a spreadsheet takes none of its text for a formula."""

import datetime as dt
import io
import os
import re
import sys
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.core.atomic import atomic_path
from bayesmix.data.file_cells import NUMBER_LIKE

_CELL_LENGTH = 32_767  # Excel's limit
_SHEET_DIGITS = sys.float_info.dig  # a sheet's numbers are doubles
_NOT_WRITTEN = ".xls .xlsm .ods .parquet .arff .dta .sav .zsav .json .nc .html .gz .zip"


def _is_formula(text: str) -> bool:
    number = NUMBER_LIKE.fullmatch(text.strip()) and not re.fullmatch(r"\+[\d ]{7,}", text)  # nor a telephone
    return text.lstrip().startswith(("=", "+", "-", "@")) and not number and text.lower() != "-inf"


def _cells(column: pd.Series) -> list[Any]:
    """As Python's objects, with empty text for a missing one. A float32 has the digits that it prints with."""
    values = np.asarray(column)
    if values.dtype in (np.float16, np.float32):
        column = pd.Series(values.astype(str).astype(float))
    cells = column.astype(object).mask(column.isna(), "")
    return [cell.tolist() if isinstance(cell, np.ndarray | np.number | np.bool_) else cell for cell in cells]


def _delimited_cell(value: Any, decimal: str) -> str:
    if isinstance(value, str):
        return "'" * _is_formula(value) + re.sub("\r\n?", "\n", value)
    return str(value).replace(".", decimal if isinstance(value, float | Decimal) else ".")


def _sheet_cell(value: Any) -> Any:
    """The value if a sheet can hold it, and otherwise its text. A sheet keeps 15 digits, and no time zone."""
    if isinstance(value, int | Decimal):
        fits = len(Decimal(value).as_tuple().digits) <= _SHEET_DIGITS
    elif isinstance(value, dt.date | dt.time):
        finer = getattr(value, "microsecond", 0) % 1000 or getattr(value, "nanosecond", 0)
        fits = not (finer or getattr(value, "tzinfo", None)) and getattr(value, "year", 1900) >= 1900
    else:
        fits = isinstance(value, dt.timedelta) or (isinstance(value, float) and np.isfinite(value))
    return value if fits else str(value)


def _sheet_column(cells: list[Any], decimal: str) -> list[Any]:
    """Text becomes numbers if all of it can, and no code is lost: 007 is kept, and so is 1.10 beside 1.1."""
    texts = {cell for cell in cells if isinstance(cell, str) and re.search(r"\d", cell)}
    # No more digits than a sheet keeps, no leading zero, and no exponent that overflows.
    plain = re.compile(
        rf" *[-+]?(?!0\d)(?=[{decimal}]?\d)\d{{,{_SHEET_DIGITS}}}([{decimal}]\d*)?([eE](-\d+|\+?0?\d\d?))? *"
    )
    convertible = [text for text in texts if plain.fullmatch(text) and not _is_formula(text)]
    numbers = {text: float(text.replace(decimal, ".")) for text in convertible}
    if len(set(numbers.values())) < len({text.strip() for text in texts}):
        numbers = {}
    return [numbers.get(cell, cell or None) if isinstance(cell, str) else _sheet_cell(cell) for cell in cells]


def _workbook_bytes(frame: pd.DataFrame, decimal: str) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
    from openpyxl.xml.constants import MAX_ROW

    if len(frame) >= MAX_ROW:
        raise ValueError(f"A sheet holds {MAX_ROW - 1:,} rows, not {len(frame):,}. Write a .csv file.")
    book = Workbook()
    for column, (name, values) in enumerate(frame.items(), start=1):
        for row, value in enumerate([str(name), *_sheet_column(_cells(values), decimal)], start=1):
            if isinstance(value, str) and (len(value) > _CELL_LENGTH or ILLEGAL_CHARACTERS_RE.search(value)):
                raise ValueError(f"A sheet cannot hold row {row} of column {name!r}. Write a .csv file.")
            cell = book.active.cell(row, column, value)
            if isinstance(value, str):
                cell.data_type, cell.quotePrefix = "s", _is_formula(value)
            elif isinstance(value, float):  # openpyxl would write 16 digits, where some numbers need 17
                cell.value, cell.data_type = repr(value).removesuffix(".0"), "n"
    book.save(content := io.BytesIO())
    return content.getvalue()


def check_suffix(path: str | os.PathLike[str]) -> str:
    suffix = Path(path).suffix.lower()
    if suffix in _NOT_WRITTEN.split():
        raise ValueError(f"Cannot write a table as {suffix}. End the name in .csv, .tsv or .xlsx.")
    return suffix


def write_table(
    frame: pd.DataFrame, path: str | os.PathLike[str], *, sep: str | None = None, decimal: str = "."
) -> None:
    """Write a table's columns atomically: as a workbook for .xlsx, with tabs for .tsv, and else as UTF-8 CSV.

    Text that begins with =, +, - or @ and is not a number stays text in a spreadsheet: a workbook marks the
    cell as text, and a delimited file puts an apostrophe before it.
    """
    suffix = check_suffix(path)
    with atomic_path(path) as temporary:
        if suffix == ".xlsx":
            temporary.write_bytes(_workbook_bytes(frame, decimal))
            return
        columns = (
            [_delimited_cell(cell, decimal) for cell in [str(name), *_cells(column)]]
            for name, column in frame.items()
        )
        rows = pd.DataFrame(dict(enumerate(columns)), dtype=object)
        rows.to_csv(temporary, sep=sep or ("\t" if suffix == ".tsv" else ","), header=False, index=False)
