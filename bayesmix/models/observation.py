"""A user's table as a model's data, with all that a trace must hold to be read without the model.

| Name | Holds | If |
|---|---|---|
| `X_data` | The rows: the numeric columns, and then the codes of the categorical ones | |
| `X_allowed` | 0 where a row's label rules out a component | Some row is labelled |
| `X_errors` | Standard deviations of cells, or covariances of rows | They are known |
| `X_recording` | Each column's `Recording` | Some column is not exact |
| `X_sizes` | The number of categories of each categorical column | There are any |
| `X_exchangeable` | A code for each component | Something tells two apart |
| `X_unmovable` | 1 | Some variable tells components apart, but has no dimension `component` |
| `X_weights` and so on | The likelihood's parameter, averaged over the rows | No variable of the plain name is that |
| `X_membership`, `X_by_row` | Each row's probabilities in each draw, and a 1 | Some parameter differs by row |
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor.sharedvar import TensorSharedVariable

from bayesmix.core.arrays import Bools, Floats, Ints
from bayesmix.core.categories import EMPTY, Categories
from bayesmix.core.covariance_types import FULL
from bayesmix.core.exceptions import DataWarning, warn
from bayesmix.data.categorical import category_names, encode
from bayesmix.data.errors import read_errors
from bayesmix.data.recording import Recording, Recordings, without_codes
from bayesmix.data.sample import Sample, prepare
from bayesmix.data.schema import Schema, row_names
from bayesmix.models.dependence import tells_components_apart
from bayesmix.models.symbolic.algebra import Tensor
from bayesmix.models.symbolic.likelihood import PARAMETERS, MixtureRows, Parameters, parameters_of
from bayesmix.spec.priors.base import DIMS


def read(X: Any, given_prior: bool, **options: Any) -> Sample:
    """Read a table as the estimators do, so that a model and a fit of the same table see the same rows."""
    return noted(
        prepare(X, given_prior=given_prior, min_rows=1 if given_prior else 2, intervals=True, **options)
    )


def noted(sample: Sample) -> Sample:
    for note in sample.notes:
        warn(note, DataWarning)
    return sample


@dataclass(frozen=True)
class ObservedTable:
    """The rows that a model observes, as recorded, and their labels. The rest is as in `Sample`."""

    schema: Schema
    recordings: Recordings
    rows: pd.Index
    values: Floats
    errors: Floats | None
    categories: Categories | None

    @classmethod
    def of(cls, sample: Sample) -> Self:
        by_row = _labels(sample.rows.index), sample.rows.values, sample.rows.errors, sample.rows.categories
        return cls(sample.schema, sample.schema.recordings, *by_row).take(sample.rows.fitted)

    @classmethod
    def read(cls, X: Any, schema: Schema, recordings: Recordings, errors: Any = None) -> Self:
        """New rows, recorded as those of an earlier table were."""
        table = schema.read(X, "the model")
        known = read_errors(errors, table.values, table.index, schema.columns, schema.input_columns)
        values = without_codes(table.values, schema.columns, recordings)
        return cls(
            schema, recordings, _labels(table.index), values, known, encode(table.categorical, schema.levels)
        )

    def take(self, kept: Ints) -> Self:
        by_row = {name: getattr(self, name) for name in ("rows", "values", "errors", "categories")}
        return replace(self, **{name: each[kept] for name, each in by_row.items() if each is not None})

    @property
    def coords(self) -> dict[str, Any]:
        columns, levels = list(self.schema.columns), self.schema.levels
        found = {"row": list(self.rows), "feature": columns, "feature_bis": columns}
        return found | ({"column": [*columns, *levels], "category": category_names(levels)} if levels else {})

    @property
    def cells(self) -> Floats:
        """What `X_data` holds."""
        if self.categories is None:
            return self.values.copy()
        return np.hstack(
            [self.values, np.where(self.categories.codes == EMPTY, np.nan, self.categories.codes)]
        )

    def observe(
        self,
        form: int,
        weights: Tensor,
        means: Tensor,
        covariances: Tensor,
        probabilities: Tensor = None,
        *,
        allowed: Bools | None = None,
        exchangeable: Ints | None = None,
    ) -> Tensor:
        """Add the observed `X` to the current model."""
        model, cells = pm.modelcontext(None), self.cells
        dims = ("row", "feature" if self.categories is None else "column")
        data = _Cells(
            pt.TensorType("float64", (None, cells.shape[1])), cells, False, name=model.name_for("X_data")
        )
        model.register_data_var(data, dims=dims)
        if exchangeable is not None and exchangeable.any():
            pm.Data("X_exchangeable", exchangeable, dims="component")
        permitted = np.ones((1, weights.type.shape[-1] or len(model.coords["component"])))
        if allowed is not None and not allowed.all():
            permitted = pm.Data(
                "X_allowed", allowed * 1.0, dims=("row", "component"), shape=(None, allowed.shape[1])
            )
        given = Parameters(weights, means, covariances, permitted, self._errors(), probabilities)
        correlated = self.errors is not None and self.errors.ndim == 3
        observed = self._rows(FULL if correlated else form).observe(data, given, dims)
        _record_parameters(model, observed)
        return observed

    def _errors(self) -> Tensor:
        d = self.values.shape[1]
        if self.errors is None:
            return np.zeros((1, d, d))
        if self.errors.ndim == 3:
            return pm.Data("X_errors", self.errors, dims=(*DIMS["X"], "feature_bis"), shape=(None, d, d))
        deviations = pm.Data("X_errors", np.sqrt(self.errors), dims=DIMS["X"], shape=(None, d))
        return deviations[..., None] ** 2 * np.eye(d)

    def _rows(self, form: int) -> MixtureRows:
        rows = MixtureRows(form)
        if self.categories is not None:
            pm.Data("X_sizes", self.categories.sizes)
            rows = replace(rows, sizes=tuple(self.categories.sizes.tolist()))
        # Codes for a missing value are emptied on reading.
        recordings = tuple(
            replace(self.recordings.get(name, Recording()), codes=()) for name in self.schema.columns
        )
        if set(recordings) <= {Recording()}:
            return rows
        pm.Data("X_recording", _as_numbers(recordings))
        origins = pd.DataFrame(self.values).quantile(0.5, interpolation="nearest").fillna(0.0)
        return replace(rows, recordings=recordings, origins=tuple(origins))


def _labels(index: pd.Index) -> pd.Index:
    return pd.RangeIndex(len(index)) if row_names(index) is None else index


class _Cells(TensorSharedVariable):
    """Data with NaN for an empty cell, which `pm.Data` refuses and `pm.set_data` hands over masked."""

    def set_value(self, value: Any, borrow: bool = False) -> None:
        super().set_value(np.ma.filled(np.ma.asarray(value, dtype=float), np.nan), borrow)


class TableModel(pm.Model):
    """A builder's model, in which `pm.set_data({"X": table})` reads a table by its columns and its index."""

    table: ObservedTable

    @classmethod
    def of(cls, table: ObservedTable, **coords: Any) -> Self:
        model = cls(coords=coords | table.coords)
        model.table = table
        return model

    def set_data(self, name: str, values: Any, coords: dict[str, Any] | None = None) -> None:
        if name != "X":
            super().set_data(name, values, coords)
            return
        table = ObservedTable.read(values, self.table.schema, self.table.recordings)
        super().set_data("X_data", table.cells, {"row": table.rows} | (coords or {}))
        # New rows have no labels and no errors until they are given some.
        for other, neutral in (("X_allowed", 1.0), ("X_errors", 0.0)):
            if other in self.named_vars:
                super().set_data(
                    other, np.full((len(table.rows), *self[other].get_value().shape[1:]), neutral)
                )


