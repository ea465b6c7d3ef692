"""Saved fits: one netCDF file, with no pickle.

| Module | Job |
|---|---|
| `files` | `save` and `load`: the netCDF file, its attributes, and what is wrong with one |
| `tree` | A fit as a list of JSON nodes and a few large arrays, and back |
| `registry` | The package's classes, by the names that files know them by |
| `values`, `labelled`, `randomness` | How Python's and NumPy's, pandas' and xarray's, and random objects come apart |
"""

from bayesmix.storage.files import load, save

__all__ = ["load", "save"]
