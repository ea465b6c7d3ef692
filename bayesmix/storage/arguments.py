"""Small values as JSON: arguments, priors, notes, class labels and row labels; and the errors for what has no form.

What JSON has stands for itself. Anything else is an object with one key, as in {"$range": [1, 10, 1]}.
"""

import datetime as dt
import inspect
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import xarray as xr
from pandas.api.extensions import ExtensionArray
from scipy import stats

from bayesmix.core.exceptions import Note
from bayesmix.core.summary import Summary
from bayesmix.spec.priors import ConjugatePrior, HierarchicalPrior, IndependentPrior

PRIORS = {prior.__name__: prior for prior in (ConjugatePrior, HierarchicalPrior, IndependentPrior)}
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
_NUMPY_DTYPE = re.compile(r"\|O|[<>|][biufcmMSU]\d+(\[\w+\])?")
_PANDAS_DTYPE = re.compile(r"U?Int\d+|Float\d+|boolean|string|str|period\[[\w-]+\]|\w+\[pyarrow\]")


class UnstorableError(TypeError):
    """A value that a file has no place for. `trail` gathers the attributes that lead to it."""

    def __init__(self, what: str, *trail: str) -> None:
        super().__init__(what)
        self.trail = list(trail)


class NewerFileError(LookupError):
    """A file names something that this version does not have."""


def check_known(found: Iterable[str], known: Collection[str]) -> None:
    """To pass over what a later version added could change the model without a word."""
    for name in found:
        if name not in known:
            raise NewerFileError(name)


@contextmanager
def storing(attribute: str) -> Iterator[None]:
    """Name the attribute in any error from storing it."""
    try:
        yield
    except UnstorableError as error:
        error.trail.insert(0, attribute)
        raise
    except RecursionError:
        raise UnstorableError("a value that contains itself", attribute) from None


def to_json(value: Any) -> Any:
    if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
        return value
    if type(value) is list:
        return [to_json(item) for item in value]
    if isinstance(value, dict) and all(type(key) is str and key[:1] != "$" for key in value):
        return {key: to_json(item) for key, item in value.items()}
    if type(value) in PRIORS.values():
        return {f"${type(value).__name__}": to_json(prior_fields(value))}
    # A NamedTuple that was taken for a tuple would come back without its fields.
    for tag, form in () if hasattr(type(value), "_fields") else FORMS.items():
        if isinstance(value, form.types):
            return {f"${tag}": [to_json(part) for part in form.parts(value)]}
    raise UnstorableError(f"a {type(value).__module__}.{type(value).__qualname__}")


def from_json(value: Any) -> Any:
    if isinstance(value, list):
        return [from_json(item) for item in value]
    if not isinstance(value, dict):
        return value
    key = next(iter(value), "")
    if not key.startswith("$"):
        return {name: from_json(item) for name, item in value.items()}
    tag, parts = key[1:], from_json(value[key])
    return FORMS[tag].build(*parts) if tag in FORMS else build_prior(tag, parts)


def prior_fields(prior: Any) -> dict[str, Any]:
    if type(prior) not in PRIORS.values():
        raise UnstorableError(f"a {type(prior).__module__}.{type(prior).__qualname__}")
    return {name: getattr(prior, name) for name in inspect.signature(type(prior)).parameters}


def build_prior(name: str, fields: dict[str, Any]) -> Any:
    check_known([name], PRIORS)
    check_known(fields, inspect.signature(PRIORS[name]).parameters)
    return PRIORS[name](**fields)


def numpy_dtype(name: str) -> np.dtype:
    if not _NUMPY_DTYPE.fullmatch(name):
        raise UnstorableError(f"an array of dtype {name}")
    return np.dtype(name)


def _array_parts(array: np.ndarray) -> list[Any]:
    dtype = numpy_dtype("|O" if array.dtype.kind == "T" else array.dtype.str)
    cells = array.astype({"m": np.int64, "M": np.int64, "f": float, "c": complex}.get(dtype.kind, dtype))
    return [dtype.str, list(array.shape), cells.ravel().tolist()]


def _array(dtype: str, shape: list[int], cells: list[Any]) -> np.ndarray:
    return np.fromiter(cells, numpy_dtype(dtype), len(cells)).reshape(shape)


def _scalar_parts(scalar: np.generic) -> list[Any]:
    dtype, _, (cell,) = _array_parts(np.asarray(scalar))
    return [dtype, cell]


