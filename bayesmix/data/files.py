"""Tables in files: read as the person who saved them meant, or refused with the option that settles it."""

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_list_like

from bayesmix.core.arguments import whole_number
from bayesmix.core.exceptions import DataWarning, Note, warn
from bayesmix.core.summary import listing
from bayesmix.data import file_cells as grid
from bayesmix.data.file_formats import TypedFile, read_file

_MISSING = {"", "#N/A", "<NA>", "NaN", "nan"}
_MISSING_OR_TEXT = {"NA", "N/A", "n/a", "NULL", "null"}  # each can also be a region, an answer or a genotype
_IN_QUOTES = "\x1e"  # marks such a word if it was quoted; `str.strip` takes it for a space
_NAMED = {"tab": "\t", "\\t": "\t", "space": " "}
_GROUPING = {",": ",", ".": ".", " ": " \xa0\u202f", "'": "'’"}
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
    header = pd.DataFrame(columns=names).to_csv(index=False, quoting=csv.QUOTE_ALL)
    return names if len(set(names)) == len(names) else list(pd.read_csv(io.StringIO(header)))


def _missing_numbers(missing: set[str]) -> list[float]:
    """The numbers among the marks for a missing cell, so that -99.9 covers -99.90 and -99,9."""
    numbers = []
    for mark in missing:
        with suppress(ValueError):
            numbers.append(float(mark.replace(",", ".")))
    return numbers


def _parse(text: pd.Series, decimal: str, options: _Options) -> pd.Series:
    """Numbers or text. Numbers beside a stray word stay numbers, so that the fit can name the word."""
    if text.dtype == float:  # pandas has read it
        return text.mask(text.isin(_missing_numbers(options.stated_missing)))
    plain = text = text.mask(text.isin(options.missing))
    if options.thousands:
        mark = rf"(?<=\d)[{_GROUPING[options.thousands]}](?=\d{{3}}(\D|$))"
        plain = plain.str.replace(mark, "", regex=True)
    if decimal == "," or "−" in "".join(plain.dropna()):
        plain = plain.str.translate(str.maketrans("−,.", "-.," if decimal == "," else "-,."))
    numbers = pd.to_numeric(plain, errors="coerce")
    if numbers.dtype == float:  # Python's `float` is exact to the last digit, unlike `to_numeric`
        numbers = plain.where(numbers.notna()).astype(float)
    strays = text[numbers.isna()].dropna()
    for row, cell in strays.items() if decimal == "," else ():
        if "." in cell and grid.NUMBER_LIKE.fullmatch(cell):
            raise ValueError(
                f"Column {text.name!r} has {cell!r} in row {row}, but the decimal mark is a comma. Use "
                "--thousands . if the point groups digits; or mend the cell, or name the mark with --decimal."
            )
    whole = not (numbers.dropna() % 1).any()
    if len(strays) > numbers.count() or (whole and any(map(_IDENTIFIER.fullmatch, text.dropna().unique()))):
        return pd.Series(text.str.normalize("NFC").tolist(), text.index)  # macOS writes é as two characters
    numbers = numbers.mask(numbers.isin(_missing_numbers(options.stated_missing)))
    return numbers.astype(object).fillna(strays) if len(strays) else numbers


def _lay_out(content: pd.DataFrame | str, skip: int, options: _Options) -> grid.Body:
    """Find the table in text, or in a sheet, which is first spelled out as text."""
    if isinstance(content, str):
        text = "".join(content.split("\n", skip)[skip:])
        first = options.sep or grid.find_separator(text, {options.decimal, options.thousands})
    else:
        first, mark = grid.ONE_COLUMN, options.decimal or "."
        cells = content[skip:].map(lambda cell: str(cell).replace(".", mark) if type(cell) is float else cell)
        text = cells.astype(str).to_csv(sep=first, header=False, index=False, quoting=csv.QUOTE_ALL)
    errors = []
    # Where single tabs leave the rows ragged, runs of them, perhaps with spaces, align the columns.
    for sep in [first, grid.TAB_RUNS, " "] if first == "\t" and not options.sep else [first]:
        try:
            return grid.find_body("\n" * skip + text, sep, options.header, options.missing)
        except ValueError as error:
            errors.append(error)
    raise errors[0]


def _parsed(cells: pd.DataFrame, decimal: str, options: _Options) -> pd.DataFrame:
    """The table, without any totals at its foot."""
    frame = pd.DataFrame({name: _parse(cells[name], decimal, options) for name in cells})
    if not grid.ends_in_summary(cells, frame):
        return frame
    warn(f"Left out {grid.show(cells, -1)}, as a summary of the rows above.", DataWarning)
    return _parsed(cells[:-1], decimal, options)


