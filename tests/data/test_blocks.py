import dask.array as da
import numpy as np
import pytest

from bayesmix.data.blocks import SUBSAMPLE_ROWS, is_dask_array, prepare_blocks, subsample_positions
from bayesmix.data.sample import prepare
from tests.reference import two_groups


def training_rows(blocks):
    return np.vstack(blocks.sum(lambda block: [block.rows]))


def test_only_a_dask_array_is_one():
    assert is_dask_array(da.zeros(3))
    assert not is_dask_array(np.zeros(3))


def test_the_subsample_is_sorted_distinct_and_repeatable():
    positions = subsample_positions(10**9, 1000)
    assert len(positions) == 1000 and (np.diff(positions) > 0).all()
    np.testing.assert_array_equal(positions, subsample_positions(10**9, 1000))


def test_a_small_array_is_screened_as_in_memory():
    X = np.column_stack([two_groups()[0], np.ones(200)])
    X[150, 0] = 1e6
    blocks = prepare_blocks(da.from_array(X, chunks=((70, 0, 130), (2, 1))))
    sample = prepare(X)
    assert (vars(blocks.sample.schema) | {"column_map": 0}) == (vars(sample.schema) | {"column_map": 0})
    assert blocks.sample.notes == sample.notes
    np.testing.assert_array_equal(training_rows(blocks), sample.training)
    np.testing.assert_array_equal(np.vstack(blocks.collect(np.asarray)), sample.rows.values)


def test_rows_outside_the_subsample_are_screened_too():
    X = two_groups(n_rows=SUBSAMPLE_ROWS + 30_000)[0]
    far, empty = np.setdiff1d(np.arange(len(X)), subsample_positions(len(X)))[-2:]
    X[far, 1], X[empty], X[:500] = 1e6, np.nan, X[0]
    blocks = prepare_blocks(da.from_array(X, chunks=(50_000, 2)))
    assert blocks.sample.outliers.tolist() == [far]
    assert f"row {far}" in blocks.sample.notes[-1]
    assert blocks.n_fitted == len(training_rows(blocks)) == len(X) - 501


def test_arrays_beside_the_rows_stay_in_line_with_them():
    X = two_groups()[0]
    X[3] = np.nan
    blocks = prepare_blocks(da.from_array(X, chunks=(64, 2))).with_beside(X[:, 1], None)
    agree = blocks.sum(lambda block, column: int((block.rows[:, column] == block.beside[0]).sum()), 1)
    assert agree == 199
    assert blocks.sum(lambda block: [block.number]) == [0, 1, 2, 3]


def test_rounded_columns_are_spread_alike_in_every_pass():
    X = two_groups()[0].round()
    blocks = prepare_blocks(da.from_array(X, chunks=(100, 2)))
    rows = training_rows(blocks)
    assert len(np.unique(rows[:, 0])) > 100 and np.abs(rows - X).max() <= 0.5
    np.testing.assert_array_equal(rows, training_rows(blocks))


def test_one_dimension_unknown_sizes_and_masks_are_read():
    x = da.from_array(np.linspace(-1, 1, 40, dtype=np.float32), chunks=10)
    assert training_rows(prepare_blocks(x[x > 0])).shape == (20, 1)
    assert prepare_blocks(da.ma.masked_less(x, 0)).n_fitted == 20


def test_infinity_is_named_by_its_row_in_the_whole_array():
    X = two_groups()[0]
    X[150, 1] = np.inf
    with pytest.raises(ValueError, match="'x1' has inf in row 150"):
        prepare_blocks(da.from_array(X, chunks=(64, 2)))
