import subprocess
import sys
from pathlib import Path

import pytest

import bayesmix as bm
from bayesmix.core.atomic import atomic_path


def test_the_file_changes_only_once_the_block_succeeds(tmp_path):
    target = tmp_path / "fit.nc"
    target.write_text("old")
    target.chmod(0o640)
    with pytest.raises(KeyboardInterrupt), atomic_path(target) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    with atomic_path(target) as temporary:
        temporary.write_text("new")
        assert target.read_text() == "old"
    assert target.read_text() == "new" and target.stat().st_mode & 0o777 == 0o640
    assert list(tmp_path.iterdir()) == [target]


def test_a_link_survives(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    with atomic_path(tmp_path / "link") as temporary:
        temporary.write_text("new")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real").read_text() == "new"


@pytest.mark.parametrize(("name", "message"), [("absent/fit.nc", "does not exist"), (".", "is a folder")])
def test_an_impossible_target_is_named(tmp_path, name, message):
    with pytest.raises(OSError, match=message), atomic_path(tmp_path / name):
        pass


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_sigterm_leaves_no_temporary_folder(tmp_path):
    code = """
import signal, sys
import bayesmix as bm
from bayesmix.core.atomic import atomic_path
with atomic_path(sys.argv[1]) as temporary:
    temporary.write_text("half")
    signal.raise_signal(signal.SIGTERM)
"""
    done = subprocess.run([sys.executable, "-c", code, tmp_path / "fit.nc"], cwd=Path(bm.__file__).parents[1])
    assert done.returncode == 143 and not list(tmp_path.iterdir())
