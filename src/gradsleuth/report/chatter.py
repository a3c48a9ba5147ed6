"""Keeps Snakemake's account of each job in its log file, and shows progress in its place.

Its own `--quiet` would empty the log file too, and hide the errors of jobs.
"""

import logging
import sys
from collections.abc import Callable
from typing import Any

_STEPS_WITHOUT_A_TERMINAL = 5  # Each is a line of its own there.


class _Console(logging.Filter):
    def __init__(self, when_idle: Callable[[], None]) -> None:
        super().__init__()
        self._when_idle, self._is_running, self._shown = when_idle, False, 0

    def filter(self, record: logging.LogRecord) -> bool:
        event, text = getattr(record, "event", None), str(record.msg)
        self._is_running |= event == "run_info"
        if event == "progress":
            self._show(vars(record)["done"], vars(record)["total"])
        elif text.startswith("Nothing to be done"):
            self._when_idle()
        is_news = text.startswith("Complete log") or not (self._is_running or event)
        return record.levelno > logging.INFO or is_news

    def _show(self, done: int, total: int) -> None:
        step = done * _STEPS_WITHOUT_A_TERMINAL // total
        rewrites = sys.stderr.isatty() and done < total
        if rewrites or step > self._shown:
            print(f"{done} of {total} jobs are done.", end="\r" if rewrites else "\n", file=sys.stderr, flush=True)
        self._shown = step


def keep_in_the_log(workflow: Any, when_idle: Callable[[], None]) -> None:
    """Not for those who ask for the details, nor in a job's own Snakemake, whose output is a log already."""
    output = workflow.output_settings
    if workflow.is_main_process and not (output.dryrun or output.verbose or output.printshellcmds):
        for handler in logging.getLogger("snakemake.logging").handlers:
            if handler.name == "DefaultStreamHandler":
                handler.addFilter(_Console(when_idle))
