"""The `bayesmix` command."""

import atexit
import gc
import io
import sys
from typing import Annotated

import typer

from bayesmix._version import __version__
from bayesmix.cli._commands import classify, compare, datasets, predict, update
from bayesmix.cli._running import as_command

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
    for command in (compare, predict, update, classify, datasets):
        app.command()(as_command(command))
    app(prog_name="bayesmix")
