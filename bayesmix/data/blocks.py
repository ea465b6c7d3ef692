"""Rows in a Dask array: look at a few of them, and sum a function of each block where the block lives."""

from typing import Any

import numpy as np

from bayesmix.core.arrays import Ints

SUBSAMPLE_ROWS = 100_000


def is_dask_array(X: Any) -> bool:
    return type(X).__module__.startswith("dask.array")


def subsample_positions(n_rows: int, most: int = SUBSAMPLE_ROWS) -> Ints:
    """Sorted positions of at most `most` rows. They are random, but depend on nothing except `n_rows`."""
    if n_rows <= most:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, most, replace=False))
