"""Checks on the arguments that are given by class."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesmix.core.arguments import candidate_counts, is_auto
from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.limits import MAX_COMPONENTS, check_size
from bayesmix.core.summary import listing
from bayesmix.data.labels import UNLABELLED, Labelled, encode_labels

# "auto" gives a class at most so many components, since a sweep's cost grows with all classes' together.
AUTO_MOST = 6
# Fewer rows than this, or than there are features, cannot tell a component from the rest of its class.
_FEWEST_ROWS_PER_COMPONENT = 10


class ClassArguments(NamedTuple):
    """What makes a specification a classifier: the classes, each input row's code, and the user's arguments."""

    classes: np.ndarray
    labels: Ints
    sharing: Any = "auto"
    class_prior: Any = None
    class_concentration: Any = 1.0


def by_class(value: Any, classes: list[Any], name: str, default: Any = None) -> list[Any]:
    """Each class's entry of a mapping, or else the one value for all."""
    if not isinstance(value, Mapping | pd.Series):
        return [value] * len(classes)
    entries = dict(value.items())
    if strangers := [key for key in entries if key not in classes]:
        raise ValueError(f"{name} has an entry for {strangers[0]!r}, but the classes are {listing(classes)}.")
    return [entries.get(label, default) for label in classes]


def class_codes(y: Any, n_rows: int, classes: list[Any]) -> Ints:
    """Each label's position among a fit's classes, or `UNLABELLED`."""
    found, codes = encode_labels(y, n_rows, "y")
    if strangers := [label for label in found.tolist() if label not in classes]:
        raise ValueError(f"y has {strangers[0]!r}, but the fit's classes are {listing(classes)}.")
    return np.array([*map(classes.index, found.tolist()), UNLABELLED])[codes]


def _numbers(value: Any) -> Floats:
    try:
        return np.asarray(value, dtype=float)
    except (TypeError, ValueError):
        return np.array(np.nan)


def class_proportions(class_prior: Any, classes: list[Any], *, zeros: bool = False) -> Floats | None:
    """Known proportions, in the order of the classes. `zeros` lets them rule a class out."""
    if class_prior is None:
        return None
    if isinstance(class_prior, str) and class_prior == "uniform":
        return np.full(len(classes), 1 / len(classes))
    named = isinstance(class_prior, Mapping | pd.Series)
    values = _numbers(by_class(class_prior, classes, "class_prior", 0.0) if named else class_prior)
    valid = values.shape == (len(classes),) and (values >= 0 if zeros else values > 0).all()
    if not valid or not abs(values.sum() - 1) <= 1e-6:
        raise ValueError(
            f"class_prior={class_prior!r} must be 'uniform', or {'non-negative' if zeros else 'positive'} "
            f"numbers that sum to 1, one for each of {listing(classes)}."
        )
    return values / values.sum()


def class_concentrations(concentration: Any, classes: list[Any]) -> Floats:
    named = isinstance(concentration, Mapping | pd.Series)
    values = _numbers(
        by_class(concentration, classes, "class_concentration", 1.0) if named else concentration
    )
    if values.shape not in ((), (len(classes),)) or not ((values > 0) & np.isfinite(values)).all():
        raise ValueError(
            f"class_concentration={concentration!r} must be a positive number, or one for each of "
            f"{listing(classes)}."
        )
    return values + np.zeros(len(classes))


def cost_matrix(cost: Any, classes: list[Any]) -> Floats:
    """The cost of each prediction (column) for each true class (row). By default any mistake costs 1."""
    if cost is None:
        return 1 - np.eye(len(classes))
    values = _numbers(
        cost.reindex(index=classes, columns=classes) if isinstance(cost, pd.DataFrame) else cost
    )
    if values.shape != (len(classes),) * 2 or not np.isfinite(values).all():
        raise ValueError(
            "cost must be a square table of finite numbers, with a row for each true class and a column for each "
            f"prediction: {listing(classes)}."
        )
    return values


def sharing_options(sharing: Any, searching: bool) -> tuple[str, ...]:
    """A named type means what it does in LDA, so "auto" tries sharing within classes only in a search."""
    if not isinstance(sharing, str) or sharing not in ("auto", "all", "class"):
        raise ValueError(f"sharing={sharing!r} must be 'auto', 'all' or 'class'.")
    return (sharing,) if sharing != "auto" else ("all", "class") if searching else ("all",)


def component_counts(n_components: Any, rows: Labelled, fixed_by_prior: list[int | None]) -> list[list[int]]:
    """Each class's candidate numbers of components. "auto" allows as many as its rows could support."""
    shares = rows.sizes + (len(rows.X) - rows.sizes.sum()) // len(rows.classes)
    room = int(np.clip(MAX_COMPONENTS // len(rows.classes), 1, AUTO_MOST))
    supported = np.minimum(1 + shares // max(rows.X.shape[1], _FEWEST_ROWS_PER_COMPONENT), room)
    asked = by_class(n_components, rows.classes, "n_components", 1)
    counts = [
        [fixed] if fixed and is_auto(each) else candidate_counts(each, range(1, most + 1))
        for each, most, fixed in zip(asked, supported.tolist(), fixed_by_prior, strict=True)
    ]
    check_size(n_components=sum(each[-1] for each in counts))
    return counts
