"""Recognises a fault again, after an edit or in another version: for `diff`, `bisect` and a baseline."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from gradsleuth.config.baseline import Accepted
from gradsleuth.records import secrets
from gradsleuth.results import phrases
from gradsleuth.results.findings import Finding

Fault = TypeVar("Fault", Finding, Accepted)

# Strictest first. None uses the line number.
_IDENTITIES: tuple[Callable[[Finding | Accepted], object], ...] = (
    lambda fault: (fault.symptom, fault.cause, fault.file, fault.code),
    lambda fault: (fault.symptom, fault.code or id(fault)),  # Another version may give it another cause.
    lambda fault: (fault.symptom, fault.cause, fault.op, tuple(fault.sources)),  # Its line was edited.
)


def twins(old: Sequence[Fault], new: Sequence[Fault]) -> dict[int, int]:
    """For the index of each new fault that is an old one, the index of that. Each old one stands for one at most."""
    found: dict[int, int] = {}
    for identity in _IDENTITIES:
        for index, fault in enumerate(new):
            free = (n for n, one in enumerate(old) if identity(one) == identity(fault) and n not in found.values())
            if index not in found and (twin := next(free, None)) is not None:
                found[index] = twin
    return found


def entry_for(fault: Finding, script: str = "", variant: str = "") -> Accepted:
    """A library's file goes by its path in the package, which is the same on every machine."""
    return Accepted(
        script=script,
        variant=variant,
        file=fault.file and fault.file.rpartition("-packages/")[2],
        symptom=fault.symptom,
        cause=fault.cause,
        code=fault.code and secrets.mask(fault.code),
        op=fault.op,
        sources=phrases.names(fault.sources),
    )


def mark_accepted(findings: Sequence[Finding], baseline: list[Accepted]) -> None:
    faults = [finding for finding in findings if finding.severity == "fault"] if baseline else []
    for index in twins(baseline, list(map(entry_for, faults))):
        faults[index].accepted = True
