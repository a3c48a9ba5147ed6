"""A variant that differs from its scenario's reference by more than rounding."""

from collections.abc import Iterator

from gradsleuth.diagnosis import wording
from gradsleuth.diagnosis.compare import reference
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records.evidence import Evidence
from gradsleuth.results.ledger import Ledger


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    if subject.programs is None:
        return
    agreement = subject.measures.agreement = reference.compare(*subject.programs)
    parting = agreement.parting
    if agreement.verdict == "not_compared":
        ledger.not_checked(agreement.sentence)
    if parting:
        evidence = Evidence("differs_from_reference", parting.cause, parting.detail, op=parting.new.op)
        evidence.site, evidence.sources = parting.new.site, [parting.variable] if parting.variable else []
        evidence.facts = {"reference": agreement.reference, "relative": parting.relative, "lost": parting.lost}
        yield wording.finding(evidence, agreement.sentence, subject.own, step=parting.step)
