import os
import subprocess
import sys
from pathlib import Path

import pytest

import bayesmix as bm
from bayesmix.core.atomic import atomic_path, locked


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


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX groups")
def test_a_shared_file_keeps_its_group(tmp_path):
    others = {12345} if os.getuid() == 0 else set(os.getgroups()) - {os.getgid()}
    if not others:
        pytest.skip("needs a second group")
    (target := tmp_path / "fit.nc").write_text("old")
    os.chown(target, -1, min(others))
    os.utime(target, (0, 0))
    with atomic_path(target) as temporary:
        temporary.write_text("new")
    assert target.stat().st_gid == min(others) and target.stat().st_mtime > 0


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes")
@pytest.mark.parametrize("left_behind", [False, True])
def test_the_lock_is_open_to_colleagues(tmp_path, monkeypatch, left_behind):
    lock = tmp_path / ".fit.nc.lock"
    if left_behind:
        lock.touch(0o444)
        monkeypatch.setattr(os, "access", lambda *args: False)  # as for anyone but root
    with locked(tmp_path / "fit.nc", pytest.fail):
        assert lock.stat().st_mode & 0o666 == 0o666
