"""Where each field of each result lies in a file.

In these modules the keywords are the records' fields, less those that hold one number or text. A file knows a field by
its name, or its path if it has one. That must never change: give a renamed field its old name as its path.
"""

from typing import Any

from bayesmix.storage.arguments import check_known
from bayesmix.storage.fields import Field, Place
from bayesmix.storage.layout import results
from bayesmix.storage.netcdf import Group


def saved(class_name: str) -> dict[type, Field]:
    """The layouts by class, among which is that of the named one if it can be saved."""
    if class_name != "RecursiveMixture":
        return results.SAVED
    from bayesmix.storage.layout import recursive_mixture

    return recursive_mixture.SAVED


def to_tree(fit: Any) -> Group:
    tree, field = Group(), saved(type(fit).__name__)[type(fit)]
    field.write(fit, *field.locate(Place(tree, tree), ""))
    return tree


def from_tree(class_name: str, tree: Group) -> Any:
    """Build the fit, which empties the tree."""
    fields = {build.__name__: field for build, field in saved(class_name).items()}
    check_known([class_name], fields)
    fit = fields[class_name].read(*fields[class_name].locate(Place(tree, tree), ""))
    check_known((path + name for path, group in tree.walk() for name in group.arrays | group.values), ())
    return fit
