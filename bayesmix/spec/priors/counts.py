"""The prior on the number of components."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesmix.core.arguments import candidate_counts, is_auto
from bayesmix.core.arrays import Floats

# The largest K that "auto" allows, as in Richardson & Green 1997.
AUTO_MOST = 30


def count_log_prior(n_components: object, n_components_prior: Any = None) -> Floats:
    """log p(K), indexed by K from 0 to the largest candidate, and −inf away from the candidates.

    The default is geometric: each further component halves the probability.
    """
    if isinstance(n_components_prior, Mapping) and is_auto(n_components):
        n_components = n_components_prior.keys()
    counts = np.array(candidate_counts(n_components, range(1, AUTO_MOST + 1)))
    masses = _masses(counts, n_components_prior)
    if not (np.isfinite(masses) & (masses >= 0)).all() or not masses.sum() > 0:
        raise ValueError(
            f"n_components_prior must give no negative probability, and a positive one to some count from "
            f"{counts[0]} to {counts[-1]}."
        )
    counts, masses = counts[masses > 0], masses[masses > 0]
    log_prior = np.full(counts[-1] + 1, -np.inf)
    log_prior[counts] = np.log(masses / masses.sum())
    return log_prior


def _masses(counts: np.ndarray, prior: Any) -> Floats:
    if prior is None:
        return 0.5**counts
    if isinstance(prior, str) and prior == "uniform":
        return np.ones(len(counts))
    if isinstance(prior, Mapping):
        return np.array([prior.get(count, 0.0) for count in counts.tolist()], dtype=float)
    if hasattr(prior, "pmf"):
        return np.asarray(prior.pmf(counts), dtype=float)
    raise ValueError(
        f"n_components_prior={prior!r} must be None, 'uniform', a mapping from count to probability, "
        "or a frozen discrete SciPy distribution."
    )
