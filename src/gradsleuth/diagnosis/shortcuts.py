"""A fault in the values of a later phase may come from our having left an earlier loop before its end."""

import dataclasses
from collections.abc import Callable

from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import Observation
from gradsleuth.records.experiments import Lost, Rerun
from gradsleuth.results.rows import Row

_SECONDS = 15.0  # For the one run that leaves no loop.


def confirmed(
    finding: Diagnosed, subject: Subject, row: Row, seen: Observation, shows: Callable[[Row], object]
) -> Diagnosed:
    """It becomes a note if a run with whole loops gets as far, and `shows` nothing."""
    if seen.after_leaving is None or finding.severity != "fault":
        return finding
    limits = dataclasses.replace(
        subject.limits, leave_loops=False, timeout=min(subject.limits.timeout, _SECONDS), max_tensor_bytes=0
    )
    limits.until_end = row.planned.watches
    answer = subject.ask(row, Rerun(), limits=limits)
    steps = [] if isinstance(answer, Lost) else [other for other in answer.observations if other.call == seen.call]
    updates = [] if isinstance(answer, Lost) else answer.updates
    loop = f"the loop on line {seen.after_leaving.line}"
    if shows(Row(row.planned, dataclasses.replace(row.run, observations=steps, updates=updates))):
        return finding
    has_ended = row.planned.watches and not isinstance(answer, Lost) and answer.ending.outcome == "ok"
    if has_ended or any(other.step >= seen.step and not other.built_only for other in steps):
        finding.severity = "note"
        finding.evidence += f" That happens only if {loop} is left early: a run with all of its steps did not show it."
    else:
        finding.evidence += f" To get here in time, {loop} was left early. Raise --max-steps to run more of it."
    return finding
