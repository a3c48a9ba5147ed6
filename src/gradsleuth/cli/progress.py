"""What the command shows while the workflow runs: the stage, the time left, and the first fault."""

import contextlib
import datetime
import subprocess
import sys
import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from gradsleuth.results import progress_log
from gradsleuth.scheduling.study import Study

# The processes that a diagnosis starts for a healthy script, by `thorough`.
_EXPECTED_EXPERIMENTS = {False: 8, True: 3}
_EXPERIMENTS_FOR_A_FAULT = 6  # More, to explain it and to try a patch.
_LOG_SECONDS = 5.0, 60.0  # The least and the most time between two lines of a log.


def follow(workflow: "subprocess.Popen[bytes]", study: Study, runs: int, deadline: float) -> bool:
    """Tells whether the workflow ended before the deadline."""
    console, counter = Console(stderr=True), _ProgressCounter(study, runs)
    columns = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn(), TextColumn("{task.fields[left]}")
    with Progress(
        *columns, console=console, transient=True, auto_refresh=False, disable=not console.is_terminal
    ) as bar:
        task, log = bar.add_task(counter.stage, total=1, left=""), _Log()
        while workflow.poll() is None and time.monotonic() < deadline:
            counter.update()
            left = min(counter.seconds_left, deadline - time.monotonic())
            text = f"about {_clock(left)} left" if counter.done else ""
            if not console.is_terminal:
                log.offer(counter.stage, text)
            bar.update(task, description=counter.stage, completed=counter.share, left=text, refresh=True)
            with contextlib.suppress(subprocess.TimeoutExpired):
                workflow.wait(0.25)
    return workflow.poll() is not None


def _clock(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))


class _Log:
    """Where no bar can be drawn, a line goes to standard error when the stage changes, and once a minute."""

    def __init__(self) -> None:
        self._started = self._written = time.monotonic()
        self._shown = "", False

    def offer(self, stage: str, left: str) -> None:
        now, (least, most) = time.monotonic(), _LOG_SECONDS
        if now - self._written >= (most if (stage, bool(left)) == self._shown else least):
            self._written, self._shown = now, (stage, bool(left))
            line = ", ".join(filter(None, [f"[{_clock(now - self._started)}] {stage}", left]))
            print(line, file=sys.stderr, flush=True)


class _ProgressCounter:
    def __init__(self, study: Study, runs: int) -> None:
        self.stage, self.done = "Observing", 0
        self._study = study
        self._expected = runs + len(study.places) * sum(
            _EXPECTED_EXPERIMENTS[study.is_thorough(slug)] * len(one.file.variants)
            for slug, one in study.scenarios.items()
        )
        self._experiments, self._announced = 0, False
        self._faulty: set[tuple[str, str]] = set()
        self._reader = progress_log.Reader()
        self._started = self._last_done = time.monotonic()
        self._first_done = self._started, 0  # When the first runs had ended, and how many.

    @property
    def _to_do(self) -> int:
        return max(self._expected + _EXPERIMENTS_FOR_A_FAULT * len(self._faulty) - self.done, 1)

    @property
    def share(self) -> float:
        return self.done / (self.done + self._to_do)

    @property
    def seconds_left(self) -> float:
        """The time to the first run's end includes the start and the import, so it counts only until the next."""
        first_at, first = self._first_done
        since, runs = (first_at, self.done - first) if self.done > first else (self._started, self.done + 1)
        pace = (self._last_done - since) / runs
        running = min(time.monotonic() - self._last_done, pace / 2)  # An overdue run brings the end no closer.
        return max(1, pace * self._to_do - running)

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
                        if "fault" in item:
                            self._faulty.add((slug, item["variant"]))
                            self._announced = self._announced or self._announce(slug, item["variant"], item["fault"])
        if runs + self._experiments > self.done:
            self.done, self._last_done = runs + self._experiments, time.monotonic()
            if not self._first_done[1]:
                self._first_done = self._last_done, self.done

    def _announce(self, slug: str, variant: str, fault: str) -> bool:
        """Prints it, unless the user has silenced or accepted it."""
        from gradsleuth.aggregation import verdict
        from gradsleuth.diagnosis import silencing
        from gradsleuth.diagnosis.wording import Diagnosed
        from gradsleuth.report import terminal
        from gradsleuth.results import recognition

        plan, finding = self._study.plan(slug), Diagnosed.model_validate_json(fault)
        script = next(script for script in plan.scripts if script.variant == variant)
        verdict.locate(finding, plan, script)
        recognition.mark_accepted([finding], plan.baseline.get(variant, []))
        if finding.accepted or silencing.is_ignored(finding, script, plan.ignored_in(script)):
            return False
        terminal.print_early(finding, plan.shown_paths[variant])
        return True
