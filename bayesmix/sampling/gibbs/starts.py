"""Starting partitions, far enough apart that R-hat can tell whether the chains have met."""

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.data.labels import UNLABELLED
from bayesmix.spec.specification import Specification

_SPREAD_OF_COUNTS = (1, 10, 3, 6)
_COUNTS_A_CLASS = (3, 1, 4, 2)
_ROWS_A_COMPONENT = 15
_LLOYD_STEPS = 5
_MOST_ROWS = 5000


def _squared_distances(X: Floats, centres: Floats) -> Floats:
    return (X**2).sum(axis=1)[:, None] - 2 * X @ centres.T + (centres**2).sum(axis=1)


def spread_partition(X: Floats, n_groups: int, rng: np.random.Generator, given: Floats | None = None) -> Ints:
    """A few steps of k-means from k-means++ centres (Arthur & Vassilvitskii 2007), after any `given` centres."""
    rows = X if len(X) <= _MOST_ROWS else X[rng.choice(len(X), _MOST_ROWS, replace=False)]
    centres = rows[[rng.integers(len(rows))]] if given is None or not len(given) else given.copy()
    n_held = 0 if given is None else len(given)
    while len(centres) < n_groups:
        gaps = np.maximum(_squared_distances(rows, centres).min(axis=1), 1e-300)
        tried = rows[rng.choice(len(rows), 3, p=gaps / gaps.sum())]
        left = np.minimum(_squared_distances(rows, tried), gaps[:, None]).sum(axis=0)
        centres = np.vstack([centres, tried[left.argmin()]])
    for _ in range(_LLOYD_STEPS):
        nearest = _squared_distances(rows, centres).argmin(axis=1)
        for group in np.unique(nearest[nearest >= n_held]):
            centres[group] = rows[nearest == group].mean(axis=0)
    return _squared_distances(X, centres).argmin(axis=1)


def starting_partition(spec: Specification, X: Floats, chain: int, rng: np.random.Generator) -> Ints:
    """Each row's first component. `X` is the standardised rows with their empty cells filled."""
    if spec.is_classifier:
        return _within_classes(spec, X, chain, rng)
    if spec.start is not None:
        return spec.start
    # Components that labels or prior means identify start where those say.
    prior_means, labelled = spec.prior.mean, spec.labels != UNLABELLED
    distinct = len(np.unique(prior_means, axis=0)) == len(prior_means) > 1
    given = prior_means[: None if distinct else spec.n_identified].copy()
    for component in np.unique(spec.labels[labelled]):
        given[component] = X[spec.labels == component].mean(axis=0)
    count = spec.most_components
    if not spec.fixed:
        count = min(count, _SPREAD_OF_COUNTS[chain % len(_SPREAD_OF_COUNTS)])
    return np.where(labelled, spec.labels, spread_partition(X, count, rng, given))


def _within_classes(spec: Specification, X: Floats, chain: int, rng: np.random.Generator) -> Ints:
    """The rows that start in each class, in a few k-means clusters."""
    slots, firsts = np.empty(len(X), dtype=np.intp), np.cumsum(spec.widths) - spec.widths
    for code, counts in enumerate(spec.counts):
        members = np.flatnonzero(spec.start == code)
        wanted = min(_COUNTS_A_CLASS[chain % len(_COUNTS_A_CLASS)], len(members) // _ROWS_A_COMPONENT)
        count, rows = min(int(np.clip(wanted, counts[0], counts[-1])), len(members)), X[members]
        slots[members] = firsts[code]
        if count > 1:
            slots[members] += spread_partition(rows - rows.mean(axis=0), count, rng)
    return slots
