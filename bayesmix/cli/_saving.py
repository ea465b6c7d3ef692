"""Saving a fit from a command: one command at a time, with an exit status that tells whether it was saved."""

import atexit
import signal
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from bayesmix import storage
from bayesmix.cli._command import discard
from bayesmix.core.atomic import locked

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def in_turn(path: Path) -> AbstractContextManager[None]:
    """Wait until no other command is changing the fit at `path`, and make others wait."""
    return locked(
        path, lambda: print(f"Waiting for another command that is changing {path}.", file=sys.stderr)
    )


def save(fit: Any, path: Path) -> None:
    with in_turn(path):
        storage.save(fit, path)


def save_and_print(fit: Any, path: Path, result: str) -> None:
    """Once the save has succeeded nothing fails the command, since a rerun would count its rows twice."""
    before = {number: signal.signal(number, signal.SIG_IGN) for number in _STOP_SIGNALS}
    try:
        storage.save(fit, path)
        for number in _STOP_SIGNALS:
            atexit.register(signal.signal, number, signal.SIG_IGN)  # the interpreter takes a moment to end
        _print_if_possible(result, f"Warning: The rows were added to {path}, but the result was not printed.")
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _print_if_possible(result: str, otherwise: str) -> None:
    for text, stream in ((result, sys.stdout), (otherwise, sys.stderr)):
        try:
            for number in _STOP_SIGNALS:  # a pipe that nobody reads must not hold the command for ever
                signal.signal(number, signal.default_int_handler)
            print(text, file=stream, flush=True)
            return
        except (OSError, KeyboardInterrupt):
            discard(stream)
