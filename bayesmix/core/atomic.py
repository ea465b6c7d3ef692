"""Changing a file so that a reader sees all of the change or none of it, and no change undoes another."""

import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def temporary_folder(parent: Path | None = None) -> Iterator[Path]:
    """A folder that is removed even after SIGTERM, which by default would end the process with no clean-up."""
    is_main = threading.current_thread() is threading.main_thread()
    unhandled = is_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if unhandled:
        signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        with tempfile.TemporaryDirectory(dir=parent, prefix=".bayesmix-", ignore_cleanup_errors=True) as name:
            yield Path(name)
    finally:
        if unhandled:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _copy_access(old: Path, new: Path) -> None:
    """Give the new file the old one's mode, access list, group and owner, as far as this user may."""
    shutil.copystat(old, new)
    os.utime(new)
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(new, -1, old.stat().st_gid)
            os.chown(new, old.stat().st_uid, -1)


def check_writable(path: str | os.PathLike[str]) -> Path:
    """The file that `atomic_path` would replace, or the error that it would raise."""
    target = Path(path).expanduser().resolve()  # through a link, so that the link survives
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder. Give a file name.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is a device or a pipe. Give the name of an ordinary file.")
    if not all(os.access(each, os.W_OK) for each in (target, target.parent) if each.exists()):
        raise PermissionError(f"Cannot write {path}: it is read-only, or its folder is.")
    return target


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same file name, which replaces `path` if the block succeeds.

    If the block fails or is interrupted, whatever was at `path` is untouched and nothing is left behind.
    """
    target = check_writable(path)
    try:
        # A folder beside the target keeps the rename on one file system, and gives the file the usual mode.
        with temporary_folder(target.parent) as folder:
            temporary = folder / Path(path).name
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            if target.exists():
                _copy_access(target, temporary)
            temporary.replace(target)
    except OSError as error:
        if error.errno:  # the system names the temporary file, or on a full disk none at all
            error.filename = os.fspath(path)
        raise


@contextmanager
def locked(path: str | os.PathLike[str], on_wait: Callable[[], None]) -> Iterator[None]:
    """Keep other processes out of their own `locked` block for `path`. The lock ends if its holder dies."""
    from filelock import FileLock, Timeout

    target = Path(path).expanduser().resolve()
    # The file itself is replaced by each write, so the lock is on an empty one beside it.
    beside = target.with_name(f".{target.name}.lock")
    # It stays behind, so it is open to all. One that another user has closed to this one is made again.
    if beside.exists() and not os.access(beside, os.R_OK | os.W_OK):
        beside.unlink(missing_ok=True)
    lock = FileLock(beside, mode=0o666)
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        on_wait()
        held = lock.acquire()
    with held:
        yield