def _zone_parts(zone: dt.tzinfo) -> list[str | float]:
    """A zone's name in the IANA database, or its fixed offset in seconds."""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    offset = zone.utcoffset(None)
    if name is None and offset is None:
        raise UnstorableError(f"the time zone {zone!r}")
    return [name or (offset or dt.timedelta()).total_seconds()]


def _zone(name: str | float) -> dt.tzinfo:
    return ZoneInfo(name) if isinstance(name, str) else dt.timezone(dt.timedelta(seconds=name))


def _timestamp(moment: np.datetime64, zone: Any) -> pd.Timestamp:
    return pd.Timestamp(moment) if zone is None else pd.Timestamp(moment, tz="UTC").tz_convert(zone)


def _pandas_dtype(name: str) -> str:
    if not _PANDAS_DTYPE.fullmatch(name):
        raise UnstorableError(f"a pandas array of dtype {name}")
    return name


def _cells(column: pd.Index | pd.Series) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _index(cells: Any, name: Any) -> pd.Index:
    return pd.Index(cells, dtype=cells.dtype, name=name, tupleize_cols=False)


def _series(cells: Any, index: pd.Index | None = None, name: Any = None) -> pd.Series:
    return pd.Series(cells, index, dtype=cells.dtype, name=name)


def _frame_parts(frame: pd.DataFrame) -> list[Any]:
    return [frame.index, frame.columns, frame.attrs, *(_cells(column) for _, column in frame.items())]


def _frame(index: pd.Index, columns: pd.Index, attrs: dict[Any, Any], *cells: Any) -> pd.DataFrame:
    frame = pd.DataFrame(dict(enumerate(map(_series, cells))), pd.RangeIndex(len(index)))
    frame.index = index
    frame.columns = columns
    frame.attrs = attrs
    return frame


def _checked_state(state: Any) -> dict[str, Any]:
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise UnstorableError(f"a {state['bit_generator']} generator")
    # NumPy does not check a position, and would read outside its buffer.
    if not (0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4):
        raise UnstorableError("a generator whose position is out of range")
    return state


def _generator_parts(rng: np.random.Generator) -> list[Any]:
    state, seeds = rng.bit_generator.state, rng.bit_generator.seed_seq
    return [_checked_state(state), seeds if isinstance(seeds, np.random.SeedSequence) else None]


def _bits(state: dict[str, Any], seeds: np.random.SeedSequence | None = None) -> np.random.BitGenerator:
    bits = getattr(np.random, _checked_state(state)["bit_generator"])(seeds)
    bits.state = state
    return bits


def _seed_sequence(entropy: Any, key: tuple[int, ...], size: int, spawned: int) -> np.random.SeedSequence:
    return np.random.SeedSequence(entropy, spawn_key=key, pool_size=size, n_children_spawned=spawned)


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    rng = np.random.RandomState(_bits(state))
    rng.set_state(state)
    return rng


def _family_parts(family: Any) -> list[Any]:
    if hasattr(family, "xk"):
        return [None, family.xk, family.pk]
    if type(vars(stats).get(family.name)) is not type(family):
        raise UnstorableError(f"a {type(family).__name__} distribution, which is not one of SciPy's own")
    return [family.name]


def _family(name: str | None, *table: np.ndarray) -> Any:
    family = stats.rv_discrete(values=table) if name is None else vars(stats)[name]
    if not isinstance(family, FORMS["family"].types):
        raise ValueError(f"{name!r} is no distribution.")
    return family


class Form(NamedTuple):
    """`build(*parts(value))` equals `value`. Files hold the parts, so those may never change."""

    types: type | tuple[type, ...]
    parts: Callable[[Any], Any]
    build: Callable[..., Any]


