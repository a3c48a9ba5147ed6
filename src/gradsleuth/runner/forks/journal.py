"""A child's journal on disk, and how the child ended."""

from __future__ import annotations

import contextlib
import errno
import os
import signal
import sys
import threading
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Iterator, NoReturn

from ...records import Ending, Gap, Record, from_tagged, own_failure, secrets, store, to_tagged
from ...records.journal import Journal
from ..sandbox.refusals import Refusals

ENTRIES = "journal.jsonl"
BLOBS = "journal.tensors"
_OWN_FAILURE = "failure.txt"
# The exit code of a child that could not write. It says nothing about the script, so the job fails.
DISK_TROUBLE = 117


class JournalFile(Journal):
    """Each entry is on disk at once, so a crash loses nothing before it."""

    def __init__(self, folder: Path, before_end: Callable[[Ending], None]) -> None:
        super().__init__()
        self.path = folder / ENTRIES
        self._entries = self.path.open("ab", buffering=0)
        self._blobs = (folder / BLOBS).open("ab")
        self._before_end = before_end
        self._pid = os.getpid()
        self._lock, self._ending = threading.RLock(), threading.RLock()

    @property
    def is_ours(self) -> bool:
        return os.getpid() == self._pid

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except OSError:
            os._exit(DISK_TROUBLE)

    def add(self, entry: Record) -> None:
        """A process that the script forked may only say what it leaves unobserved."""
        if self.is_ours or isinstance(entry, Gap):
            with self._writing() if self.is_ours else contextlib.nullcontext():
                self._entries.write(to_tagged(entry).encode() + b"\n")

    def add_blob(self, key: str, blob: bytes) -> None:
        if self.is_ours:
            with self._writing():
                store.write_blob(self._blobs, key, blob)

    def end(self, ending: Ending) -> NoReturn:
        """End the process now: no `except` in the script can hold it up."""
        if self.is_ours:
            self._ending.acquire()  # For good, so that one thread's ending is the last word.
            self._before_end(ending)  # Its listeners may wait for threads that still write.
            self._lock.acquire()
            self.add(ending)
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError, AttributeError):
                stream.flush()
        os._exit(0)


def give_up(folder: Path, error: BaseException) -> NoReturn:
    """End a child in which our own code failed, in a way that cannot be taken for the script's doing."""
    try:
        traceback.print_exc()
        if getattr(error, "errno", None) not in (errno.ENOSPC, errno.EDQUOT):
            (folder / _OWN_FAILURE).write_bytes(own_failure(error).encode("utf-8", "replace"))
            os._exit(0)
    finally:
        os._exit(DISK_TROUBLE)


def read(folder: Path) -> Journal:
    journal = Journal()
    if (folder / ENTRIES).exists():
        journal.entries = [from_tagged(store.as_unicode(line)) for line in store.whole_lines(folder / ENTRIES)]
    return journal


@dataclass
class Exit:
    """How a child ended. Its folder lasts until the callback that gets this returns."""

    folder: Path
    journal: Journal
    status: int  # The exit code, or minus the signal.
    time_limit: float  # Zero unless it was reached.
    seconds: float
    output: str
    output_cut: int
    cpu_seconds: float = 0.0

    def __post_init__(self) -> None:
        """Masks the script's own words here, before anything is stored."""
        masker = secrets.Masker()
        self.output = masker.text(self.output, is_output=True)
        for entry in self.journal.entries:
            for name in ("reason", "error"):
                text = getattr(entry, name, "")
                if text and isinstance(text, str):
                    vars(entry)[name] = masker.text(text, is_output=True)

    @property
    def ending(self) -> Ending:
        if (self.folder / _OWN_FAILURE).exists():
            return Ending("missing", (self.folder / _OWN_FAILURE).read_text("utf-8"))
        ending = self.journal.last(Ending)
        if ending:
            return ending
        ending = self._from_status()
        if ending.outcome != "ok":
            ending.reason = Refusals(self.folder).explain(ending.reason)
        return ending

    def _from_status(self) -> Ending:
        if self.time_limit:
            reason = f"still running after {self.time_limit:g} s (`timeout`)"
            return Ending("timeout", reason, time_limit=self.time_limit)
        if self.status == -signal.SIGKILL:
            return Ending("crashed", "killed (SIGKILL), most likely for lack of memory", killed=True)
        if self.status < 0:
            from_outside = -self.status in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
            return Ending("missing" if from_outside else "crashed", f"ended by {signal.Signals(-self.status).name}")
        return Ending("error", f"the process exited with code {self.status}") if self.status else Ending("ok")
