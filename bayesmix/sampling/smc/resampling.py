"""Weights, and two unbiased ways to thin a weighted population."""

import numpy as np

from bayesmix.core.arrays import Floats, Ints


def log_total(log_weights: Floats) -> float:
    peak = log_weights.max()
    return float(peak + np.log(np.exp(log_weights - peak).sum()))


def normalised(log_weights: Floats) -> Floats:
    """Weights that sum to 1 along the first axis."""
    weights = np.exp(log_weights - log_weights.max(axis=0))
    return weights / weights.sum(axis=0)


def effective_size(log_weights: Floats) -> Floats:
    """How many equally weighted particles these are worth, along the first axis (Kong, Liu & Wong 1994)."""
    return 1 / (normalised(log_weights) ** 2).sum(axis=0)


def systematic(weights: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Indices in rising order, at evenly spaced points of the cumulated weights (Kitagawa 1996)."""
    cumulated = np.cumsum(weights)
    return np.searchsorted(cumulated, (np.arange(count) + 1 - rng.random()) / count * cumulated[-1])


def without_copies(log_weights: Floats, most: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """At most `most` distinct indices, and their new log weights (Fearnhead & Clifford 2003).

    Those above a threshold keep their weight, and the rest compete for the places that are left.
    """
    weights = normalised(log_weights)
    alive = np.flatnonzero(weights > 1e-100)
    if len(alive) <= most:
        return alive, log_weights[alive]
    falling = np.sort(weights[alive])[::-1]
    thresholds = np.cumsum(falling[::-1])[::-1][:most] / np.arange(most, 0, -1)
    threshold = thresholds[np.argmax(falling[:most] <= thresholds)]
    heavy, light = alive[weights[alive] > threshold], alive[weights[alive] <= threshold]
    kept = np.sort(np.concatenate([heavy, light[systematic(weights[light], most - len(heavy), rng)]]))
    return kept, np.log(np.maximum(weights[kept], threshold)) + log_total(log_weights)
