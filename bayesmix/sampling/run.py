"""Moved to `core.run`."""

from bayesmix.core.run import Run

__all__ = ["Run"]
