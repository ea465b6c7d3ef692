"""The prior on the number of components."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from bayesmix.core.arguments import candidate_counts, is_auto
from bayesmix.core.arrays import Floats

# The largest K that "auto" allows, as in Richardson & Green 1997.
AUTO_MOST = 30
# Log masses, up to a constant. The Poisson has mean 1, as in Nobile & Fearnside 2007.
_NAMED = {
    "geometric": lambda counts: -np.log(2) * counts,
    "poisson": lambda counts: -special.gammaln(counts + 1.0),
    "uniform": lambda counts: 0.0 * counts,
}


def count_log_prior(n_components: object, n_components_prior: Any = None) -> Floats:
    """log p(K), indexed by K from 0 to the largest candidate, and −inf away from the candidates.

    The default is geometric: each further component halves the probability.
    """
    if isinstance(n_components_prior, Mapping) and is_auto(n_components):
        n_components = n_components_prior.keys()
    counts = np.array(candidate_counts(n_components, range(1, AUTO_MOST + 1)))
    log_masses = _log_masses(counts, n_components_prior)
    possible = np.isfinite(log_masses)
    if not possible.any() or not (possible | np.isneginf(log_masses)).all():
        raise ValueError(
            f"n_components_prior must give no negative probability, and a positive one to some count from "
            f"{counts[0]} to {counts[-1]}."
        )
    log_prior = np.full(counts[possible][-1] + 1, -np.inf)
    log_prior[counts[possible]] = special.log_softmax(log_masses[possible])
    return log_prior


def _log_masses(counts: np.ndarray, prior: Any) -> Floats:
    prior = "geometric" if prior is None else prior
    if isinstance(prior, str) and prior in _NAMED:
        return _NAMED[prior](counts)
    if not (isinstance(prior, Mapping) or hasattr(prior, "pmf")):
        raise ValueError(
            f"n_components_prior={prior!r} must be None, 'geometric', 'poisson', 'uniform', a mapping from count to "
            "probability, or a frozen discrete SciPy distribution."
        )
    masses = (
        prior.pmf(counts) if hasattr(prior, "pmf") else [prior.get(each, 0.0) for each in counts.tolist()]
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(np.asarray(masses, dtype=float))
