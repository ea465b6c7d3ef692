"""A prior's arguments as checked arrays, and the column names that a Series, dict or DataFrame gives them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.core.arrays import Floats, diagonal, outer
from bayesmix.core.summary import listing

Names = tuple[str, ...]


def _labels(index: pd.Index) -> Names | None:
    return None if list(index) == list(range(len(index))) else tuple(map(str, index))


def positions(names: Sequence[str], wanted: Sequence[str], what: str) -> list[int]:
    """Where each of the `wanted` columns is among `names`, which must be the same ones."""
    if sorted(names) != sorted(wanted) or len(set(names)) < len(names):
        raise ValueError(
            f"{what} names the columns {listing(names, 30)}, but they are {listing(wanted, 30)}. Name each of "
            "those once, or give plain numbers in their order."
        )
    return [names.index(name) for name in wanted]


def by_name(value: Any, name: str, columns: Names | None, *, matrix: bool) -> tuple[Any, Names | None]:
    """An argument's numbers in the order of `columns`, or else in its own, and those names; None if it has none.

    For a `matrix`, a Series is the diagonal. Otherwise a DataFrame has a row for each component.
    """
    what = f"The prior's {name}"
    if isinstance(value, list | tuple) and value and isinstance(value[0], Mapping | pd.Series | pd.DataFrame):
        columns = by_name(value[0], name, columns, matrix=matrix)[1]
        parts = np.array(
            [checked_numbers(by_name(each, name, columns, matrix=matrix)[0], name) for each in value]
        )
        is_diagonal = columns and matrix and parts.ndim == 2
        return (parts[:, None] * np.eye(parts.shape[1]) if is_diagonal else parts), columns
    if isinstance(value, Mapping):
        value = pd.Series(value) if all(map(np.isscalar, value.values())) else pd.DataFrame(value)
    if not isinstance(value, pd.Series | pd.DataFrame) or (own := _labels(value.axes[-1])) is None:
        return value, None
    order = positions(own, columns or own, what)
    numbers = checked_numbers(value, name)[..., order]
    if numbers.ndim == 2 and matrix:
        if len(numbers) != len(own):
            raise ValueError(f"{what} must be a square DataFrame, or a list with one for each component.")
        numbers = numbers[positions(_labels(value.index) or own, columns or own, f"{what}, in its rows,")]
    return numbers, columns or own


def checked_numbers(value: Any, name: str) -> Floats:
    try:
        return np.array(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The prior's {name} must be numbers, not {value!r}.") from error


def checked_positive(
    value: Any, name: str, *, above: float = 0, pinnable: bool = False, most_axes: int = 1
) -> Floats:
    """A number, or one a component, greater than `above`. Only a `pinnable` one may be infinite."""
    numbers = checked_numbers(value, name)
    if numbers.ndim > most_axes or not ((numbers > above) & (pinnable | np.isfinite(numbers))).all():
        each = ", or one for each component" if most_axes else ""
        raise ValueError(f"The prior's {name} must be a number above {above:g}{each}; it is {value!r}.")
    return numbers


def checked_mean(mean: Any, scale: Any) -> Floats:
    """(d,) or (K, d). The size of a scale matrix settles what a number or a flat list means."""
    numbers = checked_numbers(mean, "mean")
    d = np.shape(scale)[-1] if np.ndim(scale) >= 2 else None
    if numbers.ndim == 0:
        numbers = np.full(d or 1, numbers)
    elif numbers.ndim == 1 and d == 1 and len(numbers) > 1:
        numbers = numbers[:, None]
    if numbers.ndim > 2 or not (numbers.size or d == 0) or not np.isfinite(numbers).all():
        raise ValueError(
            f"The prior's mean must be a finite vector, or one for each component; it is {mean!r}."
        )
    return numbers


def checked_matrix(value: Any, name: str, d: int) -> Floats:
    """(d, d) or (K, d, d), positive definite. A number or a vector is the diagonal; with d = 1, one a component."""
    numbers = checked_numbers(value, name)
    if numbers.ndim == 1 and d == 1 and len(numbers) > 1:
        numbers = numbers[:, None, None]
    elif numbers.shape in ((), (d,)):
        numbers = numbers * np.eye(d)
    if numbers.ndim > 3 or numbers.shape[-2:] != (d, d):
        raise ValueError(f"The prior's {name} has shape {numbers.shape}, but its mean has {d} features.")
    with np.errstate(all="ignore"):
        correlations = numbers / outer(np.sqrt(diagonal(numbers)))
    valid = np.isfinite(correlations).all() and np.allclose(correlations, correlations.mT)
    if not valid or np.linalg.eigvalsh(correlations).min(initial=1) <= 1e-14:
        raise ValueError(
            f"The prior's {name} must be symmetric and positive definite. If it came from data, look for a "
            "constant or collinear column, or fewer rows than columns."
        )
    return (numbers + numbers.mT) / 2
