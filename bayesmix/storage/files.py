"""The netCDF file around a fit."""

import json
import os
import platform
from importlib.metadata import version
from numbers import Integral
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from bayesmix._version import __version__
from bayesmix.core.atomic import atomic_path
from bayesmix.storage import registry
from bayesmix.storage.codec import UnstorableError
from bayesmix.storage.tree import Encoder, UnknownKindError, decode

FORMAT, FORMAT_VERSION = "bayesmix fit", 1
_LIBRARIES = ("numpy", "scipy", "pandas", "xarray", "scikit-learn", "numba", "pymc", "arviz", "h5netcdf")
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def save(fit: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted mixture, classifier or comparison to one netCDF file, without pickle.

    The write is atomic: if it fails or is interrupted, whatever was at `path` is untouched. The file holds all
    that the fit holds, which can include the rows that it was fitted to.
    """
    name = registry.name_of(type(fit))
    if isinstance(fit, str | os.PathLike):
        raise TypeError("save takes the fit first and the path second.")
    if name is None and not type(fit).__module__.startswith("bayesmix."):
        raise TypeError(
            f"save takes a mixture, classifier or comparison of bayesmix's own, not a {type(fit).__name__}."
        )
    if isinstance(fit, BaseEstimator):
        check_is_fitted(fit)
    encoder = Encoder()
    try:
        encoder.encode(fit)
    except UnstorableError as error:
        raise TypeError(
            f"Cannot save {'.'.join([type(fit).__name__, *error.trail])}: it holds {error}. A file takes only "
            "plain data, such as numbers, text, lists, dicts, arrays and tables."
        ) from None
    tree = json.dumps(encoder.nodes, separators=(",", ":"), allow_nan=False).encode("ascii")
    with atomic_path(path) as temporary, h5netcdf.File(temporary, "w") as file:
        file.attrs.update(_attributes(fit))
        for variable, array in {"tree": np.frombuffer(tree, np.uint8), **encoder.arrays}.items():
            _write_variable(file, variable, array)


def _attributes(fit: Any) -> dict[str, Any]:
    """What a person, or a tool that knows only netCDF, can read. `load` needs only the first two."""
    # A comparison's prior is that of its Bayesian fit.
    owner = fit if getattr(fit, "bayes", None) is None else fit.bayes
    seeds = (getattr(each, name, None) for each in (fit, owner) for name in ("seed_", "seed", "random_state"))
    seed = next((int(seed) for seed in seeds if isinstance(seed, Integral)), None)
    return {
        "format": FORMAT,
        "format_version": np.int32(FORMAT_VERSION),
        "class": registry.name_of(type(fit)),
        "prior": repr(getattr(owner, "prior_", getattr(owner, "prior", None))),
        "seed": np.int64(seed) if seed is not None and seed < 2**63 else str(seed),
        "bayesmix_version": __version__,
        "python_version": platform.python_version(),
        **{f"{library.replace('-', '_')}_version": version(library) for library in _LIBRARIES},
    }


def _write_variable(file: h5netcdf.File, name: str, array: np.ndarray) -> None:
    dimensions = tuple(f"{name}_axis_{axis}" for axis in range(array.ndim))
    for dimension, size in zip(dimensions, array.shape, strict=True):
        file.dimensions[dimension] = size
    variable = file.create_variable(
        name, dimensions, array.dtype, compression="gzip", compression_opts=1, shuffle=True, fletcher32=True
    )
    # In slabs, so that Ctrl-C is heard.
    step = variable.chunks[0] * max(1, 2**23 // (variable.chunks[0] * array[0].nbytes))
    for start in range(0, len(array), step):
        variable[start : start + step] = array[start : start + step]


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. Nothing that a file names is imported or run.

    Raises
    ------
    ValueError
        If the file is cut short or damaged, is not a saved fit, or needs a newer bayesmix.
    """
    source = Path(path).expanduser()
    foreign = f"{path} is not a fit saved by bayesmix. Pass a file that bayesmix.save or --save wrote."
    with source.open("rb") as stream:
        if not _HDF5_SIGNATURE.startswith(stream.read(len(_HDF5_SIGNATURE))):
            raise ValueError(foreign)
        try:
            with h5py.File(stream, "r") as file:
                if _text(file, "format") != FORMAT:
                    problem = foreign
                elif (needed := int(np.ravel(file.attrs["format_version"])[0])) > FORMAT_VERSION:
                    problem = (
                        f"{path} is in format version {needed}, from the newer bayesmix "
                        f"{_text(file, 'bayesmix_version')}. This one reads up to {FORMAT_VERSION}. Upgrade bayesmix."
                    )
                else:
                    nodes = json.loads(_read_variable(file, "tree").tobytes())
                    return decode(nodes, lambda name: _read_variable(file, name))
        except UnknownKindError as error:
            problem = (
                f"{path} holds a {error.args[0]!r}, which bayesmix {__version__} does not know. If a newer "
                "version wrote it, upgrade bayesmix."
            )
        except (
            OSError,
            RuntimeError,
            ValueError,
            TypeError,
            LookupError,
            AttributeError,
            OverflowError,
        ) as error:
            raise ValueError(
                f"{path} is truncated or damaged, so the fit cannot be read. Copy or save it again."
            ) from error
    raise ValueError(problem)


def _text(file: h5py.File, attribute: str) -> str:
    value = file.attrs.get(attribute, "")
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _read_variable(file: h5py.File, name: str) -> np.ndarray:
    # HDF5 can point at other files, which a saved fit never does.
    inside = "/" not in name and isinstance(file.get(name, getlink=True), h5py.HardLink)
    if not inside or file[name].external or file[name].is_virtual:
        raise ValueError(f"The variable {name!r} is not in the file.")
    return file[name][...]
