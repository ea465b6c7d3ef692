"""Starting partitions, far enough apart that R-hat can tell whether the chains have met."""

import numpy as np

from bayesmix.cluster.seeding import seeded_partition
from bayesmix.core.arrays import Floats, Ints
from bayesmix.data.labels import UNLABELLED
from bayesmix.spec.specification import Specification

# The chains' first numbers of clusters, in turn, to lie on both sides of a usual answer: of a mixture, and of a class.
_SPREAD_OF_COUNTS, _COUNTS_A_CLASS = (1, 10, 3, 6), (3, 1, 4, 2)
# A small class starts with fewer, so that each has rows enough to give a covariance.
_ROWS_A_COMPONENT = 15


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
    return np.where(labelled, spec.labels, seeded_partition(X, count, rng, given))


def _within_classes(spec: Specification, X: Floats, chain: int, rng: np.random.Generator) -> Ints:
    """The rows that start in each class, in a few k-means clusters."""
    slots, firsts = np.empty(len(X), dtype=np.intp), np.cumsum(spec.widths) - spec.widths
    for code, counts in enumerate(spec.counts):
        members = np.flatnonzero(spec.start == code)
        wanted = min(_COUNTS_A_CLASS[chain % len(_COUNTS_A_CLASS)], len(members) // _ROWS_A_COMPONENT)
        count, rows = min(int(np.clip(wanted, counts[0], counts[-1])), len(members)), X[members]
        slots[members] = firsts[code]
        if count > 1:
            slots[members] += seeded_partition(rows - rows.mean(axis=0), count, rng)
    return slots
