"""What `compare` returns."""

import os

from bayesmix.findings.result import Findings


class Comparison(Findings):
    __doc__ = Findings.__doc__

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write a report: one page that needs no other file."""
        # Here, since the report loads matplotlib.
        from bayesmix.report import write_report

        write_report(self, path)
