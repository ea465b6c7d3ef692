"""Draws as the labelled xarray datasets that ArviZ reads, laid out so that its functions run with their defaults.

ArviZ acts on a group's data variables and passes over its coordinates, though both are read as `group[name]`.
So an array that would spoil a default is kept as a coordinate.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import xarray as xr

from bayesmix._version import __version__
from bayesmix.core import arviz_compat
from bayesmix.core.arrays import Floats, Ints, diagonal
from bayesmix.core.categories import EMPTY
from bayesmix.core.mixture import Mixtures
from bayesmix.core.summary import listing
from bayesmix.data.categorical import Levels, category_names, side_by_side
from bayesmix.posterior.result import Posterior
from bayesmix.spec.priors.base import DIMS

_BY_CLASS = ("chain", "draw", "class")
# ArviZ's objects are held here, so that a fit itself stays plain data.
_BUILT: WeakKeyDictionary[Posterior, Any] = WeakKeyDictionary()
# ArviZ's default `plot.max_subplots`.
_MOST_PANELS = 40
# The first to make way is last.
_BULKY = ("standard_deviations", "category_probabilities", "covariances", "scale")
_TABLES = ("observed_data", "prior_predictive", "posterior_predictive")


def dataset(
    values: Mapping[str, np.ndarray], coords: Mapping[str, Any], lead: tuple[str, ...] = ("chain", "draw")
) -> xr.Dataset:
    """Variables with the axes `lead` and then their usual ones. Axes not in `coords` are numbered from 0."""
    # Latent classes have no means or covariances, and ArviZ cannot draw an empty variable.
    values = {name: value for name, value in values.items() if value.size or name == "X"}
    unlabelled = xr.Dataset(
        {name: ((*lead, *DIMS.get(name, ()))[: value.ndim], value) for name, value in values.items()},
        attrs={"inference_library": "bayesmix", "inference_library_version": __version__},
    )
    labels = {dim: coords.get(str(dim), np.arange(size)) for dim, size in unlabelled.sizes.items()}
    if "row" in labels and "position" in coords:
        labels["position"] = "row", coords["position"]
    return unlabelled.assign_coords(labels)


def column_coords(columns: Sequence[str], levels: Levels) -> dict[str, Any]:
    numeric = {"feature": list(columns), "feature_bis": list(columns)}
    return numeric | {"categorical": list(levels), "category": category_names(levels)}


def parameters_of(
    mixtures: Mixtures, shape: tuple[int, ...], levels: Levels | None = None
) -> dict[str, Floats]:
    parts = {"weights": mixtures.weights, "means": mixtures.means, "covariances": mixtures.scales}
    if levels and mixtures.probabilities is not None:
        parts["category_probabilities"] = side_by_side(mixtures.probabilities, levels)
    return {name: part.reshape(*shape, *part.shape[1:]) for name, part in parts.items()}


def component_names(classes: Sequence[Any], class_of: Ints) -> list[Any]:
    """The classes themselves if each has one component, and else as in "setosa:0"."""
    if len(class_of) == len(classes):
        return list(classes)
    ranks = np.arange(len(class_of)) - np.searchsorted(class_of, class_of)
    return [f"{classes[code]}:{rank}" for code, rank in zip(class_of, ranks, strict=True)]


def _by_class(posterior: Posterior) -> dict[str, Any]:
    moments, lead = parameters_of(posterior.class_moments, posterior.draws.log_likelihood.shape), _BY_CLASS
    variables: dict[str, Any] = {"class_proportions": (lead, moments["weights"])}
    if moments["means"].size:
        variables["class_means"] = (*lead, "feature"), moments["means"]
    if not posterior.fixed:
        variables |= {f"n_{of}": (lead, posterior.counts(of)) for of in ("components", "clusters")}
    return variables


def posterior_datasets(
    posterior: Posterior, coords: Mapping[str, Any], levels: Levels, families: Sequence[int] = (0,)
) -> dict[str, xr.Dataset]:
    """`posterior` and `sample_stats`. A classifier's `coords` name its classes, and `families` are as in its spec."""
    draws = posterior.draws
    values: dict[str, np.ndarray] = parameters_of(posterior.clusters, draws.log_likelihood.shape, levels)
    further: dict[str, Any] = {}
    if posterior.is_classifier:
        coords = {**coords, "component": component_names(coords["class"], posterior.cluster_classes)}
        further = _by_class(posterior)
    elif not posterior.fixed:
        values |= {"n_components": draws.n_components, "n_clusters": draws.n_clusters}
    for name, drawn in draws.hyperparameters.items():
        if max(families) == 0:
            values[name] = drawn
        else:
            further[name] = (*_BY_CLASS, *DIMS[name]), drawn[:, :, list(families)]
    parameters = dataset(values, coords).assign(further)
    statistics = {"total_log_likelihood": draws.log_likelihood, **draws.sample_stats}
    return {
        "posterior": parameters.assign_coords({"class": coords["class"]} if further else {}),
        "sample_stats": dataset(statistics, coords),
    }


def with_datasets(
    posterior: Posterior, base: Callable[[], dict[str, xr.Dataset]], **added: xr.Dataset
) -> Any:
    """The posterior's ArviZ object, built from `base` on first use, with all that we or the user have added."""
    if added or posterior not in _BUILT:
        datasets = arviz_compat.groups_of(_BUILT[posterior]) if posterior in _BUILT else base()
        _BUILT[posterior] = arviz_compat.inference_data(datasets | added)
    return _BUILT[posterior]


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
