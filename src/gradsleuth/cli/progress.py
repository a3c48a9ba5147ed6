"""What the command shows while the workflow runs: the stage, the time left, and the first fault."""

import contextlib
import datetime
import subprocess
import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from gradsleuth.results import progress_log
from gradsleuth.scheduling.study import Study

_EXPECTED_EXPERIMENTS = {
    False: 10,
    True: 3,
}  # The processes that a diagnosis starts for a healthy script, by `thorough`.


def follow(workflow: "subprocess.Popen[bytes]", study: Study, runs: int, deadline: float) -> bool:
    """Tells whether the workflow ended before the deadline."""
    console, counter = Console(stderr=True), _ProgressCounter(study, runs)
    columns = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn(), TextColumn("{task.fields[left]}")
    with Progress(
        *columns, console=console, transient=True, auto_refresh=False, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(counter.stage, total=1, left="")
        while workflow.poll() is None and time.monotonic() < deadline:
            counter.update()
            left = min(counter.seconds_left, deadline - time.monotonic())
            text = f"about {datetime.timedelta(seconds=round(left))} left" if counter.done else ""
            bar.update(task, description=counter.stage, completed=counter.share, left=text, refresh=True)
            with contextlib.suppress(subprocess.TimeoutExpired):
                workflow.wait(0.25)
    return workflow.poll() is not None


class _ProgressCounter:
    def __init__(self, study: Study, runs: int) -> None:
        self.stage, self.done = "Observing", 0
        self._study = study
        self._expected = runs + len(study.places) * sum(
            _EXPECTED_EXPERIMENTS[study.is_thorough(slug)] * len(one.file.variants)
            for slug, one in study.scenarios.items()
        )
        self._experiments, self._announced = 0, False
        self._reader = progress_log.Reader()
        self._started = self._last_done = time.monotonic()

    @property
    def share(self) -> float:
        return self.done / max(self._expected, self.done + 1)

    @property
    def seconds_left(self) -> float:
        pace = (self._last_done - self._started) / max(self.done, 1)
        return max(1, pace * max(self._expected - self.done, 1) - (time.monotonic() - self._last_done))

    def update(self) -> None:
        runs = 0
        for slug in self._study.scenarios:
            with contextlib.suppress(OSError):
                for file in (self._study.folder.scenario(slug) / progress_log.FOLDER).iterdir():
                    if file.suffix != progress_log.SUFFIX:
                        runs += file.stat().st_size  # A `run` job adds a byte for each run.
                        continue
                    for item in self._reader.unread(file):
                        self.stage = item.get("stage", self.stage)
                        self._experiments += item.get("done", 0)
                        if "fault" in item and not self._announced:
                            self._announce(slug, item["variant"], item["fault"])
        if runs + self._experiments > self.done:
            self.done, self._last_done = runs + self._experiments, time.monotonic()

    def _announce(self, slug: str, variant: str, fault: str) -> None:
        from gradsleuth.aggregation import verdict
        from gradsleuth.diagnosis.wording import Diagnosed
        from gradsleuth.report import terminal

        plan, finding = self._study.plan(slug), Diagnosed.model_validate_json(fault)
        script = next(script for script in plan.scripts if script.variant == variant)
        if not verdict.is_ignored(finding, script, plan.ignore + plan.scenario.file.variants[variant].ignore):
            verdict.locate(finding, plan, script)
            terminal.print_early(finding, plan.shown_paths[variant])
            self._announced = True
