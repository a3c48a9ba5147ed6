"""Where a diagnosis gets its runs and experiments."""

import contextlib
import functools
import os
import subprocess
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import Ending, ImportsWith, PlannedRun, Run, Script, from_tagged, store, to_json, to_tagged
from gradsleuth.records.experiments import Answer, Launch, Lost, Order, RunOrder
from gradsleuth.results.progress_log import ProgressLog
from gradsleuth.results.rows import Row
from gradsleuth.results.stored import StoredScenario
from gradsleuth.runner import gpus, machine
from gradsleuth.runner.reads import reuse
from gradsleuth.scheduling import receipts
from gradsleuth.scheduling.snakemake_jobs import LAUNCHER
from gradsleuth.scheduling.study import Place

TRACING_SLOWDOWN = 4
Ask = Callable[[Order], Answer | Lost]
WORKER_ENDED = "the worker ended early; the same command does what is missing"


class Archive:
    """Serves a diagnosis from what is stored, and starts nothing. Any other answer is `Lost`, and run `missing`."""

    slots = 1
    traces_early = True  # It costs an archive nothing. A lab does so only until the command has its first fault.

    def __init__(self, stored: StoredScenario) -> None:
        self.stored = stored
        self.answers = dict(store.stored_lines(stored.shards, "answers"))

    def ask(self, order: Order) -> Answer | Lost:
        line = self.answers.get(order.key)
        return from_tagged(line) if line else Lost(self.stored.why_missing)

    def request(self, script: Script, runs: list[PlannedRun]) -> None:
        """Adds the rows of these runs to the scenario."""
        self.stored.add(list(map(self.stored.find, runs)))

    def rows_aside(self, script: Script, runs: list[PlannedRun]) -> list[Row]:
        """Runs of a script that is no variant of the scenario, such as a patched one."""
        return list(map(self.stored.find, runs))

    def announce(self, script: Script, fault: Diagnosed) -> None:
        """Tells the command of a fault at once."""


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
        self._has_device = False
        self._place, self._output = place, output
        self._pythons = stored.plan.pythons | {place.env: python}
        self._progress = ProgressLog(stored.folder, f"{output.stem}-{place.slug}")
        self._writer = store.ShardWriter(stored.shards, "answers")
        self._workers: dict[tuple[str, ...], Worker] = {}
        self._scouted: dict[tuple[str, str], ImportsWith] = {}  # By environment and variant.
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

    def do_planned_runs(self) -> None:
        """Those of this place that were left to the diagnosis, because no `run` job came before it."""
        stored, plan = self.stored, self.stored.plan
        here = [run for run in plan.runs if Place.of(run.setting) == self._place]
        markers = {job: receipts.run_marker(stored.folder, job) for job in {run.job for run in here}}
        left = {job: marker for job, marker in markers.items() if not marker.exists()}
        if not left:
            return
        earlier = reuse.whole_runs(stored.shards, {run.key for run in here})
        final = {key for key, run in earlier.items() if not reuse.says_nothing_final(run, plan.limits.timeout)}
        scripts = {script.variant: script for script in plan.scripts}
        orders = [self._order(scripts[run.variant], run) for run in here if run.job in left and run.key not in final]
        with ThreadPoolExecutor(self.slots) as threads:
            list(threads.map(lambda order: bool(self._carry_out(order)), orders))
        stored.read_runs()
        stored.find_new_blobs()
        if not self.lost_a_worker:
            for marker in left.values():
                store.write_atomically(marker, "")

    def request(self, script: Script, runs: list[PlannedRun]) -> None:
        with self._lock:
            self.requested += runs
            receipts.write(self._output, receipts.Receipt(runs=self.requested))
        self.stored.add(self.rows_aside(script, runs))

    def rows_aside(self, script: Script, runs: list[PlannedRun]) -> list[Row]:
        with ThreadPoolExecutor(len(runs)) as threads:
            rows = list(threads.map(functools.partial(self._run, script), runs))
        self.stored.find_new_blobs()
        return rows

    def announce(self, script: Script, fault: Diagnosed) -> None:
        self.traces_early = False
        self._progress.found(script.variant, fault.model_dump_json(exclude={"run_ids", "shrunk"}))

    def _run(self, script: Script, run: PlannedRun) -> Row:
        row = self.stored.find(run)
        if not self.stored.is_final(row):
            row = self.stored.row_of(run, self._carry_out(self._order(script, run)))
            self._is_final(row.run)
        return row

    def _order(self, script: Script, run: PlannedRun) -> RunOrder:
        plan = self.stored.plan
        is_control = run.cold and not plan.effort.all_cold
        launch = Launch(script, run.setting, run.within(plan.limits), run.cold, is_control=is_control)
        return RunOrder(run.key, launch, run, str(self.stored.folder.resolve()), plan.probe)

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
        setting, plan = order.launch.setting, self.stored.plan
        with self._lock:
            if not self._has_device:
                if no_gpu := self.enter_context(gpus.assigned(self._place.device, plan.cluster)):
                    raise OSError(f"cannot diagnose here: {no_gpu}")
                self._has_device = True
        imports_with = self._imports_with(order.launch)
        way = setting["env"], setting["onednn"], to_json(imports_with)
        with self._lock:
            if way not in self._workers:
                libraries = sorted({name for one in plan.scripts for name in one.imports})
                self._workers[way] = Worker(self._pythons[setting["env"]], self.slots, libraries, imports_with)
                self.callback(self._workers[way].close)
            return self._workers[way]

    def _imports_with(self, launch: Launch) -> ImportsWith:
        """The variables that the script sets before it imports TensorFlow."""
        script, env = launch.script, launch.setting["env"]
        if not script.may_set_variables:
            return ImportsWith({})
        with self._turns.setdefault(f"scout {script.variant}", threading.Lock()):
            if (env, script.variant) not in self._scouted:
                request = to_tagged(Launch(script, {}, self.stored.plan.limits)).encode()
                scout = subprocess.run([self._pythons[env], LAUNCHER, "scout"], input=request, stdout=subprocess.PIPE)
                # Without them the runs are still right: a fork that finds other variables starts again, cold.
                self._scouted[env, script.variant] = ImportsWith({}) if scout.returncode else from_tagged(scout.stdout)
            return self._scouted[env, script.variant]


class Worker:
    """The other end of the pipe is `runner/forks/server.py`, in the Python under test."""

    def __init__(self, python: str, slots: int, libraries: list[str], imports_with: ImportsWith) -> None:
        command = [python, str(LAUNCHER), "serve", str(slots), *libraries]
        variables = {**machine.HUGE_PAGES, **os.environ}
        self._process = subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._waiting: dict[str, Future[bytes | None]] = {}
        self._writing = threading.Lock()
        self._ended = False
        self._send(imports_with)
        threading.Thread(target=self._read, daemon=True).start()

    def carry_out(self, order: Order) -> bytes | None:
        """The answer, unless the worker ends first."""
        answer = self._waiting[order.key] = Future()
        self._send(order)
        return None if self._ended and not answer.done() else answer.result()

    def _send(self, record: Order | ImportsWith) -> None:
        assert self._process.stdin is not None
        with self._writing, contextlib.suppress(BrokenPipeError, ValueError):
            self._process.stdin.write(to_tagged(record).encode() + b"\n")
            self._process.stdin.flush()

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
