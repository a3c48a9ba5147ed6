"""Where experiments are done. Each answer is stored under its key, so a worker starts only for a new one."""

import contextlib
import json
import subprocess
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

from gradsleuth.records import from_tagged, store, to_tagged
from gradsleuth.records.experiments import Answer, Lost, Order, RunOrder
from gradsleuth.results.progress_log import ProgressLog
from gradsleuth.results.rows import LOST
from gradsleuth.scheduling.snakemake_jobs import LAUNCHER

TRACING_SLOWDOWN = 4
Ask = Callable[[Order], Answer | Lost]
_WORKER_ENDED = Lost("the worker ended early; the same command does what is missing")


class Archive:
    """The answers of earlier jobs."""

    def __init__(self, shards: Path, why_missing: str = LOST) -> None:
        self._lines = dict(store.stored_lines(shards, "answers"))
        self._why_missing = why_missing

    def ask(self, order: Order) -> Answer | Lost:
        line = self._lines.get(order.key)
        return from_tagged(line) if line else Lost(self._why_missing)

    def run(self, order: RunOrder) -> bytes | None:
        """The record of the run, if it could be done."""
        return None


class Lab(Archive, contextlib.ExitStack):
    """Threads may ask side by side. Two that ask for the same experiment share it."""

    def __init__(self, shards: Path, start_worker: Callable[[str], "Worker"], slots: int, news: ProgressLog) -> None:
        Archive.__init__(self, shards)
        contextlib.ExitStack.__init__(self)
        self.killed = False
        self.unfinished = False  # An answer was not worth storing.
        self.lost: Lost | None = None
        self._start_worker = start_worker
        self._news = news
        self._shards = str(shards.resolve())
        self._writer = store.ShardWriter(shards, "answers")
        self._workers: dict[tuple[str, ...], Worker] = {}
        self._turns: dict[str, threading.Lock] = {}
        self._slots = threading.Semaphore(slots)
        self._lock = threading.Lock()

    def ask(self, order: Order) -> Answer | Lost:
        with self._turns.setdefault(order.key, threading.Lock()):
            if order.key not in self._lines:
                line = self._carry_out(order)
                if line is None:
                    return _WORKER_ENDED
                self._keep(order.key, line)
        return super().ask(order)

    def run(self, order: RunOrder) -> bytes | None:
        line = self._carry_out(order)
        if line:
            record = json.loads(line)
            self.killed |= record["killed"]
            self.unfinished |= record["killed"] or record["outcome"] == "missing"
        return line

    def _carry_out(self, order: Order) -> bytes | None:
        order.launch.shards = self._shards
        with self._slots:
            self._news.starting(order)
            line = self._worker_for(order).carry_out(order)
        self._news.finished()
        self.lost = _WORKER_ENDED if line is None else self.lost
        return line

    @property
    def count(self) -> int:
        return len(self._lines)

    def _keep(self, key: str, line: bytes) -> None:
        self._lines[key] = line
        ending = from_tagged(line).ending
        self.killed |= ending.killed  # With more memory it may finish.
        if ending.killed or ending.outcome == "missing":
            self.unfinished = True
            return
        with self._lock:
            self._writer.add_record(line.decode().rstrip("\n"))

    def _worker_for(self, order: Order) -> "Worker":
        """One for each way of importing TensorFlow."""
        script, setting = order.launch.script, order.launch.setting
        way = setting["env"], setting["onednn"], script.variant if script.may_set_variables else ""
        with self._lock:
            if way not in self._workers:
                self._workers[way] = self._start_worker(setting["env"])
                self.callback(self._workers[way].close)
            return self._workers[way]


class Worker:
    """The other end of the pipe is `runner/forks/server.py`, in the Python under test."""

    def __init__(self, python: str, slots: int, libraries: list[str]) -> None:
        command = [python, str(LAUNCHER), "serve", str(slots), *libraries]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._waiting: dict[str, Future[bytes | None]] = {}
        self._writing = threading.Lock()
        self._ended = False
        threading.Thread(target=self._read, daemon=True).start()

    def carry_out(self, order: Order) -> bytes | None:
        """The answer, unless the worker ends first."""
        assert self._process.stdin is not None
        answer = self._waiting[order.key] = Future()
        with self._writing, contextlib.suppress(BrokenPipeError, ValueError):
            self._process.stdin.write(to_tagged(order).encode() + b"\n")
            self._process.stdin.flush()
        return None if self._ended and not answer.done() else answer.result()

    def _read(self) -> None:
        for line in self._process.stdout or ():
            if line.endswith(b"\n"):
                self._waiting.pop(store.key_of(line)).set_result(store.as_unicode(line))
        self._ended = True
        for answer in list(self._waiting.values()):
            answer.set_result(None)

    def close(self) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.close()
        self._process.wait()
