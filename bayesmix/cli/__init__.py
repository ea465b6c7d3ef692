"""The `bayesmix` command. A command imports what it computes with only when it runs, so that help is instant."""

import atexit
import gc
import io
import sys
from typing import Annotated

import typer

from bayesmix._version import __version__
from bayesmix.cli._classify import classify
from bayesmix.cli._command import as_command
from bayesmix.cli._compare import compare
from bayesmix.cli._predict import predict
from bayesmix.cli._update import update

__all__ = ["main"]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"bayesmix {__version__}")
        raise typer.Exit


def _overview(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """Find groups in a table with Gaussian mixtures. To begin, try: bayesmix compare penguins"""


def _datasets() -> None:
    """List the data sets that can be named in place of a file."""
    import textwrap

    from bayesmix import datasets

    for name in datasets.names():
        print(
            textwrap.fill(datasets.credit(name), 100, initial_indent=f"{name:10}", subsequent_indent=" " * 10)
        )


def main() -> None:
    """Run the command in `sys.argv`, and exit."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A summary has Greek letters, which a Windows pipe cannot encode.
        sys.stdout.reconfigure(errors="replace")
    # Searching the libraries' objects for cycles at exit takes a good part of a second, and frees nothing of use.
    atexit.register(gc.freeze)
    app = typer.Typer(
        callback=_overview,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for command in (compare, predict, update, classify, _datasets):
        app.command(command.__name__.lstrip("_"))(as_command(command))
    app(prog_name="bayesmix")
