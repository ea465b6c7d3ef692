"""Rows packed for the E-step: cut into blocks, each of which takes the form of `row_blocks` that suits it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any, Protocol

import numpy as np

from bayesmix.core.arrays import Bools, Floats, Ints, diagonal, slices
from bayesmix.core.scaling import Scaling
from bayesmix.em import row_blocks
from bayesmix.em.batch import Moments, ParameterBatch, join, take
from bayesmix.em.cases import Cases
from bayesmix.em.maximisation import Objective
from bayesmix.em.row_blocks import CACHE_FLOATS, Block

_KEPT_FLOATS = 2**22  # of Φ; a larger one is as quick to rebuild as to read back from memory
_BLOCK_ROWS = 500  # at the least, however wide the rows
# Reading Φ costs a row as much as this many terms a cell cost each component in the centred form.
_TERMS_PER_CELL = 3
# The expanded form loses this factor of precision: the squared distance to the origin in a component's units.
_MOST_CANCELLATION = 1e6
_MOST_REPLICATES = 500  # in one batch


class RowSource(Protocol):
    """Rows that can run an E-step, wherever they are held."""

    n_rows: int
    total_weight: float

    def expect(self, parameters: ParameterBatch, objective: Objective) -> Moments: ...


class PackedRows:
    """Rows in memory, less an `origin` near their middle. Equal inexact rows are merged, so ratings are cheap.

    Φ is kept if the rows are to be `reused`. `tables` are replicates of complete or partly empty `cases`.
    """

    def __init__(
        self, cases: Cases, origin: Floats, *, reused: bool = True, tables: Sequence[Cases] = ()
    ) -> None:
        self.n_rows, self.total_weight = cases.n_informative, float(cases.weights.sum())
        self._inexact: list[Block] = []
        if cases.cells is not None:
            plain = cases.cells.plain
            self._inexact, cases = _inexact_blocks(cases.take(~plain), origin), cases.take(plain)
        X, weights = cases.X, cases.weights
        if tables:
            X = X[None] if all(each.X is X for each in tables) else np.array([each.X for each in tables])
            weights = np.array([each.weights for each in tables])
        blocks = [_plain_block(cases, X, weights, rows, origin) for rows in _cut(np.isnan(cases.X))]
        self._complete = [block for block in blocks if block.gaps is None]
        self._with_gaps = [block for block in blocks if block.gaps is not None]
        self._keeps_terms = bool(tables) or (
            reused and len(X) * row_blocks.n_terms(len(origin)) <= _KEPT_FLOATS
        )
        self._terms: dict[bool, list[Floats]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_terms": {}}

    def expect(self, parameters: ParameterBatch, objective: Objective, tables: Ints | None = None) -> Moments:
        """Sufficient statistics and log-likelihood under each fit, on its own one of the `tables` if there are any."""

        def on_inexact(_: bool, fits: Any) -> Moments:
            some = take(parameters, fits)
            return reduce(add, (row_blocks.latent(block, some, objective) for block in self._inexact))

        parts = [row_blocks.centred(block, parameters, objective, tables) for block in self._with_gaps]
        if self._complete:
            cancellation = np.vecdot(parameters.means**2, diagonal(parameters.precisions)).max(axis=1)
            on_complete = partial(self._on_complete, parameters, objective, tables)
            parts.append(_in_two_parts(cancellation > _MOST_CANCELLATION, on_complete))
        if self._inexact:
            # Diagonal covariances have a much quicker form, but only in a batch of their own.
            correlated = np.count_nonzero(np.triu(parameters.covariances, 1), axis=(1, 2, 3)) > 0
            parts.append(_in_two_parts(correlated, on_inexact))
        return reduce(add, parts)

    def _on_complete(
        self, parameters: ParameterBatch, objective: Objective, tables: Ints | None, far: bool, fits: Any
    ) -> Moments:
        parameters, tables = take(parameters, fits), None if tables is None else tables[fits]
        n_fits, n_components, d = parameters.means.shape
        sharing = max(n_components * (n_fits if tables is None else 1), 3)
        if far or row_blocks.n_terms(d, objective.diagonal) > _TERMS_PER_CELL * max(d, 1) * sharing:
            parts = (row_blocks.centred(block, parameters, objective, tables) for block in self._complete)
            return reduce(add, parts)
        blocks = zip(self._complete, self._expansions(objective.diagonal), strict=True)
        return row_blocks.expanded(blocks, parameters, objective, tables)

    def _expansions(self, diagonal: bool) -> Iterable[Floats]:
        """The Φ of each complete block, which may last only until the next."""
        if self._keeps_terms:
            if diagonal not in self._terms:
                self._terms[diagonal] = [
                    row_blocks.expand(block.values, diagonal) for block in self._complete
                ]
            return self._terms[diagonal]
        # A Dask worker hands freed memory back at once, and fresh pages would cost more than the arithmetic.
        d, n_rows = self._complete[0].values.shape
        room = np.empty(row_blocks.n_terms(d, diagonal) * n_rows)
        return (row_blocks.expand(block.values, diagonal, room) for block in self._complete)


def _in_two_parts(which: Bools, expect: Callable[[bool, Any], Moments]) -> Moments:
    """`expect(True, fits)` for the fits that `which` picks and `expect(False, fits)` for the rest, in their order."""
    if which.all() or not which.any():
        return expect(bool(which[0]), slice(None))
    return take(
        join([expect(False, ~which), expect(True, which)]), np.argsort(np.argsort(which, kind="stable"))
    )


def _cut(missing: Bools) -> list[Ints | slice]:
    """The rows of each block. A block's rows lack equally many cells."""
    size = _BLOCK_ROWS + CACHE_FLOATS // row_blocks.n_terms(missing.shape[1])
    if not missing.any():
        return [*slices(len(missing), size)]
    n_missing = missing.sum(axis=1)
    blocks: list[Ints | slice] = []
    for count in np.unique(n_missing):
        rows = np.flatnonzero(n_missing == count)
        rows = rows[np.lexsort(missing[rows].T)] if count else rows
        blocks += np.array_split(rows, -(-len(rows) // size))
    return blocks


def _log_allowed(allowed: Bools | None, rows: Ints | slice) -> Floats | None:
    return None if allowed is None else np.where(allowed[rows].T, 0.0, -np.inf)


def _plain_block(cases: Cases, X: Floats, weights: Floats, rows: Ints | slice, origin: Floats) -> Block:
    values, gaps = np.subtract(X[..., rows, :].mT, origin[:, None], order="C"), None
    if (missing := np.isnan(cases.X[rows]))[0].any():
        values, gaps = np.nan_to_num(values), row_blocks.find_gaps(missing)
    categories = cases.categories and cases.categories[rows]
    return Block(values, weights[..., rows], _log_allowed(cases.allowed, rows), categories, gaps)


def _inexact_blocks(cases: Cases, origin: Floats) -> list[Block]:
    """One for each label, and one for the rows that have none."""
    assert cases.cells is not None
    labels: Ints = np.zeros(len(cases.X), dtype=np.intp)
    if cases.allowed is not None and len(labels):
        labels = np.unique(cases.allowed, axis=0, return_inverse=True)[1].ravel()
    blocks = []
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        cells = replace(cases.cells, categories=cases.categories)[rows]
        firsts, sets = cells.distinct
        cells = cells[firsts].rescaled(Scaling(origin, np.ones_like(origin)))
        weights = np.bincount(sets, cases.weights[rows]).astype(float)
        blocks.append(Block(cells.values.T, weights, _log_allowed(cases.allowed, rows[firsts]), cells=cells))
    return blocks


@dataclass
class Replicates:
    """Tables with the same empty cells and labels. Each fit of a batch has its own, whose position is in `tables`.

    Tables of points are stacked in one source. Any others have one each, and share only the M-step.
    """

    sources: list[PackedRows]
    stacked: bool
    tables: Ints
    n_rows: int
    total_weight: float

    @classmethod
    def of(cls, tables: Sequence[Cases], origin: Floats) -> "Replicates":
        """For one fit to each of the `tables`."""
        if stacked := all(each.cells is None and each.categories is None for each in tables):
            sources = [PackedRows(tables[0], origin, tables=tables)]
        else:
            sources = [PackedRows(each.take(each.weights > 0).distinct(), origin) for each in tables]
        return cls(sources, stacked, np.arange(len(tables)), len(tables[0].X), float(tables[0].weights.sum()))

    def expect(self, parameters: ParameterBatch, objective: Objective) -> Moments:
        if self.stacked:
            return self.sources[0].expect(parameters, objective, self.tables)
        runs = np.split(np.arange(len(self.tables)), np.flatnonzero(np.diff(self.tables)) + 1)
        return join(
            [self.sources[self.tables[run[0]]].expect(take(parameters, run), objective) for run in runs]
        )


def batch_size(cases: Cases) -> int:
    """How many replicates of a table to fit at once. Those that are not stacked gain little from a large batch."""
    most = _MOST_REPLICATES if cases.cells is None and cases.categories is None else np.sqrt(_MOST_REPLICATES)
    return int(np.clip(_KEPT_FLOATS // (len(cases.X) * row_blocks.n_terms(cases.X.shape[1])), 1, most))
