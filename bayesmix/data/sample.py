"""From a user's table to the rows that an engine fits, with a record of all that was set aside."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.core.arguments import is_auto
from bayesmix.core.arrays import Bools, Floats, Ints
from bayesmix.core.limits import check_size
from bayesmix.core.summary import count_of, listing
from bayesmix.data.columns import bookkeeping_reason, redundant_columns, suspicion
from bayesmix.data.rounding import grid_step, is_coarse, spread_over_cells
from bayesmix.data.rows import FAR, gross_outliers, heavy_ties, n_standing_out
from bayesmix.data.table import Table, as_frame, as_table, warn_if_columns_reordered


@dataclass(frozen=True)
class Schema:
    """Which columns a fit was given and which it used, so that it can read later tables alike."""

    input_columns: tuple[str, ...]
    columns: tuple[str, ...]
    named: bool
    left_out: dict[str, str]

    def read(self, X: Any, reader: str = "the fit") -> Table:
        """The used columns of `X`: by name where both tables have names, and else by position."""
        frame, named = as_frame(X)
        if named and self.named:
            return as_table(frame, self.columns)
        for names in (self.input_columns, self.columns):
            if frame.shape[1] == len(names):
                warn_if_columns_reordered(X, frame.columns, names)
                return as_table(frame.set_axis(names, axis=1), self.columns)
        raise ValueError(
            f"X has {frame.shape[1]} features, but {reader} is expecting {len(self.input_columns)} features as "
            f"input ({listing(self.input_columns)}). Reshape your data with X.reshape(1, -1) if it is one row."
        )

    def describe(self) -> str:
        lines = [f"Columns used: {listing(self.columns, 40)}."]
        if self.left_out:
            lines.append(
                f"Left out: {listing((f'{name} ({why})' for name, why in self.left_out.items()), 40)}."
            )
        return "\n".join(lines)


@dataclass(frozen=True)
class Sample:
    """A table made ready for an engine. Everything is in the user's units, and NaN is an empty cell.

    Attributes
    ----------
    values : (n, d)
        Every input row, in the used columns. Labels are computed from these.
    fitted : (m,)
        Positions of the rows that inform the fit.
    training : (m, d)
        Those rows, with coarsely rounded columns spread over their cells.
    grid : (d,)
        The step that each column of `training` is still rounded to, or 0.
    rounding : the step of each column that was spread
    outliers : positions of the gross outliers
    notes : sentences for the user on all of the above
    """

    schema: Schema
    index: pd.Index
    values: Floats
    fitted: Ints
    training: Floats
    grid: Floats
    rounding: dict[str, float]
    outliers: Ints
    notes: tuple[str, ...]


def prepare(
    X: Any,
    *,
    columns: Iterable[object] | None = None,
    screen: bool = True,
    rounding: Any = "auto",
    given_prior: bool = False,
    min_rows: int = 2,
) -> Sample:
    """Read and screen a table. A `Sample` is returned as it is, so that several fits can share one.

    Parameters
    ----------
    columns : names, optional
        Use these, even if they look like IDs or years.
    screen : bool
        Whether to set aside bookkeeping, constant and collinear columns, gross outliers and heavy ties.
    rounding : "auto", None, a step, or a mapping from column to step
    given_prior : bool
        The user wrote a prior for these very columns, and it says what is far. Redundant columns and outliers
        then stay in, and outliers are only pointed out.
    """
    if isinstance(X, Sample):
        return X
    table = as_table(X, columns)
    check_size(n_features=len(table.columns))
    notes: list[str] = []
    left_out = dict(table.left_out)
    if screen and columns is None:
        left_out |= _bookkeeping(table, notes)
    values, names = _without(table.values, list(table.columns), left_out)
    used = np.asarray(~np.isnan(values).all(axis=1))
    _check_enough_rows(int(used.sum()), min_rows)
    outliers = _find_outliers(values, used, table.index, notes, keep=given_prior) if screen else np.arange(0)
    if screen and not given_prior:
        left_out |= redundant_columns(values if used.all() else values[used], names)
        values, names = _without(values, names, left_out)
    _check_columns(values, names, left_out, given_prior)
    _set_aside_empty_rows(values, used, table.index, notes)
    if screen:
        _set_aside_ties(values, used, table.index, notes)
    training, grid, spread = _account_for_rounding(
        values if used.all() else values[used], names, rounding, notes
    )
    found = [f"{name} ({why})" for name, why in left_out.items() if columns is None or name in table.columns]
    if found:
        notes.insert(0, f"Left out of the fit: {listing(found, 20)}.")
    schema = Schema(table.input_columns, tuple(names), table.named, left_out)
    return Sample(
        schema, table.index, values, np.flatnonzero(used), training, grid, spread, outliers, tuple(notes)
    )


def measurements(X: Any, notes: list[str] | None = None) -> Table:
    """The numeric columns of `X` less its IDs, years and known classes, as a fit chooses them."""
    table = as_table(X)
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


def _check_columns(values: Floats, names: list[str], left_out: Mapping[str, str], given_prior: bool) -> None:
    if not names:
        why = listing(f"{name!r}: {reason}" for name, reason in left_out.items())
        raise ValueError(f"No column is left to fit ({why}). A mixture needs a measurement that varies.")
    empty = np.isnan(values).all(axis=0)
    if empty.any() and not given_prior:
        raise ValueError(f"Column {names[np.argmax(empty)]!r} is empty. Remove it.")


def _bookkeeping(table: Table, notes: list[str]) -> dict[str, str]:
    """Columns to leave out as IDs and the like. Without names to go by, or as the only ones, they get a note."""
    columns = dict(zip(table.columns, table.values.T, strict=True))
    reasons = {name: why for name, column in columns.items() if (why := bookkeeping_reason(name, column))}
    if not table.named or len(reasons) == len(columns):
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


def _set_aside_empty_rows(values: Floats, used: Bools, index: pd.Index, notes: list[str]) -> None:
    empty = np.isnan(values).all(axis=1)
    if empty.any():
        used &= ~empty
        notes.append(
            f"{count_of(int(empty.sum()), 'row')} with no measurement: row {listing(index[empty])}. "
            "Such a row cannot inform the fit, and is labelled by the size of the groups alone."
        )


def _set_aside_ties(values: Floats, used: Bools, index: pd.Index, notes: list[str]) -> None:
    rows = np.flatnonzero(used)
    for copies in heavy_ties(values if used.all() else values[used]):
        tied = rows[copies]
        used[tied[1:]] = False
        notes.append(
            f"Ties: {len(tied):,} identical rows ({listing(f'{value:g}' for value in values[tied[0]])}), at row "
            f"{listing(index[tied], 4)}. The fit counts them once and labels them all. Check for duplicates or a "
            "default value; screen=False counts every copy."
        )


def _stated_steps(rounding: Any, names: list[str]) -> dict[str, float]:
    if rounding is None or rounding is False:
        return {}
    try:
        if not isinstance(rounding, Mapping):
            rounding = dict(zip(names, np.broadcast_to(rounding, len(names)).tolist(), strict=True))
        steps = {str(name): float(step) for name, step in rounding.items()}
    except (TypeError, ValueError):
        steps = {"": -1.0}
    if not all(name in names and 0 <= step < np.inf for name, step in steps.items()):
        raise ValueError(
            f"rounding={rounding!r} must be 'auto', None, a step, or a mapping from a column ({listing(names)}) "
            "to its step."
        )
    return {name: step for name, step in steps.items() if step > 0}


def _spread(X: Floats, grid: Floats, names: list[str], steps: dict[str, float]) -> tuple[Floats, Floats]:
    # A fixed seed makes the spread part of the data: every method and every random_state sees the same rows.
    X, grid, rng = X.copy(), grid.copy(), np.random.default_rng(0)
    for name, step in steps.items():
        position = names.index(name)
        X[:, position], grid[position] = spread_over_cells(X[:, position], step, rng), 0.0
    return X, grid


def with_ties_spread(sample: Sample, columns: Ints) -> Sample:
    """For columns whose grid seemed fine enough, until a fit put a cluster on one of its values."""
    names = list(sample.schema.columns)
    steps = {names[column]: float(sample.grid[column]) for column in columns}
    training, grid = _spread(sample.training, sample.grid, names, steps)
    note = (
        f"A cluster shrank onto tied values of {listing(f'{name} (step {step:g})' for name, step in steps.items())}, "
        "so the fit was run again with them spread over their rounding interval. If a value there is a code, make "
        "it NaN; rounding=None fits the ties as they are."
    )
    return replace(
        sample, training=training, grid=grid, rounding=sample.rounding | steps, notes=(*sample.notes, note)
    )


def _account_for_rounding(
    X: Floats, names: list[str], rounding: Any, notes: list[str]
) -> tuple[Floats, Floats, dict[str, float]]:
    steps = {} if is_auto(rounding) else _stated_steps(rounding, names)
    grid: Floats = np.zeros(len(names))
    for position, name in enumerate(names):
        column = X[:, position]
        levels, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        grid[position] = grid_step(levels, counts)
        if is_auto(rounding) and is_coarse(levels, counts, grid[position]):
            steps[name] = float(grid[position])
        elif name not in steps and n_standing_out(np.sort(counts)[::-1]):
            notes.append(
                f"Ties: column {name} has the value {levels[counts.argmax()]:g} in {counts.max():,} rows, which can "
                "pass for a group. If it stands for a missing or censored value, make it NaN."
            )
    if not steps:
        return X, grid, steps
    X, grid = _spread(X, grid, names, steps)
    if is_auto(rounding):
        notes.append(
            f"Rounded to a coarse grid: {listing(f'{name} (step {step:g})' for name, step in steps.items())}. The "
            "fit spreads tied values over their rounding interval, so that grid values do not pass for groups. "
            "If they are codes, leave the column out; rounding=None fits them as they are."
        )
    return X, grid, steps
