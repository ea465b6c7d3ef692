"""The mixtures as PyMC models, and the blocks to build other models from."""

from bayesmix.models.blocks import Blocks
from bayesmix.models.known_count import mixture

__all__ = ["Blocks", "mixture"]
