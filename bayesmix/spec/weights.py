"""The prior on K, and what it and that on the weights imply: which components are exchangeable, and p(K | clusters)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from bayesmix.core.arguments import candidate_counts, is_auto
from bayesmix.core.arrays import Floats, Ints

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


def is_fixed(log_count_prior: Floats) -> bool:
    """Whether K is known."""
    return int(np.isfinite(log_count_prior).sum()) == 1


def exchangeable(*traits: np.ndarray | None) -> Ints:
    """A code for each component, equal for those that agree in every trait. A trait has a row a component."""
    rows = np.hstack([trait.reshape(len(trait), -1) for trait in traits if trait is not None])
    # Sorting whole rows, as `np.unique` does, takes seconds where a row holds a large matrix.
    codes: dict[bytes, int] = {}
    return np.array([codes.setdefault(row.tobytes(), len(codes)) for row in rows + 0.0])


def log_partition_terms(
    log_count_prior: Floats, concentration: float, n_rows: Ints, n_labelled: int = 0
) -> Floats:
    """log p(partition, K), but for a factor for each cluster, by (`n_rows`, clusters, K).

    With n rows in t clusters, of which labels identify L, that is p(K) (K − L)!/(K − t)! Γ(Kα)/Γ(Kα + n)
    (Miller & Harrison 2018).
    """
    size = len(log_count_prior)
    counts, clusters = n_labelled + np.flatnonzero(np.isfinite(log_count_prior[n_labelled:])), np.arange(size)
    mass = counts * concentration
    by_count = log_count_prior[counts] + special.gammaln(counts - n_labelled + 1.0) + special.gammaln(mass)
    terms = np.full((len(n_rows), size, size), -np.inf)
    terms[..., counts] = (
        by_count
        - special.gammaln(mass + n_rows[:, None, None])
        - special.gammaln(np.maximum(counts - clusters[:, None] + 1.0, 0.0))
    )
    return terms


def count_posterior(
    log_count_prior: Floats, concentration: float, n_rows: int, n_labelled: int = 0
) -> Floats:
    """p(K | clusters), by clusters and K."""
    terms = log_partition_terms(log_count_prior, concentration, np.array([n_rows]), n_labelled)
    return special.softmax(terms[0], axis=1)
