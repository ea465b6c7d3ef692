"""A table and its labels, screened class by class: what is odd in the whole table may be usual in one class."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from sklearn.exceptions import DataConversionWarning

from bayesmix.core.arguments import is_auto
from bayesmix.core.arrays import Bools, Floats, Ints
from bayesmix.core.limits import check_size
from bayesmix.core.scaling import robust_spread
from bayesmix.core.summary import count_of, listing
from bayesmix.data.codes import find_codes
from bayesmix.data.columns import redundant_columns
from bayesmix.data.labels import UNLABELLED, encode_labels
from bayesmix.data.reading import Rules, Tally, with_piles
from bayesmix.data.recording import Recording, stand_ins, without_codes
from bayesmix.data.rows import FAR, NEARBY, gross_outliers
from bayesmix.data.sample import (
    Sample,
    Screened,
    check_columns,
    left_out_notes,
    measurements,
    read_cells,
    rules_for,
)
from bayesmix.data.table import Table, as_table

# So many equal values in a class, and no other, would draw its variance to zero.
_FEWEST_FLAT_ROWS = 4


@dataclass(frozen=True)
class Labelled:
    """Rows (n, d) with NaN for an empty cell, and each one's position in `classes` or `UNLABELLED`."""

    X: Floats
    codes: Ints
    classes: list[Any]

    def take(self, rows: Ints | Bools) -> "Labelled":
        return Labelled(self.X[rows], self.codes[rows], self.classes)

    @property
    def sizes(self) -> Ints:
        """The labelled rows of each class."""
        return np.bincount(self.codes[self.codes != UNLABELLED], minlength=len(self.classes))

    @property
    def semi_supervised(self) -> bool:
        return bool((self.codes == UNLABELLED).any())

    def allowed(self, class_of: Ints) -> Bools:
        """The components that each row may come from, given each component's class."""
        return (self.codes[:, None] == class_of) | (self.codes[:, None] == UNLABELLED)

    def residuals(self) -> Floats:
        """The labelled rows, less the mean of their class."""
        known = self.take(self.codes != UNLABELLED)
        return known.X - class_means(known.X, known.codes)[known.codes]


def class_means(X: Floats, groups: Ints) -> Floats:
    """The mean of each group's measured cells in each column, or 0 if it has none."""
    sums, counts = (
        np.reshape(
            [np.bincount(groups, column) for column in cells.T], (X.shape[1], groups.max(initial=-1) + 1)
        ).T
        for cells in (np.nan_to_num(X), ~np.isnan(X))
    )
    return sums / np.maximum(counts, 1)


def read_classes(y: Any, n_rows: int) -> tuple[np.ndarray, Ints]:
    """The sorted classes, and each row's position among them."""
    if y is None:
        raise ValueError("A classifier requires y to be passed, but the target y is None. Give the classes.")
    y = y if isinstance(y, list | tuple) or hasattr(y, "shape") else np.asarray(y)
    classes, codes = encode_labels(y, n_rows, "y")
    if np.ndim(y) == 2:
        message = "A column-vector y was passed when a 1d array was expected. Its one column was used."
        warnings.warn(message, DataConversionWarning, stacklevel=4)
    if classes.dtype == object and len(classes) and not isinstance(classes[0], str):
        classes = np.array(classes.tolist())
    if classes.dtype.kind == "f" and len(odd := classes[np.isinf(classes) | (classes != classes.round())]):
        raise ValueError(
            f"Unknown label type: y holds {odd[0]}, so it looks continuous. Classes are text or whole numbers, "
            "with None or NaN for a row with no label."
        )
    if len(classes) < 2:
        raise ValueError(
            f"y names {count_of(len(classes), 'class')}, and a classifier needs 2 or more. Label a row of each, "
            "or fit BayesMixture with labels=."
        )
    return classes, codes


def read_labelled(
    X: Any,
    y: Any,
    *,
    columns: Any,
    screen: bool,
    rounding: Any,
    given_prior: bool,
    as_recorded: bool,
    censoring: Any = "auto",
    errors: Any = None,
    categorical: Any = None,
    intervals: bool = False,
) -> tuple[Sample, np.ndarray, Ints]:
    """The sample, the classes, and the code of every input row. The arguments are as for `prepare`.

    `as_recorded` says that the model cannot collapse on tied or rounded values, so that nothing is inferred of them.
    """
    notes: list[str] = []
    table = (
        measurements(X, notes, categorical)
        if screen and columns is None
        else as_table(X, columns, categorical)
    )
    check_size(n_features=len(table.columns))
    classes, codes = read_classes(y, len(table.values))
    rounding = None if as_recorded and is_auto(rounding) else rounding
    rules = rules_for(screen and not as_recorded, rounding, censoring, errors, intervals)
    coded = find_codes(table.values, table.columns, notes, as_missing=rules.intervals) if screen else {}
    table = replace(table, values=without_codes(table.values, table.columns, coded))
    everything = Labelled(table.values, codes, classes.tolist())
    outliers = _outliers(everything) if screen else np.arange(0)
    used = np.ones(len(codes), dtype=bool)
    used[outliers] = given_prior
    if len(outliers):
        notes.append(_outlier_note(table.index[outliers], kept=given_prior))
    if screen and table.columns and not given_prior:
        table = _without_redundant(table, everything.take(used))
    check_columns(table, given_prior)
    notes[:0] = left_out_notes(table.left_out, categorical)
    sample = read_cells(Screened(table, used, outliers, coded, notes), rules, errors, codes)
    rows = Labelled(sample.rows.values[sample.rows.fitted], codes[sample.rows.fitted], everything.classes)
    if not rows.sizes.all():
        raise ValueError(f"No row of class {rows.classes[rows.sizes.argmin()]!r} has a measurement. Drop it.")
    if as_recorded:
        sample = replace(sample, notes=tuple(note for note in sample.notes if not note.startswith("Ties")))
    return (_with_flat_classes(sample, rows, rules) if rules.screen else sample), classes, codes


