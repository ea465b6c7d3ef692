"""The groups of a whole workflow, laid out so that ArviZ's functions run on them with their defaults.

ArviZ acts on a group's data variables and passes over its coordinates, though both are read as `group[name]`.
So an array that would spoil a default is kept as a coordinate.
"""

from collections.abc import Iterable

import numpy as np
import xarray as xr

from bayesmix.core.arrays import diagonal
from bayesmix.core.categories import EMPTY
from bayesmix.core.summary import listing

# ArviZ's default `plot.max_subplots`.
_MOST_PANELS = 40
# The first to make way is last.
_BULKY = ("standard_deviations", "category_probabilities", "covariances", "scale")
_TABLES = ("observed_data", "prior_predictive", "posterior_predictive")


def laid_out(groups: dict[str, xr.Dataset], var_names: Iterable[str] | str | None) -> dict[str, xr.Dataset]:
    """With `var_names` as the parameters' data variables, and a variable for each column of the tables."""
    found = groups | {name: _with_deviations(groups[name]) for name in ("posterior", "prior")}
    shown = _shown(found["posterior"], var_names)
    for name in ("posterior", "prior"):
        found[name] = found[name].set_coords([each for each in found[name] if each not in shown])
    found |= _by_column(groups)
    # ArviZ 1's `psense_summary` joins its results along a new dimension that it calls "component".
    return {
        name: group.rename(component="cluster") if "component" in group.dims else group
        for name, group in found.items()
    }


def _with_deviations(parameters: xr.Dataset) -> xr.Dataset:
    if "covariances" not in parameters:
        return parameters
    deviations = np.sqrt(diagonal(parameters["covariances"].to_numpy()))
    return parameters.assign(standard_deviations=(parameters["means"].dims, deviations))


def _shown(posterior: xr.Dataset, var_names: Iterable[str] | str | None) -> list[str]:
    if var_names is not None:
        asked = [var_names] if isinstance(var_names, str) else list(var_names)
        if not asked or not set(asked) <= set(posterior):
            raise ValueError(f"var_names={var_names!r} must be some of {listing(posterior, 20)}.")
        return asked
    panels = {str(name): value[0, 0].size for name, value in posterior.items()}
    shown = [name for name in panels if name not in _BULKY]
    for name in filter(panels.__contains__, _BULKY):
        if sum(panels[each] for each in shown) + panels[name] <= _MOST_PANELS:
            shown.append(name)
    return shown


def _by_column(groups: dict[str, xr.Dataset]) -> dict[str, xr.Dataset]:
    """Each column over the rows that have it, beside their log-likelihood, which LOO-PIT looks up by its name."""
    wholes = [name for name in ("X", "categories") if name in groups["observed_data"]]
    found = {name: groups[name].set_coords(wholes) for name in _TABLES}
    found["log_likelihood"] = groups["log_likelihood"]
    for whole in wholes:
        observed = groups["observed_data"][whole]
        axis, filled = observed.dims[1], observed.notnull() if whole == "X" else observed != EMPTY
        for position, column in enumerate(observed[axis].to_numpy()):
            name, present = str(column).replace("/", "∕"), np.flatnonzero(filled[:, position])
            while {name, f"{name}_row"} & {*found["prior_predictive"].variables, "sample", "component"}:
                name += "_"
            rows = slice(None) if len(present) == len(observed) else present
            for key, group in found.items() if len(present) else ():
                cells = groups[key][whole if key in _TABLES else "X"].variable
                values = cells.isel({"row": rows, axis: position}, missing_dims="ignore")
                added = {name: ((*values.dims[:-1], f"{name}_row"), values.data)}
                group = group.assign_coords({f"{name}_row": observed.indexes["row"][rows].to_numpy()})
                found[key] = group.assign(added) if key in _TABLES else group.assign_coords(added)
    return found
