"""The differences between ArviZ 0.x and 1.x, kept in one place. ArviZ loads on first use."""

import warnings
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr
from scipy import special

from bayesmix.core.arrays import Floats


def _arviz() -> Any:
    with warnings.catch_warnings():
        # 0.23 announces its successor on import.
        warnings.simplefilter("ignore", FutureWarning)
        import arviz
    return arviz


@cache
def _is_legacy() -> bool:
    return version("arviz").startswith("0.")


def _statistics() -> Any:
    """ArviZ 1 keeps them in a package of their own, which spares every fit the loading of matplotlib."""
    return _arviz() if _is_legacy() else import_module("arviz_stats")


def inference_data(groups: Mapping[str, xr.Dataset]) -> Any:
    """An `InferenceData` on ArviZ 0.x, and a `DataTree` on 1.x."""
    return _arviz().InferenceData(**groups) if _is_legacy() else xr.DataTree.from_dict(dict(groups))


def is_inference_data(value: object) -> bool:
    return isinstance(value, xr.DataTree) or type(value).__name__ == "InferenceData"


def group_of(idata: Any, name: str) -> xr.Dataset:
    group = idata[name]
    return group if isinstance(group, xr.Dataset) else group.to_dataset()


def groups_of(idata: Any) -> dict[str, xr.Dataset]:
    names = idata.children if isinstance(idata, xr.DataTree) else idata.groups()
    return {name: group_of(idata, name) for name in names}


def _diagnose(statistic: str, series: Floats, **options: Any) -> Floats:
    flat = xr.Dataset(
        {"x": (("chain", "draw", "quantity"), series.reshape(*series.shape[:2], -1).astype(float))}
    )
    with np.errstate(all="ignore"):
        return getattr(_statistics(), statistic)(flat, **options)["x"].to_numpy().reshape(series.shape[2:])


def rhat(series: Floats) -> Floats:
    """Rank-normalised split R-hat (Vehtari et al. 2021) of (chain, draw, ...) values."""
    if len(series) == 1:
        half = series.shape[1] // 2
        series = series[0, : 2 * half].reshape(2, half, *series.shape[2:])
    both = _diagnose("rhat", series)
    # Folded about its median, a two-valued series can be constant, which leaves only the bulk to judge by.
    return (
        np.where(np.isnan(both), _diagnose("rhat", series, method="z_scale"), both)
        if np.isnan(both).any()
        else both
    )


def ess(series: Floats, method: str = "bulk") -> Floats:
    """The effective sample size of (chain, draw, ...) values."""
    return _diagnose("ess", series, method=method)


def loo(idata: Any) -> tuple[float, float, float]:
    """PSIS-LOO (Vehtari, Gelman & Gabry 2017): the expected log density, its error, and the largest Pareto k."""
    with warnings.catch_warnings():
        # The caller reports the Pareto k in its own words.
        warnings.simplefilter("ignore")
        result = _arviz().loo(idata, pointwise=True)
    return (
        float(result.elpd_loo if _is_legacy() else result.elpd),
        float(result.se),
        float(result.pareto_k.max()),
    )


def loo_weights(log_likelihood: Floats) -> tuple[Floats, Floats]:
    """For (draws, rows) values: the smoothed weights that leave out each row, and each row's Pareto k."""
    values = xr.DataArray(log_likelihood.T, dims=("row", "__sample__"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        arviz = _arviz()
        logs, shapes = (
            arviz.psislw(-values) if _is_legacy() else values.azstats.psislw(dim="__sample__", r_eff=1)
        )
    return special.softmax(logs.transpose(*values.dims).to_numpy().T, axis=0), shapes.to_numpy()
