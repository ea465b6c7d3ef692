"""The report's public name. `Comparison.to_html` writes the same page, without a command line."""

from bayesmix.analysis.report import write_report

__all__ = ["write_report"]
