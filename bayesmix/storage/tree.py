"""Any plain value as a list of JSON nodes and a few large arrays, and back.

A node refers to an earlier one as [position], so an object that is used twice is stored once, and reading is one
pass. None, booleans, strings, and numbers that JSON holds exactly stand for themselves.
"""

import base64
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesmix.storage import labelled, randomness, registry, values
from bayesmix.storage.codec import UnstorableError

_CODECS = {codec.name: codec for codec in (*labelled.CODECS, *randomness.CODECS, *values.CODECS)}
_INLINE_BYTES = (
    8192  # a netCDF variable costs a few kilobytes and milliseconds, and a fit has hundreds of arrays
)
_NETCDF_DTYPES = {"|i1", "|u1", "<i2", "<u2", "<i4", "<u4", "<i8", "<u8", "<f4", "<f8"}

Node = dict[str, Any]


class UnknownKindError(LookupError):
    """A file names a class or a kind of value that this version does not have."""


def _stands_for_itself(value: Any) -> bool:
    kind = type(value)
    return (
        value is None
        or kind in (bool, str)
        or (kind is int and abs(value) < 2**53)
        or (kind is float and math.isfinite(value))
    )


@dataclass
class Encoder:
    """Gathers the `nodes` and the large `arrays` of the values that it is given."""

    nodes: list[Node] = field(default_factory=list)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    # Holding each object keeps its id from being used again. The position is None until its node is complete.
    _seen: dict[int, tuple[Any, int | None]] = field(default_factory=dict)

    def encode(self, value: Any) -> Any:
        if _stands_for_itself(value):
            return value
        if id(value) not in self._seen:
            self._seen[id(value)] = value, None
            self.nodes.append(self._node(value))
            self._seen[id(value)] = value, len(self.nodes) - 1
        position = self._seen[id(value)][1]
        if position is None:
            raise UnstorableError(f"a {type(value).__name__} that contains itself")
        return [position]

    def _node(self, value: Any) -> Node:
        kind = type(value)
        if isinstance(value, np.ndarray) and value.dtype.kind not in "OT" and not np.ma.isMaskedArray(value):
            return self._array_node(np.asarray(value))
        # A NamedTuple that was taken for a tuple would come back without its fields.
        for codec in () if hasattr(kind, "_fields") else _CODECS.values():
            if isinstance(value, codec.types):
                return {"kind": codec.name, "parts": [self.encode(part) for part in codec.parts(value)]}
        if name := registry.name_of(kind):
            return {"kind": "object", "class": name, "fields": self._fields(value)}
        raise UnstorableError(_unlisted(kind))

    def _fields(self, value: Any) -> dict[str, Any]:
        fields = {}
        for name, item in registry.fields_of(value).items():
            try:
                fields[name] = self.encode(item)
            except UnstorableError as error:
                error.trail.insert(0, name)
                raise
        return fields

    def _array_node(self, array: np.ndarray) -> Node:
        # Sums can round differently in another memory order, and a loaded stream must continue bit for bit.
        order = "F" if array.flags.fnc else "C"
        dtype = values.plain_dtype(array.dtype.str).str
        node = {"kind": "array", "dtype": dtype, "shape": array.shape, "order": order}
        if array.nbytes <= _INLINE_BYTES:
            return node | {"base64": base64.b64encode(array.tobytes()).decode()}
        name = f"array_{len(self.arrays)}"
        self.arrays[name] = array if dtype in _NETCDF_DTYPES else np.frombuffer(array.tobytes(), np.uint8)
        return node | {"variable": name}


def _unlisted(kind: type) -> str:
    what = f"a {kind.__module__}.{kind.__qualname__}"
    if kind.__module__.partition(".")[0] == "bayesmix":
        return f"{what}, which is missing from CLASSES in bayesmix/storage/registry.py"
    return what


def decode(nodes: list[Node], read_variable: Callable[[str], np.ndarray]) -> Any:
    """The value of the last node."""
    built: list[Any] = []

    def resolve(item: Any) -> Any:
        return built[item[0]] if isinstance(item, list) else item

    for node in nodes:
        if node["kind"] == "array":
            built.append(_array(node, read_variable))
        elif node["kind"] in _CODECS:
            built.append(_CODECS[node["kind"]].build(*map(resolve, node["parts"])))
        elif node["kind"] == "object" and node["class"] in registry.CLASSES:
            fields = {name: resolve(item) for name, item in node["fields"].items()}
            built.append(registry.from_fields(registry.class_named(node["class"]), fields))
        else:
            raise UnknownKindError(node.get("class", node["kind"]))
    return built[-1]


def _array(node: Node, read_variable: Callable[[str], np.ndarray]) -> np.ndarray:
    data: Any = base64.b64decode(node["base64"]) if "base64" in node else read_variable(node["variable"])
    array = np.frombuffer(data, values.plain_dtype(node["dtype"])).reshape(node["shape"])
    return np.require(array, requirements=[node["order"], "WRITEABLE"])
