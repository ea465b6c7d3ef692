"""How often the Gibbs sampler makes each move."""

from bayesmix.sampling.gibbs.arrays import Model
from bayesmix.sampling.schedule import Schedule, schedule_of
from bayesmix.spec.specification import Specification


def plan(spec: Specification, model: Model, thin: None) -> Schedule:
    return schedule_of(spec)
