"""Numeric columns that are not measurements, or that add nothing to the others."""

import re

import numpy as np
from scipy import stats

from bayesmix.core.arrays import Floats, evenly_spaced
from bayesmix.core.summary import listing

_COLLINEAR_BELOW = 1e-6  # of a column's length: above the rounding error of float32
_MOST_ROWS = 50_000  # an exact relation among columns shows in any sample of the rows
_FEWEST_VALUES = 10  # fewer whole numbers can fall into any pattern by chance
_RARELY = 0.001  # the level of the tests on a column's values

_YEAR = {"year", "yr"}
_NUMBERING = {"unnamed", "index", "row", "no", "nr", "num", "number", "key", "code"}
_NUMBERED_THING = re.compile(
    r"(customer|client|account|patient|subject|participant|respondent|member|user|employee|student|invoice|serial)"
    r"(id|no|nr|num|number|key|code)?"
)
# What pandas, Polars, R and readr call a first column that has no name.
_ROW_NAMES = re.compile(r"Unnamed: 0(\.\d+)?||row\.?names|\.\.\.1")


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower().replace("/", " per "))


def _whole_numbers(column: Floats) -> Floats:
    """A column's values, or none unless all are whole."""
    values = column[~np.isnan(column)]
    return values if (values == np.round(values)).all() else values[:0]


def _like_serial_numbers(values: Floats) -> bool:
    """Whether no value repeats, where measurements would; or they are long, of one length and evenly spread."""
    if len(np.unique(values)) < len(values):
        return False
    # Even values spread evenly over their range would hold this many tied pairs, on average.
    if len(values) ** 2 / (2 * np.ptp(values)) > -np.log(_RARELY):
        return True
    low, high = values.min(), values.max()
    one_length = low >= 10_000 and len(f"{low:.0f}") == len(f"{high:.0f}")
    return bool(
        one_length and stats.ks_1samp((values - low) / (high - low), stats.uniform.cdf).pvalue > _RARELY
    )


def _is_recent(years: Floats) -> bool:
    return bool(years.min() >= 1900 and years.max() <= 2100)


def _named_as_years(words: list[str], values: Floats) -> bool:
    return bool(_YEAR & set(words) and "per" not in words and values.min() >= 1500 and values.max() <= 2200)


def bookkeeping_reason(name: str, column: Floats) -> str | None:
    """Why a column is clearly a row number, an ID, a year or the known class; None if it is not."""
    if name.lower() == "label":
        return "a column named label is the known class"
    values, words = _whole_numbers(column), _words(name)
    if len(values) and _ROW_NAMES.fullmatch(name):
        return "it numbers the rows"
    if len(values) < _FEWEST_VALUES:
        return None
    if (np.diff(values) == 1).all():
        return "it numbers the rows"
    if {"id", "uid"} & set(words) or _NUMBERED_THING.fullmatch("".join(words)):
        return "it is an ID"
    if _NUMBERING & set(words) and len(np.unique(values)) == len(values) > 0.5 * np.ptp(values):
        return "it numbers the rows"
    if _NUMBERING & set(words[-1:]) and _like_serial_numbers(values):
        return "it is an ID"
    # A name such as income_year could be a rate, so its values must look like years too.
    if _named_as_years(words, values) and (words[0] in _YEAR or _is_recent(values)):
        return "it holds calendar years"
    return None


def suspicion(column: Floats, name: str = "") -> str | None:
    """What a column that is kept may be, other than a measurement."""
    values, words = _whole_numbers(column), _words(name)
    if len(values) < 2 * _FEWEST_VALUES:  # with no name to go by, the values must show more
        return None
    if (np.diff(values) > 0).all() or _like_serial_numbers(values):
        return "row numbers or IDs"
    if _named_as_years(words, values) or (_is_recent(values) and "per" not in words):
        return "calendar years"
    return None


def redundant_columns(X: Floats, names: list[str]) -> dict[str, str]:
    """The empty, constant and collinear columns, each with its reason. Of a collinear set the last one goes."""
    reasons = {}
    for name, column in zip(names, X.T, strict=True):
        low, high = np.fmin.reduce(column), np.fmax.reduce(column)
        if np.isnan(low):
            reasons[name] = "it is empty"
        elif high - low <= 4 * np.spacing(abs(high)):
            reasons[name] = "it is constant"
    varying = [position for position, name in enumerate(names) if name not in reasons]
    rows = X[evenly_spaced(len(X), _MOST_ROWS)][:, varying]
    return reasons | _collinear(rows[~np.isnan(rows).any(axis=1)], [names[position] for position in varying])


def _collinear(X: Floats, names: list[str]) -> dict[str, str]:
    # With so few rows any columns are collinear, which says nothing about them.
    if len(np.unique(X[: 20 * X.shape[1] + 200], axis=0)) <= X.shape[1] + 1:
        return {}
    centred = X - X.mean(axis=0)
    lengths = np.linalg.norm(centred, axis=0)
    triangle = np.asarray(np.linalg.qr(centred / np.where(lengths > 0, lengths, 1), mode="r"))
    if (np.abs(np.diag(triangle)) > _COLLINEAR_BELOW).all():
        return {}
    kept: list[int] = []
    reasons = {}
    for position in np.flatnonzero(lengths > 0):
        slopes = np.linalg.lstsq(triangle[:, kept], triangle[:, position])[0]
        if np.linalg.norm(triangle[:, position] - triangle[:, kept] @ slopes) > _COLLINEAR_BELOW:
            kept.append(int(position))
        else:
            # A smaller slope is rounding error, and no part of the relation.
            sources = [names[other] for other, slope in zip(kept, slopes, strict=True) if abs(slope) > 1e-4]
            reasons[names[position]] = f"it is collinear with {listing(sources)}"
    return reasons
