"""Saved fits: one netCDF file, with no pickle. Here are `save`, `load` and the file's own attributes.

| Module | Job |
|---|---|
| `layout/` | Where each field of each result lies |
| `fields`, `estimator` | The ways to place a field, and what every estimator has |
| `arguments` | Arguments, labels and notes as JSON, and the errors for what cannot be written or read |
| `netcdf` | A tree of groups as bytes, with checksums |
| `format_1` | The first format, converted to that tree. Format 2 is format 3 less some fields. |
"""

import os
import platform
from functools import cache
from importlib.metadata import version
from numbers import Integral
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from bayesmix._version import __version__
from bayesmix.core.atomic import atomic_path
from bayesmix.storage import format_1, layout, netcdf
from bayesmix.storage.arguments import NewerFileError, UnstorableError

__all__ = ["load", "save"]

FORMAT = "bayesmix fit"
FORMAT_VERSION = 3
_LIBRARIES = ("numpy", "scipy", "pandas", "xarray", "scikit-learn", "numba", "pymc", "arviz", "h5netcdf")
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SIGNS_OF_DAMAGE = (OSError, RuntimeError, ValueError, TypeError, LookupError, AttributeError, OverflowError)


def save(fit: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted mixture, classifier or comparison to one netCDF file, without pickle.

    The write is atomic: if it fails or is interrupted, whatever was at `path` is untouched. The file holds all
    that the fit holds, which can include the rows that it was fitted to.
    """
    if isinstance(fit, str | os.PathLike):
        raise TypeError("save takes the fit first and the path second.")
    if type(fit) not in layout.saved(type(fit).__name__):
        raise TypeError(
            f"save takes a mixture, classifier or comparison of bayesmix's own, not a {type(fit).__name__}."
        )
    if isinstance(fit, BaseEstimator):
        check_is_fitted(fit)
    try:
        tree = layout.to_tree(fit)
    except UnstorableError as error:
        raise TypeError(
            f"Cannot save {'.'.join([type(fit).__name__, *error.trail])}: it holds {error}. A file takes only "
            "plain data, such as numbers, text, lists, dicts, arrays and tables."
        ) from None
    contents = netcdf.to_bytes(tree, _attributes(fit))
    with atomic_path(path) as temporary:
        temporary.write_bytes(contents)


def _attributes(fit: Any) -> dict[str, Any]:
    """What a person, or a tool that knows only netCDF, can read. `load` needs only the first three."""
    # A comparison's prior is that of its Bayesian fit.
    owner = getattr(fit, "bayes", fit)
    seed = getattr(owner, "seed_", None)
    return {
        "format": np.bytes_(FORMAT),
        "format_version": np.int32(FORMAT_VERSION),
        "class": np.bytes_(type(fit).__name__),
        "prior": repr(getattr(owner, "prior_", getattr(owner, "prior", None))),
        "seed": np.int64(seed) if isinstance(seed, Integral) and int(seed) < 2**63 else str(seed),
        **_versions(),
    }


@cache
def _versions() -> dict[str, str]:
    found = {"bayesmix": __version__, "python": platform.python_version()}
    found |= {library.replace("-", "_"): version(library) for library in _LIBRARIES}
    return {f"{name}_version": number for name, number in found.items()}


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote, in this version or any earlier one. Nothing that a file names is imported or run.

    Raises
    ------
    ValueError
        If the file is cut short or damaged, is not a saved fit, or needs a newer bayesmix.
    """
    foreign = f"{path} is not a fit saved by bayesmix. Pass a file that bayesmix.save or --save wrote."
    with Path(path).expanduser().open("rb") as stream:
        if not _HDF5_SIGNATURE.startswith(stream.read(len(_HDF5_SIGNATURE))):
            raise ValueError(foreign)
        try:
            with h5py.File(stream, "r") as file:
                if netcdf.read_text(file, "format") != FORMAT:
                    problem = foreign
                elif (needed := int(np.ravel(file.attrs["format_version"])[0])) > FORMAT_VERSION:
                    problem = (
                        f"{path} is in format version {needed}, from the newer bayesmix "
                        f"{netcdf.read_text(file, 'bayesmix_version')}. This one reads up to {FORMAT_VERSION}. "
                        "Upgrade bayesmix."
                    )
                elif needed == 1:
                    return layout.from_tree(*format_1.convert(file))
                else:
                    return layout.from_tree(netcdf.read_text(file, "class"), netcdf.read_tree(file))
        except NewerFileError as error:
            problem = (
                f"{path} holds a {error.args[0]!r}, which bayesmix {__version__} does not know. If a newer "
                "version wrote it, upgrade bayesmix."
            )
        except _SIGNS_OF_DAMAGE as error:
            raise ValueError(
                f"{path} is truncated or damaged, so the fit cannot be read. Copy or save it again."
            ) from error
    raise ValueError(problem)
