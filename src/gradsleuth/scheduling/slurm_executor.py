"""Snakemake's SLURM executor, made to last on a busy cluster.

The plugin waits for ever on a job that preemption cancelled or that SLURM has forgotten, drops its jobs if a status
query fails, and counts a refusal under a submit limit as a failure of the job.
"""

import collections
import os
import re
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from snakemake_executor_plugin_slurm import Executor
from snakemake_executor_plugin_slurm.job_status_query import query_job_status, query_job_status_squeue

from gradsleuth.config.slurm import SUBMIT_LIMIT

_FORGOTTEN = "FORGOTTEN"
_MAY_BE_FINAL = ("PREEMPTED", "NODE_FAIL", _FORGOTTEN)


class PatientExecutor(Executor):  # type: ignore[misc]
    _held: "collections.deque[Any]"  # Jobs to submit again as they were, with no retry spent.

    @classmethod
    def take_over(cls, executor: Any) -> None:
        """Snakemake makes the executor itself, and a plugin of our own would rename every option in a profile."""
        executor._held = collections.deque()
        executor.__class__ = cls

    def run_job(self, job: Any) -> None:
        for file in job.output:  # The job would remove them as it starts. If it never does, they must not pass for its.
            Path(file).unlink(missing_ok=True)
        super().run_job(job)

    def report_job_success(self, job_info: Any) -> None:
        job_info.aux["ended"] = True
        super().report_job_success(job_info)

    def report_job_error(self, job_info: Any, msg: str | None = None, **more: Any) -> None:
        if job_info.external_jobid is None and (limit := re.search(SUBMIT_LIMIT, msg or "")):
            self.logger.warning(f"Job {job_info.job.jobid} waits until SLURM takes more jobs ({limit[0]}).")
            self._held.append(job_info.job)
            return
        job_info.aux = (job_info.aux or {}) | {"ended": True}
        super().report_job_error(job_info, msg=msg, **more)

    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        async for _ in super().check_active_jobs(active_jobs):
            pass
        waiting = [one for one in active_jobs if not one.aux.get("ended")]
        states = await self._states() if waiting else None
        for one in waiting:
            state = None if states is None else states.get(one.external_jobid, _FORGOTTEN)
            # A job that SLURM requeues passes through such a state, so it has to be seen twice.
            if state in _MAY_BE_FINAL and one.aux.get("state") in _MAY_BE_FINAL:
                self._settle(one, preempted="PREEMPTED" in (state, one.aux["state"]))
            else:
                one.aux["state"] = state
                yield one
        if self._held or any(one.aux.get("state") in _MAY_BE_FINAL for one in waiting):
            # The plugin's pauses grow to three minutes while nothing ends.
            self.next_seconds_between_status_checks = self.workflow.executor_settings.init_seconds_before_status_checks
        self._submit_held()

    async def _states(self) -> dict[str, str] | None:
        """None if SLURM does not answer. Hidden partitions and other clusters count, or their jobs would seem gone."""
        everywhere = " --all" + " --clusters=all" * bool(self._submitted_job_clusters)
        states: dict[str, str] | None
        states, _ = await query_job_status(query_job_status_squeue(self.run_uuid) + everywhere, self.logger)
        return states

    def _settle(self, one: Any, preempted: bool) -> None:
        if all(map(os.path.exists, one.job.output)):  # Each is written whole, as the last thing that a job does.
            self.report_job_success(one)
        elif preempted:
            self.logger.warning(f"SLURM job {one.external_jobid} was preempted, and is submitted again.")
            self._held.append(one.job)
        else:
            self.report_job_error(one, msg=f"SLURM job {one.external_jobid} has ended without its output. ")

    def _submit_held(self) -> None:
        """Until one is refused, and so comes back."""
        while self._held:
            count = len(self._held)
            self.run_job(self._held.popleft())
            if len(self._held) >= count:
                return
