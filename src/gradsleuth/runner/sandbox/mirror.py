"""A stand-in for the script's folders, for a run that cannot have an overlay on them."""

from __future__ import annotations

import builtins
import contextlib
import functools
import io
import os
import shutil
import sys
import threading
import tokenize
from collections import deque
from pathlib import Path
from typing import Any, Iterator

from ...backends.tensorflow.hooks import file_writes
from ...backends.tensorflow.hooks.patching import Hooks, Wrapper
from ...records import Script
from ..seccomp import WRITE_FLAGS
from ..stamps import entries_of, is_users_folder
from ..zones import ROOT, resolved, within

_MIRRORED_ENTRIES = 1000
# Functions of `os`, which are audit events too: the arguments written to, and whether the content matters.
_OS_WRITES = {
    "chdir": ((0,), False),  # Or relative paths would start from the real folder.
    "chmod": ((0,), True),
    "link": ((1,), False),
    "mkdir": ((0,), False),
    "remove": ((0,), False),
    "rename": ((0, 1), False),
    "rmdir": ((0,), False),
    "symlink": ((1,), False),
    "truncate": ((0,), True),
    "utime": ((0,), True),
}


def write_sources(script: Script, folder: Path, allowed: list[Path]) -> None:
    """The code as it was planned, so that an edit in mid-study cannot mix two versions."""
    for name, text in script.files.items():
        path = folder / name
        is_real = within(resolved((Path(script.path).parent / name).parent), *allowed)
        if is_real or name.startswith(os.pardir + os.sep) or _text_of(path) == text:
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(path):
            path.unlink()
        path.write_bytes(_encoded(text))


