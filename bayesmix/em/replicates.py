"""The E-step for a batch in which each fit has a table of its own, as in a bootstrap."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.em import row_blocks
from bayesmix.em.batch import Expectation, Parameters, join, take
from bayesmix.em.cases import Cases
from bayesmix.em.expectation import (
    RowsByFit,
    RowSource,
    as_block,
    cut_into_blocks,
    far_from_origin,
)
from bayesmix.em.inexact import row_source
from bayesmix.em.maximisation import Objective
from bayesmix.em.row_blocks import Block, fit_slices

_MOST_EXPANDED_FEATURES = 12  # beyond it, reading each table's Φ costs more than it saves
_BATCH_FLOATS = 2**22
_MOST_STACKED, _MOST_SEPARATE = 500, 20


def batch_size(cases: Cases) -> int:
    """How many tables like this one to fit at once."""
    most = _MOST_STACKED if _stackable(cases) else _MOST_SEPARATE
    return int(np.clip(_BATCH_FLOATS // (len(cases.X) * row_blocks.n_terms(cases.X.shape[1])), 1, most))


def replicate_rows(tables: Sequence[Cases], origin: Floats) -> RowsByFit:
    """For one fit to each of the `tables`, which have the same empty cells and labels."""
    sizes = np.arange(len(tables)), len(tables[0].X), float(tables[0].weights.sum())
    if not all(map(_stackable, tables)):
        return _Separate(
            *sizes, [row_source(each.take(each.weights > 0).distinct(), origin) for each in tables]
        )
    first, weights = tables[0], np.array([each.weights for each in tables])
    X = first.X[None] if all(each.X is first.X for each in tables) else np.array([each.X for each in tables])
    blocks = []
    for rows in cut_into_blocks(np.isnan(first.X)):
        block = as_block(
            first.X[rows], origin, weights[:, rows], None if first.allowed is None else first.allowed[rows]
        )
        values = np.nan_to_num(np.ascontiguousarray((X[:, rows] - origin).mT))
        expands = block.gaps is None and len(origin) <= _MOST_EXPANDED_FEATURES
        terms = np.array([row_blocks.expand(each) for each in values]) if expands else None
        blocks.append((block._replace(values=values[:, None], coarse=True), terms))
    return _Stacked(*sizes, blocks)


def _stackable(cases: Cases) -> bool:
    return cases.cells is None and cases.categories is None


@dataclass(frozen=True)
class _Separate(RowsByFit):
    """Any kind of rows. Only the M-step and the extrapolation are then done for all at once."""

    sources: list[RowSource]

    def expect(self, parameters: Parameters, objective: Objective) -> Expectation:
        runs = np.split(np.arange(len(self.tables)), np.flatnonzero(np.diff(self.tables)) + 1)
        return join(
            [self.sources[self.tables[run[0]]].expect(take(parameters, run), objective) for run in runs]
        )


@dataclass(frozen=True)
class _Stacked(RowsByFit):
    """Blocks and their Φ with a first axis of tables, of length 1 for what all the tables share."""

    blocks: list[tuple[Block, Floats | None]]

    def expect(self, parameters: Parameters, objective: Objective) -> Expectation:
        far = far_from_origin(parameters).any()
        return reduce(
            add,
            (
                self._centred(block, parameters, objective)
                if far or terms is None
                else self._expanded(block, terms, parameters, objective)
                for block, terms in self.blocks
            ),
        )

    def _expanded(
        self, block: Block, terms: Floats, parameters: Parameters, objective: Objective
    ) -> Expectation:
        factors = row_blocks.coefficients(parameters)
        sums = np.zeros((len(factors), factors[0].size + 3))
        for fits in fit_slices(len(factors), factors.shape[1] * terms.shape[2]):
            tables = self.tables[fits]
            own = block._replace(weights=block.weights[tables]), _of(terms, tables)
            row_blocks.expanded_sums(*own, factors[fits], parameters.noise[fits], objective, sums[fits])
        return row_blocks.from_expanded_sums(sums, parameters.means.shape[2])

    def _centred(self, block: Block, parameters: Parameters, objective: Objective) -> Expectation:
        parts = []
        for fits in fit_slices(len(self.tables), parameters.weights.shape[1] * block.values[0].size):
            tables = self.tables[fits]
            own = block._replace(values=_of(block.values, tables), weights=block.weights[tables])
            parts.append(row_blocks.centred_expectation(own, take(parameters, fits), objective))
        return join(parts)


def _of(stack: Floats, tables: Ints) -> Floats:
    return stack[0] if len(stack) == 1 else stack[tables]
