"""Rows in a Dask array: screen a few of them, and sum a function of each block where the block lives.

Nothing is kept on the workers, so Dask can make up for a lost one. Every pass therefore reads the array
again: `X.persist()` saves that work if the cluster has the room.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.cells import Cells
from bayesmix.core.limits import check_size
from bayesmix.data.recording import Recording, stand_ins
from bayesmix.data.rows import beyond, find_fences, row_keys
from bayesmix.data.sample import Sample, prepare
from bayesmix.data.schema import Schema
from bayesmix.data.screening import outlier_note
from bayesmix.data.table import as_table

SUBSAMPLE_ROWS = 100_000  # fits in memory at the widest, and holds 100 rows of a cluster with a share of 0.1%
_Result = TypeVar("_Result")


class RowBlock(NamedTuple):
    """What a function is given on a worker."""

    number: int  # of the block, for seeding
    rows: Floats  # those that inform the fit, as in `Sample.training`
    beside: tuple[Any, ...]  # the same rows of each array given to `RowBlocks.with_beside`
    cells: Cells | None = None  # as in `Sample.cells`


@dataclass(frozen=True)
class RowBlocks:
    """A Dask array made ready for an engine, by `prepare_blocks`.

    Attributes
    ----------
    sample : Sample
        A screened subsample, for scaling, priors and starts. Its schema, notes and `outliers` are those of the
        whole array, and its `index` holds positions in it.
    values : Dask array of shape (n, d)
        Every row, in the used columns, as float64.
    n_fitted : how many rows inform the fit
    """

    sample: Sample
    values: Any
    n_fitted: int
    _set_aside: tuple[Ints, ...]  # by block
    _beside: tuple[Any, ...] = ()

    def with_beside(self, *arrays: np.ndarray | None) -> Self:
        """Send arrays that have an entry for every row, such as weights, to the workers once."""
        import dask.array as da

        def sent(array: np.ndarray) -> Any:
            return da.from_array(array, (self.values.chunks[0], *array.shape[1:])).persist()

        return replace(self, _beside=tuple(None if array is None else sent(array) for array in arrays))

    def sum(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """The sum of `function(block, *arguments)` over the `RowBlock`s that have rows, in their order.

        The arguments and the results should be small. Results that are lists are joined.
        """
        calls = [
            partial(_on_training_rows, function, arguments, number, aside, self.sample.schema)
            for number, aside in enumerate(self._set_aside)
        ]
        return reduce(add, (each for each in _run(calls, self.values, *self._beside) if each is not None))

    def collect(self, function: Callable[[Floats], _Result]) -> list[_Result]:
        """`function` of each block of `values`, with the rows that were set aside."""
        return _run([function] * self.values.numblocks[0], self.values)


def is_dask_array(X: Any) -> bool:
    return type(X).__module__.startswith("dask.array")


def subsample_positions(n_rows: int, most: int = SUBSAMPLE_ROWS) -> Ints:
    """Sorted positions of at most `most` rows. They are random, but depend on nothing except `n_rows`."""
    if n_rows <= most:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, most, replace=False))


def refuse_for_dask(**arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(
                f"A fit to a Dask array cannot take {name}=, which needs rows that are held in memory. Pass X.compute()."
            )


def prepare_blocks(X: Any, **options: Any) -> RowBlocks:
    """`prepare` for a Dask array, in two passes. Columns, grids and ties are judged on a subsample."""
    refuse_for_dask(**{name: options.get(name) for name in ("log_columns", "reduce")})
    X = _whole_rows(X)
    firsts = np.cumsum([0, *X.chunks[0]])
    positions = subsample_positions(X.shape[0])
    local = np.split(positions, np.searchsorted(positions, firsts[1:-1]))
    picks = [partial(_checked_rows, at - first, first) for at, first in zip(local, firsts, strict=False)]
    sample = prepare(pd.DataFrame(np.concatenate(_run(picks, X)), positions), **options)
    chunks = X.chunks[0], len(sample.schema.columns)
    values = X.map_blocks(partial(_used_columns, sample.schema), chunks=chunks, meta=np.empty((0, 0)))
    if len(positions) == X.shape[0]:
        aside = np.setdiff1d(positions, sample.rows.fitted)
    else:
        sample, aside = _screen_all(values, firsts, sample)
    by_block = np.split(aside, np.searchsorted(aside, firsts[1:-1]))
    within = tuple(rows - first for rows, first in zip(by_block, firsts, strict=False))
    return RowBlocks(sample, values, X.shape[0] - len(aside), within)


def _whole_rows(X: Any) -> Any:
    if X.ndim not in (1, 2):
        raise ValueError(f"X has {X.ndim} dimensions. Pass a table: a row a case and a column a feature.")
    if np.isnan(X.shape).any():
        X = X.copy().compute_chunk_sizes()
    X = X[:, None] if X.ndim == 1 else X
    if not X.size:
        raise ValueError(f"X has no rows or no columns (shape={X.shape}). Check the filter that made it.")
    check_size(n_features=X.shape[1])
    return X.rechunk({1: -1})


def _run(calls: list[Any], *arrays: Any) -> list[Any]:
    """Call the i-th function on the i-th block of each array."""
    import dask

    parts = [[None] * len(calls) if array is None else array.to_delayed().ravel() for array in arrays]
    return list(dask.compute(*(dask.delayed(call)(*own) for call, *own in zip(calls, *parts, strict=True))))


def _checked_rows(picked: Ints, first: int, block: Any) -> Floats:
    if not len(block):
        return np.empty(block.shape)
    frame = pd.DataFrame(block, pd.RangeIndex(first, first + len(block)), copy=False)
    return as_table(frame).values[picked]


def _used_columns(schema: Schema, block: Any) -> Floats:
    return schema.read(block, notes=[]).values if len(block) else np.empty((0, len(schema.columns)))


def _screen_all(values: Any, firsts: Ints, sample: Sample) -> tuple[Sample, Ints]:
    """Find in every block what `prepare` found in the subsample. Returns the positions of the rows to set aside."""
    rows, schema = sample.rows, sample.schema
    copied = np.setdiff1d(np.flatnonzero(rows.counts), rows.fitted)
    finder = partial(_suspects, schema, row_keys(rows.values[copied]))
    found = _run([partial(finder, first) for first in firsts[:-1]], values)
    outliers, far, unusable = (np.concatenate(each) for each in zip(*found, strict=True))
    if len(far):
        # The subsample may have missed most of a far group.
        fences = find_fences(np.vstack([rows.fitted_values, far]))
        schema, outliers = schema.with_fences(fences), outliers[beyond(far, fences)]
    aside = np.union1d(np.setdiff1d(unusable, rows.index[rows.fitted]), outliers)
    notes = sample.notes
    if len(outliers):
        notes = (*(note for note in notes if note.topic != "outliers"), outlier_note(outliers, kept=False))
    # Under a prior of the user's there are no fences, and only the subsample's outliers are pointed out.
    outliers = outliers if schema.fences else rows.index.to_numpy()[sample.outliers]
    return replace(sample, schema=schema, outliers=outliers, notes=notes), aside


def _suspects(schema: Schema, copied: np.ndarray, first: int, block: Floats) -> tuple[Ints, Floats, Ints]:
    """The positions and values of a block's far rows, and the positions of its empty rows and copies."""
    far, unusable = schema.outliers(block), np.isnan(block).all(axis=1)
    if len(copied):
        unusable |= np.isin(row_keys(block), copied)
    return first + np.flatnonzero(far), block[far], first + np.flatnonzero(unusable)


def _on_training_rows(
    function: Callable[..., _Result],
    arguments: tuple[Any, ...],
    number: int,
    aside: Ints,
    schema: Schema,
    *arrays: Any,
) -> _Result | None:
    rows, *beside = (
        each if each is None or not len(aside) else np.delete(each, aside, axis=0) for each in arrays
    )
    if not len(rows):
        return None
    cells = Cells.of(schema.cells(rows)) if schema.recordings else None
    recordings = {name: Recording(step) for name, step in schema.rounding.items()} | schema.recordings
    block = RowBlock(number, stand_ins(rows, schema.columns, recordings, number), tuple(beside), cells)
    return function(block, *arguments)
