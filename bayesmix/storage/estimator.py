"""A fitted estimator as groups: what rebuilds it, and what shows it to other programs."""

import inspect
from typing import Any

import numpy as np
import xarray as xr

from bayesmix.core.arviz_compat import group_of
from bayesmix.data.categorical import category_names
from bayesmix.data.schema import Schema
from bayesmix.estimators.base import restored, result_of
from bayesmix.spec.priors.base import DIMS
from bayesmix.storage.arguments import check_known, from_json, storing, to_json
from bayesmix.storage.fields import Field, Fields, Place
from bayesmix.storage.netcdf import Group

# These show a fit to other programs. Of them, `load` needs only the parameters in `posterior`.
_ARVIZ_GROUPS = ("posterior", "sample_stats", "observed_data")
_SHOWN_GROUPS = (*_ARVIZ_GROUPS, "estimate")


class Estimator(Field):
    """An estimator's arguments, its result, and any attributes that the user has given it.

    The result lies in the group "fit", but for those of its fields that have another path.
    """

    def __init__(self, build: type, result: Fields, path: str = ".") -> None:
        self.build = build
        self.result = result
        self.path = path

    def write(self, value: Any, place: Place, name: str) -> None:
        root = place.at(name).group
        arguments, result = value.get_params(deep=False), result_of(value)
        root.values["arguments"] = _each_to_json(arguments)
        own = vars(restored(self.build(**arguments), result))
        if added := {key: item for key, item in vars(value).items() if key not in own and key[0] != "_"}:
            root.values["attributes"] = _each_to_json(added)
        self.result.write(result, Place(root, root), "fit")
        for key, dataset in _shown(value).items():
            root.groups[key] = _as_group(dataset)
        _name_features(root, result.schema)

    def read(self, place: Place, name: str) -> Any:
        root = place.at(name).group
        arguments = from_json(root.values.pop("arguments"))
        check_known(arguments, known := inspect.signature(self.build).parameters)
        # A fit from before these arguments had no column map, whatever their defaults are.
        arguments = {key: None for key in ("log_columns", "reduce") if key in known} | arguments
        fit = restored(self.build(**arguments), self.result.read(Place(root, root), "fit"))
        for key, item in from_json(root.values.pop("attributes", {})).items():
            setattr(fit, key, item)
        for key in _SHOWN_GROUPS:
            root.groups.pop(key, None)
        return fit


def _each_to_json(values: dict[str, Any]) -> dict[str, Any]:
    found = {}
    for name, value in values.items():
        with storing(name):
            found[name] = to_json(value)
    return found


def _shown(fit: Any) -> dict[str, xr.Dataset]:
    """The groups of `idata_`, or as near as a fit without a posterior comes to them."""
    if hasattr(fit, "idata_"):
        return {name: group_of(fit.idata_, name) for name in _ARVIZ_GROUPS if name in fit.idata_}
    estimate = {
        "weights": ("component", fit.weights_),
        "means": (("component", "feature"), fit.means_),
        "covariances": (("component", "feature", "feature_bis"), fit.covariances_),
    }
    shown = {"estimate": xr.Dataset(estimate)}
    if levels := result_of(fit).schema.levels:
        probabilities = ("component", "category"), np.hstack(list(fit.category_probabilities_.values()))
        shown["estimate"] = shown["estimate"].assign(
            category_probabilities=probabilities, category=category_names(levels)
        )
    if (kept := result_of(fit).kept) is not None:
        rows = {name: (DIMS[name], cells) for name, cells in kept.fitted_cells(result_of(fit).schema).items()}
        shown["observed_data"] = xr.Dataset(rows, {"row": kept.fitted})
    return shown


def _as_group(dataset: xr.Dataset) -> Group:
    return Group(
        arrays={str(name): variable.to_numpy() for name, variable in dataset.items()},
        dims={str(name): tuple(map(str, variable.dims)) for name, variable in dataset.items()},
        coords={str(name): np.asarray(index) for name, index in dataset.indexes.items()},
    )


def _name_features(root: Group, schema: Schema) -> None:
    """The rows are in the table's columns, the shown estimate in those after any logs, and all else in the model's."""
    own = {
        **{id(root.groups.get(name)): schema.columns for name in ("rows", "subsample")},
        id(root.groups.get("estimate")): schema.column_map.labels(schema.columns),
    }
    for _, group in root.walk():
        columns = np.array(own.get(id(group), schema.modelled), dtype=object)
        group.coords = {"feature": columns, "feature_bis": columns} | group.coords