def split_cells(cells: Floats, sizes: Sequence[int]) -> tuple[Floats, Categories | None]:
    """The inverse of `ObservedTable.cells`."""
    values, codes = np.hsplit(cells, [cells.shape[1] - len(sizes)])
    if not len(sizes):
        return values, None
    return values, Categories(np.nan_to_num(codes, nan=EMPTY).astype(np.intp), np.array(sizes, dtype=np.intp))


def _as_numbers(recordings: Sequence[Recording]) -> Floats:
    """A row for each: five numbers, and then its piles, padded with infinity."""
    table = np.full((len(recordings), 5 + max(len(each.piles) for each in recordings)), np.inf)
    for row, each in zip(table, recordings, strict=True):
        row[:5] = each.step, each.floor, each.ceiling, each.is_scale, each.pile_width
        row[5 : 5 + len(each.piles)] = each.piles
    return table


def recordings_from(table: Floats) -> list[Recording]:
    return [
        Recording(step, floor, ceiling, bool(is_scale), tuple(filter(np.isfinite, piles)), width)
        for step, floor, ceiling, is_scale, width, *piles in table.tolist()
    ]


def _record_parameters(model: pm.Model, observed: Tensor) -> None:
    given, by_row = Parameters(*parameters_of(observed)), False
    for name in PARAMETERS:
        value, own_name, dims = getattr(given, name), model.name_for(name), DIMS[name]
        if value is None or 0 in value.type.shape:
            continue
        is_named = value is model.named_vars.get(own_name)
        if value.ndim > len(dims):
            by_row, value = True, value.mean(axis=0)
        elif is_named and tuple(model.named_vars_to_dims.get(own_name, ())) == dims:
            continue
        pm.Deterministic(f"X_{name}", value, dims=dims)
    if tells_components_apart(model, given):
        pm.Data("X_unmovable", 1.0)
    if by_row:
        densities, terms = log_terms(model, observed)
        shares = pt.exp(terms - densities[:, None]).astype("float32")
        pm.Deterministic("X_membership", shares, dims=("row", "component"))
        pm.Data("X_by_row", 1.0)


def log_terms(model: pm.Model, observed: Tensor) -> list[Tensor]:
    """`MixtureRows.log_terms` of the model's data."""
    return observed.tag.rows.log_terms(model.rvs_to_values[observed], *parameters_of(observed))


def mixture_in(model: pm.Model, name: str | None = None) -> Tensor:
    """The model's observed mixture, or the one of that name."""
    found = [each for each in model.observed_RVs if hasattr(each.tag, "rows") and name in (None, each.name)]
    if len(found) != 1:
        raise ValueError(
            f"The model has {len(found)} mixtures{'' if name is None else f' called {name!r}'}. "
            + ("Name one with var_name=." if found else "Add one with Blocks.observe.")
        )
    return found[0]