# The first match wins, so a subclass comes before its base.
FORMS = {
    # Numbers and collections
    "scalar": Form(np.generic, _scalar_parts, lambda dtype, cell: _array(dtype, [], [cell])[()]),
    "masked": Form(np.ma.MaskedArray, lambda a: [a.data, np.ma.getmaskarray(a)], np.ma.MaskedArray),
    "array": Form(np.ndarray, _array_parts, _array),
    "float": Form(float, lambda number: [float.__repr__(number)], float),
    "int": Form(int, lambda number: [int(number)], int),
    "summary": Form(Summary, lambda text: [text.title_text, *text.blocks], Summary),
    "note": Form(
        Note,
        lambda note: [note.topic, str(note), note.values],
        lambda topic, text, values: Note(topic, text, **values),
    ),
    "text": Form(str, lambda text: [str.__str__(text)], str),
    "complex": Form(complex, lambda number: [number.real, number.imag], complex),
    "decimal": Form(Decimal, lambda number: [str(number)], Decimal),
    "bytes": Form(bytes, lambda data: [data.hex()], bytes.fromhex),
    "list": Form(list, iter, lambda *items: list(items)),
    "tuple": Form(tuple, iter, lambda *items: items),
    "set": Form(set, iter, lambda *items: set(items)),
    "frozenset": Form(frozenset, iter, lambda *items: frozenset(items)),
    "range": Form(range, lambda span: [span.start, span.stop, span.step], range),
    "slice": Form(slice, lambda span: [span.start, span.stop, span.step], slice),
    # Labels
    "na": Form(type(pd.NA), lambda _: [], lambda: pd.NA),
    "nat": Form(type(pd.NaT), lambda _: [], lambda: pd.NaT),
    "timestamp": Form(pd.Timestamp, lambda moment: [moment.to_datetime64(), moment.tz], _timestamp),
    "duration": Form(pd.Timedelta, lambda span: [span.to_timedelta64()], pd.Timedelta),
    "period": Form(
        pd.Period, lambda p: [p.ordinal, p.freqstr], lambda n, freq: pd.Period(ordinal=n, freq=freq)
    ),
    "interval": Form(pd.Interval, lambda span: [span.left, span.right, span.closed], pd.Interval),
    "datetime": Form(
        dt.datetime,
        lambda moment: [moment.replace(tzinfo=None).isoformat(), moment.tzinfo, moment.fold],
        lambda text, zone, fold: dt.datetime.fromisoformat(text).replace(tzinfo=zone, fold=fold),
    ),
    "date": Form(dt.date, lambda day: [day.isoformat()], dt.date.fromisoformat),
    "time": Form(dt.time, lambda time: [time.isoformat()], dt.time.fromisoformat),
    "timedelta": Form(dt.timedelta, lambda span: [span.days, span.seconds, span.microseconds], dt.timedelta),
    "zone": Form(dt.tzinfo, _zone_parts, _zone),
    # Indexes and tables
    "categorical": Form(
        pd.Categorical, lambda c: [c.codes, c.categories, c.ordered], pd.Categorical.from_codes
    ),
    "intervals": Form(
        pd.arrays.IntervalArray,
        lambda spans: [spans.left, spans.right, spans.closed],
        pd.arrays.IntervalArray.from_arrays,
    ),
    "timestamps": Form(
        pd.arrays.DatetimeArray,
        lambda moments: [moments.to_numpy(f"datetime64[{moments.unit}]"), moments.tz],
        lambda moments, zone: pd.DatetimeIndex(moments, tz="UTC").tz_convert(zone).array,
    ),
    "extension": Form(
        ExtensionArray,
        lambda cells: [_pandas_dtype(str(cells.dtype)), *cells.tolist()],
        lambda dtype, *cells: pd.array(list(cells), dtype=_pandas_dtype(dtype)),
    ),
    "range_index": Form(
        pd.RangeIndex,
        lambda index: [index.start, index.stop, index.step, index.name],
        lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    ),
    "multi_index": Form(
        pd.MultiIndex,
        lambda index: [list(index.levels), list(index.codes), list(index.names)],
        lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    ),
    "index": Form(pd.Index, lambda index: [_cells(index), index.name], _index),
    "series": Form(pd.Series, lambda series: [_cells(series), series.index, series.name], _series),
    "frame": Form(pd.DataFrame, _frame_parts, _frame),
    "data_array": Form(xr.DataArray, lambda array: [array.to_dict("array")], xr.DataArray.from_dict),
    "dataset": Form(xr.Dataset, lambda data: [data.to_dict("array")], xr.Dataset.from_dict),
    "mapping": Form(Mapping, lambda mapping: map(list, mapping.items()), lambda *pairs: dict(pairs)),
    # `random_state` and `n_components_prior`
    "seed_sequence": Form(
        np.random.SeedSequence,
        lambda seeds: [seeds.entropy, seeds.spawn_key, seeds.pool_size, seeds.n_children_spawned],
        _seed_sequence,
    ),
    "generator": Form(
        np.random.Generator, _generator_parts, lambda *parts: np.random.Generator(_bits(*parts))
    ),
    "random_state": Form(
        np.random.RandomState, lambda rng: [_checked_state(rng.get_state(legacy=False))], _random_state
    ),
    "family": Form((stats.rv_discrete, stats.rv_continuous), _family_parts, _family),
    "distribution": Form(
        stats.distributions.rv_frozen,
        lambda frozen: [frozen.dist, frozen.args, frozen.kwds],
        lambda family, args, keywords: family.freeze(*args, **keywords),
    ),
}
