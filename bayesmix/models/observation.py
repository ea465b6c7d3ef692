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
from dataclasses import replace
from itertools import takewhile, zip_longest
from operator import attrgetter
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor.sharedvar import TensorSharedVariable

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.categories import EMPTY, Categories
from bayesmix.core.covariance_types import FULL
from bayesmix.core.exceptions import DataWarning, warn
from bayesmix.data.categorical import category_names
from bayesmix.data.recording import Recording
from bayesmix.data.sample import Sample, prepare
from bayesmix.data.schema import Rows, Schema, row_names
from bayesmix.models.dependence import tells_components_apart
from bayesmix.models.symbolic.algebra import Tensor
from bayesmix.models.symbolic.likelihood import PARAMETERS, MixtureInputs, MixtureRows, parameters_of
from bayesmix.spec.priors.base import DIMS

_SCALARS = ("step", "floor", "ceiling", "is_scale", "pile_width")  # of a `Recording`


def read(X: Any, given_prior: bool, **options: Any) -> Sample:
    """Read a table as the estimators do, so that a model and a fit of the same table see the same rows."""
    return noted(
        prepare(X, given_prior=given_prior, min_rows=1 if given_prior else 2, intervals=True, **options)
    )


def noted(sample: Sample) -> Sample:
    for note in sample.notes:
        warn(note, DataWarning)
    return sample


def fitted_rows(sample: Sample) -> Rows:
    """Those that a model observes, with an index that can be a coordinate."""
    return _labelled(sample.rows).take(sample.rows.fitted)


def _labelled(rows: Rows) -> Rows:
    return replace(rows, index=row_names(rows.index))


def coords_of(rows: Rows, schema: Schema) -> dict[str, Any]:
    columns, levels = list(schema.columns), schema.levels
    found = {"row": list(rows.index), "feature": columns, "feature_bis": columns}
    return found | ({"column": [*columns, *levels], "category": category_names(levels)} if levels else {})


def _joined_cells(rows: Rows) -> Floats:
    """What `X_data` holds."""
    codes = np.zeros((len(rows.values), 0)) if rows.categories is None else rows.categories.codes
    return np.hstack([rows.values, np.where(codes == EMPTY, np.nan, codes)])


def observe_rows(
    rows: Rows, schema: Schema, form: int, given: MixtureInputs, exchangeable: Ints | None = None
) -> Tensor:
    """Add the observed `X` to the current model. `given` has no errors yet, and `allowed` is an array or None."""
    model, cells, allowed = pm.modelcontext(None), _joined_cells(rows), given.allowed
    dims = ("row", "feature" if rows.categories is None else "column")
    data = _TableData(
        pt.TensorType("float64", (None, cells.shape[1])), cells, False, name=model.name_for("X_data")
    )
    model.register_data_var(data, dims=dims)
    if exchangeable is not None and exchangeable.any():
        pm.Data("X_exchangeable", exchangeable, dims="component")
    if allowed is None or allowed.all():
        allowed = np.ones((1, given.weights.type.shape[-1] or len(model.coords["component"])))
    else:
        allowed = pm.Data(
            "X_allowed", allowed * 1.0, dims=("row", "component"), shape=(None, allowed.shape[1])
        )
    given = given._replace(allowed=allowed, errors=_errors(rows))
    form = FULL if rows.errors is not None and rows.errors.ndim == 3 else form
    observed = _likelihood(rows, schema, form).observe(data, given, dims)
    _record_parameters(model, observed)
    return observed


def _errors(rows: Rows) -> Tensor:
    d = rows.values.shape[1]
    if rows.errors is None:
        return np.zeros((1, d, d))
    if rows.errors.ndim == 3:
        return pm.Data("X_errors", rows.errors, dims=(*DIMS["X"], "feature_bis"), shape=(None, d, d))
    deviations = pm.Data("X_errors", np.sqrt(rows.errors), dims=DIMS["X"], shape=(None, d))
    return deviations[..., None] ** 2 * np.eye(d)


