"""Where each field of each result lies in a file. There is a module for each estimator.

In those modules the keywords are the records' fields, and a new field is one line. A file knows a field by the same
name, or by its path if it has one. That must never change: give a renamed field its old name as its path.
"""

from importlib import import_module
from typing import Any

from bayesmix.storage.arguments import PRIORS
from bayesmix.storage.errors import check_known
from bayesmix.storage.fields import Field, Place
from bayesmix.storage.netcdf import Group

# A module loads when it is needed, so that reading an EM fit does not import Numba.
_MODULES = {
    **dict.fromkeys(("BayesFactor", "Comparison", "Evidence"), "analysis"),
    **dict.fromkeys(("BayesMixture", "Diagnosis"), "bayes_mixture"),
    **dict.fromkeys(PRIORS, "shared"),
    "DecisionDirected": "decision_directed",
    "EMMixture": "em_mixture",
    "MixtureDiscriminant": "discriminant",
    "RecursiveMixture": "recursive_mixture",
}


def _saved(class_name: str) -> dict[type, Field]:
    return import_module(f"{__name__}.{_MODULES[class_name]}").SAVED


def can_save(fit: Any) -> bool:
    return type(fit).__name__ in _MODULES and type(fit) in _saved(type(fit).__name__)


def to_tree(fit: Any) -> Group:
    tree, field = Group(), _saved(type(fit).__name__)[type(fit)]
    field.write(fit, *field.locate(Place(tree, tree), ""))
    return tree


def from_tree(class_name: str, tree: Group) -> Any:
    """Build the fit, which empties the tree."""
    check_known([class_name], _MODULES)
    field = next(field for build, field in _saved(class_name).items() if build.__name__ == class_name)
    fit = field.read(*field.locate(Place(tree, tree), ""))
    check_known((path + name for path, group in tree.walk() for name in group.arrays | group.values), ())
    return fit
