"""Tables in files: read as the person who saved them meant, or refused with the option that settles it."""

import os
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from itertools import count
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_list_like

from bayesmix.core.arguments import whole_number
from bayesmix.core.arrays import evenly_spaced
from bayesmix.core.exceptions import DataWarning, Note, warn
from bayesmix.core.summary import listing
from bayesmix.data import file_layout as layout
from bayesmix.data.file_cells import (
    NUMBER_LIKE,
    ONE_COLUMN,
    SAMPLE_ROWS,
    TAB_RUNS,
    find_separator,
    text_cells,
)
from bayesmix.data.file_formats import TypedFile, read_file
from bayesmix.data.file_writing import write_table

__all__ = ["read_table", "write_table"]

_MISSING = {"", "#N/A", "<NA>", "NaN", "nan"}
_MISSING_OR_TEXT = {"NA", "N/A", "n/a", "NULL", "null"}  # each can also be a region, an answer or a genotype
_IN_QUOTES = "\x1e"  # marks such a word if it was quoted; `str.strip` takes it for a space
_NAMED = {"tab": "\t", "\\t": "\t", "space": " "}
_GROUPING = {",": ",", ".": ".", " ": " \xa0\u202f", "'": "'’"}
_DECIMAL_ROWS = 5000
_IDENTIFIER = re.compile(r"0\d+|-?\d{16,}")  # as a number it would not be written back the same


class _Options(NamedTuple):
    sep: str | None
    decimal: str | None
    thousands: str | None
    header: bool | None
    stated_missing: set[str]

    @property
    def missing(self) -> set[str]:
        return _MISSING | _MISSING_OR_TEXT | self.stated_missing


def distinct_names(names: list[str]) -> list[str]:
    """A name that is repeated gets a number, as pandas gives it: Notes, Notes.1."""
    taken, found = set(names), {}
    for name in names:
        numbered = (f"{name}.{number}" for number in count(1))
        found[next(n for n in numbered if n not in taken and n not in found) if name in found else name] = (
            None
        )
    return list(found)


def _missing_numbers(missing: set[str]) -> list[float]:
    """The numbers among the marks for a missing cell, so that -99.9 covers -99.90 and -99,9."""
    numbers = []
    for mark in missing:
        with suppress(ValueError):
            numbers.append(float(mark.replace(",", ".")))
    return numbers


def _to_numbers(text: pd.Series) -> pd.Series:
    """NaN for a cell that is no number. Python's `float` is exact to the last digit, unlike `to_numeric`."""
    with suppress(ValueError):
        numbers = text.astype(float)
        if (numbers.dropna() % 1).any() and "_" not in "".join(text.dropna().tolist()):  # to Python 1_2 is 12
            return numbers
    numbers = pd.to_numeric(text, errors="coerce")
    return text.where(numbers.notna()).astype(float) if numbers.dtype.kind == "f" else numbers


def _parse(text: pd.Series, decimal: str, options: _Options) -> pd.Series:
    """Numbers or text. Numbers beside a stray word stay numbers, so that the fit can name the word."""
    plain = text = text.mask(text.isin(options.missing))
    if options.thousands:
        plain = plain.str.replace(
            rf"(?<=\d)[{_GROUPING[options.thousands]}](?=\d{{3}}(\D|$))", "", regex=True
        )
    if decimal == ",":
        plain = plain.str.translate(str.maketrans(",.", ".,"))
    numbers = _to_numbers(plain)
    strays = text[numbers.isna()].dropna()
    for row, cell in strays.items() if decimal == "," else ():
        if "." in cell and NUMBER_LIKE.fullmatch(cell):
            raise ValueError(
                f"Column {text.name!r} has {cell!r} in row {row}, but the decimal mark is a comma. Use "
                "--thousands . if the point groups digits; or mend the cell, or name the mark with --decimal."
            )
    whole = not (numbers.dropna() % 1).any()
    if len(strays) > numbers.count() or (whole and any(map(_IDENTIFIER.fullmatch, text.dropna().unique()))):
        return pd.Series(text.tolist(), text.index)
    numbers = numbers.mask(numbers.isin(_missing_numbers(options.stated_missing)))
    return numbers.astype(object).fillna(strays) if len(strays) else numbers


