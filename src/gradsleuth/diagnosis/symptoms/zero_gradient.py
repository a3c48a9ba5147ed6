"""A gradient that is zero, or rounding noise, while the loss is not at a minimum."""

from collections import defaultdict
from collections.abc import Iterator

from gradsleuth import thresholds
from gradsleuth.diagnosis import shortcuts, trips, wording
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.tracer import Tracer
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import Gradient, Observation
from gradsleuth.records.evidence import Evidence
from gradsleuth.records.experiments import Failed, FindDeadSignal
from gradsleuth.results import phrases
from gradsleuth.results.ledger import Ledger
from gradsleuth.results.rows import Row

_EXAMINED_CALLS = 24  # Each costs a traced run.


def _is_dead(gradient: Gradient, loss: float) -> bool:
    return (
        bool(gradient.digest)
        and not gradient.non_finite
        and gradient.norm * max(gradient.weight_norm, 1) <= thresholds.DEAD_CANDIDATE * loss
    )


def _dead(row: Row) -> list[tuple[Observation, list[str]]]:
    """Candidates only: the trace tells a blocked signal from a minimum or a harmless cancellation."""
    calls: dict[str, list[Observation]] = defaultdict(list)
    for seen in row.observations.values():
        calls[seen.call].append(seen)
    found = []
    for steps in calls.values():
        first, last = steps[0], steps[-1]
        always_zero = len(steps) > 1 and all(step.target == 0 for step in steps)
        at_a_minimum = not last.target or not last.target > thresholds.CONVERGED * (first.target or 0.0)
        if (at_a_minimum and not always_zero) or last.target == float("inf"):
            continue
        recent = steps[-max(thresholds.DEAD_STEPS, len(steps) // 4) :]
        if len(recent) == len(steps) > 1 and all(_is_dead(g, s.target or 0.0) for s in steps[1:] for g in s.gradients):
            recent = steps[1:]  # The first update may be what killed them all.
        names = [
            g.name
            for i, g in enumerate(last.gradients)
            if all(_is_dead(s.gradients[i], s.target or 0.0) for s in recent)
        ]
        if names:
            found.append((last, names))
    return found


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    ledger.checked()  # Every observation has its norms.
    dead = {row: candidates for row in subject.own if row.is_whole and (candidates := _dead(row))}
    if not dead:
        return
    row = subject.plainest(dead)
    tracer = Tracer(subject, row)
    for seen, names in dead[row][_EXAMINED_CALLS:]:
        ledger.not_checked(
            f"the zero gradient of {phrases.names(names)} is past the limit of {_EXAMINED_CALLS} calls", seen.id
        )
    for seen, names in dead[row][:_EXAMINED_CALLS]:
        signal = tracer.one(FindDeadSignal(names), seen.id)
        if isinstance(signal, Failed):
            ledger.not_checked(
                f"the zero gradient of {phrases.names(names)} could not be examined ({signal.reason})", seen.id
            )
            continue
        for cut in trips.causes_of(signal.cuts, tracer, ledger):
            if not cut.meant:
                yield wording.finding(cut, f"no gradient for {phrases.names(cut.sources)}, filled with zeros", dead)
        if signal.evidence:
            sources = set(signal.evidence.sources)
            showing = [other for other, candidates in dead.items() if any(sources <= set(n) for _, n in candidates)]
            yield shortcuts.confirmed(_finding(subject, signal.evidence, seen, showing), subject, row, seen, _dead)


def _finding(subject: Subject, evidence: Evidence, seen: Observation, showing: list[Row]) -> Diagnosed:
    spared = {row.setting["seed"] for row in subject.own if row.is_whole} - {row.setting["seed"] for row in showing}
    always = not spared or (subject.repeats_as_written and "none" not in spared)
    message = f"zero gradient for {phrases.names(evidence.sources)}, at a loss of {seen.target:.4g}"
    luck = "" if always else f", but only with seed {phrases.names(row.setting['seed'] for row in showing)}"
    evidence.facts["loss_scaled"] = seen.loss_scaled
    evidence.meant = evidence.meant or not always
    return wording.finding(evidence, message + luck, showing)
