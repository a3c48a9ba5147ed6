"""A root of the run's own. It shows every file at its real path, and sends every write to the scratch folder."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import tempfile
from pathlib import Path
from typing import Iterator

from .. import libc
from ..stamps import entries_of
from ..zones import ROOT, SHARED_MEMORY, outermost, resolved, within
from . import namespaces

_KERNELS_OWN = (Path("/dev"), Path("/proc"), Path("/sys"))
# An ordinary user seldom writes in these, and each overlay takes time.
_SYSTEM = {ROOT / name for name in ("boot", "etc", "lib", "lib64", "run", "sbin", "bin", "snap", "usr", "var")}
# Best first. Only root may redirect, which lets a folder be renamed. Without `volatile`, each run would end in a sync.
_OPTIONS = (",volatile,redirect_dir=on", ",volatile,userxattr", ",redirect_dir=on", ",userxattr", "")
_MOST_ENTRIES = 200
_LARGEST_COPIED_FILE = 64_000


class NewRoot:
    """Builds the root in the scratch folder, mount by mount, while the real one is still in sight.

    Each file system gets an overlay. An ordinary user may not have one on a folder with a mount below it, such as
    `/`, so there each entry is covered in turn. If the user may add entries, that folder is rebuilt in the scratch
    folder. All else is mounted read-only. So only the kernel's own trees and what `expose` adds are really writable.
    """

    def __init__(self, scratch: Path, needed: list[Path]) -> None:
        """The run is likely to write to the `needed` paths. The process must have a mount namespace of its own."""
        self._scratch = scratch
        self._root = scratch / "root"
        self._mounts = namespaces.mount_table()
        self._files = {path for path in needed if os.path.isfile(path)}
        self._folders = {next(filter(os.path.isdir, (path, *path.parents))) for path in needed}
        self._options: tuple[str, ...] = _OPTIONS
        self._root.mkdir()
        self._cover(ROOT)
        namespaces.make_unbindable(self._root)
        self.expose(scratch)

    def expose(self, path: Path, source: Path | None = None) -> None:
        """Show the real file or folder, or `source` in its place."""
        namespaces.bind(source or path, self._inside(path))

    def enter(self) -> None:
        namespaces.switch_root(self._root)

    def _inside(self, path: Path) -> Path:
        return self._root / path.relative_to(ROOT)

    def _cover(self, path: Path) -> None:
        try:
            left = self._mount(path)
        except OSError:
            if os.access(path, os.X_OK if os.path.isdir(path) else os.W_OK):
                raise
            return  # It has gone, or is out of the run's reach too.
        for inner in left:
            self._cover(inner)

    def _mount(self, path: Path) -> list[Path]:
        """Gives what is still to be covered below it."""
        if path in _KERNELS_OWN:  # Devices, a GPU's too, must be the real ones.
            self.expose(path)
            return [SHARED_MEMORY] if path == SHARED_MEMORY.parent and not SHARED_MEMORY.is_symlink() else []
        mounts = [point for point in self._mounts if point != path and within(point, path)]
        if self._mounts.get(path) == "autofs":
            with _held(path) as untriggered:
                namespaces.bind(untriggered, self._inside(path))
            return outermost(mounts)
        needed = [folder for folder in self._folders if within(folder, path)]
        if os.path.isdir(path) and path not in _SYSTEM and (needed or _may_be_written(path)):
            if (not mounts or os.geteuid() == 0) and self._overlay(path, needed):
                return outermost(mounts)
            entries = [Path(entry.path) for entry in entries_of(path, _MOST_ENTRIES)]
            can_rebuild = os.access(path, os.R_OK | os.W_OK) and len(entries) < _MOST_ENTRIES
            if can_rebuild and (mounts or path == SHARED_MEMORY):
                return self._rebuild(path, entries)
            if mounts:
                needed += filter(_may_be_written, set(entries) - _SYSTEM - set(mounts))
        self.expose(path)
        namespaces.make_read_only(self._inside(path))
        kernels = _KERNELS_OWN if path == ROOT else ()
        return outermost(inner for inner in (*mounts, *needed, *kernels) if inner != path and os.path.lexists(inner))

    def _overlay(self, folder: Path, needed: list[Path]) -> bool:
        """Tells whether it worked."""
        # NFS and a container's own overlay cannot take the writes.
        for in_memory in (True,) if folder == SHARED_MEMORY else (False, True):
            layers = Path(tempfile.mkdtemp(dir=self._scratch))
            if in_memory:
                with contextlib.suppress(OSError):
                    namespaces.mount("tmpfs", layers, "tmpfs")
            (layers / "work").mkdir()
            self._prepare(layers / "upper", folder, needed)
            with _held(folder) as lower, _held(layers) as own:
                paths = f"lowerdir={lower},upperdir={own}/upper,workdir={own}/work"
                for options in self._options:
                    if _mounted(self._inside(folder), paths + options):
                        self._options = (options, *(other for other in _OPTIONS if other != options))
                        return True
        return False

    def _prepare(self, upper: Path, folder: Path, needed: list[Path]) -> None:
        """An ordinary user's overlay cannot copy what belongs to another owner or group, so we do it ahead."""
        for real in sorted({folder, *(one for path in needed for one in (path, *path.parents) if within(one, folder))}):
            copy = upper / real.relative_to(folder)
            copy.mkdir()
            copy.chmod(stat.S_IMODE(real.stat().st_mode) | stat.S_IRWXU)
        for file in self._files:
            if within(file, folder):
                with contextlib.suppress(OSError):
                    shutil.copy2(file, upper / file.relative_to(folder))

    def _rebuild(self, folder: Path, entries: list[Path]) -> list[Path]:
        """Gives the entries that are only mount points so far."""
        copy, left = Path(tempfile.mkdtemp(dir=self._scratch)), []
        for entry in entries:
            with contextlib.suppress(OSError):  # It has gone, or we may not read it.
                status = entry.lstat()
                is_small = stat.S_ISREG(status.st_mode) and status.st_size <= _LARGEST_COPIED_FILE
                if stat.S_ISLNK(status.st_mode) or is_small or entry in self._files:
                    shutil.copy2(entry, copy / entry.name, follow_symlinks=False)
                    continue
                if stat.S_ISDIR(status.st_mode):
                    (copy / entry.name).mkdir()
                else:
                    (copy / entry.name).touch()
                left.append(entry)
        self.expose(folder, copy)
        return left


