"""What every command shares: groups of flags, warnings as plain lines, and errors as one message."""

import inspect
import os
import shlex
import signal
import sys
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass
from functools import wraps
from typing import Any, TextIO

import typer

from bayesmix.core.exceptions import BayesmixWarning, Note

# A note's advice names Python's arguments. By its topic, this is the flag that does the same, with its values.
_FLAGS_FOR = {
    **dict.fromkeys(("outliers", "codes", "copies"), "--no-screen"),
    "piles": "--na",
    "ties": "--rounding",
    "histogram": "--weights {column}",
    "errors": "--errors {errors}",
    "minus one": "--unlabelled -1, or --unlabelled none",
    "largest count": "--components",
}


def as_command(function: Callable[..., None]) -> Callable[..., None]:
    """`function` as typer is to see it: a parameter that is a dataclass becomes one flag for each field."""
    own = inspect.signature(function).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in own.items() if is_dataclass(each.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat = {
        each.name: each.replace(kind=each.KEYWORD_ONLY)
        for name in own
        for each in (fields[name].values() if name in groups else [own[name]])
    }

    @wraps(function)
    def command(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field: values.pop(field) for field in fields[name]})
        with _plain_errors(), _plain_warnings(flat):
            function(**values)
            print(end="", flush=True)  # so that a full disk is an error like any other

    command.__signature__ = inspect.Signature(list(flat.values()))  # type: ignore[attr-defined]
    command.__annotations__ = {name: each.annotation for name, each in flat.items()}
    return command


def discard(stream: TextIO) -> None:
    """Drop what a stream could not write. Python would try again as it ends, and change the exit status."""
    with suppress(OSError), open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def _flag_for(note: Note, flags: Collection[str]) -> str:
    def typed(value: Any) -> str:
        return ",".join(map("=".join, value.items())) if isinstance(value, dict) else str(value)

    form = _FLAGS_FOR.get(note.topic, "")
    if not form or form.split()[0][2:].removeprefix("no-") not in flags:
        return ""
    values = {name: shlex.quote(typed(each)) for name, each in note.values.items() if f"{{{name}}}" in form}
    return f" (Flag: {form.format(**values)})"


@contextmanager
def _plain_warnings(flags: Collection[str]) -> Iterator[None]:
    shown: set[str] = set()

    def show(message: Warning | str, *args: Any, **options: Any) -> None:
        note = message.args[0] if isinstance(message, BayesmixWarning) else message
        line = " ".join(str(note).splitlines()) + (_flag_for(note, flags) if isinstance(note, Note) else "")
        if line not in shown:
            shown.add(line)
            print(f"Warning: {line}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.simplefilter("always", BayesmixWarning)
        warnings.simplefilter("ignore", FutureWarning)  # a library's notice to programmers
        warnings.showwarning = show
        yield


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # as after `| head`, which typer ends quietly
    except (Exception, KeyboardInterrupt) as error:
        # Compiled code and imports turn Ctrl-C into errors of their own.
        if _was_interrupted(error):
            raise typer.Exit(128 + signal.SIGINT) from None  # as shells report it
        if os.environ.get("BAYESMIX_TRACEBACK"):
            raise
        try:
            print(end="", flush=True)
        except OSError:
            discard(sys.stdout)
        print(f"Error: {_describe(error)}", file=sys.stderr)
        raise typer.Exit(1) from None


def _was_interrupted(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, KeyboardInterrupt) or _was_interrupted(error.__context__))


def _describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    if isinstance(error, ValueError | TypeError | OSError | ImportError):
        return str(error)
    if isinstance(error, MemoryError):
        return "There is not enough memory. Use fewer rows or columns, or fewer draws."
    return (
        f"Unexpected {type(error).__name__}: {error}. To see where, run again with BAYESMIX_TRACEBACK=1 set."
    )
