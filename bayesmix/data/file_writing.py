"""Writing a table so that a spreadsheet takes none of its text for a formula."""

import io
import os
import re
from pathlib import Path
from typing import Any

import pandas as pd

from bayesmix.core.atomic import atomic_path
from bayesmix.data.file_cells import NUMBER_LIKE

_SHEET_ROWS, _CELL_LENGTH = 1_048_575, 32_767  # Excel's limits
_NOT_WRITTEN = ".xls .xlsm .ods .parquet .arff .dta .sav .json .nc .html .gz .zip"


def _is_formula(text: str) -> bool:
    number = NUMBER_LIKE.fullmatch(text.strip()) and not re.fullmatch(r"\+[\d ]{7,}", text)  # nor a telephone
    return text.lstrip().startswith(("=", "+", "-", "@")) and not number


def _delimited_cell(value: Any, decimal: str) -> str:
    if isinstance(value, str):
        return "'" * _is_formula(value) + re.sub("\r\n?", "\n", value)
    return str(value).replace(".", decimal if isinstance(value, float) else ".")


def _sheet_column(cells: pd.Series, decimal: str) -> list[Any]:
    """Text becomes numbers if all of it can, and no code is lost: 007 is kept, and so is 1.10 beside 1.1."""
    texts = {cell for cell in cells if isinstance(cell, str) and re.search(r"\d", cell)}
    # At most the 15 digits that a sheet keeps, no leading zero, and no exponent that overflows.
    plain = re.compile(
        rf" *[-+]?(?!0\d)(?=[{decimal}]?\d)\d{{,15}}([{decimal}]\d*)?([eE](-\d+|\+?0?\d\d?))? *"
    )
    convertible = [text for text in texts if plain.fullmatch(text) and not _is_formula(text)]
    numbers = {text: float(text.replace(decimal, ".")) for text in convertible}
    if len(set(numbers.values())) < len({text.strip() for text in texts}):
        numbers = {}
    return [None if cell == "" else numbers.get(cell, cell) for cell in cells]


def _workbook_bytes(frame: pd.DataFrame, decimal: str) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    if len(frame) > _SHEET_ROWS:
        raise ValueError(f"A sheet holds {_SHEET_ROWS:,} rows, not {len(frame):,}. Write a .csv file.")
    book = Workbook()
    for column, (name, values) in enumerate(frame.items(), start=1):
        for row, value in enumerate([str(name), *_sheet_column(values, decimal)], start=1):
            if isinstance(value, str) and (len(value) > _CELL_LENGTH or ILLEGAL_CHARACTERS_RE.search(value)):
                raise ValueError(f"A sheet cannot hold row {row} of column {name!r}. Write a .csv file.")
            cell = book.active.cell(row, column, value)
            if isinstance(value, str):
                cell.data_type, cell.quotePrefix = "s", _is_formula(value)
    book.save(content := io.BytesIO())
    return content.getvalue()


def write_table(
    frame: pd.DataFrame, path: str | os.PathLike[str], *, sep: str | None = None, decimal: str = "."
) -> None:
    """Write a table's columns atomically: as a workbook for .xlsx, with tabs for .tsv, and else as UTF-8 CSV.

    Text that begins with =, +, - or @ and is not a number stays text in a spreadsheet: a workbook marks the
    cell as text, and a delimited file puts an apostrophe before it.
    """
    suffix = Path(path).suffix.lower()
    if suffix in _NOT_WRITTEN.split():
        raise ValueError(f"Cannot write a table as {suffix}. End the name in .csv, .tsv or .xlsx.")
    cells = frame.astype(object).mask(frame.isna(), "")
    with atomic_path(path) as temporary:
        if suffix == ".xlsx":
            temporary.write_bytes(_workbook_bytes(cells, decimal))
        else:
            names = [_delimited_cell(str(name), decimal) for name in frame.columns]
            cells = cells.map(_delimited_cell, decimal=decimal)
            cells.to_csv(temporary, sep=sep or ("\t" if suffix == ".tsv" else ","), header=names, index=False)
