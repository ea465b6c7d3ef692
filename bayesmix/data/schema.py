"""A table's rows, and the schema that was found from the first table and reads every later one."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.categories import Categories
from bayesmix.core.cells import Cells, Observed, numeric_part, with_categories
from bayesmix.core.summary import listing
from bayesmix.data.categorical import encode
from bayesmix.data.column_map import ColumnMap
from bayesmix.data.errors import read_errors
from bayesmix.data.labels import UNLABELLED
from bayesmix.data.recording import Recording, as_recorded, observe, stand_ins, without_codes
from bayesmix.data.row_labels import row_coordinate, row_names
from bayesmix.data.table import Table, as_frame, as_table, warn_if_columns_reordered

_FEW_AT_LIMITS = 0.05  # of the rows; more may be a cluster, whose place the rows do not show


@dataclass(frozen=True)
class Schema:
    """What each column of a fit is, and how it reaches the model.

    Attributes
    ----------
    columns : the numeric columns that are used
    levels : the categories of each categorical column
    rounding : the step of each column that is taken as rounded
    recordings : how each column that is not exact was recorded; none if the engine takes points only
    column_map : from `columns` to the model's own, which are `modelled`
    """

    input_columns: tuple[str, ...]
    columns: tuple[str, ...]
    named: bool
    left_out: dict[str, str]
    levels: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    rounding: dict[str, float] = field(default_factory=dict)
    recordings: dict[str, Recording] = field(default_factory=dict)
    column_map: ColumnMap = field(default_factory=ColumnMap)

    @property
    def used(self) -> tuple[str, ...]:
        """The columns of both kinds. With categorical ones, they are in the input's order."""
        both = {*self.columns, *self.levels}
        return tuple(name for name in self.input_columns if name in both) if self.levels else self.columns

    @property
    def modelled(self) -> tuple[str, ...]:
        return self.column_map.modelled(self.columns)

    @property
    def logged(self) -> list[str]:
        return [self.columns[at] for at in self.column_map.log_floors]

    @property
    def model_name(self) -> str:
        return "Gaussian mixture" if self.columns else "latent class model"

    @property
    def component_name(self) -> str:
        """In the plural."""
        return "Gaussians" if self.columns else "latent classes"

    def read(self, X: Any, reader: str = "the fit") -> Table:
        """The used columns of `X`: by name where both tables have names, and else by position."""
        frame, named = as_frame(X)
        if named and self.named:
            return as_table(frame, self.columns, list(self.levels))
        for names in (self.input_columns, self.used):
            if frame.shape[1] == len(names):
                warn_if_columns_reordered(X, frame.columns, names)
                return as_table(frame.set_axis(names, axis=1), self.columns, list(self.levels))
        raise ValueError(
            f"X has {frame.shape[1]} features, but {reader} is expecting {len(self.input_columns)} features as "
            f"input ({listing(self.input_columns)}). Reshape your data with X.reshape(1, -1) if it is one row."
        )

    def rows(self, X: Any, errors: Any = None, reader: str = "the fit") -> "Rows":
        """A later table, read as the first was, with any known `errors`."""
        table = self.read(X, reader)
        return Rows(
            without_codes(table.values, self.columns, self.recordings),
            errors=read_errors(errors, table.values, table.index, self.columns, self.input_columns),
            categories=encode(table.categorical, self.levels),
            index=table.index,
        )

    def cells(self, values: Floats, errors: Floats | None = None) -> Observed:
        """What is known of each numeric cell, in the table's own columns."""
        return observe(values, self.columns, self.recordings, errors)

    def observe(self, X: Any, errors: Any = None, reader: str = "the fit") -> Observed:
        """A later table as the model sees it."""
        return self.rows(X, errors, reader).observed(self)

    def points(self, values: Floats) -> Floats:
        """A plausible point for each row after any logs, with tied values spread over their intervals."""
        spread = {name: Recording(step) for name, step in self.rounding.items()} | self.recordings
        points = stand_ins(values, self.columns, spread)
        points = points.copy() if self.column_map.log_floors else points
        for at, floor in self.column_map.log_floors.items():
            # Values under a limit are spread on the log scale, where there is room below it.
            limit = spread.get(self.columns[at], Recording())
            floor = max(floor, 0 if limit.is_scale else limit.floor)
            logs = np.where(values[:, at] <= floor, np.log(floor), np.log(points[:, at].clip(floor)))
            points[:, at] = Recording(floor=np.log(floor)).stand_in(logs, np.random.default_rng(at))
        return points

    def recorded(self, tables: Floats, rng: np.random.Generator, like: "Rows | None" = None) -> Floats:
        """Simulated rows (..., n, r) of the model, as they would be written in the table's columns.

        With `like`, which has n rows, they get its errors and its grid.
        """
        values = self.column_map.undo(tables, rng)
        if like is None:
            return values
        pattern = Cells.of(self.cells(like.values, like.errors))
        return as_recorded(
            values.reshape(-1, *like.values.shape), pattern, self.columns, self.recordings, rng
        ).reshape(values.shape)

    def describe(self) -> str:
        lines = [f"Columns used: {listing(self.columns, 40)}."] if self.columns else []
        if self.logged:
            lines.append(f"On a log scale: {listing(self.logged, 40)}.")
        if self.column_map.projection:
            lines.append(f"The mixture is fitted in their {len(self.modelled)} leading directions.")
        if self.levels:
            lines.append(f"Categorical columns: {listing(self.levels, 40)}.")
        if self.left_out:
            lines.append(
                f"Left out: {listing((f'{name} ({why})' for name, why in self.left_out.items()), 40)}."
            )
        return "\n".join(lines)


