"""A tree of named groups as the bytes of a netCDF-4 file, and back."""

import io
import json
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import h5py
import numpy as np
import xarray as xr

# Compression costs a few kilobytes a variable, which a smaller array cannot win back.
_COMPRESSED_FROM = 4096


@dataclass
class Group:
    """Arrays, JSON values and further groups, by name.

    `dims` names each array's axes, and `coords` labels some of those. Both are only for other readers of the file.
    """

    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)
    groups: dict[str, "Group"] = field(default_factory=dict)
    dims: dict[str, tuple[str, ...]] = field(default_factory=dict)
    coords: dict[str, np.ndarray] = field(default_factory=dict)

    def at(self, path: str) -> "Group":
        """The group at a path such as "stream/history", which is added if it is absent."""
        group = self
        for name in filter(None, path.split("/")):
            group = group if name == "." else group.groups.setdefault(name, Group())
        return group

    def walk(self, path: str = "/") -> Iterator[tuple[str, "Group"]]:
        """This group and all below it that hold anything, with their paths."""
        if self.arrays or self.values:
            yield path, self
        for name, group in self.groups.items():
            yield from group.walk(f"{path}{name}/")


def to_bytes(tree: Group, attributes: Mapping[str, Any]) -> bytes:
    """The whole file, built in memory, since HDF5 does not survive a write that fails.

    Each value is an attribute that holds JSON. The root's `checksums` lists all that `read_tree` reads.
    """
    datasets, checksums, buffer = {"/": xr.Dataset()}, {}, io.BytesIO()
    for path, group in tree.walk():
        texts = {name: json.dumps(value, allow_nan=False).encode() for name, value in group.values.items()}
        datasets[path] = _dataset(group).assign_attrs({name: np.bytes_(text) for name, text in texts.items()})
        checksums[path] = {
            "variables": {name: _checksum(array) for name, array in group.arrays.items()},
            "attributes": {name: zlib.crc32(text) for name, text in texts.items()},
        }
    listing = json.dumps(checksums).encode()
    datasets["/"].attrs |= {**attributes, "checksums": np.bytes_(listing), "checksum": zlib.crc32(listing)}
    xr.DataTree.from_dict(datasets).to_netcdf(buffer, engine="h5netcdf")
    return buffer.getvalue()


def _dataset(group: Group) -> xr.Dataset:
    dataset = xr.Dataset()
    for name, array in group.arrays.items():
        packed = (
            {"zlib": True, "complevel": 1, "fletcher32": True} if array.nbytes >= _COMPRESSED_FROM else {}
        )
        # Sums can round differently in another memory order, and a loaded stream must continue bit for bit.
        order = {"order": np.bytes_("F")} if array.flags.fnc else {}
        dataset[name] = xr.Variable(group.dims[name], array, order, {"_FillValue": None, **packed})
    for dim, labels in group.coords.items():
        if dataset.sizes.get(dim) == len(labels):
            texts = (str(label).replace("\0", "").encode(errors="replace").decode() for label in labels)
            dataset.coords[dim] = labels if labels.dtype.kind in "biuf" else np.fromiter(texts, object)
    return dataset


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(
        np.ascontiguousarray(array).data, zlib.crc32(f"{array.dtype.str}{array.shape}".encode())
    )


def read_tree(file: h5py.File) -> Group:
    """The arrays and values that `to_bytes` wrote. Raises a ValueError if any has changed."""
    tree = Group()
    for path, checksums in _read_value(file, "checksums", file.attrs["checksum"]).items():
        source, group = _inside(file, path), tree.at(path)
        for name, checksum in checksums["attributes"].items():
            group.values[name] = _read_value(source, name, checksum)
        for name, checksum in checksums["variables"].items():
            group.arrays[name] = read_array(source, name)
            if _checksum(group.arrays[name]) != checksum:
                raise ValueError(f"The variable {path}{name} fails its checksum.")
    return tree


def _read_value(source: h5py.Group, name: str, checksum: int) -> Any:
    text = read_text(source, name)
    if zlib.crc32(text.encode()) != checksum:
        raise ValueError(f"The attribute {name} of {source.name} fails its checksum.")
    return json.loads(text)


def read_text(source: h5py.Group | h5py.Dataset, attribute: str) -> str:
    value = source.attrs[attribute] if attribute in list(source.attrs) else ""  # `get` would hide damage
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def read_array(source: h5py.Group, name: str) -> np.ndarray:
    variable = _inside(source, name)
    if variable.external or variable.is_virtual:
        raise ValueError(f"The variable {name!r} is not in the file.")
    dtype = bool if read_text(variable, "dtype") == "bool" else None
    return np.asarray(variable[...], dtype, order="F" if read_text(variable, "order") == "F" else "C")


def _inside(source: h5py.Group, path: str) -> Any:
    """HDF5 can point at other files, which a saved fit never does."""
    for name in filter(None, path.split("/")):
        if not isinstance(source.get(name, getlink=True), h5py.HardLink):
            raise ValueError(f"{path!r} is not in the file.")
        source = source[name]
    return source
