"""Where a diagnosis gets its runs and experiments."""

import contextlib
import functools
import subprocess
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import Ending, PlannedRun, Run, Script, from_tagged, store, to_tagged
from gradsleuth.records.experiments import Answer, Launch, Lost, Order, RunOrder
from gradsleuth.results.progress_log import ProgressLog
from gradsleuth.results.rows import Row
from gradsleuth.results.stored import StoredScenario
from gradsleuth.runner import gpus
from gradsleuth.scheduling import receipts
from gradsleuth.scheduling.snakemake_jobs import LAUNCHER
from gradsleuth.scheduling.study import Place

TRACING_SLOWDOWN = 4
Ask = Callable[[Order], Answer | Lost]
WORKER_ENDED = "the worker ended early; the same command does what is missing"


class Archive:
    """Serves a diagnosis from what is stored, and starts nothing. Any other answer is `Lost`, and run `missing`."""

    slots = 1

    def __init__(self, stored: StoredScenario) -> None:
        self.stored = stored
        self.answers = dict(store.stored_lines(stored.shards, "answers"))

    def ask(self, order: Order) -> Answer | Lost:
        line = self.answers.get(order.key)
        return from_tagged(line) if line else Lost(self.stored.why_missing)

    def request(self, script: Script, runs: list[PlannedRun]) -> None:
        """Adds the rows of these runs to the scenario."""
        self.stored.add(list(map(self.stored.find, runs)))

    def announce(self, script: Script, fault: Diagnosed) -> None:
        """Only a job has a command that waits for its first fault."""


class Lab(Archive, contextlib.ExitStack):
    """An archive that does what is missing, in the place of its job.

    Each order has a key made of all that its result depends on. The result is stored under that key, so a worker
    starts only for a new one. Threads may ask side by side, and two that ask for the same experiment share it.
    """

    def __init__(self, stored: StoredScenario, place: Place, python: str, slots: int, output: Path) -> None:
        Archive.__init__(self, stored)
        contextlib.ExitStack.__init__(self)
        self.slots = slots if place.device == "cpu" else 1
        self.requested: list[PlannedRun] = []
        self.killed = False  # With more memory, a run or experiment may finish.
        self.unfinished = False  # One was ended from outside, so its result is not final.
        self.lost_a_worker = False
        self._place, self._output = place, output
        self._pythons = stored.plan.pythons | {place.env: python}
        self._progress = ProgressLog(stored.folder, f"{output.stem}-{place.slug}")
        self._writer = store.ShardWriter(stored.shards, "answers")
        self._workers: dict[tuple[str, ...], Worker] = {}
        self._turns: dict[str, threading.Lock] = {}
        self._free_slots = threading.Semaphore(self.slots)
        self._lock = threading.Lock()

    def ask(self, order: Order) -> Answer | Lost:
        with self._turns.setdefault(order.key, threading.Lock()):
            if order.key not in self.answers:
                line = self._carry_out(order)
                if line is None:
                    return Lost(WORKER_ENDED)
                self.stored.find_new_blobs()
                self.answers[order.key] = line
                if self._is_final(from_tagged(line).ending):
                    with self._lock:
                        self._writer.add_record(line.decode().rstrip("\n"))
        return super().ask(order)

    def request(self, script: Script, runs: list[PlannedRun]) -> None:
        with self._lock:
            self.requested += runs
            receipts.write(self._output, receipts.Receipt(runs=self.requested))
        with ThreadPoolExecutor(len(runs)) as threads:
            self.stored.add(list(threads.map(functools.partial(self._run, script), runs)))
        self.stored.find_new_blobs()

    def announce(self, script: Script, fault: Diagnosed) -> None:
        self._progress.found(script.variant, fault.model_dump_json(exclude={"run_ids", "shrunk"}))

    def _run(self, script: Script, run: PlannedRun) -> Row:
        row, plan = self.stored.find(run), self.stored.plan
        if not self.stored.is_final(row):
            is_control = run.cold and not plan.effort.all_cold
            launch = Launch(script, run.setting, run.within(plan.limits), run.cold, is_control=is_control)
            order = RunOrder(run.key, launch, run, str(self.stored.folder.resolve()), plan.probe)
            row = self.stored.row_of(run, self._carry_out(order))
            self._is_final(row.run)
        return row

    def _is_final(self, ending: Ending | Run) -> bool:
        """It also remembers if not."""
        unfinished = ending.killed or ending.outcome == "missing"
        with self._lock:
            self.killed |= ending.killed
            self.unfinished |= unfinished
        return not unfinished

    def _carry_out(self, order: Order) -> bytes | None:
        order.launch.shards = str(self.stored.shards.resolve())
        with self._free_slots:
            self._progress.starting(order)
            line = self._worker_for(order).carry_out(order)
        self._progress.finished()
        if line is None:
            self.lost_a_worker = True
        return line

    def _worker_for(self, order: Order) -> "Worker":
        """One for each way of importing TensorFlow."""
        script, setting, plan = order.launch.script, order.launch.setting, self.stored.plan
        way = setting["env"], setting["onednn"], script.variant if script.may_set_variables else ""
        with self._lock:
            if not self._workers and (no_gpu := self.enter_context(gpus.assigned(self._place.device, plan.cluster))):
                raise OSError(f"cannot diagnose here: {no_gpu}")
            if way not in self._workers:
                libraries = sorted({name for one in plan.scripts for name in one.imports})
                self._workers[way] = Worker(self._pythons[setting["env"]], self.slots, libraries)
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
