"""A prior that is saved alone."""

from bayesmix.storage.arguments import PRIORS
from bayesmix.storage.layout.shared import PRIOR

SAVED = dict.fromkeys(PRIORS.values(), PRIOR)
