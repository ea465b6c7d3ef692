"""How a mixture depends on the variables of the user's model, as far as the form of the graph shows."""

from collections.abc import Collection

import pymc as pm
from pytensor.graph.basic import equal_computations
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import Elemwise

from bayesmix.models.symbolic.algebra import Tensor
from bayesmix.models.symbolic.likelihood import PARAMETERS, MixtureInputs, parameters_of
from bayesmix.spec.priors.base import DIMS

# Operations that leave their first input's values as they are.
_COPIES = ("ViewOp", "Identity", "SpecifyShape")


def _operation(tensor: Tensor) -> str:
    op = tensor.owner and tensor.owner.op
    if getattr(op, "is_left_expand_dims", False):
        return "ViewOp"
    return type(getattr(op, "scalar_op", op)).__name__


def uncopied(tensor: Tensor) -> Tensor:
    return uncopied(tensor.owner.inputs[0]) if _operation(tensor) in _COPIES else tensor


def _parents(model: pm.Model, *tensors: Tensor) -> set[Tensor]:
    random = set(model.root.basic_RVs)
    return random.intersection(ancestors(tensors, blockers=random))


def _by_name(given: MixtureInputs) -> dict[str, Tensor]:
    return {name: getattr(given, name) for name in PARAMETERS if getattr(given, name) is not None}


def tells_components_apart(model: pm.Model, given: MixtureInputs) -> bool:
    """Whether a variable with no dimension `component` may act on one component otherwise than on another."""

    def acting(tensor: Tensor, axis: int) -> set[Tensor]:
        tensor = uncopied(tensor)
        if tensor.ndim < -axis or tensor.type.shape[axis] == 1:
            return set()
        op = tensor.owner and tensor.owner.op
        if isinstance(op, Elemwise | Alloc):
            return set().union(*(acting(each, axis) for each in tensor.owner.inputs))
        return _parents(model, tensor)

    # A variable that is itself a parameter is recognised in the trace by its values.
    found = set().union(
        *(acting(tensor, -len(DIMS[name])) - {uncopied(tensor)} for name, tensor in _by_name(given).items())
    )
    return any("component" not in model.named_vars_to_dims.get(each.name, ()) for each in found)


def _is_shifted(model: pm.Model, tensor: Tensor, variable: Tensor) -> bool:
    tensor = uncopied(tensor)
    if tensor is variable or _operation(tensor) not in ("Add", "Sub"):
        return tensor is variable
    terms = [term for term in tensor.owner.inputs if variable in _parents(model, term)]
    added = len(terms) == 1 and (_operation(tensor) == "Add" or terms[0] is tensor.owner.inputs[0])
    return added and _is_shifted(model, terms[0], variable)


def conjugate_variables(model: pm.Model, observed: Tensor, among: Collection[Tensor]) -> dict[str, Tensor]:
    """By role: those of the mixture's parameters and hyperparameters that keep their conditional distributions.

    Each must reach the likelihood unchanged, or the means at most shifted, and nothing else may depend on it. The
    test errs only towards leaving a variable to another step method.
    """
    given, spec = _by_name(MixtureInputs(*parameters_of(observed))), observed.tag.spec
    ours = [each for each in model.free_RVs if getattr(each.tag, "spec", None) is spec]
    found = {
        each.tag.role: each
        for each in ours
        if uncopied(given[each.tag.role]) is each
        or (each.tag.role == "means" and _is_shifted(model, given["means"], each))
    }
    if "covariances" in found:
        found["scale"] = parameters_of(found["covariances"])[1]
    if "means" in found:
        _, found["shrinkage"], spread = parameters_of(found["means"])
        same = equal_computations([uncopied(spread)], [uncopied(given["covariances"])])
        if given["covariances"].ndim > 3 or not (same or spec.prior.mean_covariance is not None):
            del found["means"]
    found = {role: each for role, each in found.items() if each in among}
    while True:
        drawn = set(found.values())
        others = [each for each in model.basic_RVs if each not in drawn and each is not observed]
        tied = _parents(model, *model.potentials, *(part for each in others for part in each.owner.inputs))
        for role, tensor in given.items():
            tied |= _parents(model, tensor) - {found.get(role)}
        if "means" in found:
            tied |= _parents(model, parameters_of(found["means"])[0])
        if not tied & drawn:
            return found
        found = {role: each for role, each in found.items() if each not in tied}
