"""Candidate edits. Each module has the edits for one part of a training, and says which findings they are for."""

import contextlib
from collections.abc import Iterator

from gradsleuth.diagnosis import silencing
from gradsleuth.diagnosis.patches import syntax
from gradsleuth.diagnosis.patches.candidate import Candidate
from gradsleuth.diagnosis.patches.edits import (
    backward,
    data,
    layers,
    losses,
    numerics,
    numpy_calls,
    repeatability,
    tapes,
    updates,
    weights,
)
from gradsleuth.diagnosis.patches.edits.context import Context
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import key_of

_MODULES = (tapes, numpy_calls, backward, numerics, losses, layers, data, weights, updates, repeatability)


def candidates(finding: Diagnosed, subject: Subject) -> Iterator[Candidate]:
    """The likeliest first."""
    call = key_of(finding.at)  # The step itself may lie in a longer run.
    steps = [seen for row in subject.rows for seen in row.observations.values() if seen.key == call]
    seen = min(steps, key=lambda seen: seen.id != finding.at, default=None)
    return candidates_in(Context(finding, subject.script, seen))


def candidates_in(context: Context) -> Iterator[Candidate]:
    proposers = (
        propose for module in _MODULES for kinds, propose in module.EDITS if silencing.matches(context.finding, kinds)
    )
    known: list[dict[str, str]] = [{}]
    for edit in (edit for propose in proposers for edit in propose(context)):
        with contextlib.suppress(SyntaxError, syntax.Overlap):
            texts = syntax.edited(edit.splices)
            files = {name: text for name, text in texts.items() if text != context.script.files[name]}
            if files not in known:
                known.append(files)
                yield Candidate(edit.title, files, edit.alters, edit.catch)
