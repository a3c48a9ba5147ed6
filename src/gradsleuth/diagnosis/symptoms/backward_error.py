"""An exception from the backward pass, whether or not the script catches it."""

from collections.abc import Iterator

from gradsleuth.diagnosis import wording
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.tracer import Tracer
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import Observation
from gradsleuth.records.evidence import Evidence
from gradsleuth.records.experiments import Failed, FindFailure
from gradsleuth.results import phrases
from gradsleuth.results.ledger import Ledger
from gradsleuth.results.rows import Row


def _raised(row: Row) -> list[Observation]:
    return [seen for seen in row.observations.values() if seen.error]


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    ledger.checked()  # Every gradient call says whether it raised.
    # With determinism on, an op that has no such kernel raises. That is our setting's doing.
    plain = [row for row in subject.own_and_watching if row.setting["determinism"] == "off"] or subject.own
    showing = [row for row in plain if _raised(row)]
    if not showing:
        return
    row = subject.plainest(showing)
    firsts = list({seen.key: seen for seen in reversed(_raised(row))}.values())[::-1]
    results = Tracer(subject, row).examine(FindFailure(), [seen.id for seen in firsts])
    for seen in firsts:
        found = results[seen.id]
        if isinstance(found, Failed):
            detail = f"Its op is unknown, because it could not be traced ({found.reason})."
            evidence = Evidence("backward_error", "unknown", detail, seen.id, site=seen.site)
        else:
            own = Evidence("backward_error", "call", "The call itself raises, at no op.", seen.id, site=seen.site)
            evidence = found.evidence[0] if found.evidence else own
        steps = [other for other in row.observations.values() if other.call == seen.call]
        caught = row.run.outcome == "ok" and (steps[-1] is not seen or not seen.after_leaving)
        if caught:
            failing = phrases.count(sum(bool(other.error) for other in steps), "step")
            evidence.detail += f" The script catches it, and goes on without a gradient at {failing} of {len(steps)}."
        evidence.sources, evidence.facts = [g.name for g in seen.gradients], {"error": seen.error, "caught": caught}
        yield wording.finding(evidence, f"the backward pass raises {seen.error.rstrip('.')}", showing)
