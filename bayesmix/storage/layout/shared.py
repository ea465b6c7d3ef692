"""The parts that several estimators' results have."""

import pandas as pd

from bayesmix.core.categories import Categories
from bayesmix.core.covariance_types import CovarianceType
from bayesmix.core.mixture import PARAMETER_DIMS, Mixtures
from bayesmix.core.scaling import Scaling
from bayesmix.data.column_map import ColumnMap, Projection
from bayesmix.data.recording import Recording
from bayesmix.data.schema import Rows, Schema
from bayesmix.spec.specification import Marks, Specification
from bayesmix.storage.arguments import UnstorableError, to_json
from bayesmix.storage.fields import (
    ABSENT,
    Array,
    ByName,
    Constant,
    Converted,
    Field,
    Fields,
    Items,
    Notes,
    Only,
    PriorGroup,
    Value,
)

MATRIX = ("feature", "feature_bis")
LEVELS = ("categorical", "level")


def categories(rows: str) -> Fields:
    return Fields(Categories, codes=Array(rows, "categorical"), sizes=Array("categorical"))


def mixtures(path: str) -> Fields:
    return Fields(
        Mixtures,
        path,
        **{name: Array("sample", "component", *dims) for name, dims in PARAMETER_DIMS.items()},
        independent=Value(),
        noise_weight=Value(),
        noise_box=Array("corner", "feature"),
    )


def _storable_index(index: pd.Index) -> pd.Index:
    """Labels of a type that no file can hold are written as text."""
    if index.equals(pd.RangeIndex(len(index))):
        return ABSENT
    try:
        to_json(index)
    except UnstorableError:
        return index.map(str)
    return index


_RECORDING = Fields(
    Recording,
    step=Value(),
    floor=Value(),
    ceiling=Value(),
    is_scale=Value(),
    piles=Items(),
    pile_width=Value(),
    codes=Items(),
    levels=Items(),
)
_PROJECTION = Fields(
    Projection,
    centre=Array("column"),
    scale=Array("column"),
    axes=Array("axis", "column"),
    variances=Array("axis"),
    n_directions=Value(),
)
_SCHEMA = Fields(
    Schema,
    "/schema",
    input_columns=Items(),
    columns=Items(),
    named=Value(),
    left_out=Value(),
    levels=Value(),
    rounding=Value(),
    recordings=ByName(_RECORDING),
    column_map=Fields(ColumnMap, log_floors=Value(), projection=_PROJECTION),
    ranges=Value(),
    finds_codes=Value(),
    fences=Value(),
)
EVERY_RESULT: dict[str, Field] = {
    "schema": _SCHEMA,
    "outliers": Array("outlier", path="/schema/outliers"),
    "classes": Value(),
    "notes": Notes(),
    "seed": Value(),
    "subsample": Fields(
        Rows,
        "/subsample",
        values=Array("sampled_row", "feature", path="X"),
        known=Array("sampled_row", path="labels"),
        fitted=Array("sampled_row"),
        index=Converted(Array("sampled_row"), pd.Index.to_numpy, pd.Index),
    ),
}
PRIOR = PriorGroup("/fitted_prior")
KEPT = Fields(
    Rows,
    "/rows",
    values=Array("input_row", "feature", path="X"),
    known=Array("input_row", path="labels"),
    fitted=Array("fitted_row"),
    errors=Array("input_row", *MATRIX),
    categories=categories("input_row"),
    weights=Array("input_row"),
    copies=Array("input_row"),
    index=Converted(Value(), _storable_index, lambda index: index),
)

# A stream's specification, which has no rows.
MODEL = Fields(
    Specification,
    "/stream/model",
    X=Array("no_row", "feature"),
    fitted=Array("no_row"),
    marks=Constant(Marks()),
    covariance_types=Only(Fields(CovarianceType, ".", code=Value("covariance_type"))),
    stated_priors=Only(PRIOR),
    log_count_priors=Only(Array("count", path="log_count_prior")),
    classes=Value(),
    weights=Array("component"),
    scaling=Fields(Scaling, ".", centre=Array("feature"), scale=Array("feature")),
)
