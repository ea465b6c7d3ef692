"""From a user's table to the rows that an engine fits, with a record of all that was set aside."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.core.arguments import is_auto
from bayesmix.core.arrays import Floats, Ints, evenly_spaced
from bayesmix.core.cells import Cells, Observed, numeric_part, values_of
from bayesmix.core.exceptions import Note
from bayesmix.core.limits import check_size
from bayesmix.core.scaling import robust_spread
from bayesmix.core.summary import count_of, listing
from bayesmix.data import column_choice, screening
from bayesmix.data.categorical import encode, find_levels
from bayesmix.data.column_map import ColumnMap
from bayesmix.data.columns import codes_to_erase
from bayesmix.data.errors import read_errors
from bayesmix.data.labels import UNLABELLED, read_classes
from bayesmix.data.reading import Rules, Tally, notes_on_columns, read_columns, tallies_of
from bayesmix.data.recording import Recording, stand_ins
from bayesmix.data.rows import SMALLEST_GROUP, read_weights, repeated, widened
from bayesmix.data.schema import Rows, Schema
from bayesmix.data.table import Table, as_frame, as_table, for_rows

_FEW_EMPTY = 0.02  # of a wide table's cells, which then hardly blur its leading directions


@dataclass(frozen=True)
class Sample:
    """A table made ready for an engine.

    Attributes
    ----------
    rows : every input row, in the used columns
    training : (m, r)
        The fitted rows in the model's columns, with a plausible point in place of each interval: for starts and
        priors, and for the engines that cannot take `cells`.
    outliers : positions of the gross outliers
    notes : on all of the above
    takes_cells : whether the engine does
    spreads_ties : false if the user said not to look for rounding
    """

    schema: Schema
    rows: Rows
    training: Floats
    outliers: Ints = field(default_factory=lambda: np.arange(0))
    notes: tuple[Note, ...] = ()
    takes_cells: bool = True
    spreads_ties: bool = False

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
            points = self.schema.points(rows.fitted_values, to_project=True)
            cells = projection.apply(points)[0] if np.isnan(points).mean() > _FEW_EMPTY else None
        else:
            cells = numeric_part(self.observed)[rows.fitted]
        return cells if isinstance(cells, Cells) else None

    @cached_property
    def spread(self) -> tuple[Floats, Cells | None]:
        """`training` and `cells`, with the ties that are still points spread over their intervals.

        Clusters are many steps wide there, so the intervals' likelihood would change nothing. But under a prior that
        learns how narrow clusters are, each tied value would become one.
        """
        moved, cells, rng = self.training.copy(), self.cells, np.random.default_rng(1)
        for column in moved.T if self.spreads_ties else ():
            # A pair of equal values is too little to hold a cluster.
            if (tally := Tally.of(column)).counts.max(initial=0) > 2:
                column[:] = tally.grid.stand_in(column, rng)
        chosen = True if cells is None else cells.exact
        if cells is not None:
            shift = np.where(chosen, np.nan_to_num(moved - self.training), 0)
            cells = Cells(cells.values + shift, cells.low + shift, cells.high + shift, cells.errors)
        return np.where(chosen, moved, self.training), cells

    def for_evidence(self) -> tuple[Floats, Cells | None, Floats]:
        """`training` and `cells`, never `spread`, and what the column map adds to each fitted row's log density.

        Under a projection, a row with empty cells stands at its expected scores.
        """
        rows, column_map = self.rows.take(self.rows.fitted), self.schema.column_map
        as_points = column_map.projection is not None and rows.errors is None
        observed, changes = column_map.apply(self.schema.cells(rows.values, rows.errors), as_points=as_points)
        return (values_of(observed), None, changes) if as_points else (self.training, self.cells, changes)

    def mapped(self, log_columns: Any, reduce: Any) -> "Sample":
        """With the column map that the two arguments ask for, found from the fitted rows."""
        values = self.rows.fitted_values
        column_map = ColumnMap(column_choice.log_floors(values, self.schema.columns, log_columns))
        schema = replace(self.schema, column_map=column_map)
        points = self.training if reduce is None else schema.points(values, to_project=True)
        return self.with_map(replace(column_map, projection=column_choice.projection(points, reduce)))

    def with_map(self, column_map: ColumnMap) -> "Sample":
        if not column_map:
            return self
        schema, notes = replace(self.schema, column_map=column_map), self.notes
        if logged := schema.logged:
            text = f"Fitted on a log scale: {listing(logged, 20)}."
            notes += (Note("logs", text, columns=logged, routine=True),)
        return replace(self, schema=schema, training=self.rows.points(schema), notes=notes)

    def collapse_notes(self, variances: Floats, sizes: Floats | Ints) -> list[Note]:
        """Whether clusters, in a stack (..., K, d) with sizes (..., K), sit on tied values that are taken as exact.

        Their likelihood then has no bound.
        """
        schema, names = self.schema, []
        spreads = robust_spread(self.training[evenly_spaced(len(self.training), 2000)])[1]
        for at, name in enumerate(schema.modelled):
            recording = schema.recordings.get(name, Recording())
            step = 0.0 if name in schema.rounding else schema.ranges.get(name, (0.0,))[-1]
            narrow = (variances[..., at] < max(step / 5, 1e-8 * spreads[at]) ** 2) & (sizes >= SMALLEST_GROUP)
            if narrow.any(axis=-1).mean() > 0.01 and not (recording.step or recording.piles):
                names.append(name)
        text = (
            f"A cluster sits on tied values of column {listing(names)}, so it may be no real group. Give the "
            "column's step with rounding=, or leave it out if it is a code."
        )
        return [Note("ties", text, columns=names)] if names else []


def prepare(
    X: Any,
    *,
    columns: Iterable[object] | None = None,
    screen: bool = True,
    rounding: Any = "auto",
    censoring: Any = "auto",
    errors: Any = None,
    sample_weight: Any = None,
    categorical: Any = None,
    log_columns: Any = None,
    reduce: Any = None,
    classes: Ints | None = None,
    most_unlabelled: int | None = None,
    intervals: bool = False,
    takes_weights: bool = False,
    given_prior: bool = False,
    fixed_count: bool = False,
    as_recorded: bool = False,
    min_rows: int = 2,
    notes: Iterable[Note] = (),
) -> Sample:
    """Read and screen a table. A `Sample` is returned as it is, so that several fits can share one.

    Parameters
    ----------
    columns, screen, rounding, censoring, errors, sample_weight, log_columns, reduce : as for `EMMixture`
    categorical : names, optional
        The columns to read as categories. An engine that takes them passes its user's list, or an empty one.
    classes : (n,), optional
        For a classifier, each row's code or `UNLABELLED`. What is odd in the whole table may be usual in one class.
    most_unlabelled : int, optional
        Any further unlabelled rows are treated as of weight 0.
    intervals, takes_weights : bool
        Whether the engine takes `Sample.cells`, and `Rows.weights`. Stated limits and errors give cells in any case,
        for it to refuse.
    given_prior : bool
        The user wrote a prior for these very columns, and it says what is far. Redundant columns and outliers
        then stay in, and outliers are only pointed out.
    fixed_count : bool
        The number of components is given, so that repeated rows cannot add to it, and all count.
    as_recorded : bool
        The model cannot collapse on tied values, so that nothing is inferred from them.
    notes : those that the fit has so far
    """
    if isinstance(X, Sample):
        return X
    table, found = as_table(X, columns, categorical), list(notes)
    check_size(n_features=len(table.columns))
    weights = read_weights(for_rows(sample_weight, X, table.frame, "sample_weight"), table.index)
    errors = for_rows(errors, X, table.frame, "errors")
    fitted, in_full = repeated(weights, table.values.shape, takes_weights)
    if classes is not None and most_unlabelled is not None:
        spare = np.random.default_rng(0).permutation(np.flatnonzero(classes[fitted] == UNLABELLED))
        fitted = np.delete(fitted, spare[most_unlabelled:])
    rounding = None if as_recorded and is_auto(rounding) else rounding
    rules = Rules(screen and not as_recorded, rounding, censoring)
    rules = rules._replace(intervals=intervals or rules.states_limits or errors is not None)

    if columns is None:
        table = screening.without_arguments(table, weights, errors)
    if columns is None and screen:
        table = screening.without_bookkeeping(table, found, weights is not None, errors is not None)
    judged = table.by_name() if screen else {}
    codes = {name: codes_to_erase(name, each, found, erase=rules.intervals) for name, each in judged.items()}
    table = table.emptied(codes)
    levels = find_levels(table.categorical.iloc[fitted if len(table.categorical) else []], found)
    categories = encode(table.categorical, levels, [])
    rows = Rows(table.values, fitted=fitted, categories=categories, index=table.index)
    rows = rows if classes is None else replace(rows, known=classes)
    rows = screening.without_empty(rows, found)
    _check_enough_rows(len(rows.fitted), min_rows)
    schema = Schema(table.input_columns, table.columns, table.named, {}, levels, finds_codes=bool(screen))
    schema = schema.with_fences(screening.fences_of(rows)) if screen else schema
    rows, outliers = screening.without_outliers(rows, schema.outliers(rows.values), found, keep=given_prior)
    if screen and table.columns and not given_prior:
        table = table.without(screening.redundant(table.columns, rows))
    _check_columns(table, given_prior)
    found[:0] = screening.left_out_notes(table.left_out, categorical)

    fences = {} if given_prior else schema.fences
    schema = replace(schema, columns=table.columns, left_out=table.left_out, fences=fences)
    errors = read_errors(errors, table.values, table.index, table.columns, table.input_columns)
    rows = replace(rows, values=table.values, errors=errors)
    # Rows of categories alone repeat by nature, and so do those that only stand in for fractional weights.
    if rules.screen and table.columns and (weights is None or in_full or not (weights % 1).any()):
        rows = screening.with_copies_once(rows, table.columns, rules, found, fixed_count)
    sample = _with_recordings(schema, rows, rules, codes, found)
    sample = replace(sample, outliers=outliers).mapped(log_columns, reduce)
    return sample if weights is None or in_full else _with_weights(sample, weights, np.bincount(fitted))


def _with_recordings(
    schema: Schema, rows: Rows, rules: Rules, codes: Mapping[str, Any], notes: list[Note]
) -> Sample:
    """Settle how each column was recorded, from the rows that count."""
    names, tallies = schema.columns, tallies_of(schema.columns, rows.fitted_values)
    recordings = read_columns(tallies, rules)
    notes += notes_on_columns(tallies, recordings, rules)
    if rules.screen:
        recordings |= screening.flat_classes(rows, tallies, recordings, notes)
    training = stand_ins(rows.fitted_values, names, recordings)
    for name in filter(codes.get, names):
        recordings[name] = replace(recordings.get(name, Recording()), codes=codes[name])
    steps = {name: each.step for name, each in recordings.items() if each.step}
    ranges = {
        name: (*(each.levels[[0, -1]].tolist() if len(each.levels) else (0.0, 0.0)), each.step)
        for name, each in tallies.items()
    }
    schema = replace(schema, rounding=steps, recordings=recordings if rules.intervals else {}, ranges=ranges)
    looks = rules.rounding is not None and rules.rounding is not False
    return Sample(schema, rows, training, np.arange(0), tuple(notes), rules.intervals, looks)


def _with_weights(sample: Sample, weights: Floats, n_repeats: Ints) -> Sample:
    """Each row once, with its weight, and with the middle one of the `n_repeats` points that stood in for it."""
    rows = sample.rows
    once, firsts, counts = np.unique(rows.fitted, return_index=True, return_counts=True)
    copies = None if rows.copies is None else weights * (rows.copies > 0)
    weights[once] = np.where(counts < n_repeats[once], counts, weights[once])
    rows = replace(rows, fitted=once, weights=weights, copies=copies)
    return replace(sample, rows=rows, training=sample.training[firsts + counts // 2])


def prepare_batch(
    X: Any, schema: Schema, *, sample_weight: Any = None, errors: Any = None, reader: str = "the fit"
) -> Sample:
    """A later table to learn from, read as the first was. Far rows that make a group widen the schema's fences."""
    notes: list[Note] = []
    rows = schema.rows(X, errors, reader, notes)
    frame = as_frame(X)[0] if isinstance(sample_weight, str | pd.Series) else pd.DataFrame()
    weights = read_weights(for_rows(sample_weight, X, frame, "sample_weight"), rows.index)
    rows = replace(rows, fitted=repeated(weights, rows.values.shape, False)[0])
    rows = screening.without_empty(rows, notes)
    far = rows.fitted[schema.outliers(rows.values)[rows.fitted]]
    if len(far) >= SMALLEST_GROUP:
        schema = schema.with_fences(widened(schema.fence_array, rows.values[far]))
    rows, outliers = screening.without_outliers(rows, schema.outliers(rows.values), notes, keep=False)
    return Sample(schema, rows, rows.points(schema), outliers, tuple(notes))


