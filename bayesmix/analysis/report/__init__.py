"""A comparison as one web page that needs no other file."""

from bayesmix.analysis.report.page import write_report

__all__ = ["write_report"]
