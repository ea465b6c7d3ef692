"""Moved to `recording`."""

from bayesmix.data.recording import spread_over_cells

__all__ = ["spread_over_cells"]
