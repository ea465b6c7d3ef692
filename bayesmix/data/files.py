"""Tables in files: read as the person who saved them meant, or refused with the option that settles it."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from bayesmix.core.arguments import whole_number
from bayesmix.core.arrays import evenly_spaced
from bayesmix.core.exceptions import DataWarning, warn
from bayesmix.data.file_cells import SAMPLE_ROWS, text_cells, workbook_cells
from bayesmix.data.file_layout import check_widths, ends_in_summary, find_decimal, find_header, show
from bayesmix.data.file_writing import write_table
from bayesmix.data.numerals import NUMBER_LIKE

__all__ = ["read_table", "write_table"]

_MISSING = {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"}
_NAMED = {"tab": "\t", "\\t": "\t", "space": " "}
_GROUPING = {",": ",", ".": ".", " ": " \xa0\u202f", "'": "'’"}
_IDENTIFIER = re.compile(r"0\d+|\d{16,}")  # as a number it would not be written back the same


def _parse(text: pd.Series, decimal: str, thousands: str | None, missing: set[str]) -> pd.Series:
    """Numbers or text. Numbers beside a stray word stay numbers, so that the fit can name the word."""
    plain = text = text.mask(text.isin(missing))
    if thousands:
        plain = plain.str.replace(rf"(?<=\d)[{_GROUPING[thousands]}](?=\d{{3}}(\D|$))", "", regex=True)
    if decimal == ",":
        plain = plain.str.translate(str.maketrans(",.", ".,"))
    numbers = pd.to_numeric(plain, errors="coerce")
    strays = text[numbers.isna()].dropna()
    for row, cell in strays.items() if decimal == "," else ():
        if "." in cell and NUMBER_LIKE.fullmatch(cell):
            raise ValueError(
                f"Column {text.name!r} has {cell!r} in row {row}, but the decimal mark is a comma. Use "
                "--thousands . if the point groups digits; or mend the cell, or name the mark with --decimal."
            )
    whole = not (numbers.dropna() % 1).any()
    if len(strays) > numbers.count() or (whole and any(map(_IDENTIFIER.fullmatch, text.dropna()))):
        return pd.Series(text.tolist(), text.index)
    if numbers.dtype.kind == "f":
        numbers = plain.where(numbers.notna()).astype(float)  # exact to the last digit, unlike to_numeric
    numbers = numbers.mask(numbers.isin(pd.to_numeric([*missing], errors="coerce")))  # -999 covers -999.0
    return numbers.astype(object).fillna(strays) if len(strays) else numbers


def _body(
    raw: pd.DataFrame, header: bool | None, decimal: str, missing: set[str]
) -> tuple[pd.DataFrame, list[str]]:
    """The rows of data as text, numbered from 1, without empty rows and columns; and the columns' names."""

    def spell(cell: object) -> str:
        return str(cell).replace(".", decimal) if isinstance(cell, float) else str(cell).strip()

    cells = pd.DataFrame(
        np.frompyfunc(spell, 1, 1)(raw.fillna("").to_numpy(object)), raw.index + 1, dtype=object
    )
    filled = (cells != "").any(axis=1).to_numpy()
    cells, n_fields = cells[filled], raw.count(axis=1).to_numpy()[filled]
    if header is None:
        row = find_header(cells[:SAMPLE_ROWS], n_fields[:SAMPLE_ROWS], missing) if len(cells) > 1 else 0
        cells, n_fields, header = cells[row:], n_fields[row:], row is not None
    if len(cells) <= header:
        raise ValueError(
            "It has no rows of data. Check --skip-rows and --sheet; a lone row needs --no-header."
        )
    check_widths(cells, n_fields, header)
    used = np.flatnonzero((cells != "").any())
    if not header:  # an empty column within still holds its place
        return cells.loc[:, used[0] : used[-1]], [f"x{column}" for column in range(np.ptp(used) + 1)]
    names = [cells.iloc[0, column] or f"Unnamed: {column}" for column in used]
    if len(set(names)) < len(names):
        raise ValueError(f"Two columns share a name in {show(cells, 0)}. Rename one, or use --no-header.")
    return cells.iloc[1:, used], names


def _parsed(cells: pd.DataFrame, decimal: str, thousands: str | None, missing: set[str]) -> pd.DataFrame:
    """The table, without any totals at its foot."""
    frame = pd.DataFrame({name: _parse(text, decimal, thousands, missing) for name, text in cells.items()})
    if not ends_in_summary(cells, frame):
        return frame
    warn(f"Left out {show(cells, -1)}, as a summary of the rows above.", DataWarning)
    return _parsed(cells[:-1], decimal, thousands, missing)


def read_table(
    path: str | os.PathLike[str],
    *,
    sep: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip_rows: int = 0,
    sheet: str | int | None = None,
    encoding: str = "utf-8-sig",
    na_values: Iterable[str | float] | str | float = (),
    thousands: str | None = None,
    as_text: bool = False,
    number_rows: bool = False,
) -> pd.DataFrame:
    """Read a CSV, TSV or .xlsx file. Where it could be read in two ways, a `ValueError` names the option to give.

    Parameters
    ----------
    sep, decimal, header : optional
        One character, "tab" or "space"; "." or ","; whether the first row holds names. By default from the file.
    skip_rows, sheet, encoding
        Rows to pass over at the top; a sheet's name or position; the encoding of a text file.
    na_values, thousands
        What marks a missing cell, besides NA, N/A, NaN and null; the mark that groups digits.
    as_text, number_rows : bool
        Leave each cell as it was in the file, for `write_table`; index the rows as a spreadsheet numbers them.

    Returns
    -------
    DataFrame
        Whole numbers with leading zeros, such as 007, stay text. `attrs` has the "sep" and "decimal" used.
    """
    sep, thousands = (_NAMED.get(mark or "", mark) for mark in (sep, thousands))
    if (
        decimal not in (None, ".", ",")
        or thousands not in {None, *_GROUPING} - {decimal or ""}
        or len(sep or ",") > 1
    ):
        raise ValueError(
            "--sep must be one character, tab or space; --decimal a point or a comma; and --thousands the other "
            "of those, a space or an apostrophe."
        )
    if not isinstance(header, bool | None):
        raise TypeError(
            f"header={header!r} must be True, False or None. To start lower down, use skip_rows=."
        )
    file, skip_rows = Path(path).expanduser(), whole_number(skip_rows, "skip_rows", 0)
    given = na_values if isinstance(na_values, Iterable) and not isinstance(na_values, str) else [na_values]
    missing, decimal = _MISSING | set(map(str, given)), decimal or {".": ",", ",": "."}.get(thousands or "")
    try:
        if file.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods"):
            raw, sep = workbook_cells(file, sheet, skip_rows), None
        else:
            raw, sep = text_cells(file, sep, skip_rows, encoding, "," in (decimal, thousands))
        cells, names = _body(raw, header, decimal or ".", missing)
        decimal = decimal or find_decimal(cells.iloc[evenly_spaced(len(cells), 5000)], sep)
        frame = _parsed(cells.set_axis(names, axis=1), decimal, thousands, missing)
    except ValueError as error:
        raise ValueError(f"Cannot read {path}. {error}") from None
    if as_text:
        frame = raw.loc[frame.index - 1, cells.columns].set_axis(frame.index).set_axis(names, axis=1)
    frame.attrs.update(sep=sep, decimal=decimal)
    return frame if number_rows else frame.reset_index(drop=True)
