"""The decorator for Numba kernels, and the notice that a first compile is under way."""

import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import register_jitable

_F = TypeVar("_F", bound=Callable[..., Any])

# Sums may be reordered so that they vectorise; NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}
_digests: dict[str, str] = {}
_announced: set[str] = set()


def _source_digest(function: FunctionType) -> str:
    """A digest of the function's file and of each file that it imports kernels from."""
    module = function.__module__
    if module not in _digests:
        imported = {getattr(value, "__module__", None) for value in function.__globals__.values()}
        digest = hashlib.sha256(Path(function.__code__.co_filename).read_bytes())
        for name in sorted(imported & _digests.keys(), key=str):
            digest.update(_digests[str(name)].encode())
        _digests[module] = digest.hexdigest()[:10]
    return _digests[module]


def _compile(function: Any, **options: Any) -> Any:
    # Numba's cache watches only a kernel's own file, and names its entries after the function.
    function.__qualname__ += "_" + _source_digest(function)
    return numba.njit(
        cache=True, nogil=True, error_model="numpy", fastmath=_FAST_MATH, no_cfunc_wrapper=True, **options
    )(function)


def kernel(function: _F) -> _F:
    """Compile on first use, cache on disk and release the GIL."""
    return cast(_F, _compile(function))


def lean_kernel(function: _F) -> _F:
    """A `kernel` that creates no array, and so need not count references.

    Counting them for every array in a tuple of state costs more than a small kernel's arithmetic.
    """
    return cast(_F, _compile(function, _nrt=False))


def _register(function: Any, **options: Any) -> Any:
    _source_digest(function)
    return register_jitable(error_model="numpy", fastmath=_FAST_MATH, _nrt=False, **options)(function)


def step(function: _F) -> _F:
    """A part of a `lean_kernel`. It compiles faster, since Python calls it as plain Python."""
    return cast(_F, _register(function))


def inlined_step(function: _F) -> _F:
    """A `step` that runs for each row, where passing it a tuple of arrays would cost more than its work."""
    return cast(_F, _register(function, forceinline=True))


class _FirstCompile(event.Listener):
    def __init__(self, what: str) -> None:
        self.message = f"bayesmix: compiling {what}. This takes about a minute, once; the result is cached."

    def on_start(self, event: Any) -> None:
        if self.message not in _announced:
            _announced.add(self.message)
            print(self.message, file=sys.stderr, flush=True)

    def on_end(self, event: Any) -> None:
        pass


@contextmanager
def announce_compile(what: str) -> Iterator[None]:
    """Say so on standard error if the block has to compile, which a cache hit does not."""
    with event.install_listener("numba:compile", _FirstCompile(what)):
        yield
