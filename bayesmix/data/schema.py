"""A table's rows, and the schema that was found from the first table and reads every later one."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.util import hash_pandas_object

from bayesmix.core.arrays import Bools, Floats, Ints
from bayesmix.core.categories import EMPTY, Categories
from bayesmix.core.cells import Cells, Observed, with_categories
from bayesmix.core.exceptions import Note
from bayesmix.core.mixture import Mixtures
from bayesmix.core.summary import listing
from bayesmix.data.categorical import decode, encode
from bayesmix.data.column_map import ColumnMap
from bayesmix.data.columns import codes_to_erase
from bayesmix.data.errors import read_errors
from bayesmix.data.labels import UNLABELLED
from bayesmix.data.recording import Recording, observe, stand_ins
from bayesmix.data.rows import beyond, row_keys
from bayesmix.data.table import Table, as_frame, as_table, for_rows, warn_if_columns_reordered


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
    ranges : each column's least and greatest fitted value, and the step of any even grid, however fine
    finds_codes : whether a code for missing that lies apart from those is read as empty
    fences : each column's ends for gross outliers; none if the fit sets no outlier aside
    """

    input_columns: tuple[str, ...]
    columns: tuple[str, ...]
    named: bool
    left_out: dict[str, str]
    levels: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    rounding: dict[str, float] = field(default_factory=dict)
    recordings: dict[str, Recording] = field(default_factory=dict)
    column_map: ColumnMap = field(default_factory=ColumnMap)
    ranges: dict[str, tuple[float, ...]] = field(default_factory=dict)
    finds_codes: bool = False
    fences: dict[str, tuple[float, ...]] = field(default_factory=dict)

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

    def read(self, X: Any, reader: str = "the fit", notes: list[Note] | None = None) -> Table:
        """The used columns of a later table, with codes emptied. A code that is new gets a note, by `record`."""
        table = as_table(self._with_names(X, reader), self.columns, list(self.levels))
        table = table.emptied({name: each.codes for name, each in self.recordings.items()})
        for name, column in table.by_name().items() if self.finds_codes else ():
            table = table.emptied({name: codes_to_erase(name, column, notes, self.ranges[name][:2])})
        return table

    def _with_names(self, X: Any, reader: str) -> pd.DataFrame:
        """Columns are matched by name where `X` has the fit's names, and else by position."""
        frame, named = as_frame(X)
        if named and (self.named or set(self.used) <= set(frame.columns)):
            return frame
        orders = {names for names in (self.input_columns, self.used) if len(names) == frame.shape[1]}
        if len(orders) > 1:
            raise ValueError(
                f"X has no column names, and could be in the order of the fitted table ({listing(self.input_columns)}) "
                f"or in that of columns= ({listing(self.used)}). Name them: pd.DataFrame(X, columns=[...])."
            )
        if not orders:
            raise ValueError(
                f"X has {frame.shape[1]} features, but {reader} is expecting {len(self.input_columns)} features as "
                f"input ({listing(self.input_columns)}). Reshape your data with X.reshape(1, -1) if it is one row."
            )
        warn_if_columns_reordered(X, frame.columns, names := orders.pop())
        return frame.set_axis(names, axis=1)

    def rows(
        self, X: Any, errors: Any = None, reader: str = "the fit", notes: list[Note] | None = None
    ) -> "Rows":
        """A later table, read as the first was, with any known `errors`."""
        table = self.read(X, reader, notes)
        errors = for_rows(errors, X, table.frame, "errors")
        return Rows(
            table.values,
            errors=read_errors(errors, table.values, table.index, self.columns, self.input_columns),
            categories=encode(table.categorical, self.levels, notes),
            index=table.index,
        )

    def as_input(self, rows: "Rows") -> pd.DataFrame:
        """Rows in the used columns, as a table like the one that was fitted."""
        table = pd.DataFrame(rows.values, columns=list(self.columns))
        if rows.categories is not None:
            table = table.join(decode(rows.categories, self.levels))
        return table.reindex(columns=list(self.input_columns))

    def with_fences(self, fences: Floats) -> "Schema":
        """From an array (2, d)."""
        return replace(self, fences=dict(zip(self.columns, map(tuple, fences.T.tolist()), strict=True)))

    def outliers(self, values: Floats) -> Bools:
        """Which rows the fit would have set aside as gross outliers."""
        return beyond(values, self.fence_array)

    @property
    def fence_array(self) -> Floats:
        """(2, d)."""
        return np.reshape([self.fences.get(name, (-np.inf, np.inf)) for name in self.columns], (-1, 2)).T

    def cells(self, values: Floats, errors: Floats | None = None) -> Observed:
        """What is known of each numeric cell, in the table's own columns."""
        return observe(values, self.columns, self.recordings, errors)

    def observe(self, X: Any, errors: Any = None, reader: str = "the fit") -> Observed:
        """A later table as the model sees it."""
        return self.rows(X, errors, reader).observed(self)

    def points(self, values: Floats, *, to_project: bool = False) -> Floats:
        """A plausible point for each row after any logs, with tied values spread over their intervals.

        A projection takes a value at a limit as it is, so the points `to_project` are not spread past one.
        """
        spread = {name: Recording(step) for name, step in self.rounding.items()} | self.recordings
        if to_project:
            closed = {name: replace(each, floor=-np.inf, ceiling=np.inf) for name, each in spread.items()}
            points = stand_ins(values, self.columns, closed)
            zeros = self.column_map.logged(len(self.columns)) & (values <= 0)
            return self.column_map.logs(np.where(zeros, 0, points))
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
        """Simulated rows (..., n, r) of the model, as they would be written down: with the table's grids and limits.

        With `like`, which has n rows, they get its errors too.
        """
        values = self.column_map.undo(tables, rng)
        if (
            like
            and (errors := replace(Cells.of(like.values), errors=like.errors).error_covariances) is not None
        ):
            variances, axes = np.linalg.eigh(errors)
            noise = np.sqrt(variances.clip(0)) * rng.standard_normal(values.shape)
            values += np.einsum("nij,...nj->...ni", axes, noise)
        for at, name in enumerate(self.columns):
            recording, column = self.recordings.get(name, Recording()), values[..., at]
            low, high, step = self.ranges.get(name, (-np.inf, np.inf, 0.0))
            if (floor := self.column_map.log_floors.get(at)) is not None:
                column = np.where(column > floor, column, 0.0 if low <= 0 else column.clip(step))
            recording = replace(recording, step=recording.step or step)
            # A limit may lie off the grid. A file from before `ranges` has only its rows to show where that is.
            origin = high if low <= recording.floor and not recording.is_scale else low
            if np.isinf(origin):
                origin = 0.0 if like is None else float(np.fmax.reduce(like.values[:, at]))
            is_count = recording.step > 0 and low >= 0 and low % 1 == 0
            values[..., at] = recording.record(column, origin).clip(0 if is_count else None, np.inf)
        return values

    def describe(self) -> str:
        lines = [f"Columns used: {listing(self.columns, 40)}."] if self.columns else []
        if self.logged:
            lines.append(f"On a log scale: {listing(self.logged, 40)}.")
        if self.column_map.projection:
            lines.append(f"The mixture is fitted in their {len(self.modelled)} leading directions.")
        if self.levels:
            lines.append(f"Categorical columns: {listing(self.levels, 40)}.")
        if self.left_out:
            reasons = [f"{name} ({why})" for name, why in self.left_out.items()]
            lines.append(f"Left out: {listing(reasons, 40)}.")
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
        A row of whole weight is there that many times, unless the engine takes `weights`.
    errors : None, or the known error variances (n, d) or covariances (n, d, d)
    weights : None, or how many times each fitted row counts
    categories : the cells of any categorical columns
    index : the table's; by default the positions
    copies : None, or `counts` where some copies are not among the fitted rows
    """

    values: Floats
    known: Ints = None  # type: ignore[assignment]
    fitted: Ints = None  # type: ignore[assignment]
    errors: Floats | None = None
    weights: Floats | None = None
    categories: Categories | None = None
    index: pd.Index = None
    copies: Floats | None = None

    def __post_init__(self) -> None:
        n_rows = len(self.values)
        for name, default in (
            ("known", np.full(n_rows, UNLABELLED)),
            ("fitted", np.arange(n_rows)),
            ("index", pd.RangeIndex(n_rows)),
        ):
            if getattr(self, name) is None:
                object.__setattr__(self, name, default)

    @property
    def counts(self) -> Floats:
        """How many times each row counts in the shares of the clusters: 0 if it was set aside."""
        return self._times_fitted if self.copies is None else self.copies

    @property
    def _times_fitted(self) -> Floats:
        times = np.bincount(self.fitted, minlength=len(self.values)).astype(float)
        return times if self.weights is None else times * self.weights

    @property
    def fitted_values(self) -> Floats:
        """`values[fitted]`, without a copy where those are the same."""
        whole = np.array_equal(self.fitted, np.arange(len(self.values)))
        return self.values if whole else self.values[self.fitted]

    @property
    def empty(self) -> Bools:
        """The rows with no measurement."""
        unanswered = self.categories is None or (self.categories.codes == EMPTY).all(axis=1)
        return np.asarray(np.isnan(self.values).all(axis=1) & unanswered)

    @property
    def records(self) -> Floats:
        """The cells of both kinds, side by side."""
        return self.values if self.categories is None else np.hstack([self.values, self.categories.codes])

    def among_fitted(self, marked: Bools) -> Ints:
        """The positions of the marked rows that are fitted, once each."""
        return np.unique(self.fitted[marked[self.fitted]])

    def without(self, dropped: Bools) -> "Rows":
        """With these rows no longer fitted."""
        return replace(self, fitted=self.fitted[~dropped[self.fitted]])

    def take(self, positions: Ints) -> "Rows":
        """Some rows, in this order, all of which count as fitted."""
        parts = self.values, self.known, None, self.errors, self.weights, self.categories, self.index
        return Rows(*(None if part is None else part[positions] for part in parts))  # type: ignore[arg-type]

    def observed(self, schema: Schema) -> Observed:
        """Every row as the model sees it."""
        return self.mapped(schema)[0]

    def mapped(self, schema: Schema) -> tuple[Observed, Floats]:
        """`observed`, and what each row adds to its log density in the model's columns."""
        cells, log_change = schema.column_map.apply(schema.cells(self.values, self.errors))
        return with_categories(cells, self.categories), log_change

    def points(self, schema: Schema) -> Floats:
        """A plausible point in the model's columns for each fitted row. Empty cells may stay so."""
        projection = schema.column_map.projection
        points = schema.points(self.fitted_values, to_project=bool(projection))
        return points if projection is None else projection.points(points)

    @property
    def coords(self) -> dict[str, Any]:
        """For xarray: the fitted rows' labels, and their positions if those differ."""
        if len(np.unique(self.fitted)) < len(self.fitted):
            return {"row": np.arange(len(self.fitted)), "position": self.fitted}
        if row_names(self.index) is None:
            return {"row": self.fitted}
        return {"row": self.index[self.fitted].rename(None), "position": self.fitted}

    def fitted_cells(self, schema: Schema) -> dict[str, np.ndarray]:
        """For ArviZ: the fitted rows' numbers in the model's columns, and the codes of any categories."""
        codes = {} if self.categories is None else {"categories": self.categories.codes[self.fitted]}
        return {"X": schema.column_map.points(self.fitted_values), **codes}

    def positions_of(self, other: "Rows") -> Ints | None:
        """Where each of `other` is among these rows, by its index and its cells; None unless that is clear for all."""
        indexed = row_names(other.index) is not None and other.index.isin(self.index).all()
        same = np.array_equal(other.records, self.records, equal_nan=True)
        if same and (not indexed or other.index.equals(self.index)):
            return np.arange(len(self.values))
        own, theirs = (row_keys(x.records) ^ hash_pandas_object(x.index).values for x in (self, other))
        found = pd.Index(own).get_indexer(theirs) if pd.Index(own).is_unique else np.array([-1])
        return found if found.min() >= 0 else None

    def with_shares(self, mixtures: Mixtures, schema: Schema) -> Mixtures:
        """Mixtures of the fitted rows, with weights that count their other copies too."""
        if self.copies is None:
            return mixtures
        fitted, sets = self._times_fitted, pd.factorize(row_keys(self.records))[0]
        surplus, firsts = np.bincount(sets, self.copies - fitted), np.unique(sets, return_index=True)[1]
        cells, surplus = self.take(firsts[surplus > 0]).observed(schema), surplus[surplus > 0]
        sizes, extra = mixtures.weights * fitted.sum(), np.tile(surplus * 1.0, (len(mixtures.weights), 1))
        if len(sizes) > 1:
            # Draws and replicates also carry the chance in the numbers of copies.
            extra = np.random.default_rng(0).gamma(extra)
        for rows, shares in mixtures.responsibilities(cells):
            sizes += (shares[:, : sizes.shape[1]] @ extra[:, rows, None])[..., 0]
        sizes *= (1 - mixtures.noise_weight) / sizes.sum(axis=1, keepdims=True)
        return replace(mixtures, weights=sizes)


def row_names(index: pd.Index) -> pd.Index | None:
    """The index, or None where positions serve: it is the positions, or cannot be a coordinate."""
    usable = index.is_unique and index.nlevels == 1
    return index if usable and not index.equals(pd.RangeIndex(len(index))) else None