def _rows_with_text(
    word: str, values: pd.Series, written: pd.Series, in_numbers: set[str], text: str
) -> pd.Index:
    """The rows in which a `word` such as NA is one of a column's `values`, and not a missing cell.

    R quotes text and leaves NA bare. Without quotes, the word is missing if it marks missing numbers too, unless
    the column also has empty cells, or its other values are codes such as EU.
    """
    cells, values = written[values.isna()].astype(str), values.dropna().drop_duplicates().astype(str)
    rows, quoted = cells.index[cells.str.strip() == word], cells.index[cells == word + _IN_QUOTES]
    if rows.empty or values.str.fullmatch(r"(?i)true|false|[\d\W]+").mean() > 0.5:  # logicals, dates and IDs
        return rows[:0]
    all_quoted = word + _IN_QUOTES in in_numbers
    if (len(quoted) or all(f'"{value}"' in text for value in values[: grid.SAMPLE_ROWS])) and not all_quoted:
        return quoted
    if (cells == "").any():
        return rows
    is_text = not (all_quoted or word in in_numbers) or values.str.fullmatch("[A-Z]{2,5}").all()
    taken = (
        f"text, like {values.iloc[0]!r}. If it marks missing cells, use --na {word}"
        if is_text
        else "missing, as it is among the numbers. If it is text, put it in quotes or spell it out"
    )
    name = written.name
    warn(Note("word", f"In column {name!r}, {word} was read as {taken}.", column=name), DataWarning)
    return rows if is_text else rows[:0]


def _warn_of_repeats(frame: pd.DataFrame, names: Collection[str]) -> None:
    if numbered := [name for name in frame.select_dtypes("number") if name not in names]:
        warn(f"Some columns share a name, so the later ones are {listing(map(repr, numbered))}.", DataWarning)


def _restore_text(
    frame: pd.DataFrame, written: pd.DataFrame, sample: pd.DataFrame, text: str, stated: set[str]
) -> None:
    """Put back each word that was taken for a missing cell, but is one of the values of a column of text."""
    numeric = frame.select_dtypes("number").items()
    in_numbers = {cell for name, values in numeric for cell in [*sample[name], *written[name][values.isna()]]}
    for name, values in frame.select_dtypes(exclude="number").items():
        for word in sorted(_MISSING_OR_TEXT - stated) if values.hasnans else ():
            frame.loc[_rows_with_text(word, values, written[name], in_numbers, text), name] = word


def _decimal_columns(sample: pd.DataFrame, decimal: str, missing: set[str]) -> dict[int, set[str]]:
    """Those that pandas is to read as numbers, with their marks for a missing cell. It would make 7 of the ID 007."""
    found = {}
    for at, cells in sample[: (len(sample) + 1) // 2].items():  # clear of any totals
        numbers = set(cells) - missing
        if decimal in "".join(numbers) and all(map(grid.NUMBER_LIKE.fullmatch, numbers)):
            found[at] = {"", *missing.intersection(sample[at])}
    return found


def _from_cells(content: pd.DataFrame | str, skip: int, options: _Options, as_text: bool) -> pd.DataFrame:
    text = content if isinstance(content, str) else ""
    for word in _MISSING_OR_TEXT if text else ():
        content = text = re.sub(rf'"{word}"(?<!""{word}")(?!")', f'"{word}{_IN_QUOTES}"', text)
    try:
        sep, header, sample, read = _lay_out(content, skip, options)
    except ValueError as error:
        advice, start = "", getattr(error.args[0], "values", {}).get("row", 0)
        with suppress(ValueError):  # the flag is suggested only if it works
            if (
                start
                and pd.Index(filter(None, _lay_out(content, max(start - 1, skip), options)[1])).is_unique
            ):
                advice = f" If the table starts in row {start}, use --skip-rows {start - 1}."
        raise ValueError(f"{error}{advice}") from None
    decimal = options.decimal or grid.find_decimal(sample, sep)
    typed = _decimal_columns(sample, decimal, options.missing)
    written = read(dtype={at: object for at in sample if at not in typed}, na_values=typed, decimal=decimal)
    cells = grid.trimmed(written)
    used = [at for at in cells if (header and header[at]) or (cells[at] != "").any()]
    used = used if header else list(range(used[0], used[-1] + 1))  # an empty column within holds its place
    names = [(header[at] or f"Unnamed: {at}") if header else f"x{at - used[0]}" for at in used]
    distinct = distinct_names(names)
    cells, written, sample = (each[used].set_axis(distinct, axis=1) for each in (cells, written, sample))
    frame = _parsed(cells, decimal, options)
    if as_text:
        quoted = {word + _IN_QUOTES: word for word in _MISSING_OR_TEXT if word + _IN_QUOTES in text}
        whole = content if isinstance(content, pd.DataFrame) else read().replace(quoted)
        frame = whole.loc[frame.index, used].set_axis(names, axis=1)
    else:
        _restore_text(frame, written[: len(frame)], sample, text, options.stated_missing)
        _warn_of_repeats(frame, names)
    frame.attrs = {"sep": sep, "decimal": decimal}
    return frame


def _is_stated_missing(codes: pd.Series, missing: set[str]) -> pd.Series:
    """Whether each cell is among the user's marks, with numbers compared at the precision of the column."""
    numbers, kind = _missing_numbers(missing), infer_dtype(codes)
    if kind in ("floating", "integer", "decimal"):
        dtype = getattr(codes.dtype, "numpy_dtype", codes.dtype) if codes.dtype.kind == "f" else float
        return codes.isna() | np.isin(codes.to_numpy(dtype, na_value=np.nan), np.array(numbers, dtype))
    return codes.isin([*missing, *numbers]) if kind in ("string", "categorical") else codes.isna()


def _typed_column(
    codes: pd.Series, cells: pd.Series, labels: dict[Any, str], missing: set[str]
) -> tuple[pd.Series, pd.Series]:
    """A column's values, and its cells as they were. It holds categories only if every value has a label."""
    is_whole = infer_dtype(codes) == "integer"
    if labels := {code: label for code, label in sorted(labels.items()) if label.strip()}:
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
