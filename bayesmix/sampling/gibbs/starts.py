"""Starting partitions, far enough apart that R-hat can tell whether the chains have met."""

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.data.labels import UNLABELLED
from bayesmix.spec.specification import Problem

_SPREAD_OF_COUNTS = (1, 10, 3, 6)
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


def starting_partition(
    problem: Problem, X: Floats, prior_means: Floats, chain: int, rng: np.random.Generator
) -> Ints:
    """For the standardised rows `X`. Components that labels or prior means identify start where those say."""
    X, labelled = np.nan_to_num(X), problem.labels != UNLABELLED
    if len(np.unique(prior_means, axis=0)) == len(prior_means) > 1:
        given = prior_means.copy()
    else:
        given = prior_means[: problem.labels.max() + 1].copy()
    for component in np.unique(problem.labels[labelled]):
        given[component] = X[problem.labels == component].mean(axis=0)
    n_groups = problem.most_components
    if not problem.fixed:
        n_groups = min(n_groups, _SPREAD_OF_COUNTS[chain % len(_SPREAD_OF_COUNTS)])
    return np.where(labelled, problem.labels, spread_partition(X, n_groups, rng, given))
