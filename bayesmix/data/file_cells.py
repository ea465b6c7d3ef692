"""A file as a grid of cells, split by pandas, before anything is taken for a header or a number."""

import csv
import io
import re
from collections import Counter
from pathlib import Path
from zipfile import BadZipFile

import pandas as pd

from bayesmix.core.exceptions import DataWarning, warn

SAMPLE_ROWS = 200
_NO_SEPARATOR = "\x1f"  # a control character, which leaves a single column whole


def workbook_cells(path: Path, sheet: str | int | None, skip_rows: int) -> pd.DataFrame:
    """The values of one sheet. An error such as #DIV/0! becomes a word, so as not to pass for an empty cell."""
    try:
        with pd.ExcelFile(path, engine="openpyxl") as book:
            names = book.sheet_names
            if sheet is not None and sheet not in names and sheet not in range(len(names)):
                raise ValueError(f"It has no sheet {sheet!r}. Choose one of {names} with --sheet.")
            if sheet is None and len(names) > 1:
                warn(
                    f"Read the first of the sheets {names}. Choose another with --sheet (sheet=).",
                    DataWarning,
                )
            cells = pd.read_excel(book, sheet or 0, header=None, dtype=object, na_filter=False)
    except (BadZipFile, KeyError):
        raise ValueError("It is damaged, or is not an .xlsx workbook. Save it as .xlsx or .csv.") from None
    return cells[skip_rows:].mask(cells.isna(), "#ERROR")


def _widths(lines: list[str], sep: str) -> list[int]:
    return [len(row) for row in csv.reader(lines, delimiter=sep, skipinitialspace=True)]


def _separator(lines: list[str], comma_in_numbers: bool) -> str:
    """The separator that splits the most lines alike. A comma comes last, since numbers can hold one."""
    scores = {}
    for sep in "\t;|,":
        widths = _widths(lines, sep)
        usual = Counter(widths[len(widths) // 2 :]).most_common(1)[0][0]
        scores[sep] = widths.count(usual) if usual > 1 else 0
    best = max(scores, key=scores.__getitem__)
    single = not scores[best] or (best == "," and _commas_are_in_numbers(lines, comma_in_numbers))
    return _NO_SEPARATOR if single else best


def _commas_are_in_numbers(lines: list[str], stated: bool) -> bool:
    """Whether lines such as 9,172 are one number each, as they are under a single name."""
    lone = [bool(re.fullmatch(r"[-+]?\d+(,\d+|(,\d{3})+\.\d+)?", line.strip())) for line in lines]
    first = lone.index(True) if any(lone) else 0
    if sum(lone) <= 0.9 * (len(lines) - first):
        return False
    if not first and not stated:
        raise ValueError(f"A line such as {lines[0]!r} could be one number (--decimal ,) or two (--sep ,).")
    return not first or "," not in lines[first - 1]


def text_cells(
    path: Path, sep: str | None, skip_rows: int, encoding: str, comma_in_numbers: bool
) -> tuple[pd.DataFrame, str | None]:
    """The cells of a delimited file, with NaN past the end of a short row, and its separator."""
    try:
        text = "".join(path.read_text(encoding=encoding).split("\n", skip_rows)[skip_rows:])
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"It is not {encoding} text ({error}). Name its encoding with --encoding, such as cp1252 or utf-16."
        ) from None
    if sep == " ":
        text = re.sub(r"(?m)^ +| +$", "", text)
    lines = [line for line in text.split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS] if line.strip()]
    if not lines:
        return pd.DataFrame(), sep
    try:
        sep = sep or _separator(lines, comma_in_numbers)
        # Unlike the C parser, this one tells a short row from one that ends in empty cells.
        cells = pd.read_csv(
            io.StringIO(text),
            sep=sep,
            engine="python",
            names=range(max(_widths(lines, sep))),
            dtype=object,
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
        )
    except (pd.errors.ParserError, csv.Error) as error:
        raise ValueError(f"{error}. Mend the row or its quotes, or name the separator with --sep.") from None
    return cells.set_axis(cells.index + skip_rows), None if sep == _NO_SEPARATOR else sep
