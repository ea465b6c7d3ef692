"""Moved to `labels`."""

from bayesmix.data.labels import Labelled, class_means

__all__ = ["Labelled", "class_means"]
