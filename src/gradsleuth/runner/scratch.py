"""Scratch folders. Each is locked by its worker, so those that a kill left behind can be told from those in use."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import shutil
import socket
import tempfile
from pathlib import Path
from typing import Iterator


def _prefix() -> str:
    """With a mark of the host, because on a shared disk we would not see another host's lock."""
    return f"gradsleuth-scratch-{hashlib.sha256(socket.gethostname().encode()).hexdigest()[:4]}-"


@contextlib.contextmanager
def folder() -> Iterator[Path]:
    sweep()
    while True:
        path = Path(os.path.realpath(tempfile.mkdtemp(prefix=_prefix())))
        with _locked(path) as ours:
            if ours and path.exists():  # Or another worker swept it away before we had the lock.
                try:
                    yield path
                finally:
                    remove(path)
                return


def sweep() -> None:
    for path in Path(tempfile.gettempdir()).glob(f"{_prefix()}*"):
        with contextlib.suppress(OSError), _locked(path, without_locks=False) as abandoned:
            if abandoned and path.lstat().st_uid == os.geteuid():
                remove(path)


@contextlib.contextmanager
def _locked(path: Path, without_locks: bool = True) -> Iterator[bool]:
    """`without_locks` is the answer on a file system that has none."""
    with contextlib.ExitStack() as stack:
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            locked = True
        except (BlockingIOError, FileNotFoundError):
            locked = False
        except OSError:
            locked = without_locks
        yield locked


def remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    # An overlay, or a script, leaves folders that not even their owner may enter.
    for parent, folders, _ in os.walk(path):
        for inner in (os.path.join(parent, name) for name in folders):
            with contextlib.suppress(OSError):
                if not os.path.islink(inner):
                    os.chmod(inner, 0o700)
    shutil.rmtree(path, ignore_errors=True)
