"""Writing a file so that a reader sees all of it or none of it."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same file name, which replaces `path` if the block succeeds.

    If the block fails or is interrupted, whatever was at `path` is untouched and nothing is left behind.
    """
    target = Path(path).expanduser().resolve()  # through a link, so that the link survives
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder. Give a file name.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is a device or a pipe. Give the name of an ordinary file.")
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: it is read-only, or its folder is.")
    # A folder beside the target keeps the rename on one file system, and gives the file the usual mode.
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".bayesmix-") as folder:
        temporary = Path(folder, Path(path).name)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
