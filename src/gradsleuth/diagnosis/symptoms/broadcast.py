"""A loss that pairs `(n,)` with `(n, 1)`."""

from collections.abc import Iterator

from gradsleuth.diagnosis import inspection, wording
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.results.ledger import Ledger


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    for _, step in inspection.inspect(subject).steps():
        for evidence in step.broadcasts:
            message = "the loss broadcasts shape (n,) against (n, 1)"
            if evidence.facts.get("likely_cause"):
                message = f"{message}, so the model can learn only the mean of its targets"
            yield wording.finding(evidence, message, subject.rows)
