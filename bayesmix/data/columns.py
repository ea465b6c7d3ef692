"""Numbers that are not measurements: IDs, dates, errors, counts of cases, redundant columns and codes for missing."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import stats

from bayesmix.core.arrays import Floats, evenly_spaced
from bayesmix.core.exceptions import Note, record
from bayesmix.core.summary import count_of, listing
from bayesmix.data.reading import Tally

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
_ERROR = r"(e|err|errors?|s ?e|sem|s ?d|std|st ?dev|std (dev|err|error)|standard (deviation|error)|(\d )?sigma|unc|uncertainty)"
_COUNT = {"n", "freq", "frequency", "count", "counts"}
# Nines, and the 97 and 98 of surveys. A positive 9 is more often a measurement.
_CODE = re.compile(r"-9|-?9+[789](\.9+)?")


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower().replace("/", " per "))


def _whole_numbers(column: Floats) -> Floats:
    """A column's values, or none unless all are whole."""
    if (column[:_FEWEST_VALUES] % 1 > 0).any() or (column % 1 > 0).any():
        return column[:0]
    return column[~np.isnan(column)]


def _like_serial_numbers(values: Floats) -> bool:
    """Whether no value repeats, where measurements would; or they are long, of one length and evenly spread."""
    if len(np.unique(values)) < len(values):
        return False
    # Even values spread evenly over their range would hold this many tied pairs, on average.
    if len(values) ** 2 / (2 * np.ptp(values)) > -np.log(_RARELY):
        return True
    low, high = values.min(), values.max()
    one_length = low >= 10_000 and len(f"{low:.0f}") == len(f"{high:.0f}")
    return bool(one_length and stats.kstest(values, "uniform", (low, high - low)).pvalue > _RARELY)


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
    is_yes_or_no = len(np.unique(values)) <= 2  # as in a column named member or student
    if {"id", "uid"} & set(words) or (_NUMBERED_THING.fullmatch("".join(words)) and not is_yes_or_no):
        return "it is an ID"
    if _NUMBERING & set(words) and len(np.unique(values)) == len(values) > 0.5 * np.ptp(values):
        return "it numbers the rows"
    if _NUMBERING & set(words[-1:]) and _like_serial_numbers(values):
        return "it is an ID"
    # A name such as income_year could be a rate, so its values must look like years too.
    if _named_as_years(words, values) and (words[0] in _YEAR or _is_recent(values)):
        return "it holds calendar years"
    return None


def date_columns(columns: Mapping[str, Floats], reasons: Mapping[str, str]) -> dict[str, str]:
    """Each month and day that spell a date. Longer names, such as visit_day, need a visit_year among `reasons`."""
    by_words, found = {frozenset(_words(name)): name for name in columns}, dict[str, str]()
    for stem in (words - {"month"} for words in by_words if "month" in words):
        month, day, year = (by_words.get(stem | {part}, "") for part in ("month", "day", "year"))
        if (
            day
            and (not stem or year in reasons)
            and _within(columns[month], 12)
            and _within(columns[day], 31)
        ):
            found |= dict.fromkeys((month, day), "it is part of a date")
    return found


def _within(column: Floats, last: int) -> bool:
    return bool(np.isin(column[~np.isnan(column)], range(1, last + 1)).all())


def suspicion(column: Floats, name: str = "") -> str | None:
    """What a column that is kept may be, other than a measurement."""
    values, words = _whole_numbers(column), _words(name)
    if len(values) < 2 * _FEWEST_VALUES:  # with no name to go by, the values must show more
        return None
    if (np.diff(values) > 0).all() or _like_serial_numbers(values):
        return "row numbers or IDs"
    if _named_as_years(words, values) or (_is_recent(values) and "per" not in words):
        return "calendar years"
    if words in (["month"], ["day"]) and _within(values, 31):
        return "part of a date"
    return None


def error_columns(columns: Mapping[str, Floats]) -> dict[str, str]:
    """Each column that is named as another's error, such as age_error or sd_age, with that other."""
    spelt = {
        name: " ".join(re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
        for name in columns
    }
    by_words, found = {words: name for name, words in spelt.items()}, {}
    for name, words in spelt.items():
        for pattern in (f"(?P<of>.+?) {_ERROR}", f"{_ERROR} (?P<of>.+)"):
            match = re.fullmatch(pattern, words)
            if match and match["of"] in by_words and not (columns[name] < 0).any():
                found[name] = by_words[match["of"]]
    return found


def frequency_column(columns: Mapping[str, Floats]) -> str | None:
    """The column of counts, if the table looks like a histogram: the others list the points of a grid once each."""
    for name, column in reversed(list(columns.items())):
        named, counts = bool(_COUNT & set(_words(name))), _whole_numbers(column)
        others = [each for key, each in columns.items() if key != name]
        if others and (named or len(others) == 1) and len(counts) >= _FEWEST_VALUES and counts.min() >= 0:
            tallies = [Tally.of(np.repeat(each, 2)) for each in others]
            n_bins = math.prod(
                np.ptp(each.levels) / each.step + 1 if each.step else np.inf for each in tallies
            )
            # Empty bins may be left out, but only of a column that is named as counts is that believed.
            if (
                len(column) > n_bins * (0.25 if named else 0.99)
                and not pd.DataFrame(np.transpose(others)).duplicated().any()
            ):
                return name
    return None


def _looks_like_code(value: float) -> bool:
    return bool(_CODE.fullmatch(f"{value:.0f}" if value == np.round(value) else f"{value:.7g}"))


def codes_to_erase(
    name: str, column: Floats, notes: list[Note] | None, known: Sequence[float] = (), *, erase: bool = True
) -> tuple[float, ...]:
    """The values that surely stand for a missing one. They get a note, by `record`, and so do those that only may.

    A code is made of nines, and lies apart from the column's other values, or from the `known` range of the fitted
    table. Being apart is not enough: a class may score 97 to 99, and a price be 99.99.
    """
    if not known and any(map(_looks_like_code, (np.fmin.reduce(column), np.fmax.reduce(column)))):
        levels = Tally.of(column).levels
        known = [level for level in (*levels[:4], *levels[-4:]) if not _looks_like_code(level)]
    low, high = min(known, default=0), max(known, default=0)
    outside = np.unique(column[(column < low) | (column > high)]).tolist() if low < high else []
    gaps = {each: max(low - each, each - high) / (high - low) for each in outside if _looks_like_code(each)}
    # Where nothing else is negative, −99 is apart however wide the range.
    apart = [code for code, gap in gaps.items() if gap > 0.5 or code <= -97 < 0 <= low]

    def is_sure(code: float) -> bool:
        vast = abs(code) >= 9 * max(-low, high)
        lone_nines = int(abs(code)) % 10 == 9 and not any(0 < abs(code - other) <= 2 for other in apart)
        if code < 0:
            return vast or lone_nines
        return code % 1 == 0 and (vast or (lone_nines and code > 99 and gaps[code] > 3))

    sure = [code for code in apart if erase and is_sure(code)]
    for codes, fate in (
        (sure, "Such cells are read as empty; screen=False takes them for measurements"),
        (
            sorted({*apart} - {*sure}),
            "They are used as they are. Make such cells NaN if that is what they mean",
        ),
    ):
        if codes:
            text = (
                f"Perhaps a code for missing: column {name} has the value {listing(f'{code:.10g}' for code in codes)} "
                f"in {count_of(int(np.isin(column, codes).sum()), 'row')}, far from its other values. {fate}."
            )
            record(Note("codes", text, column=name, codes=codes, erased=codes is sure), notes)
    return tuple(sure)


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
