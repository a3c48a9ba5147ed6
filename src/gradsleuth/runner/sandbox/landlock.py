"""Landlock, with which any process can have the kernel refuse its writes, and those of its children."""

from __future__ import annotations

import contextlib
import os
import stat
import struct
from pathlib import Path
from typing import Iterator

from .. import libc
from ..stamps import entries_of
from ..zones import Zones

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_WRITE_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 13, 1 << 14
_MAKE_AND_REMOVE = sum(1 << bit for bit in range(4, 13))


def version() -> int:
    """Zero if the kernel lacks it."""
    try:
        return libc.call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return 0


def refuse_writes(zones: Zones) -> None:
    """In the protected zones, for this thread and all that it starts."""
    rights = _WRITE_FILE | _MAKE_AND_REMOVE | _REFER * (version() >= 2) | _TRUNCATE * (version() >= 3)
    ruleset = libc.call("syscall", _CREATE_RULESET, struct.pack("Q", rights), 8, 0)
    try:
        for path in _writable(Path("/"), zones, protected=False):
            with contextlib.suppress(OSError):  # It has gone, or is out of our reach anyway.
                _allow(ruleset, path, rights)
        libc.forgo_privileges()
        libc.call("syscall", _RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def _writable(path: Path, zones: Zones, protected: bool) -> Iterator[Path]:
    """Landlock can only allow whole trees, so we allow all that lies beside the way to a protected one."""
    protected = zones.get(path, protected)
    inner = [zone for zone in zones if path in zone.parents]
    if not protected and not any(zones[zone] for zone in inner):
        yield path
        return
    on_the_way = {zone.parts[len(path.parts)] for zone in inner}
    for name in on_the_way:
        yield from _writable(path / name, zones, protected)
    if not protected:
        yield from (Path(entry.path) for entry in entries_of(path) if entry.name not in on_the_way)


def _allow(ruleset: int, path: Path, rights: int) -> None:
    descriptor = os.open(path, libc.O_PATH | os.O_NOFOLLOW)  # A link may lead into a protected folder.
    try:
        if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            rights &= _WRITE_FILE | _TRUNCATE
        libc.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
    finally:
        os.close(descriptor)
