"""The order in which to take rows. Any order gives the same posterior, but not the same Monte Carlo error."""

import numpy as np

from bayesmix.core.arrays import Floats, Ints


def _along_a_tree(values: Floats) -> Ints:
    """An order in which near rows are close: halve the rows along their widest column, again and again."""
    n_rows = values.shape[1]
    order = np.arange(n_rows)
    for depth in range(min(int(np.log2(n_rows)), 12)):
        cells = np.arange(n_rows) * 2**depth // n_rows
        starts, placed = np.flatnonzero(np.diff(cells, prepend=-1)), values[:, order]
        centres = np.add.reduceat(placed, starts, axis=1) / np.bincount(cells)
        widest = np.add.reduceat((placed - centres[:, cells]) ** 2, starts, axis=1).argmax(axis=0)
        order = order[np.lexsort((placed[widest[cells], np.arange(n_rows)], cells))]
    return order


def balanced_order(values: Floats, labels: Ints, n_named: int, rng: np.random.Generator) -> Ints:
    """A random order of the rows (d, n) in which every beginning is a fair sample of the whole.

    The posterior then has its final shape early, and only sharpens. One row of each class from `n_named` on goes
    first, in the order of the classes.
    """
    n_rows = len(labels)
    golden = (np.sqrt(5) - 1) / 2
    order = _along_a_tree(values)[np.argsort((rng.random() + golden * np.arange(n_rows)) % 1)]
    found, places = np.unique(labels[order], return_index=True)
    leading = places[found >= n_named]
    return np.concatenate([order[leading], np.delete(order, leading)])
