"""The decorators for compiled code, and the notice that a first compile is under way.

| Decorator | For | Compiled |
|---|---|---|
| `kernel`, `lean_kernel` | A function that Python calls | On its first call, and cached |
| `step`, `inlined_step` | A part of a kernel or of a move | Inside each one that uses it |
| `move` | A function that a kernel calls by its address | When `addresses_of` first asks for it, and cached |
| `by_reference` | A named tuple of arrays that they share | |

Called from Python, a step or a move is plain Python, which is how to debug one.
"""

import gc
import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.extending import typeof_impl

from bayesmix.core import numba_extensions
from bayesmix.core.numba_extensions import Reference, register_step

_F = TypeVar("_F", bound=Callable[..., Any])

# Sums may be reordered so that they vectorise; NaN and infinity keep their meaning.
_OPTIONS = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "arcp", "nsz"}}
_OWN_SOURCE = Path(__file__).read_bytes() + Path(numba_extensions.__file__).read_bytes()
_digests: dict[str, str] = {}
_uncached: set[str] = set()
_announced: set[str] = set()


def _source_digest(definition: Any) -> str:
    """A digest of the definition's file and of each file that it imports compiled code from.

    Compiled code freezes the numbers that it reads, wherever they were defined, so those are part of it too.
    """
    module = sys.modules[definition.__module__]
    if module.__name__ not in _digests:
        imported = {getattr(value, "__module__", None) for value in vars(module).values()}
        digest = hashlib.sha256(_OWN_SOURCE + Path(str(module.__file__)).read_bytes())
        numbers = [item for item in vars(module).items() if isinstance(item[1], int | float)]
        digest.update(repr(numbers).encode())
        for name in sorted(imported & _digests.keys(), key=str):
            digest.update(_digests[str(name)].encode())
        _digests[module.__name__] = digest.hexdigest()[:10]
    return _digests[module.__name__]


def _prepare_cache(function: Any) -> None:
    # Numba's cache watches only a function's own file, and names its entries after the function.
    function.__qualname__ += "_" + _source_digest(function)
    try:
        numba.njit(cache=True)(function)
    except RuntimeError:  # no folder is writable
        _uncached.add(function.__module__)


def _options(function: Any) -> dict[str, Any]:
    return {"cache": function.__module__ not in _uncached, **_OPTIONS}


def _compile(function: Any, **options: Any) -> Any:
    _prepare_cache(function)
    return numba.njit(nogil=True, no_cfunc_wrapper=True, **_options(function), **options)(function)


def kernel(function: _F) -> _F:
    """Compile on first use, cache on disk and release the GIL."""
    return cast(_F, _compile(function))


def lean_kernel(function: _F) -> _F:
    """A `kernel` that creates no array, and so need not count references. Steps and moves create none either."""
    return cast(_F, _compile(function, _nrt=False))


def _register(function: _F, **options: Any) -> _F:
    _source_digest(function)
    register_step(function, {"_nrt": False, **_OPTIONS, **options})
    return function


def step(function: _F) -> _F:
    """A part of a kernel, of a move or of another step. It takes all its arguments by position."""
    return _register(function)


def inlined_step(function: _F) -> _F:
    """A `step` that runs for each row, where a call would cost more than its work."""
    return _register(function, forceinline=True)


def move(function: _F) -> _F:
    """A `step` that returns nothing and can also be compiled alone, so that only the fits that use it pay for it."""
    _prepare_cache(function)
    return _register(function)


@cache
def _compiled_move(function: Any, argument_types: tuple[Any, ...]) -> Any:
    # Numba makes millions of small objects, and searching them for cycles takes a tenth of its time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return numba.cfunc(numba.void(*argument_types), _nrt=False, **_options(function))(function)
    finally:
        if collecting:
            gc.enable()


def addresses_of(moves: list[Any], arguments: tuple[Any, ...]) -> list[int]:
    """For `call_at`, in this process and with arguments of the same types as these."""
    argument_types = tuple(map(numba.typeof, arguments))
    return [_compiled_move(function, argument_types).address for function in moves]


_references: dict[tuple[Any, ...], Reference] = {}


def _typeof_tuple(value: Any, context: Any) -> Reference:
    # Numba takes several microseconds to type one array, and a sampler has dozens.
    traits = (
        (field.dtype, field.ndim, field.flags.num)
        if type(field) is np.ndarray
        else typeof_impl(field, context)
        for field in value
    )
    key = (type(value), *traits)
    if key not in _references:
        _references[key] = Reference(type(value), tuple(typeof_impl(field, context) for field in value))
    return _references[key]


def by_reference(cls: _F) -> _F:
    """Have a `lean_kernel` take this named tuple as one pointer. It can read the fields, by name, but not build one."""
    _source_digest(cls)
    typeof_impl.register(cls)(_typeof_tuple)
    return cls


class _FirstCompile(event.Listener):
    def __init__(self, what: str) -> None:
        self.what = what

    def on_start(self, event: Any) -> None:
        if self.what in _announced:
            return
        _announced.add(self.what)
        afterwards = (
            "No cache folder is writable, so each new Python process will do it again. To keep the result, set the "
            "environment variable NUMBA_CACHE_DIR to a folder that you can write to."
            if _uncached
            else "The result is cached for later fits."
        )
        message = f"bayesmix: compiling {self.what}, which takes up to about 20 seconds. {afterwards}"
        print(message, file=sys.stderr, flush=True)

    def on_end(self, event: Any) -> None:
        pass


@contextmanager
def announce_compile(what: str) -> Iterator[None]:
    """Say so on standard error if the block has to compile, which a cache hit does not."""
    with event.install_listener("numba:run_pass", _FirstCompile(what)):
        yield
