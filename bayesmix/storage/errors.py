"""What `save` and `load` turn into messages for the user."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager


class UnstorableError(TypeError):
    """A value that a file has no place for. `trail` gathers the attributes that lead to it."""

    def __init__(self, what: str, *trail: str) -> None:
        super().__init__(what)
        self.trail = list(trail)


class NewerFileError(LookupError):
    """A file names something that this version does not have."""


def check_known(found: Iterable[str], known: Collection[str]) -> None:
    """To pass over what a later version added could change the model without a word."""
    for name in found:
        if name not in known:
            raise NewerFileError(name)


@contextmanager
def storing(attribute: str) -> Iterator[None]:
    """Name the attribute in any error from storing it."""
    try:
        yield
    except UnstorableError as error:
        error.trail.insert(0, attribute)
        raise
    except RecursionError:
        raise UnstorableError("a value that contains itself", attribute) from None
