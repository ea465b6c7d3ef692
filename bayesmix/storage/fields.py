"""The ways in which a field of a result is placed in a file. `layout` says which field takes which.

A path is relative to the group of the record that holds the field, or with a leading slash to the fit's own group.
Reading removes what it reads, so that whatever is left over is known to come from a later version.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from bayesmix.core.exceptions import Note
from bayesmix.core.mixture import PARAMETER_DIMS, Mixtures
from bayesmix.storage.arguments import UnstorableError, build_prior, from_json, prior_fields, storing, to_json
from bayesmix.storage.netcdf import Group

ABSENT: Any = object()
_Change = Callable[[Any], Any]
_SCALARS = [each for kind in (bool, int, float, str) for each in (kind, kind | None)]
MATRIX = ("feature", "feature_bis")
_WRITTEN_AS = {"scales": "covariances"}
_PRIOR_DIMS = {
    "mean": ("feature",),
    **dict.fromkeys(("scale", "scale_mean", "mean_covariance"), MATRIX),
    **dict.fromkeys(("shrinkage", "dof", "concentration"), ()),
}


@dataclass(frozen=True)
class Place:
    """A group, and the group of the fit that it is part of."""

    root: Group
    group: Group

    def at(self, path: str) -> "Place":
        return Place(self.root, (self.root if path.startswith("/") else self.group).at(path))


class Field:
    """`path` is where the field goes. By default that is its own name, in its record's group."""

    path: str | None = None

    def __init__(self, path: str | None = None) -> None:
        self.path = path

    def write(self, value: Any, place: Place, name: str) -> None:
        raise NotImplementedError

    def read(self, place: Place, name: str) -> Any:
        """The value, or `ABSENT`."""
        raise NotImplementedError

    def locate(self, place: Place, name: str) -> tuple[Place, str]:
        folder, slash, name = (self.path or name).rpartition("/")
        return place.at(folder + slash), name


class Value(Field):
    """An attribute that holds JSON: a number, a text, a prior, class labels or a small table."""

    def write(self, value: Any, place: Place, name: str) -> None:
        place.group.values[name] = to_json(value)

    def read(self, place: Place, name: str) -> Any:
        return from_json(place.group.values.pop(name)) if name in place.group.values else ABSENT


class Converted(Field):
    """A field whose value is stored in another form. If `store` gives `ABSENT`, it reads as `default`."""

    def __init__(self, item: Field, store: _Change, restore: _Change, default: Any = ABSENT) -> None:
        self.item, self.path = item, item.path
        self.store, self.restore, self.default = store, restore, default

    def write(self, value: Any, place: Place, name: str) -> None:
        if (stored := self.store(value)) is not ABSENT:
            self.item.write(stored, place, name)

    def read(self, place: Place, name: str) -> Any:
        stored = self.item.read(place, name)
        return self.default if stored is ABSENT else self.restore(stored)


def _as_notes(texts: list[str]) -> tuple[Note, ...]:
    """Those of formats 1 and 2 have no topic."""
    return tuple(text if isinstance(text, Note) else Note("", text) for text in texts)


# A tuple as a plain JSON list; one of notes; one of a single item as that item; a value that every fit shares.
Items = partial(Converted, Value(), list, tuple)
Notes = partial(Converted, Value(), list, _as_notes)
Only = partial(Converted, store=itemgetter(0), restore=lambda only: (only,))
Constant = partial(Converted, Value(), lambda _: ABSENT, lambda _: ABSENT)


class Array(Field):
    """A variable of numbers, with these dims, or with the first few of them."""

    def __init__(self, *dims: str, path: str | None = None) -> None:
        self.dims = dims
        self.path = path

    def write(self, value: Any, place: Place, name: str) -> None:
        place.group.arrays[name] = np.asarray(value)
        place.group.dims[name] = self.dims[: np.ndim(value)]

    def read(self, place: Place, name: str) -> Any:
        return place.group.arrays.pop(name, ABSENT)


