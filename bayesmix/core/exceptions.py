"""The package's warnings. Bad input raises the built-in `ValueError` or `TypeError`."""

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any, Self

_SILENCED = ContextVar("silenced", default=False)


class BayesmixWarning(UserWarning):
    """An answer that needs a second look."""


class DataWarning(BayesmixWarning):
    """Something in the data changed how they were fitted, or limits what they can say."""


class ConvergenceWarning(BayesmixWarning):
    """An optimiser or a sampler may not have reached its answer."""


class Note(str):
    """A sentence about a fit, for people. Code reads its `topic` and `values`, and never the text."""

    topic: str
    values: dict[str, Any]

    def __new__(cls, topic: str, text: str, **values: Any) -> Self:
        note = super().__new__(cls, text)
        note.topic, note.values = topic, values
        return note

    @property
    def routine(self) -> bool:
        """Whether it only says what was done. Otherwise it is also a warning, and says what to do."""
        return bool(self.values.get("routine"))

    def __getnewargs__(self) -> tuple[str, str]:  # type: ignore[override]
        return self.topic, str(self)


# Takes each doubt as it arises: `warn`, or a function of a caller that runs several fits and speaks for them all.
Report = Callable[[Note, type[BayesmixWarning]], None]


def warn(message: str, category: type[BayesmixWarning] = BayesmixWarning) -> None:
    """Warn from the first line outside the package, which is the one that a user can change. A routine note is silent."""
    if _SILENCED.get() or (isinstance(message, Note) and message.routine):
        return
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("bayesmix."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def silenced() -> Iterator[None]:
    """Raise none of our warnings in this thread. Python's own filters are shared by all threads."""
    token = _SILENCED.set(True)
    try:
        yield
    finally:
        _SILENCED.reset(token)


def record(note: Note, notes: list[Note] | None) -> None:
    """Add a note on the data to those of a fit, which warns of them all. Outside a fit, warn now."""
    if notes is None:
        warn(note, DataWarning)
    else:
        notes.append(note)


def listed(notes: Iterable[Note]) -> str:
    """For a summary: one on each line."""
    return "\n".join(f"{'Note' if note.routine else 'Warning'}: {note}" for note in notes)
