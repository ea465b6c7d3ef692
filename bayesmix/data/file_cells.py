"""The cells of delimited text or a sheet, and where the table lies among them.

What would silently give a wrong table is looked for in a sample of the rows: titles, ragged rows, totals and
doubtful marks. Rows are numbered from 1, as in a spreadsheet.
"""

import csv
import io
import re
from collections.abc import Callable
from functools import partial
from statistics import mode
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.core.arrays import evenly_spaced
from bayesmix.core.exceptions import Note

# A number under any convention for its decimal and thousands marks.
NUMBER_LIKE = re.compile(r"[+\-−]?(?:\d+(?:[.,'’ \xa0\u202f]\d{3})*(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?")
SAMPLE_ROWS = 200  # enough to reach past any titles, and quick in a long file
ONE_COLUMN = "\x1f"  # a control character, which as a separator leaves each line whole
TAB_RUNS = "\t+"
Body = tuple[str | None, list[str], pd.DataFrame, Callable[..., pd.DataFrame]]
_NO_ROWS = "It has no rows of data. A lone row needs --no-header; or check --sheet."
_QUOTED = re.compile(r'(?<![^\s,;|])"(?:[^"]|"")*"')
# Lines that begin with # are comments, unless it is part of a cell: #id,x or # of eggs or #N/A.
_COMMENTS = re.compile(r"(?:[ \t]*(?:#+(?!N/A| of )(?: .*|[^,;|\t\n]*))?\n)*")
_SETTING = re.compile(r": |=|[\s,;|]\d+([\s,;|.]|$)")
_SPACED_DECIMALS = re.compile(r" *-?\d+(,\d+)?( +-?\d+(,\d+)?)+ *")
_ONE_NUMBER = {",": r"[-+]?\d+(,\d+|(,\d{3})+\.\d+)?", " ": r"[-+]?\d+( \d{3})*([.,]\d+)?"}
_SUMMARY = re.compile(r"(?i)((grand )?totals?|sum|mean|average|median):?")
_EITHER_WAY = re.compile(r"[+\-−]?[1-9]\d{0,2}[.,]\d{3}")
# Later versions are exact to the last digit by default.
_EXACT = {} if pd.__version__ >= "3.1" else {"float_precision": "round_trip"}