@dataclass
class Arrays(Field):
    """A dict of arrays, as a group. Each has the `leading` dims, perhaps the `optional` one, and its `trailing` ones."""

    leading: tuple[str, ...]
    trailing: Mapping[str, tuple[str, ...]]
    optional: str | None = None
    path: str | None = None

    def write(self, value: Any, place: Place, name: str) -> None:
        group = place.at(name).group
        for key, array in value.items():
            group.arrays[key] = array
            group.dims[key] = _dims(key, array.ndim, self.leading, self.optional, self.trailing.get(key))

    def read(self, place: Place, name: str) -> Any:
        return place.group.groups.pop(name, Group()).arrays or ABSENT


class Fields(Field):
    """A dataclass or a NamedTuple, as a group. With the path "." it shares the group of the record that holds it.

    A field that is annotated as one number, truth value or text is a `Value` unless it is listed. Any other that
    is not listed must have its default. One that a file lacks takes its default, or None if it has none. One that
    is listed, but that the record no longer has, is read from old files and dropped.
    """

    def __init__(self, build: type, path: str | None = None, /, **fields: Field) -> None:
        self.build = build
        self.path = path
        self.parameters = inspect.signature(build).parameters
        scalars = [key for key, each in self.parameters.items() if each.annotation in _SCALARS]
        self.fields = dict.fromkeys(scalars, Value()) | fields

    def write(self, value: Any, place: Place, name: str) -> None:
        place = place.at(name)
        for key, parameter in self.parameters.items():
            item = getattr(value, key)
            if item is None and parameter.default in (None, parameter.empty):
                continue
            with storing(key):
                if key in self.fields:
                    self.fields[key].write(item, *self.fields[key].locate(place, key))
                elif not np.array_equal(item, parameter.default):
                    raise UnstorableError("a field that is missing from bayesmix/storage/layout/")

    def read(self, place: Place, name: str) -> Any:
        place = place.at(name)
        found = {key: field.read(*field.locate(place, key)) for key, field in self.fields.items()}
        found = {key: value for key, value in found.items() if value is not ABSENT and key in self.parameters}
        required = [key for key, parameter in self.parameters.items() if parameter.default is parameter.empty]
        return self.build(**dict.fromkeys(required) | found) if found else ABSENT


class Either(Field):
    """One of several records, each with a path of its own."""

    def __init__(self, *records: Fields) -> None:
        self.records = records

    def write(self, value: Any, place: Place, name: str) -> None:
        record = next(record for record in self.records if type(value) is record.build)
        record.write(value, *record.locate(place, name))

    def read(self, place: Place, name: str) -> Any:
        for record in self.records:
            inner, own_name = record.locate(place, name)
            if own_name in inner.group.groups:
                return record.read(inner, own_name)
        return ABSENT


class ByName(Field):
    """A dict of records, as a list of its keys and a group for each."""

    def __init__(self, item: Fields) -> None:
        self.item = item

    def write(self, value: Any, place: Place, name: str) -> None:
        if value:
            Items().write(value, place.at(name), "names")
            Several(self.item).write(value.values(), place.at(name), "item")

    def read(self, place: Place, name: str) -> Any:
        if name not in place.group.groups:
            return ABSENT
        place = place.at(name)
        return dict(zip(Items().read(place, "names"), Several(self.item).read(place, "item"), strict=True))


class Several(Field):
    """A tuple, whose items are named as in `island_0` for the path "island"."""

    def __init__(self, item: Field, path: str | None = None) -> None:
        self.item = item
        self.path = path

    def write(self, value: Any, place: Place, name: str) -> None:
        for position, item in enumerate(value):
            self.item.write(item, place, f"{name}_{position}")

    def read(self, place: Place, name: str) -> Any:
        items: list[Any] = []
        while (item := self.item.read(place, f"{name}_{len(items)}")) is not ABSENT:
            items.append(item)
        return tuple(items) or ABSENT


