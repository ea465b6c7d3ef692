"""Each row's component under a fitted mixture, in little memory."""

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.cells import Observed
from bayesmix.core.mixture import Mixtures

_ROWS_AT_ONCE = 100_000


def assign(mixtures: Mixtures, X: Observed, known: Ints | None = None) -> tuple[Ints, Floats]:
    """The most probable component, or −1 for noise, and the probability of the others. `known` ones stand."""
    labels, uncertainty = np.empty(len(X), dtype=np.intp), np.empty(len(X))
    for start in range(0, len(X), _ROWS_AT_ONCE):
        for rows, (shares,) in mixtures.responsibilities(X[start : start + _ROWS_AT_ONCE]):
            labels[start + rows], uncertainty[start + rows] = shares.argmax(axis=0), 1 - shares.max(axis=0)
    labels[labels == mixtures.weights.shape[1]] = -1
    if known is not None:
        labels[known >= 0], uncertainty[known >= 0] = known[known >= 0], 0.0
    return labels, uncertainty
