"""Writes each failure of the probe into the journal, so that it ends as "not checked"."""

from __future__ import annotations

import traceback

from ....records import Gap, own_failure
from ....records.journal import Journal
from ..hooks.events import HookMissing, ListenerFailed
from ..hooks.patching import Hooks


def report_to(journal: Journal, hooks: Hooks) -> None:
    reported: set[Gap] = set()

    def add(gap: Gap) -> bool:
        new = gap not in reported
        if new:
            reported.add(gap)
            journal.add(gap)
        return new

    def missing(event: HookMissing) -> None:
        add(
            Gap(
                f"gradsleuth cannot hook {event.name} in this version", hides_faults=event.required, ours=event.required
            )
        )

    def failed(event: ListenerFailed) -> None:
        if len(reported) < 10 and add(Gap(own_failure(event.error), getattr(event.event, "site", None), ours=True)):
            traceback.print_exc()

    hooks.listen(HookMissing, missing)
    hooks.listen(ListenerFailed, failed)
