"""Numeric columns that are not measurements, or that add nothing to the others."""

import re

import numpy as np

from bayesmix.core.arrays import Floats, evenly_spaced
from bayesmix.core.summary import listing

_COLLINEAR_BELOW = 1e-6
_MOST_ROWS = 50_000


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def bookkeeping_reason(name: str, column: Floats) -> str | None:
    """Why a column is clearly a row number, an ID, a year or the known class; None if it is not."""
    if name.lower() == "label":
        return "a column named label is the known class"
    values = column[~np.isnan(column)]
    if len(values) < 10 or not (values == np.round(values)).all():
        return None
    words = _words(name)
    if (np.diff(values) == 1).all():
        return "it numbers the rows"
    if {"id", "uid"} & set(words):
        return "it is an ID"
    if {"unnamed", "index", "row", "no", "nr", "number", "key"} & set(words) and (
        len(np.unique(values)) == len(values) > 0.5 * np.ptp(values)
    ):
        return "it numbers the rows"
    if {"year", "yr"} & set(words) and values.min() >= 1500 and values.max() <= 2200:
        return "it holds calendar years"
    return None


def suspicion(column: Floats) -> str | None:
    """What a column may be other than a measurement, judged by its values alone."""
    values = column[~np.isnan(column)]
    if len(values) < 20 or not (values == np.round(values)).all():
        return None
    if (np.diff(values) > 0).all():
        return "row numbers or IDs"
    if values.min() >= 1900 and values.max() <= 2100:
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
            sources = [names[other] for other, slope in zip(kept, slopes, strict=True) if abs(slope) > 1e-4]
            reasons[names[position]] = f"it is collinear with {listing(sources)}"
    return reasons
