"""Variables that are initialised again after they were trained or loaded."""

import itertools
from collections.abc import Iterator

from gradsleuth.diagnosis import wording
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import Reset, Site
from gradsleuth.records.evidence import Evidence
from gradsleuth.results import phrases
from gradsleuth.results.ledger import Ledger
from gradsleuth.results.rows import Row


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    in_sessions = [seen.id for row in subject.own for seen in row.observations.values() if seen.executed == "session"]
    ledger.not_applicable("only a v1 session runs initialisers again")
    if in_sessions:
        ledger.checked(*in_sessions)
    showing = [row for row in subject.rows if row.run.resets]
    if not showing:
        return
    row = min(showing, key=lambda row: (row.setting["seed"] != "none", subject.plainness(row)))
    by_line: dict[Site | None, list[Reset]] = {}
    for reset in row.run.resets:
        by_line.setdefault(reset.site, []).append(reset)
    for site, resets in by_line.items():
        # Training again from scratch is what a cross-validation does, though not after every step.
        every_step = len(resets) > 1 and all(b.observation - a.observation == 1 for a, b in itertools.pairwise(resets))
        restart = not every_step and all(reset.after == "trained" and reset.then == "trained" for reset in resets)
        values = _values_after(row, resets)
        detail = (
            f"This runs the initialisers again, so the {resets[0].after} values are lost and what follows "
            "uses fresh ones."
        )
        if values == "change":
            detail += " The gradients after each reset differ, because the new weights are random."
        elif values == "repeat":
            detail += " Within one run each reset gives the same untrained weights, which hides the mistake."
        evidence = Evidence(
            "weights_reset", f"after_{'training' if resets[0].after == 'trained' else 'loading'}", detail, site=site
        )
        evidence.sources, evidence.meant = resets[0].variables, restart
        evidence.facts = {"values": values} if values else {}
        yield wording.finding(
            evidence, f"{resets[0].after} weights are initialised again: {phrases.names(evidence.sources)}", showing
        )


def _values_after(row: Row, resets: list[Reset]) -> str:
    """Whether the first gradient after a reset is the same each time."""
    ran = [seen for seen in row.run.observations if not seen.built_only]
    digests = [ran[reset.observation].digest for reset in resets if reset.observation < len(ran)]
    return "" if len(digests) < 2 else "repeat" if len(set(digests)) == 1 else "change"