@dataclass(frozen=True, eq=False)
class Rows:
    """All that belongs to each of a table's n rows, in the table's own columns and units.

    Attributes
    ----------
    values : (n, d)
        As recorded, with NaN for an empty cell.
    known : (n,)
        The code of each row's label, or `UNLABELLED`. By default none has one.
    fitted : the positions of the rows that inform the fit; by default all
    errors : None, or the known error variances (n, d) or covariances (n, d, d)
    weights : None, or how many times each row counts
    categories : the cells of any categorical columns
    index : the table's; by default the positions
    """

    values: Floats
    known: Ints = None  # type: ignore[assignment]
    fitted: Ints = None  # type: ignore[assignment]
    errors: Floats | None = None
    weights: Floats | None = None
    categories: Categories | None = None
    index: pd.Index = None

    def __post_init__(self) -> None:
        n_rows = len(self.values)
        for name, default in (
            ("known", np.full(n_rows, UNLABELLED)),
            ("fitted", np.arange(n_rows)),
            ("index", pd.RangeIndex(n_rows)),
        ):
            if getattr(self, name) is None:
                object.__setattr__(self, name, default)

    def take(self, positions: Ints) -> "Rows":
        """Some rows, in this order, all of which count as fitted."""
        parts = {
            name: getattr(self, name)
            for name in ("values", "known", "errors", "weights", "categories", "index")
        }
        return Rows(**{name: part[positions] for name, part in parts.items() if part is not None})

    def observed(self, schema: Schema) -> Observed:
        """Every row as the model sees it."""
        return self.mapped(schema)[0]

    def mapped(self, schema: Schema) -> tuple[Observed, Floats]:
        """`observed`, and what each row adds to its log density in the model's columns."""
        cells, log_change = schema.column_map.apply(schema.cells(self.values, self.errors))
        return with_categories(cells, self.categories), log_change

    def points(self, schema: Schema) -> Floats:
        """A plausible point in the model's columns for each fitted row. Empty cells may stay so."""
        points, projection = schema.points(self.values[self.fitted]), schema.column_map.projection
        return points if projection is None else projection.points(points)

    @property
    def coords(self) -> dict[str, Any]:
        """For xarray: the fitted rows' labels, and their positions if those differ."""
        if row_names(self.index) is None:
            return {"row": self.fitted}
        return {"row": row_coordinate(self.index, self.fitted), "position": self.fitted}

    def fitted_cells(self, schema: Schema) -> dict[str, np.ndarray]:
        """For ArviZ: the fitted rows' numbers in the model's columns, and the codes of any categories."""
        codes = {} if self.categories is None else {"categories": self.categories.codes[self.fitted]}
        return {"X": schema.column_map.points(self.values[self.fitted]), **codes}

    def holds(self, X: Any, schema: Schema) -> bool:
        """Whether `X` is the table that was fitted, in the columns that were used."""
        given, own = schema.rows(X), self.categories
        if (
            given.categories is not None
            and own is not None
            and not np.array_equal(given.categories.codes, own.codes)
        ):
            return False
        return np.array_equal(given.values, self.values, equal_nan=True)

    def witnesses(self, schema: Schema) -> Floats | None:
        """The fitted rows as points that show the shape of the density, or None if too many cannot."""
        cells = numeric_part(self.observed(schema))
        if not schema.columns or self.errors is not None:
            return None
        if isinstance(cells, Cells) and cells.at_limit.any(axis=1).mean() > _FEW_AT_LIMITS:
            return None
        return self.points(schema)
