"""What the prior on the weights and on K implies: which components are exchangeable, and p(K | clusters)."""

import numpy as np
from scipy import special

from bayesmix.core.arrays import Floats, Ints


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
