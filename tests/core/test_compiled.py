"""Each case is a script in a process of its own, since what is tested is the cache between processes."""

import os
import subprocess
import sys

import pytest

FILES = {
    "shared": """
from typing import NamedTuple
import numpy as np
from bayesmix.core.compiled import by_reference, lean_kernel, step
from bayesmix.core.numba_extensions import call_at

@by_reference
class Inner(NamedTuple):
    negate: bool
    values: np.ndarray

@by_reference
class Outer(NamedTuple):
    factor: float
    inner: Inner

@step
def scale(outer, by):
    for i in range(len(outer.inner.values)):
        outer.inner.values[i] *= -by if outer.inner.negate else by

@lean_kernel
def call(address, outer):
    call_at(address, (outer,))
""",
    "constants": "OFFSET = 0",
    "moves": """
from bayesmix.core.compiled import move
from constants import OFFSET
from shared import scale

@move
def used(outer):
    scale(outer, outer.factor + OFFSET)

@move
def unused(outer):
    return open("Numba cannot compile this")
""",
    "main": """
import numpy as np
from bayesmix.core.compiled import addresses_of, announce_compile
import moves, shared

values = np.arange(4.0)
outer = shared.Outer(3.0, shared.Inner(True, values[::2]))
with announce_compile("the example"):
    shared.call(*addresses_of([moves.used], (outer,)), outer)
print(values[1:].tolist(), sum(shared.call.stats.cache_hits.values()))
""",
}


@pytest.fixture
def run(tmp_path):
    for name, source in FILES.items():
        (tmp_path / f"{name}.py").write_text(source)

    def run(cache):
        folders = dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"), str(cache))
        command = [sys.executable, "-B", str(tmp_path / "main.py")]
        result = subprocess.run(
            command, env=os.environ | folders | {"PYTHONSAFEPATH": ""}, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.strip(), result.stderr

    return run


def test_a_move_is_cached_and_an_edit_compiles_only_what_it_reaches(run, tmp_path):
    cache = tmp_path / "cache"
    printed, notice = run(cache)
    assert printed == "[1.0, -6.0, 3.0] 0"
    assert notice.count("compiling the example") == 1
    assert "NUMBA_CACHE_DIR" not in notice
    assert run(cache) == ("[1.0, -6.0, 3.0] 1", "")

    (tmp_path / "constants.py").write_text("OFFSET = 1")
    assert run(cache)[0] == "[1.0, -8.0, 3.0] 1"
    (tmp_path / "shared.py").write_text(FILES["shared"].replace("*=", "+="))
    assert run(cache)[0] == "[1.0, -2.0, 3.0] 0"


@pytest.mark.skipif(sys.platform == "win32", reason="the user's cache folder is not set by the environment")
def test_with_no_writable_cache_folder_it_compiles_in_memory_and_says_how_to_set_one(run, tmp_path):
    # A file in the way stops even root from making a folder.
    blocked = tmp_path / "__pycache__"
    blocked.touch()
    printed, notice = run(blocked)
    assert printed == "[1.0, -6.0, 3.0] 0"
    assert "set the environment variable NUMBA_CACHE_DIR" in notice
