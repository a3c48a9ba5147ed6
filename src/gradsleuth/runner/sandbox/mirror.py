"""A stand-in for the script's folder, for machines on which a run cannot have an overlay.

It is made of links. Before a write that would go through one, `protect` replaces the link with a copy.
Landlock refuses the writes that we do not see coming.
"""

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
from ..stamps import entries_of, is_users_folder
from ..zones import PARENTS

_COPIED_FILE_BYTES = 256_000
_COPIED_BYTES = 8_000_000
_MIRRORED_ENTRIES = 1000

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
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


def write_sources(script: Script, folder: Path) -> None:
    """The code as it was planned, so that an edit in mid-study cannot mix two versions."""
    for name, text in script.files.items():
        path = folder / name
        if name.startswith(os.pardir + os.sep) or _text_of(path) == text:
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(path):
            path.unlink()
        path.write_bytes(_encoded(text))


def mentions(script: Script, folder: str) -> bool:
    """Whether the code or an argument seems to have a path through a folder of this name."""
    spellings = (f"{folder}/", f'{folder}"', f"{folder}'")
    return any(word in text for word in spellings for text in (*script.files.values(), *map(repr, script.args)))


class Mirror:
    def __init__(self, script: Script, scratch: Path, copy_small_files: bool) -> None:
        """Copies are for kernels without Landlock, where nothing else would stop a subprocess."""
        original = Path(script.path).parent
        parents = list(original.parents)[:PARENTS]
        self.root = scratch / "files"
        self.real_root = parents[-1] if parents else original
        self.folder = self.root / original.relative_to(self.real_root)
        self._busy = threading.local()
        self.folder.mkdir(parents=True)
        write_sources(script, self.folder)
        self._fill(original, self.folder, _COPIED_BYTES if copy_small_files else -1)
        for real, copy in zip(parents, self.folder.parents):
            for entry in entries_of(real, _MIRRORED_ENTRIES):
                target = copy / entry.name
                # New files can be made only in a folder of our own, and `../data` is a likely place for them.
                if mentions(script, entry.name) and not target.exists() and self._worth_entering(entry):
                    self._fill(Path(entry.path), target, -1)
                else:
                    self._link(Path(entry.path), target)

    def _fill(self, original: Path, folder: Path, bytes_left: int) -> None:
        entries_left = _MIRRORED_ENTRIES
        pending = deque([(original, folder)])
        while pending:
            real, copy = pending.popleft()
            if not copy.exists():
                if len(entries_of(real, max(entries_left, 0) + 1)) > entries_left:
                    self._link(real, copy)
                    continue
                copy.mkdir()
            for entry in entries_of(real):
                entries_left -= 1
                target = copy / entry.name
                with contextlib.suppress(OSError):
                    if entry.is_dir() and (target.exists() or self._worth_entering(entry)):
                        pending.append((Path(entry.path), target))
                    elif target.exists():
                        continue
                    elif entry.is_file() and entry.stat().st_size <= min(_COPIED_FILE_BYTES, bytes_left):
                        bytes_left -= entry.stat().st_size
                        shutil.copy(entry.path, target)
                    else:
                        self._link(Path(entry.path), target)

    def _worth_entering(self, entry: Any) -> bool:
        return is_users_folder(entry) and not f"{self.root}{os.sep}".startswith(f"{entry.path}{os.sep}")

    def _link(self, real: Path, copy: Path) -> None:
        with contextlib.suppress(FileExistsError):
            os.symlink(real, copy)

    def _link_entries(self, real: Path, copy: Path) -> None:
        for entry in entries_of(real):
            self._link(Path(entry.path), copy / entry.name)

    def protect(self, path: Any, content: bool = True, keep: bool = True) -> None:
        """Make `path` the run's own, if one of our links leads to it."""
        if getattr(self._busy, "now", False) or not isinstance(path, (str, bytes, os.PathLike)):
            return
        full = Path(os.path.abspath(os.fsdecode(path)))
        if self.root not in full.parents:
            return
        with self._unguarded():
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
        for folder, subfolders, _ in os.walk(top) if self.root in top.parents else ():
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
            self._link_entries(real, link)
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
            if args[2] & _WRITE_FLAGS:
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
        if mode & _WRITE_FLAGS if isinstance(mode, int) else set(mode) & set("wax+"):
            self.protect(args[0] if args else kwargs.get("file"))
        return original(*args, **kwargs)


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
