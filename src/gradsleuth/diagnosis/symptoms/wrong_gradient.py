"""A gradient that disagrees with float64 differences."""

from collections.abc import Iterator

from gradsleuth.diagnosis import inspection, trips, wording
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.tracer import Tracer
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import Observation
from gradsleuth.records.evidence import Evidence, ValueCheck
from gradsleuth.records.experiments import Failed, Inspect
from gradsleuth.results import phrases
from gradsleuth.results.findings import OracleResult
from gradsleuth.results.ledger import Ledger

_BLAME = {"script": "the script", "tensorflow": "TensorFlow", "library": "a library"}
_SPELLED_OUT = 200


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    inspected = inspection.inspect(subject)
    row = inspected.tracer.row
    subject.measures.traced = row.id
    subject.measures.traces = {seen.id: step.trace for seen, step in inspected.all_steps() if step.trace}
    reached = {seen.key for seen, _ in inspected.steps()}
    for seen in row.observations.values():
        result = inspected.results.get(seen.id)
        if not inspection.has_value(seen) and (row.first_non_finite or seen.is_finite):
            ledger.not_applicable("it gave no finite gradient", seen.id)
        # Threads share out their work anew in each run, so any one of them stands for the call.
        elif isinstance(result, Failed) and not (seen.thread and seen.key in reached):
            ledger.not_checked(
                f"the gradient's value was not checked, because tracing failed ({result.reason})", seen.id
            )
    for key in subject.calls.keys() - {seen.key for seen in row.observations.values()}:
        ledger.not_checked("the traced run does not make this gradient call, which other runs make", key)
    reported: set[tuple[object, ...]] = set()
    for seen, step in inspected.all_steps():
        found = _judge(seen, step.value, inspected.tracer, ledger, {site for _, site in reported})
        new = [evidence for evidence in found if (evidence.cause, evidence.site) not in reported]
        reported.update((evidence.cause, evidence.site) for evidence in found)
        if step.principal or new:
            subject.measures.oracle.append(_measured(seen, step.value, [e for e in found if not e.meant]))
        yield from (_finding(subject, evidence, seen) for evidence in new)
    yield from _on_later_paths(subject, ledger, reported)


def _on_later_paths(subject: Subject, ledger: Ledger, reported: set[tuple[object, ...]]) -> Iterator[Diagnosed]:
    """The watched steps that ran code which no earlier step had run."""
    row = subject.watching
    steps = [seen for seen in row.observations.values() if seen.new_path and inspection.has_value(seen)] if row else []
    if not row or not steps:
        return
    tracer, ids = Tracer(subject, row), [seen.id for seen in steps]
    results = tracer.examine(Inspect(ids), ids)
    for seen in steps:
        result = results[seen.id]
        if isinstance(result, Failed):
            ledger.not_checked(f"the new path at {_where(seen)} could not be traced ({result.reason})", seen.id)
            continue
        found = _judge(seen, result.value, tracer, ledger, {site for _, site in reported})
        subject.measures.oracle.append(_measured(seen, result.value, [e for e in found if not e.meant]))
        yield from (_finding(subject, e, seen) for e in found if (e.cause, e.site) not in reported)
        reported.update((evidence.cause, evidence.site) for evidence in found)


def _finding(subject: Subject, evidence: Evidence, seen: Observation) -> Diagnosed:
    names, when = phrases.names(evidence.sources), f", from step {seen.step}" if seen.step > 1 else ""
    if evidence.cause == "held_constant":
        return wording.finding(evidence, f"a value computed from {names} is held constant", subject.rows)
    message = f"wrong gradient for {names}{when}; the fault lies in {_BLAME[evidence.facts['blame']]}"
    return wording.finding(evidence, message, subject.rows, evidence=f"{evidence.detail} {_values(evidence)}".strip())


def _where(seen: Observation) -> str:
    return f"line {seen.site.line}, step {seen.step}" if seen.site else f"step {seen.step}"


def _judge(seen: Observation, check: ValueCheck, tracer: Tracer, ledger: Ledger, known: set[object]) -> list[Evidence]:
    """A detour costs reruns, so the lines that are `known` from an earlier step are not followed again."""
    if check.result == "unchecked":
        ledger.not_checked(f"the gradient's value was not checked: {check.reason}", seen.id)
    elif check.result == "unsettled" and not check.evidence:
        ledger.not_checked(f"finite differences disagree at {_where(seen)}, but no op was found", seen.id)
    elif check.result == "no_path":
        ledger.not_applicable("the gradient is zero, and no op leads from a source to the target", seen.id)
    elif check.result != "skipped":
        ledger.checked(seen.id)
    for link in check.surrogates:
        ledger.exempt(f"the gradient of {link.op} is a surrogate by design; the ops around it were checked", link.site)
    lost = []
    if check.detour and not known.issuperset(check.detour.sites):
        lost.append(trips.lost_on(check.detour, seen.id, tracer))
    if check.early_detour and not known.issuperset(trip.evidence.site for trip in check.early_detour.trips):
        lost.append(trips.lost_before_the_tape(check.early_detour, seen.id, tracer))
    for why in (one.reason for one in lost if isinstance(one, Failed)):
        ledger.not_checked(f"a value leaves TensorFlow, and the rerun that follows it failed ({why})", seen.id)
    return check.evidence + [one for one in lost if isinstance(one, Evidence)]


def _measured(seen: Observation, check: ValueCheck, found: list[Evidence]) -> OracleResult:
    facts = {"autodiff": check.autodiff, "differences": None if found else check.differences}
    facts |= found[0].facts if found else {}
    result = "disagrees" if found else check.result
    return OracleResult(where=_where(seen), result=result, autodiff=facts["autodiff"], differences=facts["differences"])


def _values(evidence: Evidence) -> str:
    facts = evidence.facts
    if "differences" not in facts:
        return f"Its size is {facts['term']:.4g}." if facts.get("term") else ""
    if "right_value" in facts:
        text = " ".join(
            f"For {name} it gives {facts['given_value'][name]}, and the right value is {right}."
            for name, right in facts["right_value"].items()
            if name in evidence.sources
        )
        if len(text) <= _SPELLED_OUT:
            return text
    return (
        f"Along one random direction it gives a derivative of {facts['autodiff']:.6g}, "
        f"and the right one is {facts['differences']:.6g}."
    )
