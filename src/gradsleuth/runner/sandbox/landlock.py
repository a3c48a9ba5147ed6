"""Landlock, with which any process can have the kernel refuse its writes, and those of its children."""

from __future__ import annotations

import contextlib
import errno
import os
import struct
from pathlib import Path

from .. import libc, scratch, seccomp
from ..seccomp import Kind
from ..supervisor import Observer
from ..zones import SHARED_MEMORY, resolved, within
from .mirror import Mirror
from .refusals import Refusals

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_WRITE_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 13, 1 << 14
_MAKE_AND_REMOVE = sum(1 << bit for bit in range(4, 13))
_RIGHTS_BY_VERSION = (_WRITE_FILE | _MAKE_AND_REMOVE, _REFER, _TRUNCATE)
_KERNELS_OWN = (Path("/dev"), Path("/proc"))  # CUDA writes to files in both.


def version() -> int:
    """Zero if the kernel lacks it."""
    try:
        return libc.call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return 0


def allow_only(paths: list[Path]) -> None:
    """Refuse all other writes of this thread, and of all that it starts. Semaphores need shared memory."""
    rights = sum(_RIGHTS_BY_VERSION[: version()])
    ruleset = libc.call("syscall", _CREATE_RULESET, struct.pack("Q", rights), 8, 0)
    for path in (*paths, SHARED_MEMORY, *_KERNELS_OWN):
        has_entries = os.path.isdir(path) and path not in _KERNELS_OWN
        with contextlib.suppress(OSError):  # It is missing, or out of our reach anyway.
            descriptor = os.open(path, libc.O_PATH)
            rule = struct.pack("=Qi", rights if has_entries else rights & (_WRITE_FILE | _TRUNCATE), descriptor)
            libc.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
            os.close(descriptor)
    libc.forgo_privileges()
    libc.call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


class WriteGuard(Observer):
    """Hears each write before Landlock judges it, and makes up for what Landlock lacks.

    It lets the mirror copy a file first, and notes the paths that are refused. It refuses what Landlock does not
    know of, such as `chmod`. In shared memory it allows only new entries, and removes them afterwards.
    """

    kinds = seccomp.WRITES

    def __init__(self, allowed: list[Path], mirror: Mirror, refusals: Refusals) -> None:
        self._allowed = allowed
        self._mirror = mirror
        self._refusals = refusals
        self._must_rename = version() == 1  # Before Linux 5.19, it refuses every rename between folders.
        self._shared: set[Path] = set()

    def hear(self, request: seccomp.Request) -> int | None:
        if not request.flags & seccomp.WRITE_FLAGS:
            return None
        for name in request.paths:
            path = self._target(Path(name), request)
            if not self._allows(path) and not _fails_anyway(path, request.flags):
                self._refusals.write(path)
                return errno.EACCES
        if request.kind is Kind.RENAME and self._must_rename:
            try:
                os.rename(*request.paths)
            except OSError as error:
                return error.errno
            return 0
        return None

    def _target(self, path: Path, request: seccomp.Request) -> Path:
        if request.kind in (Kind.OPEN, Kind.CHANGE):
            if within(path, *_KERNELS_OWN) and not within(path, SHARED_MEMORY):
                return path  # Here, /dev/stdout and /proc/self would lead to the supervisor's own.
            self._mirror.protect(path, keep=not request.flags & os.O_TRUNC)
            return resolved(path)
        self._mirror.protect(path.parent)
        return Path(os.path.normpath(resolved(path.parent) / path.name))

    def _allows(self, path: Path) -> bool:
        if within(path, *self._allowed):
            return True
        if SHARED_MEMORY not in path.parents:
            return within(path, *_KERNELS_OWN)
        entry = SHARED_MEMORY / path.relative_to(SHARED_MEMORY).parts[0]
        if not os.path.lexists(entry):
            self._shared.add(entry)
        return entry in self._shared

    def close(self) -> None:
        for entry in self._shared:
            try:
                entry.unlink()
            except OSError:
                scratch.remove(entry)


def _fails_anyway(path: Path, flags: int) -> bool:
    """Such a call must get its usual error: `makedirs` expects "File exists"."""
    return bool(flags & os.O_EXCL) if os.path.lexists(path) else not flags & os.O_CREAT
