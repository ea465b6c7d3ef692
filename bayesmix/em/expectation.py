"""The E-step over rows held in memory: it cuts them into blocks and picks the form for each fit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, Protocol, Self

import numpy as np

from bayesmix.core.arrays import Bools, Floats, Ints, diagonal
from bayesmix.core.categories import Categories
from bayesmix.core.covariance_types import FULL
from bayesmix.em import row_blocks
from bayesmix.em.batch import FORMS, SHARED, Expectation, Parameters, in_two_parts, join, take
from bayesmix.em.constrained import ShortTerms
from bayesmix.em.maximisation import Objective
from bayesmix.em.row_blocks import CACHE_FLOATS, Block, fit_slices

_KEPT_FLOATS = 2**21  # a larger Φ is as quick to rebuild as to read back from memory
_MOST_EXPANDED_FEATURES = 64  # beyond it, building Φ costs more than it saves
# By the number of features. Rows whose length is a power of two would compete for the same cache lines.
_BLOCK_ROWS = ((3, 6000), (12, 2504), (_MOST_EXPANDED_FEATURES, 1000), (np.inf, 248))
# Reading Φ costs d² a row however few the components are, so a few wide ones do better without it.
_FEATURES_PER_COMPONENT = 5
# The expanded form loses this factor of precision: the squared distance to the origin in a component's units.
_MOST_CANCELLATION = 1e6
# With fewer features, or fewer numbers in Φ, parting a batch by its types costs more than it saves.
_CONSTRAINED_FEATURES, _CONSTRAINED_FLOATS = 8, 50_000


class RowSource(Protocol):
    """Rows that can run an E-step, wherever they are held."""

    in_memory: bool

    @property
    def n_rows(self) -> int: ...

    @property
    def total_weight(self) -> float: ...

    def expect(self, parameters: Parameters, objective: Objective) -> Expectation: ...


@dataclass(frozen=True)
class RowsByFit:
    """Several tables of one size. Each fit of a batch has its own, whose position is in `tables`."""

    tables: Ints
    n_rows: int
    total_weight: float
    in_memory = True

    def of(self, fits: Bools | Ints) -> Self:
        return replace(self, tables=self.tables[fits])

    def expect(self, parameters: Parameters, objective: Objective) -> Expectation:
        raise NotImplementedError


class Rows:
    """Rows arranged for the E-step.

    Parameters
    ----------
    X : array of shape (n, d)
        NaN marks a missing cell.
    weights : array of shape (n,), optional
    allowed : boolean array of shape (n, K), optional
        The components that each row may belong to. A row that is barred from any cannot be noise either.
    origin : array of shape (d,), optional
        Subtracted from the rows. Put it near their middle, or the slower form will be needed.
    reused : bool
        Whether there will be more than one E-step, so that Φ is worth keeping.
    categories : Categories, optional
    """

    in_memory = True

    def __init__(
        self,
        X: Floats,
        weights: Floats | None = None,
        allowed: Bools | None = None,
        origin: Floats | float = 0.0,
        *,
        reused: bool = True,
        categories: Categories | None = None,
    ) -> None:
        self.n_rows, self.n_features = X.shape
        weights = np.ones(len(X)) if weights is None else weights
        self.total_weight = float(weights.sum())
        if not self.n_features:  # copies of a row of categories count in full
            self.n_rows = int(np.maximum(weights, 1).sum())
        self._blocks = [
            as_block(
                X[rows],
                origin,
                weights[rows],
                None if allowed is None else allowed[rows],
                categories and categories[rows],
            )
            for rows in cut_into_blocks(np.isnan(X))
        ]
        self._terms: list[Floats] = []
        size = len(X) * row_blocks.n_terms(self.n_features)
        self._keeps_terms = reused and size <= _KEPT_FLOATS
        large = self.n_features >= _CONSTRAINED_FEATURES and size >= _CONSTRAINED_FLOATS
        plain = categories is None and all(block.gaps is None for block in self._blocks)
        self._by_type = reused and large and plain and X.size <= _KEPT_FLOATS

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_short"} | {"_terms": []}

    @cached_property
    def _short(self) -> ShortTerms:
        return ShortTerms(self._blocks)

    def expect_for(self, types: Ints, parameters: Parameters, objective: Objective) -> Expectation:
        """`expect`, but perhaps with only those statistics that the M-step of each fit's type reads."""
        if not self._by_type or objective.class_types:
            return self.expect(parameters, objective)
        pooled = SHARED[types] & (objective.noise_widths is None)
        ways = np.select([far_from_origin(parameters), FORMS[types] != FULL, pooled], [0, 1, 2], 0)
        steps = self.expect, self._short.expect_diagonal, self._short.expect_pooled
        if (ways == ways[0]).all():
            return steps[ways[0]](parameters, objective)
        found = [steps[way](take(parameters, ways == way), objective) for way in np.unique(ways)]
        return take(join(found), np.argsort(np.argsort(ways, kind="stable")))

    def expect(self, parameters: Parameters, objective: Objective) -> Expectation:
        """Sufficient statistics and log-likelihood under each fit, with missing cells integrated out."""
        widest = min(_MOST_EXPANDED_FEATURES, _FEATURES_PER_COMPONENT * max(parameters.weights.size, 3))
        if self.n_features > widest or self._blocks[0].gaps is not None:
            return _centred(self._blocks, parameters, objective)
        return in_two_parts(
            parameters,
            far_from_origin(parameters),
            lambda far: _centred(self._blocks, far, objective),
            lambda near: self._mostly_expanded(near, objective),
        )

    def _mostly_expanded(self, parameters: Parameters, objective: Objective) -> Expectation:
        factors = row_blocks.coefficients(parameters)
        sums = np.zeros((len(factors), factors[0].size + 3))
        probabilities = parameters.probabilities
        category_counts = None if probabilities is None else np.zeros_like(probabilities)
        for block, terms in self._expansions():
            # Reading a large Φ once for many fits matters more than keeping their densities in cache.
            room = max(CACHE_FLOATS, terms.size)
            for fits in fit_slices(len(factors), factors.shape[1] * terms.shape[1], room):
                own = (
                    None
                    if probabilities is None or category_counts is None
                    else (probabilities[fits], category_counts[fits])
                )
                row_blocks.expanded_sums(
                    block, terms, factors[fits], parameters.noise[fits], objective, sums[fits], own
                )
        complete = row_blocks.from_expanded_sums(sums, self.n_features).with_categories(category_counts)
        with_gaps = [block for block in self._blocks if block.gaps is not None]
        return complete + _centred(with_gaps, parameters, objective) if with_gaps else complete

    def _expansions(self) -> Iterator[tuple[Block, Floats]]:
        """Each complete block with its Φ, which may last only until the next."""
        complete = [block for block in self._blocks if block.gaps is None]
        if self._keeps_terms:
            self._terms = self._terms or [row_blocks.expand(block.values) for block in complete]
            return zip(complete, self._terms, strict=True)
        # A Dask worker hands freed memory back at once, and fresh pages would cost more than the arithmetic.
        room = np.empty(row_blocks.n_terms(self.n_features) * len(complete[0].weights))
        return ((block, row_blocks.expand(block.values, room)) for block in complete)


