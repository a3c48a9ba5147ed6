"""An update that does not follow from the gradient."""

import re
from collections.abc import Iterator

from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.training import Follower
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.results.ledger import Ledger

# Where the script has such code, what we did not see may still happen. That only ever lowers a fault to a note.
_MAY_APPLY_LATER = re.compile(r"\.(apply_gradients|apply|minimize)\(")
_MAY_SCALE_BY_HAND = re.compile(r"\.(dynamic_scale|initial_scale|loss_scale)\b")


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    follower, text = Follower(subject), "\n".join(subject.script.files.values())
    for suspicion in follower.suspicions("misapplied_gradient", ledger):
        evidence = suspicion.evidence
        if evidence.cause == "never_applied" and suspicion.waits and _MAY_APPLY_LATER.search(text):
            evidence.deliberate = True
        if evidence.cause == "loss_scale" and any("*" in line for line in _lines_with(_MAY_SCALE_BY_HAND, text)):
            evidence.deliberate = True
        yield follower.finding(suspicion)


def _lines_with(pattern: re.Pattern[str], text: str) -> Iterator[str]:
    return (line for line in text.splitlines() if pattern.search(line))
