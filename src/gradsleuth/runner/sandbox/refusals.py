"""What a sandbox kept a run from doing. It explains the run's failure, or says how to try again."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import json
import os
import re
from pathlib import Path

from ...records import store
from ...records.experiments import Workarounds
from ..zones import resolved

NEEDS_NETWORK = "gradsleuth kept the script from reaching"

_FILE = "refusals.jsonl"
_WRITE, _HOST, _READ_ONLY = "write", "host", "read_only"
# A folder without an overlay, another owner or group, a rename of a folder or between mounts, and a mount point.
_MOUNT_LIMITS = [os.strerror(code) for code in (errno.EROFS, errno.EOVERFLOW, errno.EXDEV, errno.EBUSY)]
_PATH_IN_TEXT = re.compile(r"""[^\s'"]*/[^\s'";,]*""")
_WROTE_TO_READ_ONLY = re.compile("read-only|no write intent")  # NumPy's words, and HDF5's.
_PATHS_BEFORE_A_MIRROR, _MOST_PATHS, _MOST_NAMED = 3, 12, 3


class Refusals:
    """A list in the run's scratch folder. The run and its supervisor add to it, and the worker reads it."""

    def __init__(self, scratch: Path) -> None:
        self._file = scratch / _FILE
        self._noted: set[tuple[str, str]] = set()

    def write(self, path: Path) -> None:
        if "__pycache__" not in path.parts:  # Python does without.
            self._add(_WRITE, str(path))

    def connection(self, host: str) -> None:
        self._add(_HOST, host)

    def opened_read_only(self, path: str) -> None:
        self._add(_READ_ONLY, path)

    def error(self, error: BaseException) -> None:
        """Note its path, if it comes from a limit of our mounts. TensorFlow gives only a text."""
        for line in str(error).splitlines():
            if any(limit in line for limit in _MOUNT_LIMITS):
                name = getattr(error, "filename", None) or next(iter(_PATH_IN_TEXT.findall(line)), "")
                if isinstance(name, (str, bytes, os.PathLike)):
                    self.write(resolved(os.fsdecode(name)))

    def _add(self, kind: str, what: str) -> None:
        if (kind, what) not in self._noted:
            self._noted.add((kind, what))
            line = json.dumps([kind, what]).encode() + b"\n"
            with contextlib.suppress(OSError), self._file.open("ab", buffering=0) as file:
                file.write(line)

    def _all(self, kind: str) -> list[str]:
        entries = map(json.loads, store.whole_lines(self._file)) if self._file.exists() else ()
        return list(dict.fromkeys(what for its_kind, what in entries if its_kind == kind))

    def _hosts(self) -> str:
        hosts = self._all(_HOST)
        beyond_dns = [host for host in hosts if not host.endswith(":53")]
        return ", ".join(beyond_dns[-_MOST_NAMED:] or [f"the name server {host}" for host in hosts[:1]])

    def _paths(self) -> str:
        return ", ".join(self._all(_WRITE)[-_MOST_NAMED:])

    def explain(self, failure: str) -> str:
        """The reason of a run that failed, after what may have caused it."""
        causes = []
        if self._hosts():
            causes.append(f"{NEEDS_NETWORK} {self._hosts()}. To allow that, give --network (`network: on`).")
        if self._paths():
            causes.append(f"gradsleuth refused a write to {self._paths()}. To allow it, list its folder in `writable`.")
        return " ".join([*causes, f"After that: {failure}"]) if causes else failure

    def left_out(self) -> list[str]:
        """For a run that did without."""
        lines = []
        if self._hosts():
            lines.append(f"a connection to {self._hosts()}, which needs --network")
        if self._paths():
            lines.append(f"a write to {self._paths()}, which needs `writable`")
        return lines

    def next_try(self, tried: Workarounds, failed: bool, output: str, has_mounts: bool) -> Workarounds:
        """The same as `tried`, if nothing more would help."""
        if self._all(_READ_ONLY) and (failed or _WROTE_TO_READ_ONLY.search(output)):
            return dataclasses.replace(tried, copy_large_files=True)
        refused = self._all(_WRITE)
        if not has_mounts or not (refused or any(limit in output for limit in _MOUNT_LIMITS)):
            return tried
        outside = [path for path in refused if not path.startswith(str(self._file.parent))]
        paths = list(dict.fromkeys(tried.paths + outside))[:_MOST_PATHS]
        mirror = tried.mirror or paths == tried.paths or len(paths) > _PATHS_BEFORE_A_MIRROR
        return dataclasses.replace(tried, paths=paths, mirror=mirror)