def _may_be_written(folder: Path) -> bool:
    """One level is enough: below two folders of another owner, an ordinary user's overlay could not write anyway."""
    if os.path.islink(folder) or not os.path.isdir(folder) or not os.access(folder, os.X_OK):
        return False
    if os.access(folder, os.W_OK) or not os.access(folder, os.R_OK):
        return True
    entries = entries_of(folder, _MOST_ENTRIES)
    return len(entries) == _MOST_ENTRIES or any(os.access(entry.path, os.W_OK) for entry in entries)


def likely_targets(working_folder: str, args: list[str]) -> list[Path]:
    """The folders that the arguments name, and /tmp."""
    paths = (os.path.join(working_folder, os.path.expanduser(word)) for arg in args for word in arg.split("="))
    return [resolved(path) for path in (*paths, "/tmp") if not os.path.isfile(path)]


@contextlib.contextmanager
def _held(path: Path) -> Iterator[str]:
    """Another name for it, which has no comma or colon to escape and triggers no automount."""
    descriptor = os.open(path, libc.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}"
    finally:
        os.close(descriptor)


def _mounted(target: Path, options: str) -> bool:
    try:
        namespaces.mount("overlay", target, "overlay", options=options)
    except OSError:
        return False
    if namespaces.is_read_only(target):  # The kernel settles for this if it dislikes the upper layer.
        namespaces.unmount(target)
        return False
    return True
