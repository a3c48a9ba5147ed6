"""Reads what the shared traced run found out about masks and examples."""

from collections.abc import Iterator, Mapping

from gradsleuth.diagnosis import inspection, wording
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records.evidence import Evidence
from gradsleuth.results.ledger import Ledger


def findings(symptom: str, messages: Mapping[str, str], subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    """`messages` are by cause. A step that was not traced is the oracle's gap, and has no roles to go by."""
    first: dict[object, Evidence] = {}
    for seen, step in inspection.inspect(subject).steps():
        result = step.invariants.get(symptom)
        if result is None:
            continue
        if result.failed:
            ledger.not_checked(result.reason, seen.id)
        elif result.measured:
            ledger.checked(seen.id)
        else:
            ledger.not_applicable(result.reason, seen.id)
        for evidence in result.evidence:
            evidence.meant |= evidence.cause == "after_recurrent" and seen.fit is not None  # Keras's own doing.
            first.setdefault(evidence.site, evidence)
    ledger.not_applicable("no step was traced in which the roles of the inputs could be found")
    for evidence in first.values():
        yield wording.finding(evidence, messages.get(evidence.cause, messages["default"]), subject.own)
