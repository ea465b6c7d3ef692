"""Draws as the labelled xarray groups that ArviZ reads."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayesmix._version import __version__
from bayesmix.core.arrays import Floats
from bayesmix.core.mixture import Mixtures
from bayesmix.posterior.result import Posterior
from bayesmix.spec.priors.base import DIMS


def dataset(
    values: Mapping[str, np.ndarray], coords: Mapping[str, Any], lead: tuple[str, ...] = ("chain", "draw")
) -> xr.Dataset:
    """Variables with the axes `lead` and then their usual ones. Axes not in `coords` are numbered from 0."""
    group = xr.Dataset(
        {name: ((*lead, *DIMS.get(name, ()))[: value.ndim], value) for name, value in values.items()},
        attrs={"inference_library": "bayesmix", "inference_library_version": __version__},
    )
    return group.assign_coords(
        {dim: coords.get(str(dim), np.arange(size)) for dim, size in group.sizes.items()}
    )


def parameters_of(mixtures: Mixtures, shape: tuple[int, ...]) -> dict[str, Floats]:
    parts = {"weights": mixtures.weights, "means": mixtures.means, "covariances": mixtures.scales}
    return {name: part.reshape(*shape, *part.shape[1:]) for name, part in parts.items()}


def posterior_groups(posterior: Posterior, coords: Mapping[str, Any]) -> dict[str, xr.Dataset]:
    draws = posterior.draws
    values: dict[str, np.ndarray] = parameters_of(posterior.clusters, draws.log_likelihood.shape)
    if not posterior.fixed:
        values |= {"n_components": draws.n_components, "n_clusters": draws.n_clusters}
    statistics = {"total_log_likelihood": draws.log_likelihood, **draws.sample_stats}
    return {
        "posterior": dataset(values | draws.hyperparameters, coords),
        "sample_stats": dataset(statistics, coords),
    }
