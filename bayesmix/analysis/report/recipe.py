"""The code and the library versions that repeat a comparison."""

import inspect
import platform
from collections.abc import Iterable, Mapping
from dataclasses import fields
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import stats

from bayesmix._version import __version__
from bayesmix.core.covariance_types import parse_types
from bayesmix.estimators.bayes_mixture import BayesMixture
from bayesmix.plot.view import own_rows
from bayesmix.spec.priors import Prior

if TYPE_CHECKING:
    from bayesmix.analysis.comparison.result import Comparison

_LIBRARIES = ("numpy", "scipy", "pandas", "scikit-learn", "numba", "pymc", "arviz", "matplotlib")
_WITHOUT_EFFECT = ("n_jobs", "progress")


def versions() -> dict[str, str]:
    return {"bayesmix": __version__, "Python": platform.python_version()} | {
        name: version(name) for name in _LIBRARIES
    }


def code(result: "Comparison") -> str:
    """Python that gives the same answer from the same table `X`, and the same `weights` and `errors` if any."""
    given = result.bayes.get_params(deep=False) | result.options | {"random_state": result.bayes.seed_}
    every_type = [each.code for each in parse_types("auto", len(result.bayes.columns_))]
    if given["covariance_type"] is not None and list(given["covariance_type"]) == every_type:
        given["covariance_type"] = "auto"
    imports, count_prior = ["import bayesmix as bm"], given["n_components_prior"]
    if _scipy_name(count_prior):
        imports.append("from scipy import stats")
    elif hasattr(count_prior, "pmf"):
        counts = result.bayes.n_components_posterior_.index
        given["n_components_prior"] = dict(zip(counts, count_prior.pmf(counts), strict=True))
    # `compare` takes the estimator's arguments, and switches for its checks.
    defaults = dict.fromkeys(result.options, False) | BayesMixture().get_params() | {"covariance_type": None}
    defaults |= {"log_columns": "auto", "reduce": "auto"}
    order = dict.fromkeys([*inspect.signature(BayesMixture).parameters, *result.options])
    arguments = [
        f"    {name}={_literal(given[name])},\n"
        for name in order
        if name not in _WITHOUT_EFFECT and _literal(given[name]) != _literal(defaults[name])
    ]
    kept: Any = own_rows(result.bayes)
    arguments += ["    sample_weight=weights,  # as you gave them\n"] * (kept.weights is not None)
    arguments += ["    errors=errors,  # as you gave them\n"] * (kept.errors is not None)
    call = f"result = bm.compare(\n    X,\n{''.join(arguments)})"
    return "\n".join([*imports, "", call, 'result.to_html("report.html")'])


def _scipy_name(value: Any) -> str | None:
    """The name in `scipy.stats` of a frozen distribution that comes from there."""
    family = getattr(value, "dist", None)
    name = getattr(family, "name", "")
    return name if name and type(getattr(stats, name, None)) is type(family) else None


def _literal(value: Any) -> str:
    """Source code for a value, to its last digit."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Prior):
        values = {field.name: getattr(value, field.name) for field in fields(value)}
        return _call(f"bm.{type(value).__name__}", (), {k: v for k, v in values.items() if v is not None})
    if name := _scipy_name(value):
        return _call(f"stats.{name}", value.args, value.kwds)
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_literal(key)}: {_literal(each)}" for key, each in value.items()) + "}"
    if isinstance(value, Iterable) and not isinstance(value, str):
        return "[" + ", ".join(map(_literal, value)) + "]"
    return f'float("{value}")' if isinstance(value, float) and not np.isfinite(value) else repr(value)


def _call(name: str, positional: Iterable[Any], named: Mapping[str, Any]) -> str:
    arguments = [*map(_literal, positional), *(f"{key}={_literal(each)}" for key, each in named.items())]
    return f"{name}({', '.join(arguments)})"
