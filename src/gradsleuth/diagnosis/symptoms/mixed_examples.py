"""A prediction that depends on other examples of its batch."""

from collections.abc import Iterator

from gradsleuth.diagnosis import invariants
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.results.ledger import Ledger

_MESSAGES = {"default": "from here on, each example's prediction depends on other examples of its batch"}


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    return invariants.findings("mixed_examples", _MESSAGES, subject, ledger)
