"""Checks on the arguments that several estimators share."""

from collections.abc import Iterable
from itertools import islice
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from bayesmix.core.arrays import Floats
from bayesmix.core.limits import MAX_COMPONENTS, check_size


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value.lower() == "auto"


def whole_number(value: object, name: str, least: int = 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name}={value!r} must be a whole number, {least} or more.")
    return int(value)


def fraction(value: float, name: str) -> float:
    if not 0 < value < 1:
        raise ValueError(f"{name}={value!r} must lie between 0 and 1.")
    return float(value)


def candidate_counts(n_components: object, auto: Iterable[int]) -> list[int]:
    """The sorted counts that an int, an iterable or "auto" stands for."""
    if is_auto(n_components):
        return list(auto)
    if isinstance(n_components, str):
        raise ValueError(f"n_components={n_components!r} must be a whole number, several of them, or 'auto'.")
    listed = (
        islice(n_components, 100 * MAX_COMPONENTS) if isinstance(n_components, Iterable) else [n_components]
    )
    counts = sorted({whole_number(count, "n_components") for count in listed})
    if not counts:
        raise ValueError("n_components is empty. List at least one count, or use 'auto'.")
    check_size(n_components=counts[-1])
    return counts


def known_weights(weights: ArrayLike, n_components: object) -> Floats:
    """Known mixing weights, checked. They fix the number of components."""
    values = np.asarray(weights, dtype=float)
    if values.ndim != 1 or not (values > 0).all() or abs(values.sum() - 1) > 1e-6:
        raise ValueError(f"weights={weights!r} must be positive numbers that sum to 1.")
    if candidate_counts(n_components, [len(values)]) != [len(values)]:
        raise ValueError(f"weights has {len(values)} entries, so n_components must be {len(values)}.")
    return values / values.sum()