def read_labelled(X: Any, y: Any, **options: Any) -> tuple[Sample, np.ndarray, Ints]:
    """`prepare` for a classifier: the sample, the classes, and the code of every input row."""
    classes, codes = read_classes(y, len(as_frame(X)[0]))
    sample = prepare(X, classes=codes, **options)
    if len(absent := np.setdiff1d(np.arange(len(classes)), codes[sample.rows.fitted])):
        raise ValueError(
            f"No row of class {classes.tolist()[absent[0]]!r} has a measurement and a weight. Drop it."
        )
    return sample, classes, codes


def measurements(X: Any, notes: list[Note] | None = None) -> Table:
    """The numeric columns of `X` less its IDs, years, errors and known classes, as a fit chooses them."""
    return screening.without_bookkeeping(as_table(X), [] if notes is None else notes)


def _check_enough_rows(n_rows: int, min_rows: int) -> None:
    if n_rows < min_rows:
        raise ValueError(
            f"X has {count_of(n_rows, 'row')} with a measurement ({count_of(n_rows, 'sample')}), and this fit needs "
            f"at least {min_rows}. If X is one feature, pass it as a column."
        )


def _check_columns(table: Table, given_prior: bool) -> None:
    values, names, left_out = table.values, table.columns, table.left_out
    if not names and not len(table.categorical):
        why = listing(f"{name!r}: {reason}" for name, reason in left_out.items())
        raise ValueError(f"No column is left to fit ({why}). A mixture needs a measurement that varies.")
    empty = np.isnan(values).all(axis=0)
    if empty.any() and not given_prior:
        raise ValueError(f"Column {names[np.argmax(empty)]!r} is empty. Remove it.")
