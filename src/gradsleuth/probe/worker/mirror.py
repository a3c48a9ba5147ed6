"""The scratch copy of a script's folder, in which a run reads and writes.

Small files are copied and the rest is linked. Before a write that would go through a link,
`protect` replaces the link with a copy.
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
from collections import deque
from pathlib import Path
from typing import Any, Iterator

from ..hooks import file_writes
from ..hooks.patching import Hooks, Wrapper
from ..records import Script

_COPIED_FILE_BYTES = 256_000
_COPIED_BYTES = 8_000_000
_MIRRORED_ENTRIES = 1000
_PARENTS = 2  # So that `../data` and `../../data` work.
_NEVER_ENTERED = ("__pycache__", "gradsleuth-data", "gradsleuth-results", "node_modules", "venv")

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


class Mirror:
    def __init__(self, script: Script, scratch: Path) -> None:
        self.original = Path(script.path).parent
        self.root = Path(os.path.realpath(scratch), "files")
        parents = list(self.original.parents)[:_PARENTS]
        self.folder = self.root / self.original.relative_to(parents[-1] if parents else self.original)
        self._busy = threading.local()
        self.folder.mkdir(parents=True)
        self._write_sources(script)
        self._fill()
        for real, copy in zip(parents, self.folder.parents):
            if len(_entries(real)) <= _MIRRORED_ENTRIES:
                self._link_entries(real, copy)
        self._link_launch_folder(script)

    def _write_sources(self, script: Script) -> None:
        """The code as it was planned, so that an edit in mid-study cannot mix two versions."""
        for name, text in script.files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(_encoded(text))

    def _fill(self) -> None:
        entries_left, bytes_left = _MIRRORED_ENTRIES, _COPIED_BYTES
        pending = deque([(self.original, self.folder)])
        while pending:
            real, copy = pending.popleft()
            entries = _entries(real)
            if not copy.exists():
                if len(entries) > entries_left:
                    self._link(real, copy)
                    continue
                copy.mkdir()
            entries_left -= len(entries)
            for entry in entries:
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
        holds_scratch = f"{self.root}{os.sep}".startswith(f"{entry.path}{os.sep}")
        return not (entry.name.startswith(".") or entry.name in _NEVER_ENTERED or entry.is_symlink() or holds_scratch)

    def _link_launch_folder(self, script: Script) -> None:
        """`gradsleuth check src/train.py -- data/x.csv` means paths from where it was typed."""
        if script.launch_folder:
            launch = Path(script.launch_folder)
            named = {os.path.normpath(word).split(os.sep)[0] for arg in script.args for word in arg.split("=")}
            for entry in _entries(launch):
                if entry.name in named or launch in self.original.parents:
                    self._link(Path(entry.path), self.folder / entry.name)

    def _link(self, real: Path, copy: Path) -> None:
        with contextlib.suppress(FileExistsError):
            os.symlink(real, copy)

    def _link_entries(self, real: Path, copy: Path) -> None:
        for entry in _entries(real):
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


def _entries(folder: Path) -> list[Any]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError:
        return []


def _encoded(text: str) -> bytes:
    """In the encoding that the file declares, which is UTF-8 unless it says otherwise."""
    import tokenize

    encoding, _ = tokenize.detect_encoding(io.BytesIO(text.encode()).readline)
    return text.encode(encoding)
