"""Moved to `schema`."""

from bayesmix.data.schema import row_names

__all__ = ["row_names"]
