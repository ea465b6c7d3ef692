"""EM on a Dask array. Each step sums a function of the blocks, so only sufficient statistics leave a worker."""

from collections.abc import Callable
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.cells import Cells, joined
from bayesmix.core.mixture import Mixtures
from bayesmix.core.runtime import single_threaded_blas
from bayesmix.data.blocks import SUBSAMPLE_ROWS, RowBlock, RowBlocks
from bayesmix.data.recording import Recordings, observe
from bayesmix.em.batch import Moments, ParameterBatch, join
from bayesmix.em.cases import Cases, bounding_box
from bayesmix.em.expectation import PackedRows
from bayesmix.em.fitting import assign
from bayesmix.em.maximisation import Objective
from bayesmix.em.training import ObjectiveOf, Training
from bayesmix.spec.specification import Marks, Specification

_LABELLED_PER_BLOCK = 5  # of each class: enough to tell a start which component is which


class RemoteRows:
    """The blocks as a `RowSource`. `subsample` is those of their rows that are in memory."""

    def __init__(self, blocks: RowBlocks, spec: Specification, subsample: Cases) -> None:
        self._blocks, self._count = blocks.with_beside(*spec.marks), spec.most_components
        if spec.marks.labels is not None and len(spec.marks.labels) > SUBSAMPLE_ROWS:
            # The subsample may have missed every label of a class.
            parts = [subsample, *self.total(_some_labelled)]
            known = joined([part.X if part.cells is None else part.cells for part in parts])
            cells = known if isinstance(known, Cells) else None
            subsample = join([part._replace(cells=None) for part in parts])._replace(cells=cells)
        self.pool = subsample.distinct()
        self._origin = self.pool.middle()
        n_rows, total_weight = self.total(_size)
        self.n_rows, self.total_weight = int(n_rows), float(total_weight)

    def total(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The sum of `function(cases, *arguments)` over the blocks."""
        return reduce(add, self._blocks.sum(_on_block, self._count, function, *arguments))

    def expect(self, parameters: ParameterBatch, objective: Objective) -> Moments:
        return self.total(_expect, self._origin, parameters, objective)


def training_on_workers(
    blocks: RowBlocks, spec: Specification, subsample: Cases, objective_of: ObjectiveOf, seed: int
) -> Training:
    rows = RemoteRows(blocks, spec, subsample)
    box = bounding_box(np.vstack(rows.total(_boxes))) if spec.noise else None
    training = Training.around(rows, rows.pool, objective_of, box, seed)
    start_moments = partial(rows.total, Cases.start_moments)
    return training if subsample.start is None else training.with_start(start_moments)


def assign_on_workers(mixtures: Mixtures, blocks: RowBlocks, known: Ints | None) -> tuple[Ints, Floats]:
    """As `assign`. The two arrays come back to the client, so they are held in six bytes a row."""
    schema = blocks.sample.schema
    parts = blocks.collect(partial(_assign_compactly, mixtures, schema.columns, schema.recordings))
    labels, uncertainty = (np.concatenate(each) for each in zip(*parts, strict=True))
    if known is not None:
        labels[known >= 0], uncertainty[known >= 0] = known[known >= 0], 0
    return labels, uncertainty


def _on_block(block: RowBlock, n_components: int, function: Callable[..., Any], *arguments: Any) -> list[Any]:
    cases = Cases.of(block.rows, Marks(*block.beside), n_components, block.cells)
    with np.errstate(all="ignore"), single_threaded_blas():
        return [function(cases, *arguments)] if len(cases.X) else []


def _expect(cases: Cases, origin: Floats, parameters: ParameterBatch, objective: Objective) -> Moments:
    return PackedRows(cases, origin, reused=False).expect(parameters, objective)


def _assign_compactly(
    mixtures: Mixtures, names: tuple[str, ...], recordings: Recordings, X: Floats
) -> tuple[Ints, Floats]:
    labels, uncertainty = assign(mixtures, observe(X, names, recordings))
    return labels.astype(np.int16), uncertainty.astype(np.float32)


def _size(cases: Cases) -> Floats:
    return np.array([cases.n_informative, cases.weights.sum()])


def _some_labelled(cases: Cases) -> list[Cases]:
    return [cases.take(np.flatnonzero(members)[:_LABELLED_PER_BLOCK]) for members in cases.owned.T]


def _boxes(cases: Cases) -> list[Floats]:
    return [bounding_box(cases.X)]
