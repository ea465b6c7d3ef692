"""Columns that the user names as categorical: their categories, and each cell's code."""

from collections.abc import Iterable, Mapping
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.core.categories import EMPTY, Categories
from bayesmix.core.exceptions import Note, record
from bayesmix.core.mixture import Mixtures
from bayesmix.core.summary import count_of, listing

MOST_CATEGORIES = 200
_ROWS_A_CATEGORY = 5  # with fewer on average, the probabilities are mostly noise

# Each column's categories, by its name.
Levels = Mapping[str, tuple[Any, ...]]


def categorical_names(categorical: Any, columns: pd.Index) -> list[str]:
    """The columns that `categorical=` gives, by name or by position."""
    if categorical is None:
        return []
    several = isinstance(categorical, Iterable) and not isinstance(categorical, str)
    names = []
    for column in categorical if several else [categorical]:
        position = np.issubdtype(type(column), np.integer) and column in range(len(columns))
        if str(column) not in columns and not position:
            raise ValueError(
                f"categorical names {column!r}, but the columns of X are {listing(map(repr, columns), 30)}."
            )
        names.append(str(column) if str(column) in columns else columns[column])
    return list(dict.fromkeys(names))


def offered(categorical: Any) -> Any:
    """The argument of an estimator that takes categorical columns, as `prepare` wants it."""
    return () if categorical is None else categorical


def _plain(value: Any) -> Any:
    """As a file can hold it. An empty cell makes whole numbers floats, which must not make them other categories."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    return value if isinstance(value, int) else str(value).strip()


def _distinct(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Each cell's position among the distinct values or −1, and those in the order of their type."""
    try:
        codes, values = pd.factorize(column, sort=True)
    except TypeError:
        raise ValueError(
            f"Categorical column {column.name!r} must hold words, numbers or true and false, one to a cell."
        ) from None
    return codes, [_plain(value) for value in values]


def find_levels(frame: pd.DataFrame, notes: list[Note]) -> dict[str, tuple[Any, ...]]:
    """The categories that occur in each column: sorted, or in the order that a pandas Categorical has."""
    levels = {}
    for name in frame.columns:
        found = tuple({str(value): value for value in _distinct(frame[name])[1] if value != ""}.values())
        if not found:
            raise ValueError(f"Categorical column {name!r} is empty. Remove it.")
        fact = f"Categorical column {name!r} has {len(found):,} categories in {len(frame):,} rows"
        advice = "Merge the rare ones, or leave it out of categorical= if it is an ID or a measurement."
        if len(found) > MOST_CATEGORIES:
            raise ValueError(f"{fact}, past the limit of {MOST_CATEGORIES}. {advice}")
        if len(found) > max(len(frame) / _ROWS_A_CATEGORY, 10):
            notes.append(Note("many categories", f"{fact}, too many to estimate. {advice}", column=name))
        spellings = pd.Series(found).astype(str).str.normalize("NFKC").str.casefold().str.strip(" .,;")
        # Short codes such as AA and Aa differ on purpose.
        if (alike := spellings.duplicated(keep=False) & (spellings.str.len() > 3)).any():
            text = f"Categorical column {name!r} has {listing(map(repr, compress(found, alike)))}. Spell them alike if they are one."
            notes.append(Note("spellings", text, column=name))
        levels[name] = found
    return levels


def encode(frame: pd.DataFrame, levels: Levels, notes: list[Note] | None = None) -> Categories | None:
    """Categories are matched as they are written, so 1, 1.0 and "1" are one. Any other counts as an empty cell."""
    if not levels:
        return None
    columns = []
    for name, known in levels.items():
        lookup = {str(value): code for code, value in enumerate(known)}
        codes, values = _distinct(frame[name])
        if unseen := [at for at, value in enumerate(values) if value != "" and str(value) not in lookup]:
            text = (
                f"Column {name} has a category that the fit has not seen, in "
                f"{count_of(int(np.isin(codes, unseen).sum()), 'row')}: {listing(repr(values[at]) for at in unseen)}. "
                f"It counts as missing. The fit knows {listing(map(repr, known))}."
            )
            record(Note("new categories", text, column=name), notes)
        columns.append(np.array([lookup.get(str(value), EMPTY) for value in values] + [EMPTY])[codes])
    return Categories(np.column_stack(columns), np.array([len(known) for known in levels.values()]))


def decode(categories: Categories, levels: Levels) -> pd.DataFrame:
    """The cells as a table, with None for an empty one."""
    cells = {
        name: np.array([*known, None], dtype=object)[codes]
        for (name, known), codes in zip(levels.items(), categories.codes.T, strict=True)
    }
    return pd.DataFrame(cells).infer_objects()


def probability_tables(estimate: Mixtures, levels: Levels, of: str = "component") -> dict[str, pd.DataFrame]:
    """For each column, a table of the components of one mixture by its categories."""
    if estimate.probabilities is None:
        return {}
    return {
        name: pd.DataFrame(
            estimate.probabilities[0, :, at, : len(known)], columns=pd.Index(known, name=name)
        ).rename_axis(of)
        for at, (name, known) in enumerate(levels.items())
    }


def category_names(levels: Levels) -> list[str]:
    """One for each category of each column, as in "sex=female"."""
    return [f"{name}={value}" for name, known in levels.items() for value in known]


def side_by_side(probabilities: np.ndarray, levels: Levels) -> np.ndarray:
    """Probabilities (..., c, most) without their padding, in the order of `category_names`."""
    sizes = np.array([len(known) for known in levels.values()])
    return probabilities[..., np.arange(sizes.max()) < sizes[:, None]]


def probability_blocks(estimate: Mixtures, levels: Levels, of: str, names: Any = None) -> list[Any]:
    """For a summary: a heading, and a table of every category by the components of one mixture."""
    if estimate.probabilities is None:
        return []
    table = pd.DataFrame(
        side_by_side(estimate.probabilities[0], levels).T, category_names(levels), names
    ).round(3)
    return [f"The probability of each category in each {of}:", table.rename_axis(columns=of)]