def _body(
    raw: pd.DataFrame, n_fields: np.ndarray, sep: str | None, options: _Options
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows of data under their names, less empty rows and columns: as trimmed text, and as they were."""

    def spell(cell: Any) -> str:
        return (
            str(cell).replace(".", options.decimal or ".") if isinstance(cell, float) else str(cell).strip()
        )

    trimmed = np.frompyfunc(str.strip if sep else spell, 1, 1)(raw.to_numpy(object))
    filled, header = (trimmed != "").any(axis=1), options.header
    cells, n_fields = pd.DataFrame(trimmed[filled], raw.index[filled], dtype=object), n_fields[filled]
    moved = header is not False and len(cells) > 1 and layout.allow_row_names(cells, n_fields, sep)
    if header is None and len(cells) > 1:
        row = layout.find_header(cells[:SAMPLE_ROWS], n_fields[:SAMPLE_ROWS], options.missing)
        cells, n_fields, header = cells[row:], n_fields[row:], bool(moved) or row is not None
    if header is None or len(cells) <= header:
        raise ValueError("It has no rows of data. A lone row needs --no-header; or check --sheet.")
    layout.check_widths(cells, n_fields, header)
    used = [column for column in cells if any(cells[column])]
    if header:
        names = [cells.iloc[0, column] or f"Unnamed: {column}" for column in used]
    else:  # an empty column within still holds its place
        used = list(range(used[0], used[-1] + 1))
        names = [f"x{position}" for position in range(len(used))]
    body = cells.iloc[int(header) :, used].set_axis(distinct_names(names), axis=1)
    return body, raw.loc[body.index, used].set_axis(names, axis=1)


def _lay_out(
    content: pd.DataFrame | str, skip: int, options: _Options
) -> tuple[pd.DataFrame, pd.DataFrame, str | None]:
    """`_body` of a sheet or of text, with its rows numbered from 1; and the separator."""
    if isinstance(content, pd.DataFrame):
        raw = content.set_axis(content.index + 1)[skip:]
        return *_body(raw, np.full(len(raw), raw.shape[1]), None, options), None
    text = "".join(content.split("\n", skip)[skip:])
    for word in _MISSING_OR_TEXT:
        text = re.sub(rf'"{word}"(?<!""{word}")(?!")', f'"{word}{_IN_QUOTES}"', text)
    first = options.sep or find_separator(text, {options.decimal, options.thousands})
    errors = []
    # Where single tabs leave the rows ragged, runs of them, perhaps with spaces, align the columns.
    for sep in [first, TAB_RUNS, " "] if first == "\t" and not options.sep else [first]:
        try:
            raw, n_fields = text_cells(text, sep, options.header)
            body = _body(raw.set_axis(raw.index + skip + 1), n_fields, sep, options)
            return *body, sep[0].strip(ONE_COLUMN) or None
        except ValueError as error:
            errors.append(error)
    raise errors[0]


def _parsed(cells: pd.DataFrame, decimal: str, options: _Options) -> pd.DataFrame:
    """The table, without any totals at its foot."""
    frame = pd.DataFrame({name: _parse(cells[name], decimal, options) for name in cells})
    if not layout.ends_in_summary(cells, frame):
        return frame
    warn(f"Left out {layout.show(cells, -1)}, as a summary of the rows above.", DataWarning)
    return _parsed(cells[:-1], decimal, options)


def _rows_with_text(
    word: str, values: pd.Series, written: pd.Series, numbers: pd.DataFrame, text: str
) -> pd.Index:
    """The rows in which a `word` such as NA is one of a column's `values`, and not a missing cell.

    R quotes text and leaves NA bare. Without quotes, the word is missing if it marks missing `numbers` too, unless
    the column also has empty cells, or its other values are codes such as EU.
    """
    cells, values = written[values.isna()].astype(str), values.dropna().drop_duplicates().astype(str)
    rows, quoted = cells.index[cells.str.strip() == word], cells.index[cells == word + _IN_QUOTES]
    if rows.empty or values.str.fullmatch(r"(?i)true|false|[\d\W]+").mean() > 0.5:  # logicals, dates and IDs
        return rows[:0]
    all_quoted = (numbers == word + _IN_QUOTES).any(axis=None)
    if (len(quoted) or all(f'"{value}"' in text for value in values[:SAMPLE_ROWS])) and not all_quoted:
        return quoted
    if (cells == "").any():
        return rows
    marks_numbers = all_quoted or (numbers == word).any(axis=None)
    is_text = not marks_numbers or values.str.fullmatch("[A-Z]{2,5}").all()
    taken = (
        f"text, like {values.iloc[0]!r}. If it marks missing cells, use --na {word}"
        if is_text
        else "missing, as it is among the numbers. If it is text, put it in quotes or spell it out"
    )
    warn(
        Note("word", f"In column {written.name!r}, {word} was read as {taken}.", column=written.name),
        DataWarning,
    )
    return rows if is_text else rows[:0]


def _restore_text(frame: pd.DataFrame, written: pd.DataFrame, text: str, options: _Options) -> None:
    """Put back each word that was taken for a missing cell, but is one of the values of a column of text."""
    numbers = written[frame.select_dtypes("number").columns]
    for name, values in frame.select_dtypes(exclude="number").items():
        for word in sorted(_MISSING_OR_TEXT - options.stated_missing) if values.hasnans else ():
            frame.loc[_rows_with_text(word, values, written[name], numbers, text), name] = word


def _warn_of_repeats(frame: pd.DataFrame, names: Collection[str]) -> None:
    if numbered := [name for name in frame.select_dtypes("number") if name not in names]:
        warn(f"Some columns share a name, so the later ones are {listing(map(repr, numbered))}.", DataWarning)


def _from_cells(
    content: pd.DataFrame | str, skip_rows: int, options: _Options, as_text: bool
) -> pd.DataFrame:
    try:
        cells, as_written, sep = _lay_out(content, skip_rows, options)
    except layout.UnclearStartError as error:
        message, start = error.args
        with suppress(ValueError):  # the flag is suggested only if it works
            if _lay_out(content, max(start - 1, skip_rows), options)[1].columns.is_unique:
                message += f" If the table starts in row {start}, use --skip-rows {start - 1}."
        raise ValueError(message) from None
    # Enough rows to meet a number that shows the mark, at a small part of the time to parse.
    decimal = options.decimal or layout.find_decimal(
        cells.iloc[evenly_spaced(len(cells), _DECIMAL_ROWS)], sep
    )
    frame, text = _parsed(cells, decimal, options), content if isinstance(content, str) else ""
    as_written = as_written[: len(frame)]
    if as_text:
        frame = as_written.replace(
            {word + _IN_QUOTES: word for word in _MISSING_OR_TEXT if f'"{word}"' in text}
        )
    else:
        _restore_text(frame, as_written.set_axis(frame.columns, axis=1), text, options)
        _warn_of_repeats(frame, as_written.columns)
    frame.attrs = {"sep": sep, "decimal": decimal}
    return frame


def _is_stated_missing(codes: pd.Series, missing: set[str]) -> pd.Series:
    """Whether each cell is among the user's marks, with numbers compared at the precision of the column."""
    numbers = _missing_numbers(missing)
    if infer_dtype(codes) in ("floating", "integer", "decimal"):
        precision = getattr(codes.dtype, "numpy_dtype", codes.dtype) if codes.dtype.kind == "f" else float
        return codes.isna() | np.isin(
            codes.to_numpy(precision, na_value=np.nan), np.array(numbers, precision)
        )
    return (
        codes.isin([*missing, *numbers]) if infer_dtype(codes) in ("string", "categorical") else codes.isna()
    )


def _typed_column(
    codes: pd.Series, cells: pd.Series, labels: dict[Any, str], missing: set[str]
) -> tuple[pd.Series, pd.Series]:
    """A column's values, and its cells as they were. It holds categories only if every value has a label."""
    is_whole = infer_dtype(codes) == "integer"
    if labels := {code: label for code, label in sorted(labels.items(), key=itemgetter(0)) if label.strip()}:
        codes = codes.mask(codes.map(labels).isin(missing))
    if missing and (marked := _is_stated_missing(codes, missing)).any():
        codes = (codes.astype(object) if is_whole else codes).mask(marked)
    if labels and codes.count() and codes.dropna().isin(labels).all():
        uses = Counter(labels.values())
        words = {
            code: word if uses[word] == 1 else f"{word} ({str(code).removesuffix('.0')})"
            for code, word in labels.items()
        }
        categories = codes.map(words).astype(pd.CategoricalDtype([*words.values()]))
        return categories.cat.remove_unused_categories(), cells.astype(object).replace(words)
    if is_whole and codes.dtype == object:
        exact = codes.dropna().map(lambda number: float(number) == number).all()
        codes = codes.astype(float) if exact else pd.Series(pd.array(codes.tolist()), codes.index)
    # SPSS, Stata and ARFF hold whole numbers as floats, but 7 should not be written as 7.0.
    whole_floats = cells.dtype == float and cells.dropna().map(repr).str.endswith(".0").all()
    return codes, cells.astype("Int64") if whole_floats else cells


def _from_typed(file: TypedFile, missing: set[str], as_text: bool) -> pd.DataFrame:
    columns = [
        _typed_column(codes, cells, file.labels.get(name, {}), missing)[as_text].reset_index(drop=True)
        for (name, codes), (_, cells) in zip(file.codes.items(), file.cells.items(), strict=True)
    ]
    frame, names = pd.DataFrame(dict(enumerate(columns))), list(map(str, file.codes))
    frame.index, frame.columns = pd.RangeIndex(1, len(frame) + 1), names if as_text else distinct_names(names)
    _warn_of_repeats(frame, names)
    frame.attrs = {"sep": None, "decimal": "."}
    return frame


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
        What marks a missing cell, besides NaN and, among numbers, NA, N/A and null; the mark that groups digits.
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
    skip_rows = whole_number(skip_rows, "skip_rows", 0)
    missing = set(map(str, na_values if is_list_like(na_values) else [na_values]))
    options = _Options(sep, decimal or {".": ",", ",": "."}.get(thousands or ""), thousands, header, missing)
    try:
        content = read_file(Path(path).expanduser(), sheet, encoding)
        if isinstance(content, TypedFile):
            frame = _from_typed(content, missing, as_text)
        else:
            frame = _from_cells(content, skip_rows, options, as_text)
    except ValueError as error:
        raise ValueError(f"Cannot read {path}. {error}") from None
    return frame if number_rows else frame.reset_index(drop=True)
