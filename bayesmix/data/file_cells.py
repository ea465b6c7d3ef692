"""Delimited text as a grid of cells, before anything is taken for a header or a number."""

import csv
import io
import re
from statistics import mode
from typing import Any

import numpy as np
import pandas as pd

# A number under any convention for its decimal and thousands marks.
NUMBER_LIKE = re.compile(r"[+\-−]?(?:\d+(?:[.,'’ \xa0\u202f]\d{3})*(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?")
SAMPLE_ROWS = 200  # enough to reach past any titles, and quick in a long file
ONE_COLUMN = "\x1f"  # a control character, which as a separator leaves each line whole
TAB_RUNS = "\t+"
_QUOTED = re.compile(r'(?<![^\s,;|])"(?:[^"]|"")*"')
# Lines that begin with # are comments, unless it is part of a cell: #id,x or # of eggs or #N/A.
_COMMENTS = re.compile(r"(?:[ \t]*(?:#+(?!N/A| of )(?: .*|[^,;|\t\n]*))?\n)*")
_SETTING = re.compile(r": |=|[\s,;|]\d+([\s,;|.]|$)")
_SPACED_DECIMALS = re.compile(r" *-?\d+(,\d+)?( +-?\d+(,\d+)?)+ *")
_ONE_NUMBER = {",": r"[-+]?\d+(,\d+|(,\d{3})+\.\d+)?", " ": r"[-+]?\d+( \d{3})*([.,]\d+)?"}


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


def _split(text: str, sep: str) -> tuple[pd.DataFrame, np.ndarray]:
    """The cells, and each row's number of fields, which pandas does not give: it pads a short row."""
    if sep in (" ", TAB_RUNS):
        text = re.sub(r"(?m)^[ \t]+|[ \t]+$", "", re.sub(TAB_RUNS, sep[0], text))
    dialect: dict[str, Any] = {"delimiter": sep[0], "skipinitialspace": True}
    try:
        n_fields = np.fromiter(map(len, csv.reader(io.StringIO(text), strict=True, **dialect)), int)
    except csv.Error as error:
        raise ValueError(f"{error}. Mend the row or its quotes, or name the separator with --sep.") from None
    if not n_fields.any():
        return pd.DataFrame(), n_fields[:0]
    every_cell: dict[str, Any] = {
        "dtype": object,
        "na_filter": False,
        "skip_blank_lines": False,
        "low_memory": False,
    }
    return pd.read_csv(io.StringIO(text), names=range(n_fields.max()), **every_cell, **dialect), n_fields


def text_cells(text: str, sep: str, header: bool | None) -> tuple[pd.DataFrame, np.ndarray]:
    """The cells, and each row's number of fields. Comments leave empty rows, bar one that is the header."""
    body = _COMMENTS.sub("", text, count=1)
    comments = [line.strip("# \t") for line in text.removesuffix(body).split("\n")[:-1]]
    cells, n_fields = _split("\n" * len(comments) + body, sep)
    # Names begin with a letter, unlike rules and units in brackets, and are no setting such as "seed: 1".
    row = max((row for row, line in enumerate(comments) if re.match(r'"?[^\W\d]', line)), default=None)
    if row is not None and header is not False and len(cells):
        first, names = (
            (n_fields > 0).argmax(),
            _split(comments[row].replace('"', ""), sep)[0].iloc[0].tolist(),
        )
        fits = (
            len(names) == n_fields[first]
            and all(names[:2])
            and (header or not _SETTING.search(comments[row]))
        )
        if fits and any(NUMBER_LIKE.fullmatch(cell.strip()) for cell in cells.iloc[first]):
            cells.iloc[row, : len(names)], n_fields[row] = names, len(names)
    return cells, n_fields