def find_separator(text: str, marks: set[str | None]) -> str:
    """The one that splits most lines alike. Commas and spaces come last, as they can be `marks` in numbers."""
    sample = "\n".join(_COMMENTS.sub("", text, count=1).split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS])
    lines = [line for line in _QUOTED.sub("_", sample).split("\n") if line.strip()] or [""]
    scores = {}
    for sep in "\t;|,":
        counts = [line.count(sep) for line in lines]
        usual = mode(counts[len(counts) // 2 :])
        scores[sep] = counts.count(usual) if usual else 0
    sep = max(scores, key=scores.__getitem__)
    in_decimals = sep == "," and all(_SPACED_DECIMALS.fullmatch(line) for line in lines if "," in line)
    if in_decimals or not scores[sep]:
        sep = " " if mode(len(line.split()) for line in lines[len(lines) // 2 :]) > 1 else ONE_COLUMN
    return ONE_COLUMN if sep in _ONE_NUMBER and _is_in_numbers(sep, lines, sep in marks) else sep


def _is_in_numbers(sep: str, lines: list[str], stated: bool) -> bool:
    """Whether lines such as 9,172 are one number each, as they are under a single name."""
    lone = [bool(re.fullmatch(_ONE_NUMBER[sep], line.strip())) for line in lines]
    first = lone.index(True) if any(lone) else 0
    if sum(lone) <= 0.9 * (len(lines) - first):  # the rest may be words for missing values
        return False
    if not first and not stated:
        flags = "(--decimal ,) or two (--sep ,)" if sep == "," else "(--thousands space) or two (--sep space)"
        raise ValueError(f"A line such as {lines[0]!r} could be one number {flags}.")
    return (stated and sep == " ") or not first or sep not in lines[first - 1]


def _split(text: str, sep: str) -> tuple[Callable[..., pd.DataFrame], pd.Series]:
    """A function that reads some rows, and the number of fields in each that is not empty, which pandas hides."""
    if sep in (" ", TAB_RUNS):
        text = re.sub(r"(?m)^[ \t]+|[ \t]+$", "", re.sub(TAB_RUNS, sep[0], text))
    dialect: dict[str, Any] = {"delimiter": sep[0], "skipinitialspace": True}
    try:
        rows = csv.reader(io.StringIO(text), strict=True, **dialect)
        n_fields = pd.Series([len(row) if "".join(row).strip() else 0 for row in rows], dtype=int)
    except csv.Error as error:
        raise ValueError(f"{error}. Mend the row or its quotes, or name the separator with --sep.") from None

    def read(rows: pd.Index, dtype: Any = object, **options: Any) -> pd.DataFrame:
        options |= {"keep_default_na": False, "low_memory": False, **_EXACT, **dialect}
        others, names = n_fields.index.difference(rows - 1).tolist(), range(n_fields.max())
        return pd.read_csv(io.StringIO(text), names=names, skiprows=others, dtype=dtype, **options).set_axis(
            rows
        )

    return read, n_fields.set_axis(n_fields.index + 1).loc[lambda counts: counts > 0]


def trimmed(cells: pd.DataFrame) -> pd.DataFrame:
    strip = np.frompyfunc(str.strip, 1, 1)
    return cells.apply(lambda each: each if each.dtype.kind == "f" else strip(each.astype(object).fillna("")))


def _names_in_comment(comments: str, sep: str, first: pd.Series, header: bool | None) -> list[str]:
    """The last comment that begins with a letter, if it has a name for each cell of the `first` row."""
    lines = [line.strip("# \t").replace('"', "") for line in comments.split("\n")]
    line = next((line for line in reversed(lines) if re.match(r"[^\W\d]", line)), "")
    names = [name.strip() for name in re.split({" ": r"\s+", TAB_RUNS: sep}.get(sep, re.escape(sep)), line)]
    fits = len(names) == len(first) and all(names[:2]) and (header or not _SETTING.search(line))
    return names if fits and header is not False and any(map(NUMBER_LIKE.fullmatch, first)) else []


def _unclear_start(message: str, row: int) -> ValueError:
    return ValueError(Note("unclear start", message, row=row))


def show(cells: pd.DataFrame, row: int) -> str:
    """A row's number and beginning, for a message."""
    return f"row {cells.index[row]} ({' | '.join(map(str, cells.iloc[row].dropna())).strip(' |')[:60]!r})"


def _are_numbers(cells: pd.DataFrame) -> np.ndarray:
    return cells.map(NUMBER_LIKE.fullmatch).notna().to_numpy()


def _may_be_names(row: np.ndarray) -> bool:
    """Whether a row is like 0, 1, 2 or 1990, 1995."""
    numbers = [float(cell) if cell.isdecimal() else np.nan for cell in row if cell]
    steps = np.diff(numbers)
    return numbers == [0] or (
        len(steps) > 0 and (steps == steps[0]).all() and (steps[0] == 1 or numbers[0] >= 100)
    )


def _allow_row_names(cells: pd.DataFrame, n_fields: np.ndarray, sep: str | None) -> bool:
    """Move a header that is one name short, as R's write.table leaves it, past the row names. True if moved."""
    width = n_fields[-1]
    if n_fields[0] != width - 1 or (width == 2 and sep != " ") or _are_numbers(cells[:1]).all():
        return False
    body = cells.iloc[1:, :width]
    numbers = pd.to_numeric(body[0], errors="coerce").dropna()
    # Between commas, whole numbers in no order are more likely the front halves of decimals.
    whole = not (numbers % 1).any() and (sep != "," or numbers.is_monotonic_increasing)
    if whole and body[0].is_unique and (body != "").any().all():
        cells.iloc[0] = cells.iloc[0].shift(fill_value="")
        n_fields[0] = width
    return n_fields[0] == width


def _are_named_categories(cells: pd.DataFrame) -> bool:
    """Whether several columns each have a word of their own on top, and most repeat a few others below it."""
    names, body = cells.iloc[0], cells[1:]
    own = names.is_unique and (names != "").all() and not (body == names).any(axis=None)
    repeating = body.nunique() <= len(body) / 2
    return bool(own and len(names) > 1 and repeating.mean() >= 0.5 and (body != "").all(axis=1).any())


def _find_header(cells: pd.DataFrame, n_fields: np.ndarray, missing: set[str]) -> int | None:
    """The row that has words where those below have numbers, or None if the data start at once."""
    numbers = _are_numbers(cells)
    words, lower = ~numbers & ~cells.isin(missing).to_numpy(), slice(len(cells) // 2, None)
    numeric = numbers[lower].sum(axis=0) > words[lower].sum(axis=0)
    if not numeric.any():
        if _are_named_categories(cells):
            return 0
        raise ValueError(
            f"It has no column of numbers; it ends with {show(cells, -1)}. Check --sep, --sheet and "
            "--encoding, and name words that stand for missing values with --na. If it is all categories, give --header."
        )
    has_number, has_word = numbers[:, numeric].any(axis=1), words[:, numeric].any(axis=1)
    start = int((has_number & (n_fields >= np.median(n_fields[lower]))).argmax())
    titles = ((cells != "").sum(axis=1) == 1).to_numpy() & (cells.shape[1] > 1)
    wordy = np.flatnonzero(has_word & ~has_number & (~titles | (numeric.sum() == 1)))
    for row in wordy[wordy > start][::-1]:
        if cells.iloc[row, numeric & words[row]].nunique() == numeric.sum() > 1:
            problem = f"There are only words in {show(cells, row)}. Delete it, or name its words with --na."
            raise _unclear_start(problem, cells.index[row])
    if (wordy < start).any():
        row = int(wordy[wordy < start][-1])
        if row and not titles[row - 1] and cells.index[row] - cells.index[row - 1] == 1:
            both = f"Both {show(cells, row - 1)} and {show(cells, row)} could hold the column names."
            advice = "If the second holds units, delete it; if data, name its words with --na."
            raise _unclear_start(f"{both} {advice}", cells.index[row])
        return row
    if start and (has_word[:start].any() or titles[0]):
        advice = "Give each column a name, and put quotes around numbers that hold the separator."
        raise _unclear_start(
            f"There are too few names above {show(cells, start)}. {advice}", cells.index[start]
        )
    alike = [_may_be_names(row) for row in cells.to_numpy()[:, numeric]]
    # Such a row is in doubt only if it is rare: where one in 20 is like it, it is data.
    if has_word[0] or (alike[0] and np.mean(alike) < 0.05 + 1 / len(alike)):
        raise ValueError(f"The cells of {show(cells, 0)} could be names (--header) or data (--no-header).")
    return None


def _check_widths(cells: pd.DataFrame, n_fields: np.ndarray, header: bool) -> None:
    """A row with a field too many or too few has its cells under the wrong names."""
    usual = np.bincount(n_fields[int(header) :]).argmax()
    odd = n_fields != usual
    odd[0] &= not header or (cells.iloc[:, min(usual, n_fields[0]) :] != "").any(axis=None)
    if odd.any():
        row = odd.argmax()
        problem = f"Most rows have {usual} fields, but {show(cells, row)} has {n_fields[row]}."
        advice = f"Mend it (line {cells.index[row]}, if no cell holds a line break), or check --sep."
        # Only odd rows at the very top can be titles.
        start = cells.index[odd.argmin() or odd[1:].argmin() + 1] if row <= header else 0
        raise _unclear_start(f"{problem} {advice}", start)


def find_body(text: str, sep: str, header: bool | None, missing: set[str]) -> Body:
    """The separator; the names, if there are any; a sample of the rows of data; and a function that reads them all."""
    comments = text.removesuffix(body := _COMMENTS.sub("", text, count=1))
    read, n_fields = _split("\n" * comments.count("\n") + body, sep)
    if n_fields.empty:
        raise ValueError(_NO_ROWS)
    # The top, each row of an unusual width, and enough others to meet a number that shows the decimal mark.
    chosen = (n_fields != n_fields.median()).to_numpy(copy=True)
    chosen[:SAMPLE_ROWS] = chosen[evenly_spaced(len(chosen), 10 * SAMPLE_ROWS)] = True
    cells, widths = trimmed(read(n_fields.index[chosen])), n_fields.to_numpy()[chosen]
    if names := _names_in_comment(comments, sep, cells.iloc[0, : widths[0]], header):
        cells = pd.concat([pd.DataFrame([names], cells.index[:1] - 1, dtype=object), cells]).fillna("")
        widths = np.append(len(names), widths)
    moved = header is not False and len(cells) > 1 and _allow_row_names(cells, widths, sep[0])
    if header is None and len(cells) > 1:
        row = _find_header(cells[:SAMPLE_ROWS], widths[:SAMPLE_ROWS], missing)
        cells, widths, header = cells[row:], widths[row:], bool(moved) or row is not None
    if header is None or len(cells) <= header:
        raise ValueError(_NO_ROWS)
    _check_widths(cells, widths, header)
    names, sample = cells.iloc[0].tolist() if header else [], cells[int(header) :]
    return (
        sep[0].strip(ONE_COLUMN) or None,
        names,
        sample,
        partial(read, n_fields.loc[sample.index[0] :].index),
    )


def find_decimal(cells: pd.DataFrame, sep: str | None) -> str:
    """The decimal mark, where the columns of numbers leave no doubt of it."""
    numbers = _are_numbers(cells)
    numbers = numbers & (numbers.mean(axis=0) > 0.2)  # a few numbers in a column of text are no evidence
    marked = [re.search(r"([.,])[^.,]*$", cell) for cell in dict.fromkeys(cells.to_numpy()[numbers])]
    last_marks = {found.string: found[1] for found in marked if found and found.string.count(found[1]) == 1}
    if sure := {mark for cell, mark in last_marks.items() if not _EITHER_WAY.fullmatch(cell)}:
        return "." if "." in sure else ","
    for cell, mark in last_marks.items():
        if mark == "," or sep == ";":
            raise ValueError(f"{cell!r} could have decimals (--decimal {mark}) or not (--thousands {mark}).")
    return "."


def ends_in_summary(cells: pd.DataFrame, frame: pd.DataFrame) -> bool:
    """Whether the last row is labelled as a total or a mean, or holds the sums of those above."""
    if len(cells) < 6:  # among so few, a row can be the sum of the others by chance
        return False
    if any(
        _SUMMARY.fullmatch(str(cell)) and (cells[name] == cell).sum() == 1
        for name, cell in cells.iloc[-1].items()
    ):
        return True
    numbers = frame.select_dtypes("number")
    last, above = numbers.iloc[-1].dropna(), numbers[:-1].loc[:, numbers.iloc[-1].notna()]
    sums = np.allclose(last, above.sum(), rtol=1e-3, atol=0)  # a total may be shown rounded
    return bool(sums and (last.abs() > 2 * above.abs().max()).any())