def far_from_origin(parameters: Parameters) -> Bools:
    """The fits for which the expanded form would lose too many digits."""
    cancellation = np.einsum("bki,bki->bk", parameters.means**2, diagonal(parameters.precisions))
    return np.asarray(cancellation.max(axis=1) > _MOST_CANCELLATION)


def _centred(blocks: list[Block], parameters: Parameters, objective: Objective) -> Expectation:
    def on_block(block: Block) -> Expectation:
        n_fits, n_components = parameters.weights.shape
        batches = fit_slices(n_fits, n_components * block.values.size)
        return join(
            [row_blocks.centred_expectation(block, take(parameters, each), objective) for each in batches]
        )

    return reduce(add, map(on_block, blocks))


def cut_into_blocks(missing: Bools) -> list[Ints | slice]:
    """The rows of each block. A block's rows lack equally many cells, and complete blocks come first."""
    size = next(rows for most_features, rows in _BLOCK_ROWS if missing.shape[1] <= most_features)
    if not missing.any():
        return [slice(start, start + size) for start in range(0, len(missing), size)]
    n_missing = missing.sum(axis=1)
    blocks: list[Ints | slice] = []
    for count in np.unique(n_missing):
        rows = np.flatnonzero(n_missing == count)
        rows = rows[np.lexsort(missing[rows].T)] if count else rows
        blocks += np.array_split(rows, -(-len(rows) // size))
    return blocks


def as_block(
    X: Floats,
    origin: Floats | float,
    weights: Floats,
    allowed: Bools | None,
    categories: Categories | None = None,
) -> Block:
    values, gaps = X.T.copy(), None
    values -= np.reshape(origin, (-1, 1))
    if np.isnan(X[0]).any():
        gaps = row_blocks.find_gaps(np.isnan(X))
        values[np.isnan(values)] = 0.0
    return Block(
        values, weights, None if allowed is None else np.where(allowed.T, 0.0, -np.inf), gaps, categories
    )
