"""The list of what a run read. Each line is on disk at once, so it outlasts a kill."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Iterator

from ...records import Script, store
from .. import seccomp, stamps, zones
from ..libc import O_PATH
from ..supervisor import Observer

_FILE = "reads.jsonl"
_MOST_HASHED_FILES = 200
# The machine's own files differ between the nodes of a cluster, and are no input of the script's.
_SYSTEM = re.compile(
    r"/(proc|sys|etc|s?bin|lib\w*|(var/)?run(?!/media)|dev(?!/shm/)|usr/(local/)?(s?bin|lib\w*|share|cuda[^/]*))(/|$)"
    rf"|.*/(__pycache__|{stamps.DATA_FOLDER})(/|$)"
)


# The run looks these up to tell the supervisor that a thread is doing our work, and that it is back at the script's.
_PAUSE, _RESUME = "/proc/gradsleuth/pause", "/proc/gradsleuth/resume"


@contextlib.contextmanager
def looking_away() -> Iterator[None]:
    os.access(_PAUSE, os.F_OK)
    try:
        yield
    finally:
        os.access(_RESUME, os.F_OK)


class ReadLog(Observer):
    """The supervisor adds the paths that the kernel reports, and the run its variables and imports."""

    kinds = seccomp.READS

    def __init__(self, script: Script, scratch: Path) -> None:
        self._file = (scratch / _FILE).open("ab", buffering=0)
        self._script = script
        self._scratch = f"{scratch}/"
        self._mirror = str(scratch / zones.MIRROR)
        self._caches = tuple(f"{folder}/" for folder in [*zones.caches(script), *script.writable])
        self._digests = json.loads(os.environ.get(stamps.DIGESTS, "{}"))
        self._noted: set[tuple[str, str]] = set()
        self._own: set[str] = set()  # What the run made itself.
        self._hashed = 0
        self._paused: Counter[int] = Counter()  # By thread.

    def hear(self, request: seccomp.Request) -> None:
        if not request.paths:
            self.cannot_see_all()
        elif request.paths[0] in (_PAUSE, _RESUME):
            self._paused[request.thread] += 1 if request.paths[0] == _PAUSE else -1
        elif self._paused[request.thread] <= 0:
            self.access(request.paths[0], request.flags)

    def variable(self, name: str) -> None:
        if (stamps.VARIABLE, name) not in self._noted:
            self._add(stamps.VARIABLE, name, stamps.of_variable(name, self._digests))

    def cannot_see_all(self) -> None:
        """Then any file of the project may have been read."""
        folder = Path(self._script.path).parent
        git_roots = [one for one in (folder, *folder.parents) if os.path.exists(one / ".git")]
        for top in map(
            str, zones.outermost({folder, Path(self._script.working_folder), *git_roots[:1]} - {zones.ROOT})
        ):
            if (stamps.TREE, top) not in self._noted:
                self._add(stamps.TREE, top, "")

    def access(self, path: str, flags: int) -> None:
        """Call this before the access. `flags` are as for `open`."""
        if path == sys.executable and flags == os.O_RDONLY:  # A new Python, whose reads of variables we do not see.
            self.variable("*")
        if "/../" not in path and zones.is_installed(path):  # Most are, so this comes first.
            return
        if path.startswith(self._mirror):
            path = path[len(self._mirror) :] or "/"
        path = os.path.realpath(path) if "/.." in path else os.path.normpath(path)
        if path.startswith(self._scratch) or _SYSTEM.match(path) or zones.is_installed(path) or path in self._own:
            return
        if self._scratch.startswith(f"{path}/") and flags & O_PATH:  # `realpath` passes the folders above a file there.
            return
        if flags & os.O_CREAT:
            self._note(stamps.LOOKED_UP, os.path.dirname(path))
        if flags & os.O_CREAT and flags & os.O_EXCL and os.path.lexists(path):
            self._note(stamps.LOOKED_UP, path)
        elif flags & os.O_CREAT and flags & (os.O_TRUNC | os.O_EXCL):
            self._own.add(path)
        elif flags & O_PATH and not path.endswith(".py"):  # Python only looks a module up if it has its bytecode.
            self._note(stamps.LOOKED_UP, path)
        elif not flags & os.O_WRONLY:
            self._note(stamps.READ, path)

    def _note(self, kind: str, path: str) -> None:
        if (kind, path) in self._noted or (stamps.READ, path) in self._noted or path in self._own:
            return
        self._noted.add((kind, path))  # Now, because reading it for its stamp may bring us back here.
        stamp = stamps.of_path(kind, path, with_content=self._hashed < _MOST_HASHED_FILES or path.endswith(".py"))
        self._hashed += "#" in stamp
        if stamp == stamps.MISSING and f"{path}/".startswith(self._caches):
            self._own.add(path)  # The run will download it.
            return
        self._add(kind, path, stamp)

    def _add(self, kind: str, name: str, stamp: str) -> None:
        self._noted.add((kind, name))
        self._file.write(json.dumps([kind, name, stamp]).encode() + b"\n")


def collect(scratch: Path) -> list[list[str]]:
    """The kind, name and stamp of each thing, once the run has ended."""
    reads = []
    with contextlib.suppress(FileNotFoundError):
        reads = [json.loads(line) for line in sorted(set(store.whole_lines(scratch / _FILE)))]
    return [[kind, name, _of_tree(name) if kind == stamps.TREE else stamp] for kind, name, stamp in reads]


@functools.lru_cache(maxsize=None)
def _of_tree(folder: str) -> str:
    """Too slow to repeat for each run."""
    return stamps.of_path(stamps.TREE, folder)
