"""From a user's table to the rows that an engine fits, with a record of all that was set aside."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesmix.core.arrays import Bools, Floats, Ints, evenly_spaced
from bayesmix.core.categories import EMPTY, Categories
from bayesmix.core.cells import Cells, Observed, numeric_part
from bayesmix.core.limits import check_size
from bayesmix.core.scaling import robust_spread
from bayesmix.core.summary import count_of, listing
from bayesmix.data import column_choice
from bayesmix.data.categorical import encode, find_levels
from bayesmix.data.codes import find_codes
from bayesmix.data.column_map import ColumnMap
from bayesmix.data.columns import bookkeeping_reason, redundant_columns, suspicion
from bayesmix.data.errors import read_errors
from bayesmix.data.reading import Rules, notes_on_columns, read_columns
from bayesmix.data.recording import Recording, observe, stand_ins, without_codes
from bayesmix.data.rows import FAR, gross_outliers, heavy_ties, surplus_copies
from bayesmix.data.schema import Rows, Schema
from bayesmix.data.table import (
    CATEGORY_LIKE,
    NOT_CHOSEN,
    Table,
    as_table,
)

_POPULATION = 0.2  # one row that makes this share of the table is a group of its own, and no slip
_FEW_EMPTY = 0.02  # of a wide table's cells, which then hardly blur its leading directions
_FEWEST_TIES, _SPREAD_ROWS = 5, 2000


@dataclass(frozen=True)
class Sample:
    """A table made ready for an engine.

    Attributes
    ----------
    rows : every input row, in the used columns
    training : (m, r)
        The fitted rows in the model's columns, with a plausible point in place of each interval: for starts and
        priors, and for the engines that cannot take `cells`.
    grid : (r,)
        The step of each of those columns that lies on a grid and is yet taken as exact, or 0.
    outliers : positions of the gross outliers
    notes : sentences for the user on all of the above
    takes_cells : whether the engine does
    """

    schema: Schema
    rows: Rows
    training: Floats
    grid: Floats
    outliers: Ints
    notes: tuple[str, ...]
    takes_cells: bool = True

    @cached_property
    def observed(self) -> Observed:
        """Every input row as the model sees it."""
        return self.rows.observed(self.schema)

    @cached_property
    def cells(self) -> Cells | None:
        """The fitted rows, unless `training` says all that is known of their numeric cells."""
        rows, projection = self.rows, self.schema.column_map.projection
        if not self.takes_cells:
            return None
        if projection and rows.errors is None:
            points = self.schema.points(rows.values[rows.fitted])
            cells = projection.apply(points)[0] if np.isnan(points).mean() > _FEW_EMPTY else None
        else:
            cells = numeric_part(self.observed)[rows.fitted]
        return cells if isinstance(cells, Cells) else None

    def mapped(self, log_columns: Any, reduce: Any) -> "Sample":
        """With the column map that the two arguments ask for, found from the fitted rows."""
        values = self.rows.values[self.rows.fitted]
        column_map = ColumnMap(column_choice.log_floors(values, self.schema.columns, log_columns))
        points = replace(self.schema, column_map=column_map).points(values) if column_map else self.training
        return self.with_map(replace(column_map, projection=column_choice.projection(points, reduce)))

    def with_map(self, column_map: ColumnMap) -> "Sample":
        if not column_map:
            return self
        schema = replace(self.schema, column_map=column_map)
        training = self.rows.points(schema)
        grid = (
            np.zeros(training.shape[1])
            if column_map.projection
            else self.grid * ~column_map.logged(len(self.grid))
        )
        return replace(self, schema=schema, training=training, grid=grid)

    def collapse_notes(self, variances: Floats, sizes: Floats | Ints) -> list[str]:
        """Whether clusters, in a stack (..., K, d) with sizes (..., K), sit on tied values that are taken as exact.

        Their likelihood then has no bound.
        """
        if not self.schema.columns:
            return []
        some = self.training[evenly_spaced(len(self.training), _SPREAD_ROWS)]
        resolution = np.maximum(self.grid / 5, 1e-8 * robust_spread(some)[1])
        narrow = (variances < resolution**2) & (sizes >= _FEWEST_TIES)[..., None]
        shares = narrow.any(axis=-2).reshape(-1, len(self.grid)).mean(axis=0)
        intervals = {name for name, each in self.schema.recordings.items() if each.step or each.piles}
        names = [name for name, share in zip(self.schema.modelled, shares, strict=True) if share > 0.01]
        if not (names := [name for name in names if name not in intervals]):
            return []
        return [
            f"A cluster sits on tied values of column {listing(names)}, so it may be no real group. Give the "
            "column's step with rounding=, or leave it out if it is a code."
        ]


def prepare(
    X: Any,
    *,
    columns: Iterable[object] | None = None,
    screen: bool = True,
    rounding: Any = "auto",
    censoring: Any = "auto",
    errors: Any = None,
    categorical: Any = None,
    log_columns: Any = None,
    reduce: Any = None,
    intervals: bool = False,
    given_prior: bool = False,
    min_rows: int = 2,
) -> Sample:
    """Read and screen a table. A `Sample` is returned as it is, so that several fits can share one.

    Parameters
    ----------
    columns : names, optional
        Use these, even if they look like IDs or years.
    screen : bool
        Whether to set aside bookkeeping, constant and collinear columns, gross outliers, codes and copies of rows.
    rounding : "auto", None, a step, or a mapping from column to step
    censoring : "auto", None, or a mapping from column to (low, high)
    errors : optional
        Known standard deviations of cells, or covariances of rows.
    categorical : names, optional
        The columns to read as categories. An engine that takes them passes its user's list, or an empty one.
    log_columns, reduce : as for `EMMixture`
    intervals : bool
        Whether the engine takes `Sample.cells`. Stated limits and errors give cells in any case, for it to refuse.
    given_prior : bool
        The user wrote a prior for these very columns, and it says what is far. Redundant columns and outliers
        then stay in, and outliers are only pointed out.
    """
    if isinstance(X, Sample):
        return X
    table = as_table(X, columns, categorical)
    check_size(n_features=len(table.columns))
    notes: list[str] = []
    left_out = dict(table.left_out)
    if screen and columns is None:
        left_out |= _bookkeeping(table, notes)
    values, names = _without(table.values, list(table.columns), left_out)
    rules = rules_for(screen, rounding, censoring, errors, intervals)
    coded = find_codes(values, names, notes, as_missing=rules.intervals) if screen else {}
    values = without_codes(values, names, coded)
    used = np.asarray(~np.isnan(values).all(axis=1))
    if len(table.categorical):
        used |= table.categorical.notna().to_numpy().any(axis=1)
    _check_enough_rows(int(used.sum()), min_rows)
    outliers = _find_outliers(values, used, table.index, notes, keep=given_prior) if screen else np.arange(0)
    if screen and names and not given_prior:
        left_out |= redundant_columns(values if used.all() else values[used], names)
        values, names = _without(values, names, left_out)
    table = replace(table, values=values, columns=tuple(names), left_out=left_out)
    check_columns(table, given_prior)
    notes[:0] = left_out_notes(left_out, categorical)
    return read_cells(Screened(table, used, outliers, coded, notes), rules, errors).mapped(
        log_columns, reduce
    )


def left_out_notes(left_out: Mapping[str, str], categorical: Any) -> list[str]:
    """Where the engine takes `categorical` columns, the note says how to use those that could be."""
    if not (found := [f"{name} ({why})" for name, why in left_out.items() if why != NOT_CHOSEN]):
        return []
    usable = [name for name, why in left_out.items() if why in CATEGORY_LIKE and name.lower() != "label"]
    offer = f" To use text or categories, name them, as in categorical={usable[:3]!r}."
    return [f"Left out of the fit: {listing(found, 20)}." + offer * bool(usable and categorical is not None)]


class Screened(NamedTuple):
    """A table less its unused columns and with codes emptied, the rows still `used`, and the notes so far."""

    table: Table
    used: Bools
    outliers: Ints
    coded: dict[str, Recording]
    notes: list[str]


def rules_for(screen: bool, rounding: Any, censoring: Any, errors: Any, intervals: bool) -> Rules:
    rules = Rules(screen, rounding, censoring)
    return rules._replace(intervals=intervals or rules.states_limits or errors is not None)


def read_cells(screened: Screened, rules: Rules, errors: Any, classes: Ints | None = None) -> Sample:
    """Settle which rows count, and how each column was recorded. Rows of different `classes` are never copies."""
    table, used, outliers, coded, notes = screened
    values, names = table.values, table.columns
    known = read_errors(errors, values, table.index, names, table.input_columns)
    levels = find_levels(table.categorical, notes)
    categories = encode(table.categorical, levels)
    _set_aside_empty_rows(values, categories, used, table.index, notes)
    further = [
        each for each in (classes, None if categories is None else categories.codes) if each is not None
    ]
    records: Floats = np.column_stack([values, *further]) if further else values
    # Rows of categories alone repeat by nature.
    rules = rules if names else rules._replace(screen=False)
    if rules.screen:
        _set_aside_repeats(records, used, notes)
    recordings, grid = read_columns(_rows(values, used), names, rules)
    if rules.screen and _set_aside_ties(table, records, used, recordings if rules.intervals else {}, notes):
        recordings, grid = read_columns(values[used], names, rules)
    notes += notes_on_columns(_rows(values, used), names, recordings, rules)
    for name in set(coded) & set(names):
        recordings[name] = replace(recordings.get(name, Recording()), codes=coded[name].codes)
    steps = {name: each.step for name, each in recordings.items() if each.step}
    kept = recordings if rules.intervals else {}
    return Sample(
        Schema(table.input_columns, names, table.named, table.left_out, levels, steps, kept),
        Rows(values, fitted=np.flatnonzero(used), errors=known, categories=categories, index=table.index),
        stand_ins(_rows(values, used), names, recordings),
        grid,
        outliers,
        tuple(notes),
        rules.intervals,
    )


def _rows(values: Floats, used: Bools) -> Floats:
    return values if used.all() else values[used]


def measurements(X: Any, notes: list[str] | None = None, categorical: Any = None) -> Table:
    """The numeric columns of `X` less its IDs, years and known classes, as a fit chooses them."""
    table = as_table(X, None, categorical)
    left_out = table.left_out | _bookkeeping(table, [] if notes is None else notes)
    values, names = _without(table.values, list(table.columns), left_out)
    return replace(table, values=values, columns=tuple(names), left_out=left_out)


def _without(values: Floats, names: list[str], left_out: Mapping[str, str]) -> tuple[Floats, list[str]]:
    kept = [position for position, name in enumerate(names) if name not in left_out]
    return (
        (values, names)
        if len(kept) == len(names)
        else (values[:, kept], [names[position] for position in kept])
    )


def _check_enough_rows(n_rows: int, min_rows: int) -> None:
    if n_rows < min_rows:
        raise ValueError(
            f"X has {count_of(n_rows, 'row')} with a measurement ({count_of(n_rows, 'sample')}), and this fit needs "
            f"at least {min_rows}. If X is one feature, pass it as a column."
        )


def check_columns(table: Table, given_prior: bool) -> None:
    values, names, left_out = table.values, table.columns, table.left_out
    if not names and not len(table.categorical):
        why = listing(f"{name!r}: {reason}" for name, reason in left_out.items())
        raise ValueError(f"No column is left to fit ({why}). A mixture needs a measurement that varies.")
    empty = np.isnan(values).all(axis=0)
    if empty.any() and not given_prior:
        raise ValueError(f"Column {names[np.argmax(empty)]!r} is empty. Remove it.")


def _bookkeeping(table: Table, notes: list[str]) -> dict[str, str]:
    """Columns to leave out as IDs and the like. Without names to go by, or as the only ones, they get a note."""
    columns = dict(zip(table.columns, table.values.T, strict=True))
    reasons = {name: why for name, column in columns.items() if (why := bookkeeping_reason(name, column))}
    if not table.named or len(reasons) == len(columns) + table.categorical.shape[1]:
        reasons = {}
    for name, column in columns.items():
        if name not in reasons and len(columns) > 1 and (guess := suspicion(column, name)):
            notes.append(
                f"Column {name} looks like {guess}, and was used. Leave it out if it is no measurement."
            )
    return reasons


def _find_outliers(values: Floats, used: Bools, index: pd.Index, notes: list[str], *, keep: bool) -> Ints:
    outliers = gross_outliers(values)
    if len(outliers):
        used[outliers] = keep
        fate = (
            "Kept in the fit, as the prior was given"
            if keep
            else "Set aside from the fit, and labelled from it"
        )
        notes.append(
            f"{count_of(len(outliers), 'outlier')} over {FAR:.0f} robust standard deviations out: row "
            f"{listing(index[outliers])}. {fate}. Check for a recording error"
            + ("." if keep else "; screen=False keeps such rows in.")
        )
    return outliers


def _set_aside_empty_rows(
    values: Floats, categories: Categories | None, used: Bools, index: pd.Index, notes: list[str]
) -> None:
    empty = np.isnan(values).all(axis=1) & (categories is None or (categories.codes == EMPTY).all(axis=1))
    if empty.any():
        used &= ~empty
        notes.append(
            f"{count_of(int(empty.sum()), 'row')} with no measurement: row {listing(index[empty])}. "
            "Such a row cannot inform the fit, and is labelled by the size of the clusters alone."
        )


def _set_aside_repeats(records: Floats, used: Bools, notes: list[str]) -> None:
    n_rows, copies = used.sum(), surplus_copies(_rows(records, used))
    if len(copies):
        used[np.flatnonzero(used)[copies]] = False
        notes.append(
            f"Repeated rows: the {n_rows:,} rows are {used.sum():,} rows and their duplicates. Copies are no fresh "
            "evidence, so the fit counts them once and labels them all. Check for a join or a file read twice; "
            "screen=False counts every copy."
        )


def _set_aside_ties(
    table: Table, records: Floats, used: Bools, recordings: dict[str, Recording], notes: list[str]
) -> bool:
    """Rounded or censored rows can be equal by chance. Others are copies of one record, unless they are very many."""
    without_piles = {name: replace(each, piles=()) for name, each in recordings.items()}
    rows, n_notes = np.flatnonzero(used), len(notes)
    for copies in heavy_ties(_rows(records, used)):
        tied = rows[copies]
        row = table.values[tied[:1]]
        reading = recordings if len(tied) >= _POPULATION * len(rows) else without_piles
        if Cells.of(observe(row, table.columns, reading)).exact.any():
            used[tied[1:]] = False
            notes.append(
                f"Ties: {len(tied):,} identical rows ({listing(f'{value:g}' for value in row[0])}), at row "
                f"{listing(table.index[tied], 4)}. The fit counts them once and labels them all. Check for "
                "duplicates or a default value; screen=False counts every copy."
            )
    return len(notes) > n_notes
