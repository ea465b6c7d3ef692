"""Parameter counts, BIC (Schwarz 1978) and ICL (Biernacki, Celeux & Govaert 2000). Higher is better."""

from functools import cache

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.em.batch import TYPES, Fits
from bayesmix.em.maximisation import Objective, parts
from bayesmix.em.training import Training
from bayesmix.spec import categorical
from bayesmix.spec.parameters import STIFFNESS


@cache
def _in_covariances(n_components: int, n_features: int) -> Ints:
    return np.array([each.n_parameters(n_components, n_features) * (n_components > 0) for each in TYPES])


def n_parameters(types: Ints, n_components: int, n_features: int, objective: Objective) -> Ints:
    """What is known or pinned does not count. Noise adds its weight and its volume, as in mclust."""
    free_means = free_covariances = np.ones(n_components, dtype=bool)
    if objective.prior is not None:
        free_means, free_covariances = (
            objective.prior.shrinkage < STIFFNESS,
            objective.prior.dof < STIFFNESS,
        )
    total = np.full(len(types), free_means.sum() * n_features)
    if objective.places is not None:
        total += n_components * categorical.n_parameters(objective.places)
    for own_types, members in parts(types, objective) if n_features else ():
        total += _in_covariances(int(free_covariances[members].sum()), n_features)[own_types]
    return (
        total
        + (n_components - 1) * (objective.known_weights is None)
        + 2 * (objective.noise_widths is not None)
    )


def bic_and_icl(training: Training, fits: Fits) -> Floats:
    """(2, B). Under a prior they are taken at the posterior mode (Fraley & Raftery 2007)."""
    sizes = n_parameters(
        fits.types, fits.n_components, training.n_features, training.objective(fits.n_components)
    )
    bic = 2 * fits.expectation.log_likelihood - sizes * np.log(training.rows.total_weight)
    return np.array([bic, bic + 2 * fits.expectation.log_certainty])
