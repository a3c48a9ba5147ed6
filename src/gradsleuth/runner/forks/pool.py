"""Runs children side by side, within their limits, and leaves no process behind."""

from __future__ import annotations

import contextlib
import errno
import os
import select
import signal
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

from ...records.experiments import Launch
from .. import machine, scratch, zones
from . import journal
from .journal import DISK_TROUBLE, Exit

# The pool looks many times a second. After a longer gap it was stopped, as when SLURM suspends a job.
_LONGEST_GAP = 2.0


class Log:
    """The start and the end of a child's output."""

    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._head = self._tail = b""
        self._size = 0

    def add(self, chunk: bytes) -> None:
        self._size += len(chunk)
        room = self._half - len(self._head)
        self._head += chunk[:room]
        self._tail = (self._tail + chunk[room:])[-self._half :]

    @property
    def cut(self) -> int:
        return self._size - len(self._head) - len(self._tail)

    def text(self) -> str:
        gap = f"\n[... {self.cut:,} bytes left out ...]\n".encode() if self.cut else b""
        return (self._head + gap + self._tail).decode("utf-8", "replace")


@dataclass
class _Child:
    done: Callable[[Exit], None]
    folder: Path
    pid: int
    pipe: int
    log: Log
    started: float
    time_limit: float
    pipe_open: bool = True
    timed_out: bool = False
    cpu_seconds: float = 0.0
    unwatched: float = 0.0  # Seconds that do not count towards the limit.


class Pool:
    """Each child is a fork with a session, a scratch folder and a pipe for its output.

    The owner calls `attend` or one of the waits, which read the pipes, enforce the
    time limits, and call back for each child that has ended.
    """

    def __init__(self, slots: int, folder: Path, become: Callable[[Launch, Path], None]) -> None:
        """`become(launch, folder)` is called in each forked child."""
        self._slots = slots
        self._scratch = folder
        self._become = become
        self._children: list[_Child] = []
        self._removal: threading.Thread | None = None
        self._last_look = time.monotonic()
        machine.adopt_orphans()  # Orphans come to us, even those in sessions of their own.

    @property
    def free_slots(self) -> int:
        return self._slots - len(self._children)

    def start(self, launch: Launch, done: Callable[[Exit], None]) -> None:
        self._children.append(self._fork(launch, done))

    def wait_for_a_slot(self) -> None:
        while self.free_slots < 1:
            self.attend()

    def wait_for_all(self) -> None:
        while self._children:
            self.attend()

    def abandon(self) -> None:
        for child in self._children:
            _kill_group(child.pid)
        self._children = []
        self._kill_orphans()
        self._wait_for_removal()

    def _fork(self, launch: Launch, done: Callable[[Exit], None]) -> _Child:
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        reading, writing = os.pipe()
        sys.stdout.flush()
        sys.stderr.flush()
        pid = os.fork()
        if pid == 0:
            try:
                self._isolate(writing, reading)
                self._become(launch, folder)
            except BaseException as error:
                journal.give_up(folder, error)
            os._exit(0)
        os.close(writing)
        limits = launch.limits
        return _Child(done, folder, pid, reading, Log(limits.max_log_bytes), time.monotonic(), limits.timeout)

    def _isolate(self, output: int, other_end: int) -> None:
        os.setsid()
        machine.end_with_parent(signal.SIGKILL)
        machine.adopt_orphans()  # Its orphans stay its own until it ends.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        nothing = os.open(os.devnull, os.O_RDONLY)
        for source, target in ((nothing, 0), (output, 1), (output, 2)):
            os.dup2(source, target)
        for descriptor in (nothing, output, other_end, *(child.pipe for child in self._children)):
            os.close(descriptor)
        # Under memory pressure the kernel should take this run, not the worker.
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")

    def attend(self, *watched: int) -> bool:
        """Look after the children for a moment. Tells whether one of the `watched` files can be read."""
        pipes = [child.pipe for child in self._children if child.pipe_open]
        ready, _, _ = select.select([*pipes, *watched], [], [], 0.05 if len(pipes) == len(self._children) else 0.002)
        before, now = self._last_look, time.monotonic()
        self._last_look = now
        for child in list(self._children):
            if now - before > _LONGEST_GAP:
                child.unwatched += now - max(before, child.started)
            if child.pipe in ready:
                self._read(child)
            pid, status, usage = os.wait4(child.pid, os.WNOHANG)
            if pid:
                child.cpu_seconds = usage.ru_utime + usage.ru_stime
                self._finish(child, -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status))
            elif now - child.started - child.unwatched > child.time_limit:
                child.timed_out = True
                _kill_group(child.pid)
        return any(file in ready for file in watched)

    @staticmethod
    def _read(child: _Child) -> None:
        chunk = os.read(child.pipe, 1 << 16)
        child.log.add(chunk)
        child.pipe_open = bool(chunk)

    def _finish(self, child: _Child, status: int) -> None:
        seconds = time.monotonic() - child.started
        self._children.remove(child)
        _kill_group(child.pid)
        self._kill_orphans()
        for _ in range(32):  # What the pipe still holds, but not an endless flood from a survivor.
            if child.pipe_open and select.select([child.pipe], [], [], 0)[0]:
                self._read(child)
        os.close(child.pipe)
        if status == DISK_TROUBLE:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._scratch))
        if not child.folder.is_dir():  # Then what the run left there is gone, and its end says nothing.
            raise OSError(errno.ENOENT, "the scratch folder was removed during a run", str(self._scratch))
        limit = child.time_limit if child.timed_out else 0.0
        output = child.log.text().replace(str(child.folder / zones.MIRROR), "")  # Shows the real paths.
        entries = journal.read(child.folder)
        child.done(Exit(child.folder, entries, status, limit, seconds, output, child.log.cut, child.cpu_seconds))
        self._wait_for_removal()
        # On some disks each folder takes milliseconds to remove, and the next run need not wait for that.
        self._removal = threading.Thread(target=scratch.remove, args=(child.folder,), name="removal")
        self._removal.start()

    def _wait_for_removal(self) -> None:
        if self._removal:
            self._removal.join()

    def _kill_orphans(self) -> None:
        machine.kill_children(sparing={child.pid for child in self._children})


def _kill_group(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
