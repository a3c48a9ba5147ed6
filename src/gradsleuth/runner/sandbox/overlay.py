"""Overlays in a mount namespace of the run's own: it sees its real paths, and its writes go to scratch."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import tempfile
from pathlib import Path

from .. import libc
from ..zones import within

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000
_MNT_DETACH = 2
# Best first. Only root may redirect, which lets a folder be renamed. Without `volatile`, each run would end in a sync.
_OPTIONS = (",volatile,redirect_dir=on", ",volatile,userxattr", ",redirect_dir=on", "")


@functools.lru_cache(maxsize=None)
def is_allowed() -> bool:
    """Tried in a process that we can lose: Ubuntu grants the namespace but no rights in it, and there is no way out."""
    pid = os.fork()
    if pid == 0:
        try:
            enter_namespace()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(pid, 0)[1] == 0


def enter_namespace() -> None:
    """The process must have one thread."""
    try:
        libc.call("unshare", _CLONE_NEWNS)
    except OSError:
        user, group = os.geteuid(), os.getegid()
        libc.call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            Path("/proc/self", name).write_text(text)
    _mount("none", "/", flags=_MS_REC | _MS_SLAVE)  # Or other processes might see our mounts.


def hold(folder: Path) -> int:
    """A handle on the real folder, which outlasts a mount over it."""
    return os.open(folder, libc.O_PATH | os.O_DIRECTORY)


def uncover(real: int, folder: Path) -> None:
    _mount(_path_of(real), folder, flags=_MS_BIND | _MS_REC)


def cover(real: int, folder: Path, scratch: int, script_folder: Path) -> bool:
    """Tells whether it worked."""
    if any(folder in point.parents for point in _mount_points()):
        return False  # The overlay would hide them.
    for in_memory in (False, True):  # NFS and a container's own overlay cannot take the writes.
        with contextlib.suppress(OSError):
            layers = Path(_path_of(scratch), os.path.basename(tempfile.mkdtemp(dir=_path_of(scratch))))
            if in_memory:
                _mount("tmpfs", layers, "tmpfs")
            _make_layers(layers, folder, script_folder)
            paths = f"lowerdir={_path_of(real)},upperdir={layers}/upper,workdir={layers}/work"
            if any(_mounted(folder, paths + options) for options in _OPTIONS):
                return True
    return False


def _make_layers(layers: Path, folder: Path, script_folder: Path) -> None:
    """An ordinary user's overlay cannot write below a folder of another owner or group, unless it is made ahead."""
    (layers / "work").mkdir()
    inner = script_folder.relative_to(folder) if within(script_folder, folder) else Path()
    (layers / "upper" / inner).mkdir(parents=True)


def _mounted(folder: Path, options: str) -> bool:
    try:
        _mount("overlay", folder, "overlay", options=options)
    except OSError:
        return False
    if os.statvfs(folder).f_flag & os.ST_RDONLY:  # The kernel settles for this if it dislikes the upper layer.
        libc.call("umount2", os.fsencode(folder), _MNT_DETACH)
        return False
    return True


def _mount_points() -> list[Path]:
    points = (line.split()[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    return [Path(os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), one))) for one in points]


def _path_of(descriptor: int) -> str:
    """It also spares us from escaping commas and colons."""
    return f"/proc/self/fd/{descriptor}"


def _mount(source: str, target: str | Path, kind: str = "", flags: int = 0, options: str = "") -> None:
    libc.call("mount", source.encode(), os.fsencode(target), kind.encode(), flags, options.encode())
