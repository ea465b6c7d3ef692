"""The mixtures as PyMC models, and the blocks to build other models from."""

from bayesmix.models.blocks import Blocks
from bayesmix.models.classes import discriminant
from bayesmix.models.known_count import mixture
from bayesmix.models.product_space import n_components_posterior, unknown_components
from bayesmix.models.sequential import updated

__all__ = ["Blocks", "discriminant", "mixture", "n_components_posterior", "unknown_components", "updated"]
