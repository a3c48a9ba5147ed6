"""The one traced run that the oracle and the notes on a step's ops share."""

from collections import defaultdict
from dataclasses import dataclass

from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.tracer import Tracer
from gradsleuth.records import Observation
from gradsleuth.records.evidence import Inspection
from gradsleuth.records.experiments import Failed, Inspect


@dataclass
class Inspected:
    tracer: Tracer
    results: dict[str, Inspection | Failed]

    def steps(self) -> list[tuple[Observation, Inspection]]:
        """The first and last step of each gradient call, and each that takes a new path."""
        return [(seen, step) for seen, step in self.all_steps() if step.principal]

    def all_steps(self) -> list[tuple[Observation, Inspection]]:
        seen = self.tracer.row.observations
        return [(seen[at], result) for at, result in self.results.items() if not isinstance(result, Failed)]


def has_value(seen: Observation) -> bool:
    return (
        not seen.built_only and any(g.digest for g in seen.gradients) and not any(g.non_finite for g in seen.gradients)
    )


def inspect(subject: Subject) -> Inspected:
    """The engine sees which steps take a new path, and picks those for the oracle."""
    row = subject.plainest(subject.own)
    steps: dict[str, list[str]] = defaultdict(list)
    for seen in filter(has_value, row.observations.values()):
        steps[seen.call].append(seen.id)
    # A racing kernel would upset the differences too.
    tracer = Tracer(subject, row, {"threads": "1"} if subject.varying and not subject.repeats_when_seeded else None)
    if not steps:
        return Inspected(tracer, {})
    search = Inspect([at for ids in steps.values() for at in (ids[0], ids[-1])], max(map(len, steps.values())))
    in_order = list(filter(has_value, row.observations.values()))
    firsts = {seen.plain_graph: seen.id for seen in reversed(in_order)}.values()
    if not subject.options.thorough:
        telling = {*search.ends, *firsts}
        search.routine = [seen.id for seen in in_order if seen.plain_graph and seen.id not in telling]
    return Inspected(tracer, tracer.examine(search, (seen.id for seen in in_order)))
