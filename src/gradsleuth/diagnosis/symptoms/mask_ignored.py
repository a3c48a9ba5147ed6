"""A mask or a sample weight that does not keep its positions out of the gradient."""

from collections.abc import Iterator

from gradsleuth.diagnosis import invariants
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.results.ledger import Ledger

_MESSAGES = {
    "default": "examples with a weight of zero count in the loss",
    "lost": "the mask is lost here, so padded positions reach the gradient",
    "not_applied": "the mask is not applied here, so padded positions reach the gradient",
    "misapplied": "the mask does not keep padded positions out of the gradient",
    "after_recurrent": "padded steps of a recurrent layer's output reach the gradient",
    "window": "padded positions next to real ones reach the gradient",
}


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    return invariants.findings("mask_ignored", _MESSAGES, subject, ledger)
