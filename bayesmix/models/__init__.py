"""The mixtures as PyMC models, the blocks to build other models from, and ways to sample and read them."""

from bayesmix.models.blocks import Blocks, mixture
from bayesmix.models.classes import discriminant
from bayesmix.models.product_space import n_components_posterior, unknown_components
from bayesmix.models.sequential import updated
from bayesmix.models.step import MixtureStep
from bayesmix.models.traces import groups, membership, relabel

__all__ = [
    "Blocks",
    "MixtureStep",
    "discriminant",
    "groups",
    "membership",
    "mixture",
    "n_components_posterior",
    "relabel",
    "unknown_components",
    "updated",
]
