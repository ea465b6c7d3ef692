"""A file as a grid of text cells, before anything is taken for a header or a number."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from bayesmix.core.arrays import Ints
from bayesmix.core.exceptions import DataWarning, warn

SAMPLE_ROWS = 200
# A number under any convention. Which convention is settled later, from the whole file.
NUMBER_LIKE = re.compile(r"[+\-−]?(?:\d+(?:[.,'’ \xa0\u202f]\d{3})*(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?")
_SEPARATORS = "\t;|,"
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


class Grid(NamedTuple):
    """The rows of a file that hold anything."""

    cells: np.ndarray  # of str, padded with "" to the longest row
    row_numbers: Ints  # from 1, as a spreadsheet shows them
    n_fields: Ints  # of each row before padding
    sep: str | None  # None for a workbook or a single column

    def take(self, rows: Any) -> "Grid":
        return Grid(self.cells[rows], self.row_numbers[rows], self.n_fields[rows], self.sep)

    def show(self, row: int) -> str:
        """A row's number and beginning, for a message."""
        text = (self.sep or ",").join(self.cells[row, : self.n_fields[row]])
        return f"row {self.row_numbers[row]} ({text if len(text) <= 60 else text[:57] + '...'!r})"


def option(name: str, value: str | int) -> str:
    """An option in both of its spellings."""
    typed = f'"{value}"' if value in (";", "|", "'", " ") else value
    return f"--{name.replace('_', '-')} {typed} on the command line, or {name}={value!r}"


def resolve_separator(sep: str | None) -> str | None:
    if sep is None:
        return None
    character = _SEPARATOR_NAMES.get(sep, sep)
    if not isinstance(character, str) or len(character) != 1 or character in '"\r\n':
        raise ValueError(f"The separator {sep!r} must be one character, 'tab' or 'space' (--sep, or sep=).")
    return character


def _filled_rows(cells: np.ndarray, n_fields: Ints, skipped: int, sep: str | None) -> Grid:
    cells = np.frompyfunc(str.strip, 1, 1)(cells)
    grid = Grid(cells, np.arange(len(cells)) + skipped + 1, n_fields, sep)
    return grid.take((cells != "").any(axis=1))


def workbook_grid(path: Path, sheet: str | int | None, skip_rows: int, decimal: str | None) -> Grid:
    """One sheet. Its numbers are spelled with the decimal mark that its text cells are said to use."""
    try:
        workbook = pd.ExcelFile(path)
    except ImportError as error:
        raise ValueError(f"Save it as .xlsx or CSV, or install a reader for it. {error}") from None
    except (ValueError, KeyError, BadZipFile, pd.errors.OptionError):
        raise ValueError(
            "It is damaged, or is not an Excel workbook. If it holds text, rename it to end in .csv."
        ) from None
    with workbook:
        names = workbook.sheet_names
        if sheet is None and len(names) > 1:
            choice = option("sheet", str(names[1]))
            warn(f"Read the first of the sheets {names} in {path.name}. For another: {choice}.", DataWarning)
        elif sheet is not None and sheet not in names and sheet not in range(len(names)):
            raise ValueError(
                f"It has no sheet {sheet!r}, only {names}. Use {option('sheet', str(names[0]))}."
            )
        values = workbook.parse(sheet or 0, header=None, dtype=object, na_filter=False).to_numpy(dtype=object)

    def spell(value: object) -> str:
        if isinstance(value, float):  # NaN is how pandas reads an error such as #DIV/0!
            return "#N/A" if np.isnan(value) else str(value).replace(".", decimal or ".")
        return str(value)

    cells = np.frompyfunc(spell, 1, 1)(values[skip_rows:])
    return _filled_rows(cells, np.full(len(cells), cells.shape[1]), skip_rows, None)


def _decode(path: Path, encoding: str) -> str:
    advice = (
        f"Name its encoding, for example {option('encoding', 'cp1252')} "
        "(utf-16 for Excel's 'Unicode text'), or save it as UTF-8."
    )
    try:
        text = path.read_text(encoding=encoding)
    except UnicodeError as error:
        raise ValueError(f"It is not {encoding} text ({error}). {advice}") from None
    except LookupError:
        raise ValueError(f"There is no text encoding called {encoding!r}. {advice}") from None
    if "\0" in text:  # pandas would cut a cell short there
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"Line {line} holds a NUL character, which {encoding} text should not. {advice}")
    return text.removeprefix("\ufeff")


