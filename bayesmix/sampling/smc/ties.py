"""Partitions that owe their probability to tied values.

Where the prior's scale is unknown, a cluster whose rows all agree in some column draws the scale to zero, and its
likelihood has no bound. Rounded data allow that, and a sampler that falls in never leaves. Such partitions are
set aside, as EM sets aside its singular solutions.
"""

import numpy as np

from bayesmix.core.arrays import Bools, diagonal
from bayesmix.core.covariance_types import SPHERICAL
from bayesmix.sampling.smc.particles import Particles
from bayesmix.spec.specification import Specification

# Fewer ties cannot outweigh what the other clusters say about the scale.
_FEWEST_TIES = 10
NOTE = (
    "Ties: the sampler met clusters whose rows all share one value in a column. Their likelihood has no bound, so "
    "it set those partitions aside where it had others. If the column is rounded, give its step with rounding=."
)


def on_ties(spec: Specification, particles: Particles) -> Bools:
    """Which particles have such a cluster."""
    if spec.prior.scale_dof is None or spec.covariance_type.shared:
        return np.zeros(len(particles.counts), dtype=bool)
    flat = diagonal(particles.scatters) == 0
    collapsed = flat.all(axis=-1) if spec.covariance_type.form == SPHERICAL else flat.any(axis=-1)
    return (collapsed & (particles.counts >= _FEWEST_TIES)).any(axis=1)
