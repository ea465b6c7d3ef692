"""Starting partitions, far enough apart that R-hat can tell whether the chains have met, and when to start again."""

import numpy as np
from scipy.spatial.distance import cdist

from bayesmix.cluster.seeding import seeded_partition
from bayesmix.core.arrays import Bools, Floats, Ints
from bayesmix.data.labels import UNLABELLED
from bayesmix.spec.gaussian import SufficientStats
from bayesmix.spec.plan import plan
from bayesmix.spec.specification import Specification

# The chains' first numbers of clusters, in turn, to lie on both sides of a usual answer. A class gets about a third.
_SPREAD_OF_COUNTS = 10, 1, 6, 3
# A class, or a search by k-means, has no more clusters than leave each about so many rows.
_ROWS_A_COMPONENT = 12
# In standard deviations of the best chain's log-likelihood: twice the gap at which the diagnostics call a chain stuck.
_FAR_WORSE = 5.0


def far_worse(log_likelihood: Floats, n_rows: int) -> Ints:
    """The chains, by their (chain, draw) log-likelihood, that sit in a mode of no probability beside the best one's.

    A simpler mode may fit worse and yet be the more probable. So the gap must also pass BIC's penalty for the best
    chain's further parameters, of which there are twice the variance (Raftery et al. 2007).
    """
    levels, variances = log_likelihood.mean(axis=1), log_likelihood.var(axis=1)
    best = levels.argmax()
    penalties = np.maximum(variances[best] - variances, 0) * np.log(max(n_rows, 1))
    return np.flatnonzero(levels[best] - levels > _FAR_WORSE * np.sqrt(variances[best]) + penalties)


def starting_partition(
    spec: Specification, X: Floats, chain: int, rng: np.random.Generator, count: int | None = None
) -> Ints:
    """Each row's first component. `X` is the standardised rows with their empty cells filled, and
    any categories as points.

    `count` is the number of clusters to start a mixture with, where K is unknown.
    """
    if spec.is_classifier:
        return _within_classes(spec, X, chain, rng)
    if spec.start is not None:
        # Chains that all began at one count might agree only because they cannot leave it.
        if spec.fixed or (count is None and chain % 3 == 0):
            return spec.start
        chain -= 1
    # Components that labels or prior means identify start where those say.
    prior_means = np.pad(spec.prior.mean, [(0, 0), (0, X.shape[1] - spec.n_features)])
    labelled = spec.labels != UNLABELLED
    distinct = len(np.unique(prior_means, axis=0)) == len(prior_means) > 1
    given = prior_means[: None if distinct else spec.n_identified].copy()
    for component in np.unique(spec.labels[labelled]):
        given[component] = X[spec.labels == component].mean(axis=0)
    wanted = count or _SPREAD_OF_COUNTS[chain % len(_SPREAD_OF_COUNTS)]
    searches = count is None and wanted == max(_SPREAD_OF_COUNTS)
    count = spec.most_components if spec.fixed else min(wanted, spec.most_components)
    if spec.fixed or spec.categories is not None or count == 1:
        return np.where(labelled, spec.labels, seeded_partition(X, count, rng, given))
    some = X[rng.choice(len(X), min(len(X), plan(spec).search_rows), replace=False)]
    count = _tightest_count(some, count, spec.most_components, rng) if searches else count
    labels = seeded_partition(X, count, rng, given)
    if spec.cells is None and count < spec.most_components and len(X) > _ROWS_A_COMPONENT * count:
        labels[_densest_rows(X, some)] = labels.max() + 1
    return np.where(labelled, spec.labels, labels)


def _densest_rows(X: Floats, some: Floats) -> Bools:
    """The rows in the smallest ball, about one of `some`, that holds a few more of those than there are columns.

    A tight clump within a wide cluster is no cell of k-means, and a split is unlikely to propose it.
    """
    distances = cdist(some[: len(some) // 4 + _ROWS_A_COMPONENT], some)
    size = min(X.shape[1] + _ROWS_A_COMPONENT, len(some) // 4)
    radii = np.partition(distances, size)[:, size]
    return np.asarray(cdist(some[[radii.argmin()]], X)[0] <= radii.min())


def _tightest_count(rows: Floats, fewest: int, most: int, rng: np.random.Generator) -> int:
    """The count at which k-means has the best BIC, as a partition into equal spheres (Pelleg & Moore 2000).

    Dozens of clear clusters can pass for a few wide ones, which no single split improves, so a chain must begin there.
    """
    (n_rows, d), most = rows.shape, max(min(most, 2 * len(rows) // _ROWS_A_COMPONENT), fewest)

    def score(count: int) -> float:
        labels = np.unique(seeded_partition(rows, count, rng), return_inverse=True)[1]
        stats = SufficientStats.of(rows, labels, int(labels.max()) + 1)
        error = max(np.einsum("kjj->", stats.scatters), np.finfo(float).tiny)
        fit = stats.counts @ np.log(stats.counts) - n_rows * d / 2 * np.log(error)
        return float(fit - count * (d + 1) / 2 * np.log(n_rows))

    # Counts that are a half apart will do, since a chain merges the extra ones.
    counts = np.geomspace(fewest, most, int(np.ceil(np.log(most / fewest) / np.log(1.5))) + 1)
    return max(counts.round().astype(int).tolist(), key=score)


def _within_classes(spec: Specification, X: Floats, chain: int, rng: np.random.Generator) -> Ints:
    """The rows that start in each class, in a few k-means clusters."""
    slots, firsts = np.empty(len(X), dtype=np.intp), np.cumsum(spec.widths) - spec.widths
    for code, counts in enumerate(spec.counts):
        members = np.flatnonzero(spec.start == code)
        wanted = min(
            _SPREAD_OF_COUNTS[chain % len(_SPREAD_OF_COUNTS)] // 3 + 1, len(members) // _ROWS_A_COMPONENT
        )
        count, rows = min(int(np.clip(wanted, counts[0], counts[-1])), len(members)), X[members]
        slots[members] = firsts[code]
        if count > 1:
            slots[members] += seeded_partition(rows - rows.mean(axis=0), count, rng)
    return slots