def _likelihood(rows: Rows, schema: Schema, form: int) -> MixtureRows:
    found = MixtureRows(form)
    if rows.categories is not None:
        pm.Data("X_sizes", rows.categories.sizes)
        found = replace(found, sizes=tuple(rows.categories.sizes.tolist()))
    # Codes for a missing value are emptied on reading.
    recordings = tuple(replace(schema.recordings.get(name, Recording()), codes=()) for name in schema.columns)
    if set(recordings) <= {Recording()}:
        return found
    pm.Data("X_recording", _as_numbers(recordings))
    origins = pd.DataFrame(rows.values).quantile(0.5, interpolation="nearest").fillna(0.0)
    return replace(found, recordings=recordings, origins=tuple(origins))


class _TableData(TensorSharedVariable):
    """Data with NaN for an empty cell, which `pm.Data` refuses and `pm.set_data` hands over masked."""

    def set_value(self, value: Any, borrow: bool = False) -> None:
        super().set_value(np.ma.filled(np.ma.asarray(value, dtype=float), np.nan), borrow)


class TableModel(pm.Model):
    """A builder's model, in which `pm.set_data({"X": table})` reads a table by its columns and its index."""

    schema: Schema

    @classmethod
    def of(cls, rows: Rows, schema: Schema, **coords: Any) -> Self:
        model = cls(coords=coords | coords_of(rows, schema))
        model.schema = schema
        return model

    def set_data(self, name: str, values: Any, coords: dict[str, Any] | None = None) -> None:
        if name != "X":
            super().set_data(name, values, coords)
            return
        rows = _labelled(self.schema.rows(values, reader="the model"))
        super().set_data("X_data", _joined_cells(rows), {"row": rows.index} | (coords or {}))
        # New rows have no labels and no errors until they are given some.
        for other, neutral in (("X_allowed", 1.0), ("X_errors", 0.0)):
            if other in self.named_vars:
                super().set_data(
                    other, np.full((len(rows.index), *self[other].get_value().shape[1:]), neutral)
                )


def split_cells(cells: Floats, sizes: Sequence[int]) -> tuple[Floats, Categories | None]:
    """The inverse of `_joined_cells`."""
    values, codes = np.hsplit(cells, [cells.shape[1] - len(sizes)])
    if not len(sizes):
        return values, None
    return values, Categories(np.nan_to_num(codes, nan=EMPTY).astype(np.intp), np.array(sizes, dtype=np.intp))


def _as_numbers(recordings: Sequence[Recording]) -> Floats:
    """A row for each: its `_SCALARS`, its piles, and any levels, parted and padded by infinity. `pm.Data` refuses NaN."""
    rows = [(*attrgetter(*_SCALARS)(each), *each.piles, np.inf, *each.levels) for each in recordings]
    return np.array(list(zip_longest(*rows, fillvalue=np.inf)), float).T


def recordings_from(table: Floats) -> list[Recording]:
    found = []
    for step, floor, ceiling, is_scale, width, *rest in table.tolist():
        piles = tuple(takewhile(np.isfinite, rest))
        levels = tuple(filter(np.isfinite, rest[len(piles) :]))
        found.append(Recording(step, floor, ceiling, bool(is_scale), piles, width, levels=levels))
    return found


def _record_parameters(model: pm.Model, observed: Tensor) -> None:
    given, by_row = MixtureInputs(*parameters_of(observed)), False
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
    # After predictive sampling, PyMC 5 can list an observed variable more than once.
    observed = dict.fromkeys(model.observed_RVs)
    found = [each for each in observed if hasattr(each.tag, "rows") and name in (None, each.name)]
    if len(found) != 1:
        raise ValueError(
            f"The model has {len(found)} mixtures{'' if name is None else f' called {name!r}'}. "
            + ("Name one with var_name=." if found else "Add one with Blocks.observe.")
        )
    return found[0]
