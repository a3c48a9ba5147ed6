"""A weight that a session may overwrite while the backward pass still reads it."""

from __future__ import annotations

from typing import Iterator

from ..records.evidence import Evidence
from ..records.history import History
from ..records.training import Remedy, Suspicion


def find(history: History) -> Iterator[Suspicion]:
    """It only explains runs that are seen to differ. Many graphs allow the race and never lose it."""
    for race in history.races[:1]:
        detail = (
            f"{race.writer} overwrites {race.weight.name} in place, and nothing makes it wait for the "
            f"{race.reader} of the backward pass, which reads that weight."
        )
        evidence = Evidence("run_to_run", "update_race", detail, op=race.writer, site=race.weight.site)
        evidence.sources = [race.weight.name]
        yield Suspicion(evidence, "", [Remedy("resource_variables")])