class ByModel(Field):
    """Records by (K, covariance type), as one group, since a search has over a hundred of them.

    The parameters of their `mixtures` are joined along "component". Any other field has one entry a model.
    """

    def __init__(self, build: type, path: str | None, names: Iterable[str]) -> None:
        self.build, self.path, self.names = build, path, names

    def write(self, value: Any, place: Place, name: str) -> None:
        place, records = place.at(name), list(value.values())
        Value().write([code for _, code in value], place, "covariance_type")
        columns = {key: [getattr(each, key) for each in records] for key in self.names}
        columns["n_components"] = [count for count, _ in value]
        columns["noise_weight"] = [each.mixtures.noise_weight for each in records]
        for key, column in columns.items():
            if None not in column:
                Array("model").write(column, place, key)
        for key in records[0].mixtures.arrays:
            joined = np.concatenate([each.mixtures.arrays[key][0] for each in records])
            Array("component", *PARAMETER_DIMS[key]).write(joined, place, _WRITTEN_AS.get(key, key))

    def read(self, place: Place, name: str) -> Any:
        group = place.at(name).group
        counts, noise = group.arrays.pop("n_components"), group.arrays.pop("noise_weight").tolist()
        parameters: dict[str, Any] = {
            key: np.split(group.arrays.pop(written)[None], np.cumsum(counts)[:-1], axis=1)
            for key in PARAMETER_DIMS
            if (written := _WRITTEN_AS.get(key, key)) in group.arrays
        }
        columns = {key: group.arrays.pop(key).tolist() for key in self.names if key in group.arrays}
        return {
            model: self.build(
                Mixtures(**{key: parts[at] for key, parts in parameters.items()}, noise_weight=noise[at]),
                **{key: column[at] for key, column in columns.items()},
            )
            for at, model in enumerate(zip(counts.tolist(), group.values.pop("covariance_type"), strict=True))
        }


class Relabelled(Field):
    """Mixtures by draw, which are the variables that ArviZ sees in `posterior`. They are written with that group."""

    # That group has the categories side by side, without their columns.
    _PROBABILITIES = Array("sample", "cluster", "categorical", "level")

    def write(self, value: Any, place: Place, name: str) -> None:
        if value.probabilities is not None:
            self._PROBABILITIES.write(value.probabilities, place, "probabilities")

    def read(self, place: Place, name: str) -> Any:
        arrays = place.at("/posterior").group.arrays
        shape = arrays["weights"].shape  # latent classes have nothing else
        arrays = {"means": np.zeros((*shape, 0)), "covariances": np.zeros((*shape, 0, 0))} | arrays
        by_chain = (arrays[key] for key in ("weights", "means", "covariances"))
        weights, means, covariances = (np.concatenate(array) for array in by_chain)
        return Mixtures(
            weights, means, covariances, probabilities=place.group.arrays.pop("probabilities", None)
        )


class PriorGroup(Field):
    """A prior as a group, with every field, so that no later default can change it. A dict has a group a class."""

    def write(self, value: Any, place: Place, name: str) -> None:
        place = place.at(name)
        if isinstance(value, Mapping):
            Items().write(value, place, "classes")
            Several(self).write(value.values(), place, "class")
            return
        place.group.values["class"] = type(value).__name__
        for key, item in prior_fields(value).items():
            if isinstance(item, np.ndarray):
                Array(*_dims(key, item.ndim, (), "component", _PRIOR_DIMS.get(key))).write(item, place, key)
            else:
                Value().write(item, place, key)

    def read(self, place: Place, name: str) -> Any:
        if name not in place.group.groups:
            return ABSENT
        place = place.at(name)
        if "class" not in place.group.values:
            return dict(zip(Items().read(place, "classes"), Several(self).read(place, "class"), strict=True))
        group = place.group
        fields = group.arrays | from_json(group.values)
        group.arrays, group.values = {}, {}
        return build_prior(fields.pop("class"), fields)


def _dims(
    name: str, n_axes: int, leading: tuple[str, ...], optional: str | None, trailing: tuple[str, ...] | None
) -> tuple[str, ...]:
    """Axes that the layout does not know are numbered, as ArviZ numbers them."""
    n_own = n_axes - len(leading)
    if trailing is not None and n_own == len(trailing):
        return (*leading, *trailing)
    if trailing is not None and optional and n_own == len(trailing) + 1:
        return (*leading, optional, *trailing)
    return (*leading, *(f"{name}_dim_{axis}" for axis in range(n_own)))
