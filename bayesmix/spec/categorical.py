"""Categorical columns under a Dirichlet prior: the latent class model (Lazarsfeld & Henry 1968; Goodman 1974).

Counts and probabilities are (..., c, most), as in `core.categories`, whose `counts` are the sufficient statistics and
whose `log_likelihoods` are the density. `sampling.gibbs.categorical` is the compiled twin.
"""

import numpy as np

from bayesmix.core.arrays import Bools, Floats

# Of each column's probabilities in each component: uniform.
CONCENTRATION = 1.0
_TINY = 1e-300


def posterior_mean(counts: Floats, places: Bools, concentration: float = CONCENTRATION) -> Floats:
    """At a concentration of 0 it is the M-step, in which a component that has seen nothing of a column is uniform."""
    masses = counts + (concentration + _TINY) * places
    return masses / masses.sum(axis=-1, keepdims=True)


def draw_probabilities(counts: Floats, places: Bools, rng: np.random.Generator) -> Floats:
    """From the posterior after `counts`."""
    return posterior_mean(rng.gamma(counts + CONCENTRATION) * places, places, 0.0)


def log_prior(probabilities: Floats, places: Bools, concentration: float) -> Floats:
    """Up to a constant, for the prior whose mode is the `posterior_mean` at this concentration."""
    return concentration * np.log(probabilities[..., places]).sum(axis=-1)


def n_parameters(places: Bools) -> int:
    """In one component."""
    return int(places.sum()) - len(places)
