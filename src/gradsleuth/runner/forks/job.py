"""A `run` job: does the runs of the matrix that are missing."""

from __future__ import annotations

import functools
import json
import os
import signal
import sys
import traceback
from pathlib import Path
from typing import Callable

from ...records import NEEDS_MEMORY, Limits, PlannedRun, Run, Script, own_failure, store, to_json
from ...records.experiments import Launch
from .. import gpus, machine
from ..reads import reuse
from . import forks, journal, recording


def main(plan_file: str, name: str, done_file: str, slots: str, attempt: str) -> None:
    machine.end_with_parent(signal.SIGTERM)
    with forks.worker(int(slots)) as scratch:
        Job(Path(plan_file), int(slots), int(attempt), scratch).run(name)
        store.write_atomically(Path(done_file), "")


class Job:
    def __init__(self, plan_file: Path, slots: int, attempt: int, scratch: Path) -> None:
        self.plan = json.loads(plan_file.read_bytes())
        self.folder = plan_file.resolve().parent
        self.shards = self.folder / "shards"
        self.scripts = {script["variant"]: Script(**script) for script in self.plan["scripts"]}
        self.limits = Limits(**self.plan["limits"])
        self.has_forks = not self.plan["effort"]["all_cold"]
        self.slots = slots
        self.scratch = scratch
        self.will_be_retried = attempt <= self.plan["retries"]

    def run(self, name: str) -> None:
        planned = [PlannedRun(**run) for run in self.plan["runs"] if run["job"] == name]
        finished = self._stored(planned, lambda run: not self._worth_retrying(run))
        missing = [run for run in planned if run.key not in finished]
        self._progress(name, len(planned) - len(missing), reset=True)
        if not missing:
            return
        device = missing[0].setting["device"]
        self.slots = self.slots if device == "cpu" else 1
        with gpus.assigned(device, self.plan["cluster"]) as no_gpu:
            keeper = self._keeper(device)
            all_cold = all(run.cold for run in missing)
            scouted = functools.lru_cache(maxsize=None)(lambda variant: {} if all_cold else self._scout(variant))
            imports: dict[str, list[PlannedRun]] = {}  # Runs that agree on what is fixed at import share one.
            for run in missing:
                reason = recording.cannot_apply(run.setting)
                if reason or no_gpu:
                    keeper.skip(run, self.scripts[run.variant], reason or str(no_gpu), gpu_unusable=not reason)
                    self._progress(name, 1)
                else:
                    imports.setdefault(to_json([run.setting["onednn"], scouted(run.variant)]), []).append(run)
            served = [
                _in_subprocess(functools.partial(self._serve, runs, scouted(runs[0].variant)))
                for runs in imports.values()
            ]
        if not all(served):
            sys.exit("gradsleuth: the worker failed")
        if self.will_be_retried and self._stored(missing, lambda run: run.killed):
            sys.exit(NEEDS_MEMORY)

    def _stored(self, planned: list[PlannedRun], wanted: Callable[[Run], bool]) -> set[str]:
        """The keys of the planned runs whose last record is wanted."""
        return {key for key, run in reuse.whole_runs(self.shards, {run.key for run in planned}).items() if wanted(run)}

    def _worth_retrying(self, run: Run) -> bool:
        return run.gpu_unusable or reuse.says_nothing_final(run, self.limits.timeout)

    def _scout(self, variant: str) -> dict[str, str]:
        return forks.scout(Launch(self.scripts[variant], {}, self.limits), self.scratch)

    def _serve(self, runs: list[PlannedRun], variables: dict[str, str]) -> None:
        keeper = self._keeper(runs[0].setting["device"])
        pool = forks.Forks(self.slots, self.scratch, runs[0].setting["onednn"])
        runs = sorted(runs, key=lambda run: not run.cold)
        try:
            while runs and runs[0].cold and pool.free_slots > 1:  # They run while we import.
                self._start(pool, keeper, runs.pop(0))
            if not all(run.cold for run in runs):
                pool.preload({name for run in runs for name in self.scripts[run.variant].imports}, variables, ".setup")
            for run in runs:
                pool.wait_for_a_slot()
                self._start(pool, keeper, run)
            pool.wait_for_all()
        finally:
            pool.abandon()

    def _keeper(self, device: str) -> recording.Keeper:
        return recording.Keeper(self.folder, device, self.plan["probe"])

    def _start(self, pool: forks.Forks, keeper: recording.Keeper, run: PlannedRun) -> None:
        script = self.scripts[run.variant]

        def keep(result: journal.Exit) -> None:
            keeper.keep(run, script, result)
            self._progress(run.job, 1)

        if keeper.skip_if_futile(run, script):
            self._progress(run.job, 1)
        else:
            is_control = run.cold and self.has_forks
            pool.start(Launch(script, run.setting, run.within(self.limits), run.cold, is_control=is_control), keep)

    def _progress(self, job: str, runs: int, reset: bool = False) -> None:
        """The file's size is the number of finished runs."""
        (self.folder / "progress").mkdir(exist_ok=True)
        with (self.folder / "progress" / job).open("wb" if reset else "ab") as marks:
            marks.write(b"." * runs)


def _in_subprocess(work: Callable[[], None]) -> bool:
    """Tells whether it went well."""
    sys.stdout.flush()
    pid = os.fork()
    if pid == 0:
        status = 1
        try:
            machine.end_with_parent(signal.SIGTERM)
            work()
            status = 0
        except OSError as error:
            print(f"gradsleuth: {error}", file=sys.stderr)
        except Exception as error:
            traceback.print_exc()
            print(f"gradsleuth: {own_failure(error)}", file=sys.stderr)
        finally:
            sys.stderr.flush()
            os._exit(status)
    return os.waitpid(pid, 0)[1] == 0
