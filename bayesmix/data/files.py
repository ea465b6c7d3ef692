"""Tables in files: read as the person who saved them meant, or refused with the option that settles it."""

import os
import re
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from bayesmix.core.arguments import whole_number
from bayesmix.core.arrays import evenly_spaced
from bayesmix.core.exceptions import DataWarning, warn
from bayesmix.data import file_layout as layout
from bayesmix.data.file_cells import (
    NUMBER_LIKE,
    ONE_COLUMN,
    SAMPLE_ROWS,
    TAB_RUNS,
    find_separator,
    text_cells,
)
from bayesmix.data.file_formats import TYPED_READERS, read_file
from bayesmix.data.file_writing import write_table

__all__ = ["read_table", "write_table"]

_MISSING = {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"}
_NAMED = {"tab": "\t", "\\t": "\t", "space": " "}
_GROUPING = {",": ",", ".": ".", " ": " \xa0\u202f", "'": "'’"}
_IDENTIFIER = re.compile(r"0\d+|\d{16,}")  # as a number it would not be written back the same
_DECIMAL_ROWS = 5000  # enough to meet a number that shows the mark, at a small part of the time to parse


class _Options(NamedTuple):
    sep: str | None
    decimal: str | None
    thousands: str | None
    header: bool | None
    missing: set[str]


def distinct_names(names: list[str]) -> list[str]:
    """A name that is repeated gets a number, as pandas gives it: Notes, Notes.1."""
    taken, found = set(names), {}
    for name in names:
        numbered = (f"{name}.{number}" for number in count(1))
        found[next(n for n in numbered if n not in taken and n not in found) if name in found else name] = (
            None
        )
    return list(found)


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


def _body(raw: pd.DataFrame, sep: str | None, options: _Options) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows of data under their names, less empty rows and columns: as trimmed text, and as they were."""
    mark = options.decimal or "."
    spell = np.frompyfunc(
        lambda x: str(x).replace(".", mark) if isinstance(x, float) else str(x).strip(), 1, 1
    )
    cells = pd.DataFrame(spell(raw.fillna("").to_numpy(object)), raw.index, dtype=object)
    filled = (cells != "").any(axis=1).to_numpy()
    cells, n_fields, header = cells[filled].copy(), raw.count(axis=1).to_numpy()[filled], options.header
    moved = header is not False and len(cells) > 1 and layout.allow_row_names(cells, n_fields, sep)
    if header is None and len(cells) > 1:
        row = layout.find_header(cells[:SAMPLE_ROWS], n_fields[:SAMPLE_ROWS], options.missing)
        cells, n_fields, header = cells[row:], n_fields[row:], bool(moved) or row is not None
    if header is None or len(cells) <= header:
        raise ValueError("It has no rows of data. A lone row needs --no-header; or check --sheet.")
    layout.check_widths(cells, n_fields, header)
    used = np.flatnonzero((cells != "").any()).tolist()
    if header:
        names = {column: cells.iloc[0, column] or f"Unnamed: {column}" for column in used}
    else:  # an empty column within still holds its place
        names = {column: f"x{column - used[0]}" for column in range(used[0], used[-1] + 1)}
    if len(set(names.values())) < len(names):
        raise ValueError(f"Two columns share a name in {layout.show(cells, 0)}. Rename one.")
    rows = cells.index[int(header) :]
    return cells.loc[rows, [*names]].rename(columns=names), raw.loc[rows, [*names]].rename(columns=names)


def _lay_out(
    content: pd.DataFrame | str, skip: int, options: _Options
) -> tuple[pd.DataFrame, pd.DataFrame, str | None]:
    """`_body` of a sheet or of text, with its rows numbered from 1; and the separator."""
    if isinstance(content, pd.DataFrame):
        return *_body(content.set_axis(content.index + 1)[skip:], None, options), None
    text = "".join(content.split("\n", skip)[skip:])
    first = options.sep or find_separator(text, {options.decimal, options.thousands})
    errors = []
    # Where single tabs leave the rows ragged, runs of them, perhaps with spaces, align the columns.
    for sep in [first, TAB_RUNS, " "] if first == "\t" and not options.sep else [first]:
        try:
            raw = text_cells(text, sep, options.header)
            return *_body(raw.set_axis(raw.index + skip + 1), sep, options), sep[0].strip(ONE_COLUMN) or None
        except ValueError as error:
            errors.append(error)
    raise errors[0]


def _parsed(cells: pd.DataFrame, decimal: str, options: _Options) -> pd.DataFrame:
    """The table, without any totals at its foot."""
    frame = pd.DataFrame(
        {name: _parse(cells[name], decimal, options.thousands, options.missing) for name in cells}
    )
    if not layout.ends_in_summary(cells, frame):
        return frame
    warn(f"Left out {layout.show(cells, -1)}, as a summary of the rows above.", DataWarning)
    return _parsed(cells[:-1], decimal, options)


def _from_cells(
    content: pd.DataFrame | str, skip_rows: int, options: _Options, as_text: bool
) -> pd.DataFrame:
    try:
        cells, as_written, sep = _lay_out(content, skip_rows, options)
    except layout.UnclearStartError as error:
        message, start = error.args
        with suppress(ValueError):  # the flag is suggested only if it works
            _lay_out(content, max(start - 1, skip_rows), options)
            message += f" If the table starts in row {start}, use --skip-rows {start - 1}."
        raise ValueError(message) from None
    decimal = options.decimal or layout.find_decimal(
        cells.iloc[evenly_spaced(len(cells), _DECIMAL_ROWS)], sep
    )
    frame = _parsed(cells, decimal, options)
    frame = as_written.loc[frame.index] if as_text else frame
    frame.attrs.update(sep=sep, decimal=decimal)
    return frame


def _from_typed(frame: pd.DataFrame, missing: list[str | float]) -> pd.DataFrame:
    frame = frame.reset_index(drop=not any(frame.index.names))  # a named index is a column of the file
    if missing:
        frame = frame.mask(frame.isin([*missing, *pd.to_numeric(missing, errors="coerce")]))
    frame.attrs = {"sep": None, "decimal": "."}
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def read_table(
    path: str | os.PathLike[str],
    *,
    sep: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip_rows: int = 0,
    sheet: str | int | None = None,
    encoding: str = "utf-8-sig",
    na_values: Any = (),
    thousands: str | None = None,
    as_text: bool = False,
    number_rows: bool = False,
) -> pd.DataFrame:
    """Read delimited text, which may be compressed, or an .xlsx, ARFF, Parquet, Stata or SPSS file.

    Where a file could be read in two ways, a `ValueError` names the option to give.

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
    marks_differ = decimal in (None, ".", ",") and thousands in {None, *_GROUPING} - {decimal or ""}
    if not marks_differ or len(sep or ",") > 1:
        raise ValueError(
            "--sep must be one character, tab or space; --decimal a point or a comma; and --thousands the other "
            "of those, a space or an apostrophe."
        )
    if not isinstance(header, bool | None):
        raise TypeError(f"header={header!r} must be True, False or None. To start lower, use skip_rows=.")
    file, skip_rows = Path(path).expanduser(), whole_number(skip_rows, "skip_rows", 0)
    given: list[Any] = [*na_values] if is_list_like(na_values) else [na_values]
    decimal = decimal or {".": ",", ",": "."}.get(thousands or "")
    options = _Options(sep, decimal, thousands, header, _MISSING | set(map(str, given)))
    try:
        content = read_file(file, sheet, encoding)
        if file.suffix.lower() in TYPED_READERS:
            frame = _from_typed(content, [] if as_text else given)
        else:
            frame = _from_cells(content, skip_rows, options, as_text)
    except ValueError as error:
        raise ValueError(f"Cannot read {path}. {error}") from None
    return frame if number_rows else frame.reset_index(drop=True)
