"""Linux namespaces and mounts, which an ordinary user may have inside a user namespace."""

from __future__ import annotations

import fcntl
import os
import re
import socket
import struct
from pathlib import Path

from .. import libc

MOUNTS, NETWORK, _USERS = 0x20000, 0x40000000, 0x10000000
_MS_RDONLY, _MS_REMOUNT, _MS_BIND, _MS_MOVE, _MS_REC = 0x1, 0x20, 0x1000, 0x2000, 0x4000
_MS_UNBINDABLE, _MS_PRIVATE = 0x20000, 0x40000
_LOCKED_FLAGS = 0x2 | 0x4 | 0x8  # nosuid, nodev and noexec, which a remount must repeat.
_MNT_DETACH = 2
_ESCAPE = re.compile(rb"\\(\d{3})")
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 0x1


def enter(kinds: int) -> None:
    """The process must have one thread."""
    try:
        libc.call("unshare", kinds)
    except OSError:
        user, group = os.geteuid(), os.getegid()
        libc.call("unshare", _USERS | kinds)
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            Path("/proc/self", name).write_text(text)
    if kinds & MOUNTS:  # Our mounts stay ours. A disk that is mounted later stays out, since it would be writable.
        mount("none", "/", flags=_MS_REC | _MS_PRIVATE)
    if kinds & NETWORK:
        with socket.socket(type=socket.SOCK_DGRAM) as any_socket:
            fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def mount_table() -> dict[Path, str]:
    """The type of the file system at each mount point."""
    table = {}
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        point = _ESCAPE.sub(lambda code: bytes([int(code[1], 8)]), line.split(b" ")[4])
        table[Path(os.fsdecode(point))] = os.fsdecode(line.partition(b" - ")[2].split()[0])
    return table


def automounted() -> set[Path]:
    """The disks that are mounted on demand, and have been."""
    lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
    triggers = {line.split()[0] for line in lines if b" - autofs " in line}
    return {Path(os.fsdecode(fields[4])) for fields in map(bytes.split, lines) if fields[1] in triggers}


def mount(source: str | Path, target: str | Path, kind: str = "", flags: int = 0, options: str = "") -> None:
    libc.call("mount", os.fsencode(source), os.fsencode(target), kind.encode(), flags, options.encode())


def unmount(target: Path) -> None:
    libc.call("umount2", os.fsencode(target), _MNT_DETACH)


def bind(source: str | Path, target: str | Path) -> None:
    """With the mounts below it."""
    mount(source, target, flags=_MS_BIND | _MS_REC)


def make_read_only(target: str | Path) -> None:
    """That one mount, and not those below it."""
    mount("none", target, flags=_MS_REMOUNT | _MS_BIND | _MS_RDONLY | os.statvfs(target).f_flag & _LOCKED_FLAGS)


def is_read_only(path: Path) -> bool:
    return bool(os.statvfs(path).f_flag & os.ST_RDONLY)


def make_unbindable(target: Path) -> None:
    """`bind` then leaves it out."""
    mount("none", target, flags=_MS_UNBINDABLE)


def switch_root(root: str | Path) -> None:
    """Unlike `pivot_root`, this also works on a diskless node, whose root is the initial RAM disk."""
    os.chdir(root)
    mount(".", "/", flags=_MS_MOVE)
    os.chroot(".")
