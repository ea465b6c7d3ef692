"""Writing a table so that a spreadsheet takes none of its text for a formula."""

import os
import re
from pathlib import Path
from typing import Any

import pandas as pd

from bayesmix.core.atomic import atomic_path
from bayesmix.data.numerals import NUMBER_LIKE

_SHEET_ROWS, _CELL_LENGTH = 1_048_575, 32_767


def _is_formula(text: str) -> bool:
    number = NUMBER_LIKE.fullmatch(text.strip()) and not re.fullmatch(
        r"\+[\d ]{7,}", text
    )  # not a telephone's
    return text.lstrip().startswith(("=", "+", "-", "@")) and not number


def _delimited_cell(value: Any, decimal: str) -> str:
    if isinstance(value, str):
        return "'" * _is_formula(value) + re.sub("\r\n?", "\n", value)
    return "" if pd.isna(value) else str(value).replace(".", decimal if isinstance(value, float) else ".")


def _sheet_cell(value: Any, decimal: str) -> Any:
    """Numbers that were read as text become numbers again, unless that would change an ID such as 007."""
    if isinstance(value, str) and re.fullmatch(rf"-?(0|[1-9][0-9]{{0,14}})([{decimal}][0-9]+)?", value):
        return float(value.replace(decimal, "."))
    return None if pd.isna(value) or value == "" else value


def _write_workbook(frame: pd.DataFrame, path: Path, decimal: str) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    if len(frame) > _SHEET_ROWS:
        raise ValueError(
            f"A sheet holds {_SHEET_ROWS:,} rows, and this table has {len(frame):,}. Write a .csv file."
        )
    book = Workbook()
    for column, (name, values) in enumerate(frame.items(), start=1):
        for row, value in enumerate([str(name), *(_sheet_cell(value, decimal) for value in values)], start=1):
            if isinstance(value, str) and (len(value) > _CELL_LENGTH or ILLEGAL_CHARACTERS_RE.search(value)):
                raise ValueError(
                    f"A sheet cannot hold the text in row {row} of column {name!r}. Write a .csv file."
                )
            cell = book.active.cell(row, column, value)
            if isinstance(value, str):
                cell.data_type, cell.quotePrefix = "s", _is_formula(value)
    book.save(path)


def write_table(
    frame: pd.DataFrame, path: str | os.PathLike[str], *, sep: str | None = None, decimal: str = "."
) -> None:
    """Write a table's columns atomically: as a workbook for .xlsx, with tabs for .tsv, and else as UTF-8 CSV.

    Text that begins with =, +, - or @ and is not a number stays text in a spreadsheet: a workbook marks the
    cell as text, and a delimited file puts an apostrophe before it.
    """
    suffix = Path(path).suffix.lower()
    if suffix in (".xls", ".xlsm", ".ods", ".parquet", ".json", ".nc", ".html", ".gz", ".zip"):
        raise ValueError(f"Cannot write a table as {suffix}. End the name in .csv, .tsv or .xlsx.")
    with atomic_path(path) as temporary:
        if suffix == ".xlsx":
            _write_workbook(frame, temporary, decimal)
        else:
            names = [_delimited_cell(str(name), decimal) for name in frame.columns]
            cells = frame.astype(object).map(_delimited_cell, decimal=decimal)
            cells.to_csv(temporary, sep=sep or ("\t" if suffix == ".tsv" else ","), header=names, index=False)
