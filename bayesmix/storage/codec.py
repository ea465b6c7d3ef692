"""How one kind of object comes apart into simpler ones."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple


class Codec(NamedTuple):
    """`build(*parts(value))` equals `value`. Files hold the name and the parts, so neither may ever change."""

    name: str
    types: type | tuple[type, ...]
    parts: Callable[[Any], Iterable[Any]]
    build: Callable[..., Any]


class UnstorableError(TypeError):
    """A value that the format has no place for. `trail` gathers the attributes that lead to it."""

    def __init__(self, what: str) -> None:
        super().__init__(what)
        self.trail: list[str] = []