def _is_one_column_with_commas(lines: list[str], decimal: str | None, thousands: str | None) -> bool:
    """Whether lines such as 9,172 are one number each, and not two."""
    first = next((i for i, line in enumerate(lines) if NUMBER_LIKE.fullmatch(line)), len(lines))
    body = lines[first:]
    with_comma = [line for line in body if "," in line]
    numbers = [line for line in with_comma if NUMBER_LIKE.fullmatch(line)]
    if len(numbers) <= 0.9 * len(with_comma):
        return False
    if decimal == "," or (thousands == "," and not (first and "," in lines[first - 1])):
        return True
    if first and "," in lines[first - 1]:
        return False
    if first:
        if len(with_comma) == len(body) and decimal is None:
            warn(
                f"Read lines such as {numbers[0]!r} as one number each, under the name {lines[first - 1]!r}. "
                f"If the comma separates columns, use {option('sep', ',')}.",
                DataWarning,
            )
        return True
    if decimal == "." or any(not re.fullmatch(r"[^,.]*,\d+", line) for line in numbers):
        return False
    raise ValueError(
        f"With no header, a line such as {numbers[0]!r} could be one number or two. "
        f"For one, use {option('decimal', ',')}. For two, use {option('sep', ',')}."
    )


def _split(lines: list[str], sep: str) -> list[list[str]]:
    try:
        return list(csv.reader(lines, delimiter=sep, skipinitialspace=True))
    except csv.Error:  # one endless field, so this is not the separator
        return []


def _find_separator(text: str, decimal: str | None, thousands: str | None) -> str | None:
    """The separator that splits the most rows alike, and of those the one that leaves the most numbers."""
    lines = list(islice((line.strip(" \n") for line in io.StringIO(text) if line.strip()), SAMPLE_ROWS))
    scores = {}
    for sep in _SEPARATORS:
        rows = _split(lines, sep)
        widths = Counter(map(len, rows[len(rows) // 2 :]))
        width = max(widths, key=lambda width: (widths[width], width), default=1)
        if width > 1:
            numbers = [bool(NUMBER_LIKE.fullmatch(cell.strip())) for row in rows for cell in row]
            scores[sep] = sum(len(row) == width for row in rows), np.mean(numbers)
    best = max(scores, key=scores.__getitem__, default=None)
    if best in (",", None) and _is_one_column_with_commas(lines, decimal, thousands):
        return None
    if best is None and lines and thousands != " ":
        last = lines[-1]
        if sum(bool(NUMBER_LIKE.fullmatch(word)) for word in last.split()) > 1:
            raise ValueError(
                f"A line such as {last[:60]!r} has only spaces between its numbers. If they separate columns, "
                f"use {option('sep', 'space')}. If they group digits, use {option('thousands', ' ')}."
            )
    return best


def _count_fields(text: str, sep: str, skipped: int) -> Ints:
    """pandas pads a short row without saying so, and so the fields are counted first."""
    reader = csv.reader(io.StringIO(text), delimiter=sep, skipinitialspace=True, strict=True)
    counts = []
    try:
        for row in reader:
            counts.append(len(row))
    except csv.Error as error:
        raise ValueError(
            f"Row {skipped + len(counts) + 1} has a quotation mark that does not close at the end of a cell "
            f"({error}). Mend the quotes, or name the separator, for example {option('sep', ';')}."
        ) from None
    return np.array(counts, dtype=np.intp)


def text_grid(
    path: Path, sep: str | None, skip_rows: int, encoding: str, decimal: str | None, thousands: str | None
) -> Grid:
    """A delimited text file."""
    text = "".join(_decode(path, encoding).split("\n", skip_rows)[skip_rows:])
    if declared := re.match(r'"?sep=(.)"?\n', text):  # Excel's way to name the separator
        sep, text, skip_rows = sep or declared[1], text[declared.end() :], skip_rows + 1
    if sep is None:
        sep = _find_separator(text[:10_000_000], decimal, thousands)
    if sep == " ":
        text = re.sub(r"(?m)^ +| +$", "", text)
    delimiter = sep or "\x1f"  # a control character, which leaves a single column whole
    n_fields = _count_fields(text, delimiter, skip_rows)
    if not text.strip():
        return _filled_rows(np.empty((0, 1), dtype=object), n_fields[:0], skip_rows, sep)
    cells = pd.read_csv(
        io.StringIO(text),
        sep=delimiter,
        header=None,
        names=range(n_fields.max()),
        dtype=object,
        na_filter=False,
        skipinitialspace=True,
        skip_blank_lines=False,
        low_memory=False,
    )
    return _filled_rows(cells.to_numpy(dtype=object), n_fields, skip_rows, sep)
