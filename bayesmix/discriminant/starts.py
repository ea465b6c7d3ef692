"""The class that each unlabelled row starts in.

It matters, since EM and the chains move such rows between classes only a few at a time.
"""

import numpy as np
from scipy.cluster import hierarchy

from bayesmix.core.arrays import Floats, Ints, evenly_spaced
from bayesmix.core.class_mixtures import ClassMixtures
from bayesmix.core.covariance_types import parse_types
from bayesmix.data.labelled import Labelled, class_means
from bayesmix.data.labels import UNLABELLED
from bayesmix.em.fitting import Estimate, fit_allowed
from bayesmix.spec.class_priors import weak_prior

_TYPES = ("EEI", "VVI", "EEE", "VVV")
_MOST_SEEDS = 300  # labelled rows a class
_TOL, _MAX_ITER = 1e-4, 100


def _seeded(rows: Labelled, counts: Ints, spreads: Floats) -> Floats:
    """Responsibilities in which Ward's method cuts up each class's labelled rows, and no other row counts."""
    start, firsts = np.zeros((len(rows.X), counts.sum())), np.cumsum(counts) - counts
    for code, count in enumerate(counts):
        members = np.flatnonzero(rows.codes == code)
        members = members[evenly_spaced(len(members), _MOST_SEEDS)]
        X = rows.X[members]
        X = np.nan_to_num(X - class_means(X, np.zeros_like(members))) / spreads
        groups = hierarchy.cut_tree(hierarchy.ward(X), count).ravel() if count > 1 else 0
        start[members, firsts[code] + groups] = 1.0
    return start


def starting_classes(rows: Labelled, most_components: Ints, seed: int) -> Ints:
    """Each row's label, or its class under the best by BIC of some regularised semi-supervised fits."""
    if not rows.semi_supervised:
        return rows.codes
    d, prior, most = rows.X.shape[1], weak_prior(rows), np.minimum(most_components, rows.sizes)
    fits: list[tuple[Estimate, Ints]] = []
    for level in range(1, most.max() + 1):
        counts = np.minimum(most, level)
        class_of = np.repeat(np.arange(len(counts)), counts)
        seeded = _seeded(rows, counts, np.sqrt(np.diag(prior.scale)))
        # With one component a class, EM's own starts also see the unlabelled rows.
        for start in [seeded, None] if level == 1 else [seeded]:
            results = fit_allowed(
                rows.X,
                rows.allowed(class_of),
                parse_types(_TYPES, d),
                prior=prior.parameters(len(class_of), d),
                start=start,
                tol=_TOL,
                max_iter=_MAX_ITER,
                seed=seed,
            )
            fits += [(estimate, class_of) for estimate in results.estimates.values()]
    best, owners = max(fits, key=lambda fit: fit[0].bic)
    predicted = ClassMixtures(best.mixtures(), owners).log_joint(rows.X).argmax(axis=1)
    return np.where(rows.codes == UNLABELLED, predicted, rows.codes)
