from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from scipy import sparse

import bayesmix as bm
from bayesmix.data.sample import prepare
from bayesmix.data.table import as_table

VALUES = np.random.default_rng(0).normal(size=(30, 2))
VALUES[3, 1] = np.nan
FRAME = pd.DataFrame(VALUES, columns=["a", "b"])
NAMED = {
    "pandas": FRAME,
    "nullable": FRAME.astype("Float64"),
    "objects": FRAME.astype(object),
    "text": FRAME.map(lambda value: f" {value} "),
    "decimals": FRAME.map(Decimal),
    "dict": FRAME.to_dict("list"),
    "records": FRAME.to_records(index=False),
    "polars": pl.DataFrame(FRAME.to_dict("list")).fill_nan(None),
    "arrow": pa.table(FRAME),
    "arrow batch": pa.record_batch(FRAME),
    "xarray": xr.DataArray(VALUES, dims=["row", "feature"], coords={"feature": ["a", "b"]}),
    "dataset": FRAME.to_xarray(),
}
UNNAMED = {
    "array": VALUES,
    "lists": np.where(np.isnan(VALUES), None, VALUES).tolist(),
    "masked": np.ma.array(np.nan_to_num(VALUES, nan=np.inf), mask=np.isnan(VALUES)),
    "bare frame": pd.DataFrame(VALUES),
    "bare xarray": xr.DataArray(VALUES),
}


@pytest.mark.parametrize("kind", [*NAMED, *UNNAMED])
def test_every_container_gives_the_same_numbers(kind):
    table = as_table((NAMED | UNNAMED)[kind])
    np.testing.assert_array_equal(table.values, VALUES)
    assert (table.named, table.columns) == ((True, ("a", "b")) if kind in NAMED else (False, ("x0", "x1")))


@pytest.mark.parametrize("make", [list, np.float32, pd.Series, pl.Series, xr.DataArray, np.ma.array])
def test_one_dimension_is_one_feature(make):
    values = as_table(make([1, 2, 4])).values
    assert values.dtype == np.float64 and values.tolist() == [[1], [2], [4]]


def test_a_mask_on_integers_means_missing():
    np.testing.assert_array_equal(as_table(np.ma.masked_equal([1, -9], -9)).values, [[1], [np.nan]])


@pytest.mark.parametrize(
    ("column", "reason"),
    [
        ("word", "text"),
        ("31.01.2024", "text"),
        ("39.1 mm", "such as '39.1 mm'"),
        ("007", "leading zeros"),
        (True, "true and false"),
        (pd.Timestamp("2024-01-31"), "dates"),
        (pd.Timedelta(1, "h"), "dates"),
        (pd.Categorical([1, 2] * 15), "categorical"),
    ],
)
def test_other_columns_are_left_out_with_a_reason(column, reason):
    table = as_table(FRAME.assign(c=column))
    assert table.columns == ("a", "b") and reason in table.left_out["c"]


def test_columns_are_chosen_by_name_in_the_order_given():
    table = as_table(FRAME.assign(c=True, d="word"), ["c", "a"])
    assert table.columns == ("c", "a") and (table.values[:, 0] == 1).all()
    with pytest.raises(ValueError, match=r"no column 'z'\. Its columns are 'a', 'b'"):
        as_table(FRAME, "z")


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (np.inf, "infinity"),
        ("-inf", "infinity"),
        (1e200, "too large"),
        ("oops", "not a number"),
        ("1,5", "--decimal"),
    ],
)
def test_a_bad_cell_is_named_by_row_and_column(cell, message):
    frame = FRAME.astype(object).rename(index={7: "seven"})
    frame.loc["seven", "b"] = cell
    with pytest.raises(ValueError, match=f"Column 'b' has .* in row seven.*{message}"):
        as_table(frame)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (FRAME[:0], "no rows"),
        ([], "no rows"),
        (np.zeros((3, 0)), "0 feature"),
        (np.zeros((2, 2, 2)), "3 dimensions"),
        ([[1, 2], [3]], "differ in length"),
        (VALUES * 1j, "Complex"),
        (FRAME.set_axis(["a", "a"], axis=1), "named 'a'"),
        (pd.DataFrame({"a": ["x", "y"]}), "lacks the numeric columns"),
        (sparse.eye(3), "toarray"),
        (pl.LazyFrame({"a": [1.0]}), "collect"),
    ],
)
def test_what_is_no_table_is_explained(X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        as_table(X)


def test_a_path_is_read_as_a_table(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("a,b\n1.5,2\n3,4.5\n")
    for given in (path, str(path)):
        table = as_table(given)
        assert list(table.columns) == ["a", "b"]
        assert table.values.tolist() == [[1.5, 2.0], [3.0, 4.5]]


DIGITS = ["1", "2", None] * 10
WITH_CATEGORIES = pa.table(FRAME).append_column("c", pa.array(DIGITS).dictionary_encode())


@pytest.mark.parametrize(
    "X",
    [
        WITH_CATEGORIES,
        WITH_CATEGORIES.to_pandas(types_mapper=pd.ArrowDtype),
        pa.table(FRAME).append_column("c", pa.array([1, 2] * 15).dictionary_encode()),
        NAMED["polars"].with_columns(c=pl.Series(DIGITS, dtype=pl.Categorical)),
        NAMED["polars"].with_columns(c=pl.Series(DIGITS, dtype=pl.Enum(["1", "2"]))),
    ],
)
def test_categories_of_digits_are_no_measurements(X):
    assert as_table(X).left_out == {"c": "it is categorical"}


@pytest.mark.parametrize("make", [pa.table, pa.record_batch, pl.from_pandas])
def test_every_frame_is_matched_by_name(make):
    schema = prepare(make(FRAME)).schema
    np.testing.assert_array_equal(schema.read(make(FRAME[["b", "a"]])).values, VALUES)


@pytest.mark.filterwarnings("error")
def test_numbered_columns_in_another_order_are_pointed_out():
    numbered = pd.DataFrame(VALUES)
    for first, later in ((numbered, numbered[[1, 0]]), (numbered[[1, 0]], numbered)):
        schema = prepare(first).schema
        with pytest.warns(bm.DataWarning, match="matched by position"):
            schema.read(later)
        for same in (first, later[first.columns], first.to_numpy()):
            np.testing.assert_array_equal(schema.read(same).values, first)


@pytest.mark.parametrize(
    "other",
    [
        pl.Series([{"u": 1.5, "v": 2.5}, None]),
        pl.Series([[1.5, 2.5], [0.5, 1.0]], dtype=pl.Array(pl.Float64, 2)),
        pl.Series([[1.5], [2.5]]),
        pl.Series([b"\xff\x00", b"12"]),
    ],
)
def test_a_column_of_bytes_lists_or_records_is_left_out(other):
    frame = pl.DataFrame({"a": [1.0, 2.0], "other": other})
    for X in (frame, frame.to_arrow(), frame.to_pandas(), frame.to_pandas(use_pyarrow_extension_array=True)):
        assert as_table(X).left_out == {"other": "it holds bytes, lists or records"}


def test_columns_of_text_may_share_a_name():
    frame = pd.DataFrame([["x", 1.5, "y"], ["x", 2.5, "z"]], columns=["Notes", "a", "Notes"])
    assert list(as_table(frame).left_out) == ["Notes", "Notes.1"]
