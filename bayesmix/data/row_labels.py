"""What the dimension `row` holds, in a fit's draws and in a PyMC model's alike."""

from typing import Any

import numpy as np
import pandas as pd

from bayesmix.core.arrays import Ints


def row_names(index: pd.Index) -> pd.Index | None:
    """The index, or None where positions serve: it is the positions, or cannot be a coordinate."""
    usable = index.is_unique and index.nlevels == 1
    return index if usable and not index.equals(pd.RangeIndex(len(index))) else None


class _NamesOrPositions(pd.Index):
    """Labels of which none could be taken for a position, so that a position still selects its row."""

    positions: pd.Index = pd.Index([])

    def _view(self) -> Any:
        view = super()._view()
        view.positions = self.positions
        return view

    def __reduce__(self) -> Any:
        return _with_positions, (self.to_numpy(), self.positions, self.name)

    def get_loc(self, key: Any) -> Any:
        return self.positions.get_loc(key) if key in self.positions else super().get_loc(key)

    def get_indexer(self, target: Any, *args: Any, **options: Any) -> Any:
        found = super().get_indexer(target, *args, **options)
        return np.where(found < 0, self.positions.get_indexer(target), found)

    def slice_indexer(self, start: Any = None, end: Any = None, step: Any = None) -> Any:
        ends = [each for each in (start, end) if each is not None]
        by_position = all(isinstance(each, int | np.integer) for each in ends) and len(self.positions)
        if by_position and (self.dtype == object or max(ends, default=0) < self.min()):
            return self.positions.slice_indexer(start, end, step)
        return super().slice_indexer(start, end, step)


def _with_positions(labels: np.ndarray, positions: pd.Index, name: Any = None) -> pd.Index:
    index = _NamesOrPositions._simple_new(labels, name)
    index.positions = positions
    return index


def row_coordinate(index: pd.Index, fitted: Ints) -> pd.Index:
    """The labels of the fitted rows."""
    labels = index[fitted].rename(None)
    plain = labels.inferred_type in ("string", "integer") and not index.isin(range(len(index))).any()
    return _with_positions(labels.to_numpy(), pd.Index(fitted)) if plain else labels