def _outliers(rows: Labelled) -> Ints:
    """Rows far from the table and from their own class. One with no label must be far from every class."""
    far = gross_outliers(rows.X)
    lost = np.zeros(len(rows.X), dtype=bool)
    for code in np.setdiff1d(rows.codes[far], UNLABELLED):
        members = np.flatnonzero(rows.codes == code)
        lost[members[gross_outliers(rows.X[members])]] = True
    unlabelled = rows.codes[far] == UNLABELLED
    if unlabelled.any():
        X = rows.X[:, ~np.isnan(rows.X).all(axis=0)]
        median, spread = robust_spread(X)
        points = np.nan_to_num((X[far] - median) / np.where(spread > 0, spread, np.inf))
        gaps = KDTree(points[~unlabelled & ~lost[far]]).query(points[unlabelled])[0]
        lost[far[unlabelled]] = gaps > NEARBY * np.linalg.norm(points[unlabelled], axis=1)
    return far[lost[far]]


def _outlier_note(rows: pd.Index, *, kept: bool) -> str:
    fate = (
        "Kept, as the prior was given" if kept else "Set aside from the fit; screen=False keeps such rows in"
    )
    return (
        f"{count_of(len(rows), 'outlier')} over {FAR:.0f} robust standard deviations from the table and from "
        f"the class: row {listing(rows)}. {fate}. Check for a recording error."
    )


def _without_redundant(table: Table, rows: Labelled) -> Table:
    """A distant class makes any columns look collinear, so those must be so within the classes too."""
    names = list(table.columns)
    reasons = redundant_columns(rows.X, names)
    if any("collinear" in why for why in reasons.values()) and rows.sizes.sum() > len(names) + len(
        rows.sizes
    ):
        within = redundant_columns(rows.residuals(), names)
        reasons = {name: why for name, why in reasons.items() if name in within or "collinear" not in why}
    kept = [position for position, name in enumerate(names) if name not in reasons]
    if not kept and not len(table.categorical):
        why = listing(f"{name!r}: {reason}" for name, reason in reasons.items())
        raise ValueError(f"No column is left to fit ({why}). A classifier needs a measurement that varies.")
    columns = tuple(names[position] for position in kept)
    return replace(table, values=table.values[:, kept], columns=columns, left_out=table.left_out | reasons)


def _with_flat_classes(sample: Sample, rows: Labelled, rules: Rules) -> Sample:
    """Where a class has one exact value in a column, that value is a pile like any other."""
    recordings, training, found = dict(sample.schema.recordings), sample.training.copy(), []
    for column, name in enumerate(sample.schema.columns):
        tally, flat = Tally.of(rows.X[:, column]), _constant_values(training[:, column], rows)
        if flat and len(tally.levels) > 1:
            piles = np.array(list(flat.values()))
            recordings[name] = with_piles(recordings.get(name, Recording()), piles, tally)
            alone = {name: with_piles(Recording(), piles, tally)}
            training = stand_ins(training, sample.schema.columns, alone)
            found += [f"{name} in class {label}" for label in flat]
    if not found:
        return sample
    note = (
        f"Constant within a class: {listing(found)}. The fit takes such a value for a narrow interval, so that the "
        "class keeps a variance. Check that the column is a measurement, and not a code for the class."
    )
    recordings = recordings if rules.intervals else {}
    schema = replace(sample.schema, recordings=recordings)
    return replace(sample, schema=schema, training=training, notes=(*sample.notes, note))


def _constant_values(column: Floats, rows: Labelled) -> dict[Any, float]:
    members = {label: column[rows.codes == code] for code, label in enumerate(rows.classes)}
    return {
        label: float(np.fmin.reduce(values))
        for label, values in members.items()
        if len(values) >= _FEWEST_FLAT_ROWS and np.fmin.reduce(values) == np.fmax.reduce(values)
    }
