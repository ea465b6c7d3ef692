"""The class that each unlabelled row starts in.

It matters, since EM and the chains move such rows between classes only a few at a time.
"""

import numpy as np
from scipy.cluster import hierarchy

from bayesmix.core.arrays import Floats, Ints, evenly_spaced
from bayesmix.core.class_mixtures import ClassMixtures
from bayesmix.core.covariance_types import parse_types
from bayesmix.data.labels import UNLABELLED, Labelled, class_means
from bayesmix.em.cases import Cases
from bayesmix.em.fitting import Estimate, fit_cases
from bayesmix.em.maximisation import Objective
from bayesmix.em.search import Options
from bayesmix.spec.class_priors import weak_prior

_TYPES = ("EEI", "VVI", "EEE", "VVV")  # those that no change of a column's units affects
_MOST_SEEDS = 300  # labelled rows a class; Ward's method costs their square
_TOL, _MAX_ITER = 1e-4, 100  # only a start is wanted


def _seeded(rows: Labelled, counts: Ints, spreads: Floats) -> Floats:
    """Responsibilities in which Ward's method cuts up each class's labelled rows, and no other row counts."""
    start, firsts = np.zeros((len(rows.X), counts.sum())), np.cumsum(counts) - counts
    for code, count in enumerate(counts):
        members = np.flatnonzero(rows.codes == code)
        members = members[evenly_spaced(len(members), _MOST_SEEDS)]
        X = rows.X[members]
        X = np.nan_to_num(X - class_means(X, np.zeros_like(members))) / spreads
        clusters = hierarchy.cut_tree(hierarchy.ward(X), count).ravel() if count > 1 else 0
        start[members, firsts[code] + clusters] = 1.0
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
        objectives = {len(class_of): Objective.under(prior, len(class_of), d, masked=True)}
        # With one component a class, EM's own starts also see the unlabelled rows.
        for start in [seeded, None] if level == 1 else [seeded]:
            cases = Cases(rows.X, np.ones(len(rows.X)), rows.allowed(class_of), start)
            results = fit_cases(cases, objectives, parse_types(_TYPES, d), Options(_TOL, _MAX_ITER, seed))
            fits += [(estimate, class_of) for estimate in results.estimates.values()]
    best, owners = max(fits, key=lambda fit: fit[0].bic)
    predicted = ClassMixtures(best.mixtures(), owners).log_joint(rows.X).argmax(axis=1)
    return np.where(rows.codes == UNLABELLED, predicted, rows.codes)
