"""A summary of the posterior after each update."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import numpy as np

from bayesmix.core.arrays import Floats
from bayesmix.core.mixture import Mixtures
from bayesmix.spec.priors.base import DIMS

if TYPE_CHECKING:
    import xarray as xr


def _widened(values: Floats, width: int) -> Floats:
    if values.ndim == 1 or values.shape[1] == width:
        return values
    return np.concatenate(
        [values, np.full((len(values), width - values.shape[1], *values.shape[2:]), np.nan)], axis=1
    )


@dataclass(frozen=True)
class History:
    """Arrays by update, and then by cluster, with NaN for a cluster that an update did not have."""

    series: dict[str, Floats] = field(default_factory=dict)

    def extended(self, clusters: Mixtures, most: float, **figures: float) -> Self:
        """With the moments of relabelled draws. Past `most` entries, the one that adds least on a log scale goes."""
        latest = {name: np.array([value]) for name, value in figures.items()}
        for name, draws in (
            ("weights", clusters.weights),
            ("means", clusters.means),
            ("covariances", clusters.scales),
        ):
            latest[name], latest[f"{name}_sd"] = draws.mean(axis=0)[None], draws.std(axis=0)[None]
        if not self.series:
            return type(self)(latest)
        width = max(self.series["weights"].shape[1], clusters.weights.shape[1])
        series = {
            name: np.concatenate([_widened(self.series[name], width), _widened(values, width)])
            for name, values in latest.items()
        }
        if len(series["n"]) > most:
            crowded = 1 + np.argmin(series["n"][2:] / series["n"][:-2])
            series = {name: np.delete(values, crowded, axis=0) for name, values in series.items()}
        return type(self)(series)

    def to_xarray(self, columns: list[str]) -> "xr.Dataset":
        import xarray as xr

        variables = {
            name: (("n", *DIMS.get(name.removesuffix("_sd"), ())), values.copy())
            for name, values in self.series.items()
        }
        components = np.arange(self.series["weights"].shape[1])
        return xr.Dataset(variables, {"component": components, "feature": columns, "feature_bis": columns})
