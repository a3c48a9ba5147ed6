"""A gradient that is zero, or rounding noise, while the loss is not at a minimum."""

from collections.abc import Iterator

from gradsleuth.diagnosis import dead_signals, inspection, shortcuts, trips, wording
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.tracer import Tracer
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import Observation
from gradsleuth.records.evidence import Evidence, Inspection
from gradsleuth.records.experiments import Failed, FindDeadSignal
from gradsleuth.results import phrases
from gradsleuth.results.ledger import Ledger
from gradsleuth.results.rows import Row

_EXAMINED_CALLS = 24  # Each costs a traced run.


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    ledger.checked()  # Every observation has its norms.
    dead = {row: candidates for row in subject.own if row.is_whole and (candidates := dead_signals.candidates(row))}
    if not dead:
        return
    row = subject.plainest(dead)
    # An eager step gains little by it, and may have got its zeros from an earlier one.
    tracer = Tracer(subject, row, hurry="eager" not in row.effective["mode"])
    for seen, names in dead[row][_EXAMINED_CALLS:]:
        ledger.not_checked(
            f"the zero gradient of {phrases.names(names)} is past the limit of {_EXAMINED_CALLS} calls", seen.id
        )
    for seen, names in dead[row][:_EXAMINED_CALLS]:
        if _is_cleared(subject, row, seen, names):
            continue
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
            finding = _finding(subject, signal.evidence, seen, showing)
            yield shortcuts.confirmed(finding, subject, row, seen, dead_signals.candidates)


def _is_cleared(subject: Subject, row: Row, seen: Observation, names: list[str]) -> bool:
    """The oracle's run has looked at them in passing. Most are harmless, like the bias of an attention's keys."""
    inspected = inspection.inspect(subject)
    step = inspected.results.get(seen.id) if inspected.tracer.row.setting == row.setting else None
    return isinstance(step, Inspection) and set(names) <= set(step.harmless_zeros)


def _finding(subject: Subject, evidence: Evidence, seen: Observation, showing: list[Row]) -> Diagnosed:
    spared = {row.setting["seed"] for row in subject.own if row.is_whole} - {row.setting["seed"] for row in showing}
    always = not spared or (subject.repeats_as_written and "none" not in spared)
    message = f"zero gradient for {phrases.names(evidence.sources)}, at a loss of {seen.target:.4g}"
    luck = "" if always else f", but only with seed {phrases.names(row.setting['seed'] for row in showing)}"
    evidence.facts["loss_scaled"] = seen.loss_scaled
    evidence.meant = evidence.meant or not always
    return wording.finding(evidence, message + luck, showing)