class Mirror:
    """A tree of links to the real files, in which `root` stands for `/`.

    The run gets its working folder, its `__file__` and its home from here. Before a write that would go through a
    link, `protect` replaces the link with a copy. Hooks call it for Python and TensorFlow, and the supervisor for
    all else. The kernel refuses the writes that we do not see coming, and those by a real path.
    """

    def __init__(self, root: Path, allowed: list[Path]) -> None:
        self.root = root
        self.folders: list[Path] = []  # The real ones that it stands in for.
        self._allowed = allowed
        self._busy = threading.local()

    def stand_in(self, folder: Path) -> Path:
        return self._inside(folder) if folder in self.folders else folder

    def _inside(self, path: Path) -> Path:
        return self.root / path.relative_to(ROOT)

    def build(self, script: Script, folders: list[Path]) -> None:
        self.folders = folders
        for folder in folders:
            self._inside(folder).mkdir(parents=True, exist_ok=True)
        beside_script = Path(script.path).parent
        write_sources(script, self.stand_in(beside_script), self._allowed)
        filled = {beside_script, resolved(script.working_folder)}.intersection(folders)
        for folder in sorted(filled, reverse=True):
            self._fill(folder)
        for folder in {one for path in folders for one in (path, *path.parents)} - filled:
            _link_entries(folder, self._inside(folder), None if folder in folders else _MIRRORED_ENTRIES)

    def _fill(self, top: Path) -> None:
        """The topmost folders are our own, because `os.walk` does not enter a link and `resolve` leaves through one."""
        entries_left = _MIRRORED_ENTRIES
        pending = deque([top])
        while pending:
            real = pending.popleft()
            copy = self._inside(real)
            if not os.path.lexists(copy):
                if len(entries_of(real, max(entries_left, 0) + 1)) > entries_left:
                    copy.symlink_to(real)
                    continue
                copy.mkdir()
            made = {entry.name: entry.is_dir(follow_symlinks=False) for entry in entries_of(copy)}
            for entry in entries_of(real):
                entries_left -= 1
                if entry.name in made:
                    if made[entry.name]:
                        pending.append(Path(entry.path))
                elif is_users_folder(entry) and not within(Path(entry.path), *self._allowed):
                    pending.append(Path(entry.path))
                else:
                    os.symlink(entry.path, f"{copy}/{entry.name}")

    def protect(self, path: Any, content: bool = True, keep: bool = True) -> None:
        """Make `path` the run's own, if one of our links leads to it."""
        if getattr(self._busy, "now", False) or not isinstance(path, (str, bytes, os.PathLike)):
            return
        full = Path(os.path.abspath(os.fsdecode(path)))
        if self.root not in full.parents or within(resolved(full), *self._allowed):
            return
        with self._unguarded(), contextlib.suppress(OSError):  # Then the write itself fails, and says why.
            for step in [*reversed(full.parents), full]:
                if self._leads_out(step) and (step != full or content or step.is_dir()):
                    self._replace_link(step, keep)

    @contextlib.contextmanager
    def _unguarded(self) -> Iterator[None]:
        """Our own writes pass the same hooks as the script's."""
        self._busy.now = True
        try:
            yield
        finally:
            self._busy.now = False

    def _unlink_below(self, path: Any) -> None:
        """Before TensorFlow deletes a tree, since it would follow our links into the user's folders."""
        self.protect(path)
        top = Path(os.path.realpath(os.fsdecode(path)))
        if self.root not in top.parents:
            return
        for folder, subfolders, _ in os.walk(top):
            for link in filter(self._leads_out, (Path(folder, name) for name in subfolders)):
                with self._unguarded():
                    link.unlink()

    def _leads_out(self, path: Path) -> bool:
        """Going by the link itself, because the script may have moved the folder that holds it."""
        inside = self.root in path.parents and path.is_symlink()
        return inside and os.path.isabs(os.readlink(path)) and self.root not in Path(os.readlink(path)).parents

    def _replace_link(self, link: Path, keep: bool) -> None:
        real = Path(os.readlink(link))
        link.unlink()
        if real.is_dir():
            link.mkdir()
            _link_entries(real, link)
        elif real.is_file() and keep:
            shutil.copy(real, link)
        elif real.is_file():
            link.touch()

    def guard_writes(self, hooks: Hooks) -> None:
        file_writes.before_writes(hooks, self.protect, self._unlink_below)
        if hasattr(sys, "addaudithook"):
            sys.addaudithook(self._audit)
            return
        for name in (*_OS_WRITES, "replace", "unlink"):
            event = {"replace": "rename", "unlink": "remove"}.get(name, name)
            hooks.wrap(os, name)(functools.partial(self._audited, f"os.{event}"))
        hooks.wrap(shutil, "rmtree")(functools.partial(self._audited, "shutil.rmtree"))
        hooks.wrap(os, "open")(self._opened)
        for owner in (builtins, io):
            hooks.wrap(owner, "open")(self._opened)

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open":
            if args[2] & WRITE_FLAGS:
                self.protect(args[0], keep=not args[2] & os.O_TRUNC)
        elif event in ("shutil.rmtree", "sqlite3.connect"):
            self.protect(args[0])
        elif event.startswith("os.") and event[3:] in _OS_WRITES:
            positions, content = _OS_WRITES[event[3:]]
            for position in positions:
                self.protect(args[position], content)

    def _audited(self, event: str, original: Wrapper, *args: Any, **kwargs: Any) -> Any:
        self._audit(event, (*args, *kwargs.values()))
        return original(*args, **kwargs)

    def _opened(self, original: Wrapper, *args: Any, **kwargs: Any) -> Any:
        mode = args[1] if len(args) > 1 else kwargs.get("mode", "r")
        if mode & WRITE_FLAGS if isinstance(mode, int) else set(mode) & set("wax+"):
            self.protect(args[0] if args else kwargs.get("file"))
        return original(*args, **kwargs)


def _link_entries(real: Path, copy: Path, limit: int | None = None) -> None:
    for entry in entries_of(real, limit):
        with contextlib.suppress(FileExistsError):
            os.symlink(entry.path, f"{copy}/{entry.name}")


def _text_of(path: Path) -> str | None:
    try:
        with tokenize.open(path) as source:
            return source.read()
    except (OSError, SyntaxError, ValueError):
        return None


def _encoded(text: str) -> bytes:
    """In the encoding that the file declares, which is UTF-8 unless it says otherwise."""
    encoding, _ = tokenize.detect_encoding(io.BytesIO(text.encode()).readline)
    return text.encode(encoding)
