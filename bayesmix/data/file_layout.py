"""What in a grid of text cells would silently give a wrong table: titles, ragged rows, totals, doubtful marks."""

import re

import numpy as np
import pandas as pd

from bayesmix.data.file_cells import NUMBER_LIKE

_SUMMARY = re.compile(r"(?i)((grand )?totals?|sum|mean|average|median):?")
_EITHER_WAY = re.compile(r"[+\-−]?[1-9]\d{0,2}[.,]\d{3}")


class UnclearStartError(ValueError):
    """Its arguments are a message, and the row in which the table may start."""


def show(cells: pd.DataFrame, row: int) -> str:
    """A row's number and beginning, for a message."""
    return f"row {cells.index[row]} ({' | '.join(cells.iloc[row]).strip(' |')[:60]!r})"


def _are_numbers(cells: pd.DataFrame) -> np.ndarray:
    return cells.map(NUMBER_LIKE.fullmatch).notna().to_numpy()


def _may_be_names(row: np.ndarray) -> bool:
    """Whether a row is like 0, 1, 2 or 1990, 1995."""
    numbers = [float(cell) if cell.isdecimal() else np.nan for cell in row if cell]
    steps = np.diff(numbers)
    return numbers == [0] or (
        len(steps) > 0 and (steps == steps[0]).all() and (steps[0] == 1 or numbers[0] >= 100)
    )


def allow_row_names(cells: pd.DataFrame, n_fields: np.ndarray, sep: str | None) -> bool:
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


def find_header(cells: pd.DataFrame, n_fields: np.ndarray, missing: set[str]) -> int | None:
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
            raise UnclearStartError(problem, cells.index[row])
    if (wordy < start).any():
        row = int(wordy[wordy < start][-1])
        if row and not titles[row - 1] and cells.index[row] - cells.index[row - 1] == 1:
            both = f"Both {show(cells, row - 1)} and {show(cells, row)} could hold the column names."
            advice = "If the second holds units, delete it; if data, name its words with --na."
            raise UnclearStartError(f"{both} {advice}", cells.index[row])
        return row
    if start and (has_word[:start].any() or titles[0]):
        advice = "Give each column a name, and put quotes around numbers that hold the separator."
        raise UnclearStartError(
            f"There are too few names above {show(cells, start)}. {advice}", cells.index[start]
        )
    alike = [_may_be_names(row) for row in cells.to_numpy()[:, numeric]]
    # Such a row is in doubt only if it is rare: where one in 20 is like it, it is data.
    if has_word[0] or (alike[0] and np.mean(alike) < 0.05 + 1 / len(alike)):
        raise ValueError(f"The cells of {show(cells, 0)} could be names (--header) or data (--no-header).")
    return None


def check_widths(cells: pd.DataFrame, n_fields: np.ndarray, header: bool) -> None:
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
        raise UnclearStartError(f"{problem} {advice}", start)


def find_decimal(cells: pd.DataFrame, sep: str | None) -> str:
    """The decimal mark, where the columns of numbers leave no doubt of it."""
    numbers = _are_numbers(cells)
    numbers = numbers & (numbers.mean(axis=0) > 0.2)  # a few numbers in a column of text are no evidence
    marked = [re.search(r"([.,])[^.,]*$", cell) for cell in cells.to_numpy()[numbers]]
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
        _SUMMARY.fullmatch(cell) and (cells[name] == cell).sum() == 1 for name, cell in cells.iloc[-1].items()
    ):
        return True
    numbers = frame.select_dtypes("number")
    last, above = numbers.iloc[-1].dropna(), numbers[:-1].loc[:, numbers.iloc[-1].notna()]
    sums = np.allclose(last, above.sum(), rtol=1e-3, atol=0)  # a total may be shown rounded
    return bool(sums and (last.abs() > 2 * above.abs().max()).any())
