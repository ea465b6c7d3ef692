"""Python's and NumPy's own values."""

import datetime as dt
import re
from collections.abc import Mapping
from decimal import Decimal
from itertools import chain
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from bayesmix.core.summary import Summary
from bayesmix.storage.codec import Codec, UnstorableError

_PLAIN_DTYPE = re.compile(r"[<>|][biufcmMSU]\d+(\[\w+\])?")


def plain_dtype(text: str) -> np.dtype:
    """A dtype whose values are just their bytes."""
    if not _PLAIN_DTYPE.fullmatch(text):
        raise UnstorableError(f"an array of dtype {text}")
    return np.dtype(text)


def object_array(shape: tuple[int, ...], *items: Any) -> np.ndarray:
    return np.fromiter(items, dtype=object, count=len(items)).reshape(shape)


def _zone_parts(zone: dt.tzinfo) -> list[str | float]:
    """A zone's name in the IANA database, or its fixed offset in seconds."""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    offset = zone.utcoffset(None)
    if name is None and offset is None:
        raise UnstorableError(f"the time zone {zone!r}")
    return [name or (offset or dt.timedelta()).total_seconds()]


def _zone(name: str | float) -> dt.tzinfo:
    return ZoneInfo(name) if isinstance(name, str) else dt.timezone(dt.timedelta(seconds=name))


# The first match wins, so a subclass comes before its base.
CODECS = (
    Codec("summary", Summary, lambda text: [text.title_text, *text.blocks], Summary),
    Codec("scalar", np.generic, lambda value: [np.asarray(value)], lambda array: array[()]),
    Codec("masked", np.ma.MaskedArray, lambda a: [a.data, np.ma.getmaskarray(a)], np.ma.MaskedArray),
    Codec("objects", np.ndarray, lambda array: [array.shape, *array.ravel().tolist()], object_array),
    Codec("int", int, lambda number: [hex(number)], lambda text: int(text, 16)),
    Codec("float", float, lambda number: [float.__repr__(number)], float),
    Codec("complex", complex, lambda number: [number.real, number.imag], complex),
    Codec("decimal", Decimal, lambda number: [str(number)], Decimal),
    Codec("bytes", bytes, lambda data: [data.hex()], bytes.fromhex),
    Codec("list", list, iter, lambda *items: list(items)),
    Codec("tuple", tuple, iter, lambda *items: items),
    Codec("set", set, iter, lambda *items: set(items)),
    Codec("frozenset", frozenset, iter, lambda *items: frozenset(items)),
    Codec("range", range, lambda span: [span.start, span.stop, span.step], range),
    Codec("slice", slice, lambda span: [span.start, span.stop, span.step], slice),
    Codec(
        "dict",
        Mapping,
        lambda mapping: chain.from_iterable(mapping.items()),
        lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    ),
    Codec(
        "datetime",
        dt.datetime,
        lambda moment: [moment.replace(tzinfo=None).isoformat(), moment.tzinfo, moment.fold],
        lambda text, zone, fold: dt.datetime.fromisoformat(text).replace(tzinfo=zone, fold=fold),
    ),
    Codec("date", dt.date, lambda day: [day.isoformat()], dt.date.fromisoformat),
    Codec("time", dt.time, lambda time: [time.isoformat()], dt.time.fromisoformat),
    Codec("timedelta", dt.timedelta, lambda span: [span.days, span.seconds, span.microseconds], dt.timedelta),
    Codec("zone", dt.tzinfo, _zone_parts, _zone),
)
