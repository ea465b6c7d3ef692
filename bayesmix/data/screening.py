"""The steps by which `prepare` sets columns, cells and rows aside, each with its note.

A cell is erased, or a row left out, only where no sensible user would object. Otherwise it stays, with a warning.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.core.arrays import Bools, Floats, Ints
from bayesmix.core.cells import Cells
from bayesmix.core.exceptions import Note
from bayesmix.core.summary import count_of, listing
from bayesmix.data.columns import (
    bookkeeping_reason,
    date_columns,
    error_columns,
    frequency_column,
    redundant_columns,
    suspicion,
)
from bayesmix.data.labels import UNLABELLED, Labelled
from bayesmix.data.reading import Rules, Tally, read_columns, standing_out, tallies_of, with_piles
from bayesmix.data.recording import Recording, observe
from bayesmix.data.rows import FAR, SMALLEST_GROUP, beyond, find_fences, independent_counts, row_keys, widened
from bayesmix.data.schema import Rows
from bayesmix.data.table import CATEGORY_LIKE, NOT_CHOSEN, Table

_POPULATION = 0.2  # one row that makes this share of the table is a group of its own, and no slip


def without_arguments(table: Table, weights: Floats | None, errors: Any) -> Table:
    """Less the columns that were also passed as the weights or as errors."""
    sizes = [each for _, each in errors.items()] if isinstance(errors, dict | pd.DataFrame) else [errors]
    given: list[tuple[str, Any]] = [("the weights", weights), *(("errors", each) for each in sizes)]
    reasons = {}
    for what, values in given:
        for name, column in table.by_name().items() if np.shape(values) == (len(table.values),) else ():
            if pd.Series(column).equals(pd.to_numeric(pd.Series(list(values)), errors="coerce") + 0.0):
                reasons[name] = f"it holds {what}"
    return table.without(reasons if table.named and len(reasons) < table.frame.shape[1] else {})


def without_bookkeeping(
    table: Table, notes: list[Note], weighted: bool = False, has_errors: bool = False
) -> Table:
    """Less its IDs, dates and errors. Without names to go by, or as the only columns, they stay, with a note."""
    columns = table.by_name()
    reasons = {name: why for name, column in columns.items() if (why := bookkeeping_reason(name, column))}
    reasons |= date_columns(columns, reasons)
    # Beside a column of counts, 10, 11, 12 are bins, though 0, 1, 2 and 1, 2, 3 still number the rows.
    bins = {name: each for name, each in columns.items() if name not in reasons or each[0] > 1}
    if not weighted and (counts := frequency_column(bins)):
        text = (
            f"The table looks like a histogram, but each row was fitted as one point. If column {counts} counts the "
            f"cases in each row, pass sample_weight={counts!r}."
        )
        notes.append(Note("histogram", text, column=counts))
        return table.without({name: why for name, why in reasons.items() if name not in bins})
    if not table.named or len(reasons) == len(columns) + table.categorical.shape[1]:
        reasons = {}
    if errors := error_columns(columns):
        reasons |= {name: f"it is the error of {of}" for name, of in errors.items()}
        given = {of: name for name, of in errors.items()}
        text = f"Left out as measurement errors: {listing(errors)}. To allow for them in the fit, pass errors={given!r}."
        notes.append(Note("errors", text, errors=given, routine=has_errors))
    for name, column in columns.items():
        if name not in reasons and len(columns) > 1 and (guess := suspicion(column, name)):
            text = f"Column {name} looks like {guess}, and was used. Leave it out if it is no measurement."
            notes.append(Note("suspect column", text, column=name))
    return table.without(reasons)


def redundant(names: Sequence[str], rows: Rows) -> dict[str, str]:
    """A distant class makes any columns look collinear, so those must be so within the classes too."""
    X, known = rows.fitted_values, rows.known[rows.fitted]
    reasons = redundant_columns(X, list(names))
    if reasons and (known != UNLABELLED).sum() > len(names) + known.max() + 1:
        # From the least values, so that a constant column has residuals of exactly 0.
        residuals = Labelled(X - np.nan_to_num(np.fmin.reduce(X)), known, []).residuals()
        within = redundant_columns(residuals, list(names))
        return {name: why for name, why in reasons.items() if name in within}
    return reasons


def left_out_notes(left_out: Mapping[str, str], categorical: Any) -> list[Note]:
    """Where the engine takes `categorical` columns, the note says how to use those that could be."""
    if not (found := {name: why for name, why in left_out.items() if why != NOT_CHOSEN}):
        return []
    text = f"Left out of the fit: {listing((f'{name} ({why})' for name, why in found.items()), 20)}."
    usable = [name for name, why in found.items() if why in CATEGORY_LIKE and name.lower() != "label"]
    if usable and categorical is not None:
        text += f" To use text or categories, name them, as in categorical={usable[:3]!r}."
    return [Note("left out", text, columns=list(found), routine=True)]


def without_empty(rows: Rows, notes: list[Note]) -> Rows:
    if len(empty := rows.among_fitted(rows.empty)):
        text = (
            f"{count_of(len(empty), 'row')} with no measurement: row {listing(rows.index[empty])}. Such a row cannot "
            "inform the fit, and is labelled by the size of the clusters alone."
        )
        notes.append(Note("empty rows", text, n_rows=len(empty), routine=True))
    return rows.without(rows.empty) if len(empty) else rows


def fences_of(rows: Rows) -> Floats:
    """`find_fences`, with room for each far row that is usual in its own class."""
    X, known = rows.fitted_values, rows.known[rows.fitted]
    fences = find_fences(X)
    for code in np.setdiff1d(known[beyond(X, fences)], UNLABELLED):
        members = X[known == code]
        fences = widened(fences, members[~beyond(members, find_fences(members))])
    return fences


def without_outliers(rows: Rows, far: Bools, notes: list[Note], *, keep: bool) -> tuple[Rows, Ints]:
    """And the positions of the outliers, which stay fitted under `keep`."""
    if len(outliers := rows.among_fitted(far)):
        notes.append(outlier_note(rows.index[outliers], kept=keep))
    return rows if keep else rows.without(far), outliers


def outlier_note(labels: Any, *, kept: bool) -> Note:
    fate = "Kept, as the prior was given" if kept else "Set aside; screen=False keeps such rows in"
    text = (
        f"{count_of(len(labels), 'outlier')} over {FAR:.0f} robust standard deviations out: row {listing(labels)}. "
        f"{fate}. Check for a recording error."
    )
    return Note("outliers", text, n_rows=len(labels))


def with_copies_once(
    rows: Rows, names: Sequence[str], rules: Rules, notes: list[Note], fixed_count: bool
) -> Rows:
    """Copies of a row are no fresh evidence of a cluster, so one of them is fitted. All count in `Rows.copies`."""
    if len(np.unique(rows.fitted_values[:, 0])) == len(rows.fitted):
        return rows
    records = np.column_stack([rows.records, rows.known])[rows.fitted]
    sets = pd.factorize(row_keys(records))[0]
    _, firsts, counts = np.unique(sets, return_index=True, return_counts=True)
    fresh, values = independent_counts(records[firsts], counts), rows.fitted_values[firsts]
    fate = "They count in the shares of the clusters but cannot make one; screen=False counts them in full."
    if fresh.sum() < len(sets):
        text = (
            f"Repeated rows: the {len(sets):,} rows are {fresh.sum():,} rows and their copies. Check for a join or a "
            f"file read twice. {'All count, as n_components is given.' if fixed_count else fate}"
        )
        # Weights ask for copies.
        notes.append(Note("copies", text, routine=fixed_count and bool(rows.counts.max() > 1)))
        fresh = counts.copy() if fixed_count else fresh
    for at in standing_out(fresh):
        # Rounded or censored rows can be equal by chance.
        recordings = read_columns(tallies_of(names, values.repeat(fresh, axis=0)), rules)
        points = {name: replace(each, piles=()) for name, each in recordings.items()}
        if fresh[at] < _POPULATION * len(sets) and Cells.of(observe(values[[at]], names, points)).exact.any():
            text = (
                f"Ties: {counts[at]:,} identical rows ({listing(f'{value:g}' for value in values[at])}), as in row "
                f"{rows.index[rows.fitted[firsts[at]]]}. Check for duplicates or a default value. {fate}"
            )
            notes.append(Note("copies", text))
            fresh = np.where(np.arange(len(fresh)) == at, 1, fresh)
    kept = pd.Series(sets).groupby(sets).cumcount().to_numpy() < fresh[sets]
    return rows if kept.all() else replace(rows, fitted=rows.fitted[kept], copies=rows.counts)


def flat_classes(
    rows: Rows, tallies: Mapping[str, Tally], recordings: Mapping[str, Recording], notes: list[Note]
) -> dict[str, Recording]:
    """Where a class has one exact value in a column, that value is a pile like any other."""
    known, found = rows.known[rows.fitted], {}
    labels = np.flatnonzero(np.bincount(known + 1)[1:] >= SMALLEST_GROUP - 1)
    classes = [rows.fitted_values[known == code] for code in labels]
    lows, highs = (
        np.reshape([end.reduce(X) for X in classes], (len(labels), len(tallies)))
        for end in (np.fmin, np.fmax)
    )
    for (name, tally), low, high in zip(tallies.items(), lows.T, highs.T, strict=True):
        recording = recordings.get(name, Recording())
        if len(tally.levels) > 1 and len(flat := low[(low == high) & np.equal(*recording.bounds(low))]):
            found[name] = with_piles(recording, flat, tally)
    if found:
        text = (
            f"Constant within a class: {listing(found)}. The fit takes such a value for a narrow interval, so that the "
            "class keeps a variance. Check that the column is a measurement, and not a code for the class."
        )
        notes.append(Note("flat class", text, columns=list(found)))
    return found
