"""A summary of the posterior after each update.

A history is a mapping of arrays by update, and then by cluster, with NaN for a cluster that an update did not have.
"""

import numpy as np

from bayesmix.core.arrays import Floats
from bayesmix.core.mixture import Mixtures


def _widened(values: Floats, width: int) -> Floats:
    if values.ndim == 1:
        return values
    padding = np.full((len(values), width - values.shape[1], *values.shape[2:]), np.nan)
    return np.concatenate([values, padding], axis=1)


def extended(
    history: dict[str, Floats], clusters: Mixtures, most: float, **figures: float
) -> dict[str, Floats]:
    """With the moments of relabelled draws. Past `most` entries, the one that adds least on a log scale goes."""
    latest = {name: np.array([value]) for name, value in figures.items()}
    parameters = {"weights": clusters.weights, "means": clusters.means, "covariances": clusters.scales}
    for name, draws in parameters.items():
        latest[name], latest[f"{name}_sd"] = draws.mean(axis=0)[None], draws.std(axis=0)[None]
    if not history:
        return latest
    width = max(history["weights"].shape[1], clusters.weights.shape[1])
    history = {
        name: np.concatenate([_widened(history[name], width), _widened(values, width)])
        for name, values in latest.items()
    }
    if len(history["n"]) <= most:
        return history
    crowded = 1 + np.argmin(history["n"][2:] / history["n"][:-2])
    return {name: np.delete(values, crowded, axis=0) for name, values in history.items()}
