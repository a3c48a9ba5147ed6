"""How a workflow ends: with a summary, a report of what finished, or a refusal.

Every job loads this with the Snakefile, so the heavy imports wait until they are needed.
"""

import atexit
import os
import sys
from pathlib import Path
from typing import NoReturn

from gradsleuth.config.errors import InputError
from gradsleuth.records import secrets
from gradsleuth.scheduling import protection, snakemake_jobs
from gradsleuth.scheduling.folder import ResultFolder
from gradsleuth.scheduling.study import LAUNCH_FOLDER, Study

USAGE_ERROR = 2


def refuse(error: InputError) -> NoReturn:
    print(f"error: {secrets.mask(str(error))}", file=sys.stderr, flush=True)
    os._exit(USAGE_ERROR)  # Snakemake would dress any exception, SystemExit too, in a traceback.


def refuse_unless_accepted(study: Study) -> None:
    """`gradsleuth check` has asked already: SLURM for its jobs, or this machine for its sandbox."""
    if LAUNCH_FOLDER in os.environ:
        return
    try:
        for line in (snakemake_jobs.require_acceptance if study.execution().cluster else protection.require)(study):
            print(line, file=sys.stderr)
    except InputError as error:
        refuse(error)


def summarise_at_exit(folder: ResultFolder) -> None:
    """After Snakemake's own last lines. `gradsleuth check` prints the summary itself."""

    def summarise() -> None:
        from gradsleuth.report import terminal

        terminal.print_summary(folder, brief=True)

    if LAUNCH_FOLDER not in os.environ and folder.report.exists():
        atexit.register(summarise)


def report_what_finished(folder: ResultFolder, plans: list[str], why_missing: str | None = None) -> None:
    """Snakemake runs no rule that depends on a lost job, so the report with the gap is made here."""
    from gradsleuth.aggregation.aggregate import write_results
    from gradsleuth.diagnosis import job
    from gradsleuth.report.page import write_report
    from gradsleuth.results.rows import LOST

    try:
        # An earlier study's results must not pass for this one's.
        for stale in (folder.findings, folder.runs, folder.report):
            stale.unlink(missing_ok=True)
        write_results(folder, (job.collect(Path(plan), why_missing or LOST) for plan in plans))
        write_report(folder)
    except (OSError, InputError) as error:
        print(f"error: no report could be written: {error}", file=sys.stderr)
    else:
        summarise_at_exit(folder)
