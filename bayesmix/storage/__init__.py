"""Saved fits: one netCDF file, with no pickle.

| Module | Job |
|---|---|
| `files` | `save` and `load`: the file's own attributes, and what can be wrong with one |
| `layout/` | Where each field of each result lies |
| `fields`, `estimator` | The ways to place a field, and what every estimator has |
| `arguments`, `randomness` | Arguments and labels as JSON |
| `netcdf` | A tree of groups as bytes, with checksums |
| `format_1` | The earlier format, converted to that tree |
"""

from bayesmix.storage.files import load, save

__all__ = ["load", "save"]
