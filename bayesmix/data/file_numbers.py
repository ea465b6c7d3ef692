"""Which text cells are numbers, and under which decimal mark."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import numpy as np
import pandas as pd

from bayesmix.core.arrays import Bools, evenly_spaced
from bayesmix.data.file_cells import NUMBER_LIKE, Grid, option

MISSING = frozenset(["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"])
GROUPING_MARKS = (",", ".", " ", "'")
_OTHER_MARK = {",": ".", ".": ","}
_SPELLINGS = {" ": " \xa0\u202f", "'": "'’"}
_EITHER_WAY = re.compile(r"[+\-−]?[1-9]\d{0,2}[.,]\d{3}")
_INTEGER = re.compile(r"[+-]?\d{1,18}")
# Leading zeros, or more digits than a float holds: as a number it would not be written back the same.
_IDENTIFIER = re.compile(r"0\d+|\d{16,}")


@cache
def _number(decimal: str, thousands: str | None) -> re.Pattern[str]:
    whole = r"\d+"
    if thousands:
        whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{_SPELLINGS.get(thousands, thousands)}]\d{{3}})+)"
    return re.compile(
        rf"[+\-−]?(?:(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?|(?i:inf|infinity))"
    )


def _matches(pattern: re.Pattern[str], cells: np.ndarray) -> Bools:
    return np.fromiter(map(bool, map(pattern.fullmatch, cells)), dtype=bool, count=len(cells))


def _present(cells: np.ndarray, missing: frozenset[str]) -> Bools:
    return ~np.fromiter(map(missing.__contains__, cells), dtype=bool, count=len(cells))


def _mostly_numbers(cells: np.ndarray) -> bool:
    sample = cells[evenly_spaced(len(cells), 1000)]
    return 2 * _matches(NUMBER_LIKE, sample).sum() >= len(sample)


def _marked_cells(grid: Grid, mark: str, missing: frozenset[str]) -> Iterator[tuple[int, str]]:
    """The row and text of each number that holds the mark, in columns of numbers."""
    for column in grid.cells.T:
        if mark in "".join(column) and _mostly_numbers(column[_present(column, missing)]):
            for row, cell in zip(grid.row_numbers, column, strict=True):
                if mark in cell and cell not in missing and NUMBER_LIKE.fullmatch(cell):
                    yield row, cell


def _evidence(grid: Grid, mark: str, missing: frozenset[str]) -> tuple[str | None, str | None]:
    """A cell in which the mark must be the decimal one, or failing that a cell in which it may be."""
    doubtful = None
    for row, cell in _marked_cells(grid, mark, missing):
        if _EITHER_WAY.fullmatch(cell):
            doubtful = doubtful or f"{cell!r} in row {row}"
        elif cell.count(mark) == 1 and cell.rfind(mark) > cell.rfind(_OTHER_MARK[mark]):
            return f"{cell!r} in row {row}", None
    return None, doubtful


def _points_may_group(grid: Grid) -> bool:
    """Whether 1.234 is in doubt: beside semicolons, or in a column like 950, 1.020, 987."""
    if grid.sep == ";":
        return True
    return grid.sep != "," and any(
        _matches(_EITHER_WAY, column).sum() >= 10 and _matches(_INTEGER, column).any()
        for column in grid.cells.T
    )


def find_decimal(grid: Grid, thousands: str | None, missing: frozenset[str]) -> str:
    """The decimal mark, where the file leaves no doubt of it."""
    if thousands in _OTHER_MARK:
        return _OTHER_MARK[thousands]
    (point, maybe_point), (comma, maybe_comma) = (_evidence(grid, mark, missing) for mark in ".,")
    if point and comma:
        raise ValueError(
            f"It has both a decimal point ({point}) and a decimal comma ({comma}). Mend the odd cells, or "
            f"say which is meant: {option('decimal', ',')}; {option('decimal', '.')}."
        )
    if point or comma:
        return "." if point else ","
    if maybe_comma or (maybe_point and _points_may_group(grid)):
        mark = "," if maybe_comma else "."
        raise ValueError(
            f"The {mark!r} of {maybe_comma or maybe_point} could mark decimals or thousands. For decimals, "
            f"use {option('decimal', mark)}. For thousands, use {option('thousands', mark)}."
        )
    return "."


def _check_grouping(name: str, strays: np.ndarray, rows: np.ndarray, decimal: str) -> None:
    """Refuse cells that are numbers only if a mark groups their digits, until the user says that it does."""
    alike = _matches(NUMBER_LIKE, strays)
    for mark in GROUPING_MARKS:
        if alike.any() and mark != decimal and _matches(_number(decimal, mark), strays[alike]).all():
            raise ValueError(
                f"Column {name!r} has {strays[alike][0]!r} in row {rows[alike][0]}, where the decimal mark is "
                f"{decimal!r}. If the {mark!r} marks thousands, use {option('thousands', mark)}. If not, mend the "
                "cell, or name the decimal mark with --decimal, or decimal=."
            )


def _plain(cells: np.ndarray, decimal: str, thousands: str | None) -> np.ndarray:
    """Numbers as Python spells them."""
    grouping = _SPELLINGS.get(thousands or "", thousands or "")
    table = str.maketrans(decimal + "−", ".-", grouping)
    return np.array("\n".join(cells).translate(table).split("\n")[: len(cells)], dtype=object)


def _missing_numbers(missing: frozenset[str], decimal: str) -> list[float]:
    """So that naming -999 as missing covers -999.0 too."""
    codes = []
    for word in missing:
        with suppress(ValueError):
            codes.append(float(word.replace(decimal, ".")))
    return codes


def parse_column(
    name: str,
    cells: np.ndarray,
    rows: np.ndarray,
    decimal: str,
    thousands: str | None,
    missing: frozenset[str],
) -> pd.Series:
    """Integers, floats or text. Numbers with a stray word stay numbers, so that the word can be named."""
    present = _present(cells, missing)
    mixed = np.where(present, cells, np.nan)
    numbers = present & _matches(_number(decimal, thousands), cells)
    strays = present & ~numbers
    if strays.any() and not _mostly_numbers(cells[present]):
        return pd.Series(mixed.tolist())
    _check_grouping(name, cells[strays], rows[strays], decimal)
    plain = _plain(cells[numbers], decimal, thousands)
    if all(cell.lstrip("+-").isdecimal() for cell in plain):
        if _matches(_IDENTIFIER, plain).any():
            return pd.Series(mixed.tolist())
        integers = numbers.all() and _matches(_INTEGER, plain).all()
    else:
        integers = False
    values = plain.astype(float)
    values[np.isin(values, _missing_numbers(missing, decimal))] = np.nan
    if integers and not np.isnan(values).any():
        return pd.Series(plain.astype(np.int64))
    mixed[numbers] = values
    return pd.Series(mixed, dtype=object if strays.any() else float)
