"""Stamps of the things that a run read, by which a later command tells whether they have changed."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import stat
import uuid
from pathlib import Path
from typing import Any, Iterable, Iterator, Mapping

# How a run used a thing.
READ = "read"  # A file's content, or the names in a folder.
LOOKED_UP = "looked_up"  # Whether it is there, and how large.
TREE = "tree"  # Anything below a folder, for all we know.
VARIABLE = "variable"  # A name that ends in `*` stands for all that start so.

MISSING = "missing"
DATA_FOLDER = "gradsleuth-data"
# The command passes on a digest of each of its variables in this one. A job's own differ: conda and SLURM set some.
DIGESTS = "GRADSLEUTH_VARIABLES"

_LARGEST_HASHED_FILE = 1_000_000
_LARGEST_LISTED_FOLDER = 2000
_LARGEST_TREE = 500_000
# The shell's own, and those that we decide.
_NO_INPUT = ("_", "OLDPWD", "PWD", "SHLVL", "TMPDIR", "CUDA_VISIBLE_DEVICES")


def entries_of(folder: str | Path, limit: int | None = None) -> list[Any]:
    try:
        with os.scandir(folder) as entries:
            return list(itertools.islice(entries, limit))
    except OSError:
        return []


def is_users_folder(entry: Any) -> bool:
    """Neither hidden, nor an environment, nor results."""
    if not entry.is_dir(follow_symlinks=False) or entry.name.startswith((".", "__pycache__", "node_modules")):
        return False
    return not any(os.path.exists(f"{entry.path}/{mark}") for mark in ("pyvenv.cfg", "conda-meta", DATA_FOLDER))


def of_path(kind: str, path: str, with_content: bool = False) -> str:
    """A digest of a small file's content may follow a `#`. It lets the file be saved again unchanged."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return MISSING
    if stat.S_ISDIR(status.st_mode):
        if kind == TREE:
            stamps = list(itertools.islice(_stamps_below(path), _LARGEST_TREE))
            return _digest(stamps) if len(stamps) < _LARGEST_TREE else uuid.uuid4().hex
        names = {entry.name for entry in entries_of(path, _LARGEST_LISTED_FOLDER)} if kind == READ else set()
        if len(names) == _LARGEST_LISTED_FOLDER:
            return f"folder {status.st_mtime_ns} {status.st_ctime_ns}"
        return "folder " + _digest([] if DATA_FOLDER in names else names - {"__pycache__"})
    if not stat.S_ISREG(status.st_mode):
        return "device" if kind == LOOKED_UP else uuid.uuid4().hex  # A pipe gives something else each time.
    if kind == LOOKED_UP:
        return str(status.st_size)
    stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"  # `cp -p` cannot set the last.
    if with_content and status.st_size <= _LARGEST_HASHED_FILE:
        with contextlib.suppress(OSError):
            return f"{stamp}#{hashlib.sha256(Path(path).read_bytes()).hexdigest()[:16]}"
    return stamp


def _stamps_below(folder: str) -> Iterator[str]:
    for entry in entries_of(folder):
        if is_users_folder(entry):
            yield from _stamps_below(entry.path)
        elif not entry.is_dir(follow_symlinks=False):
            yield f"{entry.path} {of_path(READ, entry.path)}"


def digests_of_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Slow to guess from, because a variable may hold a password."""
    return {
        name: hashlib.pbkdf2_hmac("sha256", os.fsencode(value), os.fsencode(name), 1000, 8).hex()
        for name, value in environment.items()
        if name not in _NO_INPUT and not name.startswith("GRADSLEUTH_")
    }


def of_variable(name: str, digests: Mapping[str, str]) -> str:
    if name.endswith("*"):
        return _digest(digest for other, digest in digests.items() if other.startswith(name[:-1]))
    return digests.get(name, MISSING)


def still_holds(kind: str, name: str, stamp: str, digests: Mapping[str, str]) -> bool:
    if kind == VARIABLE:
        return of_variable(name, digests) == stamp
    times, _, content = stamp.partition("#")
    return of_path(kind, name) == times or (bool(content) and of_path(kind, name, True).endswith(f"#{content}"))


def _digest(texts: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("\0".join(sorted(texts)))).hexdigest()[:16]
