"""A tree of named groups as the bytes of a netCDF-4 file, and back.

netCDF-4 is HDF5 in which each dim is a dimension scale. h5py writes that in a tenth of the time of
`DataTree.to_netcdf`.
"""

import io
import json
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import h5py
import numpy as np

# Compression costs a few kilobytes a variable, which a smaller array cannot win back.
_COMPRESSED_FROM = 4096
_BARE_DIM = "This is a netCDF dimension but not a netCDF variable.{:10d}"  # as the netCDF-4 format words it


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
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", track_order=True) as file:
        file.attrs.update(attributes)
        checksums = {path: _write_group(_created(file, path), group) for path, group in tree.walk()}
        listing = json.dumps(checksums)
        file.attrs["checksums"] = np.bytes_(listing)
        file.attrs["checksum"] = np.int64(zlib.crc32(listing.encode()))
    # Not `getbuffer`: Python can crash if it collects such a view along with the traceback of a failed write.
    return buffer.getvalue()


def _created(group: h5py.Group, path: str) -> h5py.Group:
    """Tracking the order also lifts HDF5's limit on the size of an attribute."""
    for name in filter(None, path.split("/")):
        group = group[name] if name in group else group.create_group(name, track_order=True)
    return group


def _write_group(target: h5py.Group, group: Group) -> dict[str, dict[str, int]]:
    texts = {name: json.dumps(value, allow_nan=False).encode() for name, value in group.values.items()}
    # Text of a fixed length lies outside HDF5's global heap, where damage can hang a reader.
    target.attrs.update({name: np.bytes_(text) for name, text in texts.items()})
    scales = {
        dim: _write_dim(target, dim, size, group.coords.get(dim)) for dim, size in _sizes(group).items()
    }
    for name, array in group.arrays.items():
        variable = _write_variable(target, name, array)
        for axis, dim in zip(variable.dims, group.dims[name], strict=True):
            axis.attach_scale(scales[dim])
    return {
        "variables": {name: _checksum(array) for name, array in group.arrays.items()},
        "attributes": {name: zlib.crc32(text) for name, text in texts.items()},
    }


def _sizes(group: Group) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for name, array in group.arrays.items():
        for dim, size in zip(group.dims[name], array.shape, strict=True):
            if sizes.setdefault(dim, size) != size:
                raise ValueError(f"{name} has {size} along {dim}, but another array has {sizes[dim]}.")
    return sizes


def _write_dim(target: h5py.Group, name: str, size: int, labels: np.ndarray | None) -> h5py.Dataset:
    if labels is None or len(labels) != size:
        scale = target.create_dataset(name, (size,), "f4")
        scale.make_scale(_BARE_DIM.format(size))
        return scale
    if labels.dtype.kind in "biuf":
        scale = _write_variable(target, name, labels)
    else:
        texts = [str(label).replace("\0", "").encode(errors="replace") for label in labels]
        scale = target.create_dataset(name, data=texts, dtype=h5py.string_dtype())
    scale.make_scale(name)
    return scale


def _write_variable(target: h5py.Group, name: str, array: np.ndarray) -> h5py.Dataset:
    stored = array.view(np.int8) if array.dtype == bool else array
    if array.nbytes < _COMPRESSED_FROM:
        variable = target.create_dataset(name, data=stored)
    else:
        variable = target.create_dataset(
            name, array.shape, stored.dtype, compression=1, shuffle=True, fletcher32=True
        )
        for chunk in variable.iter_chunks():  # one at a time, so that Ctrl-C is heard
            variable[chunk] = stored[chunk]
    if array.dtype == bool:
        variable.attrs["dtype"] = np.bytes_("bool")  # as xarray marks it
    # Sums can round differently in another memory order, and a loaded stream must continue bit for bit.
    if array.flags.fnc:
        variable.attrs["order"] = np.bytes_("F")
    return variable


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
    value = source.attrs.get(attribute, "")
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
