"""An unguarded op that training can drive to NaN or Inf. It is reported only with weights at which the step fails."""

from collections.abc import Iterator

from gradsleuth.diagnosis import inspection, wording
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.results.ledger import Ledger


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    if any(row.first_non_finite for row in subject.own_and_watching):
        return
    for seen, step in inspection.inspect(subject).steps():
        if step.risk_left_open:
            ledger.exempt(f"weights at which the step fails were not ruled out: {step.risk_left_open}", seen.site)
        if step.nan_risk:
            yield wording.finding(step.nan_risk, f"training can drive {step.nan_risk.op} to NaN or Inf", subject.own)
