"""Where the table is in a grid of cells: its title, its header, its ragged rows and its totals."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from bayesmix.core.arrays import Bools, Floats
from bayesmix.data.file_cells import NUMBER_LIKE, SAMPLE_ROWS, Grid, option

_HEADER_OPTIONS = (
    "If it holds the names, use --header on the command line, or header=True. "
    "If it holds data, use --no-header, or header=False."
)
_SUMMARY = re.compile(r"(?i)((grand |sub-?)?totals?|sum|summe|gesamt|mean|average|median):?")
_MOST_SUMMARY_ROWS = 5


def _skipping_to(grid: Grid, row: int) -> str:
    return option("skip_rows", int(grid.row_numbers[row]) - 1)


def _commonest(counts: np.ndarray) -> int:
    return Counter(counts.tolist()).most_common(1)[0][0]


def _is_title(grid: Grid, row: int) -> bool:
    """Whether only the first of several cells is filled."""
    return grid.cells.shape[1] > 1 and not any(grid.cells[row, 1:])


def _evenly_rising(cells: np.ndarray) -> bool:
    if not all(cell.isdecimal() for cell in cells):
        return False
    steps = set(np.diff([float(cell) for cell in cells]))
    return len(steps) == 1 and min(steps) > 0


def _numbers_may_be_names(cells: np.ndarray) -> bool:
    """Whether a first row such as 0,1,2 or 1990,1995,2000 is unlike the numbers under it."""
    first, below = cells[0], cells[1:]
    if len(below) < 2 or not (_evenly_rising(first) or list(first) == ["0"]):
        return False
    if len(first) > 2:
        return np.mean([_evenly_rising(row) for row in below]) < 0.05
    return np.mean([cell.isdecimal() for cell in below.flat]) < 0.05


def _check_preamble(grid: Grid, header: int) -> None:
    """Above the header there may be titles, and anything that an empty row sets apart."""
    for row in reversed(range(header)):
        if grid.row_numbers[row + 1] - grid.row_numbers[row] > 1:
            return
        if not _is_title(grid, row):
            raise ValueError(
                f"Both {grid.show(row)} and {grid.show(header)} could hold the column names. To take the "
                f"second, use {_skipping_to(grid, header)}. If the second holds units, delete it; if it holds "
                "data, use --header on the command line, or header=True."
            )


def _find_header(grid: Grid, missing: frozenset[str]) -> int | None:
    """The last row that has words where the rows below have numbers, or None if the data start at once."""
    numbers = np.array([[bool(NUMBER_LIKE.fullmatch(cell)) for cell in row] for row in grid.cells])
    words = ~numbers & ~np.array([[cell in missing for cell in row] for row in grid.cells])
    lower = slice(len(numbers) // 2, None)
    numeric = numbers[lower].sum(axis=0) > words[lower].sum(axis=0)
    full = grid.n_fields >= _commonest(grid.n_fields[lower])
    if not numeric.any():
        return int(full.argmax())
    has_number, has_word = numbers[:, numeric].any(axis=1), words[:, numeric].any(axis=1)
    start = int((has_number & full).argmax())
    wordy = np.flatnonzero(has_word & ~has_number)
    for row in wordy[wordy > start]:
        if len(set(grid.cells[row, numeric & words[row]])) == numeric.sum() > 1:
            raise ValueError(
                f"There are words in every numeric column of {grid.show(row)}, as in a header. If the table "
                f"starts there, use {_skipping_to(grid, row)}. If not, delete the row, or name its words as "
                "missing with --na, or na_values=."
            )
    above = wordy[wordy < start]
    if len(above) and not _is_title(grid, above[-1]):
        _check_preamble(grid, int(above[-1]))
        return int(above[-1])
    if start and (len(above) or _is_title(grid, 0) or not full[0]):
        raise ValueError(
            f"There are too few names in {grid.show(start - 1)} for the columns of {grid.show(start)}. If it is "
            f"a title, use {_skipping_to(grid, start)}. If the commas are in numbers, use {option('decimal', ',')}."
        )
    if has_word[0] or _numbers_may_be_names(grid.cells[:, numeric]):
        raise ValueError(f"The first {grid.show(0)} could be column names or data. {_HEADER_OPTIONS}")
    return None


def _check_widths(grid: Grid, has_header: bool) -> None:
    """A row with a field too many or too few has its cells under the wrong names."""
    counts = grid.n_fields[has_header:]
    usual = _commonest(counts)
    advice = (
        "Mend the row: an empty cell still needs its separator, and a cell that holds the separator needs "
        f"quotes. If the separator is not {grid.sep!r}, name it, for example {option('sep', ';' if grid.sep == ',' else ',')}. "
        f"To pass over rows above the table, use for example {option('skip_rows', 1)}."
    )
    odd = np.flatnonzero(counts != usual) + has_header
    if has_header and (any(grid.cells[0, usual:]) or (grid.cells[1:, grid.n_fields[0] : usual] != "").any()):
        odd = np.append(0, odd)
    if len(odd):
        raise ValueError(
            f"Most rows have {usual} fields, but {grid.show(odd[0])} has {grid.n_fields[odd[0]]}. {advice}"
        )


def _check_distinct(grid: Grid, names: list[str]) -> None:
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(
            f"{count} columns are named {name!r} in {grid.show(0)}. Rename them. If that row holds data, use "
            "--no-header on the command line, or header=False."
        )


def split_header(grid: Grid, header: bool | None, missing: frozenset[str]) -> tuple[list[str], Grid]:
    """The column names and the rows of data, without the columns that have neither a name nor a value."""
    if not len(grid.cells):
        raise ValueError("It is empty, or --skip-rows (skip_rows=) passes over all of it.")
    if header is None:
        row = _find_header(grid.take(slice(SAMPLE_ROWS)), missing)
        grid, header = grid.take(slice(row, None)), row is not None
    if header and len(grid.cells) == 1:
        raise ValueError(f"It has no rows of data under {grid.show(0)}.")
    _check_widths(grid, header)
    used = np.flatnonzero((grid.cells != "").any(axis=0))
    if header:
        names = [grid.cells[0, column] or f"Unnamed: {column}" for column in used]
        _check_distinct(grid, names)
    else:
        used = np.arange(used[0], used[-1] + 1)  # an empty column within still holds its place
        names = [f"x{column}" for column in range(len(used))]
    return names, grid._replace(cells=grid.cells[:, used]).take(slice(int(header), None))


def _sums_the_rows_above(values: Floats) -> bool:
    given: Bools = np.isfinite(values[-1])
    last, above = values[-1, given], np.nan_to_num(values[:-1, given], posinf=0, neginf=0)
    if len(above) < 5 or not given.any():
        return False
    equal = np.isclose(last, above.sum(axis=0), rtol=1e-3, atol=0)
    return bool(equal.all() and (np.abs(last) > 2 * np.abs(above).max(axis=0)).any())


def count_summary_rows(frame: pd.DataFrame, grid: Grid) -> int:
    """How many rows at the foot are labelled as totals or means, or hold the sums of the rows above."""
    values = frame.select_dtypes("number").to_numpy(dtype=float)
    for count in range(min(_MOST_SUMMARY_ROWS, len(frame) - 1)):
        last = len(frame) - 1 - count
        labelled = any(
            _SUMMARY.fullmatch(cell) and cell not in grid.cells[:last, column]
            for column, cell in enumerate(grid.cells[last])
        )
        if not labelled and not _sums_the_rows_above(values[: last + 1]):
            return count
    return min(_MOST_SUMMARY_ROWS, len(frame) - 1)
