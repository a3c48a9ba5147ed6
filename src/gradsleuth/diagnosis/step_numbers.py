"""Gives a finding the step numbers of the script itself, where that resumes a training instead of starting at 1."""

import re

from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.results.rows import Row

_STEPS = re.compile(r"\b([Ss]teps? )(\d+)(?:( to )(\d+))?\b")


def steps_before(row: Row, call: str) -> int:
    """What to add to the steps of this call: by the variable of its loop, or else by its optimizer's count."""
    steps = [seen for seen in row.observations.values() if seen.call == call and not seen.built_only]
    if not steps or steps[0].loop_start > 1:
        return steps[0].loop_start - 1 if steps else 0
    weights = {gradient.weight for gradient in steps[0].gradients}
    counted = [update for update in row.run.updates if update.iteration is not None]
    first = next((u for u in counted if u.time > steps[0].time and not weights.isdisjoint(u.weights)), None)
    # An optimizer that has served an earlier phase of this run has counted only the steps that we let it take.
    if first is None or any(other.optimizer == first.optimizer and other.time < first.time for other in counted):
        return 0
    return max(0, (first.iteration or 0) - steps[0].step)


def renumber(finding: Diagnosed, rows: list[Row]) -> None:
    call = finding.at.rpartition("@")[0]
    before = next(filter(None, (steps_before(row, call) for row in rows)), 0)
    if not before or finding.is_a_difference:  # A comparison pairs the steps of two programs in its own way.
        return

    def shifted(match: re.Match[str]) -> str:
        words, first, to, last = match.groups()
        return f"{words}{int(first) + before}" + (f"{to}{int(last) + before}" if to else "")

    finding.message, finding.evidence = _STEPS.sub(shifted, finding.message), _STEPS.sub(shifted, finding.evidence)
    if finding.step is not None:
        finding.step += before
        finding.facts = {**finding.facts, "steps_before": before}
